"""The frames that the model has generated in each stream, which stand in for the real ones as context."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from stabletrain.config.fields import schedule_values
from stabletrain.config.schema import TrainSettings
from stabletrain.pixels import to_float, to_uint8


class StreamPool:
    """Training state: it is saved in checkpoints. A rank fills only the rows of its own places."""

    def __init__(self, train: TrainSettings, context: int, frame_size: Sequence[int], lookback: int = 0) -> None:
        kept = max(context, min(context + lookback, math.ceil(max(schedule_values(train.pool.max_length)))))
        self.frames = torch.zeros(train.batch_size, train.pool.streams, kept, 3, *frame_size, dtype=torch.uint8)

    def _rows(self, index: Tensor) -> tuple[Tensor, Tensor]:
        places, streams = self.frames.shape[:2]
        return index % places, index // places % streams

    def substitute(self, frames: Tensor, index: Tensor, age: Tensor) -> Tensor:
        """Windows (B,L,3,H,W) with the `age` frames before the last replaced by the model's own."""
        n = self.frames.shape[2]
        own = torch.arange(n, device=age.device) >= n - age[:, None]
        stored = to_float(self.frames[self._rows(index)])
        context = torch.where(own[:, :, None, None, None], stored, frames[:, -n - 1 : -1])
        return torch.cat([frames[:, : -n - 1], context, frames[:, -1:]], dim=1)

    def advance(self, index: Tensor, predicted: Tensor) -> None:
        """Append each stream's new frame, (B,1,3,H,W)."""
        rows = self._rows(index)
        self.frames[rows] = torch.cat([self.frames[rows][:, 1:], to_uint8(predicted)], dim=1)
