"""The small networks in drift's critic that learn to tell drawn frames from real ones."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

STAGES = (64, 128, 256)  # the channels of the ResNet's first three stages
WIDTH = 64
LAYOUT = (12, 4, 7)  # the channels, rows and columns in which a judge sees a whole frame
SKETCH = (16, 28)  # the rows and columns of what `Shapes` sees
FAINT = 0.025  # on pixels in [-1, 1]: contrast below this is not brought out


def _with_places(stage: Tensor) -> Tensor:
    """Two more channels, with each patch's row and column: a floor belongs at the bottom."""
    rows, columns = (torch.linspace(-1, 1, side, device=stage.device).to(stage) for side in stage.shape[2:])
    places = torch.stack(torch.meshgrid(rows, columns, indexing="ij"))
    return torch.cat([stage, places.expand(len(stage), -1, -1, -1)], dim=1)


def _logistic(verdicts: list[Tensor], real: bool) -> Tensor:
    return torch.stack([F.softplus(-v if real else v).flatten(1).mean(dim=1) for v in verdicts]).sum(dim=0)


class Heads(nn.Module):
    """A verdict on each patch of each stage, one on the frame's layout, and one on its means. Positive is real."""

    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.ModuleList(
            nn.Sequential(nn.Conv2d(channels + 2, WIDTH, 3, padding=1), nn.LeakyReLU(0.2), nn.Conv2d(WIDTH, 1, 1))
            for channels in STAGES
        )
        self.squeeze = nn.Conv2d(STAGES[-1] + 3, LAYOUT[0], 1)
        self.layout, self.means = (
            nn.Sequential(nn.Linear(inputs, WIDTH), nn.LeakyReLU(0.2), nn.Linear(WIDTH, 1))
            for inputs in (math.prod(LAYOUT), sum(STAGES))
        )

    def forward(self, features: list[Tensor], real: bool) -> Tensor:
        """The logistic loss (B,) of calling these frames `real`, or not. `features` are the pixels, then the stages."""
        pixels, *stages = features
        coarse = torch.cat([F.interpolate(x, LAYOUT[1:], mode="area") for x in (pixels, stages[-1])], dim=1)
        verdicts = [head(_with_places(stage)) for head, stage in zip(self.patches, stages, strict=True)]
        verdicts.append(self.layout(self.squeeze(coarse).flatten(1)))
        verdicts.append(self.means(torch.cat([stage.mean(dim=(2, 3)) for stage in stages], dim=1)))
        return _logistic(verdicts, real)


def sketch(frames: Tensor) -> Tensor:
    """(B,9,·,·): small pictures, the same with faint edges as bold as any, and how much finest detail each place has.

    That detail is measured across, down and as a checkerboard, since ripples and grain vanish from a small picture.
    """
    small = F.interpolate(frames, SKETCH, mode="bilinear", antialias=True)
    edges = small - F.avg_pool2d(small, 5, 1, 2, count_include_pad=False)
    contrast = F.avg_pool2d(edges.square().mean(dim=1, keepdim=True), 5, 1, 2, count_include_pad=False)
    across, down = frames.diff(n=2, dim=3) / 4, frames.diff(n=2, dim=2) / 4
    finest = [x.square().mean(dim=1, keepdim=True) for x in (across, down, across.diff(n=2, dim=2) / 4)]
    detail = torch.cat([F.interpolate(energy, SKETCH, mode="area") for energy in finest], dim=1)
    return torch.cat([4 * small + 2, edges * (contrast + FAINT**2).rsqrt(), (detail / FAINT**2).log1p()], dim=1)


class Shapes(nn.Module):
    """A verdict on each part of a `sketch`, and one on the whole.

    Judged by ImageNet's features alone, a model draws the right textures, but leaves out floors and adds ripples.
    """

    def __init__(self) -> None:
        super().__init__()
        sizes = ((11, WIDTH // 2, 3, 1), (WIDTH // 2, WIDTH, 4, 2), (WIDTH, WIDTH, 3, 1), (WIDTH, WIDTH, 4, 2))
        self.body = nn.Sequential()
        for size in sizes:
            conv = nn.Conv2d(*size, padding=1)
            nn.init.kaiming_normal_(conv.weight)
            self.body.extend([conv, nn.SiLU()])
        self.parts = nn.Conv2d(WIDTH, 1, 1)
        self.whole = nn.Sequential(
            nn.Conv2d(WIDTH, LAYOUT[0], 1),
            nn.Flatten(),
            nn.Linear(math.prod(LAYOUT), WIDTH),
            nn.SiLU(),
            nn.Linear(WIDTH, 1),
        )

    def forward(self, sketches: list[Tensor], real: bool) -> Tensor:
        """As `Heads` does, for a list of one sketch."""
        seen = self.body(_with_places(*sketches))
        return _logistic([self.parts(seen), self.whole(seen)], real)
