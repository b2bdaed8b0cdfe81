"""Which episodes train, which pick the best checkpoint, and which give the final score."""

import re
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from stabletrain.data.recordings import file_name, independent_units, recordings
from stabletrain.data.split_lists import read_list
from stabletrain.data.store import EpisodeStore
from stabletrain.data.store.layout import recording_of
from stabletrain.utils.errors import UserError
from stabletrain.utils.files import digest
from stabletrain.utils.resources import bundled

DEFAULT_SHARE = 0.1
ENOUGH_FOR_TEST = 6  # recordings. With fewer, Student's factor makes the intervals much wider
NO_SPLIT = "our own choice, as the data has no split of its own"
_UPSTREAM_NAME = re.compile(r"hdf5_dm_july2021_(expert_)?\d+\.hdf5", re.IGNORECASE)


@dataclass
class Splits:
    train: list[int]
    validation: list[int]
    test: list[int]
    rule: str
    """How the held-out episodes were chosen."""
    unmatched: list[str] = field(default_factory=list)
    """The entries of the user's list that name no episode."""


def _files(store: EpisodeStore) -> list[list[int]]:
    """The episodes of each file: one, or the pieces that it was cut into at gaps."""
    groups = groupby(range(len(store)), lambda episode: store.index[episode].get("recording", episode))
    return [list(pieces) for _, pieces in groups]


def some_of(entries: list[str]) -> str:
    shown = ", ".join(repr(entry[:80]) for entry in entries[:10])
    return shown + (f" and {len(entries) - 10:,} more" if len(entries) > 10 else "")


def _by_lot(names: list[str]) -> list[int]:
    return sorted(range(len(names)), key=lambda number: digest(names[number]))


def _by_share(names: list[str], share: float) -> list[int]:
    """At least two where three exist, and never all."""
    return sorted(_by_lot(names)[: min(max(2, round(share * len(names))), len(names) - 1)])


def _further_for_test(names: list[str], held: list[int]) -> list[int]:
    """What the test needs beside its half of `held`. It takes up to two fifths of all, or two of four."""
    wanted = min(ENOUGH_FOR_TEST, max(2 * len(names) // 5, 2 * (len(names) > 3)))
    return _by_lot(names)[len(held) :][: max(0, wanted - len(held[::2]))]


def _by_list(store: EpisodeStore, groups: list[list[int]], path: str) -> tuple[list[int], str, list[str]]:
    """The name of a piece holds out its whole recording."""
    spelt = [(n, name) for n, group in enumerate(groups) for e in group for name in _names(store.index[e])]
    listed = read_list(Path(path).expanduser(), [name for _, name in spelt])
    unmatched = [entry for entry, found in listed.items() if not found]
    if not (held := sorted({spelt[number][0] for found in listed.values() for number in found})):
        raise UserError(
            f"data.test_split: {path} names none of the episodes. It lists {some_of(unmatched) or 'nothing'}. "
            f"List names like {spelt[0][1]}."
        )
    return held, f"the list {path} ({len(held)} episodes match its {len(listed)} entries)", unmatched


def _names(entry: dict[str, Any]) -> list[str]:
    return list(dict.fromkeys([recording_of(entry), entry["name"]]))


def _held_out(
    store: EpisodeStore, groups: list[list[int]], names: list[str], share: float | None
) -> tuple[list[int], str]:
    if share is None and store.index[0]["held_out"] is not None:
        held = [number for number, group in enumerate(groups) if any(store.index[e]["held_out"] for e in group)]
        return held, "the data's own split"
    if share is not None:
        return _by_share(names, share), f"a share of {share}"
    if any(map(_UPSTREAM_NAME.fullmatch, names)):
        listed = read_list(bundled("configs") / "splits/csgo-test.txt", names)
        return sorted({number for found in listed.values() for number in found}), "DIAMOND's CS:GO test split"
    return _by_share(names, DEFAULT_SHARE), NO_SPLIT


def _without_twins(store: EpisodeStore, splits: Splits) -> Splits:
    """A copy of a recording under another name must not train, or validate, where that recording is tested."""
    units = independent_units(store, range(len(store)))

    def apart(episodes: list[int], others: list[int]) -> list[int]:
        taken = {units[episode] for episode in others}
        return [episode for episode in episodes if units[episode] not in taken]

    train, validation = apart(splits.train, splits.validation + splits.test), apart(splits.validation, splits.test)
    return replace(splits, train=train, validation=validation or splits.validation)


def split(store: EpisodeStore, choice: float | str | None, version: int = 2, is_whole: bool = True) -> Splits:
    """`version` is `data.split_version`. Only a store that `is_whole` is searched for copies, as that reads it all."""
    splits = _split(store, choice, version)
    return _without_twins(store, splits) if version > 1 and is_whole else splits


def _split(store: EpisodeStore, choice: float | str | None, version: int) -> Splits:
    """Held-out recordings go to the test and to validation in turn. A single one has to serve as both."""
    if store.kind == "spawn":
        return Splits([], [], list(range(len(store))), "all spawn folders")
    if choice == "all" and not Path(choice).is_file():
        return Splits([], [], list(range(len(store))), "all episodes")
    if choice is None and "split" in store.index[0]:
        own = (
            [e for e, entry in enumerate(store.index) if entry["split"] == name]
            for name in ("train", "validation", "test")
        )
        train, validation, test = own
        if version > 1 and train and not (validation and test):  # the test must not pick the best checkpoint
            spare, step = ({*train}, 10) if test else ({*validation}, 2)
            taken = [e for group in [g for g in recordings(store).values() if g[0] in spare][1::step] for e in group]
            rest = sorted(spare - {*taken})
            train, validation, test = (rest, taken, test) if test else (train, taken, rest)
        return Splits(train, validation or test, test or validation, "the data's own split")
    groups = _files(store) if version == 1 else list(recordings(store).values())
    names = [file_name(store, group[0]) for group in groups] if version == 1 else list(recordings(store))
    if isinstance(choice, str):
        held, rule, unmatched = _by_list(store, groups, choice)
    else:
        (held, rule), unmatched = _held_out(store, groups, names, choice), []
    further = _further_for_test(names, held) if rule == NO_SPLIT and version > 1 else []
    parts = set(range(len(groups))) - {*held, *further}, held[1::2] or held, held[::2] + further
    train, validation, test = (sorted(episode for number in part for episode in groups[number]) for part in parts)
    return Splits(train, validation, test, rule, unmatched)
