"""The settings of the commands that make data."""

from typing import Any, Literal

from pydantic import Field

from stabletrain.config.fields import Section, Size, Text
from stabletrain.config.schema import RecordCommand as DoomRecordCommand  # released there, for Doom alone


class RecordCommand(DoomRecordCommand):
    format: Literal["store", "teco", "loopnav"] = "store"
    """Doom as an episode store, in the layout of TECO's DMLab, or as LoopNav's loops with masks."""
    env: Text | None = None
    """Record random play in this Gymnasium environment instead. `module:Name-v0` imports that module first."""
    env_arguments: dict[str, Any] = Field(default={})
    """For `gymnasium.make`."""


class ImportCommand(Section):
    actions: Text
    """The action space: a YAML file, or a shipped one."""
    out: Text = "data/imported"
    """The episode store to write."""
    frame_size: Size | None = None
    """[height, width], to which frames are stretched. Unset: their own."""
    skip_bad: bool = False
    """Leave out and count the episodes that cannot be read, in place of stopping at the first."""
