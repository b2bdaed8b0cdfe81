"""`data.action_shift` and `data.mirror`: a store whose actions are read as they should have been written."""

from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from stabletrain.config.actions import ActionSpace
from stabletrain.config.data import DataSettings
from stabletrain.data.store import EpisodeStore
from stabletrain.data.store.on_demand import LazyLengths
from stabletrain.data.store.reading import DerivedStore
from stabletrain.utils.errors import UserError, suggest


def _mirrored(space: ActionSpace, patterns: list[str]) -> np.ndarray:
    """Which entries of an action vector to take from its inverse."""
    chosen = np.zeros(space.size, bool)
    for pattern in patterns:
        found = [i for i, name in enumerate(space.names) if fnmatchcase(name.lower(), pattern.lower())]
        if not (found := [i for i in found if space.inverse_index[i] >= 0]):
            raise UserError(f"data.mirror: {pattern} is no action with an inverse. {suggest(pattern, space.names)}")
        chosen[found + [space.inverse_index[i] for i in found]] = True
    return chosen


def toggled(space: ActionSpace, patterns: list[str], wrong: list[str]) -> list[str]:
    """The `data.mirror` that mends what still looks `wrong` under `patterns`."""
    chosen = _mirrored(space, patterns) ^ _mirrored(space, wrong)
    kept = [pattern for pattern in [*wrong, *patterns] if not (_mirrored(space, [pattern]) & ~chosen).any()]
    rest = np.flatnonzero(chosen & ~_mirrored(space, kept))
    return sorted({*kept, *(space.names[i] for i in rest if i <= space.inverse_index[i])})


class Mending:
    """A shift drops the frames at one end, whose actions are unknown."""

    def __init__(self, settings: DataSettings, space: ActionSpace) -> None:
        self.shift, self.space, self.mirror = settings.action_shift, space, _mirrored(space, settings.mirror)
        self.first_frame = max(0, -self.shift)

    def actions(self, recorded: np.ndarray) -> np.ndarray:
        vectors = self.space.encode(recorded[self.shift :] if self.shift >= 0 else recorded[: self.shift])
        return np.where(self.mirror, self.space.invert(vectors), vectors)


class MendedStore(DerivedStore):
    def __init__(self, store: EpisodeStore, mending: Mending) -> None:
        super().__init__(store, mending.shift, mending.mirror.tolist())
        self.mending, self.first_frame = mending, mending.first_frame
        lengths: Any = LazyLengths(len(store), self._length)
        self.lengths = lengths if isinstance(store.lengths, LazyLengths) else lengths[:]

    def _length(self, episode: int) -> int:
        if (length := int(self.store.lengths[episode]) - abs(self.mending.shift)) < 1:
            name = self.index[episode]["name"]
            raise UserError(f"data.action_shift leaves nothing of episode {name}. Move that away.")
        return length

    def array(self, name: str, episode: int) -> np.ndarray:
        recorded = self.store.array(name, episode)
        if name == "actions":
            return self.mending.actions(recorded)
        return recorded[self.first_frame :][: self.lengths[episode]]
