"""Everything that is measured on one replayed clip, and its sums over clips."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stabletrain.evaluation.protocols.base import Measured, Trial, plain
from stabletrain.evaluation.protocols.recorded import RecordedPlay
from stabletrain.evaluation.record import Scores
from stabletrain.metrics.pixel import psnr

COSTLY_STEPS = 4  # at which a distance is taken that is not `quick`
TURNED, EXACT = "Real frames turned", "Simulator, exact bins"


class Replays(RecordedPlay):
    prefix = "replay_"

    def compare(self, trials: Sequence[Trial], videos: Tensor, recorded: Tensor) -> list[Measured]:
        quick = {f"replay_{name}": distance for name, distance in self.distances.items() if distance.quick}
        errors = curves = self.errors({"psnr": psnr} | quick, videos, recorded)
        if costly := {f"replay_{name}": distance for name, distance in self.distances.items() if not distance.quick}:
            steps = np.unique((np.arange(1, COSTLY_STEPS + 1) * videos.shape[1] // COSTLY_STEPS).clip(1)) - 1
            errors = self.errors(costly, videos[:, steps], recorded[:, steps]) | curves
        return [
            Measured(
                {name: plain(float(own[row].mean())) for name, own in errors.items()},
                {name: own[row].tolist() for name, own in curves.items()},
            )
            for row in range(len(trials))
        ]

    def scores(self, measured: list[Measured], length: int, device: torch.device) -> tuple[Scores, Scores]:
        names = [*(f"replay_{name}" for name in self.distances), "psnr", "misalignment"]
        paths = {name: self.path(measured, name) for name in measured[0].curves}
        return {name: self.estimate(measured, name) for name in names}, paths

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"average": "mean of each clip's mean", "largest_shift": self.reach}
