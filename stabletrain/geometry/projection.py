"""Poses with roll, their 4×4 matrices, and carrying pixels with a depth from one view into another.

A *full pose* is the five numbers of `camera.py` and then the roll, in degrees, clockwise as the camera sees it. A
*pixel* is (u, v, 1, ρ): its place, from -1 to 1 across and down as `grid_sample` takes it, and its inverse depth.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from stabletrain.geometry.camera import axes
from stabletrain.utils.errors import UserError

NEAREST = 0.05  # of its depth in the other view: a point that comes nearer than this counts as behind the camera
RIGID = 0.02  # the error that an entry of a pose's matrix may have, from rounding or a sensor


def pose_matrices(poses: Tensor, shear: Tensor | float = 0.0) -> Tensor:
    """From camera to world, (...,4,4), for full `poses` (...,6). The camera's axes are right, down and forward.

    Some engines look up and down by shifting the picture. `shear` is the share of the pitch that is made so.
    """
    pitch = poses[..., 4:5]
    right, down, ahead = axes(torch.cat([poses[..., :4], pitch * (1 - shear)], dim=-1)).unbind(-1)
    roll = poses[..., 5:].deg2rad()
    right, down = roll.cos() * right + roll.sin() * down, roll.cos() * down - roll.sin() * right
    ahead = ahead + (pitch * shear).deg2rad().tan() * down
    top = torch.stack([right, down, ahead, poses[..., :3]], dim=-1)
    return torch.cat([top, F.pad(torch.ones_like(top[..., :1, :1]), (3, 0))], dim=-2)


def full_poses(matrices: Tensor) -> Tensor:
    """The inverse of `pose_matrices`, without shear. Straight up or down, the whole turn is put down to the yaw."""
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


def places(size: Sequence[int], device: torch.device) -> Tensor:
    """(3,H,W): u, v and 1 at each pixel's centre."""
    v, u = torch.meshgrid(*((2 * torch.arange(side, device=device) + 1) / side - 1 for side in size), indexing="ij")
    return torch.stack([u, v, torch.ones_like(u)])


def between(source: Tensor, target: Tensor) -> Tensor:
    """(...,3,4), which takes pixels of one view to another. Both are (...,4,4), from pixels to the world."""
    return (torch.linalg.inv_ex(target).inverse @ source)[..., :3, :]


def carry(transfer: Tensor, inverse_depth: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Where pixels at `inverse_depth` (B,1,H,W) land under a `transfer` (B,3,4) from `between`.

    Gives their places (B,2,H,W), their inverse depths there (B,1,H,W), and whether they are in that picture.
    """
    size = inverse_depth.shape[2:]
    turned = transfer[..., :3] @ places(size, transfer.device).flatten(1)
    moved = torch.addcmul(turned, transfer[..., 3:], inverse_depth.flatten(2)).unflatten(2, size)
    ahead = moved[:, 2:].clamp(min=NEAREST)
    landed = moved[:, :2] / ahead
    inside = (landed[:, :1].abs() <= 1) & (landed[:, 1:].abs() <= 1) & (moved[:, 2:] > NEAREST)
    return landed, inverse_depth / ahead, inside


def sample(pictures: Tensor, landed: Tensor, mode: str = "bilinear") -> Tensor:
    """`pictures` (B,C,·,·) at the places `landed` (B,2,H,W)."""
    return F.grid_sample(pictures, landed.movedim(1, -1), mode, "border", align_corners=False)
