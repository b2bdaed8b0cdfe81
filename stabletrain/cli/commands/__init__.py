"""The commands. Heavy imports happen inside their functions, so that `--help` is quick."""

from typing import Annotated

import typer
from typer import Option

from stabletrain import __version__
from stabletrain.cli.commands.data import import_, inspect, record
from stabletrain.cli.commands.models import export, generate, play
from stabletrain.cli.commands.scoring import compare, evaluate, score
from stabletrain.cli.commands.training import autoencoder, recipes, sweep, train
from stabletrain.utils.plugins import import_named

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def stabletrain(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
    modules: Annotated[
        list[str] | None, Option("--import", metavar="MODULE", help="A plug-in: a module's name or a .py file.")
    ] = None,
) -> None:
    """Fine-tune diffusion world models for stability, and measure it.

    Start with: stabletrain train quickstart
    """
    import_named(modules or [])


_OF_MODELS = (train, autoencoder, evaluate, score, sweep, compare, export)
for command in (*_OF_MODELS, record, import_, inspect, generate, play, recipes):
    app.command(command.__name__.rstrip("_"))(command)
