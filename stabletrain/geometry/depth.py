"""A small network that reads a single frame: its depth, what in it moves by itself, and the camera's pitch."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stabletrain.geometry.projection import places
from stabletrain.utils.devices import constant

WIDTHS = (16, 32, 48)
LAYOUT = (3, 5)  # rows and columns in which it sees the whole frame at once
DEGREES = 10.0  # of pitch, for an output of 1


@dataclass
class Reading:
    maps: Tensor
    """(B,2,H,W): `inverse_depth` and `moving`."""
    pitch: Tensor
    """(B,), in degrees."""

    @property
    def inverse_depth(self) -> Tensor:
        """At 1, a surface is as far away as is typical of the training data."""
        return self.maps[:, :1]

    @property
    def moving(self) -> Tensor:
        """The chance that the next frame does not show this pixel where the camera's motion puts it."""
        return self.maps[:, 1:]


def _layer(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.GroupNorm(2, outputs), nn.SiLU())


class DepthNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        fine, middle, coarse = WIDTHS
        self.down = nn.ModuleList(
            [
                nn.Sequential(_layer(5, fine, 2), _layer(fine, fine)),
                nn.Sequential(_layer(fine, middle, 2), _layer(middle, middle)),
                nn.Sequential(_layer(middle, coarse, 2), _layer(coarse, coarse)),
            ]
        )
        self.whole = nn.Sequential(nn.Linear(coarse * LAYOUT[0] * LAYOUT[1], coarse))
        self.up = nn.ModuleList([_layer(coarse + middle, middle), _layer(middle + fine, fine)])
        self.to_maps, self.to_pitch = nn.Conv2d(fine, 2, 3, padding=1), nn.Linear(coarse, 1)
        for weight in (*self.to_maps.parameters(), *self.to_pitch.parameters()):
            nn.init.zeros_(weight)

    def forward(self, frames: Tensor) -> Reading:
        maps, whole = self.maps_and_layout(frames)
        return Reading(maps, DEGREES * self.to_pitch(whole.flatten(1))[:, 0])

    def maps_and_layout(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """`frames` are (B,3,H,W) in [-1, 1]. The pitch is read from the second result."""
        size, skips = frames.shape[2:], []
        grid = places(size, frames.device)[:2].expand(len(frames), -1, -1, -1)
        planes = constant(1, frames.device).add(frames, alpha=2), grid
        x = torch.cat([part.movedim(1, -1) for part in planes], dim=-1).movedim(-1, 1)  # with the channels last
        for stage in self.down:
            skips.append(x := stage(x))
        linear: Any = self.whole[0]
        layout = F.adaptive_avg_pool2d(skips.pop(), LAYOUT)
        whole = F.silu(F.conv2d(layout, linear.weight.unflatten(1, layout.shape[1:]), linear.bias))
        x = x + whole
        for layer, skip in zip(self.up, reversed(skips), strict=True):
            x = layer(torch.cat([F.interpolate(x, skip.shape[2:]), skip], dim=1))
        nearness, moving = F.interpolate(self.to_maps(x), size, mode="bilinear").split(1, dim=1)
        return torch.cat([nearness.clamp(-4, 3).exp(), (moving - 2).sigmoid()], dim=1), whole
