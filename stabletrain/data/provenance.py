"""Which episodes a model has trained on, by names that survive moving, renaming and splitting the data anew."""

from collections.abc import Collection, Sequence

from stabletrain.data.recordings import recordings
from stabletrain.data.store import EpisodeStore
from stabletrain.utils.files import digest

UNKNOWN_DATA = "unknown"  # the mark of whatever a checkpoint from elsewhere was trained on


def _mark(store: EpisodeStore, episode: int) -> str:
    """A Doom episode goes by its map, seed and number, since another length or size records the same play."""
    return digest(store.index[episode]["name"]) if store.kind == "doom" else store.episode_id(episode)


def marks(store: EpisodeStore, episodes: Sequence[int]) -> set[str]:
    return {_mark(store, episode) for episode in episodes}


def overlap(trained_on: Collection[str], store: EpisodeStore, episodes: Sequence[int]) -> list[str]:
    """The names of those of `episodes` that are among the marks `trained_on`, or whose recording is."""
    kin = {episode: group for group in recordings(store).values() for episode in group}
    seen = (episode for episode in episodes if any(_mark(store, other) in trained_on for other in kin[episode]))
    return [store.index[episode]["name"] for episode in seen]
