"""The logs of VPT's contractor recordings of Minecraft (Baker et al.), as the 25 actions of the `vpt` space.

Line i is the action taken at frame i, whatever its clocks say. Idle steps are kept, as a world model needs them.
"""

from collections.abc import Collection
from typing import Any

from stabletrain.data.importing.tables import Table

DEGREES_PER_PIXEL = 0.15
CAMERA = {"camera_pitch": "dy", "camera_yaw": "dx"}
_BUTTONS = ("attack", "use", "pick_item")
_KEYS = {
    "w": "forward",
    "s": "back",
    "a": "left",
    "d": "right",
    "space": "jump",
    "left.shift": "sneak",
    "left.control": "sprint",
    "e": "inventory",
    "q": "drop",
    "f": "swap_hands",
    "escape": "escape",
    **{str(slot): f"hotbar_{slot}" for slot in range(1, 10)},
}
_PLACE = ("xpos", "ypos", "zpos", "yaw", "pitch")
_NAMES = {*CAMERA, *_BUTTONS, *_KEYS.values()}


def is_vpt(table: Table, names: Collection[str]) -> bool:
    """Whether this is such a log, and `names` are those of the `vpt` space, in any order and with any steps."""
    return set(names) == _NAMES and any(isinstance(cells.get("keyboard"), dict) for _, cells in table.rows)


def _field(table: Table, line: int, cells: dict[str, Any], part: str, name: str, kind: Any) -> Any:
    value = cells[part].get(name) if isinstance(cells.get(part), dict) else None
    if not isinstance(value, kind):
        raise table.fault(line, f"it lacks VPT's {part}.{name}. Download it again.")
    return value


def _pose(table: Table, line: int, cells: dict[str, Any]) -> dict[str, float]:
    """On LoopNav's axes. Minecraft's y is up, and its yaw grows to the right from the z axis."""
    x, y, z, yaw, pitch = (table.number(line, name, cells.get(name)) for name in _PLACE)
    return {"x": -z, "y": -x, "z": y, "yaw": (360 - yaw) % 360 - 180, "pitch": pitch}


def translated(table: Table) -> Table:
    """A table with a column for each action, and with poses if the log has them."""
    result, stuck, slot, in_menus = Table(table.path, [], is_vpt=True), False, None, 0
    has_poses = any("xpos" in cells for _, cells in table.rows)
    for line, cells in table.rows:
        if cells.get("keyboard") is None or cells.get("mouse") is None:
            result.nulls.append(len(result.rows))
            result.rows.append((line, dict.fromkeys(_NAMES, 0)))
            slot = None
            continue
        keys = _field(table, line, cells, "keyboard", "keys", list)
        buttons = _field(table, line, cells, "mouse", "buttons", list)
        # A recording that begins with a click shows attack as held, until it is next pressed.
        new = cells["mouse"].get("newButtons") or []
        stuck = (
            (stuck and not (isinstance(new, list) and 0 in new)) if len(result.rows) > len(result.nulls) else new == [0]
        )
        row: dict[str, Any] = {name: f"key.keyboard.{key}" in keys for key, name in _KEYS.items()}
        row |= {name: number in buttons and not (stuck and number == 0) for number, name in enumerate(_BUTTONS)}
        if (chosen := cells.get("hotbar", slot)) != slot:  # the wheel is not logged, only the slot that it reaches
            if not isinstance(chosen, int) or chosen not in range(9):
                raise table.fault(line, f"hotbar is {chosen}, and slots run from 0 to 8. Download it again.")
            row[f"hotbar_{chosen + 1}"] |= slot is not None
            slot = chosen
        in_menu = bool(cells.get("isguiopen"))
        for name, axis in CAMERA.items():
            row[name] = 0 if in_menu else DEGREES_PER_PIXEL * _field(table, line, cells, "mouse", axis, int | float)
        in_menus += in_menu
        result.rows.append((line, row | (_pose(table, line, cells) if has_poses else {})))
    if result.nulls:
        more = f", as are {len(result.nulls) - 1} more" * (len(result.nulls) > 1)
        line = table.rows[result.nulls[0]][0]
        result.notes.append(f"It has a gap, since row {line} of {table.path.name} is null{more}.")
    if in_menus:
        result.notes.append("While a menu is open the mouse moves a cursor, so the camera is stored as still.")
    return result
