"""A loss that leads a rollout away from an endless wall.

A wall seldom ends at any one step, so a model that draws the likeliest frame never ends it. The critic helps little:
each frame of that wall looks real, and the first hint of a corner does not.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

CELLS = (4, 7)  # rows and columns; texture averages out within one
ENOUGH = 0.08  # on pixels in [-1, 1]: about the spread of a view with a doorway in it


def spread(frames: Tensor, overlay: Tensor | None) -> Tensor:
    """How far the colours of a frame's cells lie from its mean colour, (B,), outside the `overlay`."""
    scene = torch.ones_like(frames[:1, :1]) if overlay is None else (~overlay).to(frames)[None, None]
    shares, sums = F.adaptive_avg_pool2d(scene, CELLS), F.adaptive_avg_pool2d(frames * scene, CELLS)
    total = shares.sum().clamp(min=1e-6)
    mean = sums.sum(dim=(2, 3), keepdim=True) / total
    return (sums - shares * mean).abs().sum(dim=(2, 3)).mean(dim=1) / total


def variety_loss(estimates: Tensor, real: Tensor, overlay: Tensor | None) -> Tensor:
    """(B,) in [0, 1]: 0 where an estimate has `ENOUGH` spread, or as much as the real frame. Both are (B,3,H,W)."""
    return (spread(real, overlay).clamp(max=ENOUGH) - spread(estimates, overlay)).relu() / ENOUGH
