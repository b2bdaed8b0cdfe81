"""From loops' videos to the numbers of scores.json: sharing the work among ranks, and summing it up."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any

import numpy as np
import torch

from stabletrain import __version__
from stabletrain.config.evaluation import LoopSettings
from stabletrain.data.recordings import recording_name
from stabletrain.evaluation.measures import checks
from stabletrain.evaluation.measures.per_loop import CLOSURE, Measured, Measurer, Trial
from stabletrain.evaluation.measures.real_motion import RealClips
from stabletrain.evaluation.previews import to_preview
from stabletrain.evaluation.protocols.actions import Loop
from stabletrain.evaluation.record import Origin, Record, Scores, Summary
from stabletrain.evaluation.result import FIRST_LOOPS, FORMAT, PARTS, WORST_LOOPS
from stabletrain.metrics.intervals import Score, estimate, floored
from stabletrain.metrics.met3r import UNGUARDED
from stabletrain.utils.errors import UserError
from stabletrain.utils.local_paths import without_folders
from stabletrain.utils.ranks import Ranks
from stabletrain.utils.terminal import progress_bar

Trials = Callable[[Sequence[int], int], Iterable[list[Trial]]]
"""Loop numbers and a length, to batches of those loops."""
_UNGUARDED = "MEt3R as published: one way, and 0 where two views share nothing. Read it with its overlap"


@dataclass
class Tally:
    """What is kept of the loops: a few numbers for each, videos of the first and worst, previews of the rest."""

    loops: dict[tuple[int, int], Measured] = field(default_factory=dict)  # by number and length
    videos: dict[int, np.ndarray] = field(default_factory=dict)
    stopped: bool = False
    failure: str | None = None
    previews: dict[int, np.ndarray] = field(default_factory=dict)


class Scoring:
    """`origins` has each loop's source `episode` and `position`."""

    unit = "loops"
    prefix = "ws_"
    """Of the names of the headline scores."""
    legs: Mapping[str, str] = checks.LEGS

    def __init__(self, measurer: Measurer, origins: list[Origin], lengths: list[int]) -> None:
        self.measurer, self.origins, self.lengths = measurer, origins, lengths
        starts: dict[str, str] = {}  # videos that begin alike are of one recording, whatever their names
        for origin in (origin for origin in origins if "recording" not in origin):
            own = recording_name(origin["episode"])
            origin["recording"] = starts.setdefault(str(origin.get("thumbnail", own)), own)
        self.groups = [origin["recording"] for origin in origins]
        self.headline = self.prefix + next(iter(measurer.distances))
        self.real_clips: dict[int, RealClips] = {}  # for FVD, by length
        self._device = torch.device("cpu")

    def worst(self, tally: Tally) -> list[int]:
        """By the headline score. An undefined loop is worse than any other."""

        def order(number: int) -> tuple[float, int]:
            value = tally.loops[number, self.lengths[0]].values[self.headline]
            return -math.inf if value is None else -value, number

        return sorted(tally.videos, key=order)[:WORST_LOOPS]

    def _drop_videos(self, tally: Tally) -> None:
        keep = {*range(FIRST_LOOPS), *self.worst(tally)}
        tally.previews |= {number: to_preview(video) for number, video in tally.videos.items() if number not in keep}
        tally.videos = {number: tally.videos[number] for number in sorted(tally.videos) if number in keep}

    def _share(self, title: str, trials: Trials, numbers: range, stop: Callable[[], bool]) -> Tally:
        tally = Tally()
        with progress_bar(transient=True) as bar, torch.no_grad():
            task = bar.add_task(title, total=len(numbers) * len(self.lengths))
            for length in self.lengths:
                for batch in trials(numbers, length):
                    if stop():
                        return Tally(stopped=True)
                    for trial, measured in zip(batch, self.measurer(batch, self._device), strict=True):
                        tally.loops[trial.number, length] = measured
                        if length == self.lengths[0]:
                            tally.videos[trial.number] = trial.video.numpy().copy()
                    self._drop_videos(tally)
                    bar.advance(task, len(batch))
        return tally

    def run(
        self, title: str, trials: Trials, device: torch.device, ranks: Ranks, stop: Callable[[], bool] = lambda: False
    ) -> Tally | None:
        """Every rank must call this, and each gets the whole; None if `stop()` came true on any."""
        self._device = device
        try:
            own = self._share(title, trials, range(ranks.rank, len(self.origins), ranks.size), stop)
        except UserError as error:  # raised below on all ranks, so that none is left waiting
            own = Tally(failure=str(error))
        whole = Tally()
        for share in ranks.gather(own):
            if share.failure:
                raise UserError(share.failure)
            if share.stopped:
                return None
            whole = Tally(
                whole.loops | share.loops, whole.videos | share.videos, previews=whole.previews | share.previews
            )
        self._drop_videos(whole)
        return whole

    def _estimate(self, loops: list[Measured], name: str) -> Score:
        return floored(estimate([loop.values[name] for loop in loops], self.groups), name)

    def _scores(self, loops: list[Measured], length: int) -> Scores:
        def of(name: str) -> Score:
            return self._estimate(loops, name)

        scores, names = {}, loops[0].values
        for name in (name.removeprefix("ws_") for name in names if name.startswith("ws_")):
            scores[f"ws_{name}"] = of(f"ws_{name}")
            for part in (part for part in PARTS if f"{part}_{name}" in names):
                scores[f"ws_{name}"][part] = of(f"{part}_{name}")
            if name.endswith(UNGUARDED):
                scores[f"ws_{name}"]["flag"] = _UNGUARDED
            elif f"ws_{name}" != self.headline and checks.is_undefined(scores[f"ws_{name}"]):
                scores[f"ws_{name}"]["flag"] = "many loops have no value, and they may be the worst"
        if i3d := self.measurer.i3d:
            features = np.array([loop.clip_features for loop in loops])
            scores["fvd"] = self.real_clips[length].score(i3d, features, self._device)
        return scores | {name: of(name) for name in CLOSURE}

    def _curve(self, loops: list[Measured], name: str) -> list[Score]:
        steps = zip(*(loop.curves[name] for loop in loops), strict=True)
        points = (floored(estimate(step, self.groups)) for step in steps)
        return [{"mean": point["mean"], "ci95": point["ci95"]} for point in points]

    def _paths(self, loops: list[Measured]) -> Scores:
        paths = {}
        for name in loops[0].values:
            if name.startswith(("way_back_", "truth_", "far_end_", "before_last_")):
                paths[name] = self._estimate(loops, name)
            if name in loops[0].curves:
                paths[name]["curve"] = self._curve(loops, name)
        return paths

    def summary(self, tally: Tally) -> Summary:
        """Scores, errors along the way, checks and flags, each by length."""
        summary: Summary = {"scores": {}, "by_length": {}, "paths": {}, "checks": {}, "flags": []}
        for length in self.lengths:
            loops = [tally.loops[number, length] for number in range(len(self.origins))]
            scores = summary["by_length"][str(length)] = self._scores(loops, length)
            summary["paths"][str(length)] = self._paths(loops)
            measures = summary["checks"][str(length)] = checks.summarise([loop.signs for loop in loops])
            for name, reason in checks.flags(measures, scores[self.headline], self.legs):
                summary["flags"].append({"name": name, "length": length, "reason": reason})
        summary["scores"] = summary["by_length"][str(self.lengths[0])]
        return summary

    def _notes(self) -> Iterator[str]:
        if len(set(self.groups)) == 1:
            yield f"All the {self.unit} come from one recording, so there are no intervals. Hold out more recordings."

    def describe(self) -> dict[str, Any]:
        """Its part of the protocol."""
        measurer = self.measurer
        return {
            "lengths": self.lengths,
            "average": "mean of each loop's ratio",
            "distances": {name: distance.describe() for name, distance in measurer.distances.items()},
            **({"fvd": measurer.i3d.describe()} if measurer.i3d else {}),
        }

    def record(
        self, tally: Tally, protocol: dict[str, Any], model: dict[str, Any], loop: Loop, settings: LoopSettings
    ) -> Record:
        summary = self.summary(tally)
        return {
            "format": FORMAT,
            "stabletrain": __version__,
            "libraries": {name: metadata.version(name) for name in ("torch", "numpy", "transformers", "torchmetrics")},
            "protocol": without_folders(protocol),
            "model": model,
            "plug_ins": {f"eval.{name}": code for name, one in self.measurer.distances.items() if (code := one.code)},
            **summary,
            "limits": checks.LIMITS,
            "loop": {"name": settings.name, "out": loop.turn, "back": len(loop.actions) - loop.turn},
            "notes": list(self._notes()),
            "cost": {"device": self._device.type},
            "worst": self.worst(tally),
            "loops": [
                {**origin, "values": {str(length): tally.loops[number, length].values for length in self.lengths}}
                for number, origin in enumerate(self.origins)
            ],
        }
