"""From `data.path` to a store that fits the model, with its splits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from rich.filesize import decimal

from stabletrain.config.actions import ActionSpace
from stabletrain.config.data import DataSettings
from stabletrain.config.recording import Recording
from stabletrain.data.action_fixes import MendedStore, Mending
from stabletrain.data.formats import csgo_hdf5, spawn
from stabletrain.data.formats.loopnav import clips as loopnav
from stabletrain.data.motion import MotionStore, require_planar, require_poses
from stabletrain.data.readers import find_source
from stabletrain.data.recording.doom_recorder import cached_recording
from stabletrain.data.recordings import recordings
from stabletrain.data.splits import Splits, some_of, split
from stabletrain.data.store import HEADER, Episode, EpisodeStore, Source, cached_store
from stabletrain.data.store.caching import place_in_cache
from stabletrain.data.store.in_place import IN_PLACE, InPlaceStore
from stabletrain.data.store.on_demand import OnDemandStore
from stabletrain.data.store.room import free_bytes
from stabletrain.utils.errors import UserError
from stabletrain.utils.files import digest
from stabletrain.utils.hub import locate
from stabletrain.utils.pixels import is_enlargement, size_text
from stabletrain.utils.resources import cache_folder
from stabletrain.utils.terminal import say

LARGEST_CONVERSION = 64 << 30  # bytes; compressed data that would take more, and more than its files, is read in place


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
        if self.splits.train and self.splits.test and self.splits.validation == self.splits.test:
            notes.append("Too few held-out episodes to keep validation and test apart: they share the only one.")
        if isinstance(self.store, MendedStore):
            notes.append("The actions are mended by data.action_shift or data.mirror. Unset those for other data.")
        if unmatched := self.splits.unmatched:
            notes.append(
                f"These entries of data.test_split name no episode: {some_of(unmatched)}. "
                "An episode that one of them was meant to name is not held out."
            )
        if skipped := self.store.skipped:
            notes.append(f"{len(skipped)} episode(s) were skipped, such as: {skipped[0]}")
        return notes

    def held_out(self, split: str) -> list[int]:
        """The episodes of `validation` or `test`. If there are none, the error says how to get some."""
        if episodes := getattr(self.splits, split):
            return episodes
        if len(recordings(self.store)) > 1:
            raise UserError(
                f"No episode is held out by {self.splits.rule}, so there is none to score on. Add "
                "held-out episodes, or choose some with data.test_split, as in data.test_split=0.2."
            )
        other = "train unscored with eval.every=0" if split == "validation" else "score it with data.test_split=all"
        raise UserError(
            f"The data is a single recording, so none is held out to score on. Add a second one, or {other}."
        )

    def full_frame(self, episode: int, position: int) -> np.ndarray | None:
        """A frame at the source's own size, from the store or else from the source. None if neither has one."""
        if (stored := self.store.full_frames(episode)) is not None:
            return stored[position]
        location = self.store.index[episode]["full_size"]
        if location is None:
            return None
        return (csgo_hdf5 if "hdf5" in location else spawn).full_frame(location, position + self.store.first_frame)


def find_data(settings: DataSettings, frame_size: Sequence[int]) -> EpisodeStore | Source | Recording:
    """Recognise the data by its content, without converting or recording anything yet."""
    if settings.path is None:
        if settings.record is None:
            raise UserError("data.path is not set. Add data.path=FOLDER to the command, or data=FOLDER in Python.")
        return settings.record
    path = locate(settings.path, "data.path", lambda inner: [str(inner), str(inner / "*")]).absolute()
    if settings.stale_actions or settings.central_crop:
        if source := loopnav.find(path, frame_size, settings.stale_actions, settings.central_crop):
            return replace(source, skip_bad=settings.skip_bad)
        if settings.central_crop:
            raise UserError("data.central_crop is for LoopNav's files. Crop other videos before importing them.")
        raise UserError("data.stale_actions is for LoopNav's files. For other data, use data.action_shift.")
    if (path / HEADER).is_file():
        return EpisodeStore(path)
    if source := find_source(path, frame_size, settings):
        return replace(source, skip_bad=settings.skip_bad)
    state = "is empty" if path.is_dir() and not any(path.iterdir()) else "holds no episodes"
    raise UserError(
        f"data.path: {settings.path} {state}. Give DIAMOND's episode folders, CS:GO HDF5 files or their "
        "uncompressed tars, spawn folders, an episode store, or data of TECO, LoopNav, NWM, LeRobot, Minari, WorldMem "
        "or MIND. For videos of your own, see `stabletrain import`. A plug-in's format needs "
        "`stabletrain --import MODULE …`."
    )


def frame_size_of(found: EpisodeStore | Source | Recording) -> tuple[int, ...]:
    return tuple(found.first().frames.shape[2:] if isinstance(found, Source) else found.frame_size)


def usual_actions(settings: DataSettings, found: EpisodeStore | Source, actions: np.ndarray) -> ActionSpace:
    """The space that data is in, where no model says. `actions` are some of the data's."""
    if settings.actions:
        return ActionSpace.named(settings.actions)
    if declared := found.details.get("action_space"):
        return ActionSpace(**declared)
    if actions.ndim == 1:
        size = int(actions.max(initial=0)) + 1
        is_teco = found.kind == "teco" and size <= 4
        return (
            ActionSpace.named("minecraft" if size == 4 else "dmlab")
            if is_teco
            else ActionSpace.anonymous(size, "discrete")
        )
    name = "loopnav" if found.kind == "loopnav" else "csgo" if actions.shape[1] == 51 else None
    return ActionSpace.named(name) if name else ActionSpace.anonymous(actions.shape[1], "multi_hot")


def check_actions(found: EpisodeStore | Source, space: ActionSpace) -> None:
    """A store's vectors mean what the space said when it was written, and another of that size would fit silently."""
    own = ActionSpace(**found.details["action_space"]) if "action_space" in found.details else space
    if (own.names, own.units) != (space.names, space.units):
        raise UserError(
            f"The data was written with the actions {', '.join(own.names[:8])}, and {space.name} has other names, "
            "order or steps. Set data.actions to the data's file and, to fine-tune onto it, model.afresh=actions."
        )


def _size_problem(size: Sequence[int], frame_size: Sequence[int], factor: int | None) -> str:
    """Full-size frames are shrunk for a model, so the size to advise may be a whole fraction of the data's."""
    if is_enlargement(size, frame_size[::-1]):
        condition, advised = "its config gives the width first", list(frame_size[::-1])
    elif factor and size[0] % factor == size[1] % factor == 0 and size[0] > frame_size[0]:
        condition, advised = "its upsampler was trained at the data's", [side // factor for side in size]
    else:
        condition, advised = "the model was trained at the data's", list(size)
    return (
        f"The data's frame size is {size_text(size)}, but the model's is {size_text(frame_size)}. Give "
        f"data of that size or, if {condition}, set model.frame_size={advised}."
    )


def _check_fit(
    size: Sequence[int], actions: np.ndarray, frame_size: Sequence[int], space: ActionSpace, factor: int | None = None
) -> None:
    problems = [] if tuple(size) == tuple(frame_size) else [_size_problem(size, frame_size, factor)]
    if actions.ndim == 1:
        found = f"ids from {actions.min(initial=0)} to {actions.max(initial=0)}"
        fits = space.kind == "discrete" and bool(np.isin(actions, np.arange(space.size)).all())
    else:
        found, fits = f"vectors of {size_text(actions.shape[1:])} values", actions.shape[1:] == (space.size,)
    if not fits:
        takes = f"ids from 0 to {space.size - 1}" if space.kind == "discrete" else f"vectors of {space.size}"
        problems.append(
            f"The data's actions are {found}, but the model takes {takes} ({space.name}). "
            "Give the data that this checkpoint was trained on, or fine-tune onto these actions with "
            "data.actions=FILE model.afresh=actions."
        )
    if problems:
        raise UserError(*problems)


def _splits_unread(source: Source, settings: DataSettings) -> bool:
    """Whether the episodes can be numbered and split without reading them all."""
    if not source.previews or source.skip_bad:
        return False
    facts = next(iter(source.previews.values())).facts
    return "name" in facts or (settings.test_split is None and facts["held_out"] is not None)


def _is_too_large(source: Source, first: Episode) -> bool:
    """To convert. Half of the free room is left for latents and checkpoints."""
    if (cache_folder() / IN_PLACE / place_in_cache(source).name).exists():
        return True
    needed = source.bytes_needed(list(source.readers), first) or 0
    if too_large := needed > min(max(LARGEST_CONVERSION, source.file_bytes), free_bytes(cache_folder()) // 2):
        say(f"Converted, these episodes would take {decimal(needed)}, so they are read in place (data.in_place).")
    return too_large


def _store_of(source: Source, first: Episode, settings: DataSettings, on_demand: bool) -> EpisodeStore:
    """Each way gives the same episodes. They differ in how much of the disk and of the time they take."""
    if not settings.in_place and place_in_cache(source).exists():
        return cached_store(source, "Converting episodes")
    if on_demand and _splits_unread(source, settings):
        keep = not (source.compressed or settings.in_place)
        if keep:
            each = decimal(sum(array.nbytes for array in first.arrays().values()))
            say(f"Only the episodes that are used are converted, at about {each} each, in {cache_folder()}.")
        return OnDemandStore(source, first, keep)
    if settings.in_place is None and source.compressed and _is_too_large(source, first):
        return InPlaceStore.of(source)
    return InPlaceStore.of(source) if settings.in_place else cached_store(source, "Converting episodes")


def open_dataset(
    found: EpisodeStore | Source | Recording,
    settings: DataSettings,
    frame_size: Sequence[int],
    space: ActionSpace,
    *,
    on_demand: bool = False,
    upsampling_factor: int | None = None,
) -> Dataset:
    """Convert or record if need be. A misfit is refused before that, since it may take hours.

    `on_demand` is for a caller that uses few episodes: each is then converted and checked when it is first used.
    The model's `upsampling_factor` only improves the advice on a misfit.
    """
    mending = Mending(settings, space)
    if settings.motion:
        require_planar(space)
    elif not isinstance(found, Recording):
        check_actions(found, space)

    def check_fit(size: Sequence[int], recorded: np.ndarray, factor: int | None = None) -> None:
        _check_fit(size, space.vector()[None] if settings.motion else recorded, frame_size, space, factor)

    if isinstance(found, Recording):
        check_fit(found.frame_size, ActionSpace.named("csgo").vector()[None])
        store = cached_recording(found)
    elif isinstance(found, Source):
        first = found.first()
        check_fit(first.frames.shape[2:], first.actions, upsampling_factor)
        if settings.motion:
            require_poses(first.poses is not None)
        store = _store_of(found, first, settings, on_demand)
    else:
        store = found
        check_fit(store.frame_size, store.actions(0))
    is_whole = not isinstance(store, OnDemandStore)
    if is_whole and (store.is_small or not on_demand):
        store.check_all()
        for episode in range(len(store) if store.actions(0).ndim == 1 else 1):  # any episode may hold a wrong id
            check_fit(store.frame_size, store.actions(episode))
    if settings.motion:
        store = MotionStore(store, space, settings.motion)
    if settings.action_shift or settings.mirror:
        store = MendedStore(store, mending)
    dataset = Dataset(store, split(store, settings.test_split, settings.split_version, is_whole))
    splits, frames = dataset.splits, f", {store.lengths.sum():,} frames" if is_whole else ""
    say(
        f"Data: {len(store)} episodes ({store.kind}){frames}: {len(splits.train)} for "
        f"training, {len(splits.validation)} for validation, {len(splits.test)} for the test. "
        f"Held out: {splits.rule}."
    )
    if splits.unmatched:
        say(f"WARNING: no episode is named {some_of(splits.unmatched)}.")
    return dataset
