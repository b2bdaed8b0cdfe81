"""Real frames at the size that an upsampler draws."""

from dataclasses import dataclass

import numpy as np

from stabletrain.data.dataset import Dataset
from stabletrain.utils.errors import UserError
from stabletrain.utils.pixels import size_text


@dataclass
class FullSize:
    """Called with an episode and a position. `otherwise` says what a user without such frames can do."""

    dataset: Dataset
    factor: int
    otherwise: str

    @property
    def size(self) -> list[int]:
        return [side * self.factor for side in self.dataset.store.frame_size]

    def ending_at(self, episode: int, position: int, count: int) -> np.ndarray:
        """`count` frames (count,3,H,W), of which the one at `position` is the last."""
        return np.stack([self(episode, t) for t in range(position + 1 - count, position + 1)])

    def __call__(self, episode: int, position: int) -> np.ndarray:
        if self.factor == 1:
            return self.dataset.store.frames(episode)[position]
        recorded = f" (for Doom, upsampling={self.factor})" if self.dataset.store.kind == "doom" else ""
        step = f"Give the full-size data{recorded}, or {self.otherwise}."
        try:
            frame = self.dataset.full_frame(episode, position)
        except UserError as error:
            raise UserError(f"The upsampler needs full-size frames, but {error}", step) from error
        if frame is None or list(frame.shape[1:]) != self.size:
            raise UserError(f"The upsampler needs frames of {size_text(self.size)}, and the data has none. {step}")
        return frame
