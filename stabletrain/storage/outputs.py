"""Where a command may write, and which files there it may replace.

Every command asks `writable` about its destination. In a folder that is used again, the files that people edit and
add to, such as tables and figures, go through `publishing` and `withdraw`, which remove only what we can show we wrote.
"""

import hashlib
import itertools
import os
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

from stabletrain.utils.errors import UserError
from stabletrain.utils.files import PARTIAL, read_json, replacing, write_json
from stabletrain.utils.terminal import say

LOCK = ".lock"
WRITTEN = ".written.json"  # the SHA-256 of each file that was published in a folder, by name
KEPT = "kept"
_NOTING = threading.Lock()  # a sweep publishes from a thread for each point
_ADDRESSES = ("hf:", "s3:", "gs:", "gcs:", "az:", "http:", "https:", "ssh:", "file:")


def _place(path: Path) -> Path:
    """What the system would make of `path` once its folders exist. It stays as typed where that is the same."""
    path = path.expanduser()
    if ".." not in path.parts and not path.is_symlink():
        return path
    place = Path(os.path.realpath(path))
    return place.relative_to(Path.cwd()) if not path.is_absolute() and place.is_relative_to(Path.cwd()) else place


def writable(path: str | os.PathLike[str], setting: str, is_ours: Callable[[Path], bool] | None = None) -> Path:
    """The place that `path` names, if it is new, an empty folder, or a folder that `is_ours`. Write there only.

    A destination such as `hf://me/model` is refused, since as a `Path` it is a local folder called `hf:`.
    """
    if (typed := Path(path)).parts and typed.parts[0].lower() in _ADDRESSES:
        address = f"{typed.parts[0]}//{'/'.join(typed.parts[1:])}"
        upload = " `stabletrain export --to hf://owner/repo` uploads a model." if address.startswith("hf:") else ""
        raise UserError(f"{setting}: {address} is an address. Name a local path.{upload}")
    place, step = _place(typed), "Nothing was overwritten. Choose a new path."
    if os.path.lexists(place) and not place.is_dir():
        raise UserError(f"{setting}: {place} already exists, and is a file. {step}")
    nearest = next(one for one in (place, *place.absolute().parents) if os.path.lexists(one))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise UserError(f"{setting}: {place} cannot be written, as {nearest} is no writable folder. {step}")
    # Listed first: what shows a folder to be ours is the first thing that another rank writes there.
    held = [one.name for one in place.glob("*") if one.name != LOCK and not fnmatchcase(one.name, f".*{PARTIAL}")]
    if held and not (is_ours and is_ours(place)):
        raise UserError(f"{setting}: {place} already exists, and holds other files, such as {min(held)}. {step}")
    return place


def _sha256(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _written(folder: Path) -> dict[str, str | None]:
    return read_json(folder / WRITTEN) if (folder / WRITTEN).exists() else {}


def _keep(path: Path, folder: Path | None = None, transfer: Callable[[Path, Path], object] = Path.rename) -> None:
    """Move a file that is in the way, and may be the user's, into `kept/` in its folder, or in that one."""
    (shelf := (folder or path.parent) / KEPT).mkdir(exist_ok=True)
    places = (shelf / f"{path.stem}-{number}{path.suffix}" for number in itertools.count(1))
    transfer(path, place := next(place for place in places if not os.path.lexists(place)))
    say(f"{path} is not known to be as stabletrain wrote it, so it is kept as {place}.")


@contextmanager
def rewriting(folder: Path, name: str) -> Iterator[None]:
    """Around code that writes `folder / name` its own way. An edit since the last time is copied to `kept/` first."""
    if (found := _sha256(folder / name)) and found != _written(folder).get(name, found):
        _keep(folder / name, folder, shutil.copyfile)
    yield
    write_json(folder / WRITTEN, _written(folder) | {name: _sha256(folder / name)})


@contextmanager
def publishing(path: Path) -> Iterator[Path]:
    """As `replacing`, for a file. Whatever else lies at `path` than our own earlier file is kept."""
    with replacing(path) as partial:
        yield partial
        written, new = _written(path.parent), _sha256(partial)
        if path.exists() and (_sha256(path) or "") not in (written.get(path.name), new):
            _keep(path)
    with _NOTING:
        write_json(path.parent / WRITTEN, _written(path.parent) | {path.name: new})


def publish_text(path: Path, text: str) -> None:
    with publishing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def withdraw(folder: Path, *patterns: str) -> None:
    """Take away outdated files. A pattern with `*` takes only what we published; a plain name is always cleared."""
    written = _written(folder)
    published = [name for name in written if any(fnmatchcase(name, pattern) for pattern in patterns)]
    for path in (path for path in list(folder.glob("*")) if path.name in (*published, *patterns)):
        if path.is_file() and _sha256(path) == written.get(path.name):
            path.unlink()
        else:
            _keep(path)
