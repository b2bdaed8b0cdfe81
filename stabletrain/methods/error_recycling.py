"""Error recycling (Stable Video Infinity; Li et al., 2025): train on contexts that carry the model's own errors."""

import torch
from pydantic import Field
from torch import Tensor

from stabletrain import Method, Noise, Settings, WorldModel, register_method
from stabletrain.models import Prediction, Windows


class ErrorRecyclingSettings(Settings):
    """Add the model's own earlier errors to its contexts in training."""

    share: float = Field(default=0.5, gt=0, le=1)
    """Share of training windows whose context gets errors."""
    size: int = Field(default=256, ge=1, le=65_536)
    """The newest errors that are kept, each of one frame."""


@register_method("error_recycling", ErrorRecyclingSettings)
class ErrorRecycling(Method):
    reads_pixels = False  # a latent backbone's errors are in its latents
    bank: Tensor

    def __init__(self, model: WorldModel, settings: ErrorRecyclingSettings, seed: int) -> None:
        super().__init__(model, settings, seed)
        self.register_buffer("bank", torch.empty(0))

    def take_over(self, earlier: Method) -> None:
        """A new fine-tune begins with no errors, since its frames may be of another size."""

    def alter_batch(self, batch: Windows, noise: Noise) -> Windows:
        """Each context frame of a chosen row gets an error of its own. The targets stay clean."""
        if not len(self.bank):
            return batch
        chosen = noise.uniform(1, 1, 1, 1) < self.settings.share
        errors = self.bank[(noise.uniform(batch.context.shape[1]) * len(self.bank)).long()]
        return batch.with_context(batch.context + chosen * errors)

    def observe(self, batch: Windows, prediction: Prediction) -> Tensor:
        errors = (prediction.denoised - batch.targets)[:, -1].float()
        return errors if batch.adrift is None else errors * ~batch.adrift.view(-1, 1, 1, 1)  # those have no target

    def update(self, observed: Tensor) -> None:
        self.bank = torch.cat([self.bank, observed[observed.flatten(1).any(dim=1)]])[-self.settings.size :]
