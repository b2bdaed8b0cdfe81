"""Finding the backbone for a new model, for a saved one, or for a backbone's own files."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from stabletrain.config.actions import ActionSpace
from stabletrain.config.model import Architecture, ModelSettings
from stabletrain.models.backbone import BACKBONES, Backbone
from stabletrain.models.base import Moments, WorldModel
from stabletrain.models.foreign_files import flat_tensors, inner_network, known_kind, require_no_adapters
from stabletrain.models.weights import unwrapped
from stabletrain.utils.errors import UserError
from stabletrain.utils.plugins import import_bundled, import_installed

import_bundled("stabletrain.models", "checkpoint")  # each registers its backbone

LISTED = 8
_CHECKPOINT = re.compile(r"(?!(\d+|info)\.pt$)[^.].*\.(pt|pth|pth\.tar|ckpt|safetensors|gguf)|.*(model|weights)\.bin")
_ONLY_OURS = ("extensions.", "actions.table", "action_embedding")


def model_from_scratch(settings: ModelSettings, space: ActionSpace | None, seed: int) -> WorldModel:
    """The one that `settings.new` describes."""
    assert settings.new
    backbone = next(backbone for backbone in BACKBONES if settings.new.variant in backbone.variants)
    if backbone.new is None:
        raise UserError(f"model.new: {backbone.model.__name__} has no class method `new`. Start from a checkpoint.")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return backbone.new(settings, space, seed)


def new_model(architecture: Architecture, space: ActionSpace | None, seed: int) -> WorldModel:
    return model_from_scratch(ModelSettings(new=architecture), space, seed)


def checkpoints_in(folder: Path) -> list[Path]:
    """The files in it, or in its `checkpoints`, that are named like checkpoints and not like DIAMOND's episodes."""
    files = sorted([*folder.glob("*"), *folder.glob("checkpoints/*")])
    return [file for file in files if _CHECKPOINT.fullmatch(file.name) and file.is_file()]


def checkpoint_file(path: Path) -> Path:
    """`path` itself, the newest weights in a backbone's own run folder, or the only checkpoint in another folder."""
    import_installed()
    if not path.is_dir():
        return path
    for backbone in BACKBONES:
        if file := backbone.file_in_run(path):
            return file
    if len(files := checkpoints_in(path)) == 1:
        return files[0]
    if files:
        names = ", ".join(str(file.relative_to(path)) for file in files[:LISTED]) + " and more" * (len(files) > LISTED)
        raise UserError(f"{path} holds {len(files)} checkpoints: {names}. Name one of them, as in {files[-1]}")
    raise UserError(
        f"{path} holds no model: no config.json, model/ or checkpoint file. "
        "Name an export, a run folder or the checkpoint file itself."
    )


def _recognised(content: Any) -> tuple[Backbone, Any] | None:
    found = ((backbone, backbone.recognise(content)) for backbone in BACKBONES if backbone.build)
    return next((pair for pair in found if pair[1]), None)


def _unknown(content: Any, path: Path) -> UserError:
    if kind := known_kind(unwrapped(flat_tensors(content))):
        return UserError(f"{path} is {kind}.")
    names = [str(key)[:60] for key in content] if isinstance(content, Mapping) else []
    held = ", ".join(names[:4]) + " and more" * (len(names) > 4) if names else f"a {type(content).__name__}"
    first, *others = sorted({backbone.title or backbone.model.__name__ for backbone in BACKBONES if backbone.build})
    return UserError(
        f"{path} is not a {first} checkpoint, nor one of {' or '.join(others)}: it holds {held}. Name a backbone's "
        "own checkpoint file, or the state dict of its network."
    )


def from_upstream(content: Any, path: Path, with_moments: bool) -> tuple[WorldModel, str, Moments]:
    """The model in the loaded file at `path`, where its settings came from, and AdamW's state if that is wanted."""
    names, where = flat_tensors(content).keys(), ""
    if any(name.startswith(_ONLY_OURS) for name in names):
        raise UserError(
            f"{path} holds the weights of stabletrain's methods, without their settings. Name the run's folder, "
            "its step-N.ckpt or an export."
        )
    if not (recognised := _recognised(content)) or recognised[0].model.__module__.startswith(__package__):
        require_no_adapters(names, path)  # a plug-in's own format may have them
    if not recognised and (inner := inner_network(content, _recognised, path)):
        settings = {key: value for key, value in content.items() if not flat_tensors({key: value})}
        recognised, where = _recognised(settings | inner[1]), f" The weights are those under {inner[0][:-1]}."
    if not recognised:
        raise _unknown(content, path)
    backbone, found = recognised
    assert backbone.build is not None
    if with_moments and (where or not backbone.moments):
        raise UserError(f"train.continue_moments: the moments of {path} cannot be taken over. Unset it.")
    model, origin = backbone.build(found, path)
    return model, origin + where, backbone.moments(content, path) if with_moments and backbone.moments else {}
