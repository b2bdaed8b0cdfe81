"""Building a `DiamondModel` from upstream's files, or from nothing."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from accelerate import init_empty_weights
from torch import Tensor

from stabletrain.actions import ActionSpace
from stabletrain.config.schema import Architecture
from stabletrain.errors import UserError
from stabletrain.models.diamond import presets
from stabletrain.models.diamond.model import DiamondModel
from stabletrain.models.diamond.run_config import apply_run_config
from stabletrain.models.weights import assign_weights
from stabletrain.resources import bundled, yaml_names

_MARKER = "denoiser.inner_model.conv_in.weight"
_STATE = Path("checkpoints/state.pt")


def file_in_run(folder: Path) -> Path | None:
    """The newest weights in one of upstream's run folders, or in its `checkpoints` folder."""
    for root in (folder, folder.parent if folder.name == "checkpoints" else folder):
        versions = sorted(root.glob("checkpoints/agent_versions/agent_epoch_*.pt"), reverse=True)
        for path in (root / _STATE, *versions, root / "agent.pt"):
            if path.is_file():
                return path
    return None


def agent_tensors(content: Any) -> Mapping[str, Tensor] | None:
    """The agent in a loaded agent file or `state.pt`, or None if it is neither."""
    if isinstance(content, Mapping) and isinstance(content.get("agent"), Mapping):
        content = content["agent"]
    return content if isinstance(content, Mapping) and _MARKER in content else None


def infer_network(tensors: Mapping[str, Tensor], part: str) -> dict[str, Any]:
    """`Network`'s arguments, from the shapes below `denoiser` or `upsampler`."""
    prefix = f"{part}.inner_model."
    shapes = {key.removeprefix(prefix): t.shape for key, t in tensors.items() if key.startswith(prefix)}
    found = (re.fullmatch(r"unet\.d_blocks\.(\d+)\.resblocks\.\d+\.conv1\.weight", key) for key in shapes)
    blocks = [int(match[1]) for match in found if match]
    levels = range(max(blocks, default=0) + 1)
    first = [f"unet.d_blocks.{level}.resblocks.0." for level in levels]
    return {
        "context_frames": shapes["conv_in.weight"][1] // 3 - 1,
        "num_actions": shapes["act_emb.0.weight"][0] if part == "denoiser" else None,
        "cond_channels": shapes["cond_proj.0.weight"][0],
        "channels": [shapes[block + "conv1.weight"][0] for block in first],
        "depths": [blocks.count(level) for level in levels],
        "attention": [block + "attn.qkv_proj.weight" in shapes for block in first],
        "context_noise_embedding": "noise_cond_emb.weight" in shapes,
    }


def _action_space(variant: str, size: int, hints: list[str]) -> ActionSpace:
    """CS:GO's, or the Atari game's that a hint such as `PongNoFrameskip-v4` or `Pong` names."""
    if variant == "csgo":
        names = ["csgo"]
    else:
        games = {game.lower(): game for game in yaml_names(bundled("configs") / "actions/atari")}
        wanted = [re.sub(r"^ale/|(noframeskip)?-v\d$", "", hint.lower()) for hint in hints]
        names = [f"atari/{games[name]}" for name in wanted if name in games]
    for space in map(ActionSpace.named, names):
        if space.size == size:
            return space
    return ActionSpace.anonymous(size, "multi_hot" if variant == "csgo" else "discrete")


def from_agent(tensors: Mapping[str, Tensor], path: Path) -> tuple[DiamondModel, str]:
    """The model in the agent file at `path`, and a sentence on where its other settings came from."""
    parts = [part for part in ("denoiser", "upsampler") if any(key.startswith(f"{part}.") for key in tensors)]
    try:
        networks = {part: infer_network(tensors, part) for part in parts}
    except KeyError as error:
        raise UserError(f"{path} lacks the tensor {error}. Use a complete DIAMOND checkpoint.") from None
    variant = "csgo" if networks["denoiser"]["context_noise_embedding"] else "atari"
    arguments: dict[str, Any] = {
        "variant": variant,
        "frame_size": presets.FRAME_SIZES[variant],
        "dynamics": {"network": networks["denoiser"], **presets.preset(variant)},
    }
    if "upsampler" in networks:
        arguments["upsampling"] = {"network": networks["upsampler"], "factor": presets.UPSAMPLING_FACTOR}
        arguments["upsampling"] |= presets.preset("upsampler")
    found = apply_run_config(path, arguments)
    space = _action_space(variant, networks["denoiser"]["num_actions"], [found.environment, path.stem])
    with init_empty_weights():
        model = DiamondModel(action_space=space.model_dump(), **arguments)
    own = {key: tensor for key, tensor in tensors.items() if key.partition(".")[0] in parts}
    assign_weights(model, own, path)
    model.other_parts = {key: tensor for key, tensor in tensors.items() if key not in own}
    model.frame_size_is_assumed = "frame size" in found.from_preset
    return model, found.sentence(variant)


def new_model(architecture: Architecture, space: ActionSpace | None, seed: int) -> DiamondModel:
    variant, levels = architecture.variant, len(architecture.channels)
    if space is None and variant == "atari":
        raise UserError("A new Atari model needs its game. Set data.actions, as in data.actions=atari/Pong.")
    space = space or ActionSpace.named("csgo")
    network = {
        "context_frames": architecture.context_length,
        "num_actions": space.size,
        "cond_channels": architecture.cond_channels,
        "channels": architecture.channels,
        "depths": [architecture.depth] * levels,
        "attention": [False] * levels,
        "context_noise_embedding": variant == "csgo",
    }
    dynamics = {"network": network, **presets.preset(variant)}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = DiamondModel(variant, presets.FRAME_SIZES[variant], space.model_dump(), dynamics)
    with torch.no_grad():  # start from the newest frame, which says the most, and without the noise
        model.denoiser.inner_model.conv_in.weight[:, :-6] *= 0.2
        model.denoiser.inner_model.conv_in.weight[:, -3:] = 0
    return model


def adamw_moments(content: Any, path: Path) -> dict[str, dict[str, Tensor]]:
    """The denoiser's AdamW state in a loaded `state.pt`, by parameter name.

    Upstream numbers its parameters in two groups, each sorted by name: the decayed weights of linear and
    convolution layers, then biases, embeddings and norm weights.
    """
    state = content.get("opt", {}).get("denoiser", {}).get("state")
    if not state:
        raise UserError(
            f"train.continue_moments: {path} holds no optimizer state. "
            f"Give a run's {_STATE} as model.checkpoint, or unset it."
        )
    shapes = {
        key: tensor.shape
        for key, tensor in content["agent"].items()
        if key.startswith("denoiser.") and not re.search(r"\.noise_(cond_)?emb\.", key)
    }
    decayed = {key for key, shape in shapes.items() if len(shape) > 1 and ".act_emb." not in key}
    names = sorted(decayed) + sorted(shapes.keys() - decayed)
    if len(state) != len(names) or any(state[i]["exp_avg"].shape != shapes[n] for i, n in enumerate(names)):
        raise UserError(f"train.continue_moments: the moments in {path} do not fit its weights. Unset it.")
    return {name: state[index] for index, name in enumerate(names)}
