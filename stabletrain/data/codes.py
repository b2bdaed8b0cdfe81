"""An autoencoder's codes for a store's episodes, in the cache. The store itself is only read.

Each episode is one file, named by its pictures, in a folder named by the autoencoder's weights. A file is whole or
absent, and is made again if it is damaged, so an interrupted pass loses one episode, and ranks and runs share the work.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from rich.filesize import decimal

from stabletrain.data.store import EpisodeStore
from stabletrain.data.store.reading import SMALL
from stabletrain.data.store.room import free_bytes, writing_in_cache
from stabletrain.storage.sealed_files import is_sound, sealing
from stabletrain.utils.errors import UserError, summary
from stabletrain.utils.files import digest
from stabletrain.utils.resources import cache_folder
from stabletrain.utils.terminal import progress_bar, say

FORMAT = 2  # part of the folder's name, so that another layout gets another folder
FRAMES_AT_ONCE = 64
_UNCACHED = ", or encode at every step with data.cache_latents=false"
Encode = Callable[[np.ndarray], np.ndarray]
"""From uint8 frames (T,3,H,W) to their codes (T,·,h,w), each of which depends on its own frame alone."""


class CodeCache:
    def __init__(self, store: EpisodeStore, identity: Mapping[str, Any]) -> None:
        """`identity` is all that decides the codes, apart from the frames."""
        self.store, self._sound = store, set[int]()
        self.folder = cache_folder() / f"codes-{FORMAT}-{digest([identity, store.frame_size])}"

    def _file(self, episode: int) -> Path:
        store = self.store
        content = [store.episode_id(episode), store.index[episode]["crc32"], store.first_frame]
        return self.folder / f"{digest([*content, int(store.lengths[episode])])}.npy"

    def _has(self, episode: int) -> bool:
        if episode not in self._sound and is_sound(self._file(episode)):
            self._sound.add(episode)
        return episode in self._sound

    def ensure(self, episode: int, compute: Callable[[int], np.ndarray], wait: bool = True) -> None:
        """Keep what `compute` gives for an episode, a row for each frame, unless it is there already."""
        if self._has(episode):
            return
        with FileLock(self._file(episode).with_suffix(".lock"), timeout=-1 if wait else 0):
            if not self._has(episode):
                rows = compute(episode)
                with sealing(self._file(episode)) as file:
                    np.save(file, rows)
                self._sound.add(episode)

    def require_room(self, episodes: Sequence[int], frame_bytes: int) -> None:
        """Say how much is still to be encoded, and refuse if that will not fit."""
        if not (missing := [episode for episode in episodes if not self._file(episode).exists()]):
            return
        with writing_in_cache(self.folder, _UNCACHED):
            frames, free = int(self.store.lengths[missing].sum()), free_bytes(self.folder)
        if (needed := frames * frame_bytes) > free:
            raise UserError(
                f"The latents of {frames:,} frames need about {decimal(needed)} in {self.folder}, and only "
                f"{decimal(free)} are free. Make room, set STABLETRAIN_CACHE to a folder on a larger disk{_UNCACHED}."
            )
        say(f"Encoding {frames:,} frames once, into {decimal(needed)} in {self.folder} (data.cache_latents).")

    def _receipt(self, episodes: Sequence[int]) -> Path | None:
        """Many codes are read for their checksums once. This file says that they passed, until one of them changes."""
        with suppress(FileNotFoundError):
            found = [self._file(episode).stat() for episode in episodes]
            if sum(one.st_size for one in found) > SMALL:
                return self.folder / f"{digest([[one.st_ino, one.st_ctime_ns] for one in found])}.checked"
        return None

    def fill(self, episodes: Sequence[int], encode: Encode, stop: Callable[[], bool] = lambda: False) -> None:
        """Encode those of `episodes` that are missing or damaged. Any number of processes share the work.

        Each returns only once all is there, so none then waits long for the others.
        """

        def compute(episode: int) -> np.ndarray:
            frames = self.store.frames(episode)
            starts = range(0, len(frames), FRAMES_AT_ONCE)
            return np.concatenate([encode(np.array(frames[t : t + FRAMES_AT_ONCE])) for t in starts])

        if (receipt := self._receipt(episodes)) and receipt.exists():
            return
        with writing_in_cache(self.folder, _UNCACHED), progress_bar(transient=True) as bar:
            for wait in (False, True):  # at first, pass over those that another process is at
                for episode in episodes if wait else bar.track(episodes, description="Encoding episodes"):
                    if stop():
                        return
                    with suppress(Timeout):
                        self.ensure(episode, compute, wait)
        with suppress(OSError):  # with a read-only cache, they are checked every time
            if receipt := self._receipt(episodes):
                receipt.touch()

    def read(self, episode: int, positions: np.ndarray) -> np.ndarray:
        """The codes of some frames of an episode that `fill` has covered."""
        file = self._file(episode)
        try:
            return np.asarray(np.load(file, mmap_mode="r")[positions])
        except (OSError, ValueError, EOFError) as error:
            raise UserError(
                f"{file} cannot be read: {summary(error)}. Repeat the command, which makes it again."
            ) from error
