"""The loops that a model is scored on: where they start, what they do, and with which noise."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stabletrain.actions import ActionSpace
from stabletrain.config.schema import EvalSettings
from stabletrain.data.store import EpisodeStore
from stabletrain.errors import UserError
from stabletrain.files import digest
from stabletrain.randomness import generator


class NoLoop(UserError):
    """The action space offers no action that can be undone."""


@dataclass(frozen=True)
class Start:
    number: int
    episode: int
    position: int
    """Of frame a, the last real frame."""
    context: int
    """Real frames given, a included."""
    seed: int

    @property
    def frames(self) -> slice:
        return slice(self.position + 1 - self.context, self.position + 1)

    @property
    def actions(self) -> slice:
        return slice(self.position + 1 - self.context, self.position)


def outward_action(space: ActionSpace, settings: EvalSettings) -> np.ndarray:
    names = settings.action or space.loop
    if not names:
        raise NoLoop(
            f"No loop can be formed: the action space ({space.name}) names no action with an opposite. "
            "If the game has one, set data.actions, as in data.actions=atari/Pong."
        )
    action = space.vector(names)
    if not space.invertible(action) or (space.invert(action) == action).all():
        pairs = ", ".join(name for pair in space.opposites[:3] for name in pair) or "it has none"
        raise UserError(f"eval.action: {names} has no opposite in {space.name}. Use one that has ({pairs}).")
    return action


def loop_actions(space: ActionSpace, outward: np.ndarray, length: int) -> np.ndarray:
    """N equal actions, then their N inverses."""
    return np.stack([outward] * length + [space.invert(outward)] * length)


def _positions(store: EpisodeStore, episode: int, context: int, at_rest: bool) -> np.ndarray:
    length = int(store.lengths[episode])
    positions = np.arange(min(context, length) - 1, length)
    poses = store.poses(episode)
    if not at_rest or poses is None:
        return positions
    return positions[(poses[positions, :3] == poses[np.maximum(positions - 1, 0), :3]).all(axis=1)]


def choose_starts(store: EpisodeStore, episodes: Sequence[int], settings: EvalSettings) -> tuple[list[Start], str]:
    """Starts that depend on the data and `eval.seed` alone, spread evenly over `episodes`, and their rule.

    Where poses are known the player is at rest: a loop that begins in a slide does not close in the real world.
    """
    at_rest = store.poses(episodes[0]) is not None and any(
        len(_positions(store, episode, settings.context, True)) for episode in episodes
    )
    rng = generator(settings.seed, "starts")
    shuffled = [
        (int(e), rng.permutation(_positions(store, e, settings.context, at_rest))) for e in rng.permutation(episodes)
    ]
    usable = [(episode, positions) for episode, positions in shuffled if len(positions)]
    starts = []
    for number in range(settings.episodes):
        turn, which = divmod(number, len(usable))
        episode, positions = usable[which]
        position = int(positions[turn % len(positions)])
        seed = int(generator(settings.seed, "loop", number).integers(2**31))
        starts.append(Start(number, episode, position, min(settings.context, position + 1), seed))
    return starts, "player at rest" if at_rest else "any frame"


def starts_fingerprint(store: EpisodeStore, starts: Sequence[Start]) -> str:
    """Names the very pixels, actions and seeds that the loops begin with."""
    return digest(
        [
            [
                s.seed,
                zlib.crc32(store.frames(s.episode)[s.frames].tobytes() + store.actions(s.episode)[s.actions].tobytes()),
            ]
            for s in starts
        ]
    )
