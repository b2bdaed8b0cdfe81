"""Writing a checkpoint that upstream's code loads, and the keys of its configuration that describe the network."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from stabletrain.config.yaml_files import dump_yaml
from stabletrain.models.nwm.autoencoder import CELL, REPOSITORY
from stabletrain.models.nwm.options import SIZES
from stabletrain.models.weights import write_upstream_pair
from stabletrain.utils.errors import UserError
from stabletrain.utils.terminal import say

PREFIX = "dit."
OURS = "stabletrain"  # the entry of a checkpoint in which we keep what its tensors cannot tell; upstream ignores it


def our_name(upstream: str) -> str:
    """The cross-attention's projection is a layer of its own here."""
    return PREFIX + upstream.replace("cttn.in_proj_", "cttn.in_proj.")


def upstream_name(ours: str) -> str:
    return ours.removeprefix(PREFIX).replace("cttn.in_proj.", "cttn.in_proj_")


def _settings(config: Mapping[str, Any]) -> str:
    network, step = config["network"], config["action_space"]["axes"]["forward"]
    values = {"context_size": network["context"], "image_size": config["frame_size"][0]}
    notes = [
        "Keys for upstream's configuration.",
        f"In its data_config.yaml, this data's metric_waypoint_spacing is {step}.",
    ]
    shape = (network["depth"], network["width"], network["heads"])
    if size := next((name for name, known in SIZES.items() if known == shape and network["patch"] == 2), None):
        values = {"model": f"CDiT-{size}/2"} | values
    else:
        arguments = "depth={depth}, hidden_size={width}, num_heads={heads}, patch_size={patch}".format(**network)
        notes.append(f"It is none of upstream's sizes. Add one to CDiT_models, with {arguments}.")
    return "".join(f"# {note}\n" for note in notes) + dump_yaml(values)


def write_checkpoint(path: Path, config: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> list[Path]:
    """`config` and `tensors` are the model's. Upstream's inference reads `ema`, and its training `model` too."""
    lacking = {
        "memory, nor any other method with weights": any(name.startswith("extensions.") for name in tensors),
        f"actions but motions, and this model's are {config['action_space']['name']}": "action_embedding" in tensors,
        "frames but square ones": len(set(config["frame_size"])) > 1,
        f"autoencoder but one that shrinks by {CELL}": config["autoencoder"]["cell"] != CELL,
    }
    if found := [f"NWM's own code has no {what}." for what, needed in lacking.items() if needed]:
        raise UserError(*found, "Export this model with --format diffusers.")
    weights = {upstream_name(name): tensor.contiguous() for name, tensor in tensors.items()}
    ours = {key: config[key] for key in ("action_space", "sampler", "licence")}
    ours |= {"heads": config["network"]["heads"], "autoencoder_sha256": config["autoencoder"]["sha256"]}
    written = write_upstream_pair(path, {"model": weights, "ema": weights, OURS: ours}, _settings(config))
    if config["autoencoder"]["reference"] != REPOSITORY:
        say(f"Upstream's code always opens {REPOSITORY}. Unless this model's is a copy of that, change the code.")
    return written
