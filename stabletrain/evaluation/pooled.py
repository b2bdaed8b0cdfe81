"""Runs that differ only in their training seed, as one result whose intervals cover seeds as well as loops."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from stabletrain.evaluation.record import Flag, Record, Scores
from stabletrain.evaluation.result import PARTS, Result
from stabletrain.metrics.intervals import Score, defined_mean, estimate, floored, over_seeds, seed_margin

COSTS = ("seconds_per_frame", "training_seconds")
_SHARED = ("format", "stabletrain", "protocol", "loop", "references")


@dataclass
class Pooled(Result):
    """Its scores are means over `seeds`. It has every flag and note of theirs, and no checks or videos of its own."""

    seeds: dict[int, Result] = field(default_factory=dict)

    @property
    def checks_not_made(self) -> list[str]:
        return list(dict.fromkeys(check for run in self.seeds.values() for check in run.checks_not_made))


def runs_of(result: Result) -> list[Result]:
    """A pooled result's runs in the order of their seeds, or else the result itself."""
    return list(result.seeds.values()) if isinstance(result, Pooled) else [result]


def _pool_score(scores: Sequence[Score], over_loops: Score | None = None) -> Score:
    """`over_loops` is the estimate from each loop's mean over seeds.

    A curve keeps no values by loop. There the runs' own intervals stand in, which are at least as wide.
    """
    pooled, means = scores[0].copy(), [score["mean"] for score in scores if score["mean"] is not None]
    if len(means) < len(scores):  # leaving out a seed that has no value would flatter the rest
        pooled["mean"] = pooled["ci95"] = None
    else:
        pooled["mean"] = mean = float(np.mean(means))
        pooled["ci95"] = over_seeds(mean, [over_loops] if over_loops else scores, [seed_margin(means)])
    if over_loops:
        pooled["n"], pooled["undefined"] = sum(s["n"] for s in scores), sum(s["undefined"] for s in scores)
    if flag := next((score["flag"] for score in scores if "flag" in score), None):
        pooled["flag"] = flag
    if "curve" in pooled:
        pooled["curve"] = _pool_curve([score["curve"] for score in scores])
    return pooled


def _pool_curve(curves: Sequence[Sequence[Score]]) -> list[Score]:
    return [_pool_score(points) for points in zip(*curves, strict=True)]


def _pool_scores(groups: Sequence[Scores], by_loop: Result, length: int) -> Scores:
    """The scores that every run has. `by_loop` holds each loop's mean over seeds."""

    def over_loops(name: str) -> Score | None:
        known = name in by_loop.record["loops"][0]["values"][str(length)]
        return estimate(by_loop.values(name, length), by_loop.recordings) if known else None

    pooled = {}
    for name in (name for name in groups[0] if all(name in group for group in groups)):
        pooled[name] = floored(_pool_score([group[name] for group in groups], over_loops(name)), name)
        for part in (part for part in PARTS if part in pooled[name]):
            own = over_loops(f"{part}_{name.removeprefix('ws_')}")
            pooled[name][part] = floored(_pool_score([group[name][part] for group in groups], own))
    return pooled


def _mean_loops(runs: Sequence[Result]) -> list[dict[str, Any]]:
    loops: list[dict[str, Any]] = [{**loop, "values": {}} for loop in runs[0].record["loops"]]
    for length, names in runs[0].record["loops"][0]["values"].items():
        for name in (name for name in names if all(name in run.record["loops"][0]["values"][length] for run in runs)):
            means = defined_mean(np.array([run.values(name, int(length)) for run in runs], dtype=float), axis=0)
            for loop, mean in zip(loops, means.tolist(), strict=True):
                loop["values"].setdefault(length, {})[name] = None if np.isnan(mean) else mean
    return loops


def pool(seeds: Mapping[int, Result]) -> Pooled:
    """The results, by seed, must have one protocol."""
    seeds = dict(sorted(seeds.items()))
    runs = list(seeds.values())
    records: list[Mapping[str, Any]] = [run.record for run in runs]
    own = {key: records[0][key] for key in _SHARED if key in records[0]}
    own |= {"model": {"seeds": list(seeds)}, "loops": _mean_loops(runs), "worst": []}
    own["notes"] = list(dict.fromkeys(note for run in runs for note in run.notes))
    own["validation_flags"] = sorted({name for record in records for name in record.get("validation_flags", ())})
    own["cost"] = {
        key: float(np.mean([record["cost"][key] for record in records]))
        for key in COSTS
        if all(key in record["cost"] for record in records)
    }
    pooled = Pooled(cast(Record, own), {}, seeds=seeds)
    for key in (key for key in ("by_length", "paths") if all(key in record for record in records)):
        own[key] = {n: _pool_scores([r[key][n] for r in records], pooled, int(n)) for n in records[0][key]}
    own["scores"] = _pool_scores([run.scores for run in runs], pooled, pooled.length)
    if "drift" in records[0]:
        curve = _pool_curve([record["drift"]["curve"] for record in records])
        own["drift"] = records[0]["drift"] | {"curve": curve, "checks": {}, "change": []}
    flags: list[Flag] = [
        {**flag, "reason": f"with seed {seed}, {flag['reason']}"} for seed, run in seeds.items() for flag in run.flags
    ]
    if flags or all("flags" in record for record in records):
        own["flags"] = flags
    return pooled
