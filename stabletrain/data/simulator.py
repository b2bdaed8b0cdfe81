"""Going on from a recorded Doom frame with other actions, which gives the true frames of any loop."""

from functools import cached_property

import numpy as np

from stabletrain.config.schema import Recording
from stabletrain.data.doom import Doom
from stabletrain.data.recorder import first_engine_seed, record_episode
from stabletrain.data.store import Episode, EpisodeStore

CLOSED = 2.0  # map units; the player is 32 wide


class Unrepeatable(Exception):
    """The engine does not give the recorded frames again."""


class Simulator:
    """Use it as a context manager. The engine starts when it is first needed."""

    def __init__(self, store: EpisodeStore) -> None:
        self.store, self.settings = store, Recording(**store.header["details"])
        self._seeds: dict[int, int] = {}

    def __enter__(self) -> "Simulator":
        return self

    def __exit__(self, *_: object) -> None:
        if engine := vars(self).pop("_doom", None):
            engine.__exit__()

    @cached_property
    def _doom(self) -> Doom:
        return Doom(self.settings.map, self.settings.frame_size)

    def _hurry(self, actions: np.ndarray) -> bool:
        return all(self._doom.step(action, look=t == len(actions) - 1) for t, action in enumerate(actions))

    def _replay(self, episode: int, position: int, seed: int) -> bool:
        self._doom.reset(seed)
        reached = self._hurry(self.store.actions(episode)[:position])
        return reached and np.array_equal(self._doom.frame, self.store.frames(episode)[position])

    def _go_to(self, episode: int, position: int) -> None:
        if self._replay(episode, position, self._seeds.get(episode, first_engine_seed(self.settings, episode))):
            return
        record_episode(self._doom, self.settings, episode)  # finds the seed of a player who started again
        self._seeds[episode] = self._doom.seed
        if not self._replay(episode, position, self._doom.seed):
            raise Unrepeatable(f"this ViZDoom does not repeat the frames of {self.store.index[episode]['name']}")

    def closes(self, episode: int, position: int, actions: np.ndarray) -> bool:
        """Whether these actions end where they began. A walk that meets a wall does not."""
        self._go_to(episode, position)
        start = self._doom.pose[:3]
        return self._hurry(actions) and bool(np.linalg.norm(self._doom.pose[:3] - start) <= CLOSED)

    def branch(self, episode: int, position: int, actions: np.ndarray) -> Episode:
        """The recorded frame, and those that truly follow it under `actions`."""
        self._go_to(episode, position)
        doom, name = self._doom, f"{self.store.index[episode]['name']}-{position}"
        frames, poses = [doom.frame], [doom.pose]
        for action in actions:
            if not doom.step(action):
                raise Unrepeatable(f"the loop from {name} ends the game; eval.loop.room=true avoids such starts")
            frames.append(doom.frame)
            poses.append(doom.pose)
        return Episode(name, np.stack(frames), actions, np.stack(poses))
