"""Memory: earlier frames, carried into the new view, enter the network and pass through a gate that it learns."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from stabletrain.config.actions import ActionSpace
from stabletrain.config.methods import MemorySettings
from stabletrain.data.recording.simulator import gives_poses
from stabletrain.data.store import EpisodeStore
from stabletrain.data.windows import Lookback
from stabletrain.fitting.camera import require_centred
from stabletrain.geometry.camera import Camera
from stabletrain.methods.base import Method, register_method
from stabletrain.methods.memory.flat import FlatGeometry
from stabletrain.methods.memory.scene import SceneGeometry
from stabletrain.models.base import WorldModel
from stabletrain.models.capabilities import Guided
from stabletrain.models.extension import Follower, Past
from stabletrain.utils.devices import constant, full_precision
from stabletrain.utils.errors import UserError
from stabletrain.utils.randomness import Noise

JITTER_DEGREES, JITTER_DEPTHS = 1.0, 0.03


def _revisiting(camera: Camera, context: int, poses: np.ndarray, targets: int) -> float:
    """How much nearer the last `targets` poses are to some frame before their context than to its first frame."""
    every = torch.from_numpy(poses)
    apart, times = camera.apart(every[-targets:, None], every), torch.arange(len(poses))
    oldest = times[-targets:, None] - context
    nearest = torch.where(times <= oldest, apart, torch.inf).amin(dim=1)
    return (apart.gather(1, oldest)[:, 0] - nearest).mean().item()


@register_method("memory", MemorySettings)
class Memory(Method):
    needs = (Guided,)
    used_at_inference = True
    changes_network = True

    def __init__(self, model: WorldModel, settings: MemorySettings, seed: int) -> None:
        super().__init__(model, settings, seed)
        self.geometry = (
            SceneGeometry(self, model, settings, seed) if settings.scene else FlatGeometry(self, model, settings)
        )
        self.by_action = (self.geometry.steps,)

    @property
    def for_upsampler(self) -> nn.Module | None:
        return getattr(self, "detail", None)

    def take_over(self, earlier: Method) -> None:
        """Either may lack the upsampler's part."""
        if (had_scene := bool(earlier.settings.scene)) != bool(self.settings.scene):
            raise UserError(
                "methods.memory: the checkpoint has another design of it, whose weights do not carry over. Set "
                f"methods.memory.scene={str(had_scene).lower()}, or start from a model without memory."
            )
        if had_scene and "renew" not in (scene := self.settings.scene).model_fields_set:
            scene.renew = earlier.settings.scene.renew  # its gates have learned under that
        own = self.state_dict()
        self.load_state_dict(own | {name: tensor for name, tensor in earlier.state_dict().items() if name in own})

    @full_precision()
    def calibrate(self, store: EpisodeStore, episodes: Sequence[int], space: ActionSpace) -> str:
        if not self.settings.scene or self.settings.scene.steps:
            require_centred(store, episodes)
        earlier = {name: tensor.clone() for name, tensor in self.named_buffers()}
        use_poses = self.settings.poses == "auto" and gives_poses(store)
        text = self.geometry.fit(store, episodes, space, use_poses, self.calibration_device)
        if earlier[self.geometry.steps].any() and not all(earlier[n].equal(now) for n, now in self.named_buffers()):
            text += " This fit replaces the checkpoint's own, so step 0 differs from the checkpoint."
        return text

    def lookback(self, store: EpisodeStore, space: ActionSpace, context: int) -> Lookback:
        merit = partial(_revisiting, self.geometry.camera_copy(), context)
        return Lookback(self.settings.history, self.geometry.poses(store, space), self.settings.revisits, merit)

    def follow(self, past: Past, noise: Noise | None = None) -> Follower:
        return self.geometry.follow(self._roughened(past, noise.branch("memory")) if noise else past)

    def _roughened(self, past: Past, noise: Noise) -> Past:
        """In some rows, drop the memory, change part of it, misalign it, or pass real frames off as generated.

        So the network learns how far to trust it.
        """
        assert past.poses is not None
        settings, count, width = self.settings, past.frames.shape[1], past.frames.shape[-1]
        drop, stale, misalign, disguise, left, recent = noise.uniform(6)[:, :, None].unbind(1)
        device = past.frames.device
        times, columns = torch.arange(past.poses.shape[1], device=device), torch.arange(width, device=device)
        is_old = times < count - self.geometry.spared
        changed = (stale < settings.stale) & ((columns / width - left).abs() < 0.15)  # as if something there had moved
        changed = changed[:, None, None, None] & is_old[:count, None, None, None]
        frames = torch.where(changed, past.frames.flip(-1), past.frames)
        shift = JITTER_DEPTHS * self.geometry.depth
        scale = shift * constant((1, 1, 0, 0, 0), device) + constant((0, 0, 0, JITTER_DEGREES, 0), device)
        jitter = noise.normal(1, 5) * scale * ((misalign < settings.misaligned) & is_old)[:, :, None]
        poses = past.poses + F.pad(jitter, (0, past.poses.shape[2] - 5))
        # A generated frame is never the true one, so the loss alone would not teach the model to keep to its own.
        disguised = (disguise < settings.disguised) & (times[:count] >= recent * count)
        present = past.present & (drop >= settings.dropped)
        return replace(past, frames=frames, poses=poses, present=present, generated=past.generated | disguised)
