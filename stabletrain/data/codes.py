"""An autoencoder's codes for a store's episodes, in the cache. The store itself is only read.

Each episode is one file, named by its pictures, in a folder named by the autoencoder's weights. A file is whole or
absent and never changes, so an interrupted pass loses one episode, and ranks and runs share the work.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from stabletrain.data.store import EpisodeStore
from stabletrain.data.store.room import naming_a_full_disk
from stabletrain.utils.errors import UserError, summary
from stabletrain.utils.files import digest, replacing
from stabletrain.utils.resources import cache_folder
from stabletrain.utils.terminal import progress_bar, say

FORMAT = 1  # part of the folder's name, so that another layout gets another folder
FRAMES_AT_ONCE = 64
Encode = Callable[[np.ndarray], np.ndarray]
"""From uint8 frames (T,3,H,W) to their codes (T,·,h,w), each of which depends on its own frame alone."""


class CodeCache:
    def __init__(self, store: EpisodeStore, identity: Mapping[str, Any]) -> None:
        """`identity` is all that decides the codes, apart from the frames."""
        self.store = store
        self.folder = cache_folder() / f"codes-{FORMAT}-{digest([identity, store.frame_size])}"

    def _file(self, episode: int) -> Path:
        store = self.store
        content = [store.episode_id(episode), store.index[episode]["crc32"], store.first_frame]
        return self.folder / f"{digest([*content, int(store.lengths[episode])])}.npy"

    def ensure(self, episode: int, compute: Callable[[int], np.ndarray], wait: bool = True) -> None:
        """Keep what `compute` gives for an episode, a row for each frame, unless it is there already."""
        if (file := self._file(episode)).exists():
            return
        with FileLock(file.with_suffix(".lock"), timeout=-1 if wait else 0):
            if not file.exists():
                rows = compute(episode)
                with replacing(file) as partial, partial.open("wb") as opened:
                    np.save(opened, rows)

    def _write(self, episode: int, encode: Encode, wait: bool) -> None:
        def compute(episode: int) -> np.ndarray:
            frames = self.store.frames(episode)
            starts = range(0, len(frames), FRAMES_AT_ONCE)
            return np.concatenate([encode(np.array(frames[t : t + FRAMES_AT_ONCE])) for t in starts])

        self.ensure(episode, compute, wait)

    def fill(self, episodes: Sequence[int], encode: Encode) -> None:
        """Encode those of `episodes` that are not yet there. Any number of processes may do so at once."""
        if not (missing := [episode for episode in episodes if not self._file(episode).exists()]):
            return
        say(f"Encoding {self.store.lengths[missing].sum():,} frames once, into {self.folder} (data.cache_latents).")
        try:
            with naming_a_full_disk(cache_folder()), progress_bar(transient=True) as bar:
                self.folder.mkdir(parents=True, exist_ok=True)
                for episode in bar.track(missing, description="Encoding episodes"):
                    with suppress(Timeout):  # another process is at it
                        self._write(episode, encode, wait=False)
                for episode in missing:
                    self._write(episode, encode, wait=True)
        except OSError as error:
            raise UserError(
                f"The cache {cache_folder()} cannot be written: {summary(error)}. Set STABLETRAIN_CACHE to a folder "
                "of your own, or encode at every step with data.cache_latents=false."
            ) from error

    def read(self, episode: int, positions: np.ndarray) -> np.ndarray:
        """The codes of some frames of an episode that `fill` has covered."""
        file = self._file(episode)
        try:
            return np.asarray(np.load(file, mmap_mode="r")[positions])
        except (OSError, ValueError, EOFError) as error:
            raise UserError(f"{file} cannot be read: {summary(error)}. Delete it, and run again.") from error
