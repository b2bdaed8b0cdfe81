"""Building a `DiamondModel` from upstream's files, or from nothing."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from accelerate import init_empty_weights
from torch import Tensor

from stabletrain.config.actions import ActionSpace
from stabletrain.config.model import Architecture
from stabletrain.models.backbone import register_backbone
from stabletrain.models.diamond import presets
from stabletrain.models.diamond.model import DiamondModel, network_arguments
from stabletrain.models.diamond.options import TITLE, UNetShape
from stabletrain.models.diamond.run_config import apply_run_config
from stabletrain.models.weights import assign_weights, unwrapped
from stabletrain.utils.errors import UserError, summary
from stabletrain.utils.resources import bundled, yaml_names

_MARKER = "denoiser.inner_model.conv_in.weight"
_BARE = ("denoiser.", "denoiser.inner_model.")  # what the names of a bare denoiser, and of its network, lack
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
    """The agent in a loaded file, under upstream's names, or None if the file is not DIAMOND's.

    The file may be an agent file, a `state.pt`, or the state dict of a denoiser or of the network inside that.
    """
    if isinstance(content, Mapping):
        content = next((content[k] for k in ("agent", "state_dict") if isinstance(content.get(k), Mapping)), content)
    tensors = unwrapped(content)
    if _MARKER in tensors or "upsampler.inner_model.conv_in.weight" in tensors:
        return tensors
    for prefix in _BARE:
        named = {prefix + key: tensor for key, tensor in tensors.items()}
        if _MARKER in named and "denoiser.inner_model.noise_emb.weight" in named:  # other U-Nets have a conv_in too
            return named
    return None


def _require_supported(tensors: Mapping[str, Tensor], path: Path) -> None:
    """Name the kinds of DIAMOND file that are sound, but hold no model that we can run."""
    if not any(key.startswith("denoiser.inner_model.act_emb.") for key in tensors):
        raise UserError(
            f"{path} holds a network that takes no actions, such as DIAMOND's upsampler alone. "
            "Name the checkpoint with the denoiser."
        )
    if (last := tensors.get("denoiser.inner_model.conv_out.weight")) is not None and len(last) != 3:
        raise UserError(
            f"{path} draws frames of {len(last)} channel(s), which is unsupported. Use a model of RGB frames."
        )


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
    _require_supported(tensors, path)
    parts = [part for part in ("denoiser", "upsampler") if any(key.startswith(f"{part}.") for key in tensors)]
    try:
        networks = {part: infer_network(tensors, part) for part in parts}
    except KeyError as error:
        raise UserError(
            f"{path} holds an unsupported network, or only a part of one: it lacks the tensor {error}. "
            "Use a whole checkpoint of the unchanged architecture."
        ) from None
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
    # An uncomposed folder names only its default game, and upstream's released files all share one folder.
    hints = [found.environment, path.stem] if found.composed else [path.stem, found.environment]
    space = _action_space(variant, networks["denoiser"]["num_actions"], hints)
    try:
        with init_empty_weights():
            model = DiamondModel(action_space=space.model_dump(), **arguments)
    except (ValueError, ZeroDivisionError) as error:
        raise UserError(f"{path} holds a network of an unsupported shape: {summary(error)}. Use another.") from error
    own = {key: tensor for key, tensor in tensors.items() if key.partition(".")[0] in parts}
    assign_weights(model, own, path)
    model.other_parts = {key: tensor for key, tensor in tensors.items() if key not in own}
    model.frame_size_is_assumed = "frame size" in found.from_preset
    return model, found.sentence(variant)


def new_model(architecture: Architecture, space: ActionSpace | None, seed: int) -> DiamondModel:
    variant = architecture.variant
    if space is None and variant == "atari":
        raise UserError("A new Atari model needs its game. Set data.actions, as in data.actions=atari/Pong.")
    space = space or ActionSpace.named("csgo")
    network = network_arguments(
        UNetShape.within(architecture),
        context_frames=architecture.context_length,
        num_actions=space.size,
        context_noise_embedding=variant == "csgo",
    )
    dynamics = {"network": network, **presets.preset(variant)}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = DiamondModel(variant, presets.FRAME_SIZES[variant], space.model_dump(), dynamics)
    model.denoiser.inner_model.favour_newest_frame()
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
        for key, tensor in unwrapped(content["agent"]).items()
        if key.startswith("denoiser.") and not re.search(r"\.noise_(cond_)?emb\.", key)
    }
    decayed = {key for key, shape in shapes.items() if len(shape) > 1 and ".act_emb." not in key}
    names = sorted(decayed) + sorted(shapes.keys() - decayed)
    if len(state) != len(names) or any(state[i]["exp_avg"].shape != shapes[n] for i, n in enumerate(names)):
        raise UserError(f"train.continue_moments: the moments in {path} do not fit its weights. Unset it.")
    return {name: state[index] for index, name in enumerate(names)}


register_backbone(
    "csgo",
    "atari",
    title=TITLE,
    new=lambda settings, space, seed: new_model(settings.new, space, seed),
    file_in_run=file_in_run,
    recognise=agent_tensors,
    build=from_agent,
    moments=adamw_moments,
)(DiamondModel)
