"""What a distance between frames is."""

import math
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F


class Distance(nn.Module):
    """Called on two batches of frames (B,3,H,W) in [-1, 1], it gives one value per pair."""

    def triangle(self, a: Tensor, b: Tensor, c: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """d(a,c), d(a,b) and d(c,b)."""
        return self(a, c), self(a, b), self(c, b)

    def describe(self) -> dict[str, Any]:
        """Every choice that changes its values."""
        raise NotImplementedError


def enlarge(frames: Tensor, smallest_side: int) -> Tensor:
    """Enlarge bilinearly by the smallest whole factor that gives a metric the size it needs."""
    factor = math.ceil(smallest_side / min(frames.shape[2:]))
    return F.interpolate(frames, scale_factor=factor, mode="bilinear") if factor > 1 else frames
