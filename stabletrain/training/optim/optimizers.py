"""The choice of optimizer, and its parameter groups."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from stabletrain.config.training import TrainSettings
from stabletrain.models.base import Moments, WorldModel
from stabletrain.models.capabilities import HiddenKernels, require
from stabletrain.models.partial_weights import unadapted_name
from stabletrain.training.optim.muon import Muon
from stabletrain.utils.soap import Soap

_MOMENTS = ("exp_avg", "exp_avg_sq")


def match_layouts(optimizer: torch.optim.Optimizer) -> None:
    """Fused AdamW walks a weight and its moments in memory order, and would silently mismatch two layouts."""
    for weight, state in optimizer.state.items():
        state.update({key: torch.empty_like(weight).copy_(state[key]) for key in _MOMENTS if key in state})


def build_optimizer(
    model: WorldModel, train: TrainSettings, moments: Moments, critics: Sequence[nn.Parameter] = ()
) -> torch.optim.Optimizer:
    """Weights of linear and convolution layers decay; biases, embeddings and norm weights do not."""
    muon = require(model, HiddenKernels, "train.optimizer=muon").hidden_kernels() if train.optimizer == "muon" else []
    muon = [kernel for kernel in muon if kernel.requires_grad]
    layers = {module.weight for module in model.modules() if isinstance(module, nn.Linear | nn.Conv2d | nn.Conv3d)}
    taken = set(muon)
    rest = [weight for weight in model.parameters() if weight.requires_grad and weight not in taken]
    groups: list[dict[str, Any]] = [
        {"params": [weight for weight in rest if weight in layers]},
        {"params": [weight for weight in rest if weight not in layers], "weight_decay": 0.0},
        *([{"params": list(critics)}] if critics else []),
    ]
    if muon:
        return Muon([*groups, {"params": muon, "muon": True}], lr=train.lr, weight_decay=train.weight_decay)
    if train.optimizer == "soap":
        return Soap(groups, lr=train.lr, weight_decay=train.weight_decay)
    fused = train.precision != "fp16-mixed" or None  # where the loss is scaled, Lightning cannot clip for a fused one
    optimizer = torch.optim.AdamW(groups, train.lr, (0.9, train.beta2), weight_decay=train.weight_decay, fused=fused)
    for name, weight in model.named_parameters():
        if not weight.requires_grad or (state := moments.get(unadapted_name(name))) is None:
            continue
        optimizer.state[weight] = {
            "step": torch.as_tensor(state["step"], dtype=torch.float32, device=weight.device).clone(),
            **{key: state[key] for key in _MOMENTS},
        }
    match_layouts(optimizer)
    return optimizer
