"""Writing a source into a store.

An episode's index line is written after its arrays, so an interrupted conversion is a valid prefix.
"""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from stabletrain.data.store import layout
from stabletrain.data.store.layout import HEADER, INDEX
from stabletrain.data.store.reading import EpisodeStore
from stabletrain.data.store.room import naming_a_full_disk, require_room
from stabletrain.data.store.source import Episode, Preview, Source, checksum, raw_bytes, require_alike
from stabletrain.storage.outputs import writable
from stabletrain.storage.run_folders import locked
from stabletrain.utils.errors import UserError
from stabletrain.utils.files import digest, write_json
from stabletrain.utils.terminal import progress_bar


def _append(path: Path, content: bytes | memoryview) -> None:
    with path.open("ab") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _index_lines(entries: list[dict[str, Any]]) -> bytes:
    return b"".join(json.dumps(entry).encode() + b"\n" for entry in entries)


def _reopen(folder: Path, header: dict[str, Any], stamps: list[str]) -> int:
    """Keep the leading recordings that are whole and still as in the source, and count them."""
    index: list[dict[str, Any]] = []
    done = 0
    stored = groupby(layout.leading_entries(folder), lambda entry: entry["stamp"])
    for (stamp, group), wanted in zip(stored, stamps, strict=False):
        pieces = list(group)
        if stamp != wanted or len(pieces) != pieces[0].get("pieces", 1):
            break
        done += 1
        index.extend(pieces)
    (folder / INDEX).touch()
    os.truncate(folder / INDEX, len(_index_lines(index)))
    for name, size in layout.array_sizes(header, index).items():
        (folder / f"{name}.bin").touch()
        os.truncate(folder / f"{name}.bin", size)
    if not index:
        header["arrays"] = {}
    return done


def _add(folder: Path, header: dict[str, Any], stamp: str, pieces: list[Episode]) -> None:
    entries = []
    for episode in pieces:
        if not header["arrays"]:
            header["arrays"] = episode.forms()
            header["format"] = layout.format_of(header)
            write_json(folder / HEADER, header)
        require_alike(episode.name, episode.forms(), header["arrays"])
        arrays, entry = episode.arrays(), episode.entry(stamp)
        if header.get("in_place"):
            del arrays["frames"]
            entry["stored_crc32"] = checksum(arrays.values())
        for name, array in arrays.items():
            _append(folder / f"{name}.bin", raw_bytes(array))
        entries.append(entry | ({"pieces": len(pieces)} if len(pieces) > 1 else {}))
    _append(folder / INDEX, _index_lines(entries))


def _read_ahead(read: Callable[[str], list[Episode]], stamps: list[str]) -> Iterator[list[Episode]]:
    """In order, with several decoded at a time."""
    threads = min(8, os.cpu_count() or 1)
    with ThreadPoolExecutor(threads) as pool:
        for first in range(0, len(stamps), threads):
            yield from pool.map(read, stamps[first : first + threads])


def _fill(folder: Path, source: Source, verb: str, in_place: bool = False) -> None:
    """Finish the store in `folder`, which nobody reads yet."""
    earlier = layout.read_header(folder) if (folder / HEADER).exists() else {"arrays": {}}
    header: dict[str, Any] = {
        "kind": source.kind,
        "source": digest(source.identity),
        "arrays": earlier["arrays"],
        "details": source.details,
        "complete": False,
        **({"in_place": True} if in_place else {}),
    }
    header = {"format": layout.format_of(header)} | header
    if earlier.get("complete", True):
        write_json(folder / HEADER, header | {"source": earlier.get("source", header["source"])})
    stamps = list(source.readers)
    done = _reopen(folder, header, stamps if earlier.get("source") == header["source"] else [])
    write_json(folder / HEADER, header)

    def has_room(first: int, example: Episode | None) -> bool:
        """False if it is too early to tell."""
        if (needed := source.bytes_needed(stamps[first:], example)) is not None:
            require_room(folder, source, needed, verb)
        return needed is not None

    known = in_place or has_room(done, None)
    skipped: list[str] = []
    bar = progress_bar()
    bar.disable = bar.disable or not verb
    with bar:
        task = bar.add_task(verb, total=len(stamps), completed=done)
        read = partial(source.read_pieces, skipped=skipped.append)
        every = _read_ahead(read, stamps[done:]) if in_place and not source.skip_bad else map(read, stamps[done:])
        for number, (stamp, pieces) in enumerate(zip(stamps[done:], every, strict=True), done):
            if pieces:
                known = known or has_room(number, pieces[0])
                _add(folder, header, stamp, pieces)
            bar.advance(task)
    if skipped and len(skipped) == len(stamps):
        raise UserError(f"None of the {len(stamps)} episodes can be read. The first: {skipped[0]}")
    write_json(folder / HEADER, header | {"complete": True} | ({"skipped": skipped} if skipped else {}))


def _sound_recordings(folder: Path, source: Source) -> tuple[dict[str, list[Episode]], bool]:
    """By stamp, what a finished store holds of `source` undamaged; and whether that is all of both."""
    try:
        store = EpisodeStore(folder)
    except UserError:
        return {}, False

    def stored(episode: int) -> Episode:
        entry = store.index[episode]
        known = ("held_out", "full_size", "split", "recording", "notes", "end")
        facts = {key: entry[key] for key in known if key in entry}
        facts |= {name: store.array(name, episode) for name in store.header["arrays"]}
        return Episode(entry["name"], **facts)

    sound, stamps = {}, []
    for stamp, pieces in groupby(range(len(store)), lambda episode: store.index[episode]["stamp"]):
        stamps.append(stamp)
        with suppress(UserError):  # a damaged one is read from the source again
            if stamp in source.readers:
                sound[stamp] = [stored(episode) for episode in pieces]
    same = stamps == list(sound) == list(source.readers) and store.details == source.details and not store.skipped
    return sound, same


def _size(pieces: list[Episode]) -> int:
    return sum(array.nbytes for piece in pieces for array in piece.arrays().values())


def _renew(folder: Path, source: Source, verb: str) -> None:
    """Make a new version beside the finished store, copying the episodes that did not change."""
    draft, (sound, up_to_date) = folder / layout.DRAFT, _sound_recordings(folder, source)
    readers: dict[str, Any] = {**source.readers, **{stamp: partial(list, pieces) for stamp, pieces in sound.items()}}
    previews = {**source.previews, **{stamp: Preview(size=partial(_size, pieces)) for stamp, pieces in sound.items()}}
    try:
        if not up_to_date:
            _fill(draft, replace(source, readers=readers, previews=previews), verb)
            skipped = layout.read_header(draft).get("skipped")
            if skipped and (lost := sorted(layout.stored_names(folder) - layout.stored_names(draft))):
                reason = next((problem for problem in skipped if lost[0] in problem), skipped[0])
                raise UserError(
                    f"{folder} holds {lost[0]}, which can no longer be read, and nothing was overwritten. "
                    "Mend it, or choose a new out.",
                    reason,
                )
            layout.publish_draft(folder)
    finally:  # only what was read from the source is worth going on from
        if draft.exists() and (up_to_date or all(entry["stamp"] in sound for entry in layout.leading_entries(draft))):
            shutil.rmtree(draft)


def write_store(folder: Path, source: Source, verb: str) -> None:
    """Write `source` with one episode in memory at a time, going on from where an earlier try stopped.

    A finished store of the same source is brought up to date. It stays as it is until its successor is whole.
    """
    with naming_a_full_disk(folder):
        layout.settle(folder)
        header = layout.read_header(folder) if (folder / HEADER).exists() else None
        is_other = header and header.get("source") != digest(source.identity)
        if header and is_other and not (source.supersedes and source.supersedes(header)):
            raise UserError(f"{folder} holds other episodes, and nothing was overwritten. Choose a new path.")
        (_renew if header and header["complete"] else _fill)(folder, source, verb)
        layout.settle(folder)


def write_index(folder: Path, source: Source, verb: str) -> None:
    """As `write_store`, but without the frames, for a source that is read in place."""
    with naming_a_full_disk(folder):
        _fill(folder, source, verb, in_place=True)


def store_folder(path: str | os.PathLike[str]) -> Path:
    """The folder that `out=path` names, which must be new or an episode store."""
    return writable(path, "out", lambda folder: (folder / HEADER).exists())


def write_new_store(folder: Path, source: Source, verb: str) -> None:
    """In a folder of the user's, which must be new or hold this very store."""
    folder = store_folder(folder)
    begun = (folder / HEADER).exists()
    with locked(folder):
        write_store(folder, _after_a_false_start(folder, source) if begun else source, verb)


def _after_a_false_start(folder: Path, source: Source) -> Source:
    """An earlier try that failed at its first episode holds nothing to protect."""
    if layout.read_header(folder)["complete"] or layout.stored_names(folder):
        return source
    return replace(source, supersedes=lambda header: True)
