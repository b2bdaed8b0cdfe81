"""Writing files so that an interruption leaves the old version or the new one, and reading our own."""

import hashlib
import json
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stabletrain.utils.errors import UserError, summary

PARTIAL = ".partial"


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _retire(old: Path, successor: Path) -> None:
    """Remove a folder that has been replaced. What its `successor` has no new version of was added by someone else."""
    for path in list(old.glob("*")):
        if not os.path.lexists(successor / path.name):
            path.rename(successor / path.name)
    _remove(old)


def _usual_mode(unused: Path) -> int:
    """The permissions that a new file gets at this path: by the umask, or by the folder's access list."""
    unused.touch()
    try:
        return stat.S_IMODE(unused.stat().st_mode)
    finally:
        unused.unlink()


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path beside `target` to write a file or a folder to. On success it takes the target's place.

    Files that only the earlier folder has are kept. New ones get the usual permissions, although safetensors makes its
    own private.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}{PARTIAL}")
    _remove(partial)
    mode = _usual_mode(partial)
    try:
        yield partial
        for path in partial.rglob("*") if partial.is_dir() else [partial]:
            if path.is_file():
                if stat.S_IMODE(path.stat().st_mode) != mode:
                    path.chmod(mode)
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
        old = target.with_name(f".{target.name}.old{PARTIAL}")
        if target.is_dir():  # a folder cannot be renamed over another
            _retire(old, target)
            target.rename(old)
        partial.replace(target)
        _retire(old, target)
    finally:
        _remove(partial)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def json_text(value: Any) -> str:
    return json.dumps(value, indent=2, allow_nan=False, ensure_ascii=False) + "\n"


def write_json(path: Path, value: Any) -> None:
    write_text(path, json_text(value))


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"{path} cannot be read: {summary(error)}. Restore it or make it again.") from error
    if not isinstance(value, dict):
        raise UserError(f"{path} does not hold a JSON object. Restore it or make it again.")
    return value


def check_format(path: Path, found: Any, newest: int) -> None:
    """Refuse what a later release wrote, rather than misread it."""
    if not isinstance(found, int):
        raise UserError(f"{path} has no format version, so stabletrain did not write it. Check the path.")
    if found > newest:
        raise UserError(f"{path} has format {found}; this release reads up to {newest}. Upgrade stabletrain.")


def digest(value: Any) -> str:
    """A short, stable name for a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
