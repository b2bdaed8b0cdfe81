"""Where the loops that a model is scored on start, and with which noise."""

import itertools
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stabletrain.config.evaluation import EvalSettings
from stabletrain.data.store import EpisodeStore
from stabletrain.utils.files import digest
from stabletrain.utils.randomness import generator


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


def _positions(store: EpisodeStore, episode: int, context: int, at_rest: bool) -> np.ndarray:
    length = int(store.lengths[episode])
    positions = np.arange(min(context, length) - 1, length)
    poses = store.poses(episode)
    if not at_rest or poses is None:
        return positions
    return positions[(poses[positions, :3] == poses[np.maximum(positions - 1, 0), :3]).all(axis=1)]


def choose_starts(
    store: EpisodeStore,
    episodes: Sequence[int],
    settings: EvalSettings,
    suits: Callable[[int, int], bool] = lambda episode, position: True,
    at_rest: bool = True,
) -> tuple[list[Start], str]:
    """Starts that depend on the data and `eval.seed` alone, spread evenly over `episodes`, and their rule.

    With `at_rest`, and where poses are known, the player is at rest: a loop that begins in a slide does not close.
    There are no starts if no frame `suits`.
    """
    at_rest = (
        at_rest
        and store.poses(episodes[0]) is not None
        and any(len(_positions(store, episode, settings.context, True)) for episode in episodes)
    )
    rng = generator(settings.seed, "starts")

    def endless(episode: int) -> Iterator[int]:
        shuffled = rng.permutation(_positions(store, episode, settings.context, at_rest)).tolist()
        return itertools.cycle(position for position in shuffled if suits(episode, position))

    queue = deque((episode, endless(episode)) for episode in rng.permutation(episodes).tolist())
    starts: list[Start] = []
    while queue and len(starts) < settings.episodes:
        episode, positions = queue.popleft()
        if (position := next(positions, None)) is not None:
            queue.append((episode, positions))
            seed = int(generator(settings.seed, "loop", len(starts)).integers(2**31))
            starts.append(Start(len(starts), episode, position, min(settings.context, position + 1), seed))
    return starts, "player at rest" if at_rest else "any frame"


def _fingerprint(store: EpisodeStore, starts: Sequence[Start]) -> str:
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


def describe_starts(store: EpisodeStore, starts: Sequence[Start], rule: str, settings: EvalSettings) -> dict[str, Any]:
    """Their part of the protocol."""
    return {
        "episodes": settings.episodes,
        "starts": _fingerprint(store, starts),
        "start_rule": rule,
        "context": max(start.context for start in starts),
        "seed": settings.seed,
    }


def start_caveats(starts: Sequence[Start], context_length: int) -> Iterator[str]:
    total = len(starts)
    if short := sum(start.context < context_length for start in starts):
        yield (
            f"{short} of {total} starts have fewer real frames than the context of {context_length}: "
            "they are padded by repeating their first frame, with the idle action."
        )
    if (distinct := len({(start.episode, start.position) for start in starts})) < total:
        yield f"The {total} loops have only {distinct} distinct starts; repeats differ in their noise."
