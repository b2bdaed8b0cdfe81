"""The frames that the model has generated in each stream, which stand in for the real ones as context."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stabletrain.config.fields import schedule_values
from stabletrain.config.training import TrainSettings
from stabletrain.models.batches import Prediction
from stabletrain.utils.pixels import to_float, to_uint8

PIXELS, CODES = "pool", "code_pool"  # their keys in a checkpoint


class Streams:
    """Training state. Each pool is (places, streams, kept frames, ·, ·, ·), and a rank fills its own places' rows.

    In a sharded run, the pools are cut down to those rows. NumPy's zeros take no memory before they are written to.
    """

    def __init__(
        self,
        train: TrainSettings,
        context: int,
        past: int,
        longest: int,
        frame_size: Sequence[int],
        code_shape: Sequence[int] | None,
    ) -> None:
        """A window has `past` frames before its targets. `longest` is the length of the streams that a method adds."""
        longest = max(longest, math.ceil(max(schedule_values(train.pool.max_length))))
        self.places, self.targets, rows = train.batch_size, train.targets, (train.batch_size, train.pool.streams)
        self.pools = {
            PIXELS: torch.from_numpy(np.zeros((*rows, max(context, min(past, longest)), 3, *frame_size), "u1"))
        }
        if code_shape:
            self.pools[CODES] = torch.from_numpy(np.zeros((*rows, context, *code_shape), np.float32))

    def _rows(self, index: Tensor) -> tuple[Tensor, Tensor]:
        held, streams = self.pools[PIXELS].shape[:2]
        return index % held, index // self.places % streams

    def substitute(self, key: str, windows: Tensor, index: Tensor, age: Tensor) -> Tensor:
        """`windows` (B,L,·,·,·) of pixels or codes, with the `age` frames before the targets replaced by its own."""
        n, k = self.pools[key].shape[2], self.targets
        own = torch.arange(n, device=age.device) >= n - age[:, None]
        stored = to_float(self.pools[key][self._rows(index)])
        context = torch.where(own[:, :, None, None, None], stored, windows[:, -n - k : -k])
        return torch.cat([windows[:, : -n - k], context, windows[:, -k:]], dim=1)

    def advance(self, index: Tensor, prediction: Prediction) -> None:
        """Append each stream's new frames."""
        rows = self._rows(index)
        for key, pool in self.pools.items():
            if pool.numel():
                new = prediction.codes if key == CODES else to_uint8(prediction.frames)
                pool[rows] = torch.cat([pool[rows], new], dim=1)[:, self.targets :]

    def change(self, how: Callable[[Tensor], Tensor]) -> None:
        self.pools = {key: how(pool) for key, pool in self.pools.items()}

    def state_dict(self, whole: Callable[[Tensor], Tensor]) -> dict[str, Tensor]:
        """`whole` joins the ranks' rows of a pool."""
        return {key: whole(pool) for key, pool in self.pools.items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.pools = {key: state[key] for key in self.pools}
