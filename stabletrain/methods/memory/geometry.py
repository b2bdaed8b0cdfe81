"""What memory asks of a geometry, and the part of following a rollout that is the same in each."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from stabletrain.config.actions import ActionSpace
from stabletrain.data.store import EpisodeStore
from stabletrain.geometry.camera import Camera
from stabletrain.models.extension import Follower, Guidance, Past, Recollection, Watcher
from stabletrain.utils.errors import UserError

Tells = Sequence[Callable[[Recollection], None]]
"""A function for each frame that the backbone draws as one, or none unless someone watches."""
Guide = Callable[[Sequence[Any], Tells], Guidance]
"""From what is recalled of each of those frames."""


class Geometry(ABC):
    """Where frames were seen from, and how they are carried into a new view.

    It is built with the `Memory`, to which it adds its modules. Their names and order are part of the stored format.
    """

    steps: ClassVar[str]
    """The name of its tensor that has a row for each action."""
    spared: ClassVar[int] = 0
    """So many of the newest frames are never changed or misaligned in training."""

    @property
    def depth(self) -> Tensor | float:
        """How far away a surface typically is, in the unit of the poses."""
        return 1

    @abstractmethod
    def camera_copy(self) -> Camera:
        """The lens and each action's step, on the CPU."""

    @abstractmethod
    def fit(
        self, store: EpisodeStore, episodes: Sequence[int], space: ActionSpace, use_poses: bool, device: torch.device
    ) -> str:
        """Learn from the training episodes, and say what was found. Heavy work may be done on `device`."""

    @abstractmethod
    def poses(self, store: EpisodeStore, space: ActionSpace) -> Callable[[int, np.ndarray], np.ndarray]:
        """From an episode and positions in it to their poses. It runs in the loader, wherever the model goes."""

    @abstractmethod
    def follow(self, past: Past) -> Follower: ...


def no_camera(faults: Sequence[str], otherwise: str) -> UserError:
    return UserError(
        f"methods.memory cannot fit a camera to this data: {'; '.join(faults)}. Check that data.actions and "
        f"data.action_shift fit the frames, and that the data takes the loop's action. {otherwise} For a camera that "
        "never moves, set methods.memory=false."
    )


def recollection(pictures: Tensor, known: Tensor, gates: Tensor, on_top: int) -> Recollection:
    """Both layers (B,2,·,H,W) as one picture, in which each pixel is from the layer that counts for more."""
    shares = (gates.detach() * known).clamp(min=0)  # a negative gate copies nothing
    shares[:, 1 - on_top] *= 1 - shares[:, on_top]
    picture = torch.where(known[:, 0] & (shares[:, 0] >= shares[:, 1]), pictures[:, 0], pictures[:, 1])
    return Recollection(picture.clamp(-1, 1), known.any(dim=1)[:, 0], shares.sum(dim=1)[:, 0])


class Remembering(Follower):
    """Memory through one batch of rollouts or training windows."""

    def __init__(self, past: Past, guide: Guide) -> None:
        self._guide, self.seen, self.active = guide, 0, past.present.any(dim=1, keepdim=True)
        self._marks = torch.zeros_like(self.active), torch.ones_like(self.active)
        self.watcher: Watcher | None = None
        self.guided: list[Any] = []  # what `_store` will need of each frame that is not yet seen

    @abstractmethod
    def _recall(self, action: Tensor) -> tuple[Any, Any]:
        """For the frame that `action` leads to: what the guide takes, and an entry for `guided`."""

    @abstractmethod
    def _store(self, frame: Tensor, guided: Any, generated: Tensor) -> None: ...

    def guide(self, action: Tensor) -> Guidance:
        return self.guide_latent(action[:, None])

    def guide_latent(self, actions: Tensor) -> Guidance:
        first, recalls = self.seen + len(self.guided), []
        with torch.autocast(actions.device.type, enabled=False):
            for action in actions.unbind(1):
                recalled, guided = self._recall(action)
                recalls.append(recalled)
                self.guided.append(guided)
            tells = [partial(self.watcher, first + n) for n in range(len(recalls))] if self.watcher else []
            return self._guide(recalls, tells)

    def see(self, frame: Tensor, generated: bool) -> None:
        self._store(frame, self.guided.pop(0), self._marks[int(generated)])
        self.seen += 1

    def watch(self, watcher: Watcher) -> bool:
        self.watcher = watcher
        return True

    def retract(self) -> None:
        self.guided.clear()
