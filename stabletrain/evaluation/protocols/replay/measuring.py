"""Everything that is measured on one replayed clip, and its sums over clips."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from stabletrain.evaluation.protocols.base import PAIRS_AT_A_TIME, Measured, Trial, plain
from stabletrain.evaluation.protocols.recorded import RecordedPlay
from stabletrain.evaluation.protocols.replay.regions import Regions
from stabletrain.evaluation.record import Scores
from stabletrain.metrics.distance import Distance
from stabletrain.metrics.pixel import psnr
from stabletrain.utils.pixels import to_float

COSTLY_STEPS = 4  # at which a distance is taken that is not `quick`
TURNED, EXACT = "Real frames turned", "Simulator, exact bins"


@dataclass(kw_only=True)
class Clip(Trial):
    regions: Regions | None


def _in_region(distance: Distance, frames: Tensor, truth: Tensor, region: Tensor) -> Tensor:
    """Each frame's sum of the distance over `region`. Outside it the truth stands in, so that no error leaks in."""
    sums, used = frames.new_zeros(len(frames)), region.flatten(1).any(dim=1).nonzero()[:, 0]
    for rows in used.split(PAIRS_AT_A_TIME) if len(used) else ():
        only = torch.where(region[rows, None], frames[rows], truth[rows])
        sums[rows] = (distance.by_pixel(only, truth[rows]) * region[rows]).sum(dim=(1, 2))
    return sums


class Replays(RecordedPlay):
    prefix = "replay_"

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
        for kind, small in vars(clip.regions).items() if clip.regions else ():
            region = F.interpolate(small[:, None].float(), frames.shape[2:], mode="nearest-exact")[:, 0].to(frames) > 0
            counts = region.sum(dim=(1, 2))
            values[f"share_{kind}"] = region.float().mean()
            for name, distance in self.along.items():
                sums = _in_region(distance, frames, truth, region)
                values[f"{kind}_{name}"], curves[f"{kind}_{name}"] = sums.sum() / counts.sum(), sums / counts
        return Measured({k: plain(float(v)) for k, v in values.items()}, {k: v.tolist() for k, v in curves.items()})

    def _clip(self, clip: Clip, device: torch.device) -> Measured:
        video = clip.video.to(device)
        truth = to_float(clip.recorded[1:].to(device))
        frames, misalignment = self.aligned(to_float(video[1:]), truth)
        measured = self._errors(clip, frames, truth)
        measured.values["misalignment"] = float(misalignment.mean())
        measured.curves["misalignment"] = misalignment.tolist()
        measured.signs = self.signs(clip, video)
        return measured

    def measure_trials(self, trials: Sequence[Clip], device: torch.device) -> list[Measured]:
        return [self._clip(clip, device) for clip in trials]

    def scores(self, measured: list[Measured], length: int, device: torch.device) -> tuple[Scores, Scores]:
        """A region that has no pixels, as under a fixed camera, has no score."""
        names = [f"replay_{name}" for name in self.distances]
        names += [f"{kind}_{name}" for name in self.along for kind in ("seen", "unseen")]
        names = [name for name in names if name in measured[0].values]
        scores = {name: self.estimate(measured, name) for name in (*names, "psnr", "misalignment")}
        for name, score in scores.items():
            if (kind := name.partition("_")[0]) in ("seen", "unseen"):
                score["share"] = self.estimate(measured, f"share_{kind}")["mean"]
        paths = {name: self.path(measured, name) for name in measured[0].curves}
        return {name: score for name, score in scores.items() if score.get("share") != 0}, paths

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"average": "mean of each clip's mean", "largest_shift": self.reach}
