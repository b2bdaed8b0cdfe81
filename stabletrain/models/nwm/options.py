"""NWM's part of the `model` settings. It imports no torch, so that they are checked at once."""

from typing import Annotated, Literal, NamedTuple

from pydantic import Field, FiniteFloat

from stabletrain.config.fields import Section, Text
from stabletrain.config.model import Options, add_options

TITLE = "NWM"
LEVELS = 1000  # of noise


class Shape(NamedTuple):
    depth: int
    width: int
    heads: int


SIZES = {"S": Shape(12, 384, 6), "B": Shape(12, 768, 12), "L": Shape(24, 1024, 16), "XL": Shape(28, 1152, 16)}
VARIANTS = {f"nwm_{name.lower()}": shape for name, shape in SIZES.items()}
Move = Annotated[list[FiniteFloat], Field(min_length=3, max_length=3)]


class NwmSampler(Section):
    motion: Literal["steps", "upstream", "loopnav"] | None = None
    """What an NWM rollout is told: each step's motion, as in training, or the faulty differences of others."""


class NwmSettings(Section):
    moves: dict[Text, Move] | None = None
    """For NWM on buttons: each named action's way forward and left, in mean steps, and its left turn in degrees."""
    goals: Annotated[int, Field(ge=0, le=128)] = 0
    """Train NWM as upstream does: on so many frames of each window, up to 64 steps away. 0: on each next frame."""


add_options(Options(TITLE, dict.fromkeys(VARIANTS, lambda architecture: None), sampler=NwmSampler, model=NwmSettings))
