"""The commands that make and describe data."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from stabletrain.cli.arguments import Settings


def record(settings: Settings = None) -> None:
    """Record Doom episodes with true poses, or with env=NAME any Gymnasium environment.

    For example: stabletrain record out=data/doom episodes=100 length=200 seed=7 map=my_way_home

    Or: stabletrain record env=miniworld:MiniWorld-OneRoom-v0 out=data/room

    format=teco and format=loopnav write Doom as those datasets are written.
    """
    from stabletrain.config.commands import RecordCommand
    from stabletrain.config.resolve import parse_overrides, validate

    command = validate(RecordCommand, parse_overrides(settings or []))
    from stabletrain.data.recording import command as recording

    recording.record(command)


def import_(
    folder: Annotated[Path, Argument(help="Videos or folders of pictures, each with a table of actions.")],
    settings: Settings = None,
) -> None:
    """Convert recordings of your own into an episode store.

    For example: stabletrain import clips actions=actions.yaml "frame_size=[30,56]" out=data/mine skip_bad=false
    """
    from stabletrain.config.commands import ImportCommand
    from stabletrain.config.resolve import parse_overrides, validate

    command = validate(ImportCommand, parse_overrides(settings or []))
    from stabletrain.data.importing.folders import import_folder

    import_folder(folder, command)


def inspect(target: Annotated[str, Argument(help="A model, or a dataset.")], settings: Settings = None) -> None:
    """Describe a model or a dataset, and check that the data's actions fit its frames.

    For data whose actions name no loop, it proposes an action space. It takes out=FOLDER and the data.* settings.
    """
    from stabletrain.cli.checks import check_paths, read_settings, require_only

    overrides, config = read_settings(settings)
    reason = "`inspect` takes only out and the data.* settings"
    require_only(overrides, lambda key: key.startswith(("out", "data.")), reason)
    check_paths(models=[target])
    from stabletrain.report import inspecting

    inspecting.inspect(target, config)
