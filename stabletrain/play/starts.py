"""Real frames to begin from, and the actions that the data holds."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from stabletrain.config.actions import ActionSpace
from stabletrain.config.data import DataSettings
from stabletrain.config.evaluation import EvalSettings
from stabletrain.data.dataset import find_data, open_dataset
from stabletrain.data.full_size import FullSize
from stabletrain.data.recording.simulator import gives_poses
from stabletrain.data.store.in_place import InPlaceStore
from stabletrain.data.store.on_demand import OnDemandStore
from stabletrain.evaluation.protocols.starts import Start, choose_starts
from stabletrain.models.base import World, WorldModel
from stabletrain.utils.errors import UserError
from stabletrain.utils.randomness import generator

MOST_SURVEYED = 10_000  # steps; an action that none of so many takes is too rare to have been learned
FEWEST_SURVEYED = 200  # steps; data with fewer, such as a few start frames, does not tell what was learned


@dataclass
class Opening:
    """The real past of a walk."""

    start: Start
    frames: np.ndarray
    """(T,3,H,W)."""
    actions: np.ndarray
    """The vectors between them."""
    poses: np.ndarray | None
    """(T,5), if a model may be told them."""
    at_rest: bool
    """Whether the player is known to be at rest in the last frame."""

    @property
    def seed(self) -> int:
        return self.start.seed

    @property
    def sliding_actions(self) -> np.ndarray:
        """The actions from which the player may still be sliding."""
        return self.actions[:0] if self.at_rest else self.actions

    def begin(self, model: WorldModel) -> World:
        """A world of one row."""
        poses = None if self.poses is None else self.poses[None]
        return model.start(self.frames[None], self.actions[None], self.seed, poses)


class Starts:
    """Held-out frames, where the data has any; or with `split="train"`, those of the training episodes."""

    def __init__(self, settings: DataSettings, model: WorldModel, split: str = "test") -> None:
        model.require_actions()
        found = find_data(settings, model.frame_size)
        self.dataset = dataset = open_dataset(
            found,
            settings,
            model.frame_size,
            model.action_space,
            on_demand=True,
            upsampling_factor=model.upsampling_factor,
        )
        self.store, self.episodes = dataset.store, getattr(dataset.splits, split) or dataset.splits.train
        if not self.episodes:
            raise UserError(
                f"The data has no training episodes ({dataset.splits.rule} are held out). Use split='test'."
            )
        unmended = getattr(self.store, "store", self.store)
        self._decodes = isinstance(unmended, OnDemandStore | InPlaceStore)  # so that each episode takes a while

    def opening(self, model: WorldModel, seed: int, among: int = 1, context: int | None = None) -> Opening:
        """The start that `seed` chooses, with `context` real frames: by default, at least the model's.

        `among` several, it is the one with the most contrast, since a bare wall shows little.
        """
        context = context or max(EvalSettings().context, model.context_length)
        settings = EvalSettings(episodes=among, seed=seed, context=context)
        # Chosen first, since laying out starts over all episodes would read them all.
        store, rng = self.store, generator(seed, "episode to play")
        episodes = [self.episodes[rng.integers(len(self.episodes))] for _ in range(1 if self._decodes else among)]
        starts, rule = choose_starts(store, episodes, settings)
        start = max(starts, key=lambda start: store.frames(start.episode)[start.position].std(axis=(1, 2)).mean())
        episode = start.episode
        return Opening(
            start,
            np.array(store.frames(episode)[start.frames]),
            model.action_space.encode(store.actions(episode)[start.actions]),
            np.array(store.poses(episode))[start.frames] if gives_poses(store) else None,
            at_rest=rule == "player at rest",
        )

    def full_size(self, opening: Opening, factor: int, count: int) -> np.ndarray | None:
        """The opening's last `count` frames, `factor` times as large, or None if the data does not have them so."""
        with suppress(UserError):
            return FullSize(self.dataset, factor, "").ending_at(opening.start.episode, opening.start.position, count)
        return None

    def recorded_actions(self, space: ActionSpace) -> set[str] | None:
        """The names of the actions in a sample of the training episodes, with `-name` for an axis taken backwards.

        None if there are too few steps to tell, or if episodes would have to be decoded for it.
        """
        if self._decodes:
            return None
        names, steps = set(), 0
        for episode in generator(0, "episodes to survey").permutation(self.dataset.splits.train or self.episodes):
            vectors = space.encode(self.store.actions(episode))
            names |= {*space.label(vectors.clip(min=0).sum(axis=0)), *space.label(vectors.clip(max=0).sum(axis=0))}
            if (steps := steps + len(vectors)) >= MOST_SURVEYED:
                break
        return names if steps >= FEWEST_SURVEYED else None
