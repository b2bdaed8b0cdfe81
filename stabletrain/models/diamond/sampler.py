"""DIAMOND's sampler: EDM's Algorithm 2, with the departures that its checkpoints were tuned under."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

from torch import Tensor

from stabletrain.models.diamond.denoiser import Conditions, Denoiser, one_level
from stabletrain.utils.randomness import Noise

Estimator = Callable[[Tensor, Tensor, Conditions], Tensor]
"""D: from a noisy frame, its σ and the conditions, an estimate of the clean frame."""


@dataclass(frozen=True)
class Sampler:
    steps: int
    sigma_min: float
    sigma_max: float
    rho: float = 7
    order: int = 1
    s_churn: float = 0
    s_tmin: float = 0
    s_tmax: float | None = None
    """None is no limit."""
    s_noise: float = 1
    s_cond: float = 0

    def levels(self) -> list[float]:
        """From σ_max to σ_min, then 0. The ends are exact, since the churn range is compared with them."""
        top, bottom = self.sigma_max ** (1 / self.rho), self.sigma_min ** (1 / self.rho)
        inner = [(top + i / (self.steps - 1) * (bottom - top)) ** self.rho for i in range(1, self.steps - 1)]
        return [self.sigma_max, *inner, *([self.sigma_min] if self.steps > 1 else []), 0.0]

    def starting_at(self, sigma: float) -> "Sampler":
        """As many steps, from another level."""
        return replace(self, sigma_max=sigma, sigma_min=min(self.sigma_min, sigma))

    def sample(
        self,
        denoiser: Denoiser,
        given: Conditions,
        noise: Noise,
        x: Tensor | None = None,
        estimator: Estimator | None = None,
    ) -> Tensor:
        """One frame per row, from `x` or from noise. An `estimator` is called at each step, in the denoiser's place."""
        size = given.context.shape[2:]
        if x is None:
            x = noise.normal(3, *size)  # unit noise: upstream does not scale it by σ_max
        for sigma, following in pairwise(self.levels()):
            sigma_hat = sigma
            if self.s_churn > 0 and self.s_tmin <= sigma and (self.s_tmax is None or sigma <= self.s_tmax):
                sigma_hat *= 1 + min(self.s_churn / self.steps, math.sqrt(2) - 1)
                x = x + self.s_noise * math.sqrt(sigma_hat**2 - sigma**2) * noise.normal(3, *size)
            if self.s_cond > 0:  # cumulative, while the network is told s_cond each time
                grain = denoiser.context_draw(noise, *given.context.shape[1:])
                told = one_level(self.s_cond, x)
                given = replace(given, context=given.context + self.s_cond * grain, sigma_context=told)
            estimate = (estimator or denoiser)(x, one_level(sigma, x), given)
            slope = (x - estimate) / sigma_hat  # D is evaluated at σ, not at σ̂
            if self.order == 2 and following > 0:
                trial = x + (following - sigma_hat) * slope
                slope = (slope + (trial - denoiser(trial, one_level(following, x), given)) / following) / 2
            x = x + (following - sigma_hat) * slope
        return x
