"""Finding a frame's pose by aligning it with a picture whose pose and depth are known (direct visual odometry)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from stabletrain.geometry.projection import between, carry, places, sample

FAINT = 0.015  # on pixels in [-1, 1]: weaker texture than this is not brought up to full contrast
MISFIT = 0.35  # in local contrasts: a pixel that differs by this much counts half, as it has probably moved
EVIDENCE = 2.0  # the weight of a pixel against the guess
CORE = 0.3  # of the guess's spread: a smaller departure from the guess is taken for noise, and pulled back
ROUNDS = 3  # at each of two sizes
NUDGES = (0.01, 0.01, 0.01, 0.2, 0.2, 0.2)  # of a full pose, for slopes by finite differences
Views = Callable[[Tensor], Tensor]
"""From full poses (...,6) to the matrices (...,4,4) that take their pixels to the world."""


def blurred(planes: Tensor, taps: list[float]) -> Tensor:
    kernel, flat = planes.new_tensor(taps), planes.flatten(0, 1)[None]
    weights = kernel.outer(kernel).expand(flat.shape[1], 1, -1, -1)
    return F.conv2d(flat, weights, padding=len(taps) // 2, groups=flat.shape[1]).view_as(planes)


def _local_mean(grey: Tensor, usable: Tensor, taps: list[float]) -> Tensor:
    total, weight = blurred(torch.cat([grey * usable, usable], dim=1), taps).split(1, dim=1)
    return total / weight.clamp(min=1e-3)


def halved(planes: Tensor) -> Tensor:
    return F.interpolate(planes, [max(2, side // 2) for side in planes.shape[2:]], mode="bilinear")


class Texture(NamedTuple):
    """What is aligned of some frames. Each is (B,1,H,W)."""

    grey: Tensor
    usable: Tensor
    """How much each pixel counts, from 0 to 1."""
    gain: Tensor
    """1 over the local contrast, so that a faint wall counts as much as a bold one."""


def textures(frames: Tensor, usable: Tensor) -> list[Texture]:
    """Of `frames` (B,3,H,W), at half and at full size. What is not `usable` (B,1,H,W) is not blurred into the rest."""
    levels, wide = [], [1.0, 2, 3, 2, 1]
    fine = _local_mean(frames.mean(dim=1, keepdim=True), usable + 1e-3, [1, 6, 1])
    coarse = halved(_local_mean(fine, usable + 1e-3, [1, 2, 1]))
    for grey, weight in ((coarse, halved(usable).square()), (fine, usable)):
        variance = _local_mean((grey - _local_mean(grey, weight, wide)).square(), weight, wide)
        levels.append(Texture(grey, weight, (variance + FAINT**2).rsqrt()))
    return levels


@dataclass
class Reference:
    """A picture of which all is known."""

    textures: list[Texture]
    inverse_depth: Tensor
    """(B,1,H,W)."""
    pose: Tensor
    """(B,6)."""

    def levels(self) -> list[tuple[Texture, Tensor]]:
        return list(zip(self.textures, (halved(self.inverse_depth), self.inverse_depth), strict=True))


def differences(own: Texture, inverse_depth: Tensor, other: Texture, transfer: Tensor) -> tuple[Tensor, Tensor]:
    """At each pixel of `own`: by how many local contrasts `other` differs where it lands, and how much that counts."""
    landed, _, inside = carry(transfer, inverse_depth)
    weight = own.usable * sample(other.usable, landed.detach(), "nearest") * inside
    return (sample(other.grey, landed, "bicubic") - own.grey) * own.gain, weight


def misfit_at(views: Views, known: Reference, new: list[Texture], pose: Tensor) -> Tensor:
    """The share (B,) of pixels that misfit, if the frames whose `textures` are `new` were taken at `pose` (B,6)."""
    error, weight = differences(*known.levels()[-1], new[-1], between(views(known.pose), views(pose)))
    return _share(1 - _fit(error), weight)


def _fit(error: Tensor) -> Tensor:
    return 1 / (1 + (error / MISFIT).square())


def _share(marks: Tensor, weight: Tensor) -> Tensor:
    return (marks * weight).flatten(1).sum(dim=1) / weight.flatten(1).sum(dim=1).clamp(min=1)


def _jacobian(texture: Texture, inverse_depth: Tensor, by_pose: Tensor) -> Tensor:
    """(B,6,P): how each pixel's difference changes with the other view's pose, while that is near this one's."""
    height, width = inverse_depth.shape[2:]
    place = places((height, width), inverse_depth.device)
    down, across = (slope * texture.gain[:, 0] for slope in torch.gradient(texture.grey[:, 0], dim=(1, 2)))
    down, across = down * height / 2, across * width / 2
    slopes = torch.stack([across, down, -(across * place[0] + down * place[1])], dim=1).flatten(2)
    pixels = torch.cat([place.expand(len(by_pose), -1, -1, -1), inverse_depth], dim=1).flatten(2)
    return by_pose.flatten(2) @ (slopes[:, :, None] * pixels[:, None]).flatten(1, 2)


@torch.no_grad()
def track(views: Views, known: Reference, new: list[Texture], guess: Tensor, spread: Tensor) -> tuple[Tensor, Tensor]:
    """The full pose (B,6) of the frames whose `textures` are `new`, and the share (B,) of pixels that then misfit.

    Gauss-Newton steps lead from `guess`, which is believed to within `spread` (B,6). So on a bare wall it stands.
    """
    own, nudges = views(known.pose), guess.new_tensor(NUDGES)
    nudged = views(known.pose[:, None] + torch.cat([nudges.diag(), -nudges.diag()]))
    forth, back = between(own[:, None], nudged).chunk(2, dim=1)
    by_pose = (forth - back) / (2 * nudges[:, None, None]) * spread[:, :, None, None]
    departure = torch.zeros_like(guess)  # in spreads
    for level, ((texture, inverse_depth), other) in enumerate(zip(known.levels(), new, strict=True)):
        jacobian = _jacobian(texture, inverse_depth, by_pose)
        for _ in range(ROUNDS):
            transfer = between(own, views(guess + spread * departure))
            error, weight = (part.flatten(2) for part in differences(texture, inverse_depth, other, transfer))
            fit = _fit(error)
            weighted = jacobian * (EVIDENCE * weight * fit)
            pull = 1 / (CORE**2 + departure.square()) if level else torch.ones_like(departure)
            slope = (weighted @ error.mT)[..., 0] + pull * departure
            departure = departure - torch.linalg.solve_ex(weighted @ jacobian.mT + pull.diag_embed(), slope).result
    return guess + spread * departure, _share(1 - fit, weight)
