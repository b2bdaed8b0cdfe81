"""The small shifts, pixel by pixel, that remain between two pictures of one view (Lucas and Kanade, 1981)."""

import torch
from torch import Tensor

from stabletrain.geometry.projection import places, sample
from stabletrain.geometry.tracking import blurred
from stabletrain.utils.devices import constant

WINDOW = (1, 2, 3, 4, 3, 2, 1)
ROUNDS = 3
FAINT = 0.01  # on pixels in [-1, 1]: a slope below this says little, so a bare wall is not shifted
CHANGED = 0.15  # a pixel that differs by this much counts half, as it may show something else
LONGEST = 1.0  # pixels in a round


def residual_flow(pictures: Tensor, wanted: Tensor, usable: Tensor) -> Tensor:
    """(B,2,H,W): what to add to each pixel's place to find in `pictures` what `wanted` shows. Both are (B,3,H,W).

    Only the pixels that are `usable` (B,1,H,W) count. It finds shifts of up to about two pixels.
    """
    height, width = wanted.shape[2:]
    grid, pixel = places((height, width), wanted.device)[:2], constant((2 / width, 2 / height), wanted.device)
    grey, goal = pictures.mean(dim=1, keepdim=True), wanted.mean(dim=1, keepdim=True)
    flow = wanted.new_zeros(len(wanted), 2, height, width)
    for _ in range(ROUNDS):
        moved = sample(grey, grid + flow, "bicubic")
        (down, across), error = torch.gradient((moved + goal) / 2, dim=(2, 3)), goal - moved
        terms = torch.cat([across * across, across * down, down * down, across * error, down * error], dim=1)
        sums = blurred(terms * usable / (1 + (error / CHANGED).square()), WINDOW) / sum(WINDOW) ** 2
        xx, xy, yy, x, y = sums.unbind(1)
        xx, yy = xx + FAINT**2, yy + FAINT**2
        step = torch.stack([yy * x - xy * y, xx * y - xy * x], dim=1) / (xx * yy - xy * xy)[:, None]
        flow = flow + step.clamp(-LONGEST, LONGEST) * pixel[:, None, None]
    return flow
