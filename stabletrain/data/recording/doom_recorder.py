"""Recording Doom episodes with a scripted player."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path

import numpy as np

from stabletrain.config.recording import Recording
from stabletrain.data.recording.doom import Doom
from stabletrain.data.recording.doom_players import play
from stabletrain.data.recording.mazes import Maze, wad
from stabletrain.data.store import Episode, EpisodeStore, Source, cached_store, write_new_store
from stabletrain.storage.upgrade import recording_details
from stabletrain.utils.randomness import generator
from stabletrain.utils.terminal import say

PLAYER_VERSION = 1  # raise it when a seed gives other episodes, so that cached recordings are not reused


def first_engine_seed(settings: Recording, number: int) -> int:
    """The engine's seed in an episode, unless its player had to start again."""
    return int(generator(settings.seed, "doom", number).integers(2**31))


def enter_map(doom: Doom, settings: Recording, number: int) -> None:
    """Go to the map of that episode."""
    if settings.mazes:
        doom.enter(wad(Maze(settings.seed, number)))


def record_episode(doom: Doom, settings: Recording, number: int) -> Episode:
    enter_map(doom, settings, number)
    rng = generator(settings.seed, "doom", number)
    while True:  # a player who stumbles on the map's goal ends the episode early, and starts again
        doom.reset(int(rng.integers(2**31)))
        frames, poses, actions = [doom.frame], [doom.pose], []
        full = [doom.picture(settings.upsampling)]
        for names in play(doom, rng, settings.clearance):
            actions.append(doom.space.vector(names))
            if not doom.step(actions[-1]):
                break
            frames.append(doom.frame)
            poses.append(doom.pose)
            if settings.upsampling > 1:
                full.append(doom.picture(settings.upsampling))
            if len(frames) == settings.length:
                world = "maze" if settings.mazes else settings.map + ("-arena" if settings.arena else "")
                name = f"{world}-{settings.seed}-{number}"
                # Held out by number, so that no longer recording trains on a shorter one's test episodes.
                held_out = number % settings.hold_out == 1
                large = np.stack(full) if settings.upsampling > 1 else None
                return Episode(name, np.stack(frames), np.stack(actions), np.stack(poses), held_out, full_frames=large)


@contextmanager
def recording(settings: Recording) -> Iterator[Source]:
    """The episodes of `settings`. The engine starts when the first of them is read."""
    with ExitStack() as stack:
        engine = cache(lambda: stack.enter_context(Doom(settings.map, settings.frame_size, arena=settings.arena)))

        def read(number: int) -> Episode:
            return record_episode(engine(), settings, number)

        readers = {str(number): partial(read, number) for number in range(settings.episodes)}
        details = recording_details(settings)
        yield Source("doom", [PLAYER_VERSION, details], readers, details)


def cached_recording(settings: Recording) -> EpisodeStore:
    with recording(settings) as source:
        return cached_store(source, "Recording Doom")


def record_to(folder: Path, settings: Recording) -> None:
    """Record an episode store, or finish the one that an interrupted command began there."""
    with recording(settings) as source:
        write_new_store(folder, source, "Recording Doom")
    say(f"Recorded {settings.episodes} episodes of {settings.length} frames. Use them with data.path={folder}")
