"""Which pixels of a recorded clip show something that was seen before, and which something that never was.

A clip is C given frames and then k to predict. Only the recording decides, and never the scored model.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from stabletrain.data.recording.doom import FOCAL, SCREEN_ASPECT
from stabletrain.data.recording.simulator import Survey
from stabletrain.evaluation.measures.checks import TRACKED
from stabletrain.geometry.alignment import WIDTH, align_steps, warp
from stabletrain.geometry.overlay import resized
from stabletrain.utils.pixels import shrink, to_float

BY_DEPTH, BY_ALIGNMENT = "true poses and depth", "aligned recorded frames"
DEPTH_SHARE, DEPTH_UNITS = 0.1, 10  # two depths that differ by less than both together are one surface
MARGIN = 1.5  # pixels; chained homographies drift, so a point this near a frame may have been in it
SAME_COLOUR = 0.08  # on blurred pixels in [-1, 1]
Sightings = Callable[[int], tuple[Tensor, Tensor]]
"""For frame t, two (t,H,W) bool: each earlier frame surely shows the pixel's point, and it may show it."""


@dataclass
class Regions:
    """Both are (k,H,W) bool. Pixels that have stayed in view, and doubtful ones, are in neither."""

    seen: Tensor
    """Shown by a given frame, and out of view since then for longer than a short context can bridge."""
    unseen: Tensor
    """Shown by no given frame."""


def classify(sightings: Sightings, given: int, count: int, window: int, ignored: Tensor) -> Regions:
    """For the frames from `given` to `count`. `ignored` (k,H,W) is the overlay, and whatever moves by itself."""
    seen, unseen = [], []
    for t in range(given, count):
        surely, maybe = sightings(t)
        away = forgotten = torch.zeros(maybe.shape[1:], dtype=torch.long)  # frames out of view: now, and at most
        for s in range(t):
            away = torch.where(maybe[s], 0, away + 1)
            forgotten = torch.maximum(forgotten, away) * ~(maybe[s] & (s < given))
        seen.append(surely[:given].any(dim=0) & (forgotten >= window))
        unseen.append(~maybe[:given].any(dim=0))
    return Regions(torch.stack(seen) & ~ignored, torch.stack(unseen) & ~ignored)


def by_depth(survey: Survey) -> Sightings:
    """From Doom's true poses and depths. The engine looks up and down by shifting the picture, not by turning it."""
    poses, depths = (torch.tensor(values, dtype=torch.float32) for values in (survey.poses, survey.depths))
    height, width = depths.shape[1:]
    right = ((2 * torch.arange(width) + 1) / width - 1) / FOCAL[0]
    down = ((2 * torch.arange(height)[:, None] + 1) / height - 1) * SCREEN_ASPECT / FOCAL[1]
    x, y, z, yaw, pitch = poses.T[..., None, None]
    sin, cos, tilt = yaw.deg2rad().sin(), yaw.deg2rad().cos(), pitch.deg2rad().tan()
    # At a depth edge, a point may land on either side of it.
    nearest, farthest = (sign * F.max_pool2d(sign * depths[:, None], 3, 1, 1) for sign in (-1, 1))
    surfaces = torch.cat([depths[:, None], nearest, farthest], dim=1)

    def sightings(t: int) -> tuple[Tensor, Tensor]:
        dx = x[t] + depths[t] * (cos[t] + right * sin[t]) - x[:t]
        dy = y[t] + depths[t] * (sin[t] - right * cos[t]) - y[:t]
        drop = depths[t] * (down + tilt[t]) - z[t] + z[:t]
        ahead = (dx * cos[:t] + dy * sin[:t]).clamp(min=1e-3)
        across = (dx * sin[:t] - dy * cos[:t]) / ahead * FOCAL[0]
        grid = torch.stack([across, (drop / ahead - tilt[:t]) * FOCAL[1] / SCREEN_ASPECT], dim=-1)
        there, near, far = F.grid_sample(surfaces[:t], grid, "nearest", "border", align_corners=False).unbind(1)
        inside, slack = (grid.abs() <= 1).all(dim=-1), DEPTH_SHARE * ahead + DEPTH_UNITS
        return inside & ((there - ahead).abs() <= slack), inside & (ahead <= far + slack) & (ahead >= near - slack)

    return sightings


def by_alignment(frames: Tensor, overlay: Tensor | None, expected: Tensor | None = None) -> Sightings:
    """From the homographies between the recorded `frames` (T,3,H,W), chained.

    A step that cannot be aligned takes its `expected` one (T-1,3,3), from its action; without those, it counts as no
    motion. A homography knows nothing of what hides what, so a point is surely shown only where the colours agree.
    """
    width = min(WIDTH, frames.shape[3])
    pixels = to_float(shrink(frames, [max(1, round(frames.shape[2] * width / frames.shape[3])), width]))
    found = align_steps(pixels[1:], pixels[:-1], overlay=overlay)
    lost = torch.eye(3) if expected is None else expected
    backwards = torch.where((found.match >= TRACKED)[:, None, None], found.homography, lost)
    blurred = F.avg_pool2d(pixels, 3, 1, 1, count_include_pad=False)
    with_margin = torch.tensor([*(side / (side + 2 * MARGIN) for side in pixels.shape[:1:-1]), 1]).diag()

    def sightings(t: int) -> tuple[Tensor, Tensor]:
        chain = [backwards[t - 1]]
        for step in backwards[: t - 1].flip(0):
            chain.append(F.normalize(step @ chain[-1], dim=(0, 1)))  # type: ignore[arg-type]
        homographies = torch.stack(chain[::-1])
        there, inside = warp(blurred[:t], homographies)
        nearly_inside = warp(blurred[:t, :1], with_margin @ homographies)[1]
        return inside & ((there - blurred[t]).abs().amax(dim=1) <= SAME_COLOUR), nearly_inside

    return sightings


def regions_by_depth(survey: Survey, given: int, window: int, overlay: Tensor | None) -> Regions:
    ignored = torch.from_numpy(survey.creatures[given:]) | (False if overlay is None else overlay)
    return classify(by_depth(survey), given, len(survey.poses), window, ignored)


def regions_by_alignment(
    frames: np.ndarray, given: int, window: int, overlay: Tensor | None, expected: Tensor | None = None
) -> Regions:
    sightings = by_alignment(torch.tensor(frames), overlay, expected)
    size = sightings(1)[0].shape[1:]
    ignored = torch.zeros(size, dtype=torch.bool) if overlay is None else resized(overlay, size)
    return classify(sightings, given, len(frames), window, ignored)
