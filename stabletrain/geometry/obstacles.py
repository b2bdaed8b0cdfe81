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
_UNIT = 1 / TYPICAL_MOVE
_ALONG_AND_LEFT = ((_UNIT, 0, 0, 0, _UNIT, 0), (0, _UNIT, 0, -_UNIT, 0, 0))  # from a direction to two axes


@torch.no_grad()
def outlines(views: Tensor, maps: Tensor) -> Tensor:
    """(B,COLUMNS,3) for frames at `views` (B,4,4): x, y and a weight, which is low for what is far or moves."""
    inverse_depth, moving = F.adaptive_avg_pool2d(maps, (3, COLUMNS))[:, :, 1].split(1, dim=1)
    rays = views[:, :2, :3].bmm(places((1, COLUMNS), views.device)[:, 0].expand(len(views), -1, -1))
    near = inverse_depth.clamp(max=2).square()
    points = rays.new_empty(len(views), 3, COLUMNS)
    torch.addcdiv(views[:, :2, 3:], rays, inverse_depth, out=points[:, :2])
    torch.addcmul(near, near, moving, value=-1, out=points[:, 2:])
    return points.mT


def along_walls(place: Tensor, move: Tensor, points: Tensor, clearance: Tensor) -> Tensor:
    """`move` (B,3) from `place`, less what would bring it within `clearance` of a wall among the `points` (B,N,3)."""
    away, ground = place[:, None, :2] - points[..., :2], move[:, None, :2]
    at_end = torch.linalg.vector_norm(away + ground, dim=2)
    nearness = torch.rsub(at_end, 1 / CERTAIN, alpha=1 / (CERTAIN * NEARBY)).relu()[:, None]
    total = constant(1e-8, move.device).baddbmm(nearness, points[..., 2:])
    from_wall = (nearness * points[:, None, :, 2]).bmm(away)  # times `total`
    distance = torch.linalg.vector_norm(from_wall, dim=2, keepdim=True)
    normal, lack = from_wall / distance.clamp(min=1e-18), clearance.addcdiv(distance, total, value=-1)
    excess = lack.clamp(max=0).baddbmm(ground, normal.mT, alpha=-1).relu()
    return move.addcmul(F.pad(normal, (0, 1))[:, 0], (excess * total.minimum(clearance.sign()))[:, 0])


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
        moves = torch.stack([meant, last, last_meant], dim=1) @ axes.mT  # in typical moves
        change = self.layers(moves.flatten(1)).tanh() * moves[:, 0, :1]
        return meant[:, None].baddbmm(change[:, None], axes, alpha=TYPICAL_MOVE**2)[:, 0]
