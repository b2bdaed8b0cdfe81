"""What some stored frames show of a new view, given their depths: where each pixel lies in them, and what hides what.

The answer has two *layers*. The first takes each pixel from its first good view, which is the sharpest. The second
takes it from its latest view, which shows what has changed since.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from stabletrain.geometry.projection import between, carry, places, sample
from stabletrain.geometry.scene import Scene
from stabletrain.methods.latent_guidance import fill_gaps
from stabletrain.methods.memory.scene_bank import Frames, Sources

LAYERS = 2
HINTS = ("recent", "age", "generated", "near", "blur", "moving", "hidden")
FRONT = 4  # a point counts by this power of its inverse depth, so that of two in one cell the nearer decides
SAME_SURFACE, BEHIND = 0.3, 0.7  # logarithms of a ratio of depths: within noise, and surely another surface
MOVING, BLUR, HIDDEN, EDGE = 1.0, 0.2, 1.0, 0.3  # what each counts against a pixel, in the unit of `Sources.cost`
SMALLEST_AREA = 0.04  # of a stored pixel; one that is stretched further than this, or seen from behind, is unusable
HERE = 0.15  # scene depths: about where an error in depth begins to show


@dataclass
class SceneRecall:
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
        (rows, count), size, landed = stored.shape[:2], stored.shape[3:], self.landed
        if landed.shape[3:] != size:
            flow = (landed - places(landed.shape[3:], landed.device)[:2]).flatten(1, 2)
            landed = F.interpolate(flow, size, mode="bilinear").unflatten(1, (count, 2)) + places(size, flow.device)[:2]
        source = self.at(self.source, size)
        landed = landed.gather(1, source.expand(-1, -1, 2, -1, -1))
        if shifts is not None:
            landed = landed + F.interpolate(shifts.flatten(1, 2), size, mode="bilinear").view_as(landed)
        across, down = landed.clamp(-1, 1).unbind(2)
        # One picture of all K, with rows between them, so that each pixel is sampled once and not from every source.
        atlas = F.pad(stored.transpose(1, 2), (0, 0, 2, 2, 0, 0), mode="replicate").flatten(2, 3)
        down = (2 * source[:, :, 0] + 1 + down * size[0] / (size[0] + 4)) / count - 1
        pictures = sample(atlas, torch.stack([across, down], dim=1).flatten(2, 3), "bicubic")
        return pictures.view(rows, 3, -1, *size).transpose(1, 2).clamp(-1, 1)


def _splat(transfer: Tensor, inverse_depth: Tensor, weight: Tensor) -> Tensor:
    """The inverse depth (N,1,h,w) that each stored frame's surface has in the new view. Gaps are filled from nearby."""
    landed, there, inside = carry(transfer, inverse_depth)
    size = inverse_depth.shape[2:]
    height, width = (max(1, side // 2) for side in size)
    column, row = (((landed[:, n] + 1) / 2 * side).long().clamp(0, side - 1) for n, side in enumerate((width, height)))
    weight = weight * inside * there.clamp(max=30) ** FRONT
    cells, points = (row * width + column).flatten(1)[:, None].expand(-1, 2, -1), torch.cat([weight * there, weight], 1)
    sums = points.new_zeros(len(points), 2, height * width).scatter_add_(2, cells, points.flatten(2))
    total, weight = sums.unflatten(2, (height, width)).split(1, dim=1)
    coarse = fill_gaps(total / weight.clamp(min=1e-20), weight > 0)
    return F.interpolate(coarse, size, mode="bilinear").clamp(min=1e-2)


def _areas(landed: Tensor) -> Tensor:
    """(N,1,h,w): how many stored pixels each new one covers. It is negative where a surface is seen from behind."""
    (down_u, down_v), (across_u, across_v) = (slopes.split(1, dim=1) for slopes in torch.gradient(landed, dim=(2, 3)))
    return (across_u * down_v - across_v * down_u) * landed.shape[2] * landed.shape[3] / 4


def recall(scene: Scene, view: Tensor, sources: Sources) -> SceneRecall:
    """For the new `view` (B,4,4). The overlay is neither taken from a stored frame nor filled in in the new one."""
    shape, stored_depth = sources.slots.shape, sources.inverse_depth.flatten(0, 1)
    world = scene.world_pixels(1).expand_as(stored_depth)
    here = _splat(between(sources.views, view[:, None]).flatten(0, 1), stored_depth, world)
    landed, there, inside = carry(between(view[:, None], sources.views).flatten(0, 1), here)
    found = sample(torch.cat([stored_depth.log(), sources.moving.flatten(0, 1), world], dim=1), landed)
    areas, mismatch = _areas(landed), (found[:, :1] - there.log()).abs()
    shown = inside & (found[:, 2:] > 0.3) & (mismatch < BEHIND) & (areas > SMALLEST_AREA)
    blur, margin = (-areas.clamp(SMALLEST_AREA, 1).log()), landed.abs().amax(dim=1, keepdim=True)
    shown, here, moving, blur, margin, mismatch = (
        planes.unflatten(0, shape) for planes in (shown, here, found[:, 1:2], blur, margin, mismatch)
    )
    present, generated, age, distance, cost = (
        value[:, :, None, None, None].expand_as(here)
        for value in (sources.present, sources.generated, sources.age, sources.distance, sources.cost)
    )
    shown = shown & present & (scene.world_pixels() > 0)

    front = torch.where(shown & (moving < 0.5), here, 0).amax(dim=1, keepdim=True)  # a creature hides nothing later
    hidden = (torch.maximum((front / here).clamp(min=1).log(), mismatch) - SAME_SURFACE).relu()
    flaws = HIDDEN * hidden + EDGE * (margin > 1 - 2 / scene.size[1])
    costs = (cost + flaws + MOVING * moving + BLUR * blur, age.log() + 4 * flaws)
    source = torch.stack([own.masked_fill(~shown, torch.inf).min(dim=1).indices for own in costs], dim=1)
    hints = {
        "recent": 1 / age,
        "age": (age.log() / 5).clamp(max=1),
        "generated": generated.float(),
        "near": (-distance / HERE).exp(),
        "blur": (blur / 2).clamp(max=1),
        "moving": moving,
        "hidden": hidden.clamp(max=1),
    }
    chosen = torch.cat([hints[name].gather(1, source) for name in HINTS], dim=2)
    known = shown.gather(1, source)
    return SceneRecall(sources.slots, landed.unflatten(0, shape), source, known, here.gather(1, source), chosen * known)
