"""The real frames and actions that a model is scored on."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from stabletrain.config.actions import ActionSpace
from stabletrain.data.dataset import Dataset
from stabletrain.data.full_size import FullSize
from stabletrain.data.recordings import independent_units
from stabletrain.evaluation.protocols.starts import Start
from stabletrain.evaluation.record import Origin
from stabletrain.fitting.overlay import overlay_of


class Footage:
    def __init__(self, dataset: Dataset, episodes: Sequence[int], space: ActionSpace, factor: int = 1) -> None:
        """`factor` is how much larger than the data's the scored picture is."""
        self.store, self.episodes, self.space, self.factor = dataset.store, episodes, space, factor
        self._full = FullSize(dataset, factor, "use the small frames with eval.resolution=dynamics")
        self.size = self._full.size

    @cached_property
    def overlay(self) -> Tensor | None:
        """The pixels that are fixed to the screen."""
        return overlay_of(self.store, self.episodes)

    def frames(self, episode: int, first: int, count: int = 1) -> Tensor:
        """(count,3,H,W), at the size that is scored."""
        return torch.from_numpy(self._full.ending_at(episode, first + count - 1, count))

    def actions(self, episode: int, first: int, count: int) -> np.ndarray:
        """As vectors. There are fewer than `count` where the episode ends."""
        return self.space.encode(self.store.actions(episode)[first : first + count])

    def origins(self, starts: Sequence[Start]) -> list[Origin]:
        units = independent_units(self.store, (start.episode for start in starts))
        return [
            {"episode": self.store.index[s.episode]["name"], "position": s.position, "recording": units[s.episode]}
            for s in starts
        ]
