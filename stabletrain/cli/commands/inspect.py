"""`stabletrain inspect`."""

from typing import Annotated

from typer import Argument

from stabletrain.cli.arguments import Settings


def inspect(target: Annotated[str, Argument(help="A model, or a dataset.")], settings: Settings = None) -> None:
    """Describe a model or a dataset, and check that the data's actions fit its frames.

    It takes out=FOLDER and the data.* settings.
    """
    from stabletrain.config.resolve import flatten, parse_overrides, validate
    from stabletrain.config.schema import Config
    from stabletrain.utils.errors import UserError

    overrides = parse_overrides(settings or [])
    config = validate(Config, overrides)
    if unused := [key for key in flatten(overrides) if not key.startswith(("out", "data."))]:
        raise UserError(f"{', '.join(unused)}: `inspect` takes only out and the data.* settings. Leave it out.")
    from stabletrain.cli.paths import check_paths

    check_paths(models=[target])
    from stabletrain.cli import inspecting

    inspecting.inspect(target, config)
