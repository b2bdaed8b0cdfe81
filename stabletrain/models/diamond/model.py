"""DIAMOND as a `WorldModel`: the dynamics model and, where a checkpoint has one, its upsampler."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

import torch
from diffusers.configuration_utils import register_to_config
from torch import Tensor, nn
from torch.nn import functional as F

from stabletrain.config.actions import ActionSpace
from stabletrain.config.model import ModelSettings, NoiseOverrides
from stabletrain.models.base import FORMAT, checked_frames
from stabletrain.models.batches import Prediction, Seed, Windows
from stabletrain.models.capabilities import (
    Guided,
    GuidedUpsampler,
    HiddenKernels,
    LongerContext,
    NewActions,
    RestorableContext,
    Revising,
    Steerable,
    TrainableUpsampler,
    Upsampling,
    UpstreamFiles,
)
from stabletrain.models.diamond import presets
from stabletrain.models.diamond.denoiser import Conditions, Denoiser, quantise
from stabletrain.models.diamond.export import write_agent
from stabletrain.models.diamond.options import TITLE, DiamondSettings, NewUpsampler, SamplerChoices, UNetShape
from stabletrain.models.diamond.sampler import Sampler
from stabletrain.models.diamond.training import learn_in_sampler
from stabletrain.models.extension import Enlarging
from stabletrain.models.frame_by_frame import FrameModel, Given, Learned, stacked
from stabletrain.models.nan_check import checking_once
from stabletrain.utils.errors import UserError
from stabletrain.utils.pixels import to_float
from stabletrain.utils.randomness import Noise


def _stack(frames: Tensor) -> Tensor:
    return frames.flatten(1, 2)


def network_arguments(shape: UNetShape, **others: Any) -> dict[str, Any]:
    """For a new `Network`, which has attention only in its middle."""
    levels = len(shape.channels)
    own = {"cond_channels": shape.cond_channels, "channels": shape.channels, "depths": [shape.depth] * levels}
    return others | own | {"attention": [False] * levels}


def _overridden(part: dict[str, Any], kind: str, sampler: SamplerChoices, noise: NoiseOverrides) -> dict[str, Any]:
    """The config of the dynamics model or the upsampler, under the user's settings. `kind` names its presets."""
    key = "model.upsampler.sampler" if kind == "upsampler" else "model.sampler"
    own = asdict(presets.SAMPLERS[kind][sampler.preset]) if sampler.preset else part["sampler"]
    own = own | sampler.model_dump(exclude={"preset"}, exclude_none=True)
    if own["sigma_min"] > own["sigma_max"]:
        raise UserError(f"{key}.sigma_min is above {key}.sigma_max. Lower it.")
    given = {"loc": noise.loc, "scale": noise.scale, "noise_context": noise.context}
    return part | {"sampler": own, "diffusion": part["diffusion"] | {k: v for k, v in given.items() if v is not None}}


class DiamondModel(
    FrameModel,
    LongerContext,
    RestorableContext,
    Guided,
    Revising,
    Steerable,
    HiddenKernels,
    NewActions,
    Upsampling,
    GuidedUpsampler,
    TrainableUpsampler,
    UpstreamFiles,
):
    """`dynamics` and `upsampling` each hold `network`, `diffusion` and `sampler`; the latter a `factor` too."""

    upstream_format = "diamond"
    static_shapes = True

    @register_to_config
    def __init__(
        self,
        variant: str,
        frame_size: list[int],
        action_space: dict[str, Any],
        dynamics: dict[str, Any],
        upsampling: dict[str, Any] | None = None,
        older_frames: int = 0,
        methods: dict[str, Any] | None = None,
        format: int = FORMAT,
    ) -> None:
        super().__init__()
        self.register_to_config(methods=methods or {})
        self._action_space = ActionSpace(**action_space)
        self.denoiser = Denoiser(dynamics["network"], dynamics["diffusion"], self.runner)
        self.upsampler = None
        if upsampling:
            self.upsampler = Denoiser(upsampling["network"], upsampling["diffusion"], self.runner)
            self.upsampler.requires_grad_(False)
        if older_frames:
            self.denoiser.inner_model.add_older_inputs(older_frames)

    @property
    def device(self) -> torch.device:
        """It is asked for every frame, so this does not search for a parameter."""
        return self.denoiser.inner_model.noise_emb.weight.device

    @property
    def context_length(self) -> int:
        return self.denoiser.inner_model.context_frames + self.config["older_frames"]

    @property
    def upsampling_factor(self) -> int | None:
        return self.config["upsampling"]["factor"] if self.upsampler else None

    @property
    def action_table(self) -> Tensor:
        return cast(Tensor, self.denoiser.inner_model.act_emb[0].weight)

    @property
    def feature_channels(self) -> int:
        return self.denoiser.inner_model.conv_in.out_channels

    @property
    def upsampler_channels(self) -> int:
        assert self.upsampler
        return self.upsampler.inner_model.conv_in.out_channels

    @property
    def knows_noisy_contexts(self) -> bool:
        return self.denoiser.diffusion["noise_context"]

    @property
    def sampler(self) -> Sampler:
        return Sampler(**self.config["dynamics"]["sampler"])

    def configure(self, settings: ModelSettings) -> None:
        settings.require_only(TITLE)
        chosen, own = SamplerChoices.within(settings.sampler), DiamondSettings.within(settings).upsampler
        if own.new:
            self._add_upsampler(own.new)
        variant, dynamics, upsampling = (self.config[key] for key in ("variant", "dynamics", "upsampling"))
        dynamics = _overridden(dynamics, variant, chosen, settings.noise)
        if variant == "atari" and (dynamics["sampler"]["s_cond"] or dynamics["diffusion"]["noise_context"]):
            raise UserError(
                "The Atari variant cannot be told that its context is noisy. "
                "Unset model.sampler.s_cond and model.noise.context."
            )
        self.denoiser.diffusion = dynamics["diffusion"]
        if self.upsampler:
            sampler = own.sampler.model_copy(update={"preset": own.sampler.preset or chosen.preset})
            upsampling = _overridden(upsampling, "upsampler", sampler, own.noise)
            self.upsampler.diffusion = upsampling["diffusion"]
        elif own != type(own)():
            raise UserError("model.upsampler: this checkpoint has none. Unset it, or add model.upsampler.new=true.")
        self.register_to_config(dynamics=dynamics, upsampling=upsampling)

    def _add_upsampler(self, architecture: NewUpsampler) -> None:
        if self.config["variant"] == "atari":
            raise UserError("model.upsampler.new: only the CS:GO variant takes an upsampler. Unset it.")
        network = network_arguments(architecture, context_frames=2, num_actions=None, context_noise_embedding=True)
        upsampling = {"network": network, "factor": architecture.factor, **presets.preset("upsampler")}
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(architecture.seed)
            self.upsampler = Denoiser(network, upsampling["diffusion"], self.runner).requires_grad_(False)
        self.upsampler.inner_model.favour_newest_frame()
        self.register_to_config(upsampling=upsampling)

    def select_parts(self, parts: Sequence[str]) -> None:
        if self.upsampler:
            self.upsampler.requires_grad_("upsampler" in parts)
        elif "upsampler" in parts:
            raise UserError("train.parts: this checkpoint has no upsampler. Give it one with model.upsampler.new=true.")
        if "dynamics" not in parts:
            self.denoiser.requires_grad_(False)
            self.extensions.requires_grad_(False)
        for guide in filter(None, (hook.for_upsampler for hook in self.hooks())):
            guide.requires_grad_("upsampler" in parts)

    def describe(self) -> dict[str, Any]:
        samplers = {"sampler": asdict(self.sampler)}
        if self.upsampler:
            samplers["upsampler"] = self.config["upsampling"]["sampler"]
        return {**super().describe(), "backbone": f"diamond-{self.config['variant']}", **samplers}

    def extend_context(self, length: int) -> None:
        if length == self.context_length:
            return
        if length < self.context_length or self.config["older_frames"]:
            raise UserError(
                f"methods.long_context.length is {length}, but the checkpoint is trained on "
                f"{self.context_length} frames. A context can be lengthened once, and never shortened: "
                f"set it to {self.context_length}, or start from another checkpoint."
            )
        older = length - self.context_length
        self.denoiser.inner_model.add_older_inputs(older)
        self.register_to_config(older_frames=older)

    def restore_context(self) -> None:
        self.denoiser.inner_model.older_frames = self.denoiser.inner_model.older_actions = None
        self.register_to_config(older_frames=0)

    def reset_actions(self, space: ActionSpace) -> list[str]:
        """The new rows start small, since the old network has never seen them."""
        dynamics, table = self.config["dynamics"], nn.Embedding(space.size, self.action_table.shape[1])
        nn.init.normal_(table.weight, std=0.1 * self.action_table.std().item())
        self.denoiser.inner_model.act_emb[0], self.action_space = table, space
        self.register_to_config(dynamics=dynamics | {"network": dynamics["network"] | {"num_actions": space.size}})
        self.other_parts = {}  # a reward model or policy for the old actions
        return ["denoiser.inner_model.act_emb.0.weight"]

    def hidden_kernels(self) -> list[nn.Parameter]:
        unets = [part.inner_model.unet for part in (self.denoiser, self.upsampler) if part]
        return [weight for unet in unets for weight in unet.parameters() if weight.ndim == 4 and weight.requires_grad]

    @torch.no_grad()
    def denoise(
        self,
        noisy: Tensor,
        sigma: Tensor | float,
        context: Tensor,
        actions: Any,
        sigma_context: Tensor | float | None = None,
    ) -> Tensor:
        """D, for `noisy` (B,3,H,W), `context` (B,n,3,H,W) in [-1, 1] and the action taken at each of those."""
        if context.shape[1] != self.context_length:
            raise UserError(f"The model takes {self.context_length} context frames, not {context.shape[1]}.")
        ones = noisy.new_ones(len(noisy))
        given = Conditions(_stack(context), self.embed(self.encode_actions(actions, leading=2)))
        if sigma_context is not None:
            given.sigma_context = torch.as_tensor(sigma_context).to(ones) * ones
        return self.denoiser(noisy, torch.as_tensor(sigma).to(ones) * ones, given)

    def prepare(self, given: Given) -> Conditions:
        return Conditions(_stack(given.context), given.actions, guidance=given.guidance, steer=given.steer)

    def learn(self, target: Tensor, given: Conditions, noise: Noise, windows: Windows) -> Learned:
        rows = windows.sampled
        if rows is not None and windows.sampler_step is not None:
            return learn_in_sampler(self.denoiser, target, given, noise, self.sampler, rows, windows.sampler_step)
        first_step = None if rows is None else (rows, self.sampler.sigma_max)
        errors, estimate, sigma = self.denoiser.loss(
            target, given.context, given.actions, noise, first_step, given.guidance
        )
        return errors, estimate, quantise(estimate.detach()), sigma

    def sample(self, given: Conditions, noise: Noise, start: tuple[Tensor, float] | None = None) -> Tensor:
        sampler, x = (self.sampler.starting_at(start[1]), start[0]) if start else (self.sampler, None)
        return sampler.sample(self.denoiser, given, noise, x)

    def predict_upsampled(
        self, small: Tensor, full: Tensor, noise: Noise, unroll: bool, guides: Sequence[Enlarging] = ()
    ) -> Prediction:
        assert self.upsampler
        results, previous = [], full[:, 0]
        for frame, target in zip(small.unbind(1), full[:, 1:].unbind(1), strict=True):
            context, guidance = self.upsampler_context(frame, previous), [guide.guide(frame) for guide in guides]
            errors, estimate, _ = self.upsampler.loss(target, context, None, noise, guidance=guidance)
            results.append((errors, estimate, quantise(estimate.detach())))
            previous = results[-1][2] if unroll else target
            for guide in guides:
                guide.see(previous)
        return stacked(results)

    def upsampler_context(self, small: Tensor, previous: Tensor) -> Tensor:
        """The previous full-size frame, then the new small one enlarged. Both are in [-1, 1]."""
        return torch.cat([previous, F.interpolate(small, previous.shape[2:], mode="bicubic")], dim=1)

    @torch.no_grad()
    def upsample(self, frames: Tensor, previous: Tensor, seed: Seed = 0, guides: Sequence[Enlarging] = ()) -> Tensor:
        if self.upsampler is None:
            raise UserError("This checkpoint has no upsampler.")
        sampler = Sampler(**self.config["upsampling"]["sampler"])
        noise = self.noise(seed, len(frames), "upsample")
        full, outputs = to_float(previous.to(self.device)), []
        with checking_once():
            for small in to_float(frames.to(self.device)).unbind(1):
                given = Conditions(self.upsampler_context(small, full), guidance=[one.guide(small) for one in guides])
                full = sampler.sample(self.upsampler, given, noise)
                for guide in guides:
                    guide.see(full)
                outputs.append(checked_frames(full))
        return torch.stack(outputs, dim=1).to(frames.device)

    def export_upstream(self, path: Path) -> list[Path]:
        return write_agent(path, dict(self.config), self.state_dict() | self.other_parts)
