"""Finding a frame's pose by aligning it with a picture whose pose and depth are known (direct visual odometry)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from stabletrain.geometry.projection import NEAREST, between, pixels_at, places, sample, slopes
from stabletrain.utils.devices import constant, floats, kept_per_device

FAINT = 0.015  # on pixels in [-1, 1]: weaker texture than this is not brought up to full contrast
MISFIT = 0.35  # in local contrasts: a pixel that differs by this much counts half, as it has probably moved
EVIDENCE = 2.0  # the weight of a pixel against the guess
CORE = 0.3  # of the guess's spread: a smaller departure from the guess is taken for noise, and pulled back
ROUNDS = 3  # at each of two sizes
NUDGES = (0.01, 0.01, 0.01, 0.2, 0.2, 0.2)  # of a full pose, for slopes by finite differences
SPANS = tuple(2 * nudge for nudge in NUDGES)
_NO_DEPARTURE = tuple(map(tuple, np.eye(6, 7).tolist()))
WIDE = (1, 2, 3, 2, 1)  # the window of local contrast
Taps = tuple[int, ...]
Views = Callable[[Tensor], Tensor]
"""From full poses (...,6) to the matrices (...,4,4) that take their pixels to the world."""


@kept_per_device
def _kernel(taps: Taps, device: torch.device) -> Tensor:
    return floats(np.outer(taps, taps), device)


def blurred(planes: Tensor, taps: Taps) -> Tensor:
    flat = planes.flatten(0, 1)[None]
    weights = _kernel(taps, planes.device).expand(flat.shape[1], 1, -1, -1)
    return F.conv2d(flat, weights, padding=len(taps) // 2, groups=flat.shape[1]).view_as(planes)


def halved(planes: Tensor) -> Tensor:
    return F.interpolate(planes, [max(2, side // 2) for side in planes.shape[2:]], mode="bilinear")


class Texture(NamedTuple):
    """What is aligned of some frames. Each is (B,1,H,W)."""

    grey: Tensor
    usable: Tensor
    """How much each pixel counts, from 0 to 1."""
    gain: Tensor
    """1 over the local contrast, so that a faint wall counts as much as a bold one."""


def textures(frames: Tensor, usable: Tensor) -> list[Texture]:
    """Of `frames` (B,3,H,W), at half and at full size. What is not `usable` (B,1,H,W) is not blurred into the rest."""
    levels, grey, some = [], frames.mean(dim=1, keepdim=True), usable + 1e-3
    fine = blurred(grey * some, (1, 6, 1)) / blurred(some, (1, 6, 1))
    coarse = halved(blurred(fine * some, (1, 2, 1)) / blurred(some, (1, 2, 1)))
    for grey, weight in ((coarse, halved(usable).square()), (fine, usable)):
        total = blurred(weight, WIDE).clamp(min=1e-3)
        detail = grey.addcdiv(blurred(grey * weight, WIDE), total, value=-1)
        variance = constant(FAINT**2, grey.device).addcdiv(blurred(detail.square() * weight, WIDE), total)
        levels.append(Texture(grey, weight, variance.rsqrt()))
    return levels


def paired_textures(frames: tuple[Tensor, Tensor], usable: tuple[Tensor, Tensor]) -> list[list[Texture]]:
    """The `textures` of two batches at once."""
    both = textures(torch.cat(frames), torch.cat(usable))
    return [[Texture(*(planes.chunk(2)[half] for planes in level)) for level in both] for half in range(2)]


@dataclass
class Reference:
    """A picture of which all is known."""

    textures: list[Texture]
    inverse_depth: Tensor
    """(B,1,H,W)."""
    pose: Tensor
    """(B,6)."""

    def levels(self) -> list[tuple[Texture, Tensor]]:
        return list(zip(self.textures, (halved(self.inverse_depth), self.inverse_depth), strict=True))


def _misfit(error: Tensor, weight: Tensor) -> Tensor:
    """The share (B,) of pixels that misfit. Both are (B,1,P)."""
    squares = error.square()
    return (squares / (squares + MISFIT**2)).bmm(weight.mT)[:, 0, 0] / weight.sum(dim=(1, 2)).clamp(min=1)


def unmoved_misfit(known: Reference, new: list[Texture]) -> Tensor:
    """The share (B,) of pixels that misfit, if the frames whose `textures` are `new` were taken at the known pose."""
    own, other = known.textures[-1], new[-1]
    return _misfit(((other.grey - own.grey) * own.gain).flatten(2), (own.usable * other.usable).flatten(2))


@kept_per_device
def _nudges(device: torch.device) -> Tensor:
    """(13,6): none, then each forth, then each back."""
    return floats(np.concatenate([np.zeros((1, 6)), np.diag(NUDGES), -np.diag(NUDGES)]), device)


@kept_per_device
def _projecting(size: tuple[int, ...], device: torch.device) -> Tensor:
    """(2,3,H,W): how u and v change with a point in front of each pixel."""
    return torch.cat(
        [constant(((1, 0), (0, 1)), device)[..., None, None].expand(2, 2, *size), -places(size, device)[:2, None]], 1
    )


def _jacobian(texture: Texture, pixels: Tensor, by_pose: Tensor) -> Tensor:
    """(B,6,P): how each pixel's difference changes with the other view's pose, while that is near this one's."""
    (across, down), (by_u, by_v) = slopes(texture.grey), _projecting(pixels.shape[2:], pixels.device)
    by_point = (across * by_u).addcmul_(down, by_v)
    return by_pose @ ((pixels * texture.gain)[:, :, None] * by_point[:, None]).flatten(3).flatten(1, 2)


@torch.no_grad()
def track(views: Views, known: Reference, new: list[Texture], guess: Tensor, spread: Tensor) -> tuple[Tensor, Tensor]:
    """The full pose (B,6) of the frames whose `textures` are `new`, and the share (B,) of pixels that then misfit.

    Gauss-Newton steps lead from `guess`, which is believed to within `spread` (B,6). So on a bare wall it stands.
    """
    device = guess.device
    every = views(torch.cat([known.pose[:, None] + _nudges(device), guess[:, None]], dim=1))
    own, transfers = every[:, 0], between(every[:, :1], every[:, 1:])[..., :3, :]
    by_pose = (transfers[:, :6] - transfers[:, 6:12]).mT.flatten(2) * (spread / constant(SPANS, device))[..., None]
    # The guess's part in the normal equations. Its last column is the departure from the guess, in spreads.
    prior = constant(_NO_DEPARTURE, device).expand(len(guess), 6, 7).clone()
    departure, transfer = prior[..., 6:], transfers[:, 12]
    for level, ((texture, inverse_depth), other) in enumerate(zip(known.levels(), new, strict=True)):
        pixels = pixels_at(inverse_depth)
        jacobian, (grey, usable, gain) = _jacobian(texture, pixels, by_pose), (part.flatten(2) for part in texture)
        counted, columns, offset = jacobian * usable, F.pad(jacobian, (0, 0, 0, 1)), -grey * gain
        for turn in range(ROUNDS):
            if level or turn:
                transfer = between(own, views(guess.addcmul(spread, departure[..., 0])))[:, :3]
            moved = transfer.bmm(pixels.flatten(2))[:, :, None]
            landed = moved[:, :2] / F.threshold(moved[:, 2:], NEAREST, 1e-4)  # far outside, if behind the camera
            seen = sample(other.usable, landed, "nearest", "zeros")[:, 0]
            error = torch.addcmul(offset, sample(other.grey, landed, "bicubic")[:, 0], gain, out=columns[:, 6:])
            weighted = counted * (seen / constant(MISFIT**2, device).addcmul(error, error))
            pull = prior / constant(CORE**2, device).addcmul(departure, departure) if level else prior
            equations = pull.baddbmm(weighted, columns.mT, alpha=EVIDENCE * MISFIT**2)
            departure -= torch.linalg.solve_ex(equations[..., :6], equations[..., 6:]).result
    return guess.addcmul(spread, departure[..., 0]), _misfit(error, usable * seen)
