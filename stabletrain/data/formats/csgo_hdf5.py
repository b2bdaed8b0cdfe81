"""The CS:GO recordings of Pearce and Zhu: HDF5 files, loose or in uncompressed tars."""

import re
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath

import h5py
import numpy as np
import torch
from einops import rearrange

from stabletrain.data.formats.file_lists import DAMAGED, natural, reading, stamp, tar_members, visible_files
from stabletrain.data.store import Episode, Preview, Source
from stabletrain.utils.errors import UserError
from stabletrain.utils.pixels import is_enlargement, shrink

_SUFFIXES = (".hdf5", ".h5")
Location = dict[str, str]  # "hdf5": the file; for a tar also "member"


def _name(location: Location) -> str:
    return PurePosixPath(location["member"]).name if "member" in location else Path(location["hdf5"]).name


def _label(location: Location) -> str:
    return " in ".join(reversed(location.values()))


@contextmanager
def _opened(location: Location) -> Iterator[h5py.File]:
    path, step = Path(location["hdf5"]), "Copy it again or move it away; conversion will go on from there"
    with reading(path, DAMAGED, step, _label(location)):
        if "member" in location:
            with tarfile.open(path, "r:") as tar, h5py.File(tar.extractfile(location["member"]), "r") as file:
                yield file
        else:
            with h5py.File(path, "r", locking=False) as file:
                yield file


def _frame(file: h5py.File, index: int, location: Location) -> torch.Tensor:
    bgr = file[f"frame_{index}_x"][()]
    if bgr.dtype != np.uint8 or bgr.ndim != 3 or bgr.shape[2] != 3:
        raise UserError(f"{_label(location)}: frame {index} is {bgr.dtype} {bgr.shape}, not uint8 (H,W,3).")
    return rearrange(torch.from_numpy(bgr), "h w c -> c h w").flip(0)


def full_frame(location: Location, index: int) -> np.ndarray:
    with _opened(location) as file:
        return _frame(file, index, location).numpy()


def _count(keys: Iterable[str]) -> int:
    return sum(bool(re.fullmatch(r"frame_\d+_x", key)) for key in keys)


def _length(location: Location) -> int:
    with _opened(location) as file:
        if count := _count(file):
            return count
    raise UserError(f"{_label(location)} is no whole CS:GO recording: it lacks frame_0_x. Move it away.")


def _read(location: Location, frame_size: Sequence[int]) -> Episode:
    with _opened(location) as file:
        keys = set(file)
        count = _count(keys)
        needed = [f"frame_{index}_{part}" for index in range(max(count, 1)) for part in "xy"]
        if lacking := [key for key in needed if key not in keys]:
            raise UserError(f"{_label(location)} is no whole CS:GO recording: it lacks {lacking[0]}. Move it away.")
        frames, actions = [], []
        for index in range(count):
            frame = _frame(file, index, location)
            frames.append(shrink(frame, frame_size) if is_enlargement(frame.shape[1:], frame_size) else frame)
            actions.append(file[f"frame_{index}_y"][()])
    if len({frame.shape for frame in frames}) > 1 or len({action.shape for action in actions}) > 1:
        raise UserError(f"{_label(location)} has frames or actions of differing sizes. Mend it or move it away.")
    return Episode(_name(location), np.stack(frames), np.stack(actions)[:-1], full_size=location)


def _members(path: Path) -> list[tuple[Location, int]]:
    members = (member for member in tar_members(path) if member.name.lower().endswith(_SUFFIXES))
    return [({"hdf5": str(path), "member": member.name}, member.size) for member in members]


def find(path: Path, frame_size: Sequence[int]) -> Source | None:
    files = visible_files(path) if path.is_dir() else [path]
    found = [({"hdf5": str(file)}, file.stat().st_size) for file in files if file.suffix.lower() in _SUFFIXES]
    found += [member for file in files if file.suffix.lower() == ".tar" for member in _members(file)]
    by_name: dict[str, tuple[Location, int]] = {}
    for location, size in found:  # a tar that was unpacked beside itself counts once
        first, first_size = by_name.setdefault(_name(location), (location, size))
        if first is not location and ("member" not in location or size != first_size):
            raise UserError(
                f"{_label(first)} and {_label(location)} have one name, and splits go by name. Rename or remove one."
            )
    locations = [by_name[name][0] for name in sorted(by_name, key=natural)]
    stamped = {stamp(Path(where["hdf5"]), member=where.get("member", "")): where for where in locations}
    readers = {key: partial(_read, where, frame_size) for key, where in stamped.items()}
    previews = {
        key: Preview({"name": _name(where), "held_out": None}, partial(_length, where))
        for key, where in stamped.items()
    }
    return Source("hdf5", [str(path), list(frame_size)], readers, previews=previews) if readers else None
