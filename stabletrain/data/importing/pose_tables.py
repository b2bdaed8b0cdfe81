"""The poses in a user's table: positions with angles or with quaternions, or matrices."""

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from stabletrain.data.formats.file_lists import reading
from stabletrain.data.importing.camera_files import is_realestate, nerf_table, realestate_table
from stabletrain.data.importing.cells import flattened, unpacked
from stabletrain.data.importing.pose_conventions import quaternion_matrices
from stabletrain.data.importing.tables import SUFFIXES, Table, read_table
from stabletrain.data.importing.timestamps import COUNTERS, TIMES
from stabletrain.geometry.projection import RIGID
from stabletrain.utils.errors import UserError
from stabletrain.utils.inert_pickle import read_arrays

POSE = ("x", "y", "z", "yaw", "pitch")
NWM_FILE = "traj_data.pkl"
_QUATERNION = ("qx", "qy", "qz", "qw")
_PLACES = [[form.format(axis) for axis in "xyz"] for form in ("{}", "t{}", "p{}", "pos_{}", "position.{}")]
_COLUMNS = (*POSE, "roll", "pose", *_QUATERNION, *(name for names in _PLACES for name in names), *TIMES, *COUNTERS)
_LISTED = (5, 6, 7, 12, 16)  # how many numbers a pose may have
_WORDS = "poses?|traj|trajectory|trajectories|ground_?truth|odom|odometry|extrinsics?|transforms|cameras|c2w|w2c"
_SNIFFED = 8 << 20  # bytes; a larger file is judged by its name alone
_OTHER_TABLES = (".json", ".npz", ".pkl", ".pt", ".parquet", ".h5", ".hdf5", ".mat", ".xlsx", ".log", ".dat", ".bin")


def pose_columns(table: Table, actions: Collection[str] = ()) -> list[str]:
    """The columns that give poses, in our order. Without x, y, and a yaw or a quaternion, none do."""
    columns = {*table.columns()} - {*actions}
    if "pose" in columns and str(table.rows[0][1].get("pose")).endswith(("]", ")")):  # not a word like "crouching"
        return ["pose"]
    place = next((names for names in _PLACES if {*names[:2]} <= columns), None)
    if place and {*place, *_QUATERNION} <= columns:
        return [*place, *_QUATERNION]
    return [*place, "yaw", "pitch", *{"roll"} & columns] if place and "yaw" in columns else []


def _nwm_table(path: Path) -> Table:
    """NWM keeps a position on the ground and a yaw in radians for each picture, whose name is its number."""
    with reading(path, "is no trajectory of NWM's, with the arrays position and yaw"):
        position, yaw = read_arrays(path, "position", "yaw")
        places = zip(position.reshape(len(position), -1), np.degrees(yaw.flatten()), strict=True)
        rows = [{"x": x, "y": y, "z": 0, "yaw": angle, "pitch": 0} for (x, y, *_), angle in places]
    return Table(path, [(number + 1, row | {"frame": number}) for number, row in enumerate(rows)])


def read_poses(path: Path, frames: int | None = None) -> Table:
    """Rows of bare numbers may begin with a timestamp, as TUM's do."""
    if path.name == NWM_FILE:
        return _nwm_table(path)
    if path.suffix.lower() == ".json":
        return nerf_table(path)
    if is_realestate(path):
        return realestate_table(path)
    if path.suffix.lower() in _OTHER_TABLES:
        raise UserError(f"{path} is of no kind that poses are read from. Save them as CSV, JSON Lines or .npy.")
    table = read_table(path, _COLUMNS, "pose", frames, bare=True)
    for _, cells in table.rows:
        cells |= flattened({name: cell for name, cell in cells.items() if isinstance(cell, dict)})
        if isinstance(numbers := cells.get("pose"), list) and len(cells) == 1 and len(numbers) in (8, 13, 17):
            cells["timestamp"], cells["pose"] = numbers[0], numbers[1:]
    return table


def holds_poses(path: Path) -> bool:
    """By its name, its folder's name or its content."""
    suffix = path.suffix.lower()
    if suffix not in (*SUFFIXES, *_OTHER_TABLES):
        return suffix in (".tum", ".kitti")
    if re.search(f"(?<![a-z])({_WORDS})(?![a-z])", path.stem.lower()) or path.parent.name.lower() in ("pose", "poses"):
        return True
    if path.stat().st_size > _SNIFFED:
        return False
    if suffix == ".json":
        return bool(re.search(rb'"(yaw|qw|poses?|transform_matrix)"', path.read_bytes()))
    with suppress(UserError):
        return poses_in(read_poses(path)).size > 0
    return False


def _listed(cell: Any) -> Any:
    """A matrix's rows are joined."""
    if isinstance(cell, str) and re.match(r"[^\[]*\[\s*\[", cell):
        cell = re.sub(r"\]\s*,?\s*\[", " ", cell)
    values = unpacked(cell)
    nested = isinstance(values, list) and all(isinstance(row, list) for row in values)
    return [value for row in values for value in row] if nested else values


def _numbers(table: Table, names: list[str], level: list[str]) -> np.ndarray:
    poses: list[list[float]] = []
    for line, cells in table.rows:
        try:
            each = [0 if name in level else cells[name] for name in names if name in level or name in cells]
            values = _listed(cells.get("pose")) if names == ["pose"] else each
        except ValueError as error:
            raise table.fault(line, f"pose cannot be read: {error}. Write it out in full.") from error
        counts = [len(poses[0])] if poses else _LISTED if names == ["pose"] else [len(names)]
        if not (names and isinstance(values, list) and len(values) in counts):
            forms = f"{', '.join(POSE)} and perhaps roll; x, y, z, {', '.join(_QUATERNION)}; or a 4×4 matrix"
            raise table.fault(line, f"a pose is {forms}. Give all of it, in the same way in every row.")
        poses.append([table.number(line, names[n % len(names)], value) for n, value in enumerate(values)])
    if level:
        table.notes.append(f"The poses have no {' and no '.join(level)}, which is taken to be 0.")
    return np.array(poses).reshape(len(poses), -1 if poses else 5)


def poses_in(table: Table, actions: Collection[str] = ()) -> np.ndarray:
    """Raw poses, as `pose_conventions` takes them. A missing z or pitch is 0, which the table's notes then say."""
    names = pose_columns(table, actions)
    if "roll" in names and all(cells.get("roll") in (None, "") for _, cells in table.rows):
        names.remove("roll")
    raw = _numbers(table, names, [name for name in names if name in actions or name not in table.columns()])
    if raw.shape[1] < 7:
        return raw
    if raw.shape[1] == 7:
        errors, form = np.abs(np.linalg.norm(raw[:, 3:], axis=1) - 1), "a position and a quaternion of length 1"
    else:
        raw = np.hstack([raw, np.tile([0, 0, 0, 1], (len(raw), 1))])[:, :16].reshape(-1, 4, 4)
        turns = np.abs(raw[:, :3, :3].mT @ raw[:, :3, :3] - np.eye(3)).max(axis=(1, 2)) / 2
        errors = np.maximum(turns, np.abs(raw[:, 3] - [0, 0, 0, 1]).max(axis=1))
        form = "a rotation beside a position, above the row 0 0 0 1. It may be transposed or scaled"
    if (wrong := np.flatnonzero(errors > RIGID)).size:
        raise table.fault(table.rows[wrong[0]][0], f"a pose must be {form}. Correct it.")
    return quaternion_matrices(raw) if "qw" in names else raw
