"""Memory: earlier frames, turned into the new view, enter the network and pass through a gate that it learns."""

import copy
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from stabletrain.config.actions import ActionSpace
from stabletrain.config.methods import MemorySettings
from stabletrain.data.recording.simulator import gives_poses
from stabletrain.data.store import EpisodeStore
from stabletrain.data.windows import Lookback
from stabletrain.fitting.camera import fit_camera, require_centred
from stabletrain.geometry.camera import Camera
from stabletrain.methods.base import Method, register_method
from stabletrain.methods.latent_guidance import LatentGuide, Views, fill_gaps
from stabletrain.methods.memory.augmentation import roughen
from stabletrain.methods.memory.bank import LAYERS, PLANES, Recall
from stabletrain.methods.memory.revisits import revisiting
from stabletrain.methods.memory.rollout import Remembering
from stabletrain.methods.memory.scene_method import SceneMemory
from stabletrain.models.base import WorldModel
from stabletrain.models.capabilities import Guided
from stabletrain.models.codecs.latent_model import LatentModel
from stabletrain.models.extension import Follower, Guidance, Past, Recollection
from stabletrain.utils.devices import full_precision
from stabletrain.utils.errors import UserError
from stabletrain.utils.randomness import Noise

HINTS = 4  # the planes of `Recall.offset`
Tells = Sequence[Callable[[Recollection], None]]
GAIN = 12  # of gates and depth, so that so few weights learn within a short fine-tune, at the backbone's rate


def _poses(camera: Camera, store: EpisodeStore, space: ActionSpace, episode: int, positions: np.ndarray) -> np.ndarray:
    if camera.knows_poses:
        return np.asarray(store.poses(episode))[positions, :5]
    first = positions.min()
    actions = space.encode(store.actions(episode)[first : positions.max()])
    return camera.add_up_quickly(torch.from_numpy(actions)).numpy()[positions - first]


def _recollection(pictures: Tensor, known: Tensor, gates: Tensor) -> Recollection:
    """Both layers (B,LAYERS,·,H,W) as one picture, in which each pixel is from the layer that counts for more."""
    real_share, generated_gate = gates.clamp(min=0).unbind(1)  # a negative gate copies nothing
    generated_share = generated_gate * (1 - real_share)
    from_real = known[:, 0] & (real_share >= generated_share)
    picture = torch.where(from_real, pictures[:, 0], pictures[:, 1]).clamp(-1, 1)
    return Recollection(picture, known.any(dim=1)[:, 0], (real_share + generated_share)[:, 0])


@register_method("memory", MemorySettings)
class Memory(Method):
    needs = (Guided,)
    used_at_inference = True
    changes_network = True
    follows = True
    by_action = ("camera.steps",)

    def __init__(self, model: WorldModel, settings: MemorySettings, seed: int) -> None:
        super().__init__(model, settings, seed)
        self.camera = Camera(model.action_space.size)
        self.latents = None
        if isinstance(model, LatentModel):
            self.latents = LatentGuide(model, LAYERS, HINTS, settings.gate)
            return
        # Two gates and the logarithm of inverse depth, from the network's features and from the planes themselves.
        self.to_inputs = nn.Linear(PLANES, model.feature_channels, bias=False)
        self.from_features = nn.Linear(model.feature_channels, LAYERS + 1)
        self.from_planes = nn.Linear(PLANES, LAYERS + 1, bias=False)
        for weight in self.parameters():
            nn.init.zeros_(weight)

    @classmethod
    def kind_for(cls, settings: MemorySettings) -> type[Method]:
        return SceneMemory if settings.scene else cls

    @full_precision()
    def calibrate(self, store: EpisodeStore, episodes: Sequence[int], space: ActionSpace) -> str:
        use_poses = self.settings.poses == "auto" and gives_poses(store)
        require_centred(store, episodes)
        fit = fit_camera(self.camera, store, episodes, space, use_poses, self.settings.fov)
        if fit.faults:
            raise UserError(
                f"methods.memory cannot fit a camera to this data: {'; '.join(fit.faults)}. Check that data.actions "
                "and data.action_shift fit the frames, and that the data takes the loop's action. Where actions do "
                "not fix the motion, give data with poses, or track it with methods.memory.scene=true. For a camera "
                "that never moves, set methods.memory=false."
            )
        return fit.text

    def lookback(self, store: EpisodeStore, space: ActionSpace, context: int) -> Lookback:
        camera = copy.deepcopy(self.camera).cpu()  # for the loader, wherever the model goes
        poses, merit = partial(_poses, camera, store, space), partial(revisiting, camera, context)
        return Lookback(self.settings.history, poses, self.settings.revisits, merit)

    def follow(self, past: Past, noise: Noise | None = None) -> Follower:
        if noise:
            past = roughen(past, self.settings, self.camera, noise.branch("memory"))
        guidance = self._guidance if self.latents is None else self._latent_guidance
        return Remembering(self.camera, self.settings.size, past, guidance)

    def _views(self, recall: Recall) -> Views:
        """Warped as if the scene were a wall at the usual depth. A layer's gaps are filled from the other first."""
        pictures, known = recall.pictures(recall.parallax.new_tensor(float(self.settings.warp)))
        merged, either = torch.where(known, pictures, pictures.flip(1)), known | known.flip(1)
        return Views(fill_gaps(merged.flatten(0, 1), either.flatten(0, 1)).view_as(merged), known, recall.offset)

    def _latent_guidance(self, recalls: Sequence[Recall], tells: Tells) -> Guidance:
        views = [self._views(recall) for recall in recalls]

        def show(gates: Tensor) -> None:
            for tell, view in zip(tells, views, strict=True):
                tell(_recollection(view.pictures, view.known, gates * view.known))

        assert self.latents is not None
        return self.latents(views, show if tells else None)

    def _guidance(self, recalls: Sequence[Recall], tells: Tells) -> Guidance:
        (recall,) = recalls
        planes = recall.planes().movedim(1, -1).contiguous()
        prior = self.from_planes(planes)

        def amend(estimate: Tensor, features: Tensor) -> Tensor:
            outputs = GAIN * (self.from_features(features.movedim(1, -1).to(prior.dtype)) + prior).float()
            outputs = outputs.movedim(-1, 1).contiguous()[:, :, None]
            pictures, known = recall.pictures(outputs[:, LAYERS:].clamp(-4, 3).exp() * self.settings.warp)
            gates = outputs[:, :LAYERS].tanh() * (known & self.settings.gate)
            for tell in tells:
                tell(_recollection(pictures, known, gates))
            for layer in reversed(range(LAYERS)):  # real frames have the last word
                estimate = torch.addcmul(estimate, gates[:, layer], pictures[:, layer] - estimate)
            return estimate

        return Guidance(self.to_inputs(planes).movedim(-1, 1), amend)
