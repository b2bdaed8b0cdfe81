"""Finding a frame's pose by aligning it with a picture whose pose and depth are known (direct visual odometry)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from stabletrain.geometry.optics import Optics
from stabletrain.geometry.projection import NEAREST, pixels_at, places, sample, slopes
from stabletrain.utils.devices import constant, floats, kept_per_device

FAINT = 0.015  # on pixels in [-1, 1]: weaker texture than this is not brought up to full contrast
MISFIT = 0.35  # in local contrasts: a pixel that differs by this much counts half, as it has probably moved
EVIDENCE = 2.0  # the weight of a pixel against the guess
CORE = 0.3  # of the guess's spread: a smaller departure from the guess is taken for noise, and pulled back
ROUNDS = 3  # at each of two sizes
NUDGES = (0.01, 0.01, 0.01, 0.2, 0.2, 0.2)  # of a full pose, for slopes by finite differences
WIDE = (1, 2, 3, 2, 1)  # the window of local contrast
Taps = tuple[int, ...]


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
    scaled: Tensor
    """`grey` times `gain`."""


def textures(frames: Tensor, usable: Tensor) -> list[Texture]:
    """Of `frames` (B,3,H,W), at half and at full size. What is not `usable` (B,1,H,W) is not blurred into the rest."""
    levels, some = [], usable + 1e-3
    # Beside the grey lies a plane of ones, so that one blur gives both the weighted sum and the weight.
    fine = blurred(F.pad(frames.mean(dim=1, keepdim=True), (0, 0, 0, 0, 0, 1), value=1) * some, (1, 6, 1))
    coarse = blurred((fine := fine / fine[:, 1:]) * some, (1, 2, 1))
    for planes, weight in ((halved(coarse / coarse[:, 1:]), halved(usable).square()), (fine, usable)):
        grey, sums = planes[:, :1], blurred(planes * weight, WIDE)
        detail = grey.addcdiv(sums[:, :1], total := sums[:, 1:].clamp(min=1e-3), value=-1)
        variance = constant(FAINT**2, grey.device).addcdiv(blurred(detail.square() * weight, WIDE), total)
        levels.append(Texture(grey, weight, gain := variance.rsqrt(), grey * gain))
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


class _Comparison(NamedTuple):
    """Of a reference's pixels with what another frame shows where they land. Each is (B,1,P)."""

    error: Tensor
    """By how many local contrasts they are brighter."""
    seen: Tensor
    """How usable the other frame is there."""
    fit: Tensor
    """`seen`, over the squares of the error and of `MISFIT`."""

    def misfit(self, own: Texture) -> Tensor:
        """The share (B,) of pixels that misfit."""
        total = self.seen.bmm(usable := own.usable.flatten(2).mT)
        return (total.baddbmm(self.fit, usable, alpha=-(MISFIT**2)) / total.clamp(min=1))[:, 0, 0]


def _compare(own: Texture, other: Texture, moved: Tensor | None = None, out: Tensor | None = None) -> _Comparison:
    """`moved` (B,3,P) are `own`'s pixels as points before the other camera. Without it, the two cameras are one."""
    grey, seen = other.grey, other.usable
    if moved is not None:
        landed = (moved[:, :2] / F.threshold(moved[:, 2:], NEAREST, 1e-4))[:, :, None]  # far outside, if behind it
        grey, seen = sample(grey, landed, "bicubic"), sample(seen, landed, "nearest", "zeros")
    error = torch.addcmul(own.scaled.flatten(2), grey.flatten(2), own.gain.flatten(2), value=-1, out=out)
    return _Comparison(error, seen.flatten(2), seen.flatten(2) / constant(MISFIT**2, grey.device).addcmul(error, error))


def unmoved_misfit(known: Reference, new: list[Texture]) -> Tensor:
    """The share (B,) of pixels that misfit, if the frames whose `textures` are `new` were taken at the known pose."""
    return _compare(known.textures[-1], new[-1]).misfit(known.textures[-1])


@kept_per_device
def _tables(device: torch.device) -> list[Tensor]:
    """Nudges (13,6) of which the first is none, the differences (6,13) that give slopes from them, and a prior."""
    signs = np.concatenate([np.zeros((1, 6)), np.eye(6), -np.eye(6)])
    return [floats(table, device) for table in (signs * NUDGES, (signs / NUDGES).T / 2, np.eye(6, 7))]


@kept_per_device
def _projecting(size: tuple[int, ...], device: torch.device) -> Tensor:
    """(2,3,P): how u and v change with the point in front of each pixel."""
    u, v, one = places(size, device).flatten(1)
    return torch.stack([one, 0 * u, -u, 0 * v, one, -v]).unflatten(0, (2, 3))


def _by_projection(texture: Texture, points: Tensor) -> Tensor:
    """(B,12,P): how what each pixel lands on changes with the entries of the other camera's projection."""
    (across, down), (by_u, by_v) = slopes(texture.grey), _projecting(texture.grey.shape[2:], points.device)
    by_point = (across.flatten(2) * by_u).addcmul_(down.flatten(2), by_v)
    return (by_point[:, :, None] * (points * texture.gain.flatten(2))[:, None]).flatten(1, 2)


@torch.no_grad()
def track(
    optics: Optics, known: Reference, new: list[Texture], guess: Tensor | None, spread: Tensor
) -> tuple[Tensor, Tensor]:
    """The full pose (B,6) of the frames whose `textures` are `new`, and the share (B,) of pixels that then misfit.

    Gauss-Newton steps lead from `guess`, or else from the known pose. That is believed to within `spread` (B,6), so on
    a bare wall it stands.
    """
    rows, (nudges, differences, prior) = len(spread), _tables(spread.device)
    nudged = optics.projections(known.pose[:, None] + nudges)
    by_pose = (differences * spread[..., None]).bmm(nudged.flatten(2)[..., :12])
    own, is_unmoved = torch.linalg.inv_ex(nudged[:, 0]).inverse, guess is None
    # `prior` is the guess's part of the normal equations. Its last column, `back`, leads back to the guess, in spreads.
    # That and the pose lie side by side, so that one operation takes a step in both.
    state = torch.cat([prior.expand(rows, 6, 7), (known.pose if guess is None else guess)[..., None]], dim=2)
    prior, back, pose = state[..., :7], state[..., 6:7], state[..., 7]
    by_step = constant((1, 0), spread.device).addcmul(spread[..., None], constant((0, -1), spread.device))
    for level, ((texture, inverse_depth), other) in enumerate(zip(known.levels(), new, strict=True)):
        points = own.bmm(pixels_at(inverse_depth).flatten(2))
        columns = points.new_empty(rows, 7, points.shape[2])  # each pixel's six slopes, and its error
        counted = torch.bmm(by_pose, _by_projection(texture, points), out=columns[:, :6]) * texture.usable.flatten(2)
        for _ in range(ROUNDS):
            moved = None if is_unmoved else optics.projections(pose)[:, :3].bmm(points)
            found, is_unmoved = _compare(texture, other, moved, out=columns[:, 6:]), False
            pull = prior / constant(CORE**2, spread.device).addcmul(back, back) if level else prior
            equations = pull.baddbmm(counted * found.fit, columns.mT, alpha=EVIDENCE * MISFIT**2)
            step = torch.linalg.solve_ex(equations[..., :6], equations[..., 6:]).result
            state[..., 6:].addcmul_(step, by_step, value=-1)
    return pose, found.misfit(texture)
