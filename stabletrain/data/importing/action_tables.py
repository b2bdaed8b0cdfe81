"""The actions and poses in a user's table. Whatever names an action is read, or else refused."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np

from stabletrain.config.actions import ActionSpace
from stabletrain.data.importing import events, vpt
from stabletrain.data.importing.cells import flattened, items_in, unpacked
from stabletrain.data.importing.pose_tables import POSE, pose_columns
from stabletrain.data.importing.tables import Table, key, read_table
from stabletrain.data.importing.timestamps import COUNTERS, TIMES
from stabletrain.utils.errors import UserError, suggest

ACTION = "action"
# Columns that list what is pressed, also as the last part of a nested name such as `keyboard.keys`.
HELD = ("keys", "buttons", "actions", "inputs", "pressed", "held", "keys_pressed", "pressed_keys", "keys_down")


@dataclass
class _Row:
    """What one row says of the actions, collected from all its cells."""

    table: Table
    line: int
    values: dict[str, float] = field(default_factory=dict)
    """By the action's name."""
    pressed: list[str] = field(default_factory=list)

    def fault(self, problem: str) -> UserError:
        return self.table.fault(self.line, problem)

    def give(self, name: str, cell: Any) -> None:
        value = self.table.number(self.line, name, cell)
        if self.values.setdefault(name, value) != value:
            raise self.fault(f"{name} is both {self.values[name]:g} and {value:g}. Remove one.")

    def parsed(self, parse: Any, column: str, cell: Any) -> Any:
        try:
            return parse(cell)
        except ValueError as error:
            raise self.fault(f"{column} cannot be read: {error}. Write it out in full.") from error


class ActionReader:
    """A row has a column for each action, lists of what is pressed, or an `action`: an id, names or a vector.

    Columns and names that match a pattern of `ignore` are left out.
    """

    def __init__(self, space: ActionSpace, ignore: Sequence[str] = ()) -> None:
        self.space, self.names, self.units = space, {key(name): name for name in space.names}, space.units
        self.ignore = [key(pattern) for pattern in ignore]
        self._places = {name: index for index, name in enumerate(space.names)}
        self._vectors: dict[tuple[str, ...], np.ndarray] = {}
        if twins := [name for name in space.names if self.names[key(name)] != name]:
            raise UserError(f"actions: {twins[0]} and {self.names[key(twins[0])]} are one name in a table. Rename one.")

    def _ignored(self, name: str) -> bool:
        return any(fnmatchcase(key(name), pattern) for pattern in self.ignore)

    def _unknown(self, row: _Row, name: str) -> UserError:
        return row.fault(
            f"{name[:40]!r} is not an action. {suggest(name, self.space.names)} Correct it, add it to the action "
            f'space, or leave it out with "ignore=[{name[:40]}]".'
        )

    def _press(self, row: _Row, name: str) -> None:
        if key(name) in self.names:
            row.pressed.append(self.names[key(name)])
        elif name.startswith("-") and self.names.get(key(name[1:])) in self.space.axes:
            row.pressed.append("-" + self.names[key(name[1:])])
        elif not self._ignored(name):
            raise self._unknown(row, name)

    def _held(self, row: _Row, column: str, cell: Any) -> None:
        """A number in such a list is a button's, and is known as `column.number`."""
        for item in row.parsed(items_in, column, cell):
            own = f"{column}.{item:g}" if isinstance(item, int | float) else f"{column}.{item}"
            self._press(row, item if isinstance(item, str) and key(own) not in self.names else own)

    def _cell(self, row: _Row, column: str, cell: Any) -> bool:
        """Whether this is the column of an action, or of several that are called `column.0`, `column.1` and so on."""
        if name := self.names.get(column):
            if cell is not None and (cell != "" or name in self.units):
                row.give(name, cell)
            return True
        if f"{column}.0" not in self.names or _lists_held(column):
            return False
        for index, item in enumerate(row.parsed(items_in, column, cell)):
            if not (self._cell(row, f"{column}.{index}", item) or self._ignored(f"{column}.{index}")):
                raise self._unknown(row, f"{column}.{index}")
        return True

    def _action(self, row: _Row, cell: Any) -> bool:
        """Read the `action` cell. True if it gave an id or names, which need not say anything of the axes."""
        space, value = self.space, row.parsed(unpacked, ACTION, cell)
        if isinstance(value, dict):
            for column, inner in flattened(value).items():
                if not (self._ignored(column) or self._cell(row, column, inner)):
                    if not _lists_held(column):
                        raise self._unknown(row, column)
                    self._held(row, column, inner)
            return False
        if isinstance(value, list) and len(value) == 1 < space.size and space.kind == "discrete":
            value = value[0]
        if isinstance(value, list) and not all(isinstance(item, str) for item in value):
            if len(value) != space.size:
                raise row.fault(f"it has {len(value)} values for {space.size} actions. Give one for each.")
            for column, item in zip(self.names, value, strict=True):
                self._cell(row, column, item)
            return False
        if key(value) in self.names:
            names = [key(value)]
        elif space.kind == "discrete" and re.fullmatch(r"[-+]?[\d.,]+|nan|inf", key(value)):
            if (number := row.table.number(row.line, ACTION, value)) not in range(space.size):
                raise row.fault(f"{value} is no action id: they run from 0 to {space.size - 1}. Correct it.")
            names = [space.names[int(number)]]
        else:
            names = value if isinstance(value, list) else items_in(str(value))
        for name in names:
            self._press(row, name)
        return True

    def _vector(self, row: _Row, needs_axes: bool) -> np.ndarray:
        for name, value in row.values.items():
            if name not in self.units and value not in (0, 1):
                raise row.fault(f"the button {name} is {value:g}. Give 0 or 1, or declare it under axes.")
        for name in row.pressed:
            if row.values.get(name) == 0 and name not in self.space.idle:
                raise row.fault(f"it names {name}, but the value of {name} is 0. Correct one of them.")
        if needs_axes and (lacking := [name for name in self.units if name not in row.values]):
            raise row.fault(f"it has no value for {lacking[0]}. Add that column.")
        names = (*row.pressed, *(name for name, value in row.values.items() if value and name not in self.units))
        if names not in self._vectors:
            try:
                self._vectors[names] = self.space.vector(names)
            except UserError as error:
                raise row.fault(str(error)) from error
        vector = self._vectors[names].copy()
        if self.space.kind == "discrete" and not vector.any():
            raise row.fault("it has no action, and the action space no idle one. Fill it in.")
        for name in self.units.keys() & row.values.keys():
            vector[self._places[name]] = row.values[name] / self.units[name] + 0.0  # never -0.0
        return vector

    def _named_in(self, cell: Any) -> list[str]:
        """The actions in a cell that holds nothing else. A number is not taken for one."""
        try:
            items = items_in(cell) if isinstance(cell, str | list) else []
        except ValueError:
            return []
        named = all(isinstance(item, str) and key(item) in self.names and not item.isdecimal() for item in items)
        return [self.names[key(item)] for item in items] if named else []

    def _require_nothing_lost(self, row: _Row, unread: dict[str, Any], vector: np.ndarray) -> None:
        for column, cell in unread.items():
            if lost := [n for n in self._named_in(cell) if not vector[self._places[n]] and n not in self.space.idle]:
                raise row.fault(
                    f"the column {column} names {lost[0]}, which the row's action lacks. Call it `keys` if it lists "
                    f'what is held, or leave it out with "ignore=[{column}]".'
                )

    def table(self, path: Path, frames: int | None = None) -> Table:
        """With nested values under dotted names, and without what is ignored. `frames` limits its size."""
        lists = {name.rpartition(".")[0] for name in self.names} - {""}
        known = [ACTION, *self.names, *COUNTERS, *POSE, *HELD, *TIMES, *events.USUAL, *sorted(lists)]
        table = read_table(path, known, ACTION, frames)
        if vpt.is_vpt(table, self.names):
            table = vpt.translated(table)
        elif table.nulls:
            raise table.fault(table.rows[table.nulls[0]][0], "it is null. Fill it in, or remove it.")
        for _, cells in table.rows:
            for column in [column for column, cell in cells.items() if isinstance(cell, dict) and column != ACTION]:
                cells |= flattened({column: cells.pop(column)})
        if ignored := [column for column in table.columns() if self._ignored(column)]:
            for _, cells in table.rows:
                for column in ignored:
                    cells.pop(column, None)
        return events.held_states(table, self.names, [key(name) for name in self.units])

    def names_actions(self, path: Path) -> bool:
        """Whether this is a table of actions at all."""
        try:
            columns = self.table(path).columns()
        except UserError:
            return False
        return any(column in (ACTION, *self.names) or _lists_held(column) for column in columns)

    def _held_columns(self, table: Table, given: list[str], by_column: bool) -> list[str]:
        """The lists that are read: those that name an action, or all of them where a button has no other source."""
        lists = [column for column in given if _lists_held(column) and column not in self.names]
        buttons = [k for k, name in self.names.items() if name not in self.units and name not in self.space.idle]
        if by_column and not set(buttons) <= set(given):
            return lists
        return [column for column in lists if any(self._named_in(cells.get(column)) for _, cells in table.rows)]

    def _require_columns(self, table: Table, given: list[str], has_lists: bool) -> None:
        """A misspelt column would otherwise read as a button that is never pressed."""
        missing = [
            name
            for column, name in self.names.items()
            if not (column in given or name in self.space.idle or (has_lists and name not in self.units))
            if not (re.search(r"\.\d+$", column) and column.rpartition(".")[0] in given)
        ]
        if missing:
            raise UserError(
                f"{table.path} has no column {ACTION}, and none for {', '.join(missing[:8])}. It has "
                f"{', '.join(given[:12]) or 'no rows'}. Add them, or use the table's names in the action space."
            )

    def _note_unread(self, table: Table, unread: list[str]) -> None:
        """A row that lists only what is pressed can misspell a name that other rows spell well."""
        for column in unread[:100]:
            lines = [line for line, cells in table.rows if column in cells]
            if len(lines) < len(table.rows) and get_close_matches(column, self.names, cutoff=0.75):
                raise self._unknown(_Row(table, lines[0]), column)
        known = {*COUNTERS, *TIMES, *pose_columns(table, self.names), "unnamed: 0", "index"}
        if others := [column for column in unread if column not in known]:
            more = f" and {len(others) - 8} more" if len(others) > 8 else ""
            table.notes.append(f"These columns are no actions, and are not read: {', '.join(others[:8])}{more}.")

    def vectors(self, table: Table) -> np.ndarray:
        """(rows, A), for a table that `table` gave."""
        given = table.columns()
        by_column = ACTION not in given or ACTION in self.names
        lists = self._held_columns(table, given, by_column)
        if by_column:
            self._require_columns(table, given, bool(lists))
        elif all(cells.get(ACTION) == "" for _, cells in table.rows):
            raise UserError(f"{table.path}: the column {ACTION} is empty. Fill it in.")
        vectors = np.zeros((len(table.rows), self.space.size), np.float32)
        all_unread: dict[str, Any] = {}
        for number, (line, cells) in enumerate(table.rows):
            row, unread, named = _Row(table, line), {}, False
            if not by_column and ACTION not in cells:
                raise row.fault(f"it has no {ACTION}. Add it.")
            for column, cell in cells.items():
                if column == ACTION and not by_column:
                    named = self._action(row, cell)
                elif column in lists:
                    self._held(row, column, cell)
                elif not self._cell(row, column, cell):
                    unread[column] = cell
            vectors[number] = self._vector(row, needs_axes=not named)
            self._require_nothing_lost(row, unread, vectors[number])
            all_unread |= unread
        self._note_unread(table, list(all_unread))
        return vectors


def _lists_held(column: str) -> bool:
    return column.rpartition(".")[2] in HELD
