"""The outcome of scoring one model, and its two files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from stabletrain.errors import UserError
from stabletrain.files import check_format, read_json, replacing, write_json

FORMAT = 1
SCORES = "scores.json"
VIDEOS = "loops.npz"
FIRST_LOOPS = 4  # kept as videos for every model, so that they can play side by side
WORST_LOOPS = 4


@dataclass
class Result:
    record: dict[str, Any]
    """The content of scores.json."""
    videos: dict[int, np.ndarray]
    """By loop number: (2N+1,3,H,W) uint8, from the real frame a on. The first loops and the worst."""

    @property
    def scores(self) -> dict[str, dict[str, Any]]:
        return self.record["scores"]

    @property
    def ws_names(self) -> list[str]:
        """The first is the headline."""
        return [name for name in self.scores if name.startswith("ws_")]

    @property
    def length(self) -> int:
        return self.record["protocol"]["lengths"][0]

    def values(self, name: str) -> list[float | None]:
        """One per loop, at the headline length."""
        return [loop["values"][str(self.length)][name] for loop in self.record["loops"]]

    def save(self, folder: Path) -> None:
        """scores.json goes last, so a folder that has it is whole."""
        arrays: dict[str, Any] = {str(number): video for number, video in self.videos.items()}
        with replacing(folder / VIDEOS) as partial, partial.open("wb") as file:
            np.savez_compressed(file, **arrays)
        write_json(folder / SCORES, self.record)

    @classmethod
    def read(cls, folder: Path) -> "Result":
        if not (folder / SCORES).is_file():
            raise UserError(f"{folder} has no {SCORES}. Finish that run, or score it with `stabletrain evaluate`.")
        record = read_json(folder / SCORES)
        check_format(folder / SCORES, record.get("format"), FORMAT)
        if not (folder / VIDEOS).is_file():  # scores.json alone is enough for tables
            return cls(record, {})
        with np.load(folder / VIDEOS, allow_pickle=False) as arrays:
            return cls(record, {int(number): arrays[number] for number in arrays})
