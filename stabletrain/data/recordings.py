"""Which episodes are one recording. A recording lies on one side of the split, and counts once in an interval."""

import re
from collections.abc import Iterable

from stabletrain.data.store import EpisodeStore

_VPT_FILE = re.compile(r"([^/]+-[0-9a-f]{12})-\d{8}-\d{6}$")  # PLAYER-SESSION-DATE-TIME
_DATED_FILE = re.compile(r"([^/]+-[^/-]+)-\d{8}-\d{6}$")  # the same, where the actions show the data to be VPT's


def recording_name(file: str, is_vpt: bool = False) -> str:
    """From the name of a file, without its suffix. VPT cuts a session into many files."""
    return session[1] if (session := (_DATED_FILE if is_vpt else _VPT_FILE).search(file)) else file


def file_name(store: EpisodeStore, episode: int) -> str:
    """Of the file that an episode is, or is a piece of. Its number stands in where the name would have to be read."""
    entry = store.index[episode]
    return entry.get("recording") or entry.get("name") or str(episode)


def _name(store: EpisodeStore, episode: int) -> str:
    is_vpt = store.details.get("action_space", {}).get("name") == "vpt"
    return recording_name(file_name(store, episode), is_vpt)


def recordings(store: EpisodeStore) -> dict[str, list[int]]:
    """The episodes of each recording, by its name. No frames are read for this."""
    groups: dict[str, list[int]] = {}
    for episode in range(len(store)):
        groups.setdefault(_name(store, episode), []).append(episode)
    return groups


def independent_units(store: EpisodeStore, episodes: Iterable[int]) -> dict[int, str]:
    """The recording of each of `episodes`. Two that hold the same pictures under different names are one."""
    ids = {episode: store.episode_id(episode) for episode in sorted(set(episodes))}
    names = {episode: _name(store, episode) for episode in ids}
    first: dict[str, int] = {}
    for episode in names:
        if (twin := names[first.setdefault(ids[episode], episode)]) != (own := names[episode]):
            names.update({other: twin for other, name in names.items() if name == own})
    return names
