"""A backbone of your own: a 3-D convolution over the context and a noisy frame, which it denoises in one step.

stabletrain --import clip_backbone train doom/control model.checkpoint=null model.new.variant=clip out=runs/clip
"""

from typing import Any, Self

import torch
from diffusers.configuration_utils import register_to_config
from torch import Tensor, nn

import stabletrain
from stabletrain import ActionSpace, ModelSettings, Noise
from stabletrain.models import Given, Guided, Learned, Revising, Windows


class ClipSettings(stabletrain.Settings):
    width: int = 16
    """Channels of a new network."""


@stabletrain.register_backbone("clip", settings=ClipSettings)
class ClipModel(stabletrain.FrameModel, Guided, Revising):
    @register_to_config  # these arguments are saved in config.json, and build the model again
    def __init__(
        self, frame_size: list[int], action_space: dict, context: int, width: int, methods: Any = None, format: int = 1
    ) -> None:
        super().__init__()
        self.register_to_config(methods=methods or {})
        self.action_space = ActionSpace(**action_space)
        self.table = nn.Parameter(torch.randn(self.action_space.size, width))
        self.first = nn.Conv3d(3, width, (context + 1, 5, 5), padding=(0, 2, 2))
        self.last = nn.Conv2d(width, 3, 3, padding=1)

    @classmethod
    def new(cls, settings: ModelSettings, space: ActionSpace | None, seed: int) -> Self:
        """For `model.new`. torch's generator is already seeded."""
        actions = (space or ActionSpace.named("csgo")).model_dump()
        return cls(settings.frame_size or [30, 56], actions, settings.new.context_length, settings.clip.width)

    @property
    def context_length(self) -> int:
        return self.config["context"]

    @property
    def action_table(self) -> Tensor:
        return self.table

    @property
    def feature_channels(self) -> int:
        return self.config["width"]

    def denoise(self, noisy: Tensor, given: Given) -> Tensor:
        clip = torch.cat([given.context, noisy[:, None]], dim=1).transpose(1, 2)
        features = sum((guidance.inputs for guidance in given.guidance), self.first(clip)[:, :, 0])
        features = (features * given.actions[:, -1, :, None, None]).relu()
        estimate = given.context[:, -1] + self.last(features)
        for guidance in given.guidance:  # with `inputs` above, this is all that memory asks for
            estimate = guidance.amend(estimate, features)
        return estimate

    def learn(self, target: Tensor, given: Given, noise: Noise, windows: Windows) -> Learned:
        """All randomness comes from `noise`, which makes resuming and several ranks exact."""
        estimate = self.denoise(noise.normal(*target.shape[1:]), given)
        return (estimate - target).square().mean(dim=(1, 2, 3)), estimate, estimate.detach().clamp(-1, 1)

    def sample(self, given: Given, noise: Noise, start: tuple[Tensor, float] | None = None) -> Tensor:
        return self.denoise(start[0] if start else noise.normal(3, *self.frame_size), given).clamp(-1, 1)
