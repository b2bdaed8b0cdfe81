"""Instance masks, and their files: one `.npz` for a clip, with a row for each instance."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from scipy import ndimage

from stabletrain.data.formats.file_lists import reading
from stabletrain.utils.files import replacing

Masks = list[tuple[str, np.ndarray]]
"""One frame's instances: a category, and (H,W) bool."""
SPECK = 0.002  # of a frame
MAX_BYTES = 4 << 30  # unpacked


def instances(category: str, pixels: np.ndarray) -> Masks:
    """The connected parts of a category, without specks, which would inflate the count."""
    parts, _ = ndimage.label(pixels)
    sizes = np.bincount(parts.ravel())
    return [(category, parts == part) for part in np.flatnonzero(sizes >= SPECK * pixels.size) if part]


def write_masks(path: Path, frames: Mapping[int, Masks], segmenter: str) -> None:
    rows = [(frame, *instance) for frame, masks in frames.items() for instance in masks]
    frame, category, mask = (np.array([row[column] for row in rows]) for column in range(3))
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez_compressed(file, frame=frame, category=category, mask=mask, segmenter=segmenter)


def read_masks(path: Path) -> tuple[dict[int, Masks], str]:
    """By frame, and what made them."""
    with reading(path, "cannot be read as masks", "It must hold frame, category, mask and segmenter"):
        with np.load(path, allow_pickle=False) as file:
            if sum(entry.file_size for entry in file.zip.infolist()) > MAX_BYTES:
                raise ValueError("it unpacks to over 4 GiB; keep only the frames that SGCS takes")
            frame, category, mask, segmenter = (file[key] for key in ("frame", "category", "mask", "segmenter"))
        frames: dict[int, Masks] = {}
        for number, name, pixels in zip(frame, category, mask, strict=True):
            if pixels.ndim != 2:
                raise ValueError("mask is not (K,H,W)")
            frames.setdefault(int(number), []).append((str(name).strip().lower(), pixels != 0))
    return frames, str(segmenter)
