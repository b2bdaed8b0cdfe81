"""The `model` section: where the model comes from, and how it samples. Each backbone adds its own settings."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stabletrain.config.extending import add_keys
from stabletrain.config.fields import (
    DenoisingSteps,
    Fact,
    Location,
    NonNegative,
    OneOrMore,
    OpenSection,
    Section,
    Size,
    Switch,
    Text,
    one_of,
)
from stabletrain.utils.errors import UserError

VARIANTS: dict[str, Callable[["Architecture"], None]] = {}
"""The networks that `model.new` can build, each with a check of its settings. The first is the default."""
LATENT_KEYS = ("autoencoder", "heads")
"""The keys of `model` that all latent backbones share, and no other has."""


class Architecture(Section):
    variant: Annotated[Text, one_of(VARIANTS)] = Field(default_factory=lambda: next(iter(VARIANTS)))
    """Which network to build. Each backbone's page names its variants."""
    context_length: Annotated[int, Field(ge=1, le=1024)] = 4
    """Context frames."""

    @model_validator(mode="after")
    def _fits_variant(self) -> Self:
        VARIANTS[self.variant](self)
        return self


class SamplerOverrides(Section):
    steps: DenoisingSteps | None = None
    """Denoising steps per frame."""


class NoiseOverrides(Section):
    loc: float | None = None
    """Mean of ln σ in training."""
    scale: NonNegative | None = None
    """Standard deviation of ln σ in training."""
    context: bool | None = None
    """Whether training noises the context frames too."""


class ModelSettings(OpenSection):
    checkpoint: Annotated[Text | None, Location("model")] = None
    """An agent file, `state.pt`, `.ckpt`, run folder, export, `hf://owner/repo/path`, or a bundled model."""
    base: Annotated[Text | None, Fact.INCIDENTAL, Fact.TRAINING_ONLY] = None  # checkpoints hold its hash
    """Where the base of a partly trained checkpoint lies now."""
    new: Annotated[Architecture | None, Switch, Fact.TRAINING_ONLY] = None
    """Start from random weights, in place of a checkpoint."""
    frame_size: Size | None = None
    """[height, width]. Unset: the checkpoint's configuration, or else its variant's preset."""
    autoencoder: Annotated[Text | None, Location("autoencoder")] = None
    """Where a latent backbone's autoencoder lies: a path or `hf://owner/repo/path`. Unset: where the model says."""
    heads: Annotated[int, Field(ge=1, le=1024)] | None = None
    """A latent backbone's attention heads, which its tensors may not tell. Unset: the checkpoint's, or its preset's."""
    afresh: Annotated[list[Literal["actions", "frame_size"]], OneOrMore, Fact.TRAINING_ONLY] = Field(default=[])
    """Fine-tune onto `data.actions` or `model.frame_size`. The weights tied to the old ones start afresh."""
    sampler: Annotated[SamplerOverrides, Fact.SAMPLING_ONLY] = SamplerOverrides()
    """Unset values are the checkpoint's."""
    noise: Annotated[NoiseOverrides, Fact.TRAINING_ONLY] = NoiseOverrides()
    """Unset values are the checkpoint's."""

    def require_only(self, backbone: str) -> None:
        """Refuse the settings that another backbone has added."""
        values = self.model_dump(exclude_defaults=True)
        for other in (options for options in OPTIONS if options.title != backbone):
            if keys := list(other.keys_in(values)):
                raise UserError(f"{', '.join(keys)}: only {other.title} has this, and not {backbone}. Unset it.")


@dataclass(frozen=True)
class Options:
    """What a backbone adds to the `model` section."""

    title: str
    variants: Mapping[str, Callable[[Architecture], None]]
    """Its part of `VARIANTS`."""
    new: type[Section] = Section
    """More keys of `model.new`."""
    sampler: type[Section] = Section
    """More keys of `model.sampler`."""
    model: type[Section] = Section
    """More keys of `model` itself."""

    def keys_in(self, values: Mapping[str, dict]) -> Iterator[str]:
        yield from (f"model.{key}" for key in self.model.model_fields if key in values)
        yield from (f"model.sampler.{key}" for key in self.sampler.model_fields if key in values.get("sampler", {}))


OPTIONS: list[Options] = []


def add_options(options: Options) -> None:
    OPTIONS.append(options)
    VARIANTS.update(options.variants)
    for section, part in (
        (Architecture, options.new),
        (SamplerOverrides, options.sampler),
        (ModelSettings, options.model),
    ):
        add_keys(section, part)
