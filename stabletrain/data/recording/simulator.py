"""Going on from a recorded Doom frame with other actions, which gives the true frames of any loop."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stabletrain.config.recording import Recording
from stabletrain.data.recording.doom import Doom
from stabletrain.data.recording.doom_recorder import enter_map, first_engine_seed, record_episode
from stabletrain.data.store import Episode, EpisodeStore

CLOSED = 2.0  # map units; the player is 32 wide


class Unrepeatable(Exception):
    """The engine does not give the recorded frames again."""


@dataclass
class Survey:
    """What the engine knows of some recorded frames."""

    poses: np.ndarray
    """(T,5)."""
    depths: np.ndarray
    """(T,H,W), in map units."""
    creatures: np.ndarray
    """(T,H,W) bool."""


def gives_poses(store: EpisodeStore) -> bool:
    """Whether a model may be told the poses. The arena's are for the evaluator alone, as a real game has none."""
    return not store.details.get("arena") and "poses" in store.header["arrays"]


class Simulator:
    """Use it as a context manager. The engine starts when it is first needed."""

    def __init__(self, store: EpisodeStore, surveys: bool = False) -> None:
        """`survey` needs `surveys`, which slows the engine a little."""
        self.store, self.settings, self.surveys = store, Recording(**store.header["details"]), surveys
        self._seeds: dict[int, int] = {}

    def __enter__(self) -> "Simulator":
        return self

    def __exit__(self, *_: object) -> None:
        if engine := vars(self).pop("_doom", None):
            engine.__exit__()

    @cached_property
    def _doom(self) -> Doom:
        return Doom(self.settings.map, self.settings.frame_size, self.surveys, self.settings.arena)

    def _hurry(self, actions: np.ndarray, exact: bool = False) -> bool:
        return all(self._doom.step(action, t == len(actions) - 1, exact) for t, action in enumerate(actions))

    def _replay(self, episode: int, position: int, seed: int) -> bool:
        enter_map(self._doom, self.settings, episode)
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
        return self._hurry(actions, exact=True) and bool(np.linalg.norm(self._doom.pose[:3] - start) <= CLOSED)

    def branch(self, episode: int, position: int, actions: np.ndarray, factor: int = 1) -> Episode:
        """The recorded frame, and those that truly follow it under `actions`, with the mouse bins' exact values.

        With a `factor`, they also come so many times as large.
        """
        self._go_to(episode, position)
        doom, name = self._doom, f"{self.store.index[episode]['name']}-{position}"
        frames, poses, full = [doom.frame], [doom.pose], [doom.picture(factor)]
        for action in actions:
            if not doom.step(action, exact=True):
                raise Unrepeatable(f"the actions from {name} end the game; eval.loop.room=true avoids such loops")
            frames.append(doom.frame)
            poses.append(doom.pose)
            full += [doom.picture(factor)] if factor > 1 else []
        return Episode(
            name, np.stack(frames), actions, np.stack(poses), full_frames=np.stack(full) if factor > 1 else None
        )

    def survey(self, episode: int, first: int, count: int) -> Survey:
        """Of `count` recorded frames from `first` on."""
        self._go_to(episode, first)
        doom = self._doom
        rows = [(doom.pose, doom.depth(), doom.creatures())]
        for action in self.store.actions(episode)[first : first + count - 1]:
            doom.step(action)
            rows.append((doom.pose, doom.depth(), doom.creatures()))
        return Survey(*map(np.stack, zip(*rows, strict=True)))
