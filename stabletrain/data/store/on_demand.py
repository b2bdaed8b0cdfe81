"""Scoring and playing on a source without converting all of it: an episode is read when something asks for it.

Every answer is that of the converted store. A question about all episodes, such as the fingerprint, reads them all.
"""

from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from stabletrain.data.store.caching import cached_store, place_in_cache
from stabletrain.data.store.in_place import recent_episodes
from stabletrain.data.store.reading import EpisodeStore
from stabletrain.data.store.source import Episode, Source, require_alike


class LazyLengths(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands for an array of lengths. Indexing counts the episodes that are asked for, and anything else all."""

    def __init__(self, episodes: int, count: Callable[[int], int]) -> None:
        self._count, self._known = count, np.zeros(episodes, np.int64)
        self._episodes = np.arange(episodes)

    def __len__(self) -> int:
        return len(self._known)

    def __getitem__(self, which: Any) -> Any:
        for episode in np.ravel(self._episodes[which]).tolist():
            self._known[episode] = self._known[episode] or self._count(episode)
        return self._known[which].copy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self[:], dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*map(np.asarray, inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self[:], name)


class _LazyEntry(dict[str, Any]):
    """A line of the index, which holds the preview's facts until another key is asked for."""

    def __init__(self, facts: dict[str, Any], complete: Callable[[], dict[str, Any]]) -> None:
        super().__init__(facts)
        self._complete = complete

    def __missing__(self, key: str) -> Any:
        self.update(whole := self._complete())
        return whole[key]


class OnDemandStore(EpisodeStore):
    """For a source with previews. With `keep`, each episode that is read becomes a small store in the cache."""

    def __init__(self, source: Source, example: Episode, keep: bool) -> None:
        self.source, self.keep, self.folder = source, keep, place_in_cache(source)
        self._room = recent_episodes(example.frames.nbytes)
        self._stamps = list(source.readers)
        self.header = {"kind": source.kind, "details": source.details, "arrays": example.forms(), "complete": True}
        self.index = [
            _LazyEntry(source.previews[stamp].facts, partial(self._entry, episode))
            for episode, stamp in enumerate(self._stamps)
        ]
        self.lengths = LazyLengths(len(self.index), self._length)  # type: ignore[assignment]

    def _load(self, episode: int) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        source, stamp = self.source, self._stamps[episode]
        if self.keep:
            one = Source(source.kind, [source.identity, stamp], {stamp: source.readers[stamp]}, source.details)
            store = cached_store(one, "", "episodes")
            entry, forms = store.index[0], store.header["arrays"]
            arrays = {name: store.array(name, 0) for name in forms}
        else:
            read = source.read_again(stamp)
            entry, forms, arrays = read.entry(stamp), read.forms(), read.arrays()
        require_alike(entry["name"], forms, self.header["arrays"])
        return entry, arrays

    @cached_property
    def _recent(self) -> Callable[[int], tuple[dict[str, Any], dict[str, np.ndarray]]]:
        return lru_cache(self._room)(self._load)

    def _entry(self, episode: int) -> dict[str, Any]:
        return self._recent(episode)[0]

    def _length(self, episode: int) -> int:
        count = self.source.previews[self._stamps[episode]].length
        return count() if count else self.index[episode]["length"]

    def array(self, name: str, episode: int) -> np.ndarray:
        return self._recent(int(episode))[1][name]
