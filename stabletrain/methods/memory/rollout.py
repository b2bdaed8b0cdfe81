"""Memory through one rollout or one training window: the poses and the bank."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from stabletrain.geometry.camera import Camera
from stabletrain.methods.memory.bank import Bank, Recall
from stabletrain.models.extension import Follower, Guidance, Past, Watcher


class Remembering(Follower):
    def __init__(self, camera: Camera, size: int, past: Past, guidance: Callable[..., Guidance]) -> None:
        """`guidance` takes a `Recall` for each frame that the backbone draws as one, and a function to give each one's
        `Recollection` to. Unless someone watches, there are no such functions."""
        self.camera, self.guidance = camera, guidance
        self.watcher: Watcher | None = None
        self.seen = 0
        rows, count = past.frames.shape[:2]
        if past.actions is not None and (past.poses is None or not camera.knows_poses):
            poses = camera.add_up(past.actions)
        else:
            assert past.poses is not None
            poses = past.poses[..., :5]  # it knows no roll
        self.pose, self.coming = poses[:, count - 1], list(poses[:, count:].unbind(1))
        self.velocity = (self.pose - poses[:, max(0, count - 2)])[:, :3]
        self.guided: list[tuple[Tensor, Tensor]] = []  # the pose and velocity of each frame that is not yet seen
        self.active = past.present.any(dim=1, keepdim=True)
        size = min(size, poses.shape[1]) if self.coming else size
        self.bank = Bank(camera, rows, size, tuple(past.frames.shape[3:]), past.frames.device)
        self.bank.add(past.frames, poses[:, :count], past.present, past.generated)

    def _recall(self, action: Tensor) -> Recall:
        pose, velocity = self.guided[-1] if self.guided else (self.pose, self.velocity)
        moved = (self.coming.pop(0), velocity) if self.coming else self.camera.advance(pose, velocity, action)
        self.guided.append(moved)
        return self.bank.recall(moved[0])

    def guide(self, action: Tensor) -> Guidance:
        return self.guide_latent(action[:, None])

    def guide_latent(self, actions: Tensor) -> Guidance:
        with torch.autocast(actions.device.type, enabled=False):
            first, recalls = self.seen + len(self.guided), [self._recall(action) for action in actions.unbind(1)]
            numbers = range(first, first + len(recalls))
            return self.guidance(recalls, [partial(self.watcher, n) for n in numbers] if self.watcher else [])

    def watch(self, watcher: Watcher) -> bool:
        self.watcher = watcher
        return True

    def retract(self) -> None:
        self.guided.clear()

    def see(self, frame: Tensor, generated: bool) -> None:
        self.pose, self.velocity = self.guided.pop(0)
        self.seen += 1
        self.bank.add(frame[:, None], self.pose[:, None], self.active, torch.full_like(self.active, generated))
