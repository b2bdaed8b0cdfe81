"""Matching a user's list of held-out episodes to the episodes' names, as a person reading both would."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from stabletrain.data.formats.file_lists import reading
from stabletrain.utils.errors import UserError

MAX_LIST_BYTES = 16 << 20
MAX_ENTRIES = 500_000
MAX_PATTERNS = 100  # each is compared with every name
_SUFFIX = re.compile(r"(\.actions)?\.(hdf5|h5|pt|np[yz]|mp4|avi|mov|mkv|webm|gif|[ct]sv|jsonl?)$")
_DIAMOND_FOLDERS = re.compile(r"\b(train|test)/\d00/\d0/\d/")  # its episode 1234 lies at 200/30/4/1234.pt


def _plain(name: str) -> str:
    """Without quotes, letter case, a file's suffix, or the ways in which systems write accents and paths."""
    text = unicodedata.normalize("NFKC", name).casefold().strip(" \t\"'`“”‘’\ufeff\u200b")
    path = "/".join(part for part in re.split(r"[/\\]", text) if part not in ("", "."))
    return _DIAMOND_FOLDERS.sub(r"\1/", _SUFFIX.sub("", path))


def _loose(name: str) -> str:
    """As `_plain`, and with no difference between `take 07`, `take_7` and `take7`."""
    parts = (re.findall(r"\d+|[^\W\d_]", part) for part in _plain(name).split("/"))
    return "/".join(" ".join(piece.lstrip("0") or "0" for piece in part) for part in parts)


class _Names:
    """The names under one spelling."""

    def __init__(self, names: Sequence[str], spelling: Callable[[str], str]) -> None:
        self.spelling = spelling
        self.whole, self.ends, self.folders = (defaultdict[str, list[int]](list) for _ in range(3))
        for number, name in enumerate(names):
            parts = spelling(name).split("/")
            self.whole["/".join(parts)].append(number)
            for cut in range(1, len(parts)):
                self.ends["/".join(parts[cut:])].append(number)
                self.folders["/".join(parts[:cut])].append(number)

    def find(self, entry: str, alone: bool) -> list[int]:
        """The entry may have more folders than the name, or fewer.

        If it is `alone` on its line, it may also be a folder of episodes, or the bare number that a name ends in.
        Beside other cells, those are more likely a label and a row number.
        """
        if not (parts := self.spelling(entry).split("/"))[-1]:
            return []
        tails = ["/".join(parts[cut:]) for cut in range(max(0, len(parts) - 16), len(parts))]
        found = [number for tail in tails for number in self.whole.get(tail, [])]
        if not found and (alone or not tails[0].isdecimal()):
            found = self.ends.get(tails[0], [])
        return found or next((self.folders[tail] for tail in tails if alone and tail in self.folders), [])


class _Matcher:
    def __init__(self, path: Path, names: Sequence[str]) -> None:
        self.path, self.names, self.plain, self.patterns = path, names, _Names(names, _plain), 0

    @cached_property
    def loose(self) -> _Names:
        return _Names(self.names, _loose)

    def _by_pattern(self, entry: str) -> list[int]:
        self.patterns += 1
        if self.patterns > MAX_PATTERNS:
            raise UserError(f"data.test_split: {self.path} is over the limit of {MAX_PATTERNS} entries with *.")
        pattern, tables = _plain(entry), (self.plain.whole, self.plain.ends)
        return [n for table in tables for name, found in table.items() if fnmatchcase(name, pattern) for n in found]

    def _find(self, entry: str, alone: bool) -> list[int]:
        if found := self.plain.find(entry, alone):
            return found
        return self._by_pattern(entry) if "*" in entry else self.loose.find(entry, alone)

    def _entries(self, cell: str, alone: bool) -> dict[str, list[int]]:
        """A cell is one entry, unless most of its words are names."""
        whole, words = self._find(cell, alone), cell.split()
        # Of several paths, the last alone would match, as a name after folders.
        if len(words) > 1 and (not whole or all(re.search(r"[/\\]", word) for word in words)):
            each = {word: self._find(word, alone=False) for word in words}
            if 2 * sum(map(bool, each.values())) > len(each):
                return each
        return {cell: whole}

    def entries(self, line: str) -> dict[str, list[int]]:
        """With the names that each matches. A line is only taken apart if it is no name, which may hold `,` or `#`."""
        if _plain(line) in self.plain.whole:
            return {line: self._find(line, alone=True)}
        cells = re.split(r"[,;\t|]", re.sub(r"\s#(\D.*)?$", "", line))
        cells = [re.sub(r"^([-*•]|\d+[.)])\s+", "", cell.strip(" []")) for cell in cells]
        cells = [cell for cell in cells if _plain(cell)]
        return {entry: found for cell in cells for entry, found in self._entries(cell, len(cells) == 1).items()}


def read_list(path: Path, names: Sequence[str]) -> dict[str, list[int]]:
    """The entries of a text file, each with the positions of the `names` that it matches."""
    with reading(path, step="Give a UTF-8 list of names, or a share", label=f"data.test_split: {path}"):
        if path.stat().st_size > MAX_LIST_BYTES:
            raise UserError(f"data.test_split: {path} is over the limit of 16 MiB. Check the path.")
        text = path.read_text(encoding="utf-8-sig")
    if sum(map(text.count, "\n,;\t|")) > MAX_ENTRIES:
        raise UserError(f"data.test_split: {path} is over the limit of {MAX_ENTRIES:,} entries. Check the path.")
    matcher = _Matcher(path, names)
    entries: dict[str, list[int]] = {}
    for line in dict.fromkeys(map(str.strip, text.splitlines())):
        entries |= {} if line.startswith("#") else matcher.entries(line)
    return entries
