"""A loss that keeps a rollout moving as the recording does, once it shows another scene than the recording.

Its frames can then not be compared with the recorded ones, but their motion can. The recorded step's homography should
explain the drawn step better than standing still does, by about as much as it explains the recorded step better.
Asking only for a lead leaves room for a mouse or a depth that differs, where a plain error would ask for blur.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from stabletrain.geometry.alignment import WIDTH, align, warp
from stabletrain.geometry.overlay import resized

FOLLOWED = 0.5  # recorded frames that match less well than this, once aligned, say nothing of the motion
LEAD = 0.7  # the share of the recorded step's lead that is asked for
WINDOW = 8  # pixels; each window counts alike, so that faint textures must move as well as bold edges
FAINT = 0.01  # on pixels in [-1, 1]: a step between neighbours below this matches nothing


def _grey(frames: Tensor) -> Tensor:
    grey = frames.mean(dim=1, keepdim=True)
    if grey.shape[3] <= WIDTH:
        return grey
    return F.adaptive_avg_pool2d(grey, (max(2, round(grey.shape[2] * WIDTH / grey.shape[3])), WIDTH))


def _slopes(grey: Tensor) -> Tensor:
    corner = grey[..., :-1, :-1]
    return torch.cat([grey[..., :-1, 1:] - corner, grey[..., 1:, :-1] - corner], dim=1)


def _match(one: Tensor, other: Tensor, known: Tensor) -> Tensor:
    """The mean over windows of how the slopes of two grey pictures correlate, where they are `known`, (B,)."""
    x, y = _slopes(one), _slopes(other)
    known = -F.max_pool2d(-known, 2, 1)
    terms = torch.stack([x * y, x.square(), y.square()], dim=1).sum(dim=2) * known
    both, first, second = F.avg_pool2d(terms, WINDOW, WINDOW // 2, WINDOW // 2).unbind(1)
    correlation = both * ((first + FAINT**2) * (second + FAINT**2)).rsqrt()
    weight = F.avg_pool2d(known[:, 0], WINDOW, WINDOW // 2, WINDOW // 2)
    return (correlation * weight).sum(dim=(1, 2)) / weight.sum(dim=(1, 2)).clamp(min=1e-6)


def _lead(frames: Tensor, previous: Tensor, homography: Tensor, scene: Tensor) -> Tensor:
    """How much better `frames` match `previous` once that is moved. Being unlike it, by flickering, earns nothing."""
    moved, inside = warp(torch.cat([previous, scene], dim=1), homography, "bicubic")
    known = scene * (moved[:, 1:] > 0.9) * inside[:, None]
    return _match(frames, moved[:, :1], known) - _match(frames, previous, known).relu()


def following_loss(
    estimates: Tensor, previous: Tensor, real: Tensor, real_previous: Tensor, overlay: Tensor | None
) -> Tensor:
    """(B,): 0 where an estimate has moved from its `previous` frame as the real frame moved. All are (B,3,H,W).

    What comes into view, and the `overlay` that is fixed to the screen, are left out.
    """
    found = align(real, real_previous, overlay=overlay)
    drawn, seen, true, true_before = map(_grey, (estimates, previous.detach(), real, real_previous))
    scene = torch.ones_like(true) if overlay is None else (~resized(overlay, true.shape[2:])).to(true).expand_as(true)
    asked = LEAD * _lead(true, true_before, found.homography, scene)
    return (asked - _lead(drawn, seen, found.homography, scene)).relu() * ((found.match > FOLLOWED) & (asked > 0))
