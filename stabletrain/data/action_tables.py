"""The actions and poses in a user's table."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from stabletrain.actions import ActionSpace
from stabletrain.data.tables import Table, key, read_table
from stabletrain.errors import UserError, suggest

ACTION, POSE = "action", ("x", "y", "z", "yaw", "pitch")
COUNTERS = ("frame", "step")


class ActionReader:
    """A row has a column for each action, or one `action` column of an id, names or a vector."""

    def __init__(self, space: ActionSpace) -> None:
        self.space, self.names = space, {key(name): name for name in space.names}

    def _columns(self, table: Table, line: int, cells: dict[str, Any]) -> np.ndarray:
        space, vector = self.space, np.zeros(self.space.size, np.float32)
        for index, name in enumerate(space.names):
            cell = cells.get(key(name))
            if name in space.units:
                if cell is None:
                    raise table.fault(line, f"it has no value for {name}. Add that column.")
                vector[index] = table.number(line, name, cell) / space.units[name]
            elif cell not in (None, ""):
                vector[index] = table.number(line, name, cell)
                if vector[index] not in (0, 1):
                    raise table.fault(line, f"the button {name} is {cell}. Give 0 or 1, or declare it under axes.")
        pressed = [name for name, value in zip(space.names, vector, strict=True) if value and name not in space.units]
        return vector + self._named(table, line, pressed) * (vector == 0)

    def _named(self, table: Table, line: int, names: list[str]) -> np.ndarray:
        if unknown := [name for name in names if key(name) not in self.names]:
            raise table.fault(line, f"{unknown[0][:40]!r} is not an action. {suggest(unknown[0], self.space.names)}")
        try:
            vector = self.space.vector([self.names[key(name)] for name in names])
        except UserError as error:
            raise table.fault(line, str(error)) from error
        if self.space.kind == "discrete" and not vector.any():
            raise table.fault(line, "it has no action, and the action space no idle one. Fill it in.")
        return vector

    def _one(self, table: Table, line: int, value: Any) -> np.ndarray:
        space = self.space
        if isinstance(value, dict):
            return self._columns(table, line, {key(name): cell for name, cell in value.items()})
        if isinstance(value, list):
            if all(isinstance(item, str) for item in value):
                return self._named(table, line, value)
            if len(value) != space.size:
                raise table.fault(line, f"it has {len(value)} values for {space.size} actions. Give one for each.")
            return self._columns(table, line, dict(zip(self.names, value, strict=True)))
        if key(value) in self.names:
            return self._named(table, line, [str(value)])
        if space.kind == "discrete" and re.fullmatch(r"[-+]?[\d.,]+|nan|inf", key(value)):
            if (number := table.number(line, ACTION, value)) not in range(space.size):
                raise table.fault(line, f"{value} is no action id: they run from 0 to {space.size - 1}. Correct it.")
            return self._named(table, line, [space.names[int(number)]])
        return self._named(table, line, re.findall(r"(?:_\+|[^\s+,;|])+", str(value)))

    def read(self, path: Path) -> tuple[np.ndarray, Table]:
        """(rows, A) vectors."""
        table = read_table(path, [ACTION, *self.names, *COUNTERS, *POSE], ACTION)
        given = {column for _, cells in table.rows for column in cells}
        by_column = ACTION not in given or ACTION in self.names
        # A misspelt column would otherwise read as a button that is never pressed.
        if by_column and (missing := [n for k, n in self.names.items() if k not in given and n not in self.space.idle]):
            raise UserError(f"{path} has no column {ACTION}, and none for {', '.join(missing[:8])}. Add them.")
        _check_order(table)
        if not by_column and all(cells.get(ACTION) == "" for _, cells in table.rows):
            raise UserError(f"{path}: the column {ACTION} is empty. Fill it in.")
        if not by_column and (lacking := [line for line, cells in table.rows if ACTION not in cells]):
            raise table.fault(lacking[0], f"it has no {ACTION}. Add it.")
        rows = [
            self._columns(table, n, cells) if by_column else self._one(table, n, cells[ACTION])
            for n, cells in table.rows
        ]
        return np.array(rows, np.float32).reshape(-1, self.space.size), table


def _check_order(table: Table) -> None:
    for column in COUNTERS:
        cells = [(line, re.sub(r"[.,]0+$", "", key(row.get(column)))) for line, row in table.rows]
        if cells and not cells[0][1].isdecimal() and cells[1:] and all(cell.isdecimal() for _, cell in cells[1:]):
            raise table.fault(cells[0][0], f"it has no {column} number, like a row of units. Remove it, or number it.")
        if cells and all(cell.isdecimal() for _, cell in cells):
            for expected, (line, cell) in enumerate(cells, int(cells[0][1])):
                if int(cell) != expected:
                    raise table.fault(
                        line, f"{column} is {cell} where {expected} should follow. Sort or fill the rows."
                    )


def poses_in(table: Table) -> np.ndarray:
    poses = []
    for line, cells in table.rows:
        values = cells["pose"] if "pose" in cells else [cells[name] for name in POSE if name in cells]
        if not isinstance(values, list) or len(values) != len(POSE):
            raise table.fault(line, f"a pose is {', '.join(POSE)}. Give all five.")
        poses.append([table.number(line, name, value) for name, value in zip(POSE, values, strict=True)])
    return np.array(poses, np.float32)
