"""`stabletrain play`."""

from typing import Annotated

from typer import Argument, Option

from stabletrain.cli.arguments import models_and_settings


def play(
    words: Annotated[list[str], Argument(metavar="MODEL [MODEL] [KEY=VALUE]...", help="One or two models.")],
    port: Annotated[int, Option(min=0, max=65535, help="On loopback. 0 takes any free one.")] = 8765,
) -> None:
    """Walk around in a model, or in two side by side, in your browser.

    It takes data.*, model.*, eval.resolution, seed and out, the folder for saved walks.
    """
    from stabletrain.utils.errors import UserError

    models, overrides = models_and_settings(words)
    if len(models) not in (1, 2):
        raise UserError("Name one model or two, as in: stabletrain play doom-arena runs/quickstart")
    from stabletrain.play import server

    server.play(models, overrides, port)
