"""The poses in a user's table: x, y, z, yaw, pitch and perhaps roll, or a 4×4 matrix."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
import torch

from stabletrain.data.importing.cells import unpacked
from stabletrain.data.importing.tables import Table
from stabletrain.geometry.projection import checked_full_poses
from stabletrain.utils.errors import UserError

POSE = ("x", "y", "z", "yaw", "pitch")
_FULL = (*POSE, "roll")
_ENTRIES = tuple(f"entry {number} of the pose" for number in range(1, 17))
_LEVEL = ("z", "pitch")  # a flat world leaves these out


def pose_columns(table: Table, actions: Collection[str]) -> list[str]:
    """The columns of a table of actions that give poses. Without x, y and yaw, none do."""
    columns = [column for column in table.columns() if column not in actions]
    if "pose" in columns and str(table.rows[0][1].get("pose")).endswith(("]", ")")):  # not a word like "crouching"
        return ["pose"]
    found = [name for name in _FULL if name in columns]
    return found if set(POSE) - set(_LEVEL) <= set(found) else []


def _listed(cell: Any) -> Any:
    """A matrix's rows are joined."""
    if isinstance(cell, str) and re.match(r"[^\[]*\[\s*\[", cell):
        cell = re.sub(r"\]\s*,?\s*\[", " ", cell)
    values = unpacked(cell)
    nested = isinstance(values, list) and all(isinstance(row, list) for row in values)
    return [value for row in values for value in row] if nested else values


def poses_in(table: Table, columns: Collection[str] | None = None) -> np.ndarray:
    """(rows, 5), or (rows, 6) with a roll, from `columns` or else from any.

    A missing z or pitch is 0, which the table's notes then say.
    """
    given = table.columns() if columns is None else columns
    level = [] if "pose" in given else [name for name in _LEVEL if name not in given]
    rolls = "roll" in given and any(cells.get("roll") not in (None, "") for _, cells in table.rows)
    names: tuple[str, ...] = _FULL if rolls else POSE
    poses: list[list[float]] = []
    for line, cells in table.rows:
        try:
            each = [0 if name in level else cells[name] for name in names if name in level or name in cells]
            values = _listed(cells.get("pose")) if "pose" in given else each
        except ValueError as error:
            raise table.fault(line, f"pose cannot be read: {error}. Write it out in full.") from error
        count = len(values) if isinstance(values, list) else 0
        if "pose" in given and not poses:
            names = next((form for form in (_FULL, _ENTRIES) if len(form) == count), POSE)
        if count != len(names):
            forms = f"{', '.join(POSE)} and perhaps roll, or a 4×4 matrix"
            raise table.fault(line, f"a pose is {forms}. Give all of it, in the same way in every row.")
        poses.append([table.number(line, name, value) for name, value in zip(names, values, strict=True)])
    if level:
        table.notes.append(f"The poses have no {' and no '.join(level)}, which is taken to be 0.")
    found = np.array(poses, np.float32).reshape(-1, len(names))
    try:
        return checked_full_poses(torch.from_numpy(found).view(-1, 4, 4)).numpy() if names == _ENTRIES else found
    except UserError as error:
        raise UserError(f"{table.path}: {error}") from error
