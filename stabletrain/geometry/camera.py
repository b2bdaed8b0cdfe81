"""The camera of a world: its lens, and where each action takes it.

A pose is x, y, z, yaw and pitch, in degrees; z is up, yaw grows to the left and pitch downwards. In a picture,
x runs from -1 to 1, and y downwards in the same unit.
"""

import math

import torch
from torch import Tensor, nn

from stabletrain.utils.devices import constant

MAX_PITCH = 90  # straight up or down
# Each entry of a turn's matrix is the sine of its rate times the yaw, plus its phase.
_DEGREE, _COSINE = math.pi / 180, math.pi / 2
_TURN_RATES = ((_DEGREE, -_DEGREE, 0), (_DEGREE, _DEGREE, 0), (0, 0, 0))
_TURN_PHASES = ((_COSINE, 0, 0), (0, _COSINE, 0), (0, 0, _COSINE))


def axes(poses: Tensor) -> Tensor:
    """(..., 3, 3), whose columns are a camera's right, down and forward in the world."""
    angles = poses[..., 3:].deg2rad()
    (sy, sp), (cy, cp) = angles.sin().unbind(-1), angles.cos().unbind(-1)
    entries = [sy, -cy * sp, cy * cp, -cy, -sy * sp, sy * cp, torch.zeros_like(sy), -cp, -sp]
    return torch.stack(entries, dim=-1).unflatten(-1, (3, 3))


def turned(vectors: Tensor, yaw: Tensor) -> Tensor:
    """`vectors` (...,3), turned to the left about the upright axis."""
    rates, phases = (constant(table, vectors.device) for table in (_TURN_RATES, _TURN_PHASES))
    return (torch.addcmul(phases, yaw[..., None, None], rates).sin() * vectors[..., None, :]).sum(dim=-1)


def doublings(count: int) -> list[int]:
    """1, 2, 4 and so on, below `count`.

    Where each step depends on the one before, joining stretches of these lengths takes log2(count) rounds in place
    of `count` (Hillis and Steele's scan).
    """
    return [2**power for power in range(max(0, count - 1).bit_length())]


def _pitches(start: Tensor, tilts: Tensor) -> Tensor:
    """The pitch after each of `tilts` (B,k), from `start` (B,1). At its limits the camera tilts no further."""
    free, spans = start + tilts.cumsum(dim=1), doublings(tilts.shape[1])
    if not spans or free.abs().max() <= MAX_PITCH:
        return free.clamp(-MAX_PITCH, MAX_PITCH)
    # A stretch of steps adds its sum to the pitch, and then holds it between limits of its own.
    sums, limits = tilts.clone(), torch.stack([torch.full_like(tilts, end) for end in (-MAX_PITCH, MAX_PITCH)])
    for span in spans:
        limits[..., span:] = (limits[..., :-span] + sums[:, span:]).clamp(*limits[..., span:])
        sums[:, span:] = sums[:, span:] + sums[:, :-span]
    return free.clamp(*limits)


def own_steps(poses: Tensor) -> tuple[Tensor, Tensor]:
    """For poses (..., 3, 5): the last step as forward, left, up, yaw and pitch, and the move before it, alike."""
    steps = poses.diff(dim=-2)
    before, move = turned(steps[..., :3], -poses[..., 2:, 3]).unbind(-2)
    return torch.cat([move, (steps[..., 1, 3:] + 180) % 360 - 180], dim=-1), before


class Camera(nn.Module):
    """Fitted once, before training, and saved with the weights."""

    focal: Tensor
    """Across and down, in half frame widths."""
    steps: Tensor
    """(A, 5): each action's move forward, left and up, then its yaw and pitch."""
    momentum: Tensor
    """The share of a move that carries on into the next step."""
    depth: Tensor
    """How far away the scene typically is, in the unit of the poses."""
    knows_poses: Tensor
    """1 if that unit is the data's own. Otherwise poses can only come from adding up actions."""

    def __init__(self, actions: int) -> None:
        super().__init__()
        self.register_buffer("focal", torch.ones(2))
        self.register_buffer("steps", torch.zeros(actions, 5))
        self.register_buffer("momentum", torch.zeros(()))
        self.register_buffer("depth", torch.ones(()))
        self.register_buffer("knows_poses", torch.zeros(()))

    @property
    def field_of_view(self) -> float:
        """Across, in degrees."""
        return math.degrees(2 * math.atan(1 / self.focal[0].item()))

    def _travel(self, pose: Tensor, velocity: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The poses (B,k,5) after each of k `actions`, and the moves (B,k,3) that led to them. A step turns first."""
        steps = (actions[..., None] * self.steps).sum(dim=2)
        yaw, pitch = (pose[:, 3:4] + steps[..., 3].cumsum(dim=1)) % 360, _pitches(pose[:, 4:], steps[..., 4])
        moves = turned(steps[..., :3], yaw)
        moves[:, :1] += self.momentum * velocity[:, None]
        for span in doublings(actions.shape[1]):
            if self.momentum:
                moves[:, span:] += self.momentum**span * moves[:, :-span]
        return torch.cat([pose[:, None, :3] + moves.cumsum(dim=1), yaw[..., None], pitch[..., None]], dim=-1), moves

    def advance(self, pose: Tensor, velocity: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The pose (B,5) after `action`, and the move (B,3) that led to it."""
        poses, moves = self._travel(pose, velocity, action[:, None])
        return poses[:, 0], moves[:, 0]

    def add_up(self, actions: Tensor) -> Tensor:
        """The poses (B,T,5) that T-1 `actions` pass through, from a level camera at rest.

        It takes one step at a time, so that it rounds exactly as a rollout does.
        """
        poses, velocity = [actions.new_zeros(len(actions), 5)], actions.new_zeros(len(actions), 3)
        for action in actions.unbind(1):
            pose, velocity = self.advance(poses[-1], velocity, action)
            poses.append(pose)
        return torch.stack(poses, dim=1)

    def add_up_quickly(self, actions: Tensor) -> Tensor:
        """The poses (T,5) of one long stretch (T-1,A), all at once. They are `add_up`'s, but for rounding."""
        start = actions.new_zeros(1, 5)
        return torch.cat([start, self._travel(start, start[:, :3], actions[None])[0][0]])

    def apart(self, one: Tensor, other: Tensor) -> Tensor:
        """How unlike the views from two poses are. At 1 they share little."""
        gap = one - other
        angle = torch.linalg.vector_norm((gap[..., 3:] + 180) % 360 - 180, dim=-1)
        return torch.linalg.vector_norm(gap[..., :3], dim=-1) / self.depth + angle / self.field_of_view
