"""Writing a model as a diffusers folder."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from stabletrain.models import kept
from stabletrain.models.base import WorldModel
from stabletrain.models.diffusers_folders import CONFIG, WEIGHTS
from stabletrain.models.partial_weights import Partial
from stabletrain.utils.files import replacing, write_json
from stabletrain.utils.torch_files import write_safetensors

SHARD_SIZE = "5GB"
OTHER_PARTS = "other_parts.safetensors"


def model_config(model: WorldModel) -> dict[str, Any]:
    """The content of config.json."""
    return json.loads(model.to_json_string())


def save_model(
    model: WorldModel,
    folder: Path,
    notes: Mapping[str, str] | None = None,
    *,
    partial: Partial | None = None,
    beside: Mapping[str, Mapping[str, Tensor]] | None = None,
    in_run: bool = False,
) -> None:
    """Write a diffusers folder, in place of any that is there. `notes` and `beside` are files of text and tensors.

    With `partial`, it holds only the tensors that the base lacks, and only stabletrain can read it. It gets its own
    copies of what it needs from elsewhere, unless it lies `in_run`, which has those.
    """
    with replacing(folder) as new:
        if not in_run:
            kept.keep_base(model, partial, new)
            kept.keep_autoencoder(model, new / kept.AUTOENCODER)
        if partial:
            write_json(new / CONFIG, partial.describe(model_config(model)))
            write_safetensors(partial.own_tensors(model), new / WEIGHTS)
        else:
            model.save_pretrained(new, max_shard_size=SHARD_SIZE)
            if model.other_parts:
                write_safetensors(model.other_parts, new / OTHER_PARTS)
        for name, tensors in (beside or {}).items():
            write_safetensors(tensors, new / name)
        for name, text in (notes or {}).items():
            (new / name).write_text(text, encoding="utf-8")
        is_sharded = not (new / WEIGHTS).exists()
    if is_sharded:  # an earlier release wrote one file, whatever its size
        (folder / WEIGHTS).unlink(missing_ok=True)
