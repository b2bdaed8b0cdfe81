"""Tables as people save them: CSV with any usual separator, JSON Lines and NumPy files."""

import csv
import io
import json
import math
import re
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from stabletrain.data.formats.file_lists import reading
from stabletrain.utils.errors import UserError, summary

SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".npy")
MAX_BYTES = 64 << 20
MAX_ROWS = 1_000_000
BYTES_ANYWAY, BYTES_PER_FRAME = 1 << 20, 64 << 10  # beside a clip; a log at 1000 rows a second needs a tenth
HEADER_WITHIN = 50  # lines
_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


def key(name: Any) -> str:
    return unicodedata.normalize("NFC", str(name)).strip().lower()


@dataclass
class Table:
    path: Path
    rows: list[tuple[int, dict[str, Any]]]
    """Each with its line, and its cells by the `key` of their column."""
    gaps: int = 0
    """Empty rows before the last."""
    separator: str = ","
    notes: list[str] = field(default_factory=list)
    """What was assumed or left out in reading it."""
    nulls: list[int] = field(default_factory=list)
    """The positions of the rows that stand for a step, but say nothing of it."""
    of_events: bool = False
    """Its rows are the moments at which something changed. The first gives the state before any of them."""
    is_vpt: bool = False

    def columns(self) -> list[str]:
        """Those that any row has, in order."""
        return list(dict.fromkeys(chain.from_iterable(cells for _, cells in self.rows)))

    def fault(self, line: int, problem: str) -> UserError:
        return UserError(f"{self.path}, row {line}: {problem}")

    @cached_property
    def _marks(self) -> set[str]:
        """The decimal marks that cannot be thousands separators."""
        cells = (cell for _, row in self.rows for cell in row.values() if isinstance(cell, str))
        found = (re.fullmatch(r"[-+]?(\d*)([.,])(\d+)([eE][-+]?\d+)?", cell.strip()) for cell in cells)
        return {m[2] for m in found if m and not (len(m[3]) == 3 and re.fullmatch(r"[1-9]\d{0,2}", m[1]))}

    def number(self, line: int, column: str, cell: Any) -> float:
        text = key(cell).replace("−", "-")
        if grouped := re.fullmatch(r"[-+]?[1-9]\d{0,2}([.,])\d{3}", text) if isinstance(cell, str) else None:
            usual = {","} if self.separator == ";" else {"."}
            if grouped[1] not in (self._marks or usual):
                raise self.fault(line, f"{column} is {cell}, which reads two ways. Write it with no thousands mark.")
        try:
            value = _WORDS[text] if text in _WORDS else float(text.replace(",", "."))
        except ValueError:
            raise self.fault(line, f"{column} is {str(cell)[:40]!r}, which is not a number. Correct it.") from None
        if not math.isfinite(value) or abs(value) > 1e30:
            raise self.fault(line, f"{column} is {cell}, and NaN or infinite values are no use. Correct it.")
        return value


def _cells(path: Path, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        yield from ((reader.line_num, row) for row in reader)
    except csv.Error as error:
        raise UserError(f"{path}, row {reader.line_num}: {summary(error)}. Correct it.") from error


def _likeness(row: list[str], columns: Collection[str], lone: str) -> tuple[bool, int]:
    """How much a row looks like the header. Under `lone`, a row of data may name more columns than the header does."""
    names = [key(cell) for cell in row]
    return lone in columns and names.count(lone) == 1 and all(names[1:]), sum(name in columns for name in set(names))


def _bare_numbers(path: Path, text: str, lone: str) -> Table | None:
    rows = [(line, row.strip()) for line, row in enumerate(text.split("\n"), 1) if row.strip(" \t,;")[:1] not in "#"]
    if not rows or not re.fullmatch(r"[-+\d.eE\s,;]+", rows[0][1]):
        return None
    between = r"\s*;\s*" if ";" in rows[0][1] else r",?\s+" if re.search(r"\s", rows[0][1]) else ","
    cells = [(line, {lone: re.split(between, row.strip(",;"))}) for line, row in rows]
    return Table(path, cells, separator=";" if ";" in between else ",")


def _csv(path: Path, text: str, columns: Collection[str], lone: str, bare: bool) -> Table:
    """The header is the early row that names most of `columns`, under whichever separator does so."""
    named = (
        re.sub(r"(?m)^#[ \t]*", "", unicodedata.normalize("NFKC", text)) if bare else text
    )  # as in NumPy's and TUM's headers
    top = "\n".join(named.split("\n", HEADER_WITHIN)[:HEADER_WITHIN])
    tried = [(line, row, mark) for mark in ",;\t|" + " " * bare for line, row in _cells(path, top, mark)]
    columns = dict.fromkeys(columns)
    first, names, separator = max(tried, key=lambda t: _likeness(t[1], columns, lone), default=(0, [], ""))
    header = [key(name) for name in names]
    if bare and len({*header} & {*columns}) < 3 and (numbers := _bare_numbers(path, text, lone)):
        return numbers
    if not {*header} & {*columns}:
        raise UserError(f"{path} has no header that names any of {', '.join(list(columns)[:8])}. Add one.")
    table, empty = Table(path, [], separator=separator), 0
    if twice := [name for name in columns if header.count(name) > 1]:
        raise table.fault(first, f"the column {twice[0]} stands twice. Remove one.")
    for line, row in (item for item in _cells(path, text, separator) if item[0] > first):
        if not any(map(str.strip, row)):
            empty += 1
            continue
        if any(map(str.strip, row[len(header) :])) or any(name in columns for name in header[len(row) :]):
            raise table.fault(line, f"it has {len(row)} cells under {len(header)} names. Check its separators.")
        table.rows.append((line, {name: cell.strip() for name, cell in zip(header, row, strict=False) if name}))
        table.gaps, empty = table.gaps + empty, 0
    return table


def _json_lines(path: Path, text: str, lone: str) -> Table:
    table = Table(path, [])
    for line, content in enumerate(text.split("\n"), 1):
        if content.strip():
            try:
                value = json.loads(content)
            except (ValueError, RecursionError) as error:
                raise table.fault(line, f"it is not JSON: {summary(error)}. Correct it.") from error
            if value is None:
                table.nulls.append(len(table.rows))
            cells = {key(k): v for k, v in value.items()} if isinstance(value, dict) else {lone: value}
            table.rows.append((line, cells))
    return table


def require_small(path: Path, frames: int | None) -> None:
    size = path.stat().st_size
    if size > MAX_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB for a table. Split the episode.")
    if frames is not None and size > BYTES_ANYWAY + frames * BYTES_PER_FRAME:
        raise UserError(
            f"{path} has {size / 2**20:.1f} MiB for a clip of {frames} frames, over the limit of {BYTES_ANYWAY >> 20} "
            f"MiB and {BYTES_PER_FRAME >> 10} KiB a frame. Cut it down to that clip's rows."
        )


def _require_few(path: Path, rows: int) -> None:
    if rows > MAX_ROWS:
        raise UserError(f"{path} has {rows:,} rows, over the limit of {MAX_ROWS:,}. Split the episode.")


def _array(path: Path, lone: str) -> Table:
    array = np.atleast_1d(np.load(path, allow_pickle=False))
    _require_few(path, len(array))
    names = [key(name) for name in array.dtype.names or []]
    rows = (dict(zip(names, row, strict=True)) if names else {lone: row} for row in array.tolist())
    return Table(path, list(enumerate(rows, 1)))


def read_table(path: Path, columns: Collection[str], lone: str, frames: int | None = None, bare: bool = False) -> Table:
    """`columns` are those that the caller understands. A row that is no mapping goes under the name `lone`.

    A table that is far too large for the clip of so many `frames` is refused unread. With `bare`, spaces may
    separate its cells, and rows of numbers need no header.
    """
    is_json = "json" in path.suffix.lower()
    with reading(path, step="Save it again; text must be UTF-8"):
        require_small(path, frames)
        if path.suffix.lower() == ".npy":
            return _array(path, lone)
        text = path.read_text("utf-8-sig", "replace" if is_json else "strict")  # logs quote typed text as it came
    _require_few(path, text.count("\n"))
    if not text.strip():
        raise UserError(f"{path} is empty. Copy or write it again.")
    return _json_lines(path, text, lone) if is_json else _csv(path, text, columns, lone, bare)
