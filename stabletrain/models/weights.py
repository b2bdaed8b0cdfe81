"""Weights in and out: strict loading, and the files of an export."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from stabletrain.errors import UserError
from stabletrain.files import replacing, require_free, write_text


def assign_weights(model: nn.Module, tensors: Mapping[str, Tensor], origin: Path) -> None:
    """Unlike `from_pretrained`, which only warns, refuse a file that leaves any weight unset."""
    wanted = model.state_dict()
    faults = {
        "missing": sorted(wanted.keys() - tensors.keys()),
        "unexpected": sorted(tensors.keys() - wanted.keys()),
        "of the wrong shape": [k for k in wanted if k in tensors and wanted[k].shape != tensors[k].shape],
        "not finite": [k for k in wanted if k in tensors and not tensors[k].isfinite().all()],
    }
    if found := [f"{len(keys)} {fault} (such as {keys[0]})" for fault, keys in faults.items() if keys]:
        raise UserError(f"{origin} has unusable tensors: {'; '.join(found)}. Use an undamaged checkpoint.")
    # Copies, because matrix products round by their alignment in memory, and a file's tensors may lie anywhere.
    own = {
        k: tensor.to(torch.float32, copy=True, memory_format=torch.contiguous_format) for k, tensor in tensors.items()
    }
    model.load_state_dict(own, assign=True)
    model.to(memory_format=torch.channels_last)


def write_upstream_pair(path: Path, content: Any, settings: str) -> list[Path]:
    """A checkpoint, and beside it the YAML of its settings."""
    beside = path.with_suffix(".yaml")
    if beside == path or path.is_dir():
        raise UserError(f"--to: {path} cannot be a checkpoint file. Name a file, such as agent.pt or model.ckpt.")
    require_free(beside, "--to")
    with replacing(path) as partial, partial.open("wb") as file:
        torch.save(content, file)
    write_text(beside, settings)
    return [path, beside]
