"""Finding the homography between two views. It is exact for a turn, and follows the main wall in a walk.

Points are (x, y, 1), with x from -1 at the left edge to 1 at the right, and y downwards in the same unit.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from stabletrain.geometry.overlay import resized
from stabletrain.geometry.stillness import on_one_background
from stabletrain.utils.devices import constant, kept_per_device, send

WIDTH = 56  # wider frames are shrunk to this, so that a match means the same at any resolution
FAINT = 0.004  # on pixels in [-1, 1]: contrast below this is rounding, and matches nothing
_SEARCHED = 1_000_000  # warped pixels held at a time on a CPU; a GPU takes 64 times as many


@dataclass
class Alignment:
    homography: Tensor
    """(B,3,3): takes a point of the first view to where the second shows it."""
    match: Tensor
    """(B,): the correlation of the two views' upright edges, once aligned."""
    overlap: Tensor
    """(B,): the share of the first view that the second shows."""
    unmoved_match: Tensor
    """(B,): `match`, with the views left as they are."""


def points(size: Sequence[int], device: torch.device | str = "cpu") -> Tensor:
    """The pixel centres of a frame, (H·W, 3)."""
    y, x = ((2 * torch.arange(side, device=device) + 1 - side) / size[1] for side in size)
    y, x = torch.meshgrid(y, x, indexing="ij")
    return torch.stack([x, y, torch.ones_like(x)], dim=-1).flatten(0, 1)


def _grid(homography: Tensor, size: Sequence[int]) -> tuple[Tensor, Tensor]:
    moved = points(size, homography.device) @ homography.mT
    grid = moved[..., :2] / moved[..., 2:].clamp(min=1e-4) * constant((1, size[1] / size[0]), moved.device)
    inside = (grid.abs() <= 1).all(dim=-1) & (moved[..., 2] > 0)
    return grid.unflatten(1, tuple(size)), inside.unflatten(1, tuple(size))


def warp(second: Tensor, homography: Tensor, mode: str = "bilinear") -> tuple[Tensor, Tensor]:
    """`second` (B,C,H,W) as the first view sees it, and where it has anything to show, (B,H,W)."""
    grid, inside = _grid(homography, second.shape[2:])
    return F.grid_sample(second, grid, mode, "border", align_corners=False), inside


def _grey(frames: Tensor, width: int) -> Tensor:
    size = [max(4, round(frames.shape[2] * width / frames.shape[3])), width]
    return F.interpolate(frames.mean(dim=1, keepdim=True), size, mode="bilinear", antialias=True)


def _soften(grey: Tensor) -> Tensor:
    kernel = constant((0.25, 0.5, 0.25), grey.device).to(grey)
    return F.conv2d(F.pad(grey, (1, 1, 1, 1), mode="replicate"), kernel.outer(kernel)[None, None])


def _correlation(x: Tensor, y: Tensor, inside: Tensor) -> Tensor:
    """Of steps along rows only: any two views of a level camera share their floor, ceiling and horizon."""
    both = (inside[..., 1:] & inside[..., :-1]).float()
    x, y = x.diff(dim=-1) * both, y.diff(dim=-1) * both
    floor = FAINT**2 * both.sum((-2, -1)) + 1e-9
    return (x * y).sum((-2, -1)) / ((x.square().sum((-2, -1)) + floor) * (y.square().sum((-2, -1)) + floor)).sqrt()


@kept_per_device
def _guesses(size: tuple[int, ...], wide: bool, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Camera turns, each with a step forward or back, (C,3,3); and for every other pixel of the first view, in
    both directions, which pixel of the second a guess pairs it with, and whether that exists, (C,P)."""
    focals, reach = ((0.6, 0.75, 1.0, 1.5), 24) if wide else ((0.85,), 10)
    tried = list(itertools.product(focals, range(-reach, reach + 1), range(-2, 3), (1, 0.88, 1.14)))
    turns = [[[0, 0, 0.05 * x], [0, 0, 0.07 * y], [-0.05 * x / f**2, -0.07 * y / f**2, 0]] for f, x, y, _ in tried]
    guesses = torch.tensor([[[zoom], [zoom], [1]] for *_, zoom in tried]) * torch.tensor(turns).matrix_exp()
    grid, inside = (part[:, ::2, ::2].flatten(1, 2) for part in _grid(guesses, size))
    column, row = ((grid.clamp(-1, 0.9999) + 1) / 2 * torch.tensor(size[::-1])).long().unbind(-1)
    return send(guesses, device), send(row * size[1] + column, device), send(inside.float(), device)


def _scene(overlay: Tensor | None, view: Tensor) -> Tensor | None:
    """1 where `view` (B,1,H,W) shows the scene, and 0 at the overlay and beside it, where slopes see it too."""
    return None if overlay is None else (~resized(overlay, view.shape[2:], 1)).to(view).expand_as(view)


def _both_show_scene(scene: Tensor | None, homography: Tensor) -> Tensor | bool:
    return True if scene is None else (scene[:, 0] > 0) & (warp(scene, homography)[0][:, 0] > 0.9)


def _search(first: Tensor, second: Tensor, wide: bool, overlay: Tensor | None) -> Tensor:
    """The guess under which the upright edges correlate best."""
    guesses, partner, inside = _guesses(tuple(first.shape[2:]), wide, first.device)
    scene = _scene(overlay, first)
    first, second = (torch.gradient(view[:, 0], dim=2)[0] for view in (first, second))
    if scene is not None:
        inside = inside * scene[0, 0, ::2, ::2].flatten() * scene[0].flatten()[partner]
    weight, best = inside.mean(dim=1).sqrt(), []  # a small overlap matches by chance more easily
    rows = math.ceil(_SEARCHED * (1 if inside.is_cpu else 64) / inside.numel())
    for x, y in zip(first[:, ::2, ::2].flatten(1).split(rows), second.flatten(1).split(rows), strict=True):
        tried = y.index_select(1, partner.flatten()).view(len(x), *inside.shape).mul_(inside)
        norms = (x.square() @ inside.T).sqrt() * torch.linalg.vector_norm(tried, dim=2)
        best.append(((tried @ x[:, :, None])[:, :, 0] / (norms + FAINT**2) * weight).argmax(dim=1))
    return guesses[torch.cat(best)]


def _exponential(small: Tensor) -> Tensor:
    """Of matrices (B,3,3), exact in float32 up to a norm of about 2. `matrix_exp` would read the norms on the host."""
    one = result = torch.eye(3, device=small.device, dtype=small.dtype).expand_as(small)
    for order in range(7, 0, -1):
        result = torch.baddbmm(one, small, result, alpha=1 / (4 * order))
    return result.matrix_power(4)


def _refine(
    first: Tensor, second: Tensor, homography: Tensor, steps: int, overlay: Tensor | None, precise: bool = False
) -> Tensor:
    """Inverse compositional Gauss-Newton (Baker and Matthews, 2004), discounting pixels that do not fit."""
    x, y, _ = points(first.shape[2:], first.device).T
    gy, gx = (slope.flatten(1) * first.shape[3] / 2 for slope in torch.gradient(first, dim=(2, 3)))
    radial = gx * x + gy * y
    jacobian = torch.stack([gx * x, gx * y, gx, gy * x, gy * y, gy, -radial * x, -radial * y], dim=2)
    if (scene := _scene(overlay, first)) is not None:
        gx, gy = gx * scene.flatten(1), gy * scene.flatten(1)
    scale = (gx.square() + gy.square()).mean(dim=1, keepdim=True) * (2 / first.shape[3]) ** 2 + FAINT**2
    damping = len(x) * scale[:, :, None] * torch.eye(8, device=first.device)
    core = F.pad(torch.ones_like(second[..., 1:-1, 1:-1]), (1, 1, 1, 1))
    for _ in range(steps):
        seen, inside = warp(second, homography, "bicubic" if precise else "bilinear")
        if precise:  # at either picture's edge, slopes and samples are biased towards less motion
            inside = F.pad(inside[:, 1:-1, 1:-1], (1, 1, 1, 1)) & (warp(core, homography)[0][:, 0] > 0.99)
        inside, error = inside & _both_show_scene(scene, homography), (seen - first).flatten(1)
        weighted = jacobian * (inside.flatten(1) / (1 + error.square() / scale))[:, :, None]
        change = torch.linalg.solve_ex(weighted.mT @ jacobian + damping, weighted.mT @ error[:, :, None]).result
        homography = homography @ _exponential(-F.pad(change[:, :, 0], (0, 1)).view(-1, 3, 3))
    return homography


@torch.no_grad()
def align(
    first: Tensor, second: Tensor, wide: bool = False, precise: bool = False, overlay: Tensor | None = None
) -> Alignment:
    """Frames are (B,3,H,W) in [-1, 1]. The search covers a third of a frame or, if `wide`, nearly all of it.

    `overlay` marks the pixels that are fixed to the screen, at any resolution. They would pull towards no motion.
    """
    width = min(WIDTH, 2 * first.shape[3])
    sharp, steps = [_grey(frames, width) for frames in (first, second)], 8 if wide or precise else 5
    x, y = map(_soften, sharp)
    homography = _refine(_grey(x, width // 2), _grey(y, width // 2), _search(x, y, wide, overlay), steps, overlay)
    homography = _refine(x, y, homography, steps, overlay)
    if precise:
        homography = _refine(sharp[0], sharp[1], homography, steps, overlay, precise)
    seen, inside = warp(y, homography)
    compared = inside & _both_show_scene(_scene(overlay, x), homography)
    match, unmoved = (_correlation(x[:, 0], view[:, 0], compared) for view in (seen, y))
    return Alignment(homography, match, inside.float().mean((1, 2)), unmoved)


def align_steps(
    first: Tensor, second: Tensor, wide: bool = False, precise: bool = False, overlay: Tensor | None = None
) -> Alignment:
    """`align` for the steps (S,3,H,W) of a video, or for those of several, (V,S,3,H,W), one video after another.

    Where the camera is fixed, it would follow a ball across a plain background.
    """
    fixed = on_one_background(torch.cat([first, second], dim=-4), overlay).unflatten(-1, (2, -1)).all(dim=-2).flatten()
    found = align(first.flatten(0, -4), second.flatten(0, -4), wide, precise, overlay)
    shares = (share.masked_fill(fixed, 1) for share in (found.match, found.overlap, found.unmoved_match))
    return Alignment(torch.where(fixed[:, None, None], torch.eye(3, device=first.device), found.homography), *shares)


def motion(homography: Tensor) -> Tensor:
    """How far the picture moves right, down and outwards, (B,3), in frame widths."""
    where = points((3, 5), homography.device)
    moved = where @ homography.mT
    flow = (moved[..., :2] / moved[..., 2:].clamp(min=0.1) - where[:, :2]) / 2
    outwards = (flow * where[:, :2]).sum(-1).mean(-1) / where[:, :2].square().sum(-1).mean().sqrt()
    return torch.cat([flow.mean(dim=1), outwards[:, None]], dim=1)
