"""From a saved config and its tensors to a model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from accelerate import init_empty_weights
from torch import Tensor

from stabletrain.config.methods import MethodSettings
from stabletrain.config.resolve import validate
from stabletrain.methods import METHODS, set_methods
from stabletrain.models import kept
from stabletrain.models.backbone import BACKBONES
from stabletrain.models.base import FORMAT, PLUG_INS, TRAINED_ON, Moments, WorldModel
from stabletrain.models.licences import LICENCE
from stabletrain.models.partial_weights import Partial, Start
from stabletrain.models.weights import assign_weights
from stabletrain.utils.errors import UserError, summary
from stabletrain.utils.files import check_format
from stabletrain.utils.plugins import import_installed


@dataclass
class Loaded:
    model: WorldModel
    origin: str
    """Where the settings came from that weights do not hold."""
    moments: Moments = field(default_factory=dict)
    partial: Partial | None = None
    """If the file holds only a part of the model, how it was made whole."""
    start: Start | None = None
    """If it was opened for training only a part, what its tensors were in the checkpoint."""
    source: Path | None = None
    """The model's folder or the step file, if it is one of ours."""
    sha256: str | None = None
    """If it was opened from `model.checkpoint`, the hash of its tensors before any setting changed them."""


def _require_plug_ins(config: dict[str, Any], origin: Path) -> None:
    """A saved model names the modules that its parts came from. It is the user who imports them."""
    import_installed()
    present = {f"methods.{name}" for name in METHODS}
    if any(backbone.model.__name__ == config.get("_class_name") for backbone in BACKBONES):
        present.add("the backbone")
    if missing := {part: module for part, module in config.get(PLUG_INS, {}).items() if part not in present}:
        raise UserError(
            *(
                f"{origin} needs the plug-in {module} for {part}. Install it, or run `stabletrain --import {module} …`."
                for part, module in missing.items()
            )
        )


def build_model(config: dict[str, Any], tensors: Mapping[str, Tensor], origin: Path) -> WorldModel:
    """The model that a saved config describes, with exactly these weights."""
    _require_plug_ins(config, origin)
    classes = {backbone.model.__name__: backbone.model for backbone in BACKBONES}
    if config.get("_class_name") not in classes:
        raise UserError(f"{origin} holds a model that stabletrain did not save. Check the path.")
    check_format(origin, config.get("format"), FORMAT)
    arguments = {key: value for key, value in config.items() if not key.startswith("_")}
    try:
        with init_empty_weights():
            model = classes[config["_class_name"]](**arguments)
            set_methods(model, validate(MethodSettings, model.config["methods"], f"{origin}: methods."))
    except (KeyError, TypeError) as error:
        raise UserError(f"{origin} has a damaged config: {summary(error)}. Restore it.") from error
    if TRAINED_ON in config:
        model.note_training(str(config[TRAINED_ON]).split())
    if LICENCE in config:
        model.register_to_config(**{LICENCE: config[LICENCE]})
    assign_weights(model, tensors, origin)
    kept.find_autoencoder(model, origin)
    return model
