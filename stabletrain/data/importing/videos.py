"""Reading clips from video files, animations, folders of pictures and NumPy arrays."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from PIL import Image, ImageOps

from stabletrain.data.formats.file_lists import natural, reading, visible_files
from stabletrain.data.importing import hdr
from stabletrain.data.importing.pictures import (
    ANIMATIONS,
    PICTURES,
    animation_frames,
    is_animation,
    pictures_in,
    repeats,
)
from stabletrain.data.importing.truncation import missing_bytes
from stabletrain.utils.errors import UserError
from stabletrain.utils.lfs import require_not_lfs_pointer
from stabletrain.utils.pixels import is_enlargement, shrink, size_text

VIDEOS = {
    *(".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".f4v", ".mkv", ".webm", ".avi", ".divx", ".flv", ".wmv", ".asf"),
    *(".mpg", ".mpeg", ".m2v", ".vob", ".ts", ".mts", ".m2ts", ".ogv", ".mxf", ".dv", ".nut", ".ivf", ".y4m"),
    *(".h264", ".264", ".h265", ".hevc", ".mjpeg", ".mjpg", ".gif", ".apng", ".npy"),
}
MAX_SIDE = 4096

Timed = tuple[float | None, np.ndarray]


def find_clips(folder: Path, arrays: bool = True) -> list[Path]:
    """Video files, animations and folders of pictures, at any depth. Pictures beside videos are thumbnails."""
    files = visible_files(folder)
    suffixes = VIDEOS if arrays else VIDEOS - {".npy"}
    videos = [path for path in files if path.suffix.lower() in suffixes or is_animation(path)]
    albums = {path.parent for path in files if path.suffix.lower() in PICTURES}
    holders = {parent for path in [*videos, *albums] for parent in path.parents}
    return sorted([*videos, *(albums - holders)], key=natural)


def _within_limit(path: object, height: int, width: int) -> None:
    if max(height, width) > MAX_SIDE:
        raise UserError(f"{path} is {size_text((height, width))}, over the limit of {MAX_SIDE} a side. Shrink it.")


def _pixels(image: Image.Image, path: Path) -> np.ndarray:
    _within_limit(path, image.height, image.width)
    if image.mode.startswith(("I", "F")):  # converting would clip it to white
        raise UserError(f"{path} has more than 8 bits a channel. Save it with 8.")
    return np.asarray(ImageOps.exif_transpose(image).convert("RGB"))


def _pictures(folder: Path) -> Iterator[np.ndarray]:
    for path in pictures_in(folder)[0]:
        require_not_lfs_pointer(path)
        with Image.open(path) as image:
            yield _pixels(image, path)


def _is_animation(path: Path) -> bool:
    return path.suffix.lower() in ANIMATIONS and not path.is_dir()


def durations(path: Path) -> np.ndarray | None:
    """The milliseconds of each stored frame of an animation. None for another clip."""
    with reading(path):
        return np.array([lasting for lasting, _ in animation_frames(path)], float) if _is_animation(path) else None


def _array(path: Path) -> Iterator[np.ndarray]:
    array = np.load(path, mmap_mode="r", allow_pickle=False)
    if array.dtype != np.uint8 or array.ndim != 4 or 3 not in (array.shape[1], array.shape[3]):
        raise UserError(f"{path} holds {array.dtype} {array.shape}. Save uint8, as (T,H,W,3) or (T,3,H,W).")
    frames = array if array.shape[3] == 3 else array.transpose(0, 2, 3, 1)
    _within_limit(path, *frames.shape[1:3])
    yield from frames


@contextmanager
def _opened(file: IO[bytes], path: object) -> Iterator[Any]:
    import av

    if missing := missing_bytes(file):
        raise UserError(
            f"{path} cannot be read: it is truncated, and lacks at least {missing:,} bytes. Copy or write it again."
        )
    # As a file object, and with no protocol allowed: a playlist under a video's name can then open nothing.
    with av.open(file, "r", options={"protocol_whitelist": "none"}) as container:
        if not container.streams.video:
            raise UserError(f"{path} holds no video. Write it again, or move it away.")
        _within_limit(path, container.streams.video[0].height, container.streams.video[0].width)
        yield container


def _upright(frame: Any, path: object, tone_map: bool) -> np.ndarray:
    """As a player shows it. Phones store the sensor's picture, and a matrix that turns or mirrors it."""
    if (curve := hdr.CURVES.get(frame.color_trc)) and not tone_map:
        raise UserError(
            f"{path} is HDR ({curve}), and would look washed out. Import it with tone_map=true, or convert it to SDR."
        )
    pixels = hdr.tone_mapped(frame) if curve else frame.to_ndarray(format="rgb24")
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return pixels
    a, b, _, c, d = np.sign(np.frombuffer(bytes(matrix), np.int32)[:5])  # (x, y) is shown at (ax + cy, bx + dy)
    if b == c == 0:
        return np.ascontiguousarray(pixels[:: d or 1, :: a or 1])
    if a == d == 0:
        return np.ascontiguousarray(pixels.swapaxes(0, 1)[:: b or 1, :: c or 1])
    raise UserError(f"{path} is tagged with a rotation that is no quarter turn. Encode it again, upright.")


def _decode_timed(file: IO[bytes], path: object, tone_map: bool = False) -> Iterator[Timed]:
    with _opened(file, path) as container:
        stream, stored, shown = container.streams.video[0], [], []
        for packet in container.demux(stream):
            if packet.size and not packet.is_discard:  # an edit list discards what was trimmed off
                stored.append(packet.pts)
            for frame in packet.decode():
                shown.append(frame.pts)
                yield frame.time, _upright(frame, path, tone_map)
        if "mp4" in container.format.name and shown and None not in (*stored, shown[0]):  # there, a packet is a frame
            expected = sum(time >= shown[0] for time in stored)
            if len(shown) < expected:
                raise UserError(
                    f"{path} is damaged: only {len(shown)} of its {expected} frames can be decoded. Write it again."
                )


def decode(file: IO[bytes], path: object) -> Iterator[np.ndarray]:
    """A video's frames, (H,W,3). `path` names it in errors."""
    return (frame for _, frame in _decode_timed(file, path))


def decode_picture(file: IO[bytes], path: Path) -> np.ndarray:
    """(3,H,W), of a picture that lies inside the file `path`."""
    with Image.open(file) as image:
        return _pixels(image, path).transpose(2, 0, 1)


def frames_at(path: Path, times: np.ndarray, tolerance: float) -> Iterator[np.ndarray]:
    """The frames (3,H,W) that a video shows at these rising seconds. What lies far before them is not decoded."""
    with reading(path), path.open("rb") as file, _opened(file, path) as container:
        stream = container.streams.video[0]
        container.seek(max(0, int((times[0] - tolerance) / stream.time_base)), stream=stream)
        frames = container.decode(stream)
        for time in times:
            frame = next((frame for frame in frames if frame.time >= time - tolerance), None)
            if frame is None or frame.time > time + tolerance:
                raise UserError(f"{path} has no frame at {time:.3f} s. Copy it again.")
            yield _upright(frame, path, False).transpose(2, 0, 1)


def _timed(path: Path, tone_map: bool) -> Iterator[Timed]:
    if path.is_dir() or path.suffix.lower() == ".npy":
        yield from ((None, frame) for frame in (_pictures if path.is_dir() else _array)(path))
    elif _is_animation(path):
        time = 0.0
        for lasting, image in animation_frames(path):
            yield time / 1000, _pixels(image, path)
            time += lasting
    else:
        with path.open("rb") as file:
            yield from _decode_timed(file, path, tone_map)


def read_timed_frames(path: Path, tone_map: bool = False) -> Iterator[Timed]:
    """Each stored frame in turn, (3,H,W) uint8 RGB, after the second at which a video or an animation shows it."""
    first = None
    with reading(path):
        for number, (time, frame) in enumerate(_timed(path, tone_map)):
            first = first or frame.shape[:2]
            if frame.shape[:2] != first:
                raise UserError(
                    f"{path} changes size at frame {number}, from {size_text(first)} to "
                    f"{size_text(frame.shape[:2])}. Keep one size."
                )
            yield time, frame.transpose(2, 0, 1)


def read_frames(path: Path) -> Iterator[np.ndarray]:
    """Each frame in turn, (3,H,W) uint8 RGB. One that an animation holds comes as often as it is shown."""
    lasting = durations(path)
    counts = repeat(1) if lasting is None else repeats(lasting)[0]
    for (_, frame), count in zip(read_timed_frames(path), counts, strict=False):
        yield from repeat(frame, count)


def outline(path: Path) -> tuple[int, float | None, tuple[int, int]]:
    """Without decoding, so only roughly: a clip's number of frames, its seconds, and its frames' size."""
    with reading(path):
        if path.is_dir():
            return len(pictures_in(path)[0]), None, next(_pictures(path)).shape[:2]
        if (lasting := durations(path)) is not None:
            return repeats(lasting)[0].sum(), lasting.sum() / 1000, next(_timed(path, False))[1].shape[:2]
        with path.open("rb") as file, _opened(file, path) as container:
            stream = container.streams.video[0]
            count, ticks = stream.frames, stream.duration or 0
            if "mp4" not in container.format.name or not count:  # other headers count nothing, or wrongly
                each = [packet.duration or 0 for packet in container.demux(stream) if packet.size]
                count, ticks = len(each), sum(each)
            return count, float(ticks * stream.time_base) or None, (stream.height, stream.width)


def fitted(frames: Iterable[np.ndarray], size: Sequence[int]) -> np.ndarray:
    """(T,3,H,W), shrunk to `size` if they are a whole multiple of it."""
    each = (torch.tensor(frame) for frame in frames)
    return np.array([(shrink(f, size) if is_enlargement(f.shape[1:], size) else f).numpy() for f in each], np.uint8)
