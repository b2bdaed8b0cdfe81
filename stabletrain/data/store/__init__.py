"""The episode store: flat, memory-mapped arrays and an index with one line per episode.

An episode is T frames (uint8, T×3×H×W, RGB) and T-1 actions; action t leads from frame t to frame t+1.
A reader of some format gives a `Source`, which is written into a store, or read where it lies.
"""

from stabletrain.data.store.caching import cached_store
from stabletrain.data.store.layout import FORMAT, HEADER, INDEX, stored_names
from stabletrain.data.store.reading import EpisodeStore
from stabletrain.data.store.source import Episode, Preview, Source, split_facts
from stabletrain.data.store.writing import write_new_store, write_store

__all__ = [
    "FORMAT",
    "HEADER",
    "INDEX",
    "Episode",
    "EpisodeStore",
    "Preview",
    "Source",
    "cached_store",
    "split_facts",
    "stored_names",
    "write_new_store",
    "write_store",
]
