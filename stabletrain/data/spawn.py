"""DIAMOND's CS:GO spawn folders: a few real frames each, enough to start a loop from."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from stabletrain.data.naming import natural, stamp
from stabletrain.data.store import Episode, Source
from stabletrain.errors import UserError, summary


def _array(path: Path) -> np.ndarray:
    try:
        return np.load(path, allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise UserError(f"{path} is missing, truncated or damaged: {summary(error)}. Copy it again.") from error


def _frames(path: Path) -> np.ndarray:
    frames = _array(path)
    if frames.ndim != 4 or frames.shape[1] != 3 or not len(frames) or (frames != frames.clip(0, 255).round()).any():
        raise UserError(f"{path} must hold frames (T,3,H,W) of whole numbers from 0 to 255. Make it again.")
    return frames.astype(np.uint8)


def full_frame(location: dict[str, str], index: int) -> np.ndarray:
    return _frames(Path(location["npy"]))[index]


def _read(folder: Path) -> Episode:
    actions = _array(folder / "act.npy")[:-1]  # the last row is a placeholder for the next action
    full_size = {"npy": str(folder / "full_res.npy")}
    return Episode(folder.name, _frames(folder / "low_res.npy"), actions, held_out=True, full_size=full_size)


def find(path: Path, frame_size: Sequence[int]) -> Source | None:
    files = [file for pattern in ("", "*/", "spawn/*/") for file in path.glob(f"{pattern}low_res.npy")]
    folders = sorted((file.parent for file in files), key=natural)
    readers = {stamp(*sorted(folder.glob("*.npy"))): partial(_read, folder) for folder in folders}
    return Source("spawn", str(path), readers) if readers else None
