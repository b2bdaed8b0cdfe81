"""Finding the pixels that are fixed to the screen, such as a HUD, a weapon, a crosshair and letterbox bars."""

import torch
from torch import Tensor
from torch.nn import functional as F

from stabletrain.utils.pixels import to_float

FEWEST_FRAMES = 12
MOST_FRAMES = 256
AGREEING = 0.9  # the share of frames that must show the same at a fixed pixel
SAME, EDGE = 0.01, 0.06  # on pixels in [-1, 1]: a difference that is rounding, and one that is an edge
MOST = 0.4  # if more of the picture than this stays, it is the camera that stands still
SMALLEST = 0.15  # of a frame; a smaller picture between bars is a thing that moves on a plain background
Box = tuple[slice, slice]


def _between(bars: Tensor) -> slice:
    lines = (~bars).nonzero()[:, 0].tolist() or [0, len(bars) - 1]
    return slice(lines[0], lines[-1] + 1)


def picture_box(frames: Tensor) -> Box:
    """The rows and columns of `frames` (N,3,H,W) between their bars: lines at the edges that are always one colour."""
    pixels = to_float(frames)
    rows, columns = (
        _between((lines - lines.median(dim=2, keepdim=True).values).abs().mean((0, 2)) <= SAME)
        for lines in (pixels.permute(1, axis, 0, 5 - axis).flatten(2) for axis in (2, 3))
    )
    is_large = pixels[0, 0, rows, columns].numel() >= SMALLEST * pixels[0, 0].numel()
    return (rows, columns) if is_large else (slice(0, frames.shape[2]), slice(0, frames.shape[3]))


def find_overlay(frames: Tensor) -> Tensor | None:
    """(H,W) bool from many unlike views (N,3,H,W), or None if nothing is fixed to the screen.

    A fixed pixel keeps its colour or, where the scene shows through it, keeps an edge with its neighbour. Only
    upright edges count, since a level camera always has its horizon in one place.
    """
    pixels = to_float(frames[..., *(box := picture_box(frames))])
    same = ((pixels - pixels.median(dim=0).values).abs() <= SAME).all(dim=1).float().mean(dim=0) >= AGREEING
    steps = pixels.diff(dim=3)
    usual = steps.median(dim=0).values
    edge = ((usual.abs() >= EDGE) & ((steps * usual > 0).float().mean(dim=0) >= AGREEING)).any(dim=0)
    fixed = same | F.pad(edge, (1, 0)) | F.pad(edge, (0, 1))
    overlay = fixed.new_ones(frames.shape[2:])
    overlay[box] = fixed & (len(frames) >= FEWEST_FRAMES)  # a few frames show only the bars for sure
    return overlay if overlay.any() and fixed.float().mean() <= MOST else None


def resized(overlay: Tensor, size: tuple[int, ...] | torch.Size, margin: int = 0) -> Tensor:
    """The pixels of a frame of `size` that touch the overlay, or lie within `margin` pixels of one that does."""
    covered = F.adaptive_max_pool2d(overlay[None].float(), tuple(size))
    return F.max_pool2d(covered, 2 * margin + 1, 1, margin)[0] > 0
