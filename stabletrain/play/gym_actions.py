"""An action space as Gymnasium offers it to an agent, and the way from an agent's actions to a model's vectors."""

from typing import Any

import numpy as np
from gymnasium import spaces

from stabletrain.config.actions import ActionSpace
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


class GymActions:
    def __init__(self, own: ActionSpace) -> None:
        self.own, self.choices, self._idle = own, _choices(own), own.vector()
        self._is_continuous = np.array([name in own.units for name in own.names])
        self._changes = [
            np.stack([own.vector([name] if name else []) - self._idle for name in options]) for options in self.choices
        ]
        self.space: spaces.Space
        if own.units:
            high = np.where(self._is_continuous, AXIS_STEPS, 1).astype(np.float32)
            self.space = spaces.Box(-high * self._is_continuous, high)
        elif own.kind == "discrete":
            self.space = spaces.Discrete(own.size)
        else:
            self.space = spaces.MultiDiscrete([len(options) for options in self.choices])

    def _strongest(self, values: np.ndarray, options: list[str | None]) -> np.ndarray:
        own = [values[:, self.own.names.index(name)] if name else np.zeros(len(values)) for name in options]
        return np.where(np.max(own, axis=0) >= 0.5, np.argmax(own, axis=0), 0)

    def vectors(self, given: Any) -> np.ndarray:
        """(N,A), for N actions."""
        actions = np.asarray(given, np.float32 if self.own.units else None)
        for action in actions:
            if not self.space.contains(action):
                raise UserError(f"{action} is not in {self.space}.")
        if not len(actions):
            return np.zeros((0, self.own.size), np.float32)
        if self.own.units:
            picks = [self._strongest(actions, options) for options in self.choices]
        else:
            picks = list(actions.reshape(len(actions), -1).T.astype(int))
        buttons = self._idle + sum(changes[pick] for changes, pick in zip(self._changes, picks, strict=True))
        return np.where(self._is_continuous, actions, buttons) if self.own.units else buttons
