"""Telling a picture that stands still from a fixed camera, and both from a camera that moves."""

import itertools

import torch
from torch import Tensor
from torch.nn import functional as F

from stabletrain.geometry.overlay import resized

WIDEST, CELLS = 112, 14  # pixels and coarse cells across a frame
VISIBLE = 0.12  # on pixels in [-1, 1]: 15 grey levels
OUTSTANDING = 4  # times the difference that nine pixels in ten stay under, which noise does not reach
USUALLY, AT_MOST = 0.08, 0.12  # the share of a picture that small things cover. Lamps in a dark room cover more


def _shrunk(frames: Tensor, width: int) -> Tensor:
    width = min(width, frames.shape[3])
    return F.adaptive_avg_pool2d(frames, (max(1, round(frames.shape[2] * width / frames.shape[3])), width))


def _lit_alike(one: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
    """With each colour's mean and spread matched, and both cut to the range that neither has clipped."""
    (spread, mean), (other_spread, other_mean) = (torch.std_mean(x, (2, 3), keepdim=True) for x in (one, other))
    both = torch.stack([one, mean + (other - other_mean) * (spread + 1e-3) / (other_spread + 1e-3)])
    both = both.clamp(both.amin((3, 4), keepdim=True).amax(0), both.amax((3, 4), keepdim=True).amin(0))
    return both[0], both[1]


def differs(one: Tensor, other: Tensor) -> Tensor:
    """(B,): whether frames (B,3,H,W) in [-1, 1] differ by more than noise, grain and flicker.

    Once flicker is undone, a small thing that moves stands out from the noise, and a large one outlasts averaging.
    """
    gaps = torch.sub(*_lit_alike(*_lit_alike(_shrunk(one, WIDEST), _shrunk(other, WIDEST))))  # clipping skews the first
    fine, coarse = (x.abs().amax(dim=1).flatten(1) for x in (gaps, _shrunk(gaps, min(CELLS, gaps.shape[3] // 2))))
    noise = OUTSTANDING * fine.quantile(0.9, dim=1)
    return (fine.amax(dim=1) > noise.clamp(min=VISIBLE)) | (coarse.amax(dim=1) > VISIBLE)


def leaves_first(frames: Tensor) -> bool:
    """Whether most later `frames` agree in differing from the first. Noise and a pixel's trembling do not."""
    first, later = frames[:1, :, 1:-1, 1:-1], frames[1:]
    steadied, least = later[..., 1:-1, 1:-1], later.new_full((len(later), 1, 1, 1), torch.inf)
    for shift in itertools.product((0, -1, 1), repeat=2):
        shifted = later.roll(shift, (2, 3))[..., 1:-1, 1:-1]
        gap = torch.linalg.vector_norm(shifted - first, dim=(1, 2, 3), keepdim=True)
        steadied, least = torch.where(gap < least, shifted, steadied), least.minimum(gap)
    return bool(differs(first, _shrunk(steadied, WIDEST).median(dim=0, keepdim=True).values))


def on_one_background(frames: Tensor, overlay: Tensor | None = None) -> Tensor:
    """(…,N): whether each of N `frames` (…,N,3,H,W) is their median but for small things, as under a fixed camera.

    The squared mean of the differences, over their mean square, is the share of the picture that they cover.
    """
    grey = _shrunk(frames.flatten(0, -4), WIDEST).mean(dim=1)
    fixed = None if overlay is None else resized(overlay, grey.shape[1:]).to(grey.device)
    scene = (grey.flatten(1) if fixed is None or fixed.all() else grey[:, ~fixed]).unflatten(0, frames.shape[:-3])
    gaps = scene - scene.median(dim=-2, keepdim=True).values
    gaps = (gaps - gaps.median(dim=-1, keepdim=True).values).abs()
    covered = gaps.mean(dim=-1).square() / gaps.square().mean(dim=-1).clamp(min=1e-12)
    return (covered <= AT_MOST) & (covered.median(dim=-1, keepdim=True).values <= USUALLY)
