"""What the protocols behind scores.json share: their clips, the cache of measures, and the sums over clips."""

import json
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import metadata
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stabletrain import __version__
from stabletrain.config.evaluation import EvalSettings
from stabletrain.data.recordings import recording_name
from stabletrain.evaluation import cache
from stabletrain.evaluation.measures import checks
from stabletrain.evaluation.measures.batching import at_a_time
from stabletrain.evaluation.measures.real_motion import step_motion
from stabletrain.evaluation.previews import to_preview
from stabletrain.evaluation.protocols.actions import Loop
from stabletrain.evaluation.protocols.starts import Start, start_caveats
from stabletrain.evaluation.record import Origin, Record, Scores, Summary
from stabletrain.evaluation.result import FIRST_LOOPS, FORMAT, WORST_LOOPS, Result
from stabletrain.evaluation.run import Job, OneByOne, Protocol, Source, run
from stabletrain.geometry.stillness import leaves_first
from stabletrain.metrics.distance import Distance, Function
from stabletrain.metrics.intervals import Score, estimate, floored
from stabletrain.metrics.met3r import Met3r
from stabletrain.metrics.pixel import Mse
from stabletrain.utils.devices import full_precision
from stabletrain.utils.local_paths import without_folders
from stabletrain.utils.pixels import shrink, to_float

REFERENCE_BATCH = 16


@dataclass
class Trial:
    number: int
    video: Tensor
    """(S+1,3,H,W) uint8, from the real frame a on. Until it is drawn, only that frame."""
    loop: Loop
    truth: Tensor
    """The true frames from a on, as far as they are known, at the data's size."""
    poses: np.ndarray | None = None
    full_truth: Tensor | None = None
    """The same at the size that is scored, where that is larger and they are known."""
    fewest_given: int | None = None
    """If set, a model is given only its own context of the start's real frames, or else so many if that is more."""

    @property
    def recorded(self) -> Tensor:
        """The truth at the largest size at which it is known."""
        return self.truth if self.full_truth is None else self.full_truth

    def can_be_shown_by(self, frames: Tensor) -> bool:
        """Whether there is one of `frames` for each step, at the size that is scored."""
        return frames.shape == (len(self.loop.actions) + 1, *self.video.shape[1:])


@dataclass
class Measured:
    values: dict[str, float | None]
    curves: dict[str, list[float]] = field(default_factory=dict)
    signs: checks.Signs = field(default_factory=dict)
    features: list[float] | None = None
    """Of the whole clip, for FVD."""
    video: np.ndarray | None = None
    """Kept for the first clips and the worst, at the headline length. The others keep a `preview`."""
    preview: np.ndarray | None = None


Makers = dict[str, Callable[[Any], Tensor]]
"""By the name of a reference row, what makes its video for a trial."""


def stacked(trials: Sequence[Trial], device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """(V,T,3,·,·) each: their videos, those at the data's size, and their truths."""
    videos, truths = (torch.stack(own).to(device) for own in zip(*((t.video, t.truth) for t in trials), strict=True))
    if videos.shape[3:] == truths.shape[3:]:
        return videos, videos, truths
    return videos, torch.stack([shrink(video, truths.shape[3:]) for video in videos]), truths


def plain(value: float) -> float | None:
    return value if math.isfinite(value) else None


class Scoring(Protocol[Trial, Measured]):
    """A trial for each origin and length. Whatever could stop a scoring is refused on construction."""

    prefix: str
    """Of the names of the headline scores."""
    legs: Mapping[str, str]
    """Where the checks measure speed, in words."""
    starts: Sequence[Start] = ()
    """Where a model begins each trial. Videos that are given have none."""

    def __init__(
        self, settings: EvalSettings, distances: dict[str, Distance], origins: list[Origin], overlay: Tensor | None
    ) -> None:
        """`overlay` marks the pixels that are fixed to the screen."""
        self.settings, self.distances, self.origins, self.overlay = settings, distances, origins, overlay
        self.lengths, self.headline = settings.length, self.prefix + next(iter(distances))
        self.along = {name: distance for name, distance in distances.items() if distance.quick} or {"mse": Mse()}
        first_seen: dict[str, str] = {}  # videos that begin alike are of one recording, whatever their names
        for origin in (origin for origin in origins if "recording" not in origin):
            own = recording_name(origin["episode"])
            origin["recording"] = first_seen.setdefault(str(origin.get("thumbnail", own)), own)
        self.groups = [origin["recording"] for origin in origins]
        self._true_motion: dict[tuple[int, ...], np.ndarray] = {}
        self.caches = (
            cache.is_on()
            and type(self).__module__.startswith("stabletrain.")
            and all(cache.is_known_code(one) and not isinstance(one, Function | Met3r) for one in distances.values())
        )
        """Whether a batch that any run has measured before is read from the cache. MEt3R's code is the user's."""

    @abstractmethod
    def trial(self, number: int, length: int) -> Trial:
        """One whose video is only its real first frame."""

    @abstractmethod
    def measure_trials(self, trials: Sequence[Trial], device: torch.device) -> list[Measured]:
        """Of a batch of one shape. It must follow from the trials, `overlay`, `describe` and `expectations`."""

    @abstractmethod
    def scores(self, measured: list[Measured], length: int, device: torch.device) -> tuple[Scores, Scores]:
        """From the trials of one length: the scores, and the errors along the way."""

    @abstractmethod
    def references(self) -> Makers:
        """The rows to read a score against."""

    def expectations(self, trials: Sequence[Trial]) -> Any:
        """Whatever else their measures depend on."""
        return None

    def describe(self) -> dict[str, Any]:
        """All that must match for two scores to compare."""
        return {"lengths": self.lengths, "distances": {name: one.describe() for name, one in self.distances.items()}}

    def caveats(self, context_length: int) -> Iterator[str]:
        """For the reader of a score of a model that has this context."""
        return start_caveats(self.starts, context_length)

    def complete(self, result: Result, source: Source[Trial], job: Job) -> None:
        """Add what only a model can draw, beyond the trials. Every rank must call this."""

    def judge(self, result: Result) -> None:
        """Raise the flags that follow from the reference rows."""

    @cached_property
    def described(self) -> dict[str, Any]:
        return self.describe()

    def __len__(self) -> int:
        return len(self.lengths) * len(self.origins)

    def kind(self, index: int) -> tuple[int, ...]:
        place, number = divmod(index, len(self.origins))
        return place, self.starts[number].context if self.starts else 0

    def measure(self, indices: Sequence[int], source: Source[Trial], device: torch.device) -> list[Measured]:
        count = len(self.origins)
        blanks = [self.trial(index % count, self.lengths[index // count]) for index in indices]
        trials = [replace(trial, video=video) for trial, video in zip(blanks, source.draw(blanks), strict=True)]
        for distance in self.distances.values():
            distance.to(device).overlay = self.overlay
        with torch.autocast(device.type, enabled=False), full_precision():
            measured = (self._remembered if self.caches else self.measure_trials)(trials, device)
        for one, trial in zip(measured, trials, strict=True):
            one.video = trial.video.numpy().copy() if indices[0] < count else None
        return measured

    def _remembered(self, trials: Sequence[Any], device: torch.device) -> list[Measured]:
        def compute() -> cache.Arrays:
            text = json.dumps(list(map(vars, self.measure_trials(trials, device))), default=float)
            return {"numbers": np.frombuffer(text.encode(), np.uint8)}

        shelf = cache.Shelf(cache.SHARED, [type(self).__name__, self.described], device)
        stored = shelf.get([self.overlay, trials, self.expectations(trials)], compute)
        return [Measured(**one) for one in json.loads(stored["numbers"].tobytes())]

    def _worst(self, measured: Mapping[int, Measured]) -> list[int]:
        """By the headline score. An undefined trial is worse than any other."""

        def order(number: int) -> tuple[float, int]:
            value = measured[number].values[self.headline]
            return -math.inf if value is None else -value, number

        return sorted((number for number, one in measured.items() if one.video is not None), key=order)[:WORST_LOOPS]

    def thin(self, outcomes: dict[int, Measured]) -> None:
        kept = {*range(FIRST_LOOPS), *self._worst(outcomes)}
        for number, one in outcomes.items():
            if one.video is not None and number not in kept:
                one.preview, one.video = to_preview(one.video), None

    def _motion(self, videos: Tensor, turn: int) -> np.ndarray:
        parts = videos.split(max(1, at_a_time(videos) // videos.shape[1]))
        steps = np.concatenate([step_motion(part[:, :-1], part[:, 1:], self.overlay) for part in parts])
        for own, video in zip(steps, videos, strict=True):
            own[:, 4] *= checks.travels(own[:turn]) or leaves_first(to_float(video[: turn + 1]))
        return steps

    def motions(self, trials: Sequence[Trial], videos: Tensor, truths: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """(V,S,5) each: of the steps of the trials' `videos` and of their `truths`, both at the data's size.

        No step moves anything if b has got nowhere.
        """
        turn = trials[0].loop.turn
        if (key := (truths.shape[1], *(trial.number for trial in trials))) not in self._true_motion:
            self._true_motion[key] = (
                self._motion(truths, turn) if truths.shape[1] > 1 else np.zeros((len(trials), 0, 5))
            )
        true = self._true_motion[key]
        return true if torch.equal(videos, truths) else self._motion(videos, turn), true

    def estimate(self, measured: Sequence[Measured], name: str) -> Score:
        return floored(estimate([one.values[name] for one in measured], self.groups), name)

    def path(self, measured: Sequence[Measured], name: str) -> Score:
        """As `estimate`, with the value at each step if that was measured."""
        score = self.estimate(measured, name)
        if name in measured[0].curves:
            steps = zip(*(one.curves[name] for one in measured), strict=True)
            points = (floored(estimate(step, self.groups)) for step in steps)
            score["curve"] = [{"mean": point["mean"], "ci95": point["ci95"]} for point in points]
        return score

    def _summary(self, measured: list[Measured], device: torch.device) -> Summary:
        summary: Summary = {"scores": {}, "by_length": {}, "paths": {}, "checks": {}, "flags": []}
        for place, length in enumerate(self.lengths):
            own, key = measured[place * len(self.origins) :][: len(self.origins)], str(length)
            summary["by_length"][key], summary["paths"][key] = self.scores(own, length, device)
            summary["checks"][key] = checks.summarise([one.signs for one in own])
            for name, reason in checks.flags(
                summary["checks"][key], summary["by_length"][key][self.headline], self.legs
            ):
                summary["flags"].append({"name": name, "length": length, "reason": reason})
        summary["scores"] = summary["by_length"][str(self.lengths[0])]
        return summary

    def rows(self, makers: Makers, job: Job) -> dict[str, Summary]:
        """Every rank must call this."""
        return {
            name: self._summary(run(self, OneByOne("reference", make, REFERENCE_BATCH), job), job.device)
            for name, make in makers.items()
        }

    def result(self, source: Source[Trial], job: Job, split: str, model: dict[str, Any]) -> Result:
        """Of the videos that `source` draws, whose maker `model` describes. Every rank must call this."""
        measured, loop = run(self, source, job), self.trial(0, self.lengths[0]).loop
        one_recording = (
            f"All the {self.unit} come from one recording, so there are no intervals. Raise data.test_split."
        )
        record: Record = {
            "format": FORMAT,
            "stabletrain": __version__,
            "libraries": {name: metadata.version(name) for name in ("torch", "numpy", "transformers", "torchmetrics")},
            "protocol": without_folders({"split": split, **self.described}),
            "model": model,
            "plug_ins": {f"eval.{name}": code for name, one in self.distances.items() if (code := one.code)},
            **self._summary(measured, job.device),
            "limits": checks.LIMITS,
            "loop": {"name": self.settings.loop.name, "out": loop.turn, "back": len(loop.actions) - loop.turn},
            "notes": [one_recording] if len(set(self.groups)) == 1 else [],
            "cost": {"device": job.device.type},
            "worst": self._worst(dict(enumerate(measured))),
            "loops": [],
        }
        for number, origin in enumerate(self.origins):
            by_length = zip(self.lengths, measured[number :: len(self.origins)], strict=True)
            record["loops"].append({**origin, "values": {str(length): one.values for length, one in by_length}})
        videos = {number: one.video for number, one in enumerate(measured) if one.video is not None}
        previews = {number: one.preview for number, one in enumerate(measured) if one.preview is not None}
        return Result(record, videos, previews=previews)
