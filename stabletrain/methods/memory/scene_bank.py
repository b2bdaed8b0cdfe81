"""Earlier frames with their poses and depths, and which of them are worth consulting for a new view."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from stabletrain.geometry.depth import Reading
from stabletrain.geometry.obstacles import COLUMNS, outlines
from stabletrain.geometry.projection import between, carry
from stabletrain.geometry.scene import Scene
from stabletrain.methods.memory.slots import Slots, view_distances
from stabletrain.utils.pixels import to_float, to_uint8

FIRST_SOURCES, LATEST_SOURCES = 3, 2  # consulted for each layer, beside the newest frame
CELLS = (3, 8)  # rows and columns in which a new view's coverage is judged
REACH = 3.0  # scene depths: frames from further away are not consulted
# What counts against a frame as a first view, in scene depths of distance.
GENERATED, TURNED, YOUTH = 0.5, 0.1, 0.3
YOUNG = 12  # frames; at this age, half of `YOUTH` is left


@dataclass
class Sources:
    """The K stored frames that are consulted for each of B new views. Each is (B,K,…)."""

    slots: Tensor
    present: Tensor
    generated: Tensor
    age: Tensor
    """In frames. The newest has 1."""
    distance: Tensor
    """From where it was taken to the new camera."""
    cost: Tensor
    """How poor a first view it is. The best is real, near, hardly turned and old, so that errors do not compound."""
    views: Tensor
    """(B,K,4,4), as `Scene.views` gives them."""
    inverse_depth: Tensor
    """(B,K,1,h,w)."""
    moving: Tensor
    """(B,K,1,h,w)."""


def _covering(worth: Tensor, covered: Tensor, count: int) -> list[Tensor]:
    """`count` slots (B,), each of which adds most to what is `covered` (B,C). `worth` is (B,S,C), by slot and cell."""
    picks, rows = [], torch.arange(len(worth), device=worth.device)
    for _ in range(count):
        picks.append((worth - covered[:, None]).relu().sum(dim=2).argmax(dim=1))
        covered = covered.maximum(worth[rows, picks[-1]])
    return picks


class Frames:
    """Pictures by row and slot, in bytes."""

    def __init__(self, frames: Tensor, slots: Tensor, size: int) -> None:
        """It begins with `frames` (B,T,3,H,W), each written to its slot in `slots` (B,T)."""
        self.rows = torch.arange(len(frames), device=frames.device)
        self.bytes = frames.new_zeros(len(frames), size, *frames.shape[2:], dtype=torch.uint8)
        for frame, slot in zip(frames.unbind(1), slots.unbind(1), strict=True):
            self.write(frame, slot)

    def write(self, frame: Tensor, slot: Tensor) -> None:
        self.bytes[self.rows, slot] = to_uint8(frame.detach().float())

    def read(self, slots: Tensor) -> Tensor:
        """(B,K,3,H,W) in [-1, 1]."""
        return to_float(self.bytes[self.rows[:, None], slots])


class SceneBank(Slots):
    """All but the pictures, which `Frames` holds at each size that is drawn."""

    def __init__(self, scene: Scene, rows: int, size: int, device: torch.device) -> None:
        super().__init__(rows, size, device)
        self.scene = scene
        self.views = torch.eye(4, device=device).repeat(rows, size, 1, 1)
        self.maps = torch.zeros(rows, size, 2, *scene.size, dtype=torch.float16, device=device)
        """Inverse depth, and the chance of moving."""
        self.outlines = torch.zeros(rows, size, COLUMNS, 3, device=device)

    def _worth(self, now: Tensor) -> Tensor:
        """Least for what is neither the first nor the latest of its view, sparing real frames and nearby places."""
        places = self.views[..., :3, 3] - now[:, None]
        apart = view_distances(places, self.views[..., :3, 2] * self.scene.focal[0])
        apart = apart.masked_fill(~self.present[:, None], 1).clamp(max=1)
        later = self.times[:, None] - self.times[:, :, None]
        from_older, from_newer = (apart.masked_fill(side, 1).amin(dim=2) for side in (later >= 0, later <= 0))
        worth = torch.maximum(from_older * torch.where(self.generated, 1, 8), from_newer) + 1e-3
        return worth / (1 + places.square().sum(dim=2))

    def add(self, poses: Tensor, present: Tensor, generated: Tensor) -> Tensor:
        """Make room for T frames in each row, oldest first, and give their slots (B,T)."""
        return self._write(poses[..., :3], present, generated, (self.views, self.scene.views(poses)))

    def note(self, slots: Tensor, reading: Reading) -> None:
        """Keep what was read from the frames in `slots` (B,K)."""
        maps = torch.cat([reading.inverse_depth, reading.moving], dim=1).half()
        self.maps[self.rows[:, None], slots] = maps.unflatten(0, slots.shape)
        views = self.views[self.rows[:, None], slots].flatten(0, 1)
        self.outlines[self.rows[:, None], slots] = outlines(views, reading).unflatten(0, slots.shape)

    def _costs(self, view: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each slot's distance, age and cost as a first view, (B,S)."""
        distance = torch.linalg.vector_norm(self.views[..., :3, 3] - view[:, None, :3, 3], dim=2)
        turned = torch.linalg.vector_norm(self.views[..., :3, 2] - view[:, None, :3, 2], dim=2)
        age = self.count - self.times
        youth = YOUTH * YOUNG / (YOUNG + age)
        return distance, age, distance + TURNED * turned + torch.where(self.generated, GENERATED + youth, youth / 100)

    def choose(self, view: Tensor, inverse_depth: Tensor) -> Tensor:
        """The slots (B,K) that best cover a `view` (B,4,4), if its depth is about `inverse_depth` (B,1,·,·)."""
        distance, age, cost = self._costs(view)
        guess = F.adaptive_avg_pool2d(inverse_depth, CELLS).repeat_interleave(self.size, dim=0)
        inside = carry(between(view[:, None], self.views).flatten(0, 1), guess)[2].view(*age.shape, -1)
        shows = inside & (self.present & (distance < REACH))[:, :, None]
        newest = self.times.argmax(dim=1)
        fresh, good = shows / (age + cost)[:, :, None], shows / (0.25 + cost)[:, :, None]
        latest = _covering(fresh, fresh[self.rows, newest], LATEST_SOURCES)
        return torch.stack([newest, *latest, *_covering(good, good[self.rows, newest], FIRST_SOURCES)], dim=1)

    def sources(self, view: Tensor, slots: Tensor) -> Sources:
        distance, age, cost = self._costs(view)
        stores = (self.present & (distance < REACH), self.generated, age, distance, cost, self.views)
        maps = self.maps[self.rows[:, None], slots].float()
        return Sources(slots, *[*(store[self.rows[:, None], slots] for store in stores), *maps.split(1, dim=2)])
