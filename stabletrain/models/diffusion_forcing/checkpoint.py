"""Building a Diffusion Forcing model from upstream's `.ckpt`, or from nothing."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from accelerate import init_empty_weights
from torch import Tensor

from stabletrain.config.actions import ActionSpace
from stabletrain.config.fields import MAX_SIDE
from stabletrain.config.model import Architecture
from stabletrain.config.resolve import validate
from stabletrain.models.backbone import register_backbone
from stabletrain.models.diffusion_forcing.bare import completed, missing_prefix
from stabletrain.models.diffusion_forcing.export import PREFIXES, UNUSED, renamed
from stabletrain.models.diffusion_forcing.model import ForcingModel
from stabletrain.models.diffusion_forcing.options import TITLE, ForcingShape
from stabletrain.models.diffusion_forcing.recovery import recorded_settings
from stabletrain.models.diffusion_forcing.recurrent import RecurrentForcing
from stabletrain.models.diffusion_forcing.settings import Hyperparameters, published
from stabletrain.models.diffusion_forcing.temporal import TemporalForcing
from stabletrain.models.weights import assign_weights, plain_name, unwrapped
from stabletrain.utils.errors import UserError, summary

MODELS: dict[str, type[ForcingModel]] = {"rnn": RecurrentForcing, "main": TemporalForcing}
NO_ACTIONS = ActionSpace(name="none", kind="discrete", names=["none"], idle=["none"])
_TRAINING = ("lr", "weight_decay", "warmup_steps")


def file_in_run(folder: Path) -> Path | None:
    """The newest checkpoint in one of upstream's output folders."""
    found = [*folder.glob("checkpoints/epoch=*.ckpt"), *folder.glob("epoch=*.ckpt")]
    return max(found, key=lambda path: [int(n) for n in re.findall(r"\d+", path.stem)], default=None)


def _state(content: Any) -> dict[str, Tensor]:
    return unwrapped(content.get("state_dict", content) if isinstance(content, Mapping) else None)


def _variant(state: Mapping[str, Tensor]) -> str | None:
    """The one whose U-Net a whole checkpoint holds."""
    unets = {variant: dict(pairs)["unet."] for variant, pairs in PREFIXES.items()}
    return next((variant for variant, unet in unets.items() if plain_name(f"{unet}init_conv.weight") in state), None)


def recognise(content: Any) -> Any:
    state = _state(content)
    return content if _variant(state) or missing_prefix(state) else None


def _our_tensors(state: Mapping[str, Tensor]) -> tuple[str, dict[str, Tensor]]:
    """The variant, and the tensors under our plain names."""
    variant = _variant(state)
    assert variant is not None
    back = [(plain_name(theirs), ours) for ours, theirs in PREFIXES[variant]]
    return variant, {
        renamed(key, back): tensor[:, :, 0] if tensor.ndim == 5 else tensor
        for key, tensor in state.items()
        if key != UNUSED and not key.startswith("validation_")
    }


def _recurrent_network(shapes: Mapping[str, torch.Size], path: Path) -> dict[str, Any]:
    channels, state = shapes["x_from_z.1.weight"][0], shapes["final_conv.weight"][0]
    if shapes["init_conv.weight"][1] != channels + state:
        raise UserError(f"{path} was trained with self_condition, which is not supported. Use another checkpoint.")
    conditions = shapes["external_cond_mlp.0.weight"][1] if "external_cond_mlp.0.weight" in shapes else 0
    return {"channels": channels, "state_channels": state, "gru": "gru.x2h.weight" in shapes, "conditions": conditions}


def _temporal_network(shapes: Mapping[str, torch.Size], found: Mapping[str, Any]) -> dict[str, Any]:
    width, channels = shapes["init_conv.weight"][:2]
    levels = [i for i in range(16) if f"down_blocks.{i}.0.0.in_layers.2.weight" in shapes]
    hidden = shapes["mid_block.1.wrapper.attn.to_out.weight"][1]
    rotary = shapes.get("rotary_time_pos_embedding.freqs")
    head_size = 2 * rotary[0] if rotary else hidden // found.get("attn_heads", 4)
    return {
        "channels": channels,
        "factors": [shapes[f"down_blocks.{i}.0.0.in_layers.2.weight"][0] // width for i in levels],
        "attention": [f"down_blocks.{i}.0.2.wrapper.norm.weight" in shapes for i in levels],
        "heads": hidden // head_size,
        "head_size": head_size,
        "stem_attention": any(key.startswith("init_temporal_attn.") for key in shapes),
        "rotary": rotary is not None,
        "linear": found.get("use_linear_attn", True),
        "causal": found.get("causal", True),
        "conditions": 0,
    }


def _action_space(conditions: int, stack: int, found: Mapping[str, Any], path: Path) -> ActionSpace:
    if "action_space" in found:
        return validate(ActionSpace, found["action_space"], f"{path}: ")
    if conditions % stack:
        raise UserError(f"{path} takes {conditions} action values, which do not divide among its {stack} frames.")
    name = {3: "dmlab", 4: "minecraft"}.get(conditions // stack)
    if not conditions:
        return NO_ACTIONS
    return ActionSpace.named(name) if name else ActionSpace.anonymous(conditions // stack, "multi_hot")


def _origin(sources: list[str], found: Mapping[str, Any], settings: Hyperparameters) -> str:
    if not sources:
        return (
            "The file holds no settings, so those of the nearest published recipe are assumed. To correct them, "
            "put upstream's names and values in a YAML file of the same name beside it."
        )
    trained = ", ".join(f"{key} {found[key]}" for key in _TRAINING if key in found)
    skip = f" It learned from one frame in {settings.frame_skip}; fine-tuning uses all." * (settings.frame_skip > 1)
    return f"Settings from {' and '.join(sources)}{f' ({trained})' if trained else ''}.{skip}"


def _frame_stack(shapes: Mapping[str, torch.Size], variant: str, path: Path) -> int:
    if variant == "rnn" and "x_from_z.1.bias" not in shapes:
        raise UserError(
            f"{path} holds the U-Net of Diffusion Forcing's rnn variant without x_from_z, which makes frames of its "
            "state. Save the whole transition_model."
        )
    channels = shapes[f"{'x_from_z' if variant == 'rnn' else 'out'}.1.bias"][0]
    if channels % 3:
        raise UserError(
            f"{path} draws {channels} channel(s) at a time, which is unsupported. Use a model of RGB frames."
        )
    return channels // 3


def _frame_size(shapes: Mapping[str, torch.Size], resolution: Any, path: Path) -> list[int]:
    if "init_z" in shapes:
        return list(shapes["init_z"][1:])
    if type(resolution) is not int or not 0 < resolution <= MAX_SIDE:
        raise UserError(f"{path}: resolution cannot be {resolution!r}. Give one side, of up to {MAX_SIDE} pixels.")
    return [resolution] * 2


def from_checkpoint(content: Any, path: Path) -> tuple[ForcingModel, str]:
    state, put_in = _state(content), ""
    prefix = missing_prefix(state) or ""
    variant, tensors = _our_tensors({prefix + key: tensor for key, tensor in state.items()})
    shapes = {key.removeprefix("unet."): tensor.shape for key, tensor in tensors.items()}
    try:
        width, stack = shapes["init_conv.weight"][0], _frame_stack(shapes, variant, path)
        found, sources = recorded_settings(content, path, stack)
        network = _recurrent_network(shapes, path) if variant == "rnn" else _temporal_network(shapes, found)
        if prefix:
            tensors, put_in = completed(tensors, variant, found, path)
        timesteps = len(tensors["process.betas"])
    except KeyError as error:
        raise UserError(
            f"{path} holds an unsupported network, or only a part of one: it lacks {summary(error)}. "
            "Use a whole Diffusion Forcing checkpoint."
        ) from None
    given = published(variant, width, stack) | found
    if variant == "rnn":  # both variants' configurations hold all three names
        given["use_fused_snr"] = given.get("use_cum_snr", True)
    else:
        given["use_snr"] = True
    settings = validate(Hyperparameters, given, f"{path}: ")
    if settings.n_frames % stack or settings.context_frames % stack or settings.n_frames < 2 * stack:
        raise UserError(f"{path}: n_frames and context_frames must be whole tokens of {stack} frames. Correct them.")
    with init_empty_weights():
        model = MODELS[variant](
            frame_size=_frame_size(shapes, given["resolution"], path),
            action_space=_action_space(network["conditions"], stack, found, path).model_dump(),
            network=network | {"width": width},
            settings=settings.model_dump(),
            timesteps=timesteps,
            action_alignment=found.get("action_alignment"),
            learned_start="init_z" in shapes,
        )
    assign_weights(model, tensors, path)
    return model, _origin(sources, found, settings) + put_in


def new_model(architecture: Architecture, space: ActionSpace | None, seed: int) -> ForcingModel:
    shape = ForcingShape.within(architecture)
    variant, width, stack = architecture.variant, shape.width, shape.frame_stack
    context, space = architecture.context_length, space or ActionSpace.named("dmlab")
    network: dict[str, Any] = {"channels": 3 * stack, "width": width, "conditions": stack * space.size}
    if variant == "rnn":
        network |= {"state_channels": 3 * stack + 13, "gru": False}
    else:
        network |= {"factors": [1, 2, 4, 8], "attention": [True] * 4, "heads": 4, "head_size": 32}
        network |= dict.fromkeys(("stem_attention", "rotary", "linear", "causal"), True)
    given = published(variant, width, stack)
    own = {"context_frames": context, "n_frames": context + stack, "frame_skip": 1}
    settings, size = Hyperparameters(**given | own).model_dump(), [given["resolution"]] * 2
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = MODELS[variant](size, space.model_dump(), network, settings, action_alignment="into")
    if variant == "rnn":
        model.unet.open_read_out()
    return model


for _name, _model in MODELS.items():
    register_backbone(
        _name,
        title=TITLE,
        new=lambda settings, space, seed: new_model(settings.new, space, seed),
        file_in_run=file_in_run,
        recognise=recognise,
        build=from_checkpoint,
    )(_model)
