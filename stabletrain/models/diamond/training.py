"""Training at the inputs that a sampler of several steps really meets (Self Forcing; Huang et al., 2025)."""

import torch
from torch import Tensor

from stabletrain.models.diamond.denoiser import Conditions, Denoiser, quantise
from stabletrain.models.diamond.sampler import Sampler
from stabletrain.models.frame_by_frame import Learned
from stabletrain.utils.randomness import Noise


def learn_in_sampler(
    denoiser: Denoiser, target: Tensor, given: Conditions, noise: Noise, sampler: Sampler, rows: Tensor, along: float
) -> Learned:
    """Run the sampler, with gradients at the one step that lies the share `along` of the way through it.

    Gives each row's error and estimate at that step, and its finished frame. Outside `rows` (B,), the step denoises
    a noised `target` as usual, and its estimate is the frame.
    """
    levels, chosen = iter(enumerate(sampler.levels())), int(along * sampler.steps)
    learned: list[Tensor] = []

    def estimator(x: Tensor, sigma: Tensor, now: Conditions) -> Tensor:
        step, level = next(levels)
        if step != chosen:
            return denoiser(x, sigma, now)
        with torch.enable_grad():
            learned.extend(denoiser.loss(target, given.context, given.actions, noise, (rows, level), given.guidance, x))
        return quantise(learned[1])

    with torch.no_grad():
        frame = sampler.sample(denoiser, given, noise.branch("sampler"), estimator=estimator)
    errors, estimate, sigma = learned
    return errors, estimate, torch.where(rows[:, None, None, None], frame, quantise(estimate.detach())), sigma
