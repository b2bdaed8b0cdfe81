"""Earlier frames with their poses and depths, and which of them are worth consulting for a new view."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from stabletrain.geometry.obstacles import COLUMNS
from stabletrain.geometry.projection import between, carry
from stabletrain.geometry.scene import Scene
from stabletrain.methods.memory.slots import Slots, view_distances
from stabletrain.utils.devices import constant

FIRST_SOURCES, LATEST_SOURCES = 3, 2  # consulted for each layer, beside the newest frame
CELLS = (3, 8)  # rows and columns in which a new view's coverage is judged
REACH = 3.0  # scene depths: frames from further away are not consulted
# What counts against a frame as a first view, in scene depths of distance.
GENERATED, TURNED, YOUTH = 0.5, 0.1, 0.3
YOUNG = 12  # frames; at this age, half of `YOUTH` is left


class Sources(NamedTuple):
    """The K stored frames that are consulted for each of B new views. Each is (B,K), and a truth is 0 or 1."""

    slots: Tensor
    present: Tensor
    generated: Tensor
    age: Tensor
    """In frames. The newest has 0."""
    distance: Tensor
    """From where it was taken to the new camera."""
    cost: Tensor
    """How poor a first view it is. The best is real, near, hardly turned and old, so that errors do not compound."""
    transfer: Tensor
    """(B,K,4,4), from the new view to it."""


def _covering(worth: Tensor, pick: Tensor) -> Tensor:
    """The slot `pick` (B,1), then for each layer those that add most to what it covers. `worth` is (B,2,S,cells)."""
    picks = [pick[:, None].expand(-1, 2, 1)]
    for _ in range(max(FIRST_SOURCES, LATEST_SOURCES)):
        worth = worth.maximum(worth.gather(2, picks[-1][..., None].expand(-1, -1, 1, worth.shape[3])))
        picks.append(worth.sum(dim=3).argmax(dim=2, keepdim=True))
    latest, first = ([both[:, layer] for both in picks[1:]] for layer in range(2))
    return torch.cat([pick, *latest[:LATEST_SOURCES], *first[:FIRST_SOURCES]], dim=1)


class Catalogue(NamedTuple):
    """What a bank knows of each slot, (B,S,…)."""

    present: Tensor
    generated: Tensor
    times: Tensor
    views: Tensor

    def choose(self, view: Tensor, inverse_depth: Tensor) -> Sources:
        """Those that best cover a `view` (B,4,4), if its depth is about `inverse_depth` (B,1,·,·)."""
        device, (last, newest) = view.device, self.times.max(dim=1, keepdim=True)
        turned, distance = torch.linalg.vector_norm(self.views[..., :3, 2:] - view[:, None, :3, 2:], dim=2).unbind(2)
        age, present = last - self.times, self.present & (distance < REACH)
        youth = torch.where(self.generated, *constant((YOUTH * YOUNG, YOUTH * YOUNG / 100), device))
        cost = distance.add(turned, alpha=TURNED).add_(self.generated, alpha=GENERATED).addcdiv_(youth, YOUNG + 1 + age)
        transfer, guess = between(view[:, None], self.views), F.adaptive_avg_pool2d(inverse_depth, CELLS)
        shows = carry(transfer, guess[:, None].expand(*age.shape, 1, *CELLS)).inside().flatten(2) & present[..., None]
        facts = [fact[..., None] for fact in (present, self.generated, age, distance, cost)]
        table = torch.cat([*facts, transfer.mT.flatten(2)], dim=2)
        # A latest view is worth less by its age and its cost, and a first view by its cost alone.
        floor, weights = constant(((1,), (0.25,)), device), constant(((1, 0, 1), (0, 0, 1)), device)
        divisors = floor.baddbmm(weights.expand(len(table), 2, 3), table[..., 2:5].mT)
        slots = _covering(shows[:, None] / divisors[..., None], newest)
        table = table.gather(1, slots[..., None].expand(-1, -1, table.shape[2]))
        return Sources._make([slots, *table[..., :5].unbind(2), table[..., 5:].unflatten(2, (4, 4)).mT])


def _bytes(frames: Tensor) -> Tensor:
    return constant(128, frames.device).add(frames.detach().float(), alpha=127.5).clamp_(0, 255).byte()  # which rounds


class Frames(NamedTuple):
    """Pictures by row and slot, in bytes."""

    rows: Tensor
    """(B,1): 0, 1 and so on."""
    store: Tensor

    @classmethod
    def of(cls, frames: Tensor, slots: Tensor, size: int) -> "Frames":
        """It begins with `frames` (B,T,3,H,W), each written to its slot in `slots` (B,T)."""
        rows = torch.arange(len(frames), device=frames.device)[:, None]
        own = cls(rows, frames.new_zeros(len(frames), size, *frames.shape[2:], dtype=torch.uint8))
        own.store[:, : frames.shape[1]] = _bytes(frames[:, :size])
        for t in range(size, frames.shape[1]):  # each of these replaces an earlier one
            own.write(frames[:, t], slots[:, t, None])
        return own

    def write(self, frame: Tensor, slot: Tensor) -> None:
        """`slot` is (B,1)."""
        self.store[self.rows, slot] = _bytes(frame)[:, None]

    def read(self, slots: Tensor) -> Tensor:
        return self.store[self.rows, slots]


class SceneBank(Slots):
    """All but the pictures, which `Frames` holds at each size that is drawn."""

    def __init__(self, scene: Scene, rows: int, size: int, device: torch.device) -> None:
        super().__init__(rows, size, device)
        self.scene = scene
        self.views = torch.eye(4, device=device).repeat(rows, size, 1, 1)
        self.maps = torch.zeros(rows, size, 2, *scene.size, dtype=torch.float16, device=device)
        """Inverse depth, and the chance of moving."""
        self.outlines = torch.zeros(rows, size, COLUMNS, 3, device=device)

    @property
    def catalogue(self) -> Catalogue:
        return Catalogue(self.present, self.generated, self.times, self.views)

    def _worth(self, now: Tensor) -> Tensor:
        """Least for what is neither the first nor the latest of its view, sparing real frames and nearby places."""
        places = self.views[..., :3, 3] - now[:, None]
        apart = view_distances(places, self.views[..., :3, 2] * self.scene.focal[0])
        apart = apart.masked_fill(~self.present[:, None], 1).clamp(max=1)
        later = self.times[:, None] - self.times[:, :, None]
        from_older, from_newer = (apart.masked_fill(side, 1).amin(dim=2) for side in (later >= 0, later <= 0))
        worth = torch.maximum(from_older * torch.where(self.generated, 1, 8), from_newer) + 1e-3
        return worth / (1 + places.square().sum(dim=2))

    def add(self, views: Tensor, present: Tensor, generated: Tensor, *read: Tensor) -> Tensor:
        """Take in frames at `views` (B,T,4,4), oldest first, and give their slots (B,T).

        `read` are their maps and outlines, (B,T,…), if those are known.
        """
        pairs = zip((self.views, self.maps, self.outlines), (views, *read), strict=False)
        return self._write(views[..., :3, 3], present, generated, *pairs)
