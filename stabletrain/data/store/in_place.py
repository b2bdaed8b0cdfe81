"""Training on a source whose frames would be too large to convert: they are decoded whenever they are needed."""

import math
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from pathlib import Path

import numpy as np

from stabletrain.data.store.caching import cached, checked
from stabletrain.data.store.reading import EpisodeStore
from stabletrain.data.store.source import Source, checksum
from stabletrain.data.store.writing import write_index
from stabletrain.utils.errors import UserError

IN_PLACE = "in-place"  # the cache's folder of indexes


def recent_episodes(episode_bytes: int) -> int:
    """How many decoded episodes a process keeps: up to 16, within about 2 GiB."""
    return max(1, min(16, (2 << 30) // episode_bytes))


class InPlaceStore(EpisodeStore):
    """Its folder holds the index, actions and poses. Its fingerprint is that of the converted store."""

    _in_place = True

    def __init__(self, folder: Path, source: Source) -> None:
        super().__init__(folder)
        self.source = source

    @classmethod
    def of(cls, source: Source) -> "InPlaceStore":
        """The first use reads every episode once, for its length and checksum."""
        write = partial(write_index, source=source, verb="Indexing episodes")
        return cached(source, write, lambda folder: checked(cls(folder, source)), IN_PLACE)

    def _decode(self, episode: int) -> np.ndarray:
        entry = self.index[episode]
        arrays = self.source.read_again(entry["stamp"]).arrays()
        if checksum(arrays.values()) != entry["crc32"]:
            raise UserError(
                f"Episode {entry['name']} does not match its checksum: its files, or the decoder, have changed since "
                f"it was indexed. Restore them, or delete {self.folder} to index the data anew."
            )
        return arrays["frames"]

    @cached_property
    def _recent(self) -> Callable[[int], np.ndarray]:
        return lru_cache(recent_episodes(int(self.lengths.max()) * 3 * math.prod(self.frame_size)))(self._decode)

    def array(self, name: str, episode: int) -> np.ndarray:
        return self._recent(int(episode)) if name == "frames" else super().array(name, episode)
