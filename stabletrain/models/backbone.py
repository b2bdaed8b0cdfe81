"""Registering a backbone. The bundled ones come in by the same door."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from stabletrain.config.actions import ActionSpace
from stabletrain.config.extending import add_section
from stabletrain.config.fields import Section
from stabletrain.config.model import VARIANTS, ModelSettings, Options, add_options
from stabletrain.models.base import Moments, WorldModel
from stabletrain.utils.errors import UserError
from stabletrain.utils.plugins import claim

Model = TypeVar("Model", bound=type[WorldModel])


@dataclass(frozen=True)
class Backbone:
    """The four after `model` are for a backbone with a file format of its own."""

    model: type[WorldModel]
    file_in_run: Callable[[Path], Path | None] = lambda folder: None
    """The weights in one of its own run folders."""
    recognise: Callable[[Any], Any] = lambda content: None
    """Its part of a loaded file, or None."""
    build: Callable[[Any, Path], tuple[WorldModel, str]] | None = None
    """A model from that, and a sentence on where its other settings came from."""
    moments: Callable[[Any, Path], Moments] | None = None
    """AdamW's state in a loaded file, by parameter name."""
    new: Callable[[Any, ActionSpace | None, int], WorldModel] | None = None
    """A model with random weights, from the `model` settings, the user's action space if any, and the seed."""
    variants: tuple[str, ...] = ()
    """What `model.new.variant` calls it."""
    title: str = ""
    """What messages call it."""
    read_folder: Callable[[Path, str], tuple[WorldModel, str] | None] = lambda folder, reference: None
    """As `build`, for a model of several files; None for any other folder. It is also given the user's name for it."""
    hub_files: tuple[str, ...] = ()
    """Patterns for the files that `read_folder` needs, below a folder on the Hub."""


BACKBONES: list[Backbone] = []


def register_backbone(
    name: str, *variants: str, settings: type[Section] | None = None, **fields: Any
) -> Callable[[Model], Model]:
    """A decorator for a `WorldModel`, so that its saved models load and `model.new.variant=NAME` builds one.

    `settings` become `model.NAME.*`. For `model.new` the class needs a class method `new(settings, space, seed)`,
    which gets the whole `model` section. `fields` are those of `Backbone`, for a file format of its own.
    """

    def register(model: Model) -> Model:
        claim([variant for backbone in BACKBONES for variant in backbone.variants], name, "backbone")
        if any(backbone.model.__name__ == model.__name__ for backbone in BACKBONES):
            raise UserError(
                f"A backbone's class is already called {model.__name__}, and saved models go by that. Rename it."
            )
        if settings:
            add_section(ModelSettings, name, settings)
        if name not in VARIANTS:
            checks = dict.fromkeys((name, *variants), lambda architecture: None)
            add_options(Options(name, checks))
        own: dict[str, Any] = {"new": getattr(model, "new", None), "title": name} | fields
        BACKBONES.append(Backbone(model, variants=(name, *variants), **own))
        return model

    return register
