"""Action spaces: names, encoding and inverses.

Inside stabletrain an action is a float vector with one entry per name: one-hot in a `discrete` space,
several ones in a `multi_hot` space. There, a continuous value is counted in its declared steps.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, model_serializer, model_validator

from stabletrain.config.fields import Names, Positive, Section, Text
from stabletrain.config.resolve import find_yaml, validate
from stabletrain.config.yaml_files import read_yaml
from stabletrain.utils.errors import UserError, suggest
from stabletrain.utils.lfs import require_not_lfs_pointer
from stabletrain.utils.resources import bundled


def _is_a_name(key: str, typed: str) -> bool:
    """All in the file but the steps of axes and amounts is text, even an action called `01`, `1.5` or `true`."""
    return not key.startswith(("axes.", "amounts."))


class ActionSpace(Section):
    model_config = ConfigDict(frozen=True)

    name: Text
    kind: Literal["discrete", "multi_hot"]
    """`discrete` for one action at a time, or `multi_hot` for buttons and continuous values."""
    names: Names = Field(min_length=1)
    """In the order of their ids."""
    idle: Names = Field(default=[])
    """What doing nothing consists of. Each of these is its own inverse."""
    opposites: list[list[Text]] = Field(default=[])
    """Pairs that undo each other."""
    exclusive: list[list[Text]] = Field(default=[])
    """Groups of which one member is set at a time, such as the bins of a mouse axis."""
    loop: Names = Field(default=[])
    """The outward action of the default WS loop."""
    axes: dict[Text, Positive] = Field(default={})
    """Continuous values that their negative undoes, each with the size of a usual step, in which models count them."""
    amounts: dict[Text, Positive] = Field(default={})
    """The same for those without an inverse."""
    leftwards: Names = Field(default=[], exclude=True)
    """Actions that turn or step left, for `inspect`. An axis that does so when negative is `-name`."""

    @model_serializer(mode="wrap")
    def _as_stored(self, dump: Any) -> dict[str, Any]:
        """Fingerprints of stored runs are taken over this, so a space without continuous values names none."""
        return {key: value for key, value in dump(self).items() if value or key not in ("axes", "amounts")}

    def declaration(self) -> dict[str, Any]:
        """As its file would say it."""
        return self.model_dump(exclude_defaults=True) | ({"leftwards": self.leftwards} if self.leftwards else {})

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(set(self.names)) < len(self.names):
            raise ValueError("names lists an action twice")
        if any(len(pair) != 2 for pair in self.opposites):
            raise ValueError("each entry of opposites must be a pair, as in [left, right]")
        paired = [name for pair in self.opposites for name in set(pair)]
        if len(set(paired)) < len(paired):
            raise ValueError("an action stands in two pairs of opposites")
        buttons = [*self.idle, *paired, *(name for group in self.exclusive for name in group)]
        if self.units and (self.kind == "discrete" or self.units.keys() & buttons or self.axes.keys() & self.amounts):
            raise ValueError("axes and amounts need kind: multi_hot, and stand in no other list but names and loop")
        for name in [*buttons, *self.units, *(self._unsigned(name) for name in [*self.loop, *self.leftwards])]:
            if name not in self.names:
                raise ValueError(f"{name} is not among the names. {suggest(name, self.names).rstrip('.')}")
        if self.kind == "discrete" and len(self.idle) > 1:
            raise ValueError("a discrete space has at most one idle action")
        return self

    @classmethod
    def named(cls, name: str) -> "ActionSpace":
        """A shipped space, such as `csgo` or `atari/Pong`, or the user's YAML file."""
        path = find_yaml(name, [bundled("configs") / "actions"], "action space")
        require_not_lfs_pointer(path)
        return validate(cls, {"name": path.stem} | read_yaml(path, _is_a_name), f"{path}: ")

    @classmethod
    def anonymous(cls, size: int, kind: Literal["discrete", "multi_hot"]) -> "ActionSpace":
        """A space of which only the size is known, so that it has no loop."""
        names = [str(index) for index in range(size)]
        return cls(name="unnamed", kind=kind, names=names, idle=names[:1] if kind == "discrete" else [])

    @property
    def size(self) -> int:
        return len(self.names)

    @property
    def units(self) -> dict[str, float]:
        return self.axes | self.amounts

    @property
    def has_inverses(self) -> bool:
        return bool(self.opposites or self.axes)

    def _unsigned(self, name: str) -> str:
        return name[1:] if name.startswith("-") and name[1:] in self.axes else name

    def label(self, vector: np.ndarray) -> list[str]:
        """The names that `vector` was made of."""
        return ["-" * int(vector[i] < 0) + self.names[i] for i in np.flatnonzero(vector)]

    @cached_property
    def inverse_index(self) -> list[int]:
        """For each name the index of its inverse, or -1."""
        inverse = {name: name for name in [*self.idle, *self.axes]}
        for one, other in self.opposites:
            inverse |= {one: other, other: one}
        return [self.names.index(inverse[name]) if name in inverse else -1 for name in self.names]

    def vector(self, names: Sequence[str] = ()) -> np.ndarray:
        """The action made of `names`, idle in every other respect. An axis makes one step, or as `-name` one back."""
        backwards, names = {name[1:] for name in names if self._unsigned(name) != name}, [*map(self._unsigned, names)]
        for name in names:
            if name not in self.names:
                raise UserError(f"{name} is not an action of {self.name}. {suggest(name, self.names)}")
        chosen = {*self.idle, *names}
        for group in [self.names] if self.kind == "discrete" else self.exclusive:
            taken = set(names) & set(group)
            if len(taken) > 1:
                raise UserError(f"{' and '.join(sorted(taken))} cannot be taken together. Name one of them.")
            if taken:
                chosen -= set(group) - taken
        return np.array([-1 if name in backwards else name in chosen for name in self.names], dtype=np.float32)

    def encode(self, actions: np.ndarray, leading: int = 1) -> np.ndarray:
        """Vectors for `actions`, which has `leading` axes of ids, or of vectors already."""
        if actions.ndim == leading + 1 and actions.shape[-1] == self.size:
            return actions.astype(np.float32)
        if actions.ndim == leading and (self.kind == "discrete" or not actions.size):
            if np.isin(actions, np.arange(self.size)).all():
                return np.eye(self.size, dtype=np.float32)[actions.astype(np.int64)]
            raise UserError(f"Action ids of {self.name} run from 0 to {self.size - 1}. Check the actions.")
        wanted = f"{'ids or ' if self.kind == 'discrete' else ''}vectors of {self.size} values"
        raise UserError(f"Actions of shape {actions.shape} do not fit {self.name}, which takes {wanted}.")

    def invertible(self, vectors: np.ndarray) -> np.ndarray:
        """Whether every part of each action has an inverse."""
        return np.asarray(~vectors[..., np.array(self.inverse_index) < 0].any(axis=-1))

    def invert(self, vectors: np.ndarray) -> np.ndarray:
        """The inverses of actions that are `invertible`."""
        index, negated = np.array(self.inverse_index), np.array([name in self.axes for name in self.names])
        return np.where(negated, 0 - vectors, np.where(index >= 0, vectors[..., index], 0)).astype(np.float32)
