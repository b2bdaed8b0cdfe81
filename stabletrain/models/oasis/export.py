"""Writing the transformer as upstream's `generate.py` reads it, with what its tensors do not tell beside it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import Tensor

from stabletrain.config.yaml_files import dump_yaml
from stabletrain.models.weights import write_upstream_pair
from stabletrain.storage.outputs import writable
from stabletrain.utils.errors import UserError
from stabletrain.utils.files import replacing, write_text

FORMAT = 1  # of the YAML file
KEPT = ("frame_size", "action_space", "autoencoder", "window", "steps", "camera", "rounding")
FREQUENCIES = {
    "spatial_rotary_emb.freqs": "s_attn.rotary_emb.freqs",
    "temporal_rotary_emb.freqs": "t_attn.rotary_emb.freqs",
}
"""Our name for each vector, and its name within each of upstream's blocks, which all share it."""


def write_checkpoint(path: Path, config: Mapping[str, Any], state: Mapping[str, Tensor]) -> list[Path]:
    if "memory" in config["methods"]:
        raise UserError("Upstream's Oasis has no memory, and this model needs it. Export with --format diffusers.")
    if path.suffix not in (".safetensors", ".pt") or path.is_dir():
        raise UserError(f"--to: upstream reads {path} by its suffix. Name a file that ends in .safetensors or .pt.")
    tensors = {name: tensor.contiguous() for name, tensor in state.items()}
    blocks = range(config["network"]["depth"])
    shared = {name: [f"blocks.{number}.{inner}" for number in blocks] for name, inner in FREQUENCIES.items()}
    settings = dump_yaml({"format": FORMAT, "oasis": {key: config[key] for key in KEPT}})
    if path.suffix == ".pt":
        return write_upstream_pair(path, tensors | {n: tensors[own] for own in shared for n in shared[own]}, settings)
    # As in the released file, only block 0's names are stored, and the header maps the others to them.
    aliases = {other: names[0] for own, names in shared.items() for other in [own, *names[1:]]}
    writable(beside := path.with_suffix(".yaml"), "--to")
    with replacing(path) as partial:
        save_file({aliases.get(name, name): tensor for name, tensor in tensors.items()}, partial, aliases)
    write_text(beside, settings)
    return [path, beside]
