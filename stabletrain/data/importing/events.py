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
FLAGS = ("pressed", "is_pressed", "down", "is_down", "state", "value", "event")
_WHOSE = r"(?:on|key|mouse|button|mouse_?button)?[ _.-]?"
_PRESS = re.compile(_WHOSE + "(press(ed)?|down|repeat|hold|held)|on|start|true|1")
_RELEASE = re.compile(_WHOSE + "(released?|up)|off|stop|false|0")


def _text(cell: Any) -> str:
    return "" if cell is None else re.sub(r"\.0$", "", key(cell))


def _state_column(table: Table, actions: Collection[str]) -> str | None:
    """The one that tells a press from a release, by words or by a flag."""
    for column in table.columns():
        words = {_text(cells.get(column)) for _, cells in table.rows} - {""} if column not in actions else set()
        if column in FLAGS and words and words <= {"0", "1", "true", "false"}:
            return column
        words = {word for word in words if word not in actions and word not in ("0", "1", "true", "false")}
        if any(map(_RELEASE.fullmatch, words)) and any(map(_PRESS.fullmatch, words)):
            return column
    return None


def held_states(table: Table, actions: Collection[str], axes: Collection[str]) -> Table:
    """For a log of events, one whose `keys` list what is held after each, and before the first. Any other stays."""
    names = [name for name in NAMES if name in table.columns() and name not in actions]
    state = _state_column(table, actions) if names else None
    names = [name for name in names if name != state]
    if state is None or not names:
        return table
    events: list[tuple[str, bool]] = []
    for line, cells in table.rows:
        name, word = next(filter(None, (_text(cells.get(name)) for name in names)), ""), _text(cells.get(state))
        if name and not (_PRESS.fullmatch(word) or _RELEASE.fullmatch(word)):
            if _text(cells.get(state)) and any(_text(cells.get(axis)) for axis in axes):
                name = ""  # a movement
            else:
                raise table.fault(line, f"{state} is {word[:40]!r}, which is no press and no release. Correct it.")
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
