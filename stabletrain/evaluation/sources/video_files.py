"""Finding, checking and reading the videos that another program has generated."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, repeat
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageSequence
from torch import Tensor

from stabletrain.config.evaluation import MAX_STEPS
from stabletrain.data.formats.file_lists import natural, visible_files
from stabletrain.data.importing.videos import MAX_SIDE, PICTURES, VIDEOS, read_frames
from stabletrain.evaluation.paired import thumbnail
from stabletrain.evaluation.record import Origin
from stabletrain.geometry.overlay import Box
from stabletrain.utils.errors import Problems, UserError, summary
from stabletrain.utils.pixels import size_text

NAMED_AT_MOST = 20
ANIMATIONS = {".gif", ".webp", ".png", ".apng"}
NOTES = {".txt", ".md", ".json", ".jsonl", ".csv", ".tsv", ".yaml", ".yml", ".toml", ".log", ".html", ".db", ".ini"}
WHOLE: Box = (slice(None), slice(None))


def _pictures_in(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            if max(image.size) > MAX_SIDE:
                raise UserError(f"{path} is over the limit of {MAX_SIDE} pixels a side. Shrink it.")
            yield from ImageSequence.Iterator(image)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise UserError(f"{path} cannot be read: {summary(error)}. Write it again, or move it away.") from error


def _is_animated(path: Path) -> bool:
    return path.suffix.lower() in ANIMATIONS and len(list(islice(_pictures_in(path), 2))) > 1


def _animation(path: Path) -> Iterator[np.ndarray]:
    """Writers merge equal frames into one that lasts longer, so that is repeated. Times are rounded, by up to half."""
    times = np.array([picture.copy().info.get("duration") or 0 for picture in _pictures_in(path)])
    step = times[times <= 1.5 * times.min()].mean()
    for picture, time in zip(_pictures_in(path), times, strict=True):
        yield from repeat(np.asarray(picture.convert("RGB")).transpose(2, 0, 1), round(time / step) if step else 1)


@dataclass(frozen=True)
class Video:
    """What is scored of a file or a folder of frames: the pixels in `box`, after `skipped` frames."""

    path: Path
    box: Box = WHOLE
    skipped: int = 0

    def frames(self) -> Iterator[np.ndarray]:
        is_animation = self.path.suffix.lower() in ANIMATIONS and self.path.is_file()
        every = (_animation if is_animation else read_frames)(self.path)
        return (frame[:, *self.box] for frame in islice(every, self.skipped, None))

    def first(self) -> Tensor:
        return torch.tensor(next(self.frames()))

    def read(self) -> Tensor:
        return torch.from_numpy(np.stack(list(self.frames())))


def _refuse(found: Sequence[str]) -> None:
    if found:
        more = len(found) - NAMED_AT_MOST
        raise UserError(*found[:NAMED_AT_MOST], *([f"{more} more cannot be scored either."] if more > 0 else []))


def videos_in(folder: Path) -> dict[str, Video]:
    """By name. Only notes, and pictures that bear a video's name, are passed over."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Give one that holds a video, or a folder of frames, for each loop.")
    files = [path for path in visible_files(folder) if path.suffix.lower() not in NOTES]
    videos = {path for path in files if path.suffix.lower() in VIDEOS or _is_animated(path)}
    pictures = {path for path in files if path.suffix.lower() in PICTURES} - videos
    albums = {path.parent for path in pictures}
    albums -= {parent for path in videos | albums for parent in path.parents}
    named = {path.with_suffix("") for path in videos} | albums
    read = videos | {path for path in pictures if path.parent in albums or path.with_suffix("") in named}
    _refuse(
        [
            f"{path} is a single picture among videos. Give each loop's frames a folder of their own, or move it away."
            if path in pictures
            else f"{path} is of no kind that can be scored. Save it as an MP4 or a .npy file, or move it away."
            for path in files
            if path not in read
        ]
    )
    clips: dict[str, Video] = {}
    for path in sorted(videos | albums, key=natural):
        name = (path if path in albums else path.with_suffix("")).relative_to(folder).as_posix()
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


def origin_of(name: str, first: Tensor) -> Origin:
    return {"episode": name.rpartition("/")[0] or name, "position": name, "thumbnail": thumbnail(first)}
