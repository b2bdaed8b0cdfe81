"""The recordings from which a scene is learned, as pairs of frames."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from stabletrain.config.actions import ActionSpace
from stabletrain.data.store import EpisodeStore
from stabletrain.geometry.scene import Scene, running_mean
from stabletrain.utils.pixels import to_float

HISTORY = 12  # actions before a frame from which its momentum is worked out
LEVEL_WITHIN = 129  # frames; without poses, the camera is taken to be level on average over so many


class Pairs(NamedTuple):
    """Frames, each with a later one."""

    frames: Tensor
    """(2,B,3,h,w), at the scene's size."""
    actions: Tensor
    """(B,HISTORY+1,A). The last one leads to the later frame."""
    poses: Tensor
    """(2,B,6), in scene depths. Where the data has none, only the angles are filled in, from the actions."""


class Recordings:
    """A *place* is an episode and a position in it, from which an action leads on."""

    def __init__(self, scene: Scene, store: EpisodeStore, episodes: Sequence[int], space: ActionSpace) -> None:
        self.scene, self.store = scene, store
        self.actions = {episode: torch.tensor(space.encode(store.actions(episode))) for episode in episodes}
        self.poses = {episode: self._poses(episode) for episode in episodes}
        self.places = np.array([(episode, t) for episode, own in self.actions.items() for t in range(len(own))])
        self.pushed = (torch.cat([*self.actions.values()]) @ scene.steps[:, :3]).any(dim=1).numpy()

    def _poses(self, episode: int) -> Tensor:
        if self.scene.unit:
            return self.scene.in_depths(torch.tensor(self.store.poses(episode), dtype=torch.float32))
        yaw, pitch = F.pad((self.actions[episode] @ self.scene.steps[:, 3:5]).cumsum(dim=0), (0, 0, 1, 0)).T
        return F.pad(torch.stack([yaw, pitch - running_mean(pitch[None], LEVEL_WITHIN)[0]], dim=1), (3, 1))

    def pairs(self, places: np.ndarray, gap: int = 1) -> Pairs:
        """The frames at `places` (B,2), and those `gap` steps later."""
        frames, actions, poses = [], [], []
        for episode, t in places.tolist():
            taken = torch.arange(-HISTORY, 1) + t + gap - 1
            frames.append(self.store.frames(episode)[[t, t + gap]])
            actions.append(self.actions[episode][taken.clamp(min=0)] * (taken >= 0)[:, None])
            poses.append(self.poses[episode][[t, t + gap]])
        small = self.scene.shrunk(to_float(torch.from_numpy(np.stack(frames, axis=1))).flatten(0, 1))
        return Pairs(small.unflatten(0, (2, -1)), torch.stack(actions), torch.stack(poses, dim=1))
