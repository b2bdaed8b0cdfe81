"""The backbones, and how to recognise their own files. A new backbone is one more entry."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from stabletrain.errors import UserError
from stabletrain.models.base import Moments, WorldModel
from stabletrain.models.diamond import checkpoint as diamond
from stabletrain.models.diamond.model import DiamondModel
from stabletrain.tensor_files import read_torch_file


@dataclass(frozen=True)
class Backbone:
    model: type[WorldModel]
    file_in_run: Callable[[Path], Path | None]
    """The weights in one of its own run folders."""
    recognise: Callable[[Any], Mapping[str, Tensor] | None]
    """Its tensors in a loaded file."""
    build: Callable[[Mapping[str, Tensor], Path], tuple[WorldModel, str]]
    """A model from those, and a sentence on where its other settings came from."""
    moments: Callable[[Any, Path], Moments]
    """AdamW's state in a loaded file, by parameter name."""


BACKBONES = [
    Backbone(DiamondModel, diamond.file_in_run, diamond.agent_tensors, diamond.from_agent, diamond.adamw_moments)
]
new_model = diamond.new_model


def read_upstream(path: Path, with_moments: bool) -> tuple[WorldModel, str, Moments]:
    """A backbone's own checkpoint or run folder."""
    if path.is_dir():
        files = [file for backbone in BACKBONES if (file := backbone.file_in_run(path))]
        if not files:
            raise UserError(
                f"{path} holds no model: no config.json, model/ or checkpoints/state.pt. "
                "Name an export, a run folder or the checkpoint file itself."
            )
        path = files[0]
    content = read_torch_file(path, "a checkpoint")
    for backbone in BACKBONES:
        if tensors := backbone.recognise(content):
            return *backbone.build(tensors, path), backbone.moments(content, path) if with_moments else {}
    raise UserError(
        f"{path} is not a DIAMOND checkpoint: it has no denoiser.inner_model tensors. Name an agent file or a "
        "state.pt; for a stabletrain run, name its folder."
    )
