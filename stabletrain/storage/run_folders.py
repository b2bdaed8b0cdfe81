"""Output folders: whose they are, and who is writing to them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from stabletrain import __version__
from stabletrain.config.resolve import CONFIG, MARKER, read_recipe, upgraded
from stabletrain.config.resolve import FORMAT as CONFIG_FORMAT
from stabletrain.config.schema import Config
from stabletrain.config.yaml_files import dump_yaml
from stabletrain.storage.outputs import LOCK, publish_text, writable
from stabletrain.utils.errors import UserError, summary
from stabletrain.utils.files import check_format, read_json, write_json

FORMAT = 1
REPORT = "report.html"


def read_marker(folder: Path) -> dict[str, Any] | None:
    """What the command that made `folder` recorded there. `command` says which one it was."""
    if not (folder / MARKER).is_file():
        return None
    marker = read_json(folder / MARKER)
    if "command" not in marker or "stabletrain" not in marker:
        return None
    check_format(folder / MARKER, marker.get("format"), FORMAT)
    return marker


def write_marker(folder: Path, command: str, **facts: Any) -> None:
    write_json(folder / MARKER, {"format": FORMAT, "stabletrain": __version__, "command": command, **facts})


def launch_settings(folder: Path) -> dict[str, Any]:
    """What the run in `folder` was last launched with, whatever has been typed into its config.yaml since."""
    return upgraded((read_marker(folder) or {}).get("settings") or read_recipe(folder / CONFIG))


def write_config(folder: Path, config: Config) -> None:
    publish_text(folder / CONFIG, dump_yaml({"format": CONFIG_FORMAT, **config.model_dump()}))


def output_folder(path: str | os.PathLike[str], command: str) -> Path:
    """The folder that `out=path` names, which must be new or `command`'s own."""

    def is_ours(folder: Path) -> bool:
        if (marker := read_marker(folder)) and marker["command"] != command:
            raise UserError(
                f"out: {folder} holds the results of `stabletrain {marker['command']}`. Nothing was overwritten. "
                "Choose a new folder with out=FOLDER."
            )
        return marker is not None

    return writable(path, "out", is_ours)


@contextmanager
def locked(folder: Path, expect_new: bool = False) -> Iterator[None]:
    """Be the only writer. The system frees the lock when its process dies, so none is ever stale."""
    lock = FileLock(folder / LOCK, timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise UserError(f"out: another process is running in {folder}. Wait for it, or choose another out.") from None
    except OSError as error:
        raise UserError(f"out: {folder} cannot be written: {summary(error)}. Choose another out.") from error
    try:
        if expect_new and (folder / MARKER).exists():
            raise UserError(f"out: another process has just used {folder}. Repeat the command to resume it.")
        yield
    finally:
        lock.release()
