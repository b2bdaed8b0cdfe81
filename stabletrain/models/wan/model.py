"""Wan as a `LatentModel`: its actions, its loss and its sampler."""

import posixpath
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from diffusers.configuration_utils import register_to_config
from torch import Tensor, nn
from torch.nn import functional as F

from stabletrain.config.actions import ActionSpace
from stabletrain.config.model import ModelSettings
from stabletrain.models.base import FORMAT
from stabletrain.models.capabilities import HiddenKernels, LongerContext, NewActions, RestorableContext, Steerable
from stabletrain.models.codecs.conditions import Conditions
from stabletrain.models.codecs.latent_model import LatentModel
from stabletrain.models.diffusers_folders import CONFIG, saved_config
from stabletrain.models.wan import flow
from stabletrain.models.wan.autoencoder import WanCodec, cell_of
from stabletrain.models.wan.network import build_transformer, run_transformer
from stabletrain.models.wan.options import STRIDE, TITLE, WanOwn, WanSettings, context_problem
from stabletrain.models.wan.prompt import embed_prompt, read_embedding
from stabletrain.utils.errors import UserError
from stabletrain.utils.hub import locate
from stabletrain.utils.randomness import Noise

ACTION_WIDTH = 128  # of one action's embedding
# A change to the estimate is a change to the velocity of 1/level times its size. Below this level it fades out instead.
LOWEST_AMENDED = 0.05


class Actions(nn.Module):
    """From the four actions that lead to a latent frame's frames, what is added to the embedding of its noise level."""

    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.randn(count, ACTION_WIDTH))
        self.to_time = nn.Linear(STRIDE * ACTION_WIDTH, width, bias=False)
        nn.init.zeros_(self.to_time.weight)

    def forward(self, embedded: Tensor) -> Tensor:
        """From (B, 4k, ACTION_WIDTH) to (B, 1+k, width). No action leads to a clip's first frame."""
        return F.pad(self.to_time(embedded.unflatten(1, (-1, STRIDE)).flatten(2)), (0, 0, 1, 0))


class _Prepared(NamedTuple):
    """What the sampler steps of one latent frame share."""

    given: Conditions
    actions: Tensor
    inputs: Tensor | None
    past: Tensor | None
    """The context's keys and values. Without causality they depend on the new frame, and so cannot be kept."""


class WanModel(LatentModel, Steerable, LongerContext, RestorableContext, HiddenKernels, NewActions):
    """`network` holds the arguments of diffusers' `WanTransformer3DModel`.

    A video model has neither actions nor a prompt yet. `prompt_text` is None where only the embedding was given.
    """

    pads_context = True
    prompt: Tensor

    @register_to_config
    def __init__(
        self,
        frame_size: list[int],
        action_space: dict[str, Any],
        network: dict[str, Any],
        autoencoder: dict[str, Any],
        takes_actions: bool = False,
        prompt_tokens: int = 0,
        prompt_text: str | None = None,
        context: int = 17,
        earlier_context: int | None = None,
        causal: bool = True,
        steps: int = 20,
        shift: float = 3.0,
        training_noise: dict[str, Any] | None = None,
        methods: dict[str, Any] | None = None,
        format: int = FORMAT,
    ) -> None:
        super().__init__()
        self.register_to_config(methods=methods or {})
        self._action_space, self.codec = ActionSpace(**action_space), WanCodec(**autoencoder)
        self.transformer = build_transformer(network)
        self.actions = Actions(self.action_space.size, self.feature_channels) if takes_actions else None
        self.register_buffer("prompt", torch.zeros(prompt_tokens, self.transformer.config.text_dim))

    @property
    def context_length(self) -> int:
        return self.config["context"]

    @property
    def latent_channels(self) -> int:
        return self.transformer.config.in_channels

    @property
    def patch(self) -> int:
        return self.transformer.config.patch_size[1]

    @property
    def feature_channels(self) -> int:
        return self.transformer.config.num_attention_heads * self.transformer.config.attention_head_dim

    @property
    def _action_path(self) -> Actions:
        if self.actions is None:
            raise UserError(
                "This is a Wan video model, which takes no actions, so it cannot follow a loop. Teach it some first: "
                "stabletrain train wan/actions model.checkpoint=FOLDER"
            )
        return self.actions

    @property
    def action_table(self) -> Tensor:
        return self._action_path.table

    def require_actions(self) -> None:
        _ = self._action_path

    def encode_actions(self, actions: Any, leading: int) -> Tensor:
        self.require_actions()
        return super().encode_actions(actions, leading)

    def reset_actions(self, space: ActionSpace) -> list[str]:
        """They change nothing until they are trained."""
        self.actions, self.action_space = Actions(space.size, self.feature_channels).to(self.device), space
        self.register_to_config(takes_actions=True)
        return [f"actions.{name}" for name in self.actions.state_dict()]

    def set_prompt(self, embedding: Tensor, text: str | None = None) -> None:
        """Draw every frame for the prompt with this `embedding`, (tokens, text_dim). `text` is only recorded."""
        self.prompt = embedding.to(self.device, torch.float32)
        self.register_to_config(prompt_tokens=len(embedding), prompt_text=text)

    def _choose_prompt(self, own: WanOwn) -> None:
        """A model that is getting its first actions needs one, and by default takes the empty text."""
        text = "" if own.prompt is None and self.actions and not len(self.prompt) else own.prompt
        if own.prompt_embedding:
            self.set_prompt(read_embedding(own.prompt_embedding, self.prompt.shape[1]))
        elif text is not None and text != self.config["prompt_text"]:
            self.set_prompt(embed_prompt(text, posixpath.dirname((self.codec.reference or "").rstrip("/"))), text)

    def configure(self, settings: ModelSettings) -> None:
        settings.require_only(TITLE)
        if settings.autoencoder and not (self.codec.reference or self.codec.sha256):  # its cell was only a guess
            found = saved_config(locate(settings.autoencoder, "model.autoencoder", lambda at: [str(at / CONFIG)]))
            if "dim_mult" in found:
                self.change_codec(cell=cell_of(found))
        super().configure(settings)
        own, heads = WanSettings.within(settings).wan, self.transformer.config.num_attention_heads
        if settings.heads not in (None, heads):
            raise UserError(f"model.heads is {settings.heads}, but this Wan model's config says {heads}. Unset it.")
        noise = (self.config["training_noise"] or {}) | settings.noise.model_dump(exclude_none=True)
        if len(noise.keys() & {"loc", "scale"}) == 1:
            raise UserError("For Wan, model.noise.loc and model.noise.scale take the place of the shift. Set both.")
        if self.config["earlier_context"] and own.context_length not in (None, self.config["earlier_context"]):
            raise UserError("model.wan.context_length: methods.long_context sets this checkpoint's context. Unset it.")
        self.check_frame_size(self.frame_size)
        chosen = {"causal": own.causal, "shift": own.shift, "steps": settings.sampler.steps}
        chosen["context"] = None if self.config["earlier_context"] else own.context_length
        self.register_to_config(training_noise=noise or None, **{k: v for k, v in chosen.items() if v is not None})
        self._choose_prompt(own)

    def extend_context(self, length: int) -> None:
        """No weight depends on the length, but the output does change, since the network sees more."""
        earlier = self.config["earlier_context"] or self.context_length
        too_short = f"give at least this checkpoint's {earlier}, and not {length}" if length < earlier else None
        if problem := too_short or context_problem(length):
            raise UserError(f"methods.long_context.length: {problem}.")
        self.register_to_config(context=length, earlier_context=earlier)

    def restore_context(self) -> None:
        self.register_to_config(context=self.config["earlier_context"], earlier_context=None)

    def hidden_kernels(self) -> list[nn.Parameter]:
        return [weight for weight in self.transformer.blocks.parameters() if weight.ndim == 2]

    @property
    def knows_noisy_contexts(self) -> bool:
        return (self.config["training_noise"] or {}).get("context", False)

    def describe(self) -> dict[str, Any]:
        sampler = {key: self.config[key] for key in ("steps", "shift")}
        own = {"backbone": "wan", "sampler": sampler, "causal": self.config["causal"], "chunk": STRIDE}
        return super().describe() | own

    def _run(self, x: Tensor, levels: Tensor, *others: Any, **named: Any) -> tuple[Tensor, Tensor]:
        """`run_transformer`, whose arguments from `actions` on are passed through."""
        if not len(self.prompt):
            raise UserError("This Wan model has no prompt yet. Give one, as in load(..., wan={'prompt': 'A forest.'}).")
        return run_transformer(self.transformer, x, levels, self.prompt, self.config["causal"], *others, **named)

    def _keys_and_values(self, context: Tensor, levels: Tensor, actions: Tensor) -> Tensor:
        kept: list[Tensor] = []
        self._run(context, levels, actions, kept=kept)
        return torch.stack(kept)

    def denoise(self, x: Tensor, levels: Tensor, actions: Tensor | None = None) -> Tensor:
        """The bare network: velocities, which are noise minus latent, for latents `x` (B,T,C,h,w).

        `levels` (B,T) run from 0, which is clean, to 1, which diffusers calls timestep 1000. `actions` (B,4(T-1),A)
        are the vectors between the frames that the latents stand for. No method applies, and no autoencoder is opened.
        """
        fits = x.ndim == 5 and x.shape[2] == self.latent_channels and levels.shape == x.shape[:2]
        fits = fits and not any(side % self.patch for side in x.shape[3:])
        size = self.action_space.size if actions is None else len(self.action_table)
        if not fits or (actions is not None and actions.shape != (len(x), STRIDE * (x.shape[1] - 1), size)):
            raise UserError(
                f"denoise takes latents (B,T,{self.latent_channels},h,w) with sides that divide by {self.patch}, "
                f"levels (B,T) and actions (B,{STRIDE}(T-1),{size}), and not "
                f"{', '.join(str(tuple(given.shape)) for given in (x, levels, actions) if given is not None)}."
            )
        return self._run(x, levels, None if actions is None else self._action_path(self.embed(actions)))[0]

    def _draw_levels(self, noise: Noise, count: int) -> Tensor:
        wanted = self.config["training_noise"] or {}
        if "loc" in wanted:  # σ is the ratio of noise to signal
            return (wanted["loc"] + wanted["scale"] * noise.normal(count)).sigmoid()
        return flow.shifted(noise.uniform(count), self.config["shift"])

    @staticmethod
    def _amended(given: Conditions, z: Tensor, level: Tensor, v: Tensor, features: Tensor) -> Tensor:
        """The new frames' velocities `v`, after the methods have amended the estimate that those imply."""
        plain = z - level * v
        return v - (given.amended(plain, features) - plain) / level.clamp(min=LOWEST_AMENDED)

    def learn(self, targets: Tensor, given: Conditions, noise: Noise) -> tuple[Tensor, ...]:
        """Each target has a level of its own. The context is clean, as it is in a rollout.

        With model.noise.context, each true context frame is instead noised and learned, with a chance of one half.
        """
        x, n = torch.cat([given.context, targets], dim=1), given.context.shape[1]
        noises_context = self.knows_noisy_contexts
        noised = F.pad((noise.uniform(n) < 0.5) & ~given.own & noises_context, (0, targets.shape[1]), value=True)
        levels, epsilon = self._draw_levels(noise, x.shape[1]) * noised, noise.normal(*x.shape[1:])
        level = levels[..., None, None, None]
        z = (1 - level) * x + level * epsilon
        v, features = self.runner(self._run, z, levels, self._action_path(given.embedded), given.guided_inputs())
        v = torch.cat([v[:, :n], self._amended(given, *(part[:, n:] for part in (z, level, v, features)))], dim=1)
        errors = (v - (epsilon - x)).square().mean(dim=(2, 3, 4)) * noised
        return errors if noises_context else errors[:, n:], (z - level * v)[:, n:], (levels / (1 - levels))[:, n:]

    def prepare(self, given: Conditions, level: float = 0) -> _Prepared:
        actions = self._action_path(given.embedded)
        if not self.config["causal"]:
            return _Prepared(given, actions, given.guided_inputs(), None)
        levels = given.context.new_full(given.context.shape[:2], level)
        past = self.runner(self._keys_and_values, given.context, levels, actions[:, :-1])
        return _Prepared(given, actions[:, -1:], given.guided_inputs(), past)

    def _velocity(self, given: _Prepared, z: Tensor, now: float, context_level: float = 0) -> Tensor:
        before = given.given.context if given.past is None else given.given.context[:, :0]
        level = z.new_full((len(z), 1), now)
        x, levels = torch.cat([before, z], dim=1), F.pad(level, (before.shape[1], 0), value=context_level)
        v, features = self.runner(self._run, x, levels, given.actions, given.inputs, given.past)
        return self._amended(given.given, z, level[..., None, None, None], v[:, -1:], features[:, -1:])

    def _steered(self, given: _Prepared, z: Tensor, now: float) -> Tensor:
        def estimate(z: Tensor, context: Tensor, sigma: float) -> Tensor:
            own, told = given, sigma / (1 + sigma)
            if sigma or context is not given.given.context:
                own = self.prepare(replace(given.given, context=(1 - told) * context), told)
            return z - now * self._velocity(own, z[:, None], now, told)[:, 0]

        signal = max(1 - now, 1e-3)  # the first step has none
        return (z - given.given.steered(estimate, z[:, 0], signal, now / signal)[:, None]) / now

    def sample(self, given: _Prepared, noise: Noise, start: tuple[Tensor, float] | None = None) -> Tensor:
        """Euler steps along the flow. With causality, each runs the network on the new frame alone."""
        context = given.given.context
        if start is None:
            z, top = noise.normal(1, *context.shape[2:]), 1.0
        else:
            z, top = start[0][:, None] / (1 + start[1]), start[1] / (1 + start[1])
        for now, then in pairwise(flow.ladder(self.config["steps"], self.config["shift"], top)):
            z = z + (then - now) * (self._steered if given.given.steer else self._velocity)(given, z, now)
        return z[:, 0]
