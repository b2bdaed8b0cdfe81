"""The arguments that several commands share."""

from typing import Annotated

from typer import Argument, Option

Recipe = Annotated[str, Argument(help="A shipped recipe (see `stabletrain recipes`) or a YAML file.")]
Model = Annotated[
    str, Argument(help="A run folder, an export, an upstream checkpoint, hf://owner/repo/path, or a bundled model.")
]
Settings = Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings; values are YAML.")]
DryRun = Annotated[bool, Option("--dry-run", help="Print the resolved settings and stop.")]
Plan = Annotated[bool, Option("--plan", help="Time a few steps and loops, print the hours, disk and memory, and stop.")]
