"""LeRobot's data sets. Version 2 has files for each episode, and version 3 keeps many episodes in each file.

A row holds what was seen at its timestamp, and the action that was then taken.
"""

import io
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stabletrain.config.actions import ActionSpace
from stabletrain.config.data import DataSettings
from stabletrain.data.formats.arrow_files import as_rows, read_columns
from stabletrain.data.formats.file_lists import DAMAGED, found_within, only_one, reading, stamp
from stabletrain.data.formats.fitting import as_given, chosen_camera, in_steps, stretched, usual_steps
from stabletrain.data.importing.videos import decode_picture, frames_at
from stabletrain.data.store import Episode, Preview, Source, split_facts
from stabletrain.utils.errors import UserError
from stabletrain.utils.files import read_json

INFO = "meta/info.json"
NEAR = 0.25  # of the time between two frames
Entry = dict[str, Any]
"""An episode's row in the data set's list of them."""


@dataclass
class Reader:
    root: Path
    info: dict[str, Any]
    camera: str

    @property
    def is_video(self) -> bool:
        return self.info["features"][self.camera]["dtype"] == "video"

    @property
    def action_keys(self) -> list[str]:
        features = self.info["features"]
        whole = [key for key in ("action", "actions") if key in features]
        if keys := whole[:1] or [key for key in features if key.startswith("action.")]:
            return keys
        raise UserError(f"{self.root / INFO} lists no feature called action. Give a data set with actions.")

    def entries(self) -> list[Entry]:
        if self.info["codebase_version"].startswith("v2."):
            with reading(path := self.root / "meta/episodes.jsonl", DAMAGED):
                entries = [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
        else:
            places = [f"videos/{self.camera}/{key}" for key in ("chunk_index", "file_index", "from_timestamp")]
            columns = ["episode_index", "length", "data/chunk_index", "data/file_index", *places * self.is_video]
            files = found_within(self.root / "meta/episodes", "*.parquet", 1)
            entries = [entry for file in files for entry in read_columns(file, columns).to_pylist()]
        by_number = {entry["episode_index"]: entry for entry in entries}
        if not len(entries) == len(by_number) == int(self.info["total_episodes"]) > 0:
            raise UserError(
                f"{self.root / INFO} counts {self.info['total_episodes']} episodes, and the list beside it has "
                f"{len(entries)} rows for {len(by_number)}. Download it again, or finish recording it."
            )
        return [by_number[number] for number in sorted(by_number)]

    def files(self, entry: Entry) -> list[Path]:
        """The table, and then the video if there is one."""
        number, files = entry["episode_index"], []
        fields = {"episode_index": number, "episode_chunk": number // self.info["chunks_size"]}
        for key, prefix in [("data_path", "data"), *[("video_path", f"videos/{self.camera}")] * self.is_video]:
            own = {name: entry.get(f"{prefix}/{name}") for name in ("chunk_index", "file_index")}
            inner = Path(self.info[key].format(**fields, **own, video_key=self.camera))
            if inner.is_absolute() or ".." in inner.parts:
                raise UserError(f"{self.root / INFO}: {key} leads out of the data set, to {inner}. Correct it.")
            files.append(self.root / inner)
        return files

    def _rows(self, entry: Entry, *columns: str) -> Any:
        path, number = self.files(entry)[0], entry["episode_index"]
        rows = read_columns(path, ["timestamp", *columns], episode_index=number)
        if len(rows) != entry["length"]:
            raise UserError(f"{path} has {len(rows)} rows of episode {number}, not {entry['length']}. Copy it again.")
        return rows

    def values(self, entry: Entry) -> np.ndarray:
        """(T,A): the actions as they were recorded."""
        rows = self._rows(entry, *self.action_keys)
        with reading(self.files(entry)[0], f"does not hold the actions that {INFO} describes"):
            shapes = {key: (len(rows), math.prod(self.info["features"][key]["shape"])) for key in self.action_keys}
            return np.hstack([as_rows(rows[key]).reshape(shape) for key, shape in shapes.items()]).astype(float)

    def space(self, entries: list[Entry], given: str | None) -> ActionSpace | None:
        """None for ids, whose number and meaning the data does not give. Nothing says which values undo others."""
        features = [self.info["features"][key] for key in self.action_keys]
        size = sum(math.prod(feature["shape"]) for feature in features)
        if size == 1 and "int" in features[0]["dtype"]:
            return None
        listed = [feature.get("names") or [] for feature in features]
        groups = [group for own in listed for group in (own.values() if isinstance(own, dict) else [own])]
        names = [str(name) for group in groups for name in np.ravel(group)]
        is_named = len(set(names)) == len(names) == size
        names = names if is_named else [f"a{index}" for index in range(size)]
        steps = dict(zip(names, usual_steps(entries, self.values, size), strict=True))
        return as_given(ActionSpace(name="lerobot", kind="multi_hot", names=names, amounts=steps), given, not is_named)

    def frames(self, entry: Entry) -> Iterator[np.ndarray]:
        table, *video = self.files(entry)
        rows, period = self._rows(entry, *[self.camera] * (not video)), 1 / self.info["fps"]
        times = as_rows(rows["timestamp"])[:, 0].astype(float)
        if (uneven := np.flatnonzero(~(np.abs(np.diff(times) - period) < period / 2))).size:
            raise UserError(
                f"{table}: in episode {entry['episode_index']}, {times[uneven[0] + 1]:g} s follows "
                f"{times[uneven[0]]:g} s, at {self.info['fps']} frames a second. Mend it, or set data.skip_bad=true."
            )
        if video:
            return frames_at(video[0], times + entry.get(f"videos/{self.camera}/from_timestamp", 0), NEAR * period)
        return (decode_picture(io.BytesIO(cell["bytes"]), table) for cell in rows[self.camera].to_pylist())

    def read(self, entry: Entry, facts: dict[str, Any], space: ActionSpace | None, size: Sequence[int]) -> Episode:
        with reading(self.files(entry)[0]):
            values = self.values(entry)[:-1]
            actions = in_steps(values, space) if space else values[:, 0]
            return Episode(frames=stretched(self.frames(entry), size), actions=actions, **facts)


def _source(root: Path, info: dict[str, Any], frame_size: Sequence[int], settings: DataSettings) -> Source:
    cameras = [key for key, feature in info["features"].items() if feature["dtype"] in ("video", "image")]
    reader = Reader(root, info, chosen_camera(cameras, settings.camera, root))
    entries, readers, previews, files = reader.entries(), {}, {}, set[Path]()
    space = reader.space(entries, settings.actions)
    held = {
        number: "test" if name.startswith("test") else "validation"
        for name, span in (info.get("splits") or {}).items()
        if name.startswith(("test", "val"))
        for number in range(max(entry["episode_index"] for entry in entries) + 1)[slice(*map(int, span.split(":")))]
    }
    for entry in entries:
        number, own = entry["episode_index"], [*filter(Path.is_file, reader.files(entry))]
        facts = {"name": f"episode_{number:06d}", **split_facts(held.get(number, "train") if held else None)}
        key = stamp(root / INFO, *own, member=json.dumps(entry, sort_keys=True))
        readers[key] = partial(reader.read, entry, facts, space, frame_size)
        previews[key] = Preview(facts, partial(int, int(entry["length"])))
        files.update(own)
    details = {"action_space": space.declaration()} if space else {}
    identity, size = [str(root), list(frame_size), reader.camera, details], sum(file.stat().st_size for file in files)
    return Source("lerobot", identity, readers, details, previews=previews, compressed=reader.is_video, file_bytes=size)


def find(path: Path, frame_size: Sequence[int], settings: DataSettings) -> Source | None:
    if not (file := only_one(path, INFO, 2, "LeRobot")):
        return None
    with reading(file.parent, "does not describe its data set as LeRobot does", "Download it again"):
        if not (version := (info := read_json(file))["codebase_version"]).startswith(("v2.", "v3.")):
            raise UserError(f"{file} is of LeRobot's {version}, and only v2 and v3 are read. Convert it with LeRobot.")
        return _source(file.parents[1], info, frame_size, settings)
