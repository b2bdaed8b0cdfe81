"""Rolling a model around its loops, and scoring what comes back."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stabletrain import __version__
from stabletrain.config.schema import EvalSettings
from stabletrain.data.dataset import Dataset
from stabletrain.errors import Problems, UserError
from stabletrain.evaluation.protocol import Start, choose_starts, loop_actions, outward_action, starts_fingerprint
from stabletrain.evaluation.result import FIRST_LOOPS, FORMAT, WORST_LOOPS, Result
from stabletrain.metrics.distance import Distance
from stabletrain.metrics.intervals import estimate, resampling_unit
from stabletrain.metrics.pixel import mse, psnr, ssim
from stabletrain.metrics.stability import DISTANCES, stability
from stabletrain.models.base import WorldModel
from stabletrain.pixels import size_text, to_float
from stabletrain.terminal import progress_bar

CLOSURE = {"mse": mse, "psnr": psnr, "ssim": ssim}  # between the first frame and the last


@dataclass(frozen=True)
class Ranks:
    """The processes that share a scoring. `gather` gives each of them every rank's value, in order."""

    rank: int = 0
    size: int = 1
    gather: Callable[[Any], list[Any]] = lambda value: [value]


@dataclass
class _Shard:
    """One rank's share of the loops."""

    values: dict[int, dict[str, dict[str, float | None]]] = field(default_factory=dict)  # loop, N, name
    videos: dict[int, np.ndarray] = field(default_factory=dict)
    seconds: float = 0.0
    stopped: bool = False
    failure: str | None = None


def load_distances(settings: EvalSettings) -> dict[str, Distance]:
    problems = Problems()
    distances: dict[str, Distance] = {}
    for name in settings.distances:
        with problems.noted():
            distances[name] = DISTANCES[name](settings)
    problems.check()
    return distances


class Evaluator:
    """Fixed loops from one split of `dataset`. Whatever could stop a scoring is refused on construction."""

    def __init__(
        self, model: WorldModel, dataset: Dataset, split: str, settings: EvalSettings, distances: dict[str, Distance]
    ) -> None:
        self.dataset, self.split, self.settings, self.distances = dataset, split, settings, distances
        self.space = model.action_space
        self.outward = outward_action(self.space, settings)
        episodes = getattr(dataset.splits, split)
        if not episodes:
            raise UserError(
                f"No episode is held out by {dataset.splits.rule}, so there is none to score on. Add "
                "held-out episodes, or choose some with data.test_split, as in data.test_split=0.2."
            )
        self.starts, rule = choose_starts(dataset.store, episodes, settings)
        if settings.resolution == "upsampled" and not model.upsampling_factor:
            raise UserError("eval.resolution is upsampled, but the checkpoint has no upsampler. Use dynamics.")
        factor = None if settings.resolution == "dynamics" else model.upsampling_factor
        self.upsampled = factor is not None
        self.size = [side * (factor or 1) for side in model.frame_size]
        if self.upsampled:
            for start in self.starts:
                self._full_frame(start)
        self.protocol = {
            "split": split,
            "episodes": settings.episodes,
            "starts": starts_fingerprint(dataset.store, self.starts),
            "start_rule": rule,
            "context": max(start.context for start in self.starts),
            "seed": settings.seed,
            "outward_action": [name for name, on in zip(self.space.names, self.outward, strict=True) if on],
            "lengths": settings.length,
            "resolution": self.size,
            "average": "mean of each loop's ratio",
            "distances": {name: distance.describe() for name, distance in distances.items()},
        }

    def _full_frame(self, start: Start) -> np.ndarray:
        step = "Give the full-size data, or score the small frames with eval.resolution=dynamics."
        try:
            frame = self.dataset.full_frame(start.episode, start.position)
        except UserError as error:
            raise UserError(f"The upsampler needs full-size frames, but {error}", step) from error
        if frame is None or list(frame.shape[1:]) != self.size:
            raise UserError(f"The upsampler needs frames of {size_text(self.size)}, and the data has none. {step}")
        return frame

    def _batches(self, starts: Sequence[Start]) -> Iterator[list[Start]]:
        for _, alike in groupby(sorted(starts, key=lambda s: s.context), key=lambda s: s.context):
            group, size = list(alike), self.settings.batch_size
            yield from (group[first : first + size] for first in range(0, len(group), size))

    def _generate(self, model: WorldModel, starts: list[Start], length: int) -> Tensor:
        """Videos (B,2N+1,3,H,W), from frame a to frame c."""
        store, seeds = self.dataset.store, [start.seed for start in starts]
        real = torch.from_numpy(np.stack([store.frames(s.episode)[s.frames] for s in starts]))
        loop = loop_actions(self.space, self.outward, length)
        actions = [np.concatenate([self.space.encode(store.actions(s.episode)[s.actions]), loop]) for s in starts]
        first, generated = real[:, -1], model.rollout(real, np.stack(actions), seeds)
        if self.upsampled:
            first = torch.from_numpy(np.stack([self._full_frame(start) for start in starts]))
            generated = model.upsample(generated, first, seeds)
        return torch.cat([first[:, None], generated], dim=1)

    def _measure(self, videos: Tensor, device: torch.device) -> list[dict[str, float | None]]:
        a, b, c = (to_float(videos[:, t].to(device)) for t in (0, videos.shape[1] // 2, -1))
        columns = {name: metric(a, c) for name, metric in CLOSURE.items()}
        for name, distance in self.distances.items():
            ac, ab, cb = distance.to(device).triangle(a, b, c)
            columns |= {
                f"ws_{name}": stability(ac, ab, cb),
                f"discrepancy_{name}": ac,
                f"dynamics_{name}": (ab + cb) / 2,
            }
        rows = torch.stack(list(columns.values()), dim=1).tolist()
        return [{name: v if math.isfinite(v) else None for name, v in zip(columns, row, strict=True)} for row in rows]

    def _worst(self, shard: _Shard) -> list[int]:
        """By the headline score. An undefined loop is worse than any other."""

        def order(number: int) -> tuple[float, int]:
            value = shard.values[number][str(self.settings.length[0])][f"ws_{self.settings.distances[0]}"]
            return -math.inf if value is None else -value, number

        return sorted(shard.videos, key=order)[:WORST_LOOPS]

    def _drop_videos(self, shard: _Shard) -> None:
        keep = {*range(FIRST_LOOPS), *self._worst(shard)}
        shard.videos = {number: shard.videos[number] for number in sorted(shard.videos) if number in keep}

    @torch.no_grad()
    def _run(self, model: WorldModel, starts: Sequence[Start], stop: Callable[[], bool]) -> _Shard:
        shard, lengths = _Shard(), self.settings.length
        with progress_bar(transient=True) as bar:
            task = bar.add_task(f"Scoring {self.split} loops", total=len(starts) * len(lengths))
            for length in lengths:
                for batch in self._batches(starts):
                    if stop():
                        return _Shard(stopped=True)
                    began = time.perf_counter()
                    videos = self._generate(model, batch, length)
                    shard.seconds += time.perf_counter() - began
                    for start, video, values in zip(batch, videos, self._measure(videos, model.device), strict=True):
                        shard.values.setdefault(start.number, {})[str(length)] = values
                        if length == lengths[0]:
                            shard.videos[start.number] = video.numpy().copy()
                    self._drop_videos(shard)
                    bar.advance(task, len(batch))
        return shard

    def score(
        self, model: WorldModel, ranks: Ranks | None = None, stop: Callable[[], bool] = lambda: False
    ) -> Result | None:
        """Every rank must call this, and each gets the whole result; None if `stop()` came true on any."""
        ranks, was_training = ranks or Ranks(), model.training
        try:
            own = self._run(model.eval(), self.starts[ranks.rank :: ranks.size], stop)
        except UserError as error:  # raised below on all ranks, so that none is left waiting
            own = _Shard(failure=str(error))
        finally:
            model.train(was_training)
        whole = _Shard()
        for shard in ranks.gather(own):
            if shard.failure:
                raise UserError(shard.failure)
            if shard.stopped:
                return None
            whole = _Shard(whole.values | shard.values, whole.videos | shard.videos, whole.seconds + shard.seconds)
        self._drop_videos(whole)
        return Result(self._record(model, whole, ranks), whole.videos)

    def _summarise(self, shard: _Shard, length: int) -> dict[str, Any]:
        def of(name: str) -> dict[str, Any]:
            values = [shard.values[start.number][str(length)][name] for start in self.starts]
            return estimate(values, [start.episode for start in self.starts])

        ws = {
            f"ws_{name}": of(f"ws_{name}") | {part: of(f"{part}_{name}") for part in ("discrepancy", "dynamics")}
            for name in self.distances
        }
        return ws | {name: of(name) for name in CLOSURE}

    def _notes(self, model: WorldModel) -> Iterator[str]:
        starts, total = self.starts, len(self.starts)
        if short := sum(start.context < model.context_length for start in starts):
            yield (
                f"{short} of {total} starts have fewer real frames than the context of {model.context_length}: "
                "they are padded by repeating their first frame, with the idle action."
            )
        if (distinct := len({(start.episode, start.position) for start in starts})) < total:
            yield f"The {total} loops have only {distinct} distinct starts; repeats differ in their noise."
        if resampling_unit(episodes := [start.episode for start in starts]) == "loops":
            yield (
                f"The loops come from only {len(set(episodes))} {self.split} episode(s), so intervals resample "
                "loops. They do not cover the variation between episodes."
            )

    def _record(self, model: WorldModel, shard: _Shard, ranks: Ranks) -> dict[str, Any]:
        by_length = {str(length): self._summarise(shard, length) for length in self.settings.length}
        frames = 2 * sum(self.settings.length) * len(self.starts)
        return {
            "format": FORMAT,
            "stabletrain": __version__,
            "protocol": self.protocol,
            "model": model.describe(),
            "scores": by_length[str(self.settings.length[0])],
            "by_length": by_length,
            "notes": list(self._notes(model)),
            "cost": {"seconds_per_frame": shard.seconds / frames, "device": model.device.type, "ranks": ranks.size},
            "worst": self._worst(shard),
            "loops": [
                {
                    "episode": self.dataset.store.index[start.episode]["name"],
                    "position": start.position,
                    "values": shard.values[start.number],
                }
                for start in self.starts
            ],
        }
