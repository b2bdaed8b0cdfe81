"""Oasis as a `LatentModel`: its actions, its loss and its sampler."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from diffusers.configuration_utils import register_to_config
from torch import Tensor, nn
from torch.nn import functional as F

from stabletrain.config.actions import ActionSpace
from stabletrain.config.model import ModelSettings
from stabletrain.models.base import FORMAT
from stabletrain.models.capabilities import (
    AnyContext,
    HiddenKernels,
    LongerContext,
    NewActions,
    NewAutoencoder,
    RestorableContext,
    Steerable,
    UpstreamFiles,
)
from stabletrain.models.codecs.codec import require_multiple
from stabletrain.models.codecs.conditions import Conditions
from stabletrain.models.codecs.latent_model import LatentModel
from stabletrain.models.oasis import process
from stabletrain.models.oasis.actions import input_names, translation, with_camera
from stabletrain.models.oasis.autoencoder import Autoencoder, OasisCodec, check_heads
from stabletrain.models.oasis.export import write_checkpoint
from stabletrain.models.oasis.network import Transformer
from stabletrain.models.oasis.options import TITLE, NewOasis, OasisSettings
from stabletrain.models.oasis.process import CONTEXT_LEVEL, LEVELS, NOISE_LIMIT
from stabletrain.utils.errors import UserError
from stabletrain.utils.pixels import to_uint8
from stabletrain.utils.randomness import Noise

NARROWEST_HEAD = 4


class _Prepared(NamedTuple):
    """What the sampler steps of one frame share."""

    given: Conditions
    action: Tensor
    extra: Tensor | None
    earlier: tuple[Tensor, ...]


class OasisModel(
    LatentModel,
    AnyContext,
    Steerable,
    LongerContext,
    RestorableContext,
    HiddenKernels,
    NewActions,
    NewAutoencoder,
    UpstreamFiles,
):
    """`network` holds the arguments of `Transformer`. A `window` is the context and the new frame."""

    upstream_format, upstream_file = "oasis", "oasis500m.safetensors"

    @register_to_config
    def __init__(
        self,
        frame_size: list[int],
        action_space: dict[str, Any],
        network: dict[str, int],
        autoencoder: dict[str, Any],
        window: int = 32,
        steps: int = 10,
        camera: str = "degrees",
        rounding: str = "exact",
        earlier_window: int | None = None,
        training_noise: dict[str, Any] | None = None,
        methods: dict[str, Any] | None = None,
        format: int = FORMAT,
    ) -> None:
        super().__init__()
        self.register_to_config(methods=methods or {})
        self._action_space, self.codec = ActionSpace(**action_space), OasisCodec(**autoencoder)
        self.dit = Transformer(**network)
        self.heads_are_assumed = False  # its file had no rotary frequencies, which are all that tells them

    @property
    def context_length(self) -> int:
        return self.config["window"] - 1

    @property
    def latent_channels(self) -> int:
        return self.config["network"]["channels"]

    @property
    def patch(self) -> int:
        return self.config["network"]["patch"]

    @property
    def feature_channels(self) -> int:
        return self.config["network"]["width"]

    @property
    def knows_noisy_contexts(self) -> bool:
        return (self.config["training_noise"] or {}).get("context", True)

    @property
    def action_table(self) -> Tensor:
        return self.embed(torch.eye(self.action_space.size, device=self.dit.external_cond.weight.device))

    def _translation(self, space: ActionSpace) -> list[list[float]] | None:
        return translation(space) if self.config["network"]["actions"] == len(input_names()) else None

    def action_inputs(self, actions: Tensor) -> Tensor:
        """Vectors (…, A) of its action space, as the network takes them. Only Minecraft's differ from themselves."""
        if (table := self._translation(self.action_space)) is None:
            return actions
        inputs = (actions[..., None] * actions.new_tensor(table)).sum(dim=-2)  # autocast would round a matrix product
        return with_camera(inputs, self.config["camera"])

    def embed(self, actions: Tensor) -> Tensor:
        return F.linear(self.action_inputs(actions), self.dit.external_cond.weight)

    def take_actions(self, space: ActionSpace) -> None:
        if self._translation(space) is None and space.size != self.config["network"]["actions"]:
            raise UserError(
                f"data.actions: this Oasis model cannot take the {space.size} actions of {space.name}. Name those that "
                f"it was trained on ({self.action_space.name}), or fine-tune onto these with model.afresh=actions."
            )
        self.action_space = space

    def reset_actions(self, space: ActionSpace) -> list[str]:
        """The bias stays, since every frame's condition has been learned with it."""
        layer, self.action_space = self.dit.external_cond, space
        layer.in_features = len(input_names()) if self._translation(space) else space.size
        layer.weight = nn.Parameter(layer.weight.new_zeros(layer.out_features, layer.in_features))
        self.register_to_config(network=self.config["network"] | {"actions": layer.in_features})
        return ["dit.external_cond.weight"]

    def _set_heads(self, heads: int | None) -> None:
        network = self.config["network"]
        if self.heads_are_assumed and heads is None:
            raise UserError(
                "model.heads is not set, and this Oasis file lacks the rotary frequencies that would tell. Give the "
                "number of attention heads that it was trained with; in Python, load(..., heads=N)."
            )
        if self.heads_are_assumed and heads:
            check_heads("model.heads", heads, network["width"], NARROWEST_HEAD)
            self.dit.set_heads(heads)
            self.register_to_config(network=network | {"heads": heads})
        elif heads not in (None, network["heads"]):
            raise UserError(
                f"model.heads is {heads}, but this checkpoint's rotary frequencies are those of {network['heads']} "
                "heads. Unset it. The autoencoder's are model.oasis.autoencoder_heads."
            )
        self.heads_are_assumed = False

    def configure(self, settings: ModelSettings) -> None:
        settings.require_only(TITLE)
        super().configure(settings)
        own = OasisSettings.within(settings).oasis
        self._set_heads(settings.heads)
        if own.autoencoder_heads:
            self.change_codec(heads=own.autoencoder_heads)
        elif settings.heads and not self.codec.options.get("heads"):
            self.change_codec(likely_heads=settings.heads)
        if (settings.sampler.steps or 0) > LEVELS:
            raise UserError(f"model.sampler.steps is above the model's {LEVELS} levels. Lower it.")
        noise = (self.config["training_noise"] or {}) | settings.noise.model_dump(exclude_none=True)
        if ("loc" in noise) != ("scale" in noise):
            raise UserError("model.noise.loc and model.noise.scale replace even noise levels together. Set both.")
        chosen = {"window": own.window, "camera": own.camera, "rounding": own.rounding, "steps": settings.sampler.steps}
        self.register_to_config(training_noise=noise or None, **{key: value for key, value in chosen.items() if value})

    def extend_context(self, length: int) -> None:
        """No weight depends on the window, but the output does change once a rollout fills the longer one."""
        earlier = self.config["earlier_window"] or self.config["window"]
        if length < earlier - 1:
            raise UserError(f"methods.long_context.length is {length}. Give at least this checkpoint's {earlier - 1}.")
        self.register_to_config(window=length + 1, earlier_window=earlier)

    def restore_context(self) -> None:
        self.register_to_config(window=self.config["earlier_window"], earlier_window=None)

    def hidden_kernels(self) -> list[nn.Parameter]:
        inner = ((name, layer) for name, layer in self.dit.blocks.named_modules() if isinstance(layer, nn.Linear))
        return [layer.get_parameter("weight") for name, layer in inner if "adaLN" not in name]

    def describe(self) -> dict[str, Any]:
        sampler = {key: self.config[key] for key in ("steps", "rounding")}
        return super().describe() | {"backbone": "oasis", "sampler": sampler, "camera": self.config["camera"]}

    def new_autoencoder(self, settings: ModelSettings) -> Autoencoder:
        assert settings.new is not None
        shape = NewOasis.within(settings.new).oasis.autoencoder
        check_heads("model.new.oasis.autoencoder.heads", shape.heads, shape.width, narrowest=8)
        require_multiple(self.frame_size, shape.patch * self.patch)
        return Autoencoder(**shape.model_dump(), channels=self.latent_channels)

    def export_upstream(self, path: Path) -> list[Path]:
        return write_checkpoint(path, dict(self.config), self.dit.state_dict())

    def to_pixels(self, frames: Tensor) -> Tensor:
        rounded = super().to_pixels(frames)
        return rounded if self.config["rounding"] == "exact" else to_uint8(((frames + 1) / 2 * 255).floor() / 127.5 - 1)

    def denoise(self, x: Tensor, levels: Tensor, actions: Tensor | None = None) -> Tensor:
        """The bare network: velocities (B,T,C,h,w) for latents `x` of that shape, at integer noise `levels` (B,T).

        `actions` (B,T,A) are as upstream's network takes them: each frame has the one that led to it, and the camera
        is compressed, as `action_inputs` does it. No method applies, and the autoencoder is not opened.
        """
        network = self.config["network"]
        if (
            x.ndim != 5
            or x.shape[2] != network["channels"]
            or any(side % self.patch for side in x.shape[3:])
            or levels.shape != x.shape[:2]
            or (actions is not None and actions.shape != (*x.shape[:2], network["actions"]))
        ):
            shapes = ", ".join(str(tuple(given.shape)) for given in (x, levels, actions) if given is not None)
            raise UserError(
                f"denoise takes latents (B,T,{network['channels']},h,w) whose h and w are multiples of {self.patch}, "
                f"levels (B,T) and actions (B,T,{network['actions']}). It got {shapes}."
            )
        return self.dit(x, levels, None if actions is None else F.linear(actions, self.dit.external_cond.weight))[0]

    def _rows(self, given: Conditions) -> Tensor:
        """For each frame, the embedded action that led to it."""
        first = torch.zeros_like(given.embedded[:, :1]) if given.before is None else self.embed(given.before)
        return torch.cat([first.to(given.embedded), given.embedded], dim=1)

    def _draw_levels(self, noise: Noise, count: int) -> Tensor:
        """Evenly, unless `model.noise` says otherwise."""
        if "loc" in (wanted := self.config["training_noise"] or {}):
            return process.level_of((noise.normal(count) * wanted["scale"] + wanted["loc"]).exp())
        return (noise.uniform(count) * LEVELS).long().clamp(max=LEVELS - 1)

    def learn(self, targets: Tensor, given: Conditions, noise: Noise) -> tuple[Tensor, ...]:
        """Every frame has a level of its own and a part in the loss, as in Diffusion Forcing.

        The exceptions are shown as a rollout shows its context: frames that the model drew itself, and with
        model.noise.context=false the whole context.
        """
        x, n = torch.cat([given.context, targets], dim=1), given.context.shape[1]
        noises_context = self.knows_noisy_contexts
        clean = F.pad(given.own | (not noises_context), (0, targets.shape[1]))
        levels = self._draw_levels(noise, x.shape[1]).masked_fill(clean, CONTEXT_LEVEL)
        (a, b), epsilon = process.scales(levels), noise.normal(*x.shape[1:]).clamp(-NOISE_LIMIT, NOISE_LIMIT)
        z = torch.where(clean[..., None, None, None], x, a * x + b * epsilon)
        v, features = self.runner(self.dit, z, levels, self._rows(given), given.guided_inputs())
        plain = (a * z - b * v)[:, n:]
        estimates = given.amended(plain, features[:, n:])
        v = torch.cat([v[:, :n], v[:, n:] - (estimates - plain) / b[:, n:]], dim=1)
        errors = (v - (a * epsilon - b * x)).square().mean(dim=(2, 3, 4)) * process.loss_weights(levels) * ~clean
        return errors if noises_context else errors[:, n:], estimates, (b / a)[:, n:].flatten(1)

    def _estimate(self, given: _Prepared, z: Tensor, levels: Tensor) -> Tensor:
        a, b = process.scales(levels)
        v, features = self.runner(self.dit, z, levels, given.action, given.extra, *given.earlier)
        return given.given.amended(a * z - b * v, features)

    def _steered(self, given: _Prepared, z: Tensor, levels: Tensor, level: int) -> Tensor:
        def estimate(z: Tensor, context: Tensor, sigma: float) -> Tensor:
            own, told = given, max(CONTEXT_LEVEL, int(process.level_of(torch.tensor(float(sigma)))))
            if sigma or context is not given.given.context:
                own = self.prepare(replace(given.given, context=context / math.hypot(1, sigma)), told)
            return self._estimate(own, z[:, None], levels)[:, 0]

        a, b = (float(scale) for scale in process.scales(torch.tensor([[level]])))
        return given.given.steered(estimate, z[:, 0], a, b / a)[:, None]

    def prepare(self, given: Conditions, level: int = CONTEXT_LEVEL) -> _Prepared:
        rows, levels = self._rows(given), torch.full_like(given.own, level, dtype=torch.long)
        earlier = self.runner(self.dit.keys_and_values, given.context, levels, rows[:, :-1])
        return _Prepared(given, rows[:, -1:], given.guided_inputs(), earlier)

    def sample(self, given: _Prepared, noise: Noise, start: tuple[Tensor, float] | None = None) -> Tensor:
        """DDIM without fresh noise. Each step runs the network on the new frame alone."""
        context = given.given.context
        if start is None:
            z, top = noise.normal(1, *context.shape[2:]).clamp(-NOISE_LIMIT, NOISE_LIMIT), LEVELS - 1
        else:
            level = process.level_of(context.new_tensor([[start[1]]]))
            z, top = process.scales(level)[0] * start[0][:, None], int(level)
        visited = process.ladder(self.config["steps"], top, self.config["rounding"] == "upstream")
        ladder = torch.tensor(visited, device=z.device)[:, None, None].expand(-1, len(z), 1)
        for step, levels in enumerate(ladder):
            a, b = process.scales(levels)
            x = (
                self._steered(given, z, levels, visited[step])
                if given.given.steer
                else self._estimate(given, z, levels)
            )
            if step + 1 < len(ladder):
                next_a, next_b = process.scales(ladder[step + 1])
                z = next_a * x + next_b * (z - a * x) / b
        return x[:, 0]
