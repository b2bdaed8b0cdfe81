"""Diffusion Forcing's part of the `model` settings. It imports no torch, so that they are checked at once."""

from typing import Annotated, Literal

from pydantic import Field

from stabletrain.config.fields import Section
from stabletrain.config.model import Architecture, Options, add_options

TITLE = "Diffusion Forcing"


class ForcingShape(Section):
    width: Annotated[int, Field(ge=8, le=1024, multiple_of=8)] = 48
    """Channels at the first level (Diffusion Forcing)."""
    frame_stack: Annotated[int, Field(ge=1, le=64)] = 1
    """Frames drawn at a time (Diffusion Forcing)."""


def _check(architecture: Architecture) -> None:
    if architecture.context_length % ForcingShape.within(architecture).frame_stack:
        raise ValueError("context_length must be a multiple of frame_stack")


class ForcingSampler(Section):
    uncertainty_scale: Annotated[float, Field(ge=0, le=10_000)] | None = None
    """Diffusion Forcing's lag between the tokens of a chunk. `rnn` also repeats its last step so often."""


class ForcingSettings(Section):
    action_alignment: Literal["into", "out_of"] | None = None
    """Whether a Diffusion Forcing frame gets the action that leads into it, or the next. New actions: `into`."""


add_options(Options(TITLE, {"rnn": _check, "main": _check}, ForcingShape, ForcingSampler, ForcingSettings))
