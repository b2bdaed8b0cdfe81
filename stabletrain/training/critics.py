"""Critics from one run to the next. A new one needs hundreds of steps before its verdict helps."""

from pathlib import Path

import torch
from torch import Tensor, nn

from stabletrain.models.step_files import is_step_file
from stabletrain.utils.errors import UserError
from stabletrain.utils.torch_files import read_torch_file, tensors_sha256

FILE = "critics.safetensors"
_FROZEN = "frozen_sha256"


def weights_of(critics: nn.Module, trained: bool) -> dict[str, nn.Parameter]:
    return {name: weight for name, weight in critics.named_parameters() if weight.requires_grad == trained}


def frozen_sha256(critics: nn.Module) -> str:
    return tensors_sha256(weights_of(critics, False))


def _mark(sha256: str) -> Tensor:
    return torch.tensor(list(bytes.fromhex(sha256)), dtype=torch.uint8)


def files_of(critics: nn.ModuleDict) -> dict[str, dict[str, Tensor]]:
    """What is saved beside a model: the trained weights, and a hash of the frozen ones that they look through."""
    return {FILE: {**weights_of(critics, True), _FROZEN: _mark(frozen_sha256(critics))}} if critics else {}


def _read(source: Path | None) -> dict[str, Tensor]:
    if source and source.is_dir():
        return read_torch_file(source / FILE, "critics") if (source / FILE).exists() else {}
    content = read_torch_file(source, "a checkpoint") if source else None
    if content is None or not is_step_file(content) or "critics" not in content:
        return {}
    return {**content["critics"], _FROZEN: _mark(content["frozen_critics"])}


def take_over(critics: nn.ModuleDict, source: Path | None) -> str:
    """Go on from the critics in a model's folder or a step file, and say which parts it did not have."""

    def refusal(cause: str) -> UserError:
        return UserError(f"train.continue_critics: {cause}, or unset it.")

    if not critics:
        raise refusal("no method of this run has a critic. Turn on one that does")
    stored, own = _read(source), weights_of(critics, True)
    shared = {name: stored[name] for name in own.keys() & stored.keys() if stored[name].shape == own[name].shape}
    if not shared or _FROZEN not in stored:
        raise refusal(f"model.checkpoint has no critic for methods.{', '.join(critics)}. Name a run that trained one")
    if not torch.equal(stored[_FROZEN], _mark(frozen_sha256(critics))):
        raise refusal("the checkpoint's critic learned on another frozen network. Give it the same")
    critics.load_state_dict(shared, strict=False)
    text = "The critic goes on from the checkpoint's."
    if fresh := sorted({".".join(name.split(".")[:2]) for name in own.keys() - shared.keys()}):
        text += f" These parts start afresh: {', '.join(fresh)}."
    return text
