"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight's gradient covariances.

Fine detail is a small part of a frame's variance, and Adam or Muon learn it slowly; whitening mends that.
The cost is cubic in a layer's width, so it is for small models.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from stabletrain.utils.devices import full_precision

BETAS = (0.9, 0.99)
REFRESH = 20  # steps between eigendecompositions


def _rotate(x: Tensor, bases: Sequence[Tensor], back: bool = False) -> Tensor:
    shape = x.shape
    for basis in bases:  # each product moves an axis to the end, so that all of them restore the order
        x = x.reshape(len(basis), -1).T @ (basis.T if back else basis)
    return x.view(shape)


def _refresh(state: dict[str, Any]) -> None:
    """Move to the present eigenbases, and take both moments along."""
    bases, mean = state["bases"], _rotate(state["mean"], state["bases"], back=True)
    for axis, covariance in enumerate(state["covariances"]):
        ridge = 1e-8 * torch.eye(len(covariance), device=covariance.device)
        basis = torch.linalg.eigh(covariance / (covariance.trace() + 1e-30) + ridge).eigenvectors
        overlap = (bases[axis].T @ basis).square()
        state["square"] = torch.tensordot(state["square"], overlap, dims=([axis], [0])).movedim(-1, axis).contiguous()
        bases[axis] = basis
    state["mean"] = _rotate(mean, bases)


def _direction(gradient: Tensor, state: dict[str, Any]) -> Tensor:
    """A kernel has three axes: outputs, inputs and position. For a vector this is plain Adam."""
    g = (gradient.flatten(2).squeeze(2) if gradient.ndim > 2 else gradient).contiguous()
    if not state:
        sides = g.shape if g.ndim > 1 else ()
        state.update(count=0, mean=torch.zeros_like(g), square=torch.zeros_like(g))
        state["covariances"] = [g.new_zeros(side, side) for side in sides]
        state["bases"] = [torch.eye(side, device=g.device) for side in sides]
    count = state["count"] = state["count"] + 1
    rotated = _rotate(g, state["bases"])
    state["mean"].lerp_(rotated, 1 - BETAS[0])
    state["square"].lerp_(rotated.square(), 1 - BETAS[1])
    unbias = math.sqrt(1 - BETAS[1] ** count) / (1 - BETAS[0] ** count)
    direction = _rotate(unbias * state["mean"] / (state["square"].sqrt() + 1e-9), state["bases"], back=True)
    for axis, covariance in enumerate(state["covariances"]):
        rows = g.movedim(axis, 0).flatten(1)
        covariance.addmm_(rows, rows.T, beta=BETAS[1], alpha=1 - BETAS[1])
    if (count < REFRESH // 2 or count % REFRESH == 0) and g.isfinite().all():  # NaN is reported by the run
        _refresh(state)
    return direction.view(gradient.shape)


class Soap(torch.optim.Optimizer):
    def __init__(self, groups: list[dict[str, Any]], lr: float, weight_decay: float) -> None:
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        with full_precision():  # TF32 would drown the small eigenvalues, which are what whitening is for
            for group in self.param_groups:
                for weight in group["params"]:
                    if weight.grad is not None:
                        weight.mul_(1 - group["lr"] * group["weight_decay"])
                        weight.add_(_direction(weight.grad, self.state[weight]), alpha=-group["lr"])
        return loss
