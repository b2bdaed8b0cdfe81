"""`stabletrain import`: videos or folders of pictures, each with a table of actions, into an episode store."""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from stabletrain.actions import ActionSpace
from stabletrain.config.commands import ImportCommand
from stabletrain.data.action_tables import POSE, ActionReader, poses_in
from stabletrain.data.naming import stamp, visible_files
from stabletrain.data.store import Episode, EpisodeStore, Source, stored_names, write_new_store
from stabletrain.data.tables import SUFFIXES, Table, read_table
from stabletrain.data.videos import find_clips, read_frames
from stabletrain.errors import UserError
from stabletrain.pixels import shrink, size_text
from stabletrain.terminal import say

LARGEST_KEPT = 320  # a side; no backbone here trains on larger frames, and their store would be huge
_HELD_OUT = {"train": False, "training": False, "test": True, "val": True, "valid": True, "validation": True}


def _table_names(clip: Path, kind: str) -> list[tuple[Path, str]]:
    """Where a clip's actions or poses may be: a folder, and a file name without its suffix."""
    stem = (clip.name if clip.is_dir() else clip.stem).lower()
    names = [f"{stem}{joint}{kind}" for joint in "._-"] + [stem] * (kind == "actions")
    return [*((clip.parent, name) for name in names), (clip, kind)]


def _frames(clip: Path, size: Sequence[int] | None, scratch: Path) -> np.ndarray:
    """Spooled through a file, so that a long video takes no more memory than a short one."""
    shape = None
    with tempfile.TemporaryFile(dir=scratch) as file:
        for frame in read_frames(clip):
            if size is None and max(frame.shape[1:]) > LARGEST_KEPT:
                raise UserError(f"{clip} is {size_text(frame.shape[1:])}. Set frame_size=[H,W] to the model's size.")
            small = shrink(torch.tensor(frame), size).numpy() if size else frame
            file.write(small.tobytes())
            shape = small.shape
        if shape is None:
            raise UserError(f"{clip} holds no frames. Write it again, or move it away.")
        file.flush()
        return np.memmap(file, np.uint8, "r").reshape(-1, *shape)


def _check_counts(clip: Path, frames: int, table: Table) -> None:
    rows = len(table.rows)
    if frames < 2:
        raise UserError(f"{clip} has one frame, and an episode needs two. Move it away.")
    if rows not in (frames - 1, frames):
        raise UserError(
            f"{clip} has {frames} frames, but {table.path} has {rows} rows of actions, the last in row "
            f"{table.rows[-1][0] if rows else 0}. Give {frames - 1} or {frames}; row t leads from frame t to the next."
        )
    if table.gaps == 1 and rows == frames - 1:
        raise UserError(f"{table.path} has an empty row, which may or may not be a step. Fill it in, or remove it.")


def _read(
    clip: Path,
    name: str,
    tables: dict[str, list[Path]],
    reader: ActionReader,
    command: ImportCommand,
    split: bool | None,
) -> Episode:
    if not tables["actions"]:
        raise UserError(f"{clip} has no actions. Put {clip.stem}.csv, .jsonl or .npy beside it, or move it away.")
    for found in tables.values():
        if len(found) > 1:
            raise UserError(f"{found[0]} and {found[1]} both belong to {clip.name}. Move one away.")
    actions, table = reader.read(tables["actions"][0])
    frames = _frames(clip, command.frame_size, Path(command.out).expanduser())
    _check_counts(clip, len(frames), table)
    placed = read_table(tables["poses"][0], POSE, "pose") if tables["poses"] else None
    if placed is None and all(column in table.rows[0][1] and column not in reader.names for column in POSE):
        placed = table
    if placed and len(placed.rows) != len(frames):
        raise UserError(f"{placed.path} has {len(placed.rows)} poses for {len(frames)} frames. Give one for each.")
    return Episode(name, frames, actions[: len(frames) - 1], poses_in(placed) if placed else None, split)


def _keep_earlier(out: Path, names: list[str]) -> None:
    """Importing again brings a store up to date, but never drops an episode whose files are gone."""
    if gone := sorted(stored_names(out) - set(names)):
        raise UserError(
            f"out: {out} holds {len(gone)} episodes that the folder lacks, such as {gone[0]}, and nothing was "
            "overwritten. Choose a new out."
        )


def _source(folder: Path, command: ImportCommand) -> Source:
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Give one that holds videos, or folders of pictures, with actions.")
    space = ActionSpace.named(command.actions)
    index: dict[tuple[Path, str], list[Path]] = {}
    for path in visible_files(folder):
        if path.suffix.lower() in SUFFIXES:
            index.setdefault((path.parent, path.stem.lower()), []).append(path)
    clips = find_clips(folder, arrays=False)
    if not clips:
        raise UserError(f"{folder} holds no videos or folders of pictures. Check the path.")
    names = [(clip if clip.is_dir() else clip.with_suffix("")).relative_to(folder).as_posix() for clip in clips]
    splits = [_HELD_OUT.get(name.partition("/")[0].lower()) for name in names]
    readers, reader, has_split = {}, ActionReader(space), {False, True} <= set(splits)
    if has_split and None in splits:
        raise UserError(f"{clips[splits.index(None)]} lies beside the train and test folders. Move it into one.")
    _keep_earlier(Path(command.out).expanduser(), names)
    for clip, name, split in zip(clips, names, splits, strict=True):
        tables = {k: [p for at in _table_names(clip, k) for p in index.get(at, [])] for k in ("actions", "poses")}
        files = [*(visible_files(clip) if clip.is_dir() else [clip]), *tables["actions"], *tables["poses"]]
        readers[stamp(*files)] = partial(_read, clip, name, tables, reader, command, split if has_split else None)
    identity = [str(folder.absolute()), command.frame_size, space.names, space.units, has_split]
    return Source("imported", identity, readers, {"action_space": space.declaration()}, command.skip_bad)


def import_folder(folder: Path, command: ImportCommand) -> None:
    out = Path(command.out).expanduser()
    write_new_store(out, _source(folder, command), "Importing")
    store = EpisodeStore(out)
    for problem in store.skipped:
        say(f"Skipped: {problem}")
    say(
        f"Imported {len(store)} episodes, {store.lengths.sum():,} frames of {size_text(store.frame_size)}, "
        f"{'without' if store.poses(0) is None else 'with'} poses; skipped {len(store.skipped)}. "
        f"Check them with: stabletrain inspect {out}"
    )
