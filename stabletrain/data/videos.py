"""Reading clips from video files, folders of pictures and NumPy arrays."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
import torch
from PIL import Image

from stabletrain.data.naming import natural, visible_files
from stabletrain.errors import UserError, summary
from stabletrain.pixels import is_enlargement, shrink, size_text

VIDEOS = {".mp4", ".avi", ".mov", ".mkv", ".webm", ".gif", ".npy"}
PICTURES = {".png", ".jpg", ".jpeg", ".bmp", ".webp"}
MAX_SIDE = 4096


def find_clips(folder: Path, arrays: bool = True) -> list[Path]:
    """Video files and folders of pictures, at any depth. Pictures beside videos are taken for thumbnails."""
    files = visible_files(folder)
    videos = [path for path in files if path.suffix.lower() in VIDEOS - (set() if arrays else {".npy"})]
    albums = {path.parent for path in files if path.suffix.lower() in PICTURES}
    holders = {parent for path in [*videos, *albums] for parent in path.parents}
    return sorted([*videos, *(albums - holders)], key=natural)


def _within_limit(path: object, height: int, width: int) -> None:
    if max(height, width) > MAX_SIDE:
        raise UserError(f"{path} is {size_text((height, width))}, over the limit of {MAX_SIDE} a side. Shrink it.")


def _pictures(folder: Path) -> Iterator[np.ndarray]:
    for path in visible_files(folder):
        if path.suffix.lower() in PICTURES:
            with Image.open(path) as image:
                _within_limit(path, image.height, image.width)
                if image.mode.startswith(("I", "F")):  # converting would clip it to white
                    raise UserError(f"{path} has more than 8 bits a channel. Save it with 8.")
                yield np.asarray(image.convert("RGB"))


def _array(path: Path) -> Iterator[np.ndarray]:
    array = np.load(path, mmap_mode="r", allow_pickle=False)
    if array.dtype != np.uint8 or array.ndim != 4 or 3 not in (array.shape[1], array.shape[3]):
        raise UserError(f"{path} holds {array.dtype} {array.shape}. Save uint8, as (T,H,W,3) or (T,3,H,W).")
    frames = array if array.shape[3] == 3 else array.transpose(0, 2, 3, 1)
    _within_limit(path, *frames.shape[1:3])
    yield from frames


def decode(file: IO[bytes], path: object) -> Iterator[np.ndarray]:
    """A video's frames, (H,W,3). `path` names it in errors."""
    import av

    # As a file object, and with no protocol allowed: a playlist under a video's name can then open nothing.
    with av.open(file, "r", options={"protocol_whitelist": "none"}) as container:
        stream = container.streams.video[0]
        _within_limit(path, stream.height, stream.width)
        count = 0
        for frame in container.decode(stream):
            count += 1
            yield frame.to_ndarray(format="rgb24")
        if count < stream.frames:
            raise UserError(f"{path} is truncated: it holds {count} of its {stream.frames} frames. Write it again.")


def _video(path: Path) -> Iterator[np.ndarray]:
    with path.open("rb") as file:
        yield from decode(file, path)


def read_frames(path: Path) -> Iterator[np.ndarray]:
    """Each frame in turn, (3,H,W) uint8 RGB."""
    reader = _pictures if path.is_dir() else _array if path.suffix.lower() == ".npy" else _video
    first = None
    try:
        for number, frame in enumerate(reader(path)):
            first = first or frame.shape[:2]
            if frame.shape[:2] != first:
                raise UserError(
                    f"{path} changes size at frame {number}, from {size_text(first)} to "
                    f"{size_text(frame.shape[:2])}. Keep one size."
                )
            yield frame.transpose(2, 0, 1)
    except UserError:
        raise
    except Exception as error:  # each decoder raises its own types
        raise UserError(f"{path} cannot be read: {summary(error)}. Write it again, or move it away.") from error


def fitted(frames: Iterable[np.ndarray], size: Sequence[int]) -> np.ndarray:
    """(T,3,H,W), shrunk to `size` if they are a whole multiple of it."""
    each = (torch.tensor(frame) for frame in frames)
    return np.array([(shrink(f, size) if is_enlargement(f.shape[1:], size) else f).numpy() for f in each], np.uint8)
