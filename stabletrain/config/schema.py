"""The whole of a run's settings. docs/settings.md is generated from this and its sections."""

from typing import Annotated, Literal

from pydantic import Field

from stabletrain.config.data import DataSettings
from stabletrain.config.evaluation import EvalSettings
from stabletrain.config.fields import Fact, Section, Text
from stabletrain.config.methods import MethodSettings
from stabletrain.config.model import ModelSettings
from stabletrain.config.training import TrainSettings


class WandbSettings(Section):
    mode: Literal["offline", "online", "disabled"] = "offline"
    """`offline` writes to the run folder, for `wandb sync` to upload."""
    project: Text = "stabletrain"
    """The W&B project."""
    entity: Text | None = None
    """The W&B user or team."""
    group: Text | None = None
    """The W&B group. A sweep sets it."""
    name: Text | None = None
    """The run's name in W&B. Unset: the name of `out`."""


class Config(Section):
    out: Annotated[Text | None, Fact.INCIDENTAL] = None
    """The output folder. Unset: below `runs/`, named after the recipe or the model."""
    seed: Annotated[int, Field(ge=0, le=2**64 - 1)] = 0  # what torch takes
    """Fixes the training windows, their noise and any new weights."""
    model: ModelSettings = ModelSettings()
    data: DataSettings = DataSettings()
    methods: MethodSettings = MethodSettings()
    train: TrainSettings = TrainSettings()
    eval: EvalSettings = EvalSettings()
    wandb: Annotated[WandbSettings, Fact.INCIDENTAL] = WandbSettings()
