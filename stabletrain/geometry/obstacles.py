"""What becomes of a move when something is in the way.

A small network has learned how a move fares after one that was held up. A wall is known from the *outlines* of the
frames seen so far: points on the ground plan where they show a surface at eye level. So it stops the camera even when
it lies behind it, or is too near to be recognised.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stabletrain.geometry.depth import Reading
from stabletrain.geometry.projection import places

COLUMNS = 14  # points in an outline
NEARBY = 0.25  # scene depths: the points this near to where a move would end make up the wall there
CERTAIN = 20.0  # the weight of such points at which the wall stops it fully
HIDDEN = 32
TYPICAL_MOVE = 0.1  # scene depths


def outlines(views: Tensor, reading: Reading) -> Tensor:
    """(B,COLUMNS,3) for frames at `views` (B,4,4): x, y and a weight, which is low for what is far or moves."""
    maps = torch.cat([reading.inverse_depth, reading.moving], dim=1)
    inverse_depth, moving = F.adaptive_avg_pool2d(maps, (3, COLUMNS))[:, :, 1].unbind(1)
    rays = views[:, :2, :3] @ places((1, COLUMNS), views.device).flatten(1)
    x, y = (rays / inverse_depth[:, None] + views[:, :2, 3:]).unbind(1)
    return torch.stack([x, y, inverse_depth.clamp(max=2).square() * (1 - moving)], dim=-1)


def along_walls(place: Tensor, move: Tensor, points: Tensor, clearance: Tensor | float) -> Tensor:
    """`move` (B,3) from `place`, less what would bring it within `clearance` of a wall among the `points` (B,N,3)."""
    away, ground = place[:, None, :2] - points[..., :2], move[:, :2]
    at_end = torch.linalg.vector_norm(away + ground[:, None], dim=2, keepdim=True)
    weights = points[..., 2:] * (1 - at_end / NEARBY).relu()
    total = weights.sum(dim=1)
    from_wall = (weights * away).sum(dim=1) / total.clamp(min=1e-6)
    room, normal = torch.linalg.vector_norm(from_wall, dim=1, keepdim=True) - clearance, F.normalize(from_wall, dim=1)
    excess = (-(ground * normal).sum(dim=1, keepdim=True) - room.relu()).relu()
    return move + F.pad(normal * excess * (total / CERTAIN).clamp(max=1) * (clearance > 0), (0, 1))


class Obstacles(nn.Module):
    """A move that is meant as none stays none, and with weights of zero every move is as it was meant."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(6, HIDDEN), nn.SiLU(), nn.Linear(HIDDEN, HIDDEN), nn.SiLU(), nn.Linear(HIDDEN, 2)
        )

    def forward(self, meant: Tensor, last: Tensor, last_meant: Tensor) -> Tensor:
        """The move that comes of one that is `meant`, given how the `last` one fared. All are (B,3)."""
        along = F.normalize(meant[:, :2], dim=1)
        direction = torch.stack([along, torch.stack([-along[:, 1], along[:, 0]], dim=1)], dim=1)
        moves = torch.stack([meant, last, last_meant], dim=1)[..., :2] @ direction.mT
        change = self.layers(moves.flatten(1) / TYPICAL_MOVE).tanh() * moves[:, 0, :1]
        return meant + F.pad((change[:, None] @ direction)[:, 0], (0, 1))
