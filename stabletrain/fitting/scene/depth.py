"""Learning depth from the recordings alone (after Zhou et al., 2017, and Bian et al., 2019).

A frame's depth is right if it carries the frame's pixels onto the same things in the next frame. The step between the
two is tracked with the depth as it stands, or is the data's own. The actions give the scale, through a model of
momentum that learns along.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from stabletrain.fitting.scene.recordings import Pairs, Recordings
from stabletrain.geometry.depth import DepthNetwork, Reading
from stabletrain.geometry.projection import between, carry, sample
from stabletrain.geometry.scene import Scene, stepped
from stabletrain.geometry.tracking import MISFIT, Texture, halved, textures
from stabletrain.utils.devices import constant, send
from stabletrain.utils.randomness import generator
from stabletrain.utils.soap import Soap
from stabletrain.utils.terminal import progress_bar

PAIRS, WALKS = 8, 6  # in a batch, and of those from walks, since a turn shows no depth
RATE, MOTION_RATE, WARMUP = 4e-3, 5e-3, 20
SPACING = 0.3
TRIED = tuple(SPACING * n for n in range(-6, 6))  # logarithms of the inverse depths that are tried at each pixel
DECISIVENESS, DOUBT = 12.0, 0.03  # how sharply they are told apart, and the chance that a pixel tells nothing
CHANGED = 0.15  # on pixels in [-1, 1]: a colour that differs by more than this shows something else
ROUGHLY, SMALL_MOVE = 0.15, 0.03  # a move's usual relative error, and one in scene depths that says little
WEIGHTS = {
    "sweep": 1.0,
    "pixels": 0.3,
    "moving": 1.0,
    "agreement": 0.5,
    "roughness": 0.1,
    "pitch": 0.003,
    "scale": 1.0,
    "unit": 2.0,
    "moves": 1.0,
}


@torch.no_grad()
def _sweep(own: Texture, other: Texture, transfer: Tensor) -> Tensor:
    """(B,TRIED,h/2,w/2): how well each inverse depth explains the other frame, as a likelihood whose largest is 1.

    Unlike the slope at one depth, this is not misled by a texture that repeats.
    """
    costs, weights, planes = [], [], torch.cat([other.grey, other.usable], dim=1)
    for log in TRIED:
        carried = carry(transfer, torch.full_like(own.grey, math.exp(log)))
        grey, usable = sample(planes, carried.places).split(1, dim=1)
        weights.append(own.usable * usable * carried.inside())
        costs.append(((grey - own.grey) * own.gain).abs().clamp(max=1) * weights[-1])
    cost, weight = (F.avg_pool2d(torch.cat(parts, dim=1), 4, 2, 1) for parts in (costs, weights))
    usual = cost.sum(dim=1, keepdim=True) / weight.sum(dim=1, keepdim=True).clamp(min=1e-3)
    excess = cost - usual * weight  # so that a depth at which nothing can be seen is neither good nor bad
    return (-DECISIVENESS * (excess - excess.amin(dim=1, keepdim=True))).exp()


def _picture_losses(scene: Scene, frames: Tensor, poses: Tensor, reading: Reading) -> dict[str, Tensor]:
    """How badly the depth carries each of `frames` (2B,3,h,w) onto the other of its pair, and onto that one's depth."""

    def partners(planes: Tensor) -> Tensor:
        return planes.roll(len(frames) // 2, 0)

    views, inverse_depth = scene.views(poses), reading.inverse_depth
    transfer = between(views, partners(views))
    own = textures(frames, scene.world_pixels(1).expand_as(inverse_depth))[1]
    other, log = Texture(*map(partners, own)), halved(inverse_depth).log()
    belief = (-3 * ((log - constant(TRIED, log.device)[:, None, None]) / SPACING).square().log1p()).softmax(dim=1)
    carried = carry(transfer, inverse_depth)
    landed, there = carried.places.detach(), carried.inverse_depth
    error = (sample(other.grey, carried.places, "bicubic") - own.grey) * own.gain
    weight = own.usable * sample(other.usable, landed, "nearest") * carried.inside()
    changed = (sample(partners(frames), landed) - frames).abs().amax(dim=1, keepdim=True) > CHANGED
    return {
        "sweep": -((belief * _sweep(own, other, transfer)).sum(dim=1) + DOUBT).log().mean(),
        "pixels": ((2 * error / MISFIT).square().log1p() * weight).mean() / 2,
        "moving": F.binary_cross_entropy(reading.moving, changed.float(), weight),
        "agreement": ((there / sample(partners(inverse_depth), landed)).log().abs() * weight).mean(),
        "roughness": log.diff(dim=2).abs().mean() + log.diff(dim=3).abs().mean(),
    }


def _scale_losses(expected: Tensor, tracked: Tensor, inverse_depth: Tensor) -> dict[str, Tensor]:
    """Pictures fix only a move's size over the depth. This asks for the depth at which the move is the actions' own.

    A wall makes a move shorter and never longer, so the loss gives up on a move that is much too short.
    In turn, the actions' moves are drawn towards the tracked ones that are near them.
    """
    log = inverse_depth.log().mean(dim=(1, 2, 3))
    meant, made = (torch.linalg.vector_norm(step[:, :3], dim=1).clamp(min=1e-6) for step in (expected, tracked))
    excess = (made / meant.detach()).log() + log.detach() - log
    gaps = (excess / ROUGHLY).square()
    losses = ROUGHLY * torch.where(excess > 0, (1 + gaps).sqrt() - 1, gaps / (2 + gaps / 2))
    return {
        "scale": (losses * (meant / (meant + SMALL_MOVE)).detach().square()).mean(),
        "unit": log.mean().square(),
        "moves": ((expected - tracked)[:, :3] / SMALL_MOVE).square().sum(dim=1).log1p().mean(),
    }


def _loss(scene: Scene, pairs: Pairs, network: DepthNetwork) -> Tensor:
    frames, (start, end) = pairs.frames.flatten(0, 1), pairs.poses
    reading = network(frames)
    losses = {"pitch": F.mse_loss(reading.pitch, pairs.poses[..., 4].flatten())}
    if not scene.unit:
        first = Reading(reading.maps[:PAIRS], start[:, 4])
        expected = scene.expected_steps(pairs.actions)[:, -1]
        tracked = scene.measured_steps(pairs.frames[0], pairs.frames[1], first, expected, scene.spread(expected))
        end, losses = stepped(start, tracked), losses | _scale_losses(expected, tracked, first.inverse_depth)
    losses |= _picture_losses(scene, frames, torch.cat([start, end]), reading)
    return torch.stack([WEIGHTS[name] * loss for name, loss in losses.items()]).sum()


def learn_depth(scene: Scene, recordings: Recordings, basis: np.ndarray, steps: int, device: torch.device) -> None:
    """Also whether the engine shears and, without poses, the momentum and the size of each action's push."""
    network, first_steps = DepthNetwork().to(device), scene.to(device).steps
    columns = torch.from_numpy(basis).float().abs().to(device)
    pushes = torch.zeros(columns.shape[1], 3, requires_grad=True, device=device)
    momentum, shear = (value.clone().requires_grad_() for value in (scene.momentum, scene.shear))
    groups: list[dict[str, Any]] = [
        {"params": network.parameters()},
        {"params": [momentum, shear], "lr": MOTION_RATE},
        {"params": [pushes], "lr": 4 * MOTION_RATE},  # or momentum would rise to make up for them
    ]
    optimizer = Soap(groups, RATE, weight_decay=0)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: min(1, (n + 1) / WARMUP, 2 - 2 * n / steps))
    everywhere = recordings.places
    walks = everywhere[recordings.pushed] if recordings.pushed.any() else everywhere
    with progress_bar(transient=True) as bar:
        for step in bar.track(range(steps), description="Learning depth"):
            scene.steps = first_steps * F.pad(columns @ pushes, (0, 3)).exp()
            scene.momentum, scene.shear = momentum.clone(), shear.clone()
            rng = generator("depth", step)
            pairs = recordings.pairs(np.concatenate([rng.choice(walks, WALKS), rng.choice(everywhere, PAIRS - WALKS)]))
            optimizer.zero_grad()
            _loss(scene, Pairs(*(send(part, device) for part in pairs)), network).backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
            optimizer.step()
            schedule.step()
            with torch.no_grad():
                momentum.clamp_(0, 0.95)
                shear.clamp_(0, 1)
    scene.steps, scene.momentum, scene.shear = scene.steps.detach(), momentum.detach(), shear.detach().round()
    scene.cpu().network.load_state_dict(network.state_dict())
