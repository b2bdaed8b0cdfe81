"""What becomes of a move when something is in the way, learned from the moves that the recordings show."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stabletrain.geometry.depth import Reading

GLANCE = (3, 8)  # rows and columns in which a frame's depth and moving things are looked at
HIDDEN = 48
TYPICAL_MOVE = 0.1  # scene depths


def glance(reading: Reading) -> Tensor:
    """(B,·): what `Obstacles` sees of a frame."""
    return F.adaptive_avg_pool2d(torch.cat([reading.inverse_depth.log(), reading.moving], dim=1), GLANCE).flatten(1)


class Obstacles(nn.Module):
    """A move that is meant as none stays none, and with weights of zero every move is as it was meant."""

    def __init__(self) -> None:
        super().__init__()
        inputs = 2 * GLANCE[0] * GLANCE[1] + 6
        self.layers = nn.Sequential(
            nn.Linear(inputs, HIDDEN), nn.SiLU(), nn.Linear(HIDDEN, HIDDEN), nn.SiLU(), nn.Linear(HIDDEN, 4)
        )

    def forward(self, seen: Tensor, meant: Tensor, last: Tensor, last_meant: Tensor) -> Tensor:
        """The move forward and left, (B,2), from the `glance` of the frame before it and how the last move fared."""
        moves = torch.cat([meant, last, last_meant], dim=1) / TYPICAL_MOVE
        change = self.layers(torch.cat([seen, moves], dim=1)).tanh().view(-1, 2, 2)
        return meant + (change @ meant[:, :, None])[:, :, 0]
