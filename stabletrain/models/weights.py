"""Strict loading of weights into a model that was built without allocating any."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor, nn

from stabletrain.errors import UserError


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
    model.load_state_dict({key: tensor.float().contiguous() for key, tensor in tensors.items()}, assign=True)
