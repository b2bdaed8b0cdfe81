"""The columns of a table that say when its rows happened: timestamps, and counters of frames."""

import math
import re
from collections.abc import Collection
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any

import numpy as np

from stabletrain.data.importing.tables import Table, key

COUNTERS = ("frame", "step")
_UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_STEMS = ("timestamp", "time", "t", "ts", "elapsed")
# Each column with its unit in seconds, where its name gives one. The first that a table has is used.
TIMES: dict[str, float | None] = {
    **dict.fromkeys(_STEMS),
    **{
        form.format(stem, suffix): unit
        for form in ("{}_{}", "{} ({})", "{} [{}]")
        for stem in _STEMS
        for suffix, unit in _UNITS.items()
    },
    "seconds": 1.0,
    "milliseconds": 1e-3,
}


def check_order(table: Table) -> None:
    """Refuse a counter that does not count up by one. A row whose number is blank keeps its place."""
    for column in COUNTERS:
        cells = [(line, re.sub(r"[.,]0+$", "", key(row.get(column)))) for line, row in table.rows]
        numbered = [(place, line, int(cell)) for place, (line, cell) in enumerate(cells) if _is_count(cell)]
        if numbered and len(numbered) == len(cells) - 1 and numbered[0][0] == 1:
            raise table.fault(cells[0][0], f"it has no {column} number, like a row of units. Remove it, or number it.")
        for (before, _, earlier), (place, line, number) in pairwise(numbered):
            if number != (expected := earlier + place - before):
                raise table.fault(
                    line, f"{column} is {number} where {expected} should follow {earlier}. Sort or fill the rows."
                )


def frame_numbers(table: Table) -> np.ndarray | None:
    """The column `frame`, if it gives each row a higher number than the one before."""
    cells = [re.sub(r"[.,]0+$", "", key(row.get("frame"))) for _, row in table.rows]
    numbers = np.array([int(cell) for cell in cells if _is_count(cell)], float)
    return numbers if len(numbers) == len(cells) > 1 and (np.diff(numbers) > 0).all() else None


def _is_count(cell: str) -> bool:
    return cell.isdecimal() and len(cell) < 20


def _on_a_clock(cell: Any) -> float | None:
    """The seconds of `00:01:02.5`, as pandas also writes a duration, or of an ISO date with its time."""
    text = str(cell).strip()
    if found := re.fullmatch(r"(?:(\d+) days? )?(?:(\d+):)?(\d+):(\d+(?:[.,]\d+)?)", text):
        parts = (float(part.replace(",", ".")) for part in found.groups("0"))
        return sum(part * seconds for part, seconds in zip(parts, (86400, 3600, 60, 1), strict=True))
    try:
        moment = datetime.fromisoformat(text) if ":" in text else None
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else None


def time_column(table: Table, actions: Collection[str]) -> str | None:
    columns = set(table.columns())
    return next((name for name in TIMES if name in columns and name not in actions), None)


def row_times(table: Table, column: str, seconds: float) -> np.ndarray:
    """When each row begins, in seconds on the log's own clock. The log lasts very roughly so many `seconds`."""
    unit, values = TIMES[column], []
    for line, cells in table.rows:
        if (value := _on_a_clock(cells.get(column))) is not None:
            unit = 1.0
        values.append(table.number(line, column, cells.get(column, "")) if value is None else value)
    times = np.array(values)
    return times * (unit or likely_unit(times, seconds))


def likely_unit(times: np.ndarray, seconds: float) -> float:
    """The unit that brings their span nearest to `seconds`. At a thousand times apart, it is no close call."""
    span = float(np.ptp(times)) or seconds
    return min(_UNITS.values(), key=lambda each: abs(math.log(span * each / seconds)))


def require_rising(table: Table, column: str, times: np.ndarray) -> None:
    if (back := np.flatnonzero(np.diff(times) < 0)).size:
        raise table.fault(table.rows[back[0] + 1][0], f"{column} goes back. Sort the rows, or set align=rows.")
