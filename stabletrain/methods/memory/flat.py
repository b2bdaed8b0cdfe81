"""The flat geometry: poses are added up from the actions, and a stored frame is a flat picture."""

import copy
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from stabletrain.config.actions import ActionSpace
from stabletrain.config.methods import MemorySettings
from stabletrain.data.store import EpisodeStore
from stabletrain.fitting.camera import fit_camera
from stabletrain.geometry.camera import Camera
from stabletrain.methods.latent_guidance import GAIN, LatentGuide, Views, blended, fill_gaps
from stabletrain.methods.memory.bank import LAYERS, PLANES, Bank, Recall
from stabletrain.methods.memory.geometry import Geometry, Guide, Remembering, Tells, no_camera, recollection
from stabletrain.models.base import WorldModel
from stabletrain.models.codecs.latent_model import LatentModel
from stabletrain.models.extension import Follower, Guidance, Past

HINTS = 4  # the planes of `Recall.offset`
Moved = tuple[Tensor, Tensor]  # a pose, and the move that led to it


def _poses(camera: Camera, store: EpisodeStore, space: ActionSpace, episode: int, positions: np.ndarray) -> np.ndarray:
    if camera.knows_poses:
        return np.asarray(store.poses(episode))[positions, :5]
    first = positions.min()
    actions = space.encode(store.actions(episode)[first : positions.max()])
    return camera.add_up_quickly(torch.from_numpy(actions)).numpy()[positions - first]


class AddingUp(Remembering):
    def __init__(self, camera: Camera, size: int, past: Past, guide: Guide) -> None:
        super().__init__(past, guide)
        self.camera, (rows, count) = camera, past.present.shape
        if past.actions is not None and (past.poses is None or not camera.knows_poses):
            poses = camera.add_up(past.actions)
        else:
            assert past.poses is not None
            poses = past.poses[..., :5]  # it knows no roll
        self.pose, self.coming = poses[:, count - 1], list(poses[:, count:].unbind(1))
        self.velocity = (self.pose - poses[:, max(0, count - 2)])[:, :3]
        size = min(size, poses.shape[1]) if self.coming else size
        self.bank = Bank(camera, rows, size, tuple(past.frames.shape[3:]), past.frames.device)
        self.bank.add(past.frames, poses[:, :count], past.present, past.generated)

    def _recall(self, action: Tensor) -> tuple[Recall, Moved]:
        pose, velocity = self.guided[-1] if self.guided else (self.pose, self.velocity)
        moved = (self.coming.pop(0), velocity) if self.coming else self.camera.advance(pose, velocity, action)
        return self.bank.recall(moved[0]), moved

    def _store(self, frame: Tensor, guided: Moved, generated: Tensor) -> None:
        self.pose, self.velocity = guided
        self.bank.add(frame[:, None], self.pose[:, None], self.active, generated)


class FlatGeometry(Geometry):
    steps = "camera.steps"

    def __init__(self, memory: nn.Module, model: WorldModel, settings: MemorySettings) -> None:
        self.memory, self.settings, self.latents = memory, settings, None
        self.camera = memory.camera = Camera(model.action_space.size)
        if isinstance(model, LatentModel):
            self.latents = memory.latents = LatentGuide(model, LAYERS, HINTS, settings.gate)
            return
        # Two gates and the logarithm of inverse depth, from the network's features and from the planes themselves.
        memory.to_inputs = nn.Linear(PLANES, model.feature_channels, bias=False)
        memory.from_features = nn.Linear(model.feature_channels, LAYERS + 1)
        memory.from_planes = nn.Linear(PLANES, LAYERS + 1, bias=False)
        for weight in memory.parameters():
            nn.init.zeros_(weight)

    @property
    def depth(self) -> Tensor:
        return self.camera.depth

    def camera_copy(self) -> Camera:
        return copy.deepcopy(self.camera).cpu()

    def fit(
        self, store: EpisodeStore, episodes: Sequence[int], space: ActionSpace, use_poses: bool, device: torch.device
    ) -> str:
        fit = fit_camera(self.camera, store, episodes, space, use_poses, self.settings.fov)
        if fit.faults:
            step = "give data with poses, or track it with methods.memory.scene=true"
            raise no_camera(fit.faults, f"Where actions do not fix the motion, {step}.")
        return fit.text

    def poses(self, store: EpisodeStore, space: ActionSpace) -> Callable[[int, np.ndarray], np.ndarray]:
        return partial(_poses, self.camera_copy(), store, space)

    def follow(self, past: Past) -> Follower:
        return AddingUp(
            self.camera, self.settings.size, past, self._latent_guidance if self.latents else self._guidance
        )

    def _views(self, recall: Recall) -> Views:
        """Warped as if the scene were a wall at the usual depth. A layer's gaps are filled from the other first."""
        pictures, known = recall.pictures(recall.parallax.new_tensor(float(self.settings.warp)))
        merged, either = torch.where(known, pictures, pictures.flip(1)), known | known.flip(1)
        return Views(fill_gaps(merged.flatten(0, 1), either.flatten(0, 1)).view_as(merged), known, recall.offset)

    def _latent_guidance(self, recalls: Sequence[Recall], tells: Tells) -> Guidance:
        views = [self._views(recall) for recall in recalls]

        def show(gates: Tensor) -> None:
            for tell, view in zip(tells, views, strict=True):
                tell(recollection(view.pictures, view.known, gates, on_top=0))

        assert self.latents is not None
        return self.latents(views, show if tells else None)

    def _guidance(self, recalls: Sequence[Recall], tells: Tells) -> Guidance:
        (recall,), layer = recalls, self.memory.get_submodule  # by name, since an adapter may have taken its place
        planes = recall.planes().movedim(1, -1).contiguous()
        prior = layer("from_planes")(planes)

        def amend(estimate: Tensor, features: Tensor) -> Tensor:
            outputs = GAIN * (layer("from_features")(features.movedim(1, -1).to(prior.dtype)) + prior).float()
            outputs = outputs.movedim(-1, 1).contiguous()[:, :, None]
            pictures, known = recall.pictures(outputs[:, LAYERS:].clamp(-4, 3).exp() * self.settings.warp)
            gates = outputs[:, :LAYERS].tanh() * (known & self.settings.gate)
            for tell in tells:
                tell(recollection(pictures, known, gates, on_top=0))
            return blended(estimate, pictures, gates, reversed(range(LAYERS)))  # real frames have the last word

        return Guidance(layer("to_inputs")(planes).movedim(-1, 1), amend)
