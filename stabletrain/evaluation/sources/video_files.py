"""Finding, checking and reading the videos that another program has generated."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stabletrain.config.evaluation import MAX_STEPS
from stabletrain.data.formats.file_lists import visible_files
from stabletrain.data.importing.videos import PICTURES, find_clips, read_frames
from stabletrain.evaluation.paired import thumbnail
from stabletrain.evaluation.record import Origin
from stabletrain.geometry.overlay import Box
from stabletrain.utils.errors import Problems, UserError
from stabletrain.utils.files import digest
from stabletrain.utils.pixels import size_text

NAMED_AT_MOST = 20
NOTES = {".txt", ".md", ".json", ".jsonl", ".csv", ".tsv", ".yaml", ".yml", ".toml", ".log", ".html", ".db", ".ini"}
WHOLE: Box = (slice(None), slice(None))


@dataclass(frozen=True)
class Video:
    """What is scored of a file or a folder of frames: the pixels in `box`, after `skipped` frames."""

    path: Path
    box: Box = WHOLE
    skipped: int = 0

    def frames(self) -> Iterator[np.ndarray]:
        return (frame[:, *self.box] for frame in islice(read_frames(self.path), self.skipped, None))

    def first(self) -> Tensor:
        return torch.tensor(next(self.frames()))

    def read(self) -> Tensor:
        return torch.from_numpy(np.stack(list(self.frames())))


Videos = Mapping[str, Video]
"""By name."""


def _refuse(found: Sequence[str]) -> None:
    if found:
        more = len(found) - NAMED_AT_MOST
        raise UserError(*found[:NAMED_AT_MOST], *([f"{more} more cannot be scored either."] if more > 0 else []))


def videos_in(folder: Path) -> dict[str, Video]:
    """By name. Only notes, and pictures that bear a video's name, are passed over."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Give one that holds a video, or a folder of frames, for each loop.")
    found = find_clips(folder)
    read, named = set(found), {path.with_suffix("") for path in found}
    _refuse(
        [
            f"{path} is a single picture among videos. Give each loop's frames a folder of their own, or move it away."
            if path.suffix.lower() in PICTURES
            else f"{path} is of no kind that can be scored. Save it as an MP4 or a .npy file, or move it away."
            for path in visible_files(folder)
            if path not in read and path.suffix.lower() not in NOTES
            if not (path.suffix.lower() in PICTURES and (path.parent in read or path.with_suffix("") in named))
        ]
    )
    clips: dict[str, Video] = {}
    for path in found:
        name = (path if path.is_dir() else path.with_suffix("")).relative_to(folder).as_posix()
        if (other := clips.setdefault(name, Video(path)).path) != path:
            raise UserError(f"{other} and {path} are one loop twice. Move one of them away.")
    if not clips:
        raise UserError(f"{folder} holds no videos, .npy files or folders of frames. Check the path.")
    return clips


def common_shape(videos: Iterable[Video]) -> tuple[int, ...]:
    """Frames, height and width. Every clip is read once here, so that none fails halfway through the scoring."""
    problems, shapes = Problems(), {}
    for video in videos:
        with problems.noted():
            path, sizes = video.path, [frame.shape[1:] for frame in islice(video.frames(), MAX_STEPS + 2)]
            if len(sizes) < 3:
                raise UserError(f"{path} is too short: it has {len(sizes)} frame(s), and a loop has at least 3.")
            if len(sizes) > MAX_STEPS + 1:
                raise UserError(f"{path} is over the limit of {MAX_STEPS + 1} frames. Give one loop in each video.")
            shapes[path] = (len(sizes), *sizes[0])
    usual = max(counts := Counter(shapes.values()), key=counts.__getitem__, default=())
    problems.found += [
        f"{path} has {shape[0]} frames of {size_text(shape[1:])}, but most have {usual[0]} of {size_text(usual[1:])}. "
        "Make the loops alike, or move it away."
        for path, shape in shapes.items()
        if shape != usual
    ]
    _refuse(problems.found)
    return usual


def describe_videos(clips: Videos, size: Sequence[int]) -> dict[str, Any]:
    """Their part of the protocol."""
    return {"episodes": len(clips), "starts": digest(list(clips)), "resolution": size}


def origin_of(name: str, first: Tensor) -> Origin:
    return {"episode": name.rpartition("/")[0] or name, "position": name, "thumbnail": thumbnail(first)}
