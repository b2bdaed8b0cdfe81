"""DIAMOND's CS:GO spawn folders: a few real frames each, enough to start a loop from."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from stabletrain.data.formats.file_lists import DAMAGED, natural, reading, stamp
from stabletrain.data.importing.videos import fitted
from stabletrain.data.store import Episode, Preview, Source
from stabletrain.utils.errors import UserError
from stabletrain.utils.pixels import is_enlargement


def _array(path: Path) -> np.ndarray:
    with reading(path, DAMAGED):
        return np.load(path, allow_pickle=False)


def _frames(path: Path) -> np.ndarray:
    frames = _array(path)
    if frames.ndim != 4 or frames.shape[1] != 3 or not len(frames) or (frames != frames.clip(0, 255).round()).any():
        raise UserError(f"{path} must hold frames (T,3,H,W) of whole numbers from 0 to 255. Make it again.")
    return frames.astype(np.uint8)


def full_frame(location: dict[str, str], index: int) -> np.ndarray:
    return _frames(Path(location["npy"]))[index]


def _read(folder: Path, frame_size: Sequence[int]) -> Episode:
    """The small frames where they fit the model, and otherwise the full ones, where those do."""
    actions = _array(folder / "act.npy")[:-1]  # the last row is a placeholder for the next action
    frames, full = _frames(folder / "low_res.npy"), folder / "full_res.npy"
    if frames.shape[2:] != tuple(frame_size) and full.is_file():
        larger = _frames(full)
        frames = fitted(larger, frame_size) if is_enlargement(larger.shape[2:], frame_size) else frames
    return Episode(folder.name, frames, actions, held_out=True, full_size={"npy": str(full)})


def find(path: Path, frame_size: Sequence[int]) -> Source | None:
    files = [file for pattern in ("", "*/", "spawn/*/") for file in path.glob(f"{pattern}low_res.npy")]
    folders = {stamp(*sorted(f.glob("*.npy"))): f for f in sorted((file.parent for file in files), key=natural)}
    readers = {key: partial(_read, folder, frame_size) for key, folder in folders.items()}
    previews = {key: Preview({"name": folder.name, "held_out": True}) for key, folder in folders.items()}
    return Source("spawn", [str(path), list(frame_size)], readers, previews=previews) if readers else None
