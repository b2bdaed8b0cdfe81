"""What becomes of a move when something is in the way.

A small network has learned how a move fares after one that was held up. A wall is known from the *outlines* of the
frames seen so far: points on the ground plan where they show a surface at eye level. So it stops the camera even when
it lies behind it, or is too near to be recognised.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stabletrain.geometry.projection import places
from stabletrain.utils.devices import constant

COLUMNS = 14  # points in an outline
NEARBY = 0.25  # scene depths: the points this near to where a move would end make up the wall there
CERTAIN = 20.0  # the weight of such points at which the wall stops it fully
HIDDEN = 32
TYPICAL_MOVE = 0.1  # scene depths
_ALONG_AND_LEFT = ((1, 0, 0, 0, 1, 0), (0, 1, 0, -1, 0, 0))  # from a direction on the ground to two axes


def outlines(views: Tensor, maps: Tensor) -> Tensor:
    """(B,COLUMNS,3) for frames at `views` (B,4,4): x, y and a weight, which is low for what is far or moves."""
    inverse_depth, moving = F.adaptive_avg_pool2d(maps, (3, COLUMNS))[:, :, 1].split(1, dim=1)
    rays = views[:, :2, :3].bmm(places((1, COLUMNS), views.device)[:, 0].expand(len(views), -1, -1))
    near = inverse_depth.clamp(max=2).square()
    return torch.cat([views[:, :2, 3:].addcdiv(rays, inverse_depth), near.addcmul(near, moving, value=-1)], dim=1).mT


def along_walls(place: Tensor, move: Tensor, points: Tensor, clearance: Tensor | float) -> Tensor:
    """`move` (B,3) from `place`, less what would bring it within `clearance` of a wall among the `points` (B,N,3)."""
    away, ground = place[:, None, :2] - points[..., :2], move[:, None, :2]
    at_end = torch.linalg.vector_norm(away + ground, dim=2)
    weights = (torch.rsub(at_end, 1, alpha=1 / NEARBY).relu() * points[..., 2])[:, None]
    total = weights.sum(dim=2, keepdim=True)
    from_wall = weights.bmm(away) / total.clamp(min=1e-6)
    distance = torch.linalg.vector_norm(from_wall, dim=2, keepdim=True)
    normal = from_wall / distance.clamp(min=1e-12)
    excess = (distance - clearance).relu().baddbmm(ground, normal.mT, beta=-1, alpha=-1).relu()
    held = excess * total.clamp(max=CERTAIN) * (clearance > 0)
    return move.addcmul(F.pad(normal, (0, 1))[:, 0], held[:, 0], value=1 / CERTAIN)


class Obstacles(nn.Module):
    """A move that is meant as none stays none, and with weights of zero every move is as it was meant."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(6, HIDDEN), nn.SiLU(), nn.Linear(HIDDEN, HIDDEN), nn.SiLU(), nn.Linear(HIDDEN, 2)
        )

    def forward(self, meant: Tensor, last: Tensor, last_meant: Tensor) -> Tensor:
        """The move that comes of one that is `meant`, given how the `last` one fared. All are (B,3)."""
        axes = (F.normalize(meant[:, :2], dim=1) @ constant(_ALONG_AND_LEFT, meant.device)).view(-1, 2, 3)
        moves = torch.stack([meant, last, last_meant], dim=1) @ axes.mT
        change = self.layers(moves.flatten(1) / TYPICAL_MOVE).tanh() * moves[:, 0, :1]
        return meant[:, None].baddbmm(change[:, None], axes)[:, 0]
