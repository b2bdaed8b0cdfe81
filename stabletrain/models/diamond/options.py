"""DIAMOND's part of the `model` settings. It imports no torch, so that they are checked at once."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stabletrain.config.fields import DenoisingSteps, Fact, NonNegative, Positive, Section, Switch
from stabletrain.config.model import Architecture, NoiseOverrides, Options, add_options

TITLE = "DIAMOND"
Channels = Annotated[list[Annotated[int, Field(ge=1, le=8192)]], Field(min_length=1, max_length=12)]


def _check_channels(channels: list[int]) -> None:
    if any(width % 8 for width in channels):
        raise ValueError("channels must be multiples of 8")
    for one, other in zip(channels, [channels[0], *channels], strict=False):
        if any(width % max(1, width // 32) for width in (one, 2 * one, one + other)):
            raise ValueError(f"channels {other} and {one} do not divide into norm groups; use multiples of 32")


class UNetShape(Section):
    cond_channels: Annotated[int, Field(ge=1, le=16_384)] = 128
    """Width of the conditioning vector (DIAMOND)."""
    channels: Channels = Field(default=[32, 32, 64])
    """Channels at each U-Net level (DIAMOND)."""
    depth: Annotated[int, Field(ge=1, le=64)] = 1
    """Residual blocks at each level (DIAMOND)."""


def _check(architecture: Architecture) -> None:
    shape = UNetShape.within(architecture)
    if shape.cond_channels % (2 * architecture.context_length):
        raise ValueError("cond_channels must be a multiple of twice context_length")
    _check_channels(shape.channels)


class EdmSampler(Section):
    preset: Literal["fast", "quality"] | None = None
    """Use one of upstream's presets in place of the checkpoint's sampler (DIAMOND)."""
    sigma_min: Positive | None = None
    """Lowest noise level (DIAMOND)."""
    sigma_max: Positive | None = None
    """Highest noise level (DIAMOND)."""
    order: Literal[1, 2] | None = None
    """1 is Euler, 2 is Heun (DIAMOND)."""
    s_cond: NonNegative | None = None
    """Noise added to the context before each step (DIAMOND's CS:GO variant)."""


class SamplerChoices(EdmSampler):
    steps: DenoisingSteps | None = None
    """Denoising steps per frame."""


class NewUpsampler(UNetShape):
    factor: Annotated[int, Field(ge=2, le=8)] = 3
    """How many times it enlarges a frame."""
    cond_channels: Annotated[int, Field(ge=2, le=16_384, multiple_of=2)] = 32
    """Width of the conditioning vector."""
    channels: Channels = Field(default=[8, 16, 32, 32])
    """Channels at each U-Net level."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Fixes its first weights."""

    @model_validator(mode="after")
    def _divisible(self) -> Self:
        _check_channels(self.channels)
        return self


class UpsamplerSettings(Section):
    new: Annotated[NewUpsampler | None, Switch, Fact.TRAINING_ONLY] = None
    """Give a DIAMOND model of the CS:GO variant an upsampler with random weights, in place of any that it has."""
    sampler: SamplerChoices = SamplerChoices()
    """Unset values are the upsampler's own."""
    noise: Annotated[NoiseOverrides, Fact.TRAINING_ONLY] = NoiseOverrides()
    """Unset values are the upsampler's own."""


class DiamondSettings(Section):
    upsampler: UpsamplerSettings = UpsamplerSettings()


add_options(Options(TITLE, {"csgo": _check, "atari": _check}, UNetShape, EdmSampler, DiamondSettings))
