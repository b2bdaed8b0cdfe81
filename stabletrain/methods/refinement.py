"""Refinement sampling: add noise to a sampled frame, and sample again from there."""

from collections.abc import Callable

from torch import Tensor

from stabletrain.config.methods import RefinementSettings
from stabletrain.methods.base import Method, register_method
from stabletrain.utils.randomness import Noise


@register_method("refinement", RefinementSettings)
class Refinement(Method):
    needs_training = False

    def revise(self, frame: Tensor, resample: Callable[[Tensor, float], Tensor], noise: Noise) -> Tensor:
        sigma = self.settings.sigma
        return resample(frame + sigma * noise.normal(*frame.shape[1:]), sigma)
