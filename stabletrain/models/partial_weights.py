"""A partly trained model is stored as its own tensors, with the name and hash of the *base* that has the rest."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from torch import Tensor, nn

from stabletrain.config.fields import Count, Positive, Section, Text
from stabletrain.models.base import WorldModel
from stabletrain.utils.torch_files import tensors_sha256

FORMAT = 2  # of such a model's config.json and step files. Whole ones stay at 1, which earlier releases read
Model = TypeVar("Model", bound=nn.Module)


def is_partial(config: Mapping[str, Any]) -> bool:
    """Whether a saved config is what `Partial.describe` gives."""
    return "partial" in config and "whole" in config


def unadapted_name(name: str) -> str:
    """A tensor's name as it is without LoRA, which moves each layer that it adapts into a `base_layer`."""
    return name.replace(".base_layer.", ".")


def named_tensors(model: WorldModel) -> dict[str, Tensor]:
    """All that a checkpoint of it holds, its untrained other networks included."""
    return {unadapted_name(name): tensor for name, tensor in model.state_dict().items()} | model.other_parts


def exported_tensors(model: WorldModel) -> dict[str, Tensor]:
    """Those that an export keeps: all but the ones of methods that only training uses."""
    idle = [name for name, method in model.extensions.items() if not getattr(method, "used_at_inference", True)]
    below = tuple(f"extensions.{name}." for name in idle)
    return {name: tensor for name, tensor in named_tensors(model).items() if not name.startswith(below)}


def tensor_hashes(model: WorldModel) -> dict[str, str]:
    """A hash of each tensor's shape and values."""
    return {name: tensors_sha256({str(tuple(t.shape)): t}) for name, t in named_tensors(model).items()}


def copy_sharing(model: Model, weights: Iterable[nn.Parameter]) -> Model:
    """A deep copy, except that both models hold the very same `weights`."""
    return copy.deepcopy(model, {id(weight): weight for weight in weights})


class Base(Section):
    reference: Text
    """Where it lay when the model was saved."""
    sha256: Text
    """Of the names and values of its `exported_tensors`, so it is the same in any file format."""


class Adapters(Section):
    rank: Count
    alpha: Positive
    layers: list[Text]


class Partial(Section):
    """How a model is made from its base."""

    base: Base
    inherited: list[Text]
    """The tensors that are the base's, unchanged."""
    trained: list[Text]
    """The weights that training changes. Any other tensor is stored because it was new or fitted at the start."""
    lora: Adapters | None = None

    def own_tensors(self, model: WorldModel) -> dict[str, Tensor]:
        """What must be stored of `model`."""
        inherited = set(self.inherited)
        return {name: tensor for name, tensor in named_tensors(model).items() if name not in inherited}

    def assign(self, model: WorldModel, own: Mapping[str, Tensor]) -> None:
        """Copy what `own_tensors` gave into `model`."""
        for name, tensor in self.own_tensors(model).items():
            tensor.copy_(own[name])

    def freeze_the_rest(self, model: nn.Module) -> None:
        trained = set(self.trained)
        for name, weight in model.named_parameters():
            weight.requires_grad_(unadapted_name(name) in trained)

    def describe(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """The content of config.json, from that of the whole model.

        That is nested, so that diffusers refuses the folder, and does not leave the missing weights uninitialised.
        """
        return {"_class_name": config["_class_name"], "format": FORMAT, "whole": config, "partial": self.model_dump()}


@dataclass(frozen=True)
class Start:
    """The checkpoint that a partial fine-tune begins from, before anything was changed in it."""

    base: Base
    hashes: Mapping[str, str]
    of_base: frozenset[str]
    """Its tensors that the base holds: all that an export keeps, unless it was partly trained itself."""

    @classmethod
    def of(cls, model: WorldModel, reference: str, partial: Partial | None) -> "Start":
        """A partly trained checkpoint passes its base on, so that no model depends on more than one other."""
        hashes = tensor_hashes(model)
        if partial is None:
            tensors = exported_tensors(model)
            return cls(Base(reference=reference, sha256=tensors_sha256(tensors)), hashes, frozenset(tensors))
        merged = {f"{layer}.weight" for layer in partial.lora.layers} if partial.lora else set()
        return cls(partial.base, hashes, frozenset(partial.inherited) - merged)

    def unchanged(self, model: WorldModel) -> set[str]:
        """The tensors of `model` that are still as the checkpoint had them."""
        return {name for name, own in tensor_hashes(model).items() if self.hashes.get(name) == own}
