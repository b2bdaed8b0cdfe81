"""The flat geometry's earlier frames with their poses, and what they show of a new view."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from stabletrain.geometry.alignment import points
from stabletrain.geometry.camera import Camera, axes
from stabletrain.methods.memory.slots import Slots, view_distances
from stabletrain.utils.devices import full_precision

LAYERS = 2  # what real frames show, and what generated frames show
PLANES = 7 * LAYERS
MARGIN = 2  # rows above and below each stored frame, so that bicubic sampling stays within it
CELLS = 28  # across; each cell of the new view takes its pixels from one stored frame
REACH = 1.0  # in scene depths: views from further away are not used
HERE = 0.04  # in scene depths: about where parallax reaches a pixel


@dataclass
class Recall:
    """Where each pixel of a new view lies in the stored frame chosen for it. Tensors are (B, LAYERS, …, H, W)."""

    atlas: Tensor
    """(B, 3, ·, W): the stored frames, one below the other."""
    centre: Tensor
    """How far down the atlas the middle of that frame is, from -1 to 1."""
    found: Tensor
    direction: Tensor
    """The pixel's ray in that frame, scaled so that the frame spans -1 to 1 at depth 1."""
    parallax: Tensor
    """What a unit of inverse depth adds to it."""
    offset: Tensor
    """From here to where that frame was taken: right, forward, and how near, from 1 to 0. Then a 1."""

    def _sample(self, rays: Tensor, mode: str) -> tuple[Tensor, Tensor]:
        height = rays.shape[3]
        place = rays[:, :, :2] / rays[:, :, 2:].clamp(min=1e-6)  # far outside, if it lies behind the camera
        known = self.found & (place.abs().amax(dim=2, keepdim=True) < 1 + 1 / height)
        x, y = place.clamp(-1, 1).unbind(2)
        grid = torch.stack([x, torch.add(self.centre, y, alpha=height / self.atlas.shape[2])], dim=-1)
        pictures = F.grid_sample(self.atlas, grid.flatten(1, 2), mode, "border", align_corners=False)
        return pictures.unflatten(2, (LAYERS, height)).transpose(1, 2), known

    def pictures(self, inverse_depth: Tensor) -> tuple[Tensor, Tensor]:
        """The remembered pictures, for a scene at this inverse depth (B,1,1,H,W), and their masks."""
        return self._sample(torch.addcmul(self.direction, inverse_depth, self.parallax), "bicubic")

    def planes(self) -> Tensor:
        """(B, PLANES, H, W): each picture as if the scene were a wall at the usual depth, its mask and offset."""
        pictures, known = self._sample(self.direction + self.parallax, "bilinear")
        return (torch.cat([pictures, self.offset], dim=2) * known).flatten(1, 2)


class Bank(Slots):
    def __init__(self, camera: Camera, rows: int, size: int, frame_size: tuple[int, ...], device: torch.device) -> None:
        super().__init__(rows, size, device)
        self.camera, self.frame_size, (height, width) = camera, frame_size, frame_size
        self.frames = torch.zeros(rows, 3, size, height + 2 * MARGIN, width, device=device)
        self.places = torch.zeros(rows, size, 3, device=device)  # in scene depths
        self.axes = torch.zeros(rows, size, 3, 3, device=device)
        self._numbers = torch.arange(1.0, size + 1, device=device)
        middles = (2 * self._numbers - 1) / size - 1
        self._slot_marks = torch.stack([torch.ones_like(middles), middles], dim=1).expand(rows, -1, -1)
        lens = torch.cat([camera.focal, camera.focal.new_ones(1)])
        self._to_frame = (lens * lens.new_tensor([1, width / height, 1]))[:, None]
        self._rays = (points(frame_size, device) / lens).T.unflatten(1, frame_size).contiguous()
        cells = [max(1, round(height * min(CELLS, width) / width)), min(CELLS, width)]
        numbered = torch.arange(float(cells[0] * cells[1]), device=device).view(1, 1, *cells)
        self._cell_of_pixel = F.interpolate(numbered, frame_size, mode="nearest-exact").flatten().long()
        centres = F.interpolate(self._rays[None], cells, mode="bilinear")[0].flatten(1)
        self._centres = torch.cat([centres, torch.ones_like(centres[:1])])
        self._edges = lens.new_tensor([[1, 0, 1], [-1, 0, 1], [0, 1, 1], [0, -1, 1]])

    def _worth(self, now: Tensor) -> Tensor:
        """Least for the view that is most like an older one, counting real frames higher and far places lower."""
        places = self.places - now[:, None]
        newer = self.times.masked_fill(~self.present, torch.inf)[:, None] >= self.times[:, :, None]
        spacing = view_distances(places, self.axes[..., 2] * self.camera.focal[0]).masked_fill_(newer, 1).amin(dim=2)
        return (spacing + 1e-3) * torch.where(self.generated, 1, 8) / (1 + places.square().sum(dim=2))

    def add(self, frames: Tensor, poses: Tensor, present: Tensor, generated: Tensor) -> None:
        """T frames for each row, (B,T,3,H,W), oldest first."""
        padded = F.pad(frames, (0, 0, MARGIN, MARGIN, 0, 0), mode="replicate")
        if torch.is_grad_enabled() and self.count:  # an earlier target's graph holds the old ones
            self.frames = self.frames.clone()
        places = poses[..., :3] / self.camera.depth
        more = (self.frames.transpose(1, 2), padded), (self.places, places), (self.axes, axes(poses))
        self._write(places, present, generated, *more)

    def _choose(self, projection: Tensor, generated: Tensor) -> Tensor:
        """For each layer and cell, 1 more than the index of the last frame that shows it, or else 0."""
        inside = (self._edges @ projection).flatten(0, 2).mm(self._centres).view(*generated.shape, 4, -1).amin(dim=2)
        numbers = self._numbers[: generated.shape[1]]
        signed = inside.gt_(0).mul_(torch.where(generated, -numbers, numbers)[:, :, None])
        return torch.stack([signed.amax(dim=1), -signed.amin(dim=1)], dim=1).relu_().long()

    @full_precision()  # TF32 keeps three digits, which moves a picture by a good part of a pixel
    def recall(self, pose: Tensor) -> Recall:
        """Nearer frames come first. Of generated frames from about one place the oldest is taken, so that errors do
        not compound; of real ones, the one turned least, and then the oldest."""
        used = slice(0, min(self.count, self.size))
        own, theirs, generated = axes(pose)[:, None], self.axes[:, used], self.generated[:, used]
        gap = (pose[:, None, :3] / self.camera.depth - self.places[:, used])[..., None]
        relative = theirs.mT @ torch.cat([own.expand_as(theirs), gap], dim=3)
        distance, youth = torch.linalg.vector_norm(gap[..., 0], dim=2), 4 / (self.count + 12 - self.times[:, used])
        turned = (2 - 2 * relative[..., 2, 2]).clamp(min=1e-5).sqrt()
        cost = distance + torch.where(generated, youth, 0.03 * turned + 1e-4 * youth)
        usable = self.present[:, used] & (distance < REACH)

        offset = [(-4 * own.mT @ gap)[:, :, ::2, 0].tanh(), (distance[..., None] / -HERE).exp()]
        table = torch.cat([(relative * self._to_frame).flatten(2), *offset, self._slot_marks[:, used]], dim=2)
        order = cost.argsort(dim=1, descending=True, stable=True)
        table = (table * usable[:, :, None])[self.rows[:, None], order]  # the best last; one of zeros shows nothing
        choice = self._choose(table[:, :, :12].unflatten(2, (3, 4)), generated.gather(1, order))
        pixels = choice.index_select(2, self._cell_of_pixel).flatten(1)[:, None].expand(-1, 17, -1)
        pixels = F.pad(table, (0, 0, 1, 0)).mT.contiguous().gather(2, pixels)
        pixels = pixels.unflatten(2, (LAYERS, *self.frame_size)).transpose(1, 2)
        right, down, ahead, parallax = pixels[:, :, :12].unflatten(2, (3, 4)).unbind(3)
        direction = torch.addcmul(ahead, right, self._rays[0]).addcmul_(down, self._rays[1])
        atlas = self.frames.flatten(2, 3)
        return Recall(atlas, pixels[:, :, 16], pixels[:, :, 15:16] > 0, direction, parallax, pixels[:, :, 12:16])
