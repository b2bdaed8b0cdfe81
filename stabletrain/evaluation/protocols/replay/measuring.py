"""Everything that is measured on one replayed clip, and its sums over clips."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stabletrain.evaluation.protocols.base import PAIRS_AT_A_TIME, Measured, Trial, plain
from stabletrain.evaluation.protocols.recorded import RecordedPlay
from stabletrain.evaluation.record import Scores
from stabletrain.metrics.pixel import psnr
from stabletrain.utils.pixels import to_float

COSTLY_STEPS = 4  # at which a distance is taken that is not `quick`
TURNED, EXACT = "Real frames turned", "Simulator, exact bins"


class Replays(RecordedPlay):
    prefix = "replay_"

    def _errors(self, frames: Tensor, truth: Tensor) -> Measured:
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
        return Measured({k: plain(float(v)) for k, v in values.items()}, {k: v.tolist() for k, v in curves.items()})

    def _clip(self, clip: Trial, device: torch.device) -> Measured:
        video = clip.video.to(device)
        truth = to_float(clip.recorded[1:].to(device))
        frames, misalignment = self.aligned(to_float(video[1:]), truth)
        measured = self._errors(frames, truth)
        measured.values["misalignment"] = float(misalignment.mean())
        measured.curves["misalignment"] = misalignment.tolist()
        measured.signs = self.signs(clip, video)
        return measured

    def measure_trials(self, trials: Sequence[Trial], device: torch.device) -> list[Measured]:
        return [self._clip(clip, device) for clip in trials]

    def scores(self, measured: list[Measured], length: int, device: torch.device) -> tuple[Scores, Scores]:
        names = [*(f"replay_{name}" for name in self.distances), "psnr", "misalignment"]
        paths = {name: self.path(measured, name) for name in measured[0].curves}
        return {name: self.estimate(measured, name) for name in names}, paths

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"average": "mean of each clip's mean", "largest_shift": self.reach}
