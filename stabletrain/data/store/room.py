"""Saying how much of the disk a store needs, and what to do when there is too little."""

import errno
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.filesize import decimal

from stabletrain.data.store.layout import is_cached
from stabletrain.data.store.source import Source
from stabletrain.utils.errors import RunError, UserError, summary
from stabletrain.utils.resources import cache_folder
from stabletrain.utils.terminal import say

WORTH_SAYING = 100_000_000  # bytes, for what is recorded or simulated; a conversion is always announced


def _elsewhere(folder: Path) -> str:
    return "set STABLETRAIN_CACHE to a folder on a larger disk" if is_cached(folder) else "choose another out"


def free_bytes(folder: Path) -> int:
    """On the disk where `folder` is, or will be."""
    return shutil.disk_usage(next(path for path in (folder, *folder.absolute().parents) if path.exists())).free


def require_room(folder: Path, source: Source, needed: int, verb: str) -> None:
    """An empty `verb` says nothing unless it refuses."""
    free = free_bytes(folder)
    if needed > free:
        in_place = " Or read the episodes where they are, with data.in_place=true." * source.compressed
        raise UserError(
            f"{verb or 'Converting an episode'} needs about {decimal(needed)} in {folder}, and only {decimal(free)} "
            f"are free. Make room, give less data or smaller frames, or {_elsewhere(folder)}.{in_place}"
        )
    if verb and (source.previews or needed >= WORTH_SAYING):
        say(f"{verb} needs about {decimal(needed)} in {folder}, where {decimal(free)} are free.")


@contextmanager
def naming_a_full_disk(folder: Path) -> Iterator[None]:
    """The system's own message for a failed write names no path."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise RunError(
            f"There is no room left in {folder}: {error.strerror}. Make room and repeat the command, which goes on "
            f"from where it stopped, or {_elsewhere(folder)}."
        ) from error


@contextmanager
def writing_in_cache(folder: Path, otherwise: str = "") -> Iterator[None]:
    """Make that `folder` of the cache, and explain any failure to write there."""
    try:
        with naming_a_full_disk(cache_folder()):
            folder.mkdir(parents=True, exist_ok=True)
            yield
    except OSError as error:
        raise UserError(
            f"The cache {cache_folder()} lacks what is needed, and cannot be written: {summary(error)}. "
            f"Set STABLETRAIN_CACHE to a folder of your own{otherwise}."
        ) from error
