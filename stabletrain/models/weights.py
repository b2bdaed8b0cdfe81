"""Weights in and out: strict loading, and the files of an export."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from stabletrain.storage.outputs import writable
from stabletrain.utils.devices import channels_last
from stabletrain.utils.errors import UserError
from stabletrain.utils.files import replacing, write_text

# What torch.compile, DDP, Lightning, FSDP and activation checkpointing put into the names of what they wrap.
_WRAPPERS = {"_orig_mod", "module", "_forward_module", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}


def plain_name(key: str) -> str:
    """A tensor's name without the wrappers around the modules above it, at whatever depth they are."""
    *modules, name = key.split(".")
    return ".".join([*(module for module in modules if module not in _WRAPPERS), name])


def unwrapped(state: Any) -> dict[str, Tensor]:
    """The tensors of a state dict under their plain names. Anything that is no state dict has none."""
    plain: dict[str, Tensor] = {}
    for key, tensor in state.items() if isinstance(state, Mapping) else ():
        if isinstance(key, str) and isinstance(tensor, Tensor) and key != "n_averaged":  # AveragedModel's counter
            other = plain.setdefault(plain_name(key), tensor)
            if other is not tensor and not torch.equal(other, tensor):
                raise UserError(f"The checkpoint holds two versions of {plain_name(key)}, one as {key}. Save only one.")
    return plain


def depth_of(tensors: Mapping[str, Tensor], name: str) -> int:
    """How many modules the top-level list `name` holds, by the names of a state dict."""
    return len({key.split(".")[1] for key in tensors if key.startswith(f"{name}.")})


def assign_weights(model: nn.Module, tensors: Mapping[str, Tensor], origin: Path) -> None:
    """Unlike `from_pretrained`, which only warns, refuse a file that leaves any weight unset."""
    wanted = model.state_dict()
    if tensors.keys() != wanted.keys():
        names = {plain_name(key): key for key in wanted}  # a network may itself have parts that are called `module`
        tensors = {names.get(key, key): tensor for key, tensor in unwrapped(tensors).items()}
    growing = {key for key, tensor in wanted.items() if key.startswith("extensions.") and not tensor.numel()}
    misfits = {
        "missing": sorted(wanted.keys() - tensors.keys()),
        "unexpected": sorted(tensors.keys() - wanted.keys()),
        "of another shape": [
            f"{key}, {tuple(tensors[key].shape)} for our {tuple(wanted[key].shape)}"
            for key in wanted
            if key in tensors and wanted[key].shape != tensors[key].shape and key not in growing
        ],
    }
    if found := [f"{len(keys)} {misfit} (such as {keys[0]})" for misfit, keys in misfits.items() if keys]:
        raise UserError(
            f"{origin} holds an unsupported network, or only a part of one. Its tensors: {'; '.join(found)}. "
            "Use a whole checkpoint of the unchanged architecture."
        )
    if broken := [key for key in wanted if not tensors[key].float().isfinite().all()]:
        raise UserError(
            f"{origin} has {len(broken)} tensor(s) that are not finite (such as {broken[0]}), as after a training "
            "that diverged. Use an earlier checkpoint."
        )
    # Copies, because matrix products round by their alignment in memory, and a file's tensors may lie anywhere.
    own = {
        k: tensor.to(torch.float32, copy=True, memory_format=torch.contiguous_format) for k, tensor in tensors.items()
    }
    model.load_state_dict(own, assign=True)
    channels_last(model)


def write_upstream_pair(path: Path, content: Any, settings: str) -> list[Path]:
    """A checkpoint, and beside it the YAML of its settings."""
    beside = path.with_suffix(".yaml")
    if beside == path or path.is_dir():
        raise UserError(f"--to: {path} cannot be a checkpoint file. Name a file, such as agent.pt or model.ckpt.")
    writable(beside, "--to")
    with replacing(path) as partial, partial.open("wb") as file:
        torch.save(content, file)
    write_text(beside, settings)
    return [path, beside]
