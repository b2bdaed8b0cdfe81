"""Scene memory through one rollout or training window: where the camera is, and what the bank shows from there."""

from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, fields

import torch
from torch import Tensor

from stabletrain.geometry.flow import residual_flow
from stabletrain.geometry.scene import Motion, Scene, steps_between
from stabletrain.geometry.tracking import Reference, misfit_at, textures, track
from stabletrain.methods.latent_guidance import Views
from stabletrain.methods.memory.geometry import Guide, Remembering
from stabletrain.methods.memory.scene_bank import Frames, SceneBank
from stabletrain.methods.memory.scene_recall import HINTS, SceneRecall, recall
from stabletrain.models.extension import Enlarging, Guidance, Past
from stabletrain.utils.devices import full_precision
from stabletrain.utils.errors import UserError

LOST = 0.6  # if a greater share of a drawn frame's pixels misfit what was recalled, its pose stays as it was guided
CLEARLY = 0.05  # so it does unless this share more fit another pose: following each small slip would add them up
GuideDetail = Callable[[Views, Tensor], Guidance]
"""From what is recalled at full size, and the small frame that is to be enlarged."""


def _geometry(device: torch.device) -> ExitStack:
    """Without gradients, and in full precision: three digits would move a picture by a good part of a pixel."""
    stack = ExitStack()
    for context in (torch.no_grad(), torch.autocast(device.type, enabled=False), full_precision()):
        stack.enter_context(context)
    return stack


def _views(found: SceneRecall, frames: Frames, shifts: Tensor | None = None) -> Views:
    pictures = found.pictures(frames, shifts)
    return Views(pictures, found.at(found.known, pictures.shape[3:]), found.at(found.hints, pictures.shape[3:]))


@dataclass
class _Guided:
    """A frame that is not yet seen."""

    motion: Motion
    spread: Tensor
    found: SceneRecall
    views: Views


class FullSizeMemory(Enlarging):
    """A second set of pictures in the same slots. It follows the rollout at a distance, by what that has noted.

    It recalls the first layer only. The latest is real and sharp in training but not in a rollout, so it would be
    trusted too far, and what has changed is already in the small frame.
    """

    def __init__(self, frames: Frames, guide: GuideDetail) -> None:
        self.frames, self._guide = frames, guide
        self.waiting: deque[tuple[SceneRecall, Tensor, Tensor]] = deque()
        """For each frame that is drawn and not yet enlarged: its first layer, that layer's picture, and its slot."""

    def guide(self, small: Tensor) -> Guidance:
        if not self.waiting:
            raise UserError("upsample was given more frames than its world has drawn. Give each one once, in order.")
        with _geometry(small.device):
            found, recalled, _ = self.waiting[0]
            known = found.at(found.known, small.shape[2:])[:, 0]
            # Detail that is off by a part of a small pixel is of no use, so it is laid exactly on what was drawn.
            views = _views(found, self.frames, residual_flow(recalled, small.float(), known)[:, None])
        return self._guide(views, small)

    def see(self, frame: Tensor) -> None:
        self.frames.write(frame, self.waiting.popleft()[2])


class Tracking(Remembering):
    """In a rollout, each frame is guided at the pose that its action should lead to, and stored at the one it shows.

    In training every pose is known in advance, and only the few frames that are consulted have their depth read.
    """

    def __init__(self, scene: Scene, size: int, past: Past, guide: Guide, detail: GuideDetail | None) -> None:
        super().__init__(past, guide)
        self.scene, self._detail = scene, detail
        self.full: FullSizeMemory | None = None
        (rows, count), device = past.present.shape, past.frames.device
        self.trains = past.actions is None
        with _geometry(device):
            poses = self._poses(past)
            self.coming = list(poses[:, count:].unbind(1))
            self.bank = SceneBank(scene, rows, min(size, poses.shape[1]) if self.trains else size, device)
            self.first_slots = self.bank.add(poses[:, :count], past.present, past.generated)
            self.frames = Frames(past.frames, self.first_slots, self.bank.size)
            self.reading = scene.read(past.frames[:, -1])
            if past.actions is None:
                self.motion = Motion(poses[:, count - 1], *poses.new_zeros(3, rows, 3))
                return
            every = scene.motions(poses, past.actions)
            self.motion = Motion(*(getattr(every, field.name)[:, -1] for field in fields(Motion)))
            for slots in torch.arange(min(count, size), device=device).expand(rows, -1).split(8, dim=1):
                self._read(slots)

    def _poses(self, past: Past) -> Tensor:
        if past.actions is None:
            assert past.poses is not None
            return past.poses
        if past.poses is not None and self.scene.unit:
            return self.scene.in_depths(past.poses)
        return self.scene.locate(past.frames, past.actions)

    def _read(self, slots: Tensor) -> None:
        self.bank.note(slots, self.scene.read(self.frames.read(slots).flatten(0, 1)))

    @torch.no_grad()
    @full_precision()
    def _recall(self, action: Tensor) -> tuple[Views, _Guided]:
        scene, before = self.scene, self.guided[-1].motion if self.guided else self.motion
        if self.trains:
            motion = before.corrected(self.coming.pop(0))
        else:
            motion = scene.advance(before, action, self.bank.outlines.flatten(1, 2))
        view = scene.views(motion.pose)
        slots = self.bank.choose(view, self.reading.inverse_depth)
        if self.trains:
            self._read(slots)
        found = recall(scene, view, self.bank.sources(view, slots))
        views = _views(found, self.frames)
        return views, _Guided(motion, scene.spread(steps_between(before.pose, motion.pose)), found, views)

    def _shown_pose(self, frame: Tensor, guided: _Guided) -> Tensor:
        """By aligning the frame with the first layer. That is old where the camera returns, which undoes any drift."""
        scene, found, pose = self.scene, guided.found, guided.motion.pose
        world = scene.world_pixels(1).expand_as(found.known[:, 0])
        usable = world * found.known[:, 0] * (1 - found.hints[:, 0, HINTS.index("moving"), None])
        known = Reference(textures(scene.shrunk(guided.views.pictures[:, 0]), usable), found.inverse_depth[:, 0], pose)
        drawn = textures(scene.shrunk(frame), world)
        shown, misfit = track(scene.views, known, drawn, pose, guided.spread)
        is_elsewhere = (misfit < LOST) & (misfit < misfit_at(scene.views, known, drawn, pose) - CLEARLY)
        return torch.where(is_elsewhere[:, None], shown, pose)

    def _store(self, frame: Tensor, guided: _Guided, generated: Tensor) -> None:
        with _geometry(frame.device):
            frame = frame.float()
            self.motion = guided.motion if self.trains else guided.motion.corrected(self._shown_pose(frame, guided))
            slots = self.bank.add(self.motion.pose[:, None], self.active, generated)
            self.frames.write(frame, slots[:, 0])
            self.reading = self.scene.read(frame)
            self.bank.note(slots, self.reading)
        if self.full:
            self.full.waiting.append((guided.found.first_layer(), guided.views.pictures[:, 0], slots[:, 0]))

    def enlarging(self, frames: Tensor) -> Enlarging | None:
        if self._detail is None:
            return None
        if self.seen or frames.shape[:2] != self.first_slots.shape:
            raise UserError(
                "Give `enlarging` the frames that the world began from, at full size, before its first step."
            )
        self.full = FullSizeMemory(Frames(frames, self.first_slots, self.bank.size), self._detail)
        return self.full
