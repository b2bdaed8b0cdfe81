"""History guidance (Song et al., 2025): push each estimate away from what a noised context would give."""

import torch
from pydantic import Field
from torch import Tensor

from stabletrain import Method, Noise, Settings, UserError, WorldModel, register_method
from stabletrain.models import Denoiser


class HistoryGuidanceSettings(Settings):
    """Guidance by the context, in sampling. It calls the network twice for each estimate."""

    weight: float = Field(default=1.5, ge=0)
    """w. 1 is the model as it is, and more follows the context more strongly."""
    level: float = Field(default=1.0, gt=0)
    """The deviation σ of the noise on the weakened context."""


@register_method("history_guidance", HistoryGuidanceSettings)
class HistoryGuidance(Method):
    needs_training = False

    def __init__(self, model: WorldModel, settings: HistoryGuidanceSettings, seed: int) -> None:
        super().__init__(model, settings, seed)
        if not model.knows_noisy_contexts:
            raise UserError(
                "methods.history_guidance needs a model that has learned noised contexts. Fine-tune with "
                "model.noise.context=true."
            )

    def denoise(
        self, denoiser: Denoiser, noisy: Tensor, context: Tensor, context_level: float, level: float, noise: Noise
    ) -> Tensor:
        """D(c̃) + w·(D(c) − D(c̃))."""
        sigma = self.settings.level
        weakened = denoiser(noisy, context + sigma * noise.normal(*context.shape[1:]), sigma)
        return torch.lerp(weakened, denoiser(noisy, context, context_level), self.settings.weight)
