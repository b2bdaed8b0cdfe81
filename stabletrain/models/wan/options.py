"""Wan's part of the `model` settings. It imports no torch, so that they are checked at once."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from stabletrain.config.fields import Location, Section, Text
from stabletrain.config.model import Architecture, Options, add_options

TITLE = "Wan"
STRIDE = 4  # frames to a latent frame


def context_problem(length: int) -> str | None:
    """Why Wan cannot have a context of so many frames, with the nearest lengths that it can have."""
    if not (extra := (length - 1) % STRIDE):
        return None
    nearest = f"{length - extra} or {length - extra + STRIDE}"
    return f"Wan's context is one frame and then chunks of {STRIDE}, so give {nearest}, and not {length}"


class WanOwn(Section):
    context_length: Annotated[int, Field(ge=1, le=1021)] | None = None
    """Context frames, 1 more than a multiple of 4. Unset: the checkpoint's, or 17."""
    causal: bool | None = None
    """Whether a latent frame attends only to itself and earlier ones. Unset: the checkpoint's, or true."""
    shift: Annotated[float, Field(ge=0.01, le=100)] | None = None
    """Above 1, moves training's and the sampler's noise levels towards pure noise. Unset: the checkpoint's."""
    prompt: Text | None = None
    """The text that every frame is drawn for. It is embedded once, and stored. Unset: the checkpoint's, or empty."""
    prompt_embedding: Annotated[Text | None, Location(file_only=True)] = None
    """In place of `prompt`, a safetensors file with its embedding, so that no text encoder is needed."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.context_length and (problem := context_problem(self.context_length)):
            raise ValueError(f"context_length: {problem}")
        if self.prompt is not None and self.prompt_embedding:
            raise ValueError("prompt and prompt_embedding are both set, so set one of them to null")
        return self


class WanSettings(Section):
    wan: WanOwn = WanOwn()


def _refuse(architecture: Architecture) -> None:
    raise ValueError("Wan starts from a pretrained video model, so name one in model.checkpoint, and unset model.new")


add_options(Options(TITLE, {"wan": _refuse}, model=WanSettings))
