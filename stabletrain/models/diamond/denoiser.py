"""EDM's preconditioning around the network, and DIAMOND's training loss."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from stabletrain.models.diamond.network import Network
from stabletrain.models.extension import Guidance
from stabletrain.models.runner import Runner
from stabletrain.models.steering import Steer
from stabletrain.utils.devices import kept_per_device
from stabletrain.utils.randomness import Noise

Coefficients = tuple[Tensor, Tensor, Tensor, Tensor]
"""c_in, c_skip and c_out, shaped to scale images, and c_noise."""


@dataclass
class Conditions:
    context: Tensor
    """(B, 3n, H, W), oldest first."""
    actions: Tensor | None = None
    """Embedded, (B, n, D). Action i is the one taken at context frame i."""
    sigma_context: Tensor | None = None
    """(B,), or None for a clean context."""
    guidance: Sequence[Guidance] = ()
    steer: Steer | None = None


def quantise(x: Tensor) -> Tensor:
    """Clamp, then truncate to 256 levels. Upstream does not round, and its weights are trained on that."""
    return x.clamp(-1, 1).add_(1).mul_(127.5).floor_().div_(127.5).sub_(1)


def _column(values: Tensor) -> Tensor:
    return values[:, None, None, None]


def _coefficients(sigma: Tensor, sigma_data: float, offset: float) -> Coefficients:
    s = (sigma**2 + offset**2).sqrt()
    v = _column(s**2 + sigma_data**2)
    return v.rsqrt(), sigma_data**2 / v, _column(s) * sigma_data * v.rsqrt(), s.log() / 4


@kept_per_device
def _level_coefficients(
    sigma: float, sigma_data: float, offset: float, rows: int, dtype: torch.dtype, device: torch.device
) -> Coefficients:
    """A sampler meets the same few levels for every frame."""
    return _coefficients(torch.full((rows,), sigma, dtype=dtype, device=device), sigma_data, offset)


def one_level(sigma: float, x: Tensor) -> Tensor:
    """σ for every row of `x`, (B,). It also carries the number, by which the denoiser finds its coefficients cached."""
    rows: Any = x.new_full(x.shape[:1], sigma)
    rows.level = sigma
    return rows


class Denoiser(nn.Module):
    """`diffusion` holds sigma_data, sigma_offset, noise_context and ln σ's loc, scale and limits."""

    def __init__(self, network: dict[str, Any], diffusion: dict[str, Any], runner: Runner | None = None) -> None:
        super().__init__()
        self.inner_model = Network(**network)
        self.diffusion, self.runner = diffusion, runner or Runner()

    def _coefficients(self, sigma: Tensor, x: Tensor) -> Coefficients:
        sigma_data, offset = self.diffusion["sigma_data"], self.diffusion["sigma_offset"]
        if (level := getattr(sigma, "level", None)) is None:
            return _coefficients(sigma, sigma_data, offset)
        return _level_coefficients(level, sigma_data, offset, x.shape[0], x.dtype, x.device)

    def network_output(self, x: Tensor, sigma: Tensor, given: Conditions) -> Tensor:
        """F."""
        c_in, c_skip, c_out, c_noise = self._coefficients(sigma, x)
        c_context = torch.zeros_like(c_noise) if given.sigma_context is None else given.sigma_context.log() / 4
        context = given.context / self.diffusion["sigma_data"]
        inputs = [guidance.inputs for guidance in given.guidance]
        arguments = (c_noise, context, c_context, given.actions, *inputs)
        output, features = self.runner(self.inner_model.output_and_features, c_in * x, *arguments)
        for guidance in given.guidance:
            estimate = (c_skip * x).addcmul(c_out, output)
            output = output.addcdiv(guidance.amend(estimate, features) - estimate, c_out)
        return output

    def forward(self, x: Tensor, sigma: Tensor, given: Conditions) -> Tensor:
        """D."""
        _, c_skip, c_out, _ = self._coefficients(sigma, x)
        if given.steer is None:
            return quantise(c_skip * x + c_out * self.network_output(x, sigma, given))

        def denoiser(noisy: Tensor, context: Tensor, level: float) -> Tensor:
            own = replace(given, context=context.flatten(1, 2), sigma_context=one_level(level, x) if level else None)
            return c_skip * noisy + c_out * self.network_output(noisy, sigma, own)

        levels = (getattr(own, "level", 0.0) for own in (given.sigma_context, sigma))
        return quantise(given.steer(denoiser, x, given.context.unflatten(1, (-1, 3)), *levels))

    def context_draw(self, noise: Noise, channels: int, *size: int) -> Tensor:
        """Normal draws for a stacked context. Those of the newest frames do not depend on its length."""
        older = channels - 3 * self.inner_model.context_frames
        newest = noise.normal(channels - older, *size)
        return torch.cat([noise.branch("older").normal(older, *size), newest], dim=1) if older else newest

    def _draw_sigma(self, noise: Noise) -> Tensor:
        d = self.diffusion
        return (noise.normal() * d["scale"] + d["loc"]).exp().clamp(d["sigma_min"], d["sigma_max"])

    def loss(
        self,
        target: Tensor,
        context: Tensor,
        actions: Tensor | None,
        noise: Noise,
        first_step: tuple[Tensor, float] | None = None,
        guidance: Sequence[Guidance] = (),
        state: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's mean squared error in F, (B,), its estimate of the target before quantising, and its σ.

        `first_step` marks rows that get the sampler's start, unit noise at this σ. A noised target would leak
        into the estimate, and has σ times the noise that the sampler begins with. With `state`, they get
        that in place of the noise: what the sampler holds when it has come down to this σ.
        """
        offset, size = self.diffusion["sigma_offset"], target.shape[2:]
        given = Conditions(context, actions, guidance=guidance)
        if self.diffusion["noise_context"]:
            given.sigma_context = self._draw_sigma(noise)
            shift = offset * self.context_draw(noise, context.shape[1], 1, 1)
            grain = _column(given.sigma_context) * self.context_draw(noise, context.shape[1], *size)
            given.context = context + shift + grain
        sigma = self._draw_sigma(noise)
        shift, grain = noise.normal(3, 1, 1), noise.normal(3, *size)
        x = target + offset * shift + _column(sigma) * grain
        if first_step:
            rows, level = first_step
            x, sigma = torch.where(_column(rows), grain if state is None else state, x), torch.where(rows, level, sigma)
        _, c_skip, c_out, _ = self._coefficients(sigma, x)
        output = self.network_output(x, sigma, given)
        errors = (output - (target - c_skip * x) / c_out).square().mean(dim=(1, 2, 3))
        return errors, c_skip * x + c_out * output, sigma
