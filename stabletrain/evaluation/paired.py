"""Differences between models that ran the same loops. Pairing removes the variation between starts."""

from collections.abc import Mapping, Sequence

import numpy as np
from torch import Tensor

from stabletrain.config.resolve import differences
from stabletrain.evaluation.pooled import Pooled, runs_of
from stabletrain.evaluation.result import Result
from stabletrain.metrics.intervals import Score, defined_mean, estimate, over_seeds, seed_margin
from stabletrain.utils.errors import UserError
from stabletrain.utils.pixels import shrink

FEWEST_LOOPS = 6  # equal models agree in the sign of five differences one time in 16, which is more than 5%


def _sign(name: str) -> int:
    """-1 for a score of which more is better."""
    return -1 if name.partition("_")[0] in ("psnr", "ssim", "gain") else 1


def thumbnail(frame: Tensor) -> list[int]:
    """A few numbers that tell one start from another, where compression rules out a checksum."""
    return shrink(frame, (2, 3)).flatten().tolist()


def differ(one: Sequence[int], other: Sequence[int]) -> bool:
    return bool(np.abs(np.subtract(one, other)).max() > 8)


def require_same_protocol(results: Mapping[str, Result]) -> None:
    (first, reference), *others = results.items()
    problems = [
        f"  {key}: {first} has {one}, {name} has {other}"
        for name, result in others
        for key, (one, other) in differences(reference.record["protocol"], result.record["protocol"]).items()
    ]
    drawn = {own: name for name, result in results.items() if (own := result.record["cost"].get("precision"))}
    if len(drawn) > 1:
        problems.append(f"  eval.precision: {', '.join(f'{name} has {own}' for own, name in drawn.items())}")
    versions: dict[str, tuple[str, str]] = {}
    for name, result in results.items():
        for part, code in result.record.get("plug_ins", {}).items():
            if part.startswith("eval.") and versions.setdefault(part, (name, code))[1] != code:
                problems.append(f"  {part}: {name} was scored by other code than {versions[part][0]}")
    for name, result in [] if problems else others:  # videos are paired by their names alone
        pairs = zip(reference.record["loops"], result.record["loops"], strict=True)
        if moved := [p for p, q in pairs if differ(p.get("thumbnail", [0]), q.get("thumbnail", [0]))]:
            problems.append(f"  starts: {moved[0]['position']} begins with another frame in {first} than in {name}")
    if problems:
        raise UserError(
            "These runs were scored under different protocols, so their scores do not compare:",
            *problems,
            "Score each with `stabletrain evaluate`, on the same data.path and eval.* settings, and compare those.",
        )


def _gaps(one: Result, other: Result, name: str) -> np.ndarray:
    """By `one`'s run, `other`'s run and loop. Runs with equal seeds share windows and noise, so they are paired."""
    ours, theirs = (np.array([run.values(name) for run in runs_of(result)], dtype=float) for result in (one, other))
    if isinstance(one, Pooled) and isinstance(other, Pooled) and one.seeds.keys() == other.seeds.keys():
        return (ours - theirs)[:, None]
    return ours[:, None] - theirs


def difference(one: Result, other: Result, name: str) -> Score:
    """`one` less `other`, over the loops where both are defined. For FVD and KID there is no interval.

    `name` is a score, or any other value that each loop has, such as `discrepancy_lpips`.
    Where either is pooled, the interval covers its seeds too, and `n` counts the loops of every pair of runs.
    """
    if name in one.scores and name not in one.per_loop:
        ours, theirs = one.scores[name]["mean"], other.scores[name]["mean"]
        return {"mean": None if ours is None or theirs is None else ours - theirs, "ci95": None, "undefined": 0}
    gaps, recordings = _gaps(one, other, name), np.array(one.recordings)
    if "clips" in one.scores.get(name, {}):  # the others are of another kind, and not undefined
        of_kind = np.isfinite(gaps).any(axis=(0, 1))
        gaps, recordings = gaps[..., of_kind], recordings[of_kind]
    over_loops = estimate(defined_mean(gaps.reshape(-1, gaps.shape[2]), axis=0).tolist(), recordings.tolist())
    if (means := defined_mean(gaps, axis=2)).size == 1:
        return over_loops
    score = Score(mean=None, ci95=None, n=gaps.size, undefined=int(np.isnan(gaps).sum()))
    if np.isfinite(means).all():
        score["mean"] = mean = float(means.mean())
        score["ci95"] = over_seeds(mean, [over_loops], [seed_margin(means.mean(axis=side)) for side in (0, 1)])
    return score


def is_decidable(one: Result, other: Result, name: str) -> bool:
    """Whether enough loops, of more than one recording, have a value in both results to tell them apart."""
    if name in one.scores and name not in one.per_loop:
        return False
    loops = zip(one.recordings, one.values(name), other.values(name), strict=True)
    scored = [recording for recording, *pair in loops if None not in pair]
    return len(scored) >= FEWEST_LOOPS and len(set(scored)) > 1


def lead(one: Result, other: Result, name: str) -> int:
    """1 if the whole paired interval favours `one`, -1 if it favours `other`, and otherwise 0. Flags play no part."""
    if not is_decidable(one, other, name):
        return 0
    low, high = difference(one, other, name)["ci95"] or (0.0, 0.0)
    return ((high < 0) - (low > 0)) * _sign(name)


def clear_leader(results: Sequence[Result], name: str) -> int | None:
    """The result whose lead over each other one lies outside their paired interval, if there is one.

    Flagged results and flagged scores take no part.
    """
    sign = _sign(name)
    sound = {i: r.scores[name]["mean"] for i, r in enumerate(results) if not r.flags and "flag" not in r.scores[name]}
    means = {index: sign * mean for index, mean in sound.items() if mean is not None}
    if len(means) < 2:
        return None
    best = min(means, key=lambda index: means[index])
    return best if all(lead(results[best], results[index], name) > 0 for index in means if index != best) else None
