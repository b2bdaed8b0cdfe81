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

from stabletrain.geometry.projection import IN_VIEW, apart, carry, places, sample, slopes, within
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
    """(N,·,h,w) in float32, of `planes` (N,·,h,w) that may broadcast to the rows and the size of `like`."""
    return torch.cat([plane.expand(len(like), -1, *like.shape[2:]) for plane in planes], dim=1)


class _Sight(NamedTuple):
    """What each of N sources shows of the new view. Each is (N,1,h,w), but for the first."""

    landed: Tensor
    inverse_depth: Tensor
    """Of its surface, in the new view."""
    shown: Tensor
    solid: Tensor
    """Shown, and no creature. Only that hides other frames."""
    central: Tensor
    """Not at the edge of the source."""
    moving: Tensor
    areas: Tensor
    mismatch: Tensor
    """The logarithm of the ratio between the depth that it should have in the source, and the one that it has."""


def _sight(lens: Lens, transfer: Tensor, maps: Tensor, present: Tensor) -> _Sight:
    """The overlay is neither taken from a stored frame nor filled in in the new one."""
    stored = _side_by_side([maps, lens.inner], maps)
    here = splat(torch.linalg.inv_ex(transfer).inverse, stored[:, :1], lens.inner)
    there = carry(transfer, here)
    stored[:, 0].log_()
    (log_depth, moving, world), areas = sample(stored, there.places).split(1, dim=1), _areas(there.places)
    mismatch, edge = apart(log_depth, there.inverse_depth.log()), 1 - 2 / here.shape[3]
    planes = [there.pixels[:, :3], present, lens.world, world, mismatch, areas, moving, there.places]
    limits = (*IN_VIEW, (1, 1), (1, 1), (0.3, inf), (0, BEHIND), (SMALLEST_AREA, inf), (0, 0.5), *[(-edge, edge)] * 2)
    marks = within(_side_by_side(planes, here), limits)
    shown, solid, central = (part.all(dim=1, keepdim=True) for part in (marks[:, :-3], marks[:, :-2], marks[:, -2:]))
    return _Sight(there.places, here, shown, solid, central, moving, areas, mismatch)


def recall(lens: Lens, sources: Sources, maps: Tensor) -> SceneRecall:
    """`maps` (B,K,2,h,w) are those of the `sources`."""
    shape = sources.slots.shape
    present, generated, age, distance, cost = (fact.flatten()[:, None, None, None] for fact in sources[1:6])
    sight = _sight(lens, sources.transfer.flatten(0, 1), maps.flatten(0, 1), present)
    here = sight.inverse_depth
    front = (here * sight.solid).unflatten(0, shape).amax(dim=1, keepdim=True)
    behind = (front / here.unflatten(0, shape)).flatten(0, 1).log()
    # Each plane, its factor as a hint, and what it counts against a pixel in the first layer and in the latest.
    table = [
        (log_age := age.log1p(), -1, 0, 0),
        (log_age, 1 / 5, 0, 1),
        (generated, 1, 0, 0),
        (distance, -1 / HERE, 0, 0),
        (sight.areas.clamp(SMALLEST_AREA, 1).log(), -1 / 2, -BLUR, 0),
        (sight.moving, 1, MOVING, 0),
        (F.softshrink(behind.maximum(sight.mismatch), SAME_SURFACE), 1, HIDDEN, 4 * HIDDEN),  # so far, `HINTS`
        (sight.central, 0, -EDGE, -4 * EDGE),
        (cost, 0, 1, 0),
        (here, 0, 0, 0),
        (sight.shown, 0, 0, 0),
    ]
    columns, *numbers = zip(*table, strict=True)
    planes, factors = _side_by_side(columns, here), constant(tuple(numbers), here.device)
    costs = factors[1:].expand(len(planes), -1, -1).bmm(planes.flatten(2)).unflatten(2, here.shape[2:])
    source = costs.where(sight.shown, constant(inf, here.device)).unflatten(0, shape).min(dim=1).indices[:, :, None]
    chosen = planes.unflatten(0, shape).gather(1, source.expand(-1, -1, len(table), -1, -1))
    inverse_depth, known = chosen[:, :, -2:].split(1, dim=2)
    hints = chosen[:, :, : len(HINTS)] * factors[0, : len(HINTS), None, None]
    hints[:, :, :4:3].exp_()  # `recent` and `near`
    landed = sight.landed.unflatten(0, shape)
    return SceneRecall(sources.slots, landed, source, known.bool(), inverse_depth, hints.clamp_(max=known))
