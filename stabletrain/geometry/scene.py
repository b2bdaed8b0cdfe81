"""What is known of a world in three dimensions: its lens, how actions move the camera, and how deep a frame is.

Lengths are in *scene depths*: 1 is how far away a surface typically is. A *step* is a move forward, left and up, along
the heading after the turn, and then the changes in yaw, pitch and roll.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stabletrain.geometry.camera import doublings, turned
from stabletrain.geometry.depth import DepthNetwork, Reading
from stabletrain.geometry.obstacles import Obstacles, along_walls
from stabletrain.geometry.optics import Optics
from stabletrain.geometry.tracking import Reference, paired_textures, track
from stabletrain.utils.devices import Module, constant

SCREEN = (256, 256)  # the overlay is stored at this size, whatever the frames' is
LOOSENESS = (0.5, 0.5, 0.5, 0.25, 0.25, 0.25)  # how far a step may differ from its action's, as a share of it
SLIDING = 0.1  # how fast the camera may be moving in the first frame, which the actions do not tell
AT_REST = 0.004  # a slide slower than this is tracking's noise, which must not carry the camera off
STEEPEST = 89.0  # degrees of pitch
LEVELLING = 65  # frames over which the pitch that is read from each one corrects the tracked pitch
PAIRS_AT_ONCE = 128  # on a CPU, whose cache holds no more; a GPU takes 16 times as many
_ANGLES = (0, 0, 0, 1, 1, 1)
_LIMITS = tuple(tuple(sign * limit for limit in (*[math.inf] * 4, STEEPEST, math.inf)) for sign in (-1, 1))
_ON_GROUND = tuple(tuple(float(row == column or max(row, column) < 2) for column in range(6)) for row in range(6))


def _hold_as_buffers(network: Module) -> Module:
    """So that no optimizer, adapter or weight average takes these weights for the world model's."""
    for module in network.modules():
        for name, weight in list(module.named_parameters(recurse=False)):
            delattr(module, name)
            module.register_buffer(name, torch.zeros(weight.shape))
    return network


def _after_turn(poses: Tensor, steps: Tensor) -> Tensor:
    return poses.addcmul(steps, constant(_ANGLES, poses.device)).clamp(*constant(_LIMITS, poses.device))


def stepped(poses: Tensor, steps: Tensor) -> Tensor:
    """The full poses (...,6) after `steps` (...,6)."""
    poses = _after_turn(poses, steps)
    return poses + F.pad(turned(steps[..., :3], poses[..., 3]), (0, 3))


def steps_between(before: Tensor, after: Tensor) -> Tensor:
    """The inverse of `stepped`."""
    change = after - before
    return torch.cat([turned(change[..., :3], -after[..., 3]), (change[..., 3:] + 180) % 360 - 180], dim=-1)


def running_mean(values: Tensor, span: int) -> Tensor:
    """Of `values` (B,T), over an odd `span` around each."""
    return F.avg_pool1d(values[:, None], span, 1, span // 2, count_include_pad=False)[:, 0]


class Motion(NamedTuple):
    """Where a camera is, and how it got there. Moves are (B,3), along the world's axes."""

    pose: Tensor
    """(B,6)."""
    move: Tensor
    push: Tensor
    """The action's own part of the move."""
    meant: Tensor
    """The move that the action and momentum would have made with nothing in the way."""

    def corrected(self, pose: Tensor) -> "Motion":
        """The same step, which has turned out to end at `pose`."""
        return Motion(pose, self.move + (pose - self.pose)[:, :3], self.push, self.meant)


class Lens(NamedTuple):
    """What a scene's lens and overlay come to. A rollout works it out once."""

    optics: Optics
    world: Tensor
    """`Scene.world_pixels`."""
    inner: Tensor
    """The same, with a margin of one pixel."""


class Scene(nn.Module):
    """Fitted once, before training, and saved with the weights. It works on frames that are shrunk to `size`."""

    focal: Tensor
    """Across and down, in half frame widths."""
    shear: Tensor
    """1 if the engine looks up and down by shifting the picture, and 0 if by turning the camera."""
    steps: Tensor
    """(A,6): each action's step from rest."""
    momentum: Tensor
    """The share of a move that carries on into the next step, and the further share of its push that does."""
    unrest: Tensor
    """(6,): how far a step may differ from its action's, apart from `LOOSENESS`."""
    clearance: Tensor
    """How near the camera may come to a remembered wall. At 0, walls do not stop it."""
    unit: Tensor
    """A scene depth in the unit of the data's poses. 0 if it has none."""
    overlay: Tensor
    """At the size `SCREEN`: the pixels that are fixed to it."""

    def __init__(self, actions: int, frame_size: Sequence[int], width: int) -> None:
        super().__init__()
        width = min(width, frame_size[1])
        self.size = (max(4, round(frame_size[0] * width / frame_size[1])), max(4, width))
        self.aspect = frame_size[1] / frame_size[0]
        with torch.random.fork_rng(devices=[]):
            self.network, self.obstacles = _hold_as_buffers(DepthNetwork()), _hold_as_buffers(Obstacles())
        shapes = {"shear": (), "steps": (actions, 6), "momentum": (2,), "unrest": (6,), "clearance": (), "unit": ()}
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))
        self.register_buffer("focal", torch.ones(2))
        self.register_buffer("overlay", torch.zeros(SCREEN, dtype=torch.bool))

    @property
    def between_bars(self) -> float:
        """The share of a frame's width that shows the world."""
        return 1 - self.overlay.all(dim=0).float().mean().item()

    def world_pixels(self, margin: int = 0) -> Tensor:
        """(1,1,h,w): 1 where a frame shows the world, and 0 at the overlay and within `margin` pixels of it."""
        covered = F.interpolate(self.overlay[None, None].float(), self.size, mode="nearest-exact")
        return 1 - F.max_pool2d(covered, 2 * margin + 1, 1, margin)

    def optics(self) -> Optics:
        return Optics.of(self.focal * constant((1, self.aspect), self.focal.device), self.shear)

    def lens(self) -> Lens:
        return Lens(self.optics(), self.world_pixels(), self.world_pixels(1))

    def shrunk(self, frames: Tensor) -> Tensor:
        """Frames (B,3,H,W) in [-1, 1], at `size`."""
        return frames if frames.shape[2:] == self.size else F.interpolate(frames, self.size, mode="area")

    def read(self, frames: Tensor) -> Reading:
        return self.network(self.shrunk(frames))

    def maps(self, frames: Tensor) -> Tensor:
        """Those of `read` alone."""
        return self.network.maps_and_layout(self.shrunk(frames))[0]

    def views(self, poses: Tensor) -> Tensor:
        """The matrices (...,4,4) that take pixels to the world, from full poses (...,6)."""
        return self.optics().views(poses)

    def in_depths(self, poses: Tensor) -> Tensor:
        """The data's poses, (...,5) or (...,6), as full poses in scene depths."""
        return F.pad(torch.cat([poses[..., :3] / self.unit, poses[..., 3:]], dim=-1), (0, 6 - poses.shape[-1]))

    def coasting(self, move: Tensor, push: Tensor) -> Tensor:
        """The move that follows by itself after `move`, of which `push` was the action's own part."""
        return (self.momentum[0] * move).addcmul(self.momentum[1], push)

    def expected_steps(self, actions: Tensor) -> Tensor:
        """The steps (B,T,6) that `actions` (B,T,A) make from rest, where nothing is in the way."""
        own = actions @ self.steps
        yaws = own[..., 3].cumsum(dim=1)
        pushes = turned(own[..., :3], yaws)
        moves, kept = pushes.addcmul(F.pad(pushes, (0, 0, 1, -1)), self.momentum[1]), self.momentum[0]
        for span in doublings(actions.shape[1]):
            moves, kept = moves.addcmul(F.pad(moves, (0, 0, span, -span)), kept), kept.square()
        return torch.cat([turned(moves, -yaws), own[..., 3:]], dim=-1)

    def spread(self, steps: Tensor) -> Tensor:
        """How far the true step may be from each of these. A wall may turn a move on the ground in any direction."""
        sizes = torch.linalg.vector_norm(steps[..., None, :] * constant(_ON_GROUND, steps.device), dim=-1)
        return self.unrest.addcmul(constant(LOOSENESS, steps.device), sizes)

    def motions(self, poses: Tensor, actions: Tensor) -> Motion:
        """At each of T `poses` (B,T,6), which T-1 `actions` join, as (B,T,·). The camera is at rest in the first."""
        moves = F.pad(poses[..., :3].diff(dim=1), (0, 0, 1, 0))
        pushes = F.pad(turned(actions @ self.steps[:, :3], poses[:, 1:, 3]), (0, 0, 1, 0))
        return Motion(poses, moves, pushes, pushes + F.pad(self.coasting(moves, pushes)[:, :-1], (0, 0, 1, 0)))

    def advance(self, now: Motion, action: Tensor, walls: Tensor) -> Motion:
        """Where `action` (B,A) will probably lead. `walls` (B,·,3) are the points of the outlines seen so far."""
        step = action @ self.steps
        pose = _after_turn(now.pose, step)
        push, coasting = turned(step[:, :3], pose[:, 3]), self.coasting(now.move, now.push)
        meant = push.addcmul(coasting, torch.linalg.vector_norm(coasting, dim=1, keepdim=True) > AT_REST)
        move = along_walls(now.pose, self.obstacles(meant, now.move, now.meant), walls, self.clearance)
        pose[:, :3].add_(move)
        return Motion(pose, move, push, meant)

    @torch.no_grad()
    def measured_steps(
        self, before: Tensor, after: Tensor, reading: Reading, expected: Tensor, spread: Tensor
    ) -> Tensor:
        """The steps (B,6) between shrunk frames (B,3,h,w). `reading` is of the first ones.

        The search starts from the `expected` step, and again from its turn alone, as if a wall had been in the way.
        """
        usable = self.world_pixels(1).expand(2 * len(before), -1, -1, -1)
        start, spread = F.pad(reading.pitch[:, None], (4, 1)).repeat(2, 1), spread.repeat(2, 1)
        before, after, moving, inverse_depth = (
            planes.repeat(2, 1, 1, 1) for planes in (before, after, reading.moving, reading.inverse_depth)
        )
        first, second = paired_textures((before, after), (usable * (1 - moving), usable))
        guesses = stepped(start, torch.cat([expected, F.pad(expected[:, 3:], (3, 0))]))
        poses, misfits = track(self.optics(), Reference(first, inverse_depth, start), second, guesses, spread)
        (free, blocked), (free_misfit, blocked_misfit) = steps_between(start, poses).chunk(2), misfits.chunk(2)
        return torch.where((blocked_misfit < 0.9 * free_misfit)[:, None], blocked, free)

    @torch.no_grad()
    def locate(self, frames: Tensor, actions: Tensor) -> Tensor:
        """The full poses (B,T,6) of real `frames` (B,T,3,H,W) in [-1, 1], each aligned with the one before it."""
        rows, count = frames.shape[:2]
        small = self.shrunk(frames.flatten(0, 1)).unflatten(0, (rows, count))
        pitch = self.read(small[:, -1]).pitch[:, None]
        if count == 1:
            return F.pad(pitch[..., None], (4, 1))
        meant = self.expected_steps(actions)
        sliding = SLIDING * self.momentum[0] ** torch.arange(1, count, device=frames.device)
        pairs = (small[:, :-1], small[:, 1:], meant, self.spread(meant) + F.pad(sliding[:, None].expand(-1, 2), (0, 4)))
        found, pitches, at_once = [], [], PAIRS_AT_ONCE * (1 if frames.is_cpu else 16)
        for before, after, *guess in zip(*(part.flatten(0, 1).split(at_once) for part in pairs), strict=True):
            reading = self.read(before)
            found.append(self.measured_steps(before, after, reading, *guess))
            pitches.append(reading.pitch)
        steps = F.pad(torch.cat(found).view(rows, -1, 6), (0, 0, 1, 0))
        yaw, tilt, roll = steps[..., 3:].cumsum(dim=1).unbind(-1)
        gap = torch.cat([torch.cat(pitches).view(rows, -1), pitch], dim=1) - tilt
        level = running_mean(gap, LEVELLING)
        angles = torch.stack([yaw, (tilt + level).clamp(-STEEPEST, STEEPEST), roll], dim=-1)
        return torch.cat([turned(steps[..., :3], yaw).cumsum(dim=1), angles], dim=-1)
