"""Poses with roll, their 4×4 matrices, and carrying pixels with a depth from one view into another.

A *full pose* is the five numbers of `camera.py` and then the roll, in degrees, clockwise as the camera sees it. A
*pixel* is (u, v, 1, ρ): its place, from -1 to 1 across and down as `grid_sample` takes it, and its inverse depth.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from stabletrain.geometry.camera import axes
from stabletrain.utils.devices import constant, floats, kept_per_device
from stabletrain.utils.errors import UserError

NEAREST = 0.05  # of its depth in the other view: a point that comes nearer than this counts as behind the camera
IN_VIEW = ((-1, 1), (-1, 1), (1, 1))  # the limits of a carried pixel's first three numbers
RIGID = 0.02  # the error that an entry of a pose's matrix may have, from rounding or a sensor


def pose_matrices(poses: Tensor) -> Tensor:
    """From camera to world, (...,4,4), for full `poses` (...,6). The camera's axes are right, down and forward."""
    right, down, ahead = axes(poses[..., :5]).unbind(-1)
    roll = poses[..., 5:].deg2rad()
    right, down = roll.cos() * right + roll.sin() * down, roll.cos() * down - roll.sin() * right
    top = torch.stack([right, down, ahead, poses[..., :3]], dim=-1)
    return torch.cat([top, F.pad(torch.ones_like(top[..., :1, :1]), (3, 0))], dim=-2)


def full_poses(matrices: Tensor) -> Tensor:
    """The inverse of `pose_matrices`. Straight up or down, the whole turn is put down to the yaw."""
    right, down, ahead, place = matrices[..., :3, :].unbind(-1)
    level = torch.linalg.vector_norm(ahead[..., :2], dim=-1)
    upright = level > math.sin(math.radians(0.01))
    yaw = torch.where(upright, ahead[..., 1].atan2(ahead[..., 0]), right[..., 0].atan2(-right[..., 1]))
    roll = (-right[..., 2]).atan2(-down[..., 2]) * upright
    return torch.cat([place, torch.stack([yaw, (-ahead[..., 2]).atan2(level), roll], dim=-1).rad2deg()], dim=-1)


def checked_full_poses(matrices: Tensor) -> Tensor:
    """`full_poses` of a user's matrices, which must be rigid."""
    poses = full_poses(matrices)
    if (pose_matrices(poses) - matrices).abs().max() > RIGID:
        raise UserError(
            "A 4×4 pose must be a rotation beside a position, above the row 0 0 0 1. These are not: they may be "
            "transposed, mirrored or scaled."
        )
    return poses


@kept_per_device
def places(size: tuple[int, ...], device: torch.device) -> Tensor:
    """(3,H,W): u, v and 1 at each pixel's centre."""
    v, u = np.meshgrid(*((2 * np.arange(side) + 1) / side - 1 for side in size), indexing="ij")
    return floats(np.stack([u, v, np.ones_like(u)]), device)


def pixels_at(inverse_depth: Tensor) -> Tensor:
    """(...,4,H,W), for an `inverse_depth` (...,1,H,W)."""
    grid = places(inverse_depth.shape[-2:], inverse_depth.device)
    return torch.cat([grid.expand(*inverse_depth.shape[:-3], -1, -1, -1), inverse_depth], dim=-3)


def between(source: Tensor, target: Tensor) -> Tensor:
    """(...,4,4), which takes pixels of one view to another. Both are (...,4,4), from pixels to the world."""
    return torch.linalg.solve_ex(target, source).result


def within(planes: Tensor, limits: tuple[tuple[float, float], ...]) -> Tensor:
    """Whether each of `planes` (...,C,H,W) lies between its two `limits`."""
    return planes.clamp(*constant(limits, planes.device).T[..., None, None]) == planes


def apart(one: Tensor, other: Tensor) -> Tensor:
    """|one − other|, in one operation."""
    one, other = torch.broadcast_tensors(one, other)
    return F.smooth_l1_loss(one, other, reduction="none", beta=1e-12)


class Carried(NamedTuple):
    pixels: Tensor
    """(...,4,H,W), in the other view. The 1 is less where a point is behind that camera."""

    @property
    def places(self) -> Tensor:
        return self.pixels[..., :2, :, :]

    @property
    def inverse_depth(self) -> Tensor:
        return self.pixels[..., 3:, :, :]

    def inside(self) -> Tensor:
        """(...,1,H,W) bool: in front of that camera, and in its picture."""
        return within(self.pixels[..., :3, :, :], IN_VIEW).all(dim=-3, keepdim=True)


def carry(transfer: Tensor, inverse_depth: Tensor) -> Carried:
    """Where pixels at `inverse_depth` (...,1,H,W) land under a `transfer` (...,4,4) from `between`."""
    moved = (transfer @ pixels_at(inverse_depth).flatten(-2)).unflatten(-1, inverse_depth.shape[-2:])
    return Carried(moved / moved[..., 2:3, :, :].clamp(min=NEAREST))


def sample(pictures: Tensor, landed: Tensor, mode: str = "bilinear", outside: str = "border") -> Tensor:
    """`pictures` (B,C,·,·) at the places `landed` (B,2,H,W)."""
    return F.grid_sample(pictures, landed.movedim(1, -1), mode, outside, align_corners=False)


@kept_per_device
def _differences(side: int, copies: int, device: torch.device) -> Tensor:
    return floats(np.kron(np.eye(copies), np.gradient(np.eye(side), 2 / side, axis=0)), device)


def slopes(planes: Tensor) -> tuple[Tensor, Tensor]:
    """Of `planes` (N,C,H,W), by u and by v. They are `torch.gradient`'s, in one operation each."""
    (count, channels, height, width), rows = planes.shape, planes.flatten(1, 2)
    across = rows.bmm(_differences(width, 1, planes.device).T.expand(count, -1, -1))
    down = _differences(height, channels, planes.device).expand(count, -1, -1).bmm(rows)
    return across.view_as(planes), down.view_as(planes)
