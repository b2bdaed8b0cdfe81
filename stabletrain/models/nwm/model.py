"""NWM as a `LatentModel`: its actions, its loss and its sampler."""

from collections import deque
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from diffusers.configuration_utils import register_to_config
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from stabletrain.config.actions import ActionSpace
from stabletrain.config.model import ModelSettings
from stabletrain.config.training import TrainSettings
from stabletrain.geometry.planar import is_planar
from stabletrain.models.base import FORMAT, Array, World
from stabletrain.models.batches import Seed
from stabletrain.models.capabilities import (
    AnyContext,
    HiddenKernels,
    LongerContext,
    NewActions,
    RestorableContext,
    Steerable,
    UpstreamFiles,
)
from stabletrain.models.codecs.conditions import Conditions
from stabletrain.models.codecs.latent_model import LatentModel
from stabletrain.models.codecs.latent_world import LatentWorld
from stabletrain.models.extension import Extension
from stabletrain.models.nwm import training
from stabletrain.models.nwm.autoencoder import StableDiffusionCodec
from stabletrain.models.nwm.export import write_checkpoint
from stabletrain.models.nwm.motion import SCALE, STILL, action_steps, step_motion
from stabletrain.models.nwm.network import CDiT
from stabletrain.models.nwm.options import LEVELS, TITLE, NwmSampler, NwmSettings
from stabletrain.models.nwm.process import Step, ladder, level_of, losses
from stabletrain.models.nwm.training import Task
from stabletrain.models.nwm.world import ByDifferences
from stabletrain.utils.errors import UserError, suggest
from stabletrain.utils.randomness import Noise
from stabletrain.utils.terminal import say

NON_COMMERCIAL = "cc-by-nc-4.0"
SAMPLER = {"steps": 250, "motion": "steps"}
_ON_NEXT_FRAMES = (
    "penalty",
    "loss",
    "observe",
    "critic",
    "follow",
    "embed_actions",
    "alter_context",
    "choose_context",
)  # methods' hooks


class NwmModel(
    LatentModel, AnyContext, Steerable, LongerContext, RestorableContext, HiddenKernels, NewActions, UpstreamFiles
):
    """`network` holds the arguments of `CDiT`, and `moves` and `goals` are the settings of those names.

    An action is told to the network as a motion. In a space that is not planar, it also has a learned row in
    `action_embedding`, for all that a motion cannot say, such as looking up.
    """

    upstream_format = "nwm"
    pads_context = True

    @register_to_config
    def __init__(
        self,
        frame_size: list[int],
        action_space: dict[str, Any],
        network: dict[str, Any],
        autoencoder: dict[str, Any],
        sampler: dict[str, Any] | None = None,
        moves: dict[str, list[float]] | None = None,
        goals: int = 0,
        base_context: int | None = None,
        licence: str | None = None,
        methods: dict[str, Any] | None = None,
        format: int = FORMAT,
    ) -> None:
        super().__init__()
        self.register_to_config(methods=methods or {}, sampler=SAMPLER | (sampler or {}), moves=moves or {})
        self.codec = StableDiffusionCodec(**autoencoder)
        self.dit = CDiT(**network)
        self._action_space = ActionSpace(**action_space)
        self.action_embedding = self._new_embedding()

    @property
    def context_length(self) -> int:
        return self.config["network"]["context"]

    @property
    def latent_channels(self) -> int:
        return self.config["network"]["channels"]

    @property
    def patch(self) -> int:
        return self.config["network"]["patch"]

    @property
    def feature_channels(self) -> int:
        return self.config["network"]["width"]

    def _change_network(self, **values: Any) -> None:
        self.register_to_config(network=self.config["network"] | values)

    def describe(self) -> dict[str, Any]:
        own = {key: self.config[key] for key in ("sampler", "moves")}
        return {**super().describe(), "backbone": "nwm", "heads": self.config["network"]["heads"], **own}

    # Settings

    def _take_heads(self, given: int | None) -> None:
        known, width = self.config["network"]["heads"], self.feature_channels
        if given and known and given != known:
            raise UserError(f"model.heads is {given}, but this NWM, of width {width}, has {known}. Unset it.")
        if not (heads := given or known):
            raise UserError(
                f"This NWM, of width {width}, is none of upstream's sizes, and its tensors do not tell how many heads "
                "it has. Give the number that it was trained with: model.heads=N; in Python, load(..., heads=N)."
            )
        if width % heads:
            raise UserError(
                f"model.heads is {heads}, which does not divide this NWM's width of {width}. Give the number that it "
                "was trained with."
            )
        self.dit.heads = heads
        self._change_network(heads=heads)

    def _take_moves(self, moves: dict[str, list[float]]) -> None:
        space = self.action_space
        if moves and is_planar(space):
            raise UserError(f"model.moves is for buttons, and the actions of {space.name} are motions. Unset it.")
        for name in moves:
            if name not in space.names:
                raise UserError(f"model.moves: {name} is not an action of {space.name}. {suggest(name, space.names)}")
        self.register_to_config(moves=moves)

    def configure(self, settings: ModelSettings) -> None:
        settings.require_only(TITLE)
        super().configure(settings)
        self._take_heads(settings.heads)
        if settings.noise.model_dump(exclude_none=True):
            raise UserError("model.noise: NWM trains on evenly drawn levels, with a clean context. Unset it.")
        if (steps := settings.sampler.steps) and not 2 <= steps <= LEVELS:
            raise UserError(f"model.sampler.steps is {steps}, but NWM's sampler takes from 2 to {LEVELS}. Change it.")
        own, sampler = NwmSettings.within(settings), {"steps": steps, **dict(NwmSampler.within(settings.sampler))}
        given = {key: value for key, value in sampler.items() if value}
        self.register_to_config(sampler=self.config["sampler"] | given, goals=own.goals)
        if own.moves is not None:
            self._take_moves(own.moves)
        if self.config["licence"] == NON_COMMERCIAL:
            say("NWM's weights, and what is fine-tuned from them, are for non-commercial use only (CC BY-NC 4.0).")

    def check_training(self, train: TrainSettings) -> None:
        super().check_training(train)
        needs = {
            "train.contexts=real": train.contexts != "real",
            "train.padding=repeat": train.padding != "repeat",
            "train.sharpness=false": train.sharpness,
            "actions that are motions (data.motion)": self.action_embedding is not None,
            **{
                f"methods.{name}=false": isinstance(one, Extension) and one.has(*_ON_NEXT_FRAMES)
                for name, one in self.extensions.items()
            },
        }
        if self.config["goals"] and (unmet := [need for need, lacking in needs.items() if lacking]):
            raise UserError(
                f"model.goals trains on distant frames, which needs {', '.join(unmet)}. Set that, or model.goals=0."
            )

    # Actions

    def _new_embedding(self) -> nn.Parameter | None:
        space = self.action_space
        return None if is_planar(space) else nn.Parameter(torch.zeros(space.size, self.feature_channels))

    def take_actions(self, space: ActionSpace) -> None:
        if is_planar(space) != is_planar(self.action_space) or not self.config["moves"].keys() <= set(space.names):
            raise UserError(
                f"data.actions: this NWM is steered by {self.action_space.name}, and {space.name} is of another kind. "
                "Fine-tune onto it with model.afresh=actions. Or, for data with poses, set data.actions=nwm and "
                "data.motion=poses."
            )
        super().take_actions(space)

    def reset_actions(self, space: ActionSpace) -> list[str]:
        """Buttons start as standing still, but for `model.moves`."""
        self.action_space = space
        self.action_embedding = self._new_embedding()
        self.register_to_config(moves={})
        return [] if self.action_embedding is None else ["action_embedding"]

    def _action_steps(self) -> Tensor:
        return action_steps(self.action_space, self.config["moves"]).to(self.device)

    def steps(self, actions: Tensor) -> Tensor:
        """The steps (B,n,3) that `actions` (B,n,A) make. A matrix product would be rounded under autocast."""
        return (actions[..., None] * self._action_steps()).sum(dim=-2)

    @property
    def action_table(self) -> Tensor:
        """Each action's motion, less that of standing still, and then its row of `action_embedding`."""
        steps = self._action_steps()
        motions = steps / steps.new_tensor(SCALE)
        return motions if self.action_embedding is None else torch.cat([motions, self.action_embedding], dim=1)

    def embed(self, actions: Tensor) -> Tensor:
        """As `action_table`, but exact for a step that both moves and turns."""
        motion = step_motion(self.steps(actions)) - actions.new_tensor(STILL)
        return motion if self.action_embedding is None else torch.cat([motion, actions @ self.action_embedding], -1)

    # Shapes

    def extend_context(self, length: int) -> None:
        """The older frames start with the oldest one's position embedding. They are seen at once, before training."""
        had, places = self.context_length, self.dit.pos_embed
        if length < had:
            raise UserError(f"methods.long_context.length is {length}. For this checkpoint it must be at least {had}.")
        if length > had:
            self.dit.pos_embed = nn.Parameter(torch.cat([places[:1].expand(length - had, -1, -1), places]).detach())
            self.register_to_config(base_context=self.config["base_context"] or had)
            self._change_network(context=length)

    def restore_context(self) -> None:
        length = self.config["base_context"] or self.context_length
        self.dit.pos_embed = nn.Parameter(self.dit.pos_embed.detach()[-length - 1 :].clone())
        self.register_to_config(base_context=None)
        self._change_network(context=length)

    def resize(self, size: Sequence[int]) -> list[str]:
        """For another grid of tokens, the position embedding starts as the old one, stretched."""
        self.check_frame_size(size)
        super().resize(size)
        old, new = self.config["network"]["grid"], [side // (self.codec.cell * self.patch) for side in size]
        if new == old:
            return []
        places = rearrange(self.dit.pos_embed.detach(), "t (y x) d -> t d y x", y=old[0])
        stretched = F.interpolate(places, new, mode="bicubic", antialias=True)
        self.dit.pos_embed = nn.Parameter(rearrange(stretched, "t d y x -> t (y x) d").contiguous())
        self._change_network(grid=new)
        return ["dit.pos_embed"]

    def hidden_kernels(self) -> list[nn.Parameter]:
        inner = ((name, layer) for name, layer in self.dit.blocks.named_modules() if isinstance(layer, nn.Linear))
        return [layer.get_parameter("weight") for name, layer in inner if "adaLN_modulation" not in name]

    # Diffusion

    def denoise(self, x: Tensor, levels: Tensor, context: Tensor, motion: Tensor, time: Tensor) -> Tensor:
        """The bare network, which needs no autoencoder. Gives (B,2C,h,w): the noise in `x`, then its variance control.

        `x` (B,C,h,w) are latents at the noise `levels` (B,), which run from 0 to 999. `context` (B,m,C,h,w) are clean
        latents, oldest first. `motion` (B,3) and `time` (B,) lead from the last of those to `x`, and are normalised
        as upstream's: one frame of standing still is (-1/3, 0, 0) and 1/128.
        """
        network, rows = self.config["network"], len(x)
        latent = (self.latent_channels, *(side * self.patch for side in network["grid"]))
        wanted = [(rows, *latent), (rows,), (rows, self.context_length, *latent), (rows, 3), (rows,)]
        if (given := [tuple(tensor.shape) for tensor in (x, levels, context, motion, time)]) != wanted:
            raise UserError(f"denoise takes x, levels, context, motion and time of the shapes {wanted}, not {given}.")
        return self.runner(self.dit, x, levels, context, motion, time)[0].float()

    def _next_frames(self, clip: Tensor, given: Conditions) -> Task:
        embedded = given.embedded[:, self.context_length - 1 :].float()
        pressed = None if self.action_embedding is None else embedded[..., 3:]
        return training.next_frames(clip, self.context_length, embedded[..., :3] + embedded.new_tensor(STILL), pressed)

    def _output(self, task: Task, given: Conditions, noisy: Tensor, step: Step) -> Tensor:
        """The network's output for the B·k frames of `task`, once the methods have guided it."""
        guided = given.guided_inputs()
        told = (None if part is None else part.flatten(0, 1) for part in (*task, guided))
        output, features = self.runner(self.dit, noisy, step.levels, *told)
        if guided is None:
            return output.float()
        estimates, frames = step.estimate(output.float(), noisy), task.time.shape
        amended = given.amended(estimates.unflatten(0, frames), features.unflatten(0, frames))
        return step.with_estimate(output.float(), amended.flatten(0, 1) - estimates)

    def _steered(self, task: Task, given: Conditions, noisy: Tensor, step: Step) -> Tensor:
        """The output with the methods' estimate, and the variance of the first call. No context level can be told."""
        outputs = []

        def estimate(z: Tensor, context: Tensor, level: float) -> Tensor:
            outputs.append(self._output(task._replace(context=context[:, None]), given, z, step))
            return step.estimate(outputs[-1], z)

        wanted = given.steered(estimate, noisy, float(step.signal[0]), float(step.spread[0] / step.signal[0]))
        output = outputs[0] if outputs else self._output(task, given, noisy, step)
        return step.with_estimate(output, wanted - step.estimate(output, noisy))

    def learn(self, targets: Tensor, given: Conditions, noise: Noise) -> tuple[Tensor, ...]:
        """Under `model.goals` the errors and estimates are the goals'. `check_training` lets nothing use the latter."""
        clip = torch.cat([given.context, targets], dim=1)
        if goals := self.config["goals"]:
            task, targets = training.goals(clip, self.steps(given.actions), self.context_length, goals, noise)
        else:
            task = self._next_frames(clip[:, :-1], given)
        frames, clean = targets.shape[:2], targets.flatten(0, 1)
        step = ladder(clean.device).step((noise.uniform(frames[1]).double() * LEVELS).long().flatten())
        epsilon = noise.normal(*targets.shape[1:]).flatten(0, 1)
        noisy = step.noised(clean, epsilon)
        output = self._output(task, given, noisy, step)
        (error, bound), levels = losses(step, output, clean, epsilon), (step.spread / step.signal).view(frames)
        return (error + bound).view(frames), step.estimate(output, noisy).unflatten(0, frames), levels

    def sample(self, given: Conditions, noise: Noise, start: tuple[Tensor, float] | None = None) -> Tensor:
        """From a `start`, it takes the same number of steps, or one for each level below if those are fewer."""
        draw, device = partial(noise.normal, *given.context.shape[2:]), given.context.device
        levels = ladder(device, self.config["sampler"]["steps"], LEVELS - 1 if start is None else level_of(start[1]))
        noisy = draw() if start is None else start[0] / (1 + start[1] ** 2) ** 0.5
        network = partial(
            self._steered if given.steer else self._output, self._next_frames(given.context, given), given
        )
        return deque(levels.descend(network, noisy, draw), maxlen=1)[0]

    def start(self, frames: Array, actions: Array, seed: Seed = 0, poses: Array | None = None) -> World:
        world, motion = super().start(frames, actions, seed, poses), self.config["sampler"]["motion"]
        if motion != "steps":  # LoopNav's anchor is the first real frame, and upstream's the last
            assert isinstance(world, LatentWorld)
            taken = self.encode_actions(actions, leading=2)
            world.model = ByDifferences(self, taken if motion == "loopnav" else taken[:, :0])
        return world

    def export_upstream(self, path: Path) -> list[Path]:
        return write_checkpoint(path, dict(self.config), self.state_dict())
