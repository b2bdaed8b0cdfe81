"""From `data.path` to a store that fits the model, with its splits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stabletrain.actions import ActionSpace
from stabletrain.config.schema import DataSettings, Recording
from stabletrain.data import csgo_hdf5, diamond_episodes, spawn, teco
from stabletrain.data.recorder import cached_recording
from stabletrain.data.splits import NO_SPLIT, Splits, split
from stabletrain.data.store import HEADER, EpisodeStore, Source, cached_store
from stabletrain.errors import UserError
from stabletrain.files import digest
from stabletrain.hub import locate
from stabletrain.pixels import size_text
from stabletrain.terminal import say

# Tried in this order. A new format is one file with a `find`, and one entry here.
READERS: list[Callable[[Path, Sequence[int]], Source | None]] = [
    diamond_episodes.find,
    csgo_hdf5.find,
    spawn.find,
    teco.find,
]


@dataclass
class Dataset:
    store: EpisodeStore
    splits: Splits

    @property
    def fingerprint(self) -> str:
        return digest([self.store.fingerprint, self.splits.train, self.splits.validation, self.splits.test])

    @property
    def notes(self) -> list[str]:
        notes = []
        if self.splits.test and self.splits.validation == self.splits.test:
            notes.append("Too few held-out episodes to keep validation and test apart: they share the only one.")
        if self.splits.rule == NO_SPLIT:
            notes.append("The data names no held-out episodes, so the checkpoint may have trained on those scored.")
        return notes

    def full_frame(self, episode: int, position: int) -> np.ndarray | None:
        """A frame at the source's own size, read from the source. None if the store knows of none."""
        location = self.store.index[episode]["full_size"]
        if location is None:
            return None
        return (csgo_hdf5 if "hdf5" in location else spawn).full_frame(location, position)


def find_data(settings: DataSettings, frame_size: Sequence[int]) -> EpisodeStore | Source | Recording:
    """Recognise the data by its content, without converting or recording anything yet."""
    if settings.path is None:
        if settings.record is None:
            raise UserError("data.path is not set. Add data.path=FOLDER to the command.")
        return settings.record
    path = locate(settings.path, "data.path", lambda inner: [str(inner), str(inner / "*")]).absolute()
    if (path / HEADER).is_file():
        return EpisodeStore(path)
    for find in READERS:
        if source := find(path, frame_size):
            return source
    state = "is empty" if path.is_dir() and not any(path.iterdir()) else "holds no episodes"
    raise UserError(
        f"data.path: {settings.path} {state}. Give DIAMOND's episode folders, CS:GO HDF5 files or their "
        "uncompressed tars, spawn folders, TECO's episodes, or a store from `stabletrain record`."
    )


def frame_size_of(found: EpisodeStore | Source | Recording) -> tuple[int, ...]:
    return tuple(
        next(iter(found.readers.values()))().frames.shape[2:] if isinstance(found, Source) else found.frame_size
    )


def _check_fit(size: Sequence[int], actions: np.ndarray, frame_size: Sequence[int], space: ActionSpace) -> None:
    problems = []
    if tuple(size) != tuple(frame_size):
        problems.append(
            f"The data's frame size is {size_text(size)}, but the model's is {size_text(frame_size)}. Give "
            f"data of that size or, if the model was trained at the data's, set model.frame_size={list(size)}."
        )
    if actions.ndim == 1:
        found = f"ids from {actions.min(initial=0)} to {actions.max(initial=0)}"
        fits = space.kind == "discrete" and bool(np.isin(actions, np.arange(space.size)).all())
    else:
        found, fits = f"vectors of {size_text(actions.shape[1:])} values", actions.shape[1:] == (space.size,)
    if not fits:
        takes = f"ids from 0 to {space.size - 1}" if space.kind == "discrete" else f"vectors of {space.size}"
        problems.append(
            f"The data's actions are {found}, but the model takes {takes} ({space.name}). "
            "Give the data that this checkpoint was trained on, or another model.checkpoint."
        )
    if problems:
        raise UserError(*problems)


def open_dataset(
    found: EpisodeStore | Source | Recording, settings: DataSettings, frame_size: Sequence[int], space: ActionSpace
) -> Dataset:
    """Convert or record if need be. A misfit is refused before that, since it may take hours."""
    if isinstance(found, Recording):
        _check_fit(found.frame_size, ActionSpace.named("csgo").vector()[None], frame_size, space)
        store = cached_recording(found)
    elif isinstance(found, Source):
        first = next(iter(found.readers.values()))()
        _check_fit(first.frames.shape[2:], first.actions, frame_size, space)
        store = cached_store(found, "Converting episodes")
    else:
        store = found
    for episode in range(len(store) if store.actions(0).ndim == 1 else 1):  # any episode may hold a wrong id
        _check_fit(store.frame_size, store.actions(episode), frame_size, space)
    dataset = Dataset(store, split(store, settings.test_split))
    splits = dataset.splits
    say(
        f"Data: {len(store)} episodes ({store.kind}), {store.lengths.sum():,} frames: {len(splits.train)} for "
        f"training, {len(splits.validation)} for validation, {len(splits.test)} for the test. "
        f"Held out: {splits.rule}."
    )
    return dataset
