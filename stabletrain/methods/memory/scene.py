"""The scene geometry: frames are stored with a learned depth at tracked poses, and recalled with occlusion."""

import copy
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stabletrain.config.actions import ActionSpace
from stabletrain.config.methods import MemorySettings
from stabletrain.data.recording.simulator import gives_poses
from stabletrain.data.store import EpisodeStore
from stabletrain.fitting.camera import field_of_view, loop_motion
from stabletrain.fitting.scene.cache import TrackedPoses, fill_scene
from stabletrain.geometry.camera import Camera
from stabletrain.geometry.scene import Scene
from stabletrain.methods.latent_guidance import LatentGuide, Views, fill_gaps
from stabletrain.methods.memory.gates import PixelGuide
from stabletrain.methods.memory.geometry import Geometry, Tells, no_camera, recollection
from stabletrain.methods.memory.scene_recall import HINTS, LAYERS
from stabletrain.methods.memory.scene_rollout import Tracking
from stabletrain.models.base import WorldModel
from stabletrain.models.capabilities import GuidedUpsampler, require
from stabletrain.models.codecs.latent_model import LatentModel
from stabletrain.models.extension import Follower, Guidance, Past
from stabletrain.utils.errors import UserError

STRETCH = 4  # over `blur`: a drawn pixel is not copied at all once it is stretched to 1.28 times its width


def _unstretched(views: Views) -> Tensor:
    """How far the gates may open. Copying its own frames as a walk enlarges them would blur them more at every step.

    Both go by the first layer. The second is often negative, to sharpen the first, and alone would make grain grow.
    """
    generated, blur = (views.hints[:, :1, HINTS.index(name), None] for name in ("generated", "blur"))
    return torch.addcmul(views.known, generated, blur, value=-STRETCH).relu_()


def _latest_first(views: Views) -> Views:
    """As `LatentGuide` takes them, with no gaps."""
    filled = fill_gaps(views.pictures.flatten(0, 1), views.known.flatten(0, 1)).view_as(views.pictures)
    return Views(filled.flip(1), views.known.flip(1), views.hints.flip(1))


class SceneGeometry(Geometry):
    steps = "scene.steps"
    spared = 4  # they stay as they are in a rollout too

    def __init__(self, memory: nn.Module, model: WorldModel, settings: MemorySettings, seed: int) -> None:
        assert settings.scene
        self.settings, self.fitting_steps, self.detail = settings, settings.scene.steps, None
        self.runner, self.own = model.runner, settings.scene
        self.scene = memory.scene = Scene(model.action_space.size, model.frame_size, settings.scene.width)
        self.guide = memory.guide = (
            LatentGuide(model, LAYERS, len(HINTS), settings.gate)
            if isinstance(model, LatentModel)
            else PixelGuide(model.feature_channels, LAYERS, len(HINTS), settings.gate, seed)
        )
        if settings.scene.upsampler and model.upsampling_factor:
            channels = require(model, GuidedUpsampler, "methods.memory.scene.upsampler").upsampler_channels
            self.detail = memory.detail = PixelGuide(channels, 1, len(HINTS) + 1, settings.gate, seed)

    def camera_copy(self) -> Camera:
        camera = Camera(len(self.scene.steps))
        camera.focal.copy_(self.scene.focal)
        camera.steps.copy_(self.scene.steps[:, :5])
        return camera

    def fit(
        self, store: EpisodeStore, episodes: Sequence[int], space: ActionSpace, use_poses: bool, device: torch.device
    ) -> str:
        scene = self.scene
        if self.fitting_steps:
            fill_scene(scene, store, episodes, space, self.fitting_steps, use_poses, self.settings.fov, device)
        elif not scene.unrest.any() or not scene.steps.any():
            raise UserError(
                "methods.memory.scene.steps is 0, but the checkpoint has no fitted scene to keep. Unset it."
            )
        elif scene.unit and not gives_poses(store):
            raise UserError(
                "The checkpoint's scene needs poses, and the data has none. Unset methods.memory.scene.steps."
            )
        camera, origin = self.camera_copy(), "the data's" if scene.unit else "tracked"
        does = loop_motion(camera, space) if space.loop else None
        if not (does if space.loop else scene.steps.any()):
            raise no_camera(
                [f"no motion was found for {'+'.join(space.loop) or 'any action'}"], "Or give data with poses."
            )
        text = f"Memory: the field of view is {field_of_view(camera, scene.between_bars):.1f}°"
        text += f", and {does}" if does else ""
        return (
            f"{text}. {scene.momentum[0]:.0%} of a move carries on into the next, and "
            f"{1 - scene.world_pixels().mean():.0%} of the picture is fixed to the screen. Poses are {origin}."
        )

    def poses(self, store: EpisodeStore, space: ActionSpace) -> Callable[[int, np.ndarray], np.ndarray]:
        return TrackedPoses(copy.deepcopy(self.scene).cpu(), store, space)

    def follow(self, past: Past) -> Follower:
        detail = self.detail and self._detail_guidance
        return Tracking(self.scene, self.settings.size, past, self._guidance, detail, self.runner)

    def _guidance(self, views: Sequence[Views], tells: Tells) -> Guidance:
        is_latent = isinstance(self.guide, LatentGuide)

        def show(gates: Tensor) -> None:
            for tell, own in zip(tells, views, strict=True):
                tell(recollection(own.pictures, own.known, gates.flip(1) if is_latent else gates, on_top=1))

        if is_latent:
            return self.guide([*map(_latest_first, views)], show if tells else None)
        return self.guide(views[0], show if tells else None, _unstretched(views[0]) if self.own.renew else None)

    def _detail_guidance(self, views: Views, small: Tensor) -> Guidance:
        """Only the detail that a small frame cannot hold is recalled, so the picture stays the one that was drawn."""
        assert self.detail is not None
        filled = fill_gaps(views.pictures[:, 0], views.known[:, 0])
        shrunk = F.interpolate(filled, small.shape[2:], mode="bicubic", antialias=True)
        missing = F.interpolate(small - shrunk, filled.shape[2:], mode="bicubic")[:, None]
        hints = torch.cat([views.hints, (8 * missing.abs().mean(dim=2, keepdim=True)).clamp(max=1)], dim=2)
        return self.detail(Views(views.pictures + missing, views.known, hints))
