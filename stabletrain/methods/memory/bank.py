"""A fixed number of earlier frames with their poses, and what they show of a new view."""

from dataclasses import dataclass

import torch
from einops import rearrange
from torch import Tensor
from torch.nn import functional as F

from stabletrain.methods.memory.camera import Camera, axes
from stabletrain.metrics.alignment import points

LAYERS = 2  # what real frames show, and what generated frames show
PLANES = 7 * LAYERS
MARGIN = 2  # rows above and below each stored frame, so that bicubic sampling stays within it
CELLS = 28  # across; each cell of the new view takes its pixels from one stored frame
REACH = 1.0  # in scene depths: views from further away are not used
HERE = 0.04  # in scene depths: about where parallax reaches a pixel
UNSEEN = 1e4


@dataclass
class Recall:
    """Where each pixel of a new view lies in the stored frame chosen for it. Tensors are (B, LAYERS, …, H, W)."""

    atlas: Tensor
    slot: Tensor
    found: Tensor
    direction: Tensor
    """The pixel's ray in that frame, scaled so that the frame spans -1 to 1 at depth 1."""
    parallax: Tensor
    """What a unit of inverse depth adds to it."""
    offset: Tensor
    """From here to where that frame was taken: right, forward, and how near, from 1 to 0."""

    def pictures(self, inverse_depth: Tensor | float) -> tuple[Tensor, Tensor]:
        """The remembered pictures, for a scene at this inverse depth (B,1,1,H,W), and their masks."""
        x, y, z = (self.direction + inverse_depth * self.parallax).unbind(2)
        x, y, height = x / z.clamp(min=1e-3), y / z.clamp(min=1e-3), x.shape[2]
        known = self.found & (z > 0) & (torch.maximum(x.abs(), y.abs()) < 1 + 1 / height)
        row = self.slot * (height + 2 * MARGIN) + MARGIN + (y.clamp(-1, 1) + 1) * (height / 2)
        grid = torch.stack([x.clamp(-1, 1), row * (2 / self.atlas.shape[2]) - 1], dim=-1).flatten(1, 2)
        pictures = F.grid_sample(self.atlas, grid, "bicubic", "border", align_corners=False)
        return rearrange(pictures, "b c (l h) w -> b l c h w", l=LAYERS), known[:, :, None]

    def planes(self) -> Tensor:
        """(B, PLANES, H, W): each picture as if the scene were a wall at the usual depth, its mask and offset."""
        pictures, known = self.pictures(1.0)
        return (torch.cat([pictures, torch.ones_like(pictures[:, :, :1]), self.offset], dim=2) * known).flatten(1, 2)


class Bank:
    def __init__(self, camera: Camera, rows: int, size: int, frame_size: tuple[int, ...], device: torch.device) -> None:
        height, width = self.frame_size = frame_size
        self.camera, self.count = camera, 0
        self.frames = torch.zeros(rows, 3, size, height + 2 * MARGIN, width, device=device)
        self.poses = torch.zeros(rows, size, 5, device=device)
        self.present = torch.zeros(rows, size, dtype=torch.bool, device=device)
        self.generated = torch.zeros_like(self.present)
        self.times = torch.zeros(rows, size, device=device)
        lens = torch.cat([camera.focal, camera.focal.new_ones(1)])
        self._to_frame = (lens * lens.new_tensor([1, width / height, 1]))[:, None]
        self._rays = (points(frame_size, device) / lens).T.unflatten(1, frame_size)
        self._cells = [max(1, round(height * min(CELLS, width) / width)), min(CELLS, width)]
        centres = F.interpolate(self._rays[None], self._cells, mode="bilinear")[0].flatten(1)
        self._centres = torch.cat([centres, torch.ones_like(centres[:1])])
        self._edges = lens.new_tensor([[1, 0, 1], [-1, 0, 1], [0, 1, 1], [0, -1, 1]])

    def _least_useful(self, now: Tensor) -> Tensor:
        """The slot whose view is most like an older one's, counting real frames higher and far places lower."""
        apart = self.camera.apart(self.poses[:, :, None], self.poses[:, None])
        older = self.present[:, None] & (self.times[:, None] < self.times[:, :, None])
        spacing = torch.where(older, apart, 1).amin(dim=2).clamp(max=1)
        away = torch.linalg.vector_norm(self.poses[..., :3] - now[:, None, :3], dim=-1) / self.camera.depth
        worth = (spacing + 1e-3) * torch.where(self.generated, 1, 8) / (1 + away.square())
        return torch.where(self.present, worth, -1).argmin(dim=1)

    def add(self, frames: Tensor, poses: Tensor, present: Tensor, generated: Tensor) -> None:
        """T frames for each row, (B,T,3,H,W), oldest first."""
        padded = F.pad(frames.transpose(1, 2), (0, 0, MARGIN, MARGIN, 0, 0), mode="replicate")
        if torch.is_grad_enabled():  # an earlier target's graph holds the old ones
            self.frames = self.frames.clone()
        free = max(0, min(frames.shape[1], self.poses.shape[1] - self.count))
        slots = slice(self.count, self.count + free)
        self.frames[:, :, slots], self.poses[:, slots] = padded[:, :, :free], poses[:, :free]
        self.present[:, slots], self.generated[:, slots] = present[:, :free], generated[:, :free]
        self.times[:, slots] = torch.arange(self.count, self.count + free, device=frames.device)
        rows = torch.arange(len(frames), device=frames.device)
        for t in range(free, frames.shape[1]):
            slot = self._least_useful(poses[:, t])
            self.frames[rows, :, slot], self.poses[rows, slot] = padded[:, :, t], poses[:, t]
            self.present[rows, slot], self.generated[rows, slot] = present[:, t], generated[:, t]
            self.times[rows, slot] = self.count + t
        self.count += frames.shape[1]

    def recall(self, pose: Tensor) -> Recall:
        """For each layer and cell, the nearest frame that shows it. Among generated frames from one place that is
        the oldest, so that errors do not compound; among real ones the one turned least, and then the oldest."""
        used = slice(0, max(1, min(self.count, self.poses.shape[1])))
        poses, generated = self.poses[:, used], self.generated[:, used]
        own, theirs = axes(pose)[:, None], axes(poses)
        gap = (pose[:, None, :3] - poses[..., :3])[..., None] / self.camera.depth
        relative = theirs.mT @ torch.cat([own.expand_as(theirs), gap], dim=3)
        distance, age = torch.linalg.vector_norm(gap[..., 0], dim=2), self.count - self.times[:, used]
        turned = (2 - 2 * relative[..., 2, 2]).clamp(min=1e-5).sqrt()
        cost = distance + torch.where(generated, 0.5 / (age + 16), 0.03 * turned + 1e-3 / (age + 16))
        cost = cost + UNSEEN * ~(self.present[:, used] & (distance < REACH))
        projection = relative * self._to_frame
        outside = (self._edges @ projection @ self._centres).amin(dim=2) < 0
        layered = cost[:, None] + UNSEEN * torch.stack([generated, ~generated], dim=1)
        best, slot = torch.add(layered[..., None], outside[:, None].float(), alpha=UNSEEN).min(dim=2)

        sideways = -(own.mT @ gap)[:, :, [0, 2], 0]
        table = torch.cat([projection.flatten(2), (4 * sideways).tanh(), (-distance[..., None] / HERE).exp()], dim=2)
        chosen = table.mT[:, None].expand(-1, LAYERS, -1, -1).gather(3, slot[:, :, None].expand(-1, -1, 15, -1))
        cells = torch.cat([chosen, slot[:, :, None], best[:, :, None]], dim=2).flatten(0, 1).unflatten(2, self._cells)
        pixels = F.interpolate(cells, self.frame_size, mode="nearest-exact").unflatten(0, (-1, LAYERS))
        matrix = pixels[:, :, :12].unflatten(2, (3, 4))
        direction = (matrix[:, :, :, :3] * self._rays).sum(dim=3)
        found = pixels[:, :, 16] < UNSEEN / 2
        return Recall(
            self.frames.flatten(2, 3), pixels[:, :, 15], found, direction, matrix[:, :, :, 3], pixels[:, :, 12:15]
        )
