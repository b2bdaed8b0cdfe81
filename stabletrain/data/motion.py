"""`data.motion`: each step's action is the motion between two recorded poses, in place of what was pressed."""

import numpy as np
import torch

from stabletrain.config.actions import ActionSpace
from stabletrain.data.recording.simulator import gives_poses
from stabletrain.data.store import EpisodeStore
from stabletrain.data.store.reading import DerivedStore
from stabletrain.geometry.planar import is_planar, step_units, steps_between
from stabletrain.utils.errors import UserError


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


class MotionStore(DerivedStore):
    """Another store, with `motion_actions` for its actions."""

    def __init__(self, store: EpisodeStore, space: ActionSpace, axes: str) -> None:
        require_poses(gives_poses(store))
        super().__init__(store, axes, space.axes)
        self.space, self.axes = space, axes

    def array(self, name: str, episode: int) -> np.ndarray:
        if name == "actions":
            return motion_actions(self.store.array("poses", episode), self.space, self.axes)
        return self.store.array(name, episode)
