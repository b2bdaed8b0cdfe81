"""The commands that hand a model on, or draw with it."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from stabletrain.cli.arguments import Model, Settings
from stabletrain.utils.errors import UserError


def export(
    model: Model,
    to: Annotated[
        str, Option(help="A new folder for diffusers; a new file, such as agent.pt, for upstream; or hf://owner/repo.")
    ],
    settings: Settings = None,
    format: Annotated[str, Option(help="diffusers, or the backbone's own, such as diamond.")] = "diffusers",
    public: Annotated[bool, Option("--public", help="Let everyone see an upload. Otherwise it is private.")] = False,
    licence: Annotated[str | None, Option("--licence", "--license", help="For the model card, such as mit.")] = None,
    base: Annotated[str | None, Option(help="Where the base of a partly trained model lies now.")] = None,
) -> None:
    """Write a model and its card, for diffusers or for its backbone's own code, or upload them to the Hub.

    It takes the model.* settings that say what a checkpoint is, such as model.autoencoder and model.heads.
    """
    from stabletrain.cli.checks import check_paths, require_only
    from stabletrain.config.resolve import parse_overrides

    overrides = parse_overrides(settings or [])
    require_only(overrides, lambda key: key.startswith("model."), "`export` takes only the model.* settings")
    own = overrides.get("model", {})
    check_paths(models=[model])
    from stabletrain.export import run

    run.export(model, format, to, public, licence, own.pop("base", base), **own)


def generate(
    words: Annotated[list[str], Argument(metavar="MODEL... [KEY=VALUE]...", help="Up to six, shown side by side.")],
    to: Annotated[Path, Option(help="A new .mp4 file.")],
    steps: Annotated[int | None, Option(min=1, max=100_000, help="Unset: those of --actions, or else 256.")] = None,
    actions: Annotated[str | None, Option(help="As in 'w*10, w mouse_x_-60*5, idle'. Unset: recorded play.")] = None,
    picture: Annotated[Path | None, Option(help="Start from this, in place of a held-out frame.")] = None,
) -> None:
    """Write a video of an open-ended rollout.

    It takes data.*, model.*, eval.context, eval.resolution, and seed, which chooses the start.
    """
    from stabletrain.cli.checks import models_and_settings

    models, overrides = models_and_settings(words)
    if not 1 <= len(models) <= 6:
        raise UserError("Name one model to six, as in: stabletrain generate doom-mazes --to rollout.mp4")
    from stabletrain.play import generating

    generating.generate(models, overrides, to.expanduser(), steps, actions, picture)


def play(
    words: Annotated[list[str], Argument(metavar="MODEL [MODEL] [KEY=VALUE]...", help="One or two models.")],
    port: Annotated[int, Option(min=0, max=65535, help="On loopback. 0 takes any free one.")] = 8765,
) -> None:
    """Walk around in a model, or in two side by side, in your browser.

    It takes data.*, model.*, eval.resolution, seed and out, the folder for saved walks.
    """
    from stabletrain.cli.checks import models_and_settings

    models, overrides = models_and_settings(words)
    if len(models) not in (1, 2):
        raise UserError("Name one model or two, as in: stabletrain play doom-mazes runs/quickstart")
    from stabletrain.play import server

    server.play(models, overrides, port)
