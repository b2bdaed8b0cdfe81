"""Logs with a row for each press and release, as keyboard hooks write them."""

import re
from collections.abc import Collection
from dataclasses import replace
from itertools import groupby
from typing import Any

from stabletrain.data.importing.tables import Table, key
from stabletrain.data.importing.timestamps import time_column
from stabletrain.utils.errors import UserError

NAMES = ("key", "button", "action", "key_name", "keyname", "name", "input", "code", "keys")
USUAL = ("key", "button", "event", "type", "state")  # by which a header is found
FLAGS = ("pressed", "is_pressed", "is_down")
VAGUE_FLAGS = ("down", "state", "value", "event")
_WHOSE = r"(?:on|key|mouse|button|mouse_?button)?[ _.-]?"
_PRESS = re.compile(_WHOSE + "(press(ed)?|down|repeat|hold|held)|on|start|true|1")
_RELEASE = re.compile(_WHOSE + "(released?|up)|off|stop|false|0")


def _text(cell: Any) -> str:
    return "" if cell is None else re.sub(r"\.0$", "", key(cell))


def _name(cells: dict[str, Any], columns: Collection[str]) -> str:
    return next(filter(None, (_text(cells.get(column)) for column in columns)), "")


def _tells_states(table: Table, column: str, names: list[str], actions: Collection[str]) -> bool:
    """Whether it tells presses from releases. Words like `up` or `0` may mean anything, unless they take turns."""
    words = [_text(cells.get(column)) for _, cells in table.rows]
    kinds = {*words} - {""}
    if column not in (*FLAGS, *VAGUE_FLAGS):
        kinds -= {"0", "1", "true", "false"}
    released = [word for word in kinds if _RELEASE.fullmatch(word) and (word not in actions or column not in NAMES)]
    if not released or column in FLAGS or any(re.search("release|key|mouse|button", word) for word in released):
        return bool(released)
    last: dict[str, str] = {}
    for word, (_, cells) in zip(words, table.rows, strict=True):
        name = _name(cells, names)
        if name and word in released and last.get(name) == word:
            return False
        last[name] = word
    return any(map(_PRESS.fullmatch, kinds))


def held_states(table: Table, actions: Collection[str], axes: Collection[str]) -> Table:
    """For a log of events, one whose `keys` list what is held after each, and before the first. Any other stays."""
    columns = [column for column in table.columns() if column not in actions]
    others = {column: [name for name in NAMES if name in columns and name != column] for column in columns}
    state = next((c for c in columns if others[c] and _tells_states(table, c, others[c], actions)), None)
    if state is None:
        return table
    names = others[state]
    events: list[tuple[str, bool]] = []
    for line, cells in table.rows:
        name, word = _name(cells, names), _text(cells.get(state))
        if name and not (_PRESS.fullmatch(word) or _RELEASE.fullmatch(word)):
            if not any(_text(cells.get(axis)) for axis in axes):
                raise table.fault(line, f"{state} is {word[:40]!r}, which is no press and no release. Correct it.")
            name = ""  # a movement
        elif not name and _PRESS.fullmatch(word):
            raise table.fault(line, f"{names[0]} does not say what is pressed. Fill it in.")
        events.append((name, bool(_PRESS.fullmatch(word))))
    if (column := time_column(table, actions)) is None:
        raise UserError(
            f"{table.path} tells presses from releases by its column {state}, but has no times. Add a column "
            f'timestamp or, if each row is a step, leave that one out with "ignore=[{state}]".'
        )
    still = dict.fromkeys(axes, 0)

    def row(number: int, held: set[str]) -> tuple[int, dict[str, Any]]:
        line, cells = table.rows[number]
        kept = {name: cell for name, cell in cells.items() if name not in (state, *names) and _text(cell)}
        return line, still | kept | {"keys": sorted(held - {""})}

    held = {name for name, is_press in dict(reversed(events)).items() if not is_press}  # released before any press
    rows = [(table.rows[0][0], row(0, held)[1] | still)]
    for _, together in groupby(range(len(events)), lambda number: table.rows[number][1].get(column)):
        numbers = list(together)
        for name, is_press in (events[number] for number in numbers):
            held = held | {name} if is_press else held - {name}
        tapped = {events[number][0] for number in numbers if events[number][1]}
        rows += [row(number, held if number == numbers[-1] else held | tapped) for number in numbers]
    return replace(table, rows=rows, of_events=True)
