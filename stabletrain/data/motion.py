"""`data.motion`: each step's action is the motion between two recorded poses, in place of what was pressed."""

import numpy as np
import torch

from stabletrain.config.actions import ActionSpace
from stabletrain.data.recording.simulator import gives_poses
from stabletrain.data.store import EpisodeStore
from stabletrain.geometry.planar import is_planar, step_units, steps_between
from stabletrain.utils.errors import UserError
from stabletrain.utils.files import digest


def require_planar(space: ActionSpace) -> None:
    if not is_planar(space):
        raise UserError(
            f"data.motion gives actions with the axes forward, left and turn, and {space.name} has other actions. "
            "Unset it, or set data.actions to a space with those axes."
        )


def require_poses(has_poses: bool) -> None:
    if not has_poses:
        raise UserError("data.motion needs a pose for every frame, and this data gives a model none. Unset it.")


def motion_actions(poses: np.ndarray, space: ActionSpace, axes: str = "poses") -> np.ndarray:
    """The actions (T-1,3) of a planar `space` that lead through `poses` (T,5). Height and pitch are left out.

    With `axes="loopnav"`, positions are Minecraft's (x, z), which do not fit the yaw: LoopNav's authors took those.
    """
    x, y, _, yaw, _ = torch.tensor(np.array(poses)[:, :5], dtype=torch.float64).unbind(1)
    places = torch.stack([*((-y, -x) if axes == "loopnav" else (x, y)), yaw.deg2rad()], dim=1)
    return (steps_between(places) / step_units(space)).float().numpy()


class MotionStore(EpisodeStore):
    """Another store, with `motion_actions` for its actions."""

    def __init__(self, store: EpisodeStore, space: ActionSpace, axes: str) -> None:
        require_poses(gives_poses(store))
        self.store, self.space, self.axes = store, space, axes
        self.folder, self.header, self.index, self.lengths = store.folder, store.header, store.index, store.lengths

    @property
    def is_simulated(self) -> bool:
        """An engine goes on from what was pressed."""
        return False

    @property
    def fingerprint(self) -> str:
        return digest([self.store.fingerprint, self.axes, self.space.axes])

    def episode_id(self, episode: int) -> str:
        return self.store.episode_id(episode)

    def array(self, name: str, episode: int) -> np.ndarray:
        if name == "actions":
            return motion_actions(self.store.array("poses", episode), self.space, self.axes)
        return self.store.array(name, episode)
