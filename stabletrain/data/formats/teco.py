"""TECO's DMLab and Minecraft episodes (Yan et al.), under TECO's split names or Diffusion Forcing's.

DMLab's action t leads out of frame t. Minecraft's leads into it.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from stabletrain.data.formats.file_lists import DAMAGED, npz_episodes, reading, stamp
from stabletrain.data.importing.videos import fitted, read_frames
from stabletrain.data.store import Episode, Preview, Source
from stabletrain.utils.errors import UserError

_HELD_OUT = {"train": False, "training": False, "test": True, "validation": True}


def _arrays(path: Path, *keys: str) -> dict[str, np.ndarray]:
    with reading(path, DAMAGED), np.load(path, allow_pickle=False) as file:
        return {key: file[key] for key in keys if key in file}


def _actions(path: Path) -> np.ndarray:
    """One for each frame."""
    actions = _arrays(path, "actions").get("actions")
    if actions is None or actions.ndim != 1 or actions.dtype.kind not in "iu":
        raise UserError(
            f"{path} is no TECO episode: it has no `actions` of whole numbers. Nor is it WorldMem's, with `actions` "
            "and `poses`. Move it away or, for arrays of your own, see `stabletrain import`."
        )
    return actions


def _length(path: Path) -> int:
    return len(_actions(path))


def _read(path: Path, name: str, held_out: bool | None, frame_size: Sequence[int]) -> Episode:
    actions, video = _actions(path), path.with_suffix(".mp4")
    if (pixels := _arrays(path, "video").get("video")) is not None:
        if pixels.dtype != np.uint8 or pixels.ndim != 4 or pixels.shape[3] != 3:
            raise UserError(f"{path}: `video` is {pixels.dtype} {pixels.shape}, not uint8 (T,H,W,3). Move it away.")
        frames, between = fitted(pixels.transpose(0, 3, 1, 2), frame_size), actions[:-1]
    elif video.is_file():
        frames, between = fitted(read_frames(video), frame_size), actions[1:]
    else:
        raise UserError(f"{path} holds no `video`, and {video.name} is not beside it. Restore that, or move it away.")
    if len(frames) != len(actions):
        raise UserError(
            f"{path} has {len(actions)} actions for {len(frames)} frames, and TECO has one for each, so they cannot be "
            "aligned. Copy it again or move it away."
        )
    return Episode(name, frames, between, held_out=held_out)


def find(path: Path, frame_size: Sequence[int]) -> Source | None:
    files = npz_episodes(path)
    names = [file.relative_to(path.parent).with_suffix("").parts for file in files]
    splits = [next((_HELD_OUT[part] for part in reversed(name) if part in _HELD_OUT), None) for name in names]
    has_split = set(splits) >= {False, True}
    readers, previews = {}, {}
    for file, parts, split in zip(files, names, splits, strict=True):
        name, held_out = "/".join(parts[1:] or parts), bool(split) if has_split else None
        key = stamp(*filter(Path.is_file, [file, file.with_suffix(".mp4")]))
        readers[key] = partial(_read, file, name, held_out, frame_size)
        previews[key] = Preview({"name": name, "held_out": held_out}, partial(_length, file))
    identity = [str(path), list(frame_size), has_split]
    return Source("teco", identity, readers, previews=previews, compressed=True) if readers else None
