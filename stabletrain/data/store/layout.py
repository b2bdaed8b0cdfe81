"""The files of a store, and how a new version takes the place of a finished one.

No file of a finished store is ever written to. A new version is made in `.draft/`, and counts from the moment at which
that is renamed `.next/`. Its files are then moved up one by one, and a reader takes each from `.next/` while it is
there, so the store is whole wherever that is interrupted. Replaced arrays wait in `.retired/` while anyone reads them.
"""

import fcntl
import json
import math
import os
import shutil
import uuid
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from stabletrain.utils.errors import UserError, summary
from stabletrain.utils.files import check_format, read_json
from stabletrain.utils.lfs import require_not_lfs_pointer
from stabletrain.utils.resources import cache_folder

FORMAT = 1
IN_PLACE_FORMAT = 2  # the same without frames.bin: the frames stay in the source's files
REWARDS_FORMAT = 3  # either of them with rewards.bin
PER_STEP = ("actions", "rewards")  # the other arrays have a row for each frame
Array = Literal["frames", "actions", "poses", "full_frames", "rewards"]
HEADER = "store.json"
INDEX = "episodes.jsonl"
DRAFT, NEXT, RETIRED = ".draft", ".next", ".retired"
_ANEW = "make it anew in another folder"

Identity = tuple[int, int, int]


class _Form(BaseModel, strict=True):
    dtype: Annotated[str, Field(pattern=r"^(u?int(8|16|32|64)|float(16|32|64))$")]
    shape: list[Annotated[int, Field(ge=1)]]


class _Header(BaseModel, strict=True):
    kind: str
    complete: bool
    details: dict[str, Any]
    arrays: dict[Array, _Form]
    skipped: list[str] = []


class _Entry(BaseModel, strict=True):
    name: str
    length: Annotated[int, Field(ge=1, lt=2**40)]
    crc32: int
    stamp: str
    held_out: bool | None
    full_size: dict[str, str] | None


def is_cached(folder: Path) -> bool:
    return folder.absolute().is_relative_to(cache_folder().absolute())


def damaged(folder: Path, problem: str, step: str = "repeat the command that made it") -> UserError:
    if is_cached(folder):
        return UserError(f"{problem}. Delete {folder}, and it will be made anew.")
    return UserError(f"{problem}. Copy the store again, or {step}.")


def current(folder: Path, name: str) -> Path:
    """Where the newest version of a store's file is."""
    return folder / NEXT / name if (folder / NEXT / name).exists() else folder / name


def format_of(header: dict[str, Any]) -> int:
    """The lowest that can hold it, so that earlier releases open what they can."""
    return REWARDS_FORMAT if "rewards" in header["arrays"] else IN_PLACE_FORMAT if header.get("in_place") else FORMAT


def read_header(folder: Path) -> dict[str, Any]:
    require_not_lfs_pointer(path := current(folder, HEADER))
    header = read_json(path)
    check_format(path, header.get("format"), REWARDS_FORMAT)
    try:
        _Header.model_validate(header)
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise damaged(folder, f"{path} is damaged: its {key} is missing or wrong", _ANEW) from error
    if header["complete"] and not {"frames", "actions"} <= header["arrays"].keys():
        raise damaged(folder, f"{path} is damaged: it lists no frames or no actions", _ANEW)
    return header


def _entry(line: bytes) -> dict[str, Any] | None:
    try:
        _Entry.model_validate(entry := json.loads(line))
    except (ValueError, RecursionError):
        return None
    return entry


def _entries(path: Path) -> list[dict[str, Any] | None]:
    """None stands for a damaged line. What follows the last newline is a torn one."""
    return [_entry(line) for line in path.read_bytes().split(b"\n")[:-1]]


def read_index(folder: Path) -> list[dict[str, Any]]:
    require_not_lfs_pointer(path := current(folder, INDEX))
    try:
        entries = _entries(path)
    except OSError as error:
        raise damaged(folder, f"{path} cannot be read: {summary(error)}") from error
    if not entries or None in entries:
        raise damaged(folder, f"{path} is damaged in line {[*entries, None].index(None) + 1}")
    return list(filter(None, entries))


def leading_entries(folder: Path) -> list[dict[str, Any]]:
    """Those of an unfinished store, as far as they are sound."""
    return list(filter(None, takewhile(bool, _entries(folder / INDEX)))) if (folder / INDEX).exists() else []


def recording_of(entry: dict[str, Any]) -> str:
    return entry.get("recording") or entry["name"]


def stored_names(folder: Path) -> set[str]:
    """The recordings that a store holds, whether or not it is finished or whole."""
    path = current(folder, INDEX)
    return {recording_of(entry) for entry in _entries(path) if entry} if path.exists() else set()


def array_sizes(header: dict[str, Any], index: list[dict[str, Any]]) -> dict[str, int]:
    """The bytes of each array file that the index accounts for."""
    frames = sum(entry["length"] for entry in index)
    return {
        name: (frames - len(index) if name in PER_STEP else frames)
        * math.prod(form["shape"])
        * np.dtype(form["dtype"]).itemsize
        for name, form in header["arrays"].items()
        if name != "frames" or not header.get("in_place")
    }


def identity(file: Path | int) -> Identity | None:
    """Tells a file from its successor under the same name, and stays the same when it is renamed."""
    try:
        status = os.fstat(file) if isinstance(file, int) else file.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def map_array(folder: Path, name: str, form: dict[str, Any], wanted: Identity | None) -> np.ndarray:
    """Map the very file that the store was opened with, wherever it is by now, and keep it from being deleted."""
    places = [folder / NEXT / f"{name}.bin", folder / f"{name}.bin"]
    for path in (path for paths in (places, (folder / RETIRED).glob(f"{name}-*")) for path in paths):
        with suppress(FileNotFoundError), path.open("rb") as file:
            if wanted and identity(file.fileno()) == wanted:
                with suppress(OSError):  # where nothing can be locked, no writer can take its lock either
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)  # lasts as long as the map
                rows = np.memmap(file, form["dtype"], "r") if wanted[1] else np.empty(0, form["dtype"])
                return rows.reshape(-1, *form["shape"])
    raise UserError(f"{folder} was changed or removed while it was in use. Repeat the command.")


def publish_draft(folder: Path) -> None:
    (folder / DRAFT).rename(folder / NEXT)
    settle(folder)


def settle(folder: Path) -> None:
    """Finish moving a new version into place, and delete the old arrays that nobody reads. For the only writer."""
    if (folder / NEXT).is_dir():
        arrays = {f"{name}.bin" for name in read_header(folder)["arrays"]}
        (folder / RETIRED).mkdir(exist_ok=True)
        for name in get_args(Array):
            old, new = folder / f"{name}.bin", folder / NEXT / f"{name}.bin"
            if old.exists() and (new.exists() or old.name not in arrays):
                old.rename(folder / RETIRED / f"{name}-{uuid.uuid4().hex}")
            if new.exists():
                new.rename(old)
        for name in (INDEX, HEADER):
            current(folder, name).replace(folder / name)
        shutil.rmtree(folder / NEXT)
    for path in (folder / RETIRED).glob("*"):
        with suppress(OSError), path.open("rb+") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()
    with suppress(OSError):
        (folder / RETIRED).rmdir()
