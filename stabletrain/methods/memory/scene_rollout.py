"""Scene memory through one rollout or training window: where the camera is, and what the bank shows from there."""

from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor

from stabletrain.geometry.flow import residual_flow
from stabletrain.geometry.obstacles import outlines
from stabletrain.geometry.scene import Lens, Motion, Scene
from stabletrain.geometry.tracking import Reference, paired_textures, track, unmoved_misfit
from stabletrain.methods.latent_guidance import Views
from stabletrain.methods.memory.geometry import Guide, Remembering
from stabletrain.methods.memory.scene_bank import Catalogue, Frames, SceneBank
from stabletrain.methods.memory.scene_recall import HINTS, SceneRecall, recall
from stabletrain.models.extension import Enlarging, Guidance, Past, Recollection, Replayable
from stabletrain.models.runner import Runner
from stabletrain.utils.devices import full_precision
from stabletrain.utils.errors import UserError
from stabletrain.utils.pixels import to_float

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


class _Guided(NamedTuple):
    """A frame that is not yet seen."""

    view: Tensor
    found: SceneRecall
    views: Views
    motion: Motion | None = None
    """In a rollout: what its action should do, and with `spread`, how far off that may be."""
    spread: Tensor | None = None


class _Seen(NamedTuple):
    motion: Motion
    view: Tensor
    maps: Tensor
    outline: Tensor


def _look(
    scene: Scene,
    lens: Lens,
    before: Motion,
    action: Tensor,
    guess: Tensor,
    bank: tuple[Catalogue, Frames, Tensor, Tensor],
) -> _Guided:
    """Where `action` should lead, and what the bank shows from there, if the inverse depth is about `guess`."""
    catalogue, frames, maps, walls = bank
    motion = scene.advance(before, action, walls.flatten(1, 2))
    sources = catalogue.choose(view := lens.optics.views(motion.pose), guess)
    found = recall(lens, sources, maps[frames.rows, sources.slots])
    return _Guided(view, found, _views(found, frames), motion, scene.spread(motion.pose - before.pose))


def _observe(scene: Scene, lens: Lens, frame: Tensor, guided: _Guided) -> _Seen:
    """A drawn frame is aligned with the first layer. That is old where the camera returns, which undoes any drift."""
    assert guided.motion is not None
    assert guided.spread is not None
    found, pose, small = guided.found, guided.motion.pose, scene.shrunk(frame)
    usable = lens.inner * found.known[:, 0]
    usable = usable.addcmul(usable, found.hints[:, 0, HINTS.index("moving"), None], value=-1)
    recalled = scene.shrunk(guided.views.pictures[:, 0])
    expected, drawn = paired_textures((recalled, small), (usable, lens.inner.expand_as(usable)))
    known = Reference(expected, found.inverse_depth[:, 0], pose)
    shown, misfit = track(lens.optics, known, drawn, None, guided.spread)
    is_elsewhere = misfit < (unmoved_misfit(known, drawn) - CLEARLY).clamp(max=LOST)
    motion = guided.motion.corrected(torch.where(is_elsewhere[:, None], shown, pose))
    view, maps = lens.optics.views(motion.pose), scene.maps(small)
    return _Seen(motion, view, maps, outlines(view, maps))


def _whole_frame(
    guide: Guide, is_watched: bool, state: tuple[Any, ...], action: Tensor, draw: Callable[[Guidance], Tensor]
) -> tuple[Tensor, tuple[_Guided, _Seen, list[dict[str, Tensor]]]]:
    """Look, draw and observe. Also gives the last `Recollection`, if someone watches."""
    (scene, lens, before, guess, bank), told = state, list[Recollection]()
    with _geometry(action.device):
        guided = _look(scene, lens, before, action, guess, bank)
    with torch.autocast(action.device.type, enabled=False):
        guidance = guide([guided.views], [told.append] if is_watched else [])
    frame = draw(guidance)
    with _geometry(action.device):
        return frame, (guided, _observe(scene, lens, frame.float(), guided), list(map(vars, told[-1:])))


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


class Tracking(Remembering, Replayable):
    """In a rollout, each frame is guided at the pose that its action should lead to, and stored at the one it shows.

    In training every pose is known in advance, and only the few frames that are consulted have their depth read.
    """

    def __init__(
        self, scene: Scene, size: int, past: Past, guide: Guide, detail: GuideDetail | None, runner: Runner
    ) -> None:
        super().__init__(past, guide)
        self.scene, self._detail, self._replayed = scene, detail, runner.replayed
        self.full: FullSizeMemory | None = None
        (rows, count), device = past.present.shape, past.frames.device
        self.trains = past.actions is None
        with _geometry(device):
            poses, self.lens = self._poses(past), scene.lens()
            views = self.lens.optics.views(poses)
            self.coming = list(views[:, count:].unbind(1))
            self.bank = bank = SceneBank(scene, rows, min(size, poses.shape[1]) if self.trains else size, device)
            if past.actions is None:
                self.guess = scene.maps(past.frames[:, -1])[:, :1]
                self.first_slots = bank.add(views[:, :count], past.present, past.generated)
            else:
                self.motion = Motion(*(every[:, -1] for every in scene.motions(poses, past.actions)))
                maps = scene.maps(past.frames.flatten(0, 1))
                read = [part.unflatten(0, (rows, count)) for part in (maps, outlines(views.flatten(0, 1), maps))]
                self.guess, self.first_slots = read[0][:, -1, :1], bank.add(views, past.present, past.generated, *read)
            self.frames = Frames.of(past.frames, self.first_slots, bank.size)

    def _poses(self, past: Past) -> Tensor:
        if past.actions is None:
            assert past.poses is not None
            return past.poses
        if past.poses is not None and self.scene.unit:
            return self.scene.in_depths(past.poses)
        return self.scene.locate(past.frames, past.actions)

    @property
    def _stored(self) -> tuple[Catalogue, Frames, Tensor, Tensor]:
        return self.bank.catalogue, self.frames, self.bank.maps, self.bank.outlines

    @torch.no_grad()
    @full_precision()
    def _recall(self, action: Tensor) -> tuple[Views, _Guided]:
        if self.trains:
            sources = self.bank.catalogue.choose(view := self.coming.pop(0), self.guess)
            maps = self.scene.maps(to_float(self.frames.read(sources.slots).flatten(0, 1))).half()  # as in a bank
            found = recall(self.lens, sources, maps.unflatten(0, sources.slots.shape))
            guided = _Guided(view, found, _views(found, self.frames))
        else:
            before = self.guided[-1].motion if self.guided else self.motion
            guided = self._replayed(_look, self.scene, self.lens, before, action, self.guess, self._stored)
        return guided.views, guided

    def _file(self, frame: Tensor, guided: _Guided, generated: Tensor, view: Tensor, *read: Tensor) -> None:
        with _geometry(frame.device):
            slots = self.bank.add(view[:, None], self.active, generated, *(part[:, None] for part in read))
            self.frames.write(frame, slots)
        self.guess = read[0][:, :1]
        if self.full:
            self.full.waiting.append((guided.found.first_layer(), guided.views.pictures[:, 0], slots))

    def _store(self, frame: Tensor, guided: _Guided, generated: Tensor) -> None:
        with _geometry(frame.device):
            if self.trains:
                read = [guided.view, self.scene.maps(frame.float())]
            else:
                self.motion, *read = self._replayed(_observe, self.scene, self.lens, frame.float(), guided)
        self._file(frame, guided, generated, *read)

    def whole_frame(self) -> tuple[Any, ...]:
        state = self.scene, self.lens, self.motion, self.guess, self._stored
        return _whole_frame, self._guide, self.watcher is not None, state

    def take(self, frame: Tensor, outcome: Any) -> None:
        guided, (self.motion, *read), told = outcome
        if self.watcher:
            self.watcher(self.seen, Recollection(**told[0]))
        self._file(frame, guided, self._marks[1], *read)
        self.seen += 1

    def enlarging(self, frames: Tensor) -> Enlarging | None:
        if self._detail is None:
            return None
        if self.seen or frames.shape[:2] != self.first_slots.shape:
            raise UserError(
                "Give `enlarging` the frames that the world began from, at full size, before its first step."
            )
        self.full = FullSizeMemory(Frames.of(frames, self.first_slots, self.bank.size), self._detail)
        return self.full
