"""Finding, ordering, stamping and opening the files of a source."""

import re
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stabletrain.utils.errors import UserError, summary
from stabletrain.utils.files import digest
from stabletrain.utils.lfs import require_not_lfs_pointer

DAMAGED = "is missing, truncated or damaged"


def natural(name: object) -> list[int | str]:
    """A sort key under which frame 10 follows frame 9."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", str(name))]


def stamp(*paths: Path, member: str = "") -> str:
    return digest([member, *([str(p.absolute()), p.stat().st_size, p.stat().st_mtime_ns] for p in paths)])


def visible_files(folder: Path) -> list[Path]:
    """All files below `folder`, through linked folders too, without hidden ones such as macOS's `._x`."""
    found: list[Path] = []
    for path in folder.iterdir():
        if path.name.startswith("."):
            continue
        if not path.is_dir():
            found.append(path)
        elif not folder.resolve().is_relative_to(path.resolve()):
            found += visible_files(path)
    return sorted(found, key=natural)


def found_within(folder: Path, pattern: str, depth: int) -> Iterator[Path]:
    """What matches `pattern` in `folder`, and then in folders up to `depth` below it. Hidden ones are left out."""
    matches = (path for level in range(depth + 1) for path in folder.glob("*/" * level + pattern))
    return (path for path in matches if not any(part.startswith(".") for part in path.relative_to(folder).parts))


def only_one(folder: Path, marker: str, depth: int, maker: str) -> Path | None:
    """The file `marker` of the data set that `folder` is, or else of the only one that it holds."""
    found = [folder / marker] if (folder / marker).is_file() else sorted(found_within(folder, marker, depth))
    if len(found) > 1:
        raise UserError(f"{folder} holds {len(found)} of {maker}'s data sets. Give one, such as {found[0].parents[1]}.")
    return next(iter(found), None)


@contextmanager
def reading(
    path: Path, problem: str = "cannot be read", step: str = "Copy it again, or move it away", label: str = ""
) -> Iterator[None]:
    """Say which file a library failed on, whatever it raises. `label` names a member of the file."""
    require_not_lfs_pointer(path)
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:
        raise UserError(f"{label or path} {problem}: {summary(error)}. {step}.") from error


def tar_members(path: Path) -> list[tarfile.TarInfo]:
    """The files in an uncompressed tar, without hidden ones. They are read in place, and never unpacked."""
    with (
        reading(path, "is truncated, compressed or no tar", "Download it again, or unpack it"),
        tarfile.open(path, "r:") as tar,
    ):
        return [member for member in tar if member.isfile() and not Path(member.name).name.startswith(".")]


def npz_episodes(path: Path) -> list[Path]:
    """Each `.npz` in it, and each that a video lacks, so that such a video is not passed over in silence."""
    files = visible_files(path) if path.is_dir() else [path]
    if not any(file.suffix == ".npz" for file in files):
        return []
    return list(dict.fromkeys(file.with_suffix(".npz") for file in files if file.suffix in (".npz", ".mp4")))
