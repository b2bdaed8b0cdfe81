"""The revisit score: recorded play comes back to a view that has left the context, and its last frame is scored."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stabletrain.config.evaluation import EvalSettings
from stabletrain.config.methods import SceneSettings
from stabletrain.evaluation.protocols.base import Makers, Measured, Trial, plain
from stabletrain.evaluation.protocols.footage import Footage
from stabletrain.evaluation.protocols.recorded import RecordedPlay, held_still
from stabletrain.evaluation.protocols.starts import choose_starts, describe_starts
from stabletrain.evaluation.record import Scores
from stabletrain.evaluation.result import Result
from stabletrain.evaluation.run import Job, Source, run
from stabletrain.fitting.camera import field_of_view, fit_camera
from stabletrain.fitting.scene.cache import TrackedPoses, fill_scene
from stabletrain.geometry.camera import Camera, axes
from stabletrain.geometry.scene import Scene
from stabletrain.metrics.distance import Distance
from stabletrain.metrics.intervals import estimate, floored
from stabletrain.utils.errors import UserError

NEAREST, ANOTHER = "Nearest real frame", "Another clip"
AWAY, ALIKE = 0.75, 0.19  # fields of view
NEAR_STRIDES = 4  # a stride is a step at full speed
SAMPLED_EPISODES = 32  # from which the field of view and the stride are measured
Poses = Callable[[int], np.ndarray]
"""From an episode to its poses, (T,5) or (T,6)."""


@dataclass(frozen=True)
class Limits:
    """Angles are in degrees, and lengths in the unit of the poses."""

    away: float
    """The last view faces further than this from each frame of the context."""
    alike: float
    near: float
    """An older frame lies within this angle and this length of it."""
    walk: float
    """If the nearest such frame is this far off, the return is after a walk, and otherwise after a turn."""


DOOM = Limits(80, 20, 96, 24)


def _limits(fov: float, poses: Poses, episodes: Sequence[int]) -> Limits:
    moves = np.concatenate([np.linalg.norm(np.diff(poses(e)[:, :3], axis=0), axis=1) for e in episodes])
    stride = float(np.quantile(moves[moves > 0], 0.95)) if moves.any() else 1.0
    return Limits(*(float(f"{limit:.2g}") for limit in (AWAY * fov, ALIKE * fov, NEAR_STRIDES * stride, stride)))


def _poses_of(footage: Footage, tracking_steps: int) -> tuple[Poses, Limits]:
    store, space, sample = footage.store, footage.space, footage.episodes[:SAMPLED_EPISODES]

    def recorded(episode: int) -> np.ndarray:
        return np.asarray(store.poses(episode))

    if store.is_simulated:
        return recorded, DOOM
    camera = Camera(space.size)
    if store.poses(sample[0]) is not None:
        fit_camera(camera, store, sample, space, use_poses=True, fov=None)
        return recorded, _limits(field_of_view(camera, 1), recorded, sample)
    scene = Scene(space.size, store.frame_size, SceneSettings().width)
    # On the CPU, since a GPU adds in no fixed order, and would pick other clips each time.
    fill_scene(scene, store, footage.episodes, space, tracking_steps)
    camera.focal.copy_(scene.focal)
    tracker = TrackedPoses(scene, store, space)
    tracked = cache(lambda episode: tracker(episode, np.arange(int(store.lengths[episode]))))
    return tracked, _limits(field_of_view(camera, scene.between_bars), tracked, sample)


def revisited(given: np.ndarray, last: np.ndarray, window: int, limits: Limits) -> tuple[int, bool] | None:
    """Which of the `given` poses the `last` one comes back to, if any, and whether that is after a walk."""
    ahead = axes(torch.tensor(np.vstack([given, last])[:, :5]))[..., 2].numpy()
    angles = np.degrees(np.arccos((ahead[:-1] @ ahead[-1]).clip(-1, 1)))
    lengths = np.linalg.norm(given[:, :3] - last[:3], axis=1)
    fits = (angles <= limits.alike) & (lengths <= limits.near)
    if (angles[-window:] <= limits.away).any() or not fits.any():
        return None
    nearest = int(np.where(fits, angles / limits.alike + lengths / limits.near, np.inf).argmin())
    return nearest, bool(lengths[nearest] >= limits.walk)


class _ContextOnly(Source[Trial]):
    """The same model, without the real frames from before its context."""

    def __init__(self, source: Source[Trial], window: int) -> None:
        self.source, self.window, self.active = source, window, source.active  # type: ignore[method-assign]
        self.name, self.batch_size = f"{source.name} context-only", source.batch_size

    def draw(self, clips: Sequence[Trial]) -> Sequence[Tensor]:
        return self.source.draw([replace(clip, fewest_given=self.window) for clip in clips])


class Revisits(RecordedPlay):
    prefix, reach = "revisit_", 3 / 56  # three pixels of the bundled models' frames

    def __init__(self, footage: Footage, settings: EvalSettings, distances: dict[str, Distance]) -> None:
        assert settings.revisit
        self.footage, self.window, length = footage, settings.revisit.window, settings.length[0]
        poses, self.limits = _poses_of(footage, settings.revisit.tracking_steps)

        def found(episode: int, position: int) -> tuple[int, bool] | None:
            if position + length >= len(own := poses(episode)):
                return None
            given = own[position + 1 - settings.context : position + 1]
            return revisited(given, own[position + length], self.window, self.limits)

        store = footage.store
        self.starts = choose_starts(store, footage.episodes, settings, lambda *at: bool(found(*at)), at_rest=False)[0]
        if not self.starts:
            raise UserError(
                f"No held-out play comes back, in eval.length={length} steps, to one of the eval.context="
                f"{settings.context} frames before them. Give recordings that look back, or use eval.protocol=replay."
            )
        self.nearest, self.walked = zip(*filter(None, (found(s.episode, s.position) for s in self.starts)), strict=True)
        super().__init__(settings, distances, footage.origins(self.starts), footage.overlay)

    def describe(self) -> dict[str, Any]:
        store = self.footage.store
        poses = "tracked" if store.poses(self.starts[0].episode) is None else "recorded"
        revisit = {"window": self.window, "poses": poses, "largest_shift": self.reach, **vars(self.limits)}
        starts = describe_starts(store, self.starts, "coming back", self.settings)
        return starts | {"revisit": revisit, "resolution": self.footage.size} | super().describe()

    def expectations(self, trials: Sequence[Trial]) -> list[bool]:
        return [self.walked[trial.number] for trial in trials]

    def compare(self, trials: Sequence[Trial], videos: Tensor, recorded: Tensor) -> list[Measured]:
        named = {f"revisit_{name}": distance for name, distance in self.distances.items()}
        found, measured = self.errors(named, videos[:, -1:], recorded[:, -1:]), [Measured({}) for _ in trials]
        for name in self.distances:
            errors = map(plain, found[f"revisit_{name}"][:, 0].tolist())
            for one, error, walked in zip(measured, errors, self.expectations(trials), strict=True):
                one.values[f"revisit_{name}"] = error
                one.values[f"turned_{name}"], one.values[f"walked_{name}"] = (None, error) if walked else (error, None)
        return measured

    def scores(self, measured: list[Measured], length: int, device: torch.device) -> tuple[Scores, Scores]:
        scores = {f"revisit_{name}": self.estimate(measured, f"revisit_{name}") for name in self.distances}
        for kind, walked in (("turned", False), ("walked", True)):
            numbers = [number for number, own in enumerate(self.walked) if own == walked]
            for key in (f"{kind}_{name}" for name in self.distances if numbers):
                score = estimate([measured[n].values[key] for n in numbers], [self.groups[n] for n in numbers])
                scores[key] = floored(score) | {"clips": len(numbers)}
        return scores, {}

    def references(self) -> Makers:
        makers = super().references()
        makers[NEAREST] = held_still(lambda clip: self.given_frames(clip.number)[self.nearest[clip.number]])

        def another(clip: Trial) -> Tensor:
            later = np.roll(np.arange(len(self.groups)), -clip.number)
            number = next(int(n) for n in later if self.groups[n] != self.groups[clip.number])
            return self.trial(number, self.lengths[0]).recorded[-1]

        return makers | ({ANOTHER: held_still(another)} if len(set(self.groups)) > 1 else {})

    def caveats(self, context_length: int) -> Iterator[str]:
        yield from super().caveats(context_length)
        if context_length > self.window:
            yield (
                f"The model's context of {context_length} frames is longer than eval.revisit.window, so it may hold "
                "the view that is revisited."
            )

    def complete(self, result: Result, source: Source[Trial], job: Job) -> None:
        """The gain from the past."""
        if "context_length" not in result.record["model"]:
            return result.add_notes("The model has no `context_length`, so its gain from older frames is not measured.")
        without = run(self, _ContextOnly(source, self.window), job)
        clips = [loop["values"][str(result.length)] for loop in result.record["loops"]]
        for name in self.distances:
            for values, one in zip(clips, without, strict=True):
                own, alone = values[f"revisit_{name}"], one.values[f"revisit_{name}"]
                values[f"context_only_{name}"] = alone
                values[f"gain_{name}"] = None if own is None or alone is None else alone - own
            for key in (f"context_only_{name}", f"gain_{name}"):
                result.scores[key] = floored(estimate([values[key] for values in clips], self.groups), key)
