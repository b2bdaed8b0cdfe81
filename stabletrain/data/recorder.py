"""Recording Doom episodes with a scripted player who turns, walks, strafes and rests."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path

import numpy as np

from stabletrain.config.schema import Recording
from stabletrain.data.doom import Doom
from stabletrain.data.store import Episode, EpisodeStore, Source, cached_store, write_new_store
from stabletrain.randomness import generator
from stabletrain.terminal import say

PLAYER_VERSION = 1  # raise it when a seed gives other episodes, so that cached recordings are not reused
BEARINGS = {"w": 0, "a": 90, "s": 180, "d": -90}
MOVES = {"turn": 0.1, "rest": 0.04, "w": 0.28, "s": 0.16, "a": 0.21, "d": 0.21}
MOUSE = {60: 0.64, 30: 0.24, 100: 0.04, 20: 0.04, 10: 0.04}
SLIDE = 3  # once a key is released, the player slides for this many times the last step


def _pick(rng: np.random.Generator, odds: dict) -> str:
    return str(rng.choice(list(odds), p=list(odds.values())))


def _play(doom: Doom, rng: np.random.Generator, clearance: int) -> Iterator[list[str]]:
    """Endless actions, by name. Each is held for several steps, and walks stop short of walls."""
    while True:
        move = _pick(rng, MOVES)
        turn = f"mouse_x_{rng.choice(['-', '+'])}{_pick(rng, MOUSE)}"
        if move == "turn":
            yield from [[turn]] * int(rng.integers(2, 22))
        elif move == "rest":
            yield from [[]] * int(rng.integers(1, 9))
        else:
            names = [move, turn] if rng.random() < 0.2 else [move]
            for _ in range(rng.integers(3, 17)):
                if doom.room(BEARINGS[move]) < clearance + SLIDE * doom.speed:
                    break
                yield names


def first_engine_seed(settings: Recording, number: int) -> int:
    """The engine's seed in an episode, unless its player had to start again."""
    return int(generator(settings.seed, "doom", number).integers(2**31))


def record_episode(doom: Doom, settings: Recording, number: int) -> Episode:
    rng = generator(settings.seed, "doom", number)
    while True:  # a player who stumbles on the map's goal ends the episode early, and starts again
        doom.reset(int(rng.integers(2**31)))
        frames, poses, actions = [doom.frame], [doom.pose], []
        for names in _play(doom, rng, settings.clearance):
            actions.append(doom.space.vector(names))
            if not doom.step(actions[-1]):
                break
            frames.append(doom.frame)
            poses.append(doom.pose)
            if len(frames) == settings.length:
                name = f"{settings.map}-{settings.seed}-{number}"
                # Held out by number, so that no longer recording trains on a shorter one's test episodes.
                return Episode(
                    name, np.stack(frames), np.stack(actions), np.stack(poses), number % settings.hold_out == 1
                )


@contextmanager
def recording(settings: Recording) -> Iterator[Source]:
    """The episodes of `settings`. The engine starts when the first of them is read."""
    with ExitStack() as stack:
        engine = cache(lambda: stack.enter_context(Doom(settings.map, settings.frame_size)))

        def read(number: int) -> Episode:
            return record_episode(engine(), settings, number)

        readers = {str(number): partial(read, number) for number in range(settings.episodes)}
        details = settings.model_dump(include=set(Recording.model_fields))
        if settings.clearance == Recording().clearance:  # stores from before this setting keep their identity
            del details["clearance"]
        yield Source("doom", [PLAYER_VERSION, details], readers, details)


def cached_recording(settings: Recording) -> EpisodeStore:
    with recording(settings) as source:
        return cached_store(source, "Recording Doom")


def record_to(folder: Path, settings: Recording) -> None:
    """Record an episode store, or finish the one that an interrupted command began there."""
    with recording(settings) as source:
        write_new_store(folder, source, "Recording Doom")
    say(f"Recorded {settings.episodes} episodes of {settings.length} frames. Use them with data.path={folder}")
