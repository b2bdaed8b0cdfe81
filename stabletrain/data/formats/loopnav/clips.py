"""Finding LoopNav's clips in folders or tars, and their splits. Tars are read in place, and never unpacked."""

import re
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

import numpy as np
import torch

from stabletrain.data.formats.file_lists import natural, reading, stamp, tar_members, visible_files
from stabletrain.data.formats.loopnav.records import MAX_BYTES, Listing, Records
from stabletrain.data.importing.tables import read_table
from stabletrain.data.importing.videos import decode
from stabletrain.data.store import Episode, Preview, Source
from stabletrain.geometry.framing import central_view
from stabletrain.utils.errors import UserError
from stabletrain.utils.pixels import UNFITTED, shrink

TASKS = {"TURN": "TURN", "ABA": "ABA", "ABA_FIXED": "ABA", "ABCA": "ABCA"}
SPLITS = {"train": "train", "val": "validation", "test": "test"}
_RANGE = re.compile(r"\d+(-\d+)?")


def clip_name(path: str) -> str:
    """`TASK/location/range/stem`, from any path that ends in a clip's file, in that order or the baselines'."""
    parts = re.sub(r"(?i)\.(avi|json|mp4|mov|mkv|webm|gif|npy|npz)$", "", path.replace("\\", "/")).split("/")[-4:]
    if len(parts) == 4 and _RANGE.fullmatch(parts[1]) and not _RANGE.fullmatch(parts[2]):
        parts[1], parts[2] = parts[2], parts[1]
    return "/".join([TASKS.get(parts[0], parts[0]), *parts[1:]])


@dataclass(frozen=True)
class File:
    path: Path
    member: tarfile.TarInfo | None = None

    def __str__(self) -> str:
        return f"{self.member.name} in {self.path}" if self.member else str(self.path)

    @contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
        with reading(self.path, label=str(self)):
            if self.member is None:
                with self.path.open("rb") as file:
                    yield file
            else:
                with tarfile.open(self.path, "r:") as tar:
                    yield tar.extractfile(self.member)  # type: ignore[misc]


@dataclass(frozen=True)
class Clip:
    name: str
    split: str
    files: dict[str, File]
    """By suffix."""
    listing: Listing | None = None

    @property
    def task(self) -> str:
        return self.name.split("/")[0]

    @property
    def group(self) -> str:
        return f"{self.task} {self.name.split('/')[2]}"

    def _file(self, suffix: str) -> File:
        if suffix not in self.files:
            raise UserError(f"{next(iter(self.files.values()))} has no {suffix} beside it. Restore that.")
        return self.files[suffix]

    def records(self) -> Records:
        with self._file(".json").opened() as file:
            records = Records.parse(file.read(MAX_BYTES + 1), str(self._file(".json")))
        return records.as_listed(self.listing) if self.listing else records

    def frames(self, records: Records) -> Iterator[np.ndarray]:
        """Each (3,H,W). The writer kept records whose image it lost, which shifts all later frames."""
        count = 0
        with (video := self._file(".avi")).opened() as file:
            for count, frame in enumerate(decode(file, str(video)), 1):  # noqa: B007
                yield frame.transpose(2, 0, 1)
        if count != len(records.rows):
            raise UserError(f"{video} has {count} frames for {len(records.rows)} records. Move it away.")


def _files(root: Path) -> Iterator[tuple[str, File]]:
    tasks = [root] if root.name in TASKS else [root / name for name in TASKS if (root / name).is_dir()]
    for path in (path for task in tasks if task.is_dir() for path in visible_files(task)):
        if path.suffix != ".tar":
            if len(path.parents) > 2 and path.parents[2] in tasks:
                yield path.as_posix(), File(path)
            continue
        for member in tar_members(path):
            if len(inner := PurePosixPath(member.name).parts[-2:]) == 2 and not any(p[0] == "." for p in inner):
                yield "/".join([path.parent.name, path.stem, *inner]), File(path, member)


def _listed_splits(root: Path) -> dict[str, str]:
    columns = ("json_path", "video_path")
    splits: dict[str, str] = {}
    for stem, split in SPLITS.items():
        if (path := root / f"{stem}.csv").is_file():
            rows = read_table(path, columns, "").rows
            splits |= {clip_name(cells[column]): split for _, cells in rows for column in columns if column in cells}
    return splits


def _split_by_location(name: str) -> str:
    number = re.search(r"_(\d+)$", name.split("/")[1])
    return "train" if not number or int(number[1]) <= 16 else "validation" if int(number[1]) <= 18 else "test"


def find_clips(root: Path) -> list[Clip]:
    """A tar that was unpacked beside itself counts once."""
    found: dict[str, dict[str, File]] = {}
    for path, file in _files(root):
        if (suffix := PurePosixPath(path).suffix) in (".json", ".avi"):
            found.setdefault(clip_name(path), {}).setdefault(suffix, file)
    listed = _listed_splits(root.parent if root.name in TASKS else root) if found else {}
    return [
        Clip(name, listed.get(name) or _split_by_location(name), found[name]) for name in sorted(found, key=natural)
    ]


def _read(clip: Clip, size: Sequence[int], stale: bool, crop: bool = False) -> Episode:
    records, fit = clip.records(), central_view if crop else shrink
    frames = (torch.tensor(frame) for frame in clip.frames(records))
    small = np.stack([frame if tuple(size) == UNFITTED else fit(frame, size) for frame in frames])
    return Episode(clip.name, small, records.actions(stale), records.poses(), clip.split != "train", split=clip.split)


def _length(clip: Clip) -> int:
    return len(clip.records().rows)


def find(path: Path, frame_size: Sequence[int], stale: bool = False, crop: bool = False) -> Source | None:
    clips = {stamp(*(f.path for f in c.files.values()), member=f"{c.name} {c.split}"): c for c in find_clips(path)}
    readers = {key: partial(_read, clip, frame_size, stale, crop) for key, clip in clips.items()}
    previews = {
        key: Preview({"name": c.name, "held_out": c.split != "train", "split": c.split}, partial(_length, c))
        for key, c in clips.items()
    }
    identity = [str(path), list(frame_size), stale, *["central crop"] * crop]
    size = sum(path.stat().st_size for path in {file.path for clip in clips.values() for file in clip.files.values()})
    return Source("loopnav", identity, readers, previews=previews, compressed=True, file_bytes=size) if clips else None
