"""Memory with `scene`: frames are stored with a learned depth at tracked poses, and recalled with occlusion."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stabletrain.config.actions import ActionSpace
from stabletrain.config.methods import MemorySettings
from stabletrain.data.recording.simulator import gives_poses
from stabletrain.data.store import EpisodeStore
from stabletrain.data.windows import Lookback
from stabletrain.fitting.camera import field_of_view, loop_motion, require_centred
from stabletrain.geometry.camera import Camera
from stabletrain.geometry.scene import Scene
from stabletrain.methods.base import Method
from stabletrain.methods.latent_guidance import LatentGuide, Views, fill_gaps
from stabletrain.methods.memory.augmentation import roughen_scene
from stabletrain.methods.memory.gates import PixelGuide
from stabletrain.methods.memory.revisits import revisiting
from stabletrain.methods.memory.scene_cache import TrackedPoses, fill_scene
from stabletrain.methods.memory.scene_recall import HINTS, LAYERS
from stabletrain.methods.memory.scene_rollout import Tracking
from stabletrain.models.base import WorldModel
from stabletrain.models.capabilities import Guided, GuidedUpsampler, require
from stabletrain.models.codecs.latent_model import LatentModel
from stabletrain.models.extension import Follower, Guidance, Past, Recollection
from stabletrain.utils.devices import full_precision
from stabletrain.utils.errors import UserError
from stabletrain.utils.randomness import Noise


def _recollection(views: Views, gates: Tensor) -> Recollection:
    """Both layers as one picture, in which each pixel is from the layer that counts for more."""
    first_gate, latest_share = (gates * views.known).clamp(min=0).unbind(1)  # a negative gate copies nothing
    first_share = first_gate * (1 - latest_share)
    picture = torch.where(first_share >= latest_share, views.pictures[:, 0], views.pictures[:, 1])
    return Recollection(picture, views.known[:, 0, 0], (first_share + latest_share)[:, 0])


def _latest_first(views: Views) -> Views:
    """As `LatentGuide` takes them, with no gaps."""
    filled = fill_gaps(views.pictures.flatten(0, 1), views.known.flatten(0, 1)).view_as(views.pictures)
    return Views(filled.flip(1), views.known.flip(1), views.hints.flip(1))


class SceneMemory(Method):
    needs = (Guided,)
    used_at_inference = True
    changes_network = True
    follows = True
    by_action = ("scene.steps",)

    def __init__(self, model: WorldModel, settings: MemorySettings, seed: int) -> None:
        super().__init__(model, settings, seed)
        assert settings.scene
        self.scene = Scene(model.action_space.size, model.frame_size, settings.scene.width)
        self.guide: LatentGuide | PixelGuide
        if isinstance(model, LatentModel):
            self.guide = LatentGuide(model, LAYERS, len(HINTS), settings.gate)
        else:
            self.guide = PixelGuide(model.feature_channels, LAYERS, len(HINTS), settings.gate, seed)
        self.detail = None
        if settings.scene.upsampler and model.upsampling_factor:
            channels = require(model, GuidedUpsampler, "methods.memory.scene.upsampler").upsampler_channels
            self.detail = PixelGuide(channels, 1, len(HINTS) + 1, settings.gate, seed)

    @property
    def for_upsampler(self) -> nn.Module | None:
        return self.detail

    @property
    def camera(self) -> Camera:
        """The lens and the actions' steps, as memory without a scene has them. It is a copy, on the CPU."""
        camera = Camera(len(self.scene.steps))
        camera.focal.copy_(self.scene.focal)
        camera.steps.copy_(self.scene.steps[:, :5])
        return camera

    def take_over(self, earlier: Method) -> None:
        """Either may lack the upsampler's part."""
        own = self.state_dict()
        self.load_state_dict(own | {name: tensor for name, tensor in earlier.state_dict().items() if name in own})

    @full_precision()
    def calibrate(self, store: EpisodeStore, episodes: Sequence[int], space: ActionSpace) -> str:
        scene, earlier = self.scene, self.scene.steps.clone()
        if self.settings.scene.steps:
            require_centred(store, episodes)
            fill_scene(scene, store, episodes, space, self.settings)
        elif not scene.unrest.any() or not scene.steps.any():
            raise UserError(
                "methods.memory.scene.steps is 0, but the checkpoint has no fitted scene to keep. Unset it."
            )
        elif scene.unit and not gives_poses(store):
            raise UserError(
                "The checkpoint's scene needs poses, and the data has none. Unset methods.memory.scene.steps."
            )
        origin = "the data's" if scene.unit else "tracked"
        does = loop_motion(self.camera, space) if space.loop else None
        if not (does if space.loop else scene.steps.any()):
            raise UserError(
                f"methods.memory.scene cannot fit a camera to this data: no motion was found for "
                f"{'+'.join(space.loop) or 'any action'}. Check that data.actions and data.action_shift fit the "
                "frames, and that the data takes the loop's action, or give data with poses. For a camera that never "
                "moves, set methods.memory=false."
            )
        text = f"Memory: the field of view is {field_of_view(self.camera, scene.between_bars):.1f}°"
        text += f", and {does}" if does else ""
        text += (
            f". {scene.momentum[0]:.0%} of a move carries on into the next, and {1 - scene.world_pixels().mean():.0%} "
            f"of the picture is fixed to the screen. Poses are {origin}."
        )
        if earlier.any() and not torch.equal(earlier, scene.steps):
            text += " This fit replaces the checkpoint's own, so step 0 differs from the checkpoint."
        return text

    def lookback(self, store: EpisodeStore, space: ActionSpace, context: int) -> Lookback:
        scene = copy.deepcopy(self.scene).cpu()  # for the loader, wherever the model goes
        merit = partial(revisiting, self.camera, context)
        return Lookback(self.settings.history, TrackedPoses(scene, store, space), self.settings.revisits, merit)

    def follow(self, past: Past, noise: Noise | None = None) -> Follower:
        if noise:
            past = roughen_scene(past, self.settings, noise.branch("memory"))
        return Tracking(self.scene, self.settings.size, past, self._guidance, self.detail and self._detail_guidance)

    def _guidance(self, views: Sequence[Views], tells: Sequence[Callable[[Recollection], None]]) -> Guidance:
        is_latent = isinstance(self.guide, LatentGuide)

        def show(gates: Tensor) -> None:
            for tell, own in zip(tells, views, strict=True):
                tell(_recollection(own, gates.flip(1) if is_latent else gates))

        return self.guide([*map(_latest_first, views)] if is_latent else views[0], show if tells else None)

    def _detail_guidance(self, views: Views, small: Tensor) -> Guidance:
        """Only the detail that a small frame cannot hold is recalled, so the picture stays the one that was drawn."""
        assert self.detail is not None
        filled = fill_gaps(views.pictures[:, 0], views.known[:, 0])
        shrunk = F.interpolate(filled, small.shape[2:], mode="bicubic", antialias=True)
        missing = F.interpolate(small - shrunk, filled.shape[2:], mode="bicubic")[:, None]
        hints = torch.cat([views.hints, (8 * missing.abs().mean(dim=2, keepdim=True)).clamp(max=1)], dim=2)
        return self.detail(replace(views, pictures=views.pictures + missing, hints=hints))
