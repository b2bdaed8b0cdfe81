"""The running average of the weights, which is scored and saved in their place."""

import torch

from stabletrain.methods import attached
from stabletrain.models.base import WorldModel
from stabletrain.models.partial_weights import copy_sharing


def new_average(model: WorldModel) -> WorldModel:
    """A copy that shares the frozen weights."""
    frozen = [weight for weight in model.parameters() if not weight.requires_grad]
    return copy_sharing(model, frozen).requires_grad_(False)


def copy_buffers(source: WorldModel, target: WorldModel) -> None:
    """Those that the methods change in training. They are not averaged, and may have changed their size."""
    for name, method in attached(source).items():
        for key, buffer in method.named_buffers(recurse=False) if method.has("update") else ():
            setattr(target.extensions[name], key, buffer.to(target.device, copy=True))


@torch.no_grad()
def update_average(average: WorldModel, model: WorldModel, decay: float, step: int) -> None:
    """After the update that follows `step` finished ones."""
    decay = min(decay, (1 + step) / (10 + step))  # forget the start quickly
    pairs = [pair for pair in zip(average.parameters(), model.parameters(), strict=True) if pair[1].requires_grad]
    torch._foreach_lerp_([mean for mean, _ in pairs], [weight for _, weight in pairs], 1 - decay)
    copy_buffers(model, average)
