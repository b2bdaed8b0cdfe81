"""Stores in the cache. A finished one never changes, since other runs may have it open."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from stabletrain.data.store.reading import EpisodeStore
from stabletrain.data.store.room import writing_in_cache
from stabletrain.data.store.source import Source
from stabletrain.data.store.writing import write_store
from stabletrain.utils.errors import UserError
from stabletrain.utils.files import digest
from stabletrain.utils.resources import cache_folder
from stabletrain.utils.terminal import say

Entry = TypeVar("Entry")
Store = TypeVar("Store", bound=EpisodeStore)


def _unfinished(source: Source) -> Path:
    return cache_folder() / f"{source.kind}-{digest(source.identity)}"


def place_in_cache(source: Source) -> Path:
    """Where the finished store of `source` is, or will be."""
    return Path(f"{_unfinished(source)}-{digest(list(source.readers))}{'-skipping' * source.skip_bad}")


def cached(source: Source, write: Callable[[Path], None], read: Callable[[Path], Entry], within: str = "") -> Entry:
    """What `read` gives for the folder that `write` makes for `source`, in a subfolder `within`.

    The folder is made only if it is missing, or if `read` raises a `UserError` because it is damaged.
    """
    unfinished, finished = (cache_folder() / within / p.name for p in (_unfinished(source), place_in_cache(source)))
    with suppress(UserError):
        if finished.exists():
            return read(finished)
    lock = FileLock(unfinished.with_suffix(".lock"))
    with writing_in_cache(unfinished.parent):
        lock.acquire()  # other ranks wait here, then find the work done
    try:
        if finished.exists():
            with suppress(UserError):  # another process may have made it meanwhile
                return read(finished)
            say(f"{finished} is damaged, so it is made again.")
            shutil.rmtree(finished)
        write(unfinished)
        unfinished.rename(finished)
        return read(finished)
    finally:
        lock.release()


def checked(store: Store) -> Store:
    store.check_all()
    return store


def cached_store(source: Source, verb: str, within: str = "") -> EpisodeStore:
    """The store of `source` in the cache, which is made if need be."""
    return cached(source, lambda to: write_store(to, source, verb), lambda at: checked(EpisodeStore(at)), within)
