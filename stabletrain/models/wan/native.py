"""A transformer's tensors under the names of Wan's own code, or without their config."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from stabletrain.models.diffusers_folders import CONFIG
from stabletrain.models.weights import depth_of
from stabletrain.utils.errors import UserError

HEAD_SIZE = 128  # in every released model
_RENAMED = {
    r"^time_embedding\.0": "condition_embedder.time_embedder.linear_1",
    r"^time_embedding\.2": "condition_embedder.time_embedder.linear_2",
    r"^text_embedding\.0": "condition_embedder.text_embedder.linear_1",
    r"^text_embedding\.2": "condition_embedder.text_embedder.linear_2",
    r"^time_projection\.1": "condition_embedder.time_proj",
    r"^img_emb": "condition_embedder.image_embedder",
    r"^head\.head": "proj_out",
    r"(^head\.)?modulation$": "scale_shift_table",
    r"(?<=_attn\.)o\.": "to_out.0.",
    r"(?<=_attn\.)([qkv])\.": r"to_\1.",
    r"self_attn": "attn1",
    r"cross_attn": "attn2",
    r"ffn\.0": "ffn.net.0.proj",
    r"ffn\.2": "ffn.net.2",
    r"norm3": "norm2",
}


def diffusers_name(name: str) -> str:
    for theirs, ours in _RENAMED.items():
        name = re.sub(theirs, ours, name)
    return name


def network_of(tensors: Mapping[str, Tensor], config: Mapping[str, Any], origin: Path) -> dict[str, Any]:
    """The arguments of `WanTransformer3DModel`. `config`, in either layout, gives what `tensors` do not tell."""
    try:
        width, channels, *patch = tensors["patch_embedding.weight"].shape
        shape = {
            "out_channels": len(tensors["proj_out.weight"]) // (patch[0] * patch[1] * patch[2]),
            "text_dim": tensors["condition_embedder.text_embedder.linear_1.weight"].shape[1],
            "freq_dim": tensors["condition_embedder.time_embedder.linear_1.weight"].shape[1],
            "ffn_dim": len(tensors["blocks.0.ffn.net.0.proj.weight"]),
        }
    except KeyError as error:
        raise UserError(
            f"{origin} holds only a part of a Wan transformer: it lacks {error}. Name a whole one, or the folder with "
            "all its shards."
        ) from None
    heads = config.get("num_heads") or config.get("num_attention_heads") or width / HEAD_SIZE
    if heads % 1 or width % heads:
        raise UserError(
            f"{origin} is a Wan transformer of width {width}, whose tensors do not tell its number of heads. Put the "
            f"{CONFIG} that it was trained with beside it."
        )
    return shape | {
        "patch_size": patch,
        "in_channels": channels,
        "num_attention_heads": int(heads),
        "attention_head_dim": width // int(heads),
        "num_layers": config.get("num_layers") or depth_of(tensors, "blocks"),
        "eps": config.get("eps", 1e-6),
        "image_dim": any("image_embedder" in name for name in tensors) or None,
    }
