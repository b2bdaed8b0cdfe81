"""What some stored frames show of a new view, given their depths: where each pixel lies in them, and what hides what.

The answer has two *layers*. The first takes each pixel from its first good view, which is the sharpest. The second
takes it from its latest view, which shows what has changed since.
"""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from stabletrain.geometry.projection import carry, places, sample, slopes
from stabletrain.geometry.scene import Lens
from stabletrain.geometry.splatting import splat
from stabletrain.methods.memory.scene_bank import Frames, Sources
from stabletrain.utils.devices import constant

LAYERS = 2
HINTS = ("recent", "age", "generated", "near", "blur", "moving", "hidden")
SAME_SURFACE, BEHIND = 0.3, 0.7  # logarithms of a ratio of depths: within noise, and surely another surface
MOVING, BLUR, HIDDEN, EDGE = 1.0, 0.2, 1.0, 0.3  # what each counts against a pixel, in the unit of `Sources.cost`
SMALLEST_AREA = 0.04  # of a stored pixel; one that is stretched further than this, or seen from behind, is unusable
HERE = 0.15  # scene depths: about where an error in depth begins to show


class SceneRecall(NamedTuple):
    """It holds no pixels, so it serves frames of any size. Tensors are at the scene's size."""

    slots: Tensor
    """(B,K): the frames that were consulted."""
    landed: Tensor
    """(B,K,2,h,w): where each pixel lies in each of them."""
    source: Tensor
    """(B,LAYERS,1,h,w): which of the K each layer takes it from."""
    known: Tensor
    """(B,LAYERS,1,h,w) bool."""
    inverse_depth: Tensor
    """(B,LAYERS,1,h,w)."""
    hints: Tensor
    """(B,LAYERS,HINTS,h,w), each from 0 to 1."""

    def first_layer(self) -> "SceneRecall":
        layered = (self.source, self.known, self.inverse_depth, self.hints)
        return SceneRecall(self.slots, self.landed, *(planes[:, :1] for planes in layered))

    def at(self, planes: Tensor, size: torch.Size) -> Tensor:
        """Any of the layers' planes, at another size."""
        if planes.shape[3:] == size:
            return planes
        larger = F.interpolate(planes.flatten(1, 2).float(), size, mode="nearest-exact")
        return larger.unflatten(1, planes.shape[1:3]).to(planes.dtype)

    def pictures(self, frames: Frames, shifts: Tensor | None = None) -> Tensor:
        """(B,LAYERS,3,H,W), at the size of `frames`. Pixels that are not `known` are arbitrary.

        `shifts` (B,LAYERS,2,·,·) are added to the places from which the pixels are taken.
        """
        stored = frames.read(self.slots)
        count, size, landed = stored.shape[1], stored.shape[3:], self.landed
        if landed.shape[3:] != size:
            flow = (landed - places(landed.shape[3:], landed.device)[:2]).flatten(1, 2)
            landed = F.interpolate(flow, size, mode="bilinear").unflatten(1, (count, 2)) + places(size, flow.device)[:2]
        source = self.at(self.source, size)
        landed = landed.gather(1, source.expand(-1, -1, 2, -1, -1))
        if shifts is not None:
            landed = landed + F.interpolate(shifts.flatten(1, 2), size, mode="bilinear").view_as(landed)
        # One picture of all K, with rows between them, so that each pixel is sampled once and not from every source.
        atlas = F.pad(stored.transpose(1, 2).float(), (0, 0, 2, 2, 0, 0), mode="replicate").flatten(2, 3)
        numbers = ((0, 1 / count - 1), (0, 2 / count), (1, size[0] / (size[0] + 4) / count))
        first, by_source, scale = constant(numbers, atlas.device)[..., None, None]
        grid = first.addcmul(source, by_source).addcmul_(landed.clamp(-1, 1), scale)
        pictures = sample(atlas, grid.flatten(3).transpose(1, 2), "bicubic").unflatten(3, size).transpose(1, 2)
        return constant(-1, atlas.device).add(pictures, alpha=2 / 255).clamp_(-1, 1)


def _areas(landed: Tensor) -> Tensor:
    """(N,1,h,w): how many stored pixels each new one covers. It is negative where a surface is seen from behind."""
    across, down = slopes(landed)
    return (across[:, :1] * down[:, 1:]).addcmul_(across[:, 1:], down[:, :1], value=-1)


def _side_by_side(planes: Sequence[Tensor], like: Tensor) -> Tensor:
    """(N,·,h,w), in float32, of planes that are each as `like` (N,1,h,w), or broadcast to it."""
    return torch.cat([plane.expand_as(like) for plane in planes], dim=1)


def _within(*ranges: tuple[float, Tensor, float], like: Tensor) -> Tensor:
    """(N,·,h,w) bool: whether each plane lies between its limits."""
    lows, planes, highs = zip(*ranges, strict=True)
    values = _side_by_side(planes, like)
    return values.clamp(*constant((lows, highs), like.device)[..., None, None]) == values


def recall(lens: Lens, sources: Sources, maps: Tensor) -> SceneRecall:
    """`maps` (B,K,2,h,w) are the sources'. The overlay is neither taken from a stored frame nor filled in."""
    shape, transfer = sources.slots.shape, sources.transfer.flatten(0, 1)
    maps = maps.flatten(0, 1)
    stored = torch.cat([maps, lens.inner.expand(len(maps), -1, -1, -1)], dim=1)
    present, generated, age, distance, cost = (fact.flatten()[:, None, None, None] for fact in sources[1:6])
    here = splat(torch.linalg.inv_ex(transfer).inverse, stored[:, :1], lens.inner)
    there = carry(transfer, here)
    stored[:, 0].log_()
    (log_depth, moving, world), areas = sample(stored, there.places).split(1, dim=1), _areas(there.places)
    mismatch, margin = (log_depth - there.inverse_depth.log()).abs(), there.margin()
    certain = ((1, truth, 1) for truth in (there.ahead, present, lens.world))
    likely = (0, margin, 1), (0.3, world, inf), (0, mismatch, BEHIND), (SMALLEST_AREA, areas, inf)
    marks = _within(*certain, *likely, (0, moving, 0.5), (1 - 2 / here.shape[3], margin, inf), like=here)
    shown, at_edge = marks[:, :-2].all(dim=1, keepdim=True), marks[:, -1:]
    solid = (here * marks[:, :-1].all(dim=1, keepdim=True)).unflatten(0, shape)  # a creature hides nothing later
    behind = (solid.amax(dim=1, keepdim=True) / here.unflatten(0, shape)).flatten(0, 1).log()
    hidden = F.softshrink(behind.maximum(mismatch), SAME_SURFACE)

    # Each plane, with its factor as a hint, and what it counts against a pixel in the first layer and in the latest.
    table = {
        "recent": (log_age := age.log1p(), -1, 0, 0),
        "age": (log_age, 1 / 5, 0, 1),
        "generated": (generated, 1, 0, 0),
        "near": (distance, -1 / HERE, 0, 0),
        "blur": (areas.clamp(SMALLEST_AREA, 1).log(), -1 / 2, -BLUR, 0),
        "moving": (moving, 1, MOVING, 0),
        "hidden": (hidden, 1, HIDDEN, 4 * HIDDEN),
    }
    others = ((at_edge, 0, EDGE, 4 * EDGE), (cost, 0, 1, 0), (here, 0, 0, 0), (shown, 0, 0, 0))
    columns, *numbers = zip(*(table[name] for name in HINTS), *others, strict=True)
    planes, factors = _side_by_side(columns, here), constant(tuple(numbers), here.device)
    costs = factors[1:].expand(len(planes), -1, -1).bmm(planes.flatten(2)).unflatten(2, here.shape[2:])
    source = costs.where(shown, constant(inf, here.device)).unflatten(0, shape).min(dim=1).indices[:, :, None]
    chosen = planes.unflatten(0, shape).gather(1, source.expand(-1, -1, len(columns), -1, -1))
    inverse_depth, known = chosen[:, :, -2:].split(1, dim=2)
    hints = chosen[:, :, : len(HINTS)] * factors[0, : len(HINTS), None, None]
    hints[:, :, :4:3].exp_()  # `recent` and `near`
    hints.clamp_(max=known)
    return SceneRecall(sources.slots, there.places.unflatten(0, shape), source, known.bool(), inverse_depth, hints)
