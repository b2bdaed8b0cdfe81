"""The outcome of scoring one model, and its two files."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np

from stabletrain.evaluation.measures.checks import not_made
from stabletrain.evaluation.record import Flag, Lineage, Milestone, Record, Scores
from stabletrain.evaluation.upgrade import upgrade_scores
from stabletrain.storage.outputs import publish_text, publishing
from stabletrain.utils.errors import UserError
from stabletrain.utils.files import check_format, json_text, read_json
from stabletrain.utils.local_paths import without_folders

FORMAT = 1
SCORES = "scores.json"
VIDEOS = "loops.npz"
LONG_RUNS, RECORDED, PREVIEW = "long runs", "recorded ", "preview "  # keys in it, beside the loops' numbers
FIRST_LOOPS = 4  # kept as videos for every model, so that they can play side by side
WORST_LOOPS = 4
MOVES_AT_ALL = "whether the picture moves at all"
HEAT_MAP = {"title", "text", "rows", "columns", "x_label", "y_label", "values"}  # the keys of such a finding
Part = Literal["discrepancy", "dynamics", "overlap"]
PARTS: tuple[Part, ...] = ("discrepancy", "dynamics", "overlap")  # of a WS score; only MEt3R has an overlap


@dataclass
class Result:
    """The scoring of one model. Read `flags` before you quote any of `scores`."""

    record: Record
    """The content of scores.json. Change it through the methods below."""
    videos: dict[int, np.ndarray]
    """By loop number: (T,3,H,W) uint8, from the real frame a on. The first loops and the worst."""
    long_runs: np.ndarray | None = None
    """(runs,T,3,H,W) uint8: the real frame of a replay's first long runs, then their frames at `drift.steps`."""
    recorded: dict[int, np.ndarray] = field(default_factory=dict)
    """For a replay, the true counterpart of each of `videos`."""
    loopnav: dict[str, Any] | None = None
    """The content of loopnav.json, if that benchmark was scored too."""
    previews: dict[int, np.ndarray] = field(default_factory=dict)
    """The loops that are not among `videos`, as `previews.to_preview` packs them."""

    @property
    def scores(self) -> Scores:
        """By name, such as `ws_lpips`. Each has a `mean`, its 95% interval `ci95`, and the number `n` of loops."""
        return self.record["scores"]

    @property
    def ws_names(self) -> list[str]:
        """The first is the headline."""
        return [name for name in self.scores if name.startswith("ws_")]

    @property
    def kind(self) -> str:
        """`ws` for loops, `replay` or `revisit`. The names of the headline scores begin with it."""
        return next((kind for kind in ("replay", "revisit") if kind in self.record["protocol"]), "ws")

    @property
    def is_replay(self) -> bool:
        """Whether it scores recorded play, and not loops. A revisit does."""
        return self.kind != "ws"

    @property
    def headlines(self) -> list[str]:
        """A score for each distance: WS, or the error on recorded play. The first picks the best checkpoint."""
        return [name for name in self.scores if name.startswith(f"{self.kind}_")]

    @property
    def per_loop(self) -> list[str]:
        """The scores that have a value for each loop. The others compare distributions."""
        return [name for name in self.scores if name not in ("fvd", "kid")]

    @property
    def length(self) -> int:
        return self.record["protocol"]["lengths"][0]

    @property
    def turn(self) -> int:
        """Which frame of each video is b."""
        return self.record["loop"]["out"] if "loop" in self.record else self.length

    @property
    def flags(self) -> list[Flag]:
        """The checks that failed, each with `name`, `length` and `reason`."""
        return self.record.get("flags", [])

    @property
    def is_checked(self) -> bool:
        """False for scores from before there were checks, and where a still picture would have passed them."""
        return "flags" in self.record and MOVES_AT_ALL not in self.checks_not_made

    @property
    def checks_not_made(self) -> list[str]:
        """What could not be checked in these videos, so that no flag says nothing about it."""
        every = [*self.record.get("checks", {}).values(), self.drift_checks]
        return list(dict.fromkeys(check for measures in every for check in not_made(measures)))

    @property
    def paths(self) -> Scores:
        """Errors along the way back, and against true frames, at the headline length."""
        return self.record.get("paths", {}).get(str(self.length), {})

    @property
    def references(self) -> dict[str, "Result"]:
        """The simulator, unrelated frames and a pasted first frame, on the same loops."""
        shared = {"protocol": self.record["protocol"]}
        return {
            name: Result(cast(Record, {**row, **shared}), {}) for name, row in self.record.get("references", {}).items()
        }

    @property
    def episodes(self) -> list[str]:
        """The episode that each loop starts in."""
        return [loop["episode"] for loop in self.record["loops"]]

    @property
    def recordings(self) -> list[str]:
        """The recording that each loop starts in. Intervals count each recording once."""
        return [loop.get("recording", loop["episode"]) for loop in self.record["loops"]]

    @property
    def drift_checks(self) -> Scores:
        """What the checks measured in a replay's long runs."""
        return self.record["drift"]["checks"] if "drift" in self.record else {}

    @property
    def notes(self) -> list[str]:
        """What a reader of the scores should know."""
        return self.record["notes"]

    def add_notes(self, *notes: str) -> None:
        self.record["notes"] = [*self.notes, *notes]

    def add_flag(self, name: str, reason: str, length: int | None = None) -> None:
        """Record a failed check, by default at the headline length."""
        self.record["flags"] = [*self.flags, {"name": name, "length": length or self.length, "reason": reason}]

    @property
    def heat_maps(self) -> dict[str, dict[str, Any]]:
        """The findings that reports draw, by their keys."""
        return {
            key: found for key, found in self.record.items() if isinstance(found, dict) and found.keys() >= HEAT_MAP
        }

    def add_findings(self, findings: Mapping[str, Any]) -> None:
        """What a method has learned, as JSON values under keys of its own."""
        if taken := sorted(findings.keys() & Record.__annotations__.keys()):
            raise UserError(f"A method's findings would replace {taken[0]} in {SCORES}. Give them another key.")
        self.record.update(cast(Record, findings))
        for key, found in self.heat_maps.items():
            rows, columns = len(found["rows"]), len(found["columns"])
            if not rows * columns or np.array(found["values"], dtype=object).shape != (rows, columns):
                raise UserError(
                    f"The finding {key} names {rows} rows and {columns} columns. Give a list of values for each row, "
                    "with one for each column, or leave an empty finding out."
                )

    def set_source(self, settings: str, lineage: Lineage | None, sha256: str | None = None) -> None:
        """Where a saved model's settings came from, the training run behind its weights, and its file's hash."""
        self.record["model"] |= {"settings": settings, "checkpoint_sha256": sha256}
        if lineage:
            self.record["lineage"] = lineage

    def set_step(self, step: int) -> None:
        """The training step at which the model was scored."""
        self.record["step"] = step

    def set_milestone(self, kind: Literal["before", "best"], step: int, other: "Result") -> None:
        """Keep the scores of the run's first or best model beside these."""
        self.record[kind] = Milestone(step=step, scores=other.scores, flags=other.record.get("flags"))

    def set_validation(self, row: Mapping[str, Any]) -> None:
        """`row` is what `numbers` gave for the same weights on the validation episodes."""
        names = [key.removeprefix("flag_") for key in row if key.startswith("flag_")]
        self.record["validation_flags"] = names or ["unnamed"] * bool(row.get("flagged"))

    def set_training_seconds(self, seconds: float) -> None:
        self.record["cost"]["training_seconds"] = seconds

    def values(self, name: str, length: int | None = None) -> list[float | None]:
        """The score `name` of each loop, or None where it is undefined. `length` is by default the first scored."""
        return [loop["values"][str(length or self.length)][name] for loop in self.record["loops"]]

    def numbers(self) -> dict[str, float | None]:
        """Everything as flat numbers, for a logger."""
        numbers: dict[str, float | None] = {"flagged": float(bool(self.flags))}
        numbers |= {f"flag_{flag['name']}": 1.0 for flag in self.flags}
        for length, scores in self.record["by_length"].items():
            suffix = "" if int(length) == self.length else f"_n{length}"
            for name, score in scores.items():
                low, high = score["ci95"] or (None, None)
                name += suffix
                numbers |= {name: score["mean"], f"{name}_low": low, f"{name}_high": high}
                if "dynamics" in score:
                    numbers[f"{name}_undefined"] = score["undefined"]
                numbers |= {f"{name}_{part}": score[part]["mean"] for part in PARTS if part in score}
                if "real_against_real" in score:
                    numbers[f"{name}_real_against_real"] = score["real_against_real"]
            for prefix, group in (("", self.record.get("paths", {})), ("check_", self.record.get("checks", {}))):
                measures = group.get(length, {})
                numbers |= {f"{prefix}{name}{suffix}": measure["mean"] for name, measure in measures.items()}
        return numbers | {f"check_drift_{name}": measure["mean"] for name, measure in self.drift_checks.items()}

    def save(self, folder: Path) -> None:
        """Write it for `read` and `stabletrain compare`. scores.json goes last, so a folder that has it is whole."""
        arrays: dict[str, Any] = {str(number): video for number, video in self.videos.items()}
        arrays |= {f"{RECORDED}{number}": video for number, video in self.recorded.items()}
        arrays |= {f"{PREVIEW}{number}": self.previews[number] for number in sorted(self.previews)}
        arrays |= {} if self.long_runs is None else {LONG_RUNS: self.long_runs}
        with publishing(folder / VIDEOS) as partial, partial.open("wb") as file:
            np.savez_compressed(file, **arrays)
        publish_text(folder / SCORES, json_text(without_folders(self.record)))

    @classmethod
    def read(cls, folder: Path) -> "Result":
        """Open the scores in the folder of a run or an evaluation."""
        if not (folder / SCORES).is_file():
            raise UserError(f"{folder} has no {SCORES}. Finish that run, or score it with `stabletrain evaluate`.")
        record = cast(Record, read_json(folder / SCORES))
        check_format(folder / SCORES, record.get("format"), FORMAT)
        upgrade_scores(record)
        record = without_folders(record)
        if not (folder / VIDEOS).is_file():  # scores.json alone is enough for tables
            return cls(record, {})
        with np.load(folder / VIDEOS, allow_pickle=False) as arrays:
            recorded, previews = (
                {int(key.removeprefix(kind)): arrays[key] for key in arrays if key.startswith(kind)}
                for kind in (RECORDED, PREVIEW)
            )
            videos = {int(key): arrays[key] for key in arrays if key.isdecimal()}
            return cls(record, videos, arrays.get(LONG_RUNS), recorded, previews=previews)
