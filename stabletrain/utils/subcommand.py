"""Running a `stabletrain` command in a process of its own, on behalf of a sweep or a Python program."""

import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from subprocess import PIPE, Popen

from stabletrain.utils.errors import RunError, UserError

PARENT = "STABLETRAIN_SWEEP_PID"


def follow_parent() -> None:
    """Stop once the process that `PARENT` names is gone, even if it was killed without warning."""

    def stop_after(parent: int) -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGTERM)  # on which a training saves

    if parent := os.environ.pop(PARENT, None):  # removed, since this command's own ranks have another parent
        threading.Thread(target=stop_after, args=[int(parent)], daemon=True).start()


def run_command(words: Sequence[str]) -> None:
    """Print what the command prints, and raise its failure. An interruption lets the command save and end."""
    command = [sys.executable, "-m", "stabletrain", *words]
    environment = os.environ | {PARENT: str(os.getpid())}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)  # the same stabletrain, and the same modules of the user's
    environment.pop("WANDB_SERVICE", None)  # the caller's own
    with tempfile.TemporaryFile("w+", errors="replace") as errors:
        with Popen(command, env=environment, stdout=PIPE, stderr=errors, errors="replace") as process:
            assert process.stdout is not None
            try:
                for line in process.stdout:  # a notebook shows only what goes through `sys.stdout`
                    print(line, end="", flush=True)
            except BaseException:
                process.terminate()
                print(process.communicate()[0], end="")
                raise
        errors.seek(0)
        message = errors.read().strip()
    if process.returncode == 2:
        raise UserError(message.removeprefix("Error: "))
    if process.returncode:
        raise RunError(
            message or f"`stabletrain {words[0]}` ended with status {process.returncode}.", process.returncode
        )
    if message:
        print(message, file=sys.stderr)
