"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

Recipe = Annotated[str, Argument(help="A shipped recipe (see `stabletrain recipes`) or a YAML file.")]
Model = Annotated[
    str, Argument(help="A run folder, an export, an upstream checkpoint, hf://owner/repo/path, or a bundled model.")
]
Settings = Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings; values are YAML.")]
DryRun = Annotated[bool, Option("--dry-run", help="Print the resolved settings and stop.")]


def models_and_settings(words: list[str]) -> tuple[list[str], dict[str, Any]]:
    from stabletrain.cli.paths import check_paths
    from stabletrain.config.resolve import parse_overrides, validate
    from stabletrain.config.schema import Config

    models = [word for word in words if "=" not in word or Path(word).exists()]
    overrides = parse_overrides([word for word in words if word not in models])
    check_paths(validate(Config, overrides), models)
    return models, overrides
