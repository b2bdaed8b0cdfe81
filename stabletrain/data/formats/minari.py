"""Minari's data sets, stored as HDF5, Arrow or Parquet. An episode has one observation more than it has actions.

Minari's own loader is not used, since it may import and make the environment that a file names.
"""

import io
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from stabletrain.config.actions import ActionSpace
from stabletrain.config.data import DataSettings
from stabletrain.data.formats.arrow_files import as_rows, read_columns
from stabletrain.data.formats.file_lists import DAMAGED, found_within, natural, only_one, reading, stamp
from stabletrain.data.formats.fitting import as_given, chosen_camera, in_steps, stretched, usual_steps
from stabletrain.data.importing.videos import decode_picture
from stabletrain.data.store import Episode, Preview, Source
from stabletrain.utils.errors import UserError
from stabletrain.utils.files import read_json

METADATA, HDF5 = "metadata.json", "main_data.hdf5"
SMALLEST = 32  # pixels a side. Smaller grids, such as MiniGrid's, hold symbols
Space = dict[str, Any]
Keys = tuple[str | int, ...]
"""The way to a space through Dicts and Tuples."""


def _leaves(space: Space, keys: Keys = ()) -> Iterator[tuple[Keys, Space]]:
    if (parts := space.get("subspaces")) is None:
        yield keys, space
    else:
        for key, part in parts.items() if isinstance(parts, dict) else enumerate(parts):
            yield from _leaves(part, (*keys, key))


def _is_picture(space: Space) -> bool:
    sides = [side for side in space.get("shape", ()) if side not in (1, 3)]
    is_bytes = space["type"] == "Box" and space["dtype"] == "uint8"
    return is_bytes and len(sides) == 2 and len(space["shape"]) <= 3 and min(sides) >= SMALLEST


def _frame(cell: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """(3,H,W), from pixels that may be grey, and have their channels first or last."""
    pixels = np.atleast_3d(cell.reshape(shape))
    planes = pixels if len(pixels) <= 3 else pixels.transpose(2, 0, 1)
    return np.broadcast_to(planes, (3, *planes.shape[1:]))


def _choices(space: Space) -> list[range]:
    """What each value of a Discrete or MultiDiscrete space may be. Other spaces have none."""
    counts = np.ravel(space.get("nvec", space["n"] if space["type"] == "Discrete" else []))
    starts = np.broadcast_to(np.ravel(space.get("start", 0)), counts.shape)
    return [range(start, start + count) for start, count in zip(starts, counts, strict=True)]


@dataclass
class Reader:
    files: dict[str, list[Path]]
    """By the name of an episode."""
    actions: list[tuple[Keys, Space]]
    camera: tuple[Keys, Space]

    def _cells(self, name: str, column: str, keys: Keys) -> Iterator[np.ndarray | bytes]:
        """One for each step. Bytes are a JPEG."""
        if (path := self.files[name][0]).name == HDF5:
            with h5py.File(path, "r", locking=False) as file:
                rows = file["/".join([name, column, *(f"_index_{k}" if isinstance(k, int) else k for k in keys)])]
                is_jpeg = column == "observations" and rows.ndim < 3
                yield from (row.tobytes() if is_jpeg else row for row in rows[()])
            return
        chunks = (chunk for path in self.files[name] for chunk in read_columns(path, [column])[column].chunks)
        parts = (reduce(lambda part, key: part.field(str(key)), keys, chunk) for chunk in chunks)
        cells = [cell for part in parts for cell in (part.to_pylist() if part.type == "binary" else as_rows(part))]
        yield from cells if column == "observations" else cells[:-1]  # the last row's action is padding

    def values(self, name: str) -> np.ndarray:
        """(T-1,A), with a one for each choice that was made."""
        columns = []
        with reading(self.files[name][0], DAMAGED):
            for keys, space in self.actions:
                rows = np.array([np.ravel(cell) for cell in self._cells(name, "actions", keys)], float)
                if not (choices := _choices(space)):
                    columns.append(rows.reshape(len(rows), int(np.prod(space["shape" if "shape" in space else "n"]))))
                for column, own in zip(rows.T, choices, strict=True) if choices else ():
                    if not np.isin(column, own).all():
                        raise UserError(f"{name} in {self.files[name][0]} has actions outside their space. Mend it.")
                    columns.append(column[:, None] == own)
            return np.hstack(columns)

    def space(self, given: str | None) -> ActionSpace:
        """Named as `stabletrain record` names them. A Box's step is its bound, if it has one."""
        if [space["type"] for _, space in self.actions] == ["Discrete"]:
            ids = list(map(str, _choices(self.actions[0][1])[0]))
            return as_given(ActionSpace(name="minari", kind="discrete", names=ids), given, may_rename=True)
        names, groups, bounds = list[str](), [], dict[str, float]()
        for keys, space in self.actions:
            prefix = "".join(f"{key}." for key in keys)
            if choices := _choices(space):
                groups += [[f"{prefix}{part}_{value}" for value in own] for part, own in enumerate(choices)]
                names += [name for group in groups[-len(choices) :] for name in group]
            elif space["type"] == "MultiBinary":
                names += [f"{prefix}a{index}" for index in range(np.prod(space["n"]))]
            elif space["type"] == "Box":
                largest = np.maximum(np.abs(space["low"]), np.abs(space["high"])).ravel()
                bounds |= (own := {f"{prefix}a{index}": float(f"{bound:.6g}") for index, bound in enumerate(largest)})
                names += own
            else:
                raise UserError(f"Minari's actions of the type {space['type']} are no numbers. Give other data.")
        if open_ended := [name for name, bound in bounds.items() if not 0 < bound < 1e30]:
            usual = usual_steps(list(self.files), self.values, len(names))
            bounds |= {name: usual[names.index(name)] for name in open_ended}
        whole = ActionSpace(name="minari", kind="multi_hot", names=names, exclusive=groups, amounts=bounds)
        return as_given(whole, given, may_rename=True)

    def read(self, name: str, space: ActionSpace, size: Sequence[int]) -> Episode:
        (keys, camera), path, values = self.camera, self.files[name][0], self.values(name)
        with reading(path, DAMAGED):
            frames = (
                decode_picture(io.BytesIO(cell), path) if isinstance(cell, bytes) else _frame(cell, camera["shape"])
                for cell in self._cells(name, "observations", keys)
            )
            actions = values.argmax(axis=1) if space.kind == "discrete" else in_steps(values, space)
            return Episode(name, stretched(frames, size), actions)

    def length(self, name: str) -> int:
        return len(self.values(name)) + 1


def _contents(folder: Path) -> tuple[dict[str, Any], dict[str, list[Path]]]:
    """The metadata, which lay in the HDF5 file before Minari 0.5, and each episode's files."""
    metadata, files = {}, dict[str, list[Path]]()
    if (path := folder / HDF5).is_file():
        with reading(path, DAMAGED), h5py.File(path, "r", locking=False) as file:
            metadata, files = dict(file.attrs), {name: [path] for name in sorted(file, key=natural)}
    for path in sorted(found_within(folder, "*/part-*", 0), key=natural):
        files.setdefault(f"episode_{path.parent.name}", []).append(path)
    return read_json(folder / METADATA) if (folder / METADATA).is_file() else metadata, files


def _folder(path: Path) -> Path | None:
    """The one called `data`. Other data may have a file of the metadata's name too."""
    inner = only_one(path, f"data/{METADATA}", 3, "Minari") or only_one(path, f"data/{HDF5}", 3, "Minari")
    folder = inner.parent if inner else path.parent if path.name == HDF5 else path
    return folder if (folder / HDF5).is_file() or any(folder.glob("0/part-0.*")) else None


def find(path: Path, frame_size: Sequence[int], settings: DataSettings) -> Source | None:
    if not (folder := _folder(path)):
        return None
    with reading(folder / METADATA, "does not describe its data set as Minari does", "Download it again"):
        metadata, files = _contents(folder)
        if not len(files) == int(metadata["total_episodes"]) > 0:
            raise UserError(f"{folder} holds {len(files)} of its {metadata['total_episodes']} episodes. Copy it again.")
        seen, taken = (list(_leaves(json.loads(metadata[f"{kind}_space"]))) for kind in ("observation", "action"))
        cameras = {".".join(map(str, keys)) or "observation": (keys, own) for keys, own in seen if _is_picture(own)}
        reader = Reader(files, taken, cameras[camera := chosen_camera(list(cameras), settings.camera, folder)])
        space = reader.space(settings.actions)
    names = {stamp(*own, member=name): name for name, own in files.items()}
    readers = {key: partial(reader.read, name, space, frame_size) for key, name in names.items()}
    previews = {key: Preview({"name": n, "held_out": None}, partial(reader.length, n)) for key, n in names.items()}
    details = {"action_space": space.declaration()}
    return Source("minari", [str(folder), list(frame_size), camera, details], readers, details, previews=previews)
