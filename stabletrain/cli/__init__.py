"""The `stabletrain` command."""

import gc
import os
import sys

from stabletrain.cli import out_of_memory
from stabletrain.cli.commands import app
from stabletrain.utils.errors import RunError, UserError
from stabletrain.utils.subcommand import follow_parent
from stabletrain.utils.terminal import doing


def _fail(message: str, status: int) -> None:
    print(message, file=sys.stderr)
    sys.exit(status)


def _run() -> None:
    try:
        with doing("Working"):
            app(prog_name="stabletrain")
    except Exception as error:  # also one of ours, which may blame a file for what was a lack of memory
        if message := out_of_memory.explain(error):
            raise UserError(message) from error
        raise


def main() -> None:
    gc.set_threshold(100_000)  # importing torch makes millions of lasting objects, which need no scanning
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # threads that spin while they wait stall on busy cores
    follow_parent()
    try:
        _run()
    except UserError as error:
        _fail(f"Error: {error}", 2)
    except RunError as error:
        _fail(str(error), error.status)
    except OSError as error:  # a full disk or a folder that is not ours; the system's words say which
        _fail(f"Error: {error}", 1)
