"""Recording a Gymnasium environment into a store, in one process or several."""

import inspect
import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import gymnasium
import numpy as np
import torch

from stabletrain.config.actions import ActionSpace
from stabletrain.config.commands import PoseConvention, RecordCommand
from stabletrain.config.yaml_files import dump_yaml
from stabletrain.data.action_proposal import propose
from stabletrain.data.importing.pose_conventions import TRACKED, WrongConventionError, check_convention, converted
from stabletrain.data.recording.gym_game import Game
from stabletrain.data.store import Episode, EpisodeStore, Source, write_new_store
from stabletrain.geometry.alignment import align_steps, motion
from stabletrain.utils import plugins
from stabletrain.utils.errors import RunError, UserError, summary
from stabletrain.utils.files import digest, write_text
from stabletrain.utils.pixels import size_text, to_float
from stabletrain.utils.terminal import say

TRIAL_STEPS, MOST_TRIAL_STEPS = 150, 2000  # for each action, and in all
POSE_TRIALS = 4  # episodes


def _find_opposites(game: Game) -> ActionSpace:
    """By playing a little, before the recording."""
    actions, moves, number, left = [], [], 0, min(TRIAL_STEPS * game.space.size, MOST_TRIAL_STEPS)
    while left > 0:
        episode = game.play(number, game.space, trial=True)
        frames = to_float(torch.from_numpy(episode.frames[: left + 1]))
        found = align_steps(frames[:-1], frames[1:])
        tracked = (found.match >= TRACKED).numpy()
        actions.append(episode.actions[:left][tracked])
        moves.append(motion(found.homography).numpy()[tracked])
        number, left = number + 1, left - len(tracked)
    if proposal := propose(game.space, np.concatenate(actions), np.concatenate(moves)):
        pairs = [*map(" and ".join, proposal.space.opposites), *(f"±{name}" for name in proposal.space.axes)]
        say(f"The player holds its actions, and comes back by these opposites: {'; '.join(pairs)}.")
        return proposal.space
    say("The player holds its actions. It cannot come back, since no two were seen to move the picture opposite ways.")
    return game.space


def _check_poses(game: Game, known: ActionSpace) -> None:
    notes, convention = [], PoseConvention.within(game.settings)
    for number in range(POSE_TRIALS):
        episode = game.play(number, known, trial=True)
        assert episode.poses is not None
        places = np.arange(len(episode.frames), dtype=float)
        try:
            if not (notes := check_convention("poses", episode.poses, places, episode.frames, convention)):
                return
        except WrongConventionError as error:
            raise UserError(str(error)) from error
    say(notes[0])


def _play(game: Game, known: ActionSpace, number: int) -> Episode:
    episode = game.play(number, known)
    if episode.poses is None:
        return episode
    return replace(episode, poses=converted(episode.poses, PoseConvention.within(game.settings)))


@cache
def _workers_game(settings: str, modules: tuple[str, ...]) -> Game:
    torch.set_num_threads(1)
    plugins.import_named(modules)
    return Game(RecordCommand.model_validate_json(settings))


def _play_in_worker(settings: str, modules: tuple[str, ...], known: ActionSpace, number: int) -> Episode:
    return _play(_workers_game(settings, modules), known, number)


@contextmanager
def _players(game: Game, known: ActionSpace) -> Iterator[Callable[[int], Episode]]:
    """Gives an episode by its number. Several processes play the next few meanwhile."""
    settings, begun = game.settings, dict[int, Future[Episode]]()
    if settings.processes == 1:
        yield partial(_play, game, known)
        return
    work = partial(_play_in_worker, settings.model_dump_json(exclude_unset=True), tuple(plugins.named), known)
    pool = ProcessPoolExecutor(settings.processes, multiprocessing.get_context("spawn"))  # OpenGL survives no fork

    def episode(number: int) -> Episode:
        for ahead in range(number, min(number + 2 * settings.processes, settings.episodes)):
            begun[ahead] = begun.get(ahead) or pool.submit(work, ahead)
        return begun.pop(number).result()

    try:
        yield episode
    except BrokenProcessPool as error:
        raise RunError("A process that played the game has died. Repeat the command to go on.") from error
    finally:
        pool.shutdown(cancel_futures=True)


def _identity(game: Game) -> list[object]:
    """With the user's code, so that an edited policy does not pass for the one that was recorded."""
    modules = [inspect.getmodule(function) for function in (game.policy, game.locate) if function]
    files = [Path(file) for module in modules if (file := getattr(module, "__file__", None))]
    settings = game.settings.model_dump(exclude={"out", "processes", "check_poses"})
    return [
        settings,
        "frame_size" in game.settings.model_fields_set,
        digest([file.read_bytes().hex() for file in files]),
    ]


def record_environment(folder: Path, settings: RecordCommand) -> None:
    game = Game(settings)
    space = game.space.declaration()
    try:
        with game.env:
            known = game.space if game.policy else _find_opposites(game)
            if game.pose_keys and settings.check_poses:
                _check_poses(game, known)
            with _players(game, known) as play:
                readers = {str(number): partial(play, number) for number in range(settings.episodes)}
                source = Source("gymnasium", _identity(game), readers, {"action_space": space})
                write_new_store(folder, source, "Recording")
    except gymnasium.error.Error as error:  # such as a missing renderer
        raise UserError(f"env: {settings.env} failed: {summary(error)}.") from error
    if not (folder / "actions.yaml").exists():
        write_text(folder / "actions.yaml", dump_yaml(space))
    store = EpisodeStore(folder)
    say(
        f"Recorded {len(store)} episodes of its {game.picture}: {store.lengths.sum():,} frames of "
        f"{size_text(store.frame_size)}. Train on them with: stabletrain train new-game data.path={folder}"
    )
