"""Any model as a Gymnasium environment."""

import os
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from stabletrain.config.actions import ActionSpace
from stabletrain.config.data import DataSettings
from stabletrain.config.resolve import merge, validate
from stabletrain.evaluation.api import Data, data_section
from stabletrain.evaluation.saved_models import usual_settings
from stabletrain.loading import load
from stabletrain.models.base import World, WorldModel
from stabletrain.play.starts import Starts
from stabletrain.utils.errors import UserError

AXIS_STEPS = 4.0  # the range offered for a continuous value


def _choices(space: ActionSpace) -> list[list[str | None]]:
    """Each exclusive group is one choice, and each other button another, with the idle option first."""
    if space.kind == "discrete":
        return [list(space.names)]
    grouped = {name for group in space.exclusive for name in group} | space.units.keys()
    choices: list[list[str | None]] = [[None, name] for name in space.names if name not in grouped]
    for group in space.exclusive:
        idle = next((name for name in group if name in space.idle), None)
        choices.append([idle, *(name for name in group if name != idle)])
    return choices


class WorldEnv(gymnasium.Env):
    """Observations are (H,W,3) uint8. A world model knows no reward and no end, so wrap it to give those.

    A discrete space takes an id. Buttons take a `MultiDiscrete`, whose options are in `choices`. With continuous
    values, the action is a `Box` of the whole vector, in which a button is down from 0.5 on.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(
        self, model: WorldModel | str | os.PathLike[str], data: Data | None = None, render_mode: str | None = None
    ) -> None:
        """`data` has the real frames that episodes begin from. A run folder and the bundled model know their own."""
        if render_mode not in (None, "rgb_array"):
            raise UserError(f"render_mode is {render_mode!r}. Use 'rgb_array' or None.")
        usual = {} if isinstance(model, WorldModel) else usual_settings(os.fspath(model)).get("data", {})
        self.model, self.render_mode = model if isinstance(model, WorldModel) else load(model), render_mode
        self.starts = Starts(validate(DataSettings, merge(usual, data_section(data) if data else {})), self.model)
        space = self.model.action_space
        self.choices = _choices(space)
        self.observation_space = spaces.Box(0, 255, (*self.model.frame_size, 3), np.uint8)
        if space.units:
            high = np.array([AXIS_STEPS if name in space.units else 1 for name in space.names], np.float32)
            self.action_space = spaces.Box(np.where(high > 1, -high, 0).astype(np.float32), high)
        elif space.kind == "discrete":
            self.action_space = spaces.Discrete(space.size)
        else:
            self.action_space = spaces.MultiDiscrete([len(options) for options in self.choices])
        self._world: World | None = None

    def _vector(self, action: Any) -> np.ndarray:
        space = self.model.action_space
        if not self.action_space.contains(np.asarray(action, np.float32) if space.units else action):
            raise UserError(f"{action} is not in {self.action_space}.")
        if not space.units:
            picks = (options[int(pick)] for options, pick in zip(self.choices, np.atleast_1d(action), strict=True))
            return space.vector([name for name in picks if name])
        values = dict(zip(space.names, action, strict=True))
        strongest = (max(filter(None, options), key=values.__getitem__) for options in self.choices)
        buttons = space.vector([name for name in strongest if values[name] >= 0.5])
        return np.where([name in space.units for name in space.names], action, buttons)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._world, self._frame = self.starts.begin(self.model, int(self.np_random.integers(2**31)))
        return self._picture(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self._world is None:
            raise gymnasium.error.ResetNeeded("Call reset() before step().")
        self._frame = self._world.step(self._vector(action)[None])[0].cpu().numpy()
        return self._picture(), 0.0, False, False, {}

    def _picture(self) -> np.ndarray:
        return self._frame.transpose(1, 2, 0).copy()

    def render(self) -> Any:
        return self._picture() if self.render_mode and self._world else None
