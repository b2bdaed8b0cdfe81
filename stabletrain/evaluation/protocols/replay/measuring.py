"""Everything that is measured on one replayed clip, and its sums over clips."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from stabletrain.evaluation.measures import checks
from stabletrain.evaluation.protocols.base import PAIRS_AT_A_TIME, Makers, Measured, Scoring, Trial, plain
from stabletrain.evaluation.protocols.replay.regions import Regions
from stabletrain.evaluation.record import Scores
from stabletrain.evaluation.result import Result
from stabletrain.evaluation.run import Job, Source
from stabletrain.geometry.overlay import resized
from stabletrain.metrics.distance import Distance
from stabletrain.metrics.pixel import mse, psnr
from stabletrain.utils.pixels import shrink, to_float

REACH = 0.05  # the largest shift that is forgiven, in frame widths
COSTLY_STEPS = 4  # at which a distance is taken that is not `quick`
REPEATED, TURNED, EXACT = "Last frame repeated", "Real frames turned", "Simulator, exact bins"
HALVES = {"early": "in the first half", "late": "in the second half"}


@dataclass(kw_only=True)
class Clip(Trial):
    """Its `truth` is the last given frame and the recorded ones after it. Its `loop` has no way back."""

    regions: Regions


def shifted(frames: Tensor, shifts: Tensor, fixed: Tensor) -> Tensor:
    """`frames` (T,3,H,W), each moved down and right by its whole pixels in `shifts` (T,2).

    The `fixed` pixels (H,W) stay, and so do those for which only such a pixel, or nothing, would move in.
    """
    height, width = fixed.shape
    rows = torch.arange(height, device=frames.device)[:, None] - shifts[:, :1, None]
    columns = torch.arange(width, device=frames.device) - shifts[:, 1:, None]
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    source = (rows * width + columns).clamp(0, height * width - 1)
    moved = frames.flatten(2).gather(2, source.flatten(1)[:, None].expand(-1, 3, -1)).view_as(frames)
    return torch.where((inside & ~fixed & ~fixed.flatten()[source])[:, None], moved, frames)


def best_shifts(frames: Tensor, truth: Tensor, fixed: Tensor) -> Tensor:
    """(T,2): the shift within `REACH` with the least squared error. Large frames are searched coarse to fine."""
    reach, best = REACH * frames.shape[3], frames.new_zeros(len(frames), 2, dtype=torch.long)
    least, stride = mse(frames, truth), 3 ** max(0, math.ceil(math.log(reach / 2.5, 3)))
    span = int(reach // stride)
    while stride:
        centre = best
        for step in sorted(itertools.product(range(-span, span + 1), repeat=2), key=lambda s: math.hypot(*s))[1:]:
            trial = centre + stride * centre.new_tensor(step)
            if (allowed := trial.float().norm(dim=1) <= reach).any():
                error = torch.where(allowed, mse(shifted(frames, trial, fixed), truth), torch.inf)
                best, least = torch.where((error < least)[:, None], trial, best), torch.minimum(error, least)
        stride, span = stride // 3, 2
    return best


def _in_region(distance: Distance, frames: Tensor, truth: Tensor, region: Tensor) -> Tensor:
    """Each frame's sum of the distance over `region`. Outside it the truth stands in, so that no error leaks in."""
    sums, used = frames.new_zeros(len(frames)), region.flatten(1).any(dim=1).nonzero()[:, 0]
    for rows in used.split(PAIRS_AT_A_TIME) if len(used) else ():
        only = torch.where(region[rows, None], frames[rows], truth[rows])
        sums[rows] = (distance.by_pixel(only, truth[rows]) * region[rows]).sum(dim=(1, 2))
    return sums


def parts_of(steps: int, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Masks that cut so many steps into equal parts."""
    return {name: np.arange(steps) * len(names) // steps == part for part, name in enumerate(names)}


class Replays(Scoring):
    unit, prefix, legs = "clips", "replay_", HALVES

    def _errors(self, clip: Clip, frames: Tensor, truth: Tensor) -> Measured:
        """Of frames that are aligned already."""
        curves = {"psnr": psnr(frames, truth)}
        values = {"psnr": curves["psnr"].mean()}
        costly = np.unique(np.arange(1, COSTLY_STEPS + 1) * len(frames) // COSTLY_STEPS).clip(1) - 1
        for name, distance in self.distances.items():
            if distance.quick:
                pairs = zip(frames.split(PAIRS_AT_A_TIME), truth.split(PAIRS_AT_A_TIME), strict=True)
                errors = curves[f"replay_{name}"] = torch.cat([distance(*pair) for pair in pairs])
            else:
                errors = distance(frames[costly], truth[costly])
            values[f"replay_{name}"] = errors.mean()
        for kind, small in (("seen", clip.regions.seen), ("unseen", clip.regions.unseen)):
            region = F.interpolate(small[:, None].float(), frames.shape[2:], mode="nearest-exact")[:, 0].to(frames) > 0
            counts = region.sum(dim=(1, 2))
            values[f"share_{kind}"] = region.float().mean()
            for name, distance in self.along.items():
                sums = _in_region(distance, frames, truth, region)
                values[f"{kind}_{name}"], curves[f"{kind}_{name}"] = sums.sum() / counts.sum(), sums / counts
        return Measured({k: plain(float(v)) for k, v in values.items()}, {k: v.tolist() for k, v in curves.items()})

    def _clip_signs(self, clip: Clip, video: Tensor) -> checks.Signs:
        small, steps = shrink(video, clip.truth.shape[2:]), len(video) - 1
        seen, real = self.motion(clip, small), self.motion(clip, clip.truth.to(video.device))
        frames, truth = to_float(video), to_float(clip.recorded.to(video.device))
        signs = checks.speed_signs(seen, real, parts_of(steps, list(HALVES)))
        signs["teleport"] = checks.teleports(frames, truth, None, checks.is_fixed(real))
        return signs | checks.look_signs(checks.look(frames[1:]), checks.look(truth[1:]), steps)

    def _clip(self, clip: Clip, device: torch.device) -> Measured:
        video = clip.video.to(device)
        frames, truth, size = to_float(video[1:]), to_float(clip.recorded[1:].to(device)), video.shape[2:]
        fixed = torch.zeros(size, dtype=torch.bool) if self.overlay is None else resized(self.overlay, size)
        shifts = best_shifts(frames, truth, fixed.to(device))
        measured = self._errors(clip, shifted(frames, shifts, fixed.to(device)), truth)
        misalignment = shifts.float().norm(dim=1) / size[1]
        measured.values["misalignment"] = float(misalignment.mean())
        measured.curves["misalignment"] = misalignment.tolist()
        measured.signs = self._clip_signs(clip, video)
        return measured

    def measure_trials(self, trials: Sequence[Clip], device: torch.device) -> list[Measured]:
        return [self._clip(clip, device) for clip in trials]

    def scores(self, measured: list[Measured], length: int, device: torch.device) -> tuple[Scores, Scores]:
        """A region that has no pixels, as under a fixed camera, has no score."""
        names = [f"replay_{name}" for name in self.distances]
        names += [f"{kind}_{name}" for name in self.along for kind in ("seen", "unseen")]
        scores = {name: self.estimate(measured, name) for name in (*names, "psnr", "misalignment")}
        for name, score in scores.items():
            if (kind := name.partition("_")[0]) in ("seen", "unseen"):
                score["share"] = self.estimate(measured, f"share_{kind}")["mean"]
        paths = {name: self.path(measured, name) for name in measured[0].curves}
        return {name: score for name, score in scores.items() if score.get("share") != 0}, paths

    def references(self) -> Makers:
        return {REPEATED: lambda clip: clip.video.expand_as(clip.recorded)}

    def result(self, source: Source[Trial], job: Job, split: str, model: dict[str, Any]) -> Result:
        result = super().result(source, job, split, model)
        result.recorded = {number: self.trial(number, self.lengths[0]).recorded.numpy() for number in result.videos}
        return result

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"average": "mean of each clip's mean", "largest_shift": REACH}
