"""The tables and pictures of docs/results.md, from the scored runs."""

from pathlib import Path

import numpy as np
from arena_runs import (
    BASELINES,
    FROM_FOUR,
    LONG,
    METHODS,
    NOISED,
    OFF_PATH,
    REFINED,
    REPLAY,
    RETRAINED,
    SEEDED,
    TAKEN_OUT,
    TURN,
    TURN_8,
    UPSAMPLED,
    WALL,
    guided,
    refined,
    replay_of,
    runs,
)
from page import Rows
from PIL.Image import Image
from work import Job, read

from stabletrain.evaluation.paired import difference
from stabletrain.evaluation.result import Result
from stabletrain.report.pictures import film_strips, step_sheet
from stabletrain.report.text import flag_text, score_text

WS = "ws_lpips"


def jobs() -> dict[str, Job]:
    return {run.name: run for run in runs()}


def change(one: Result, other: Result, name: str) -> str:
    return score_text(difference(one, other, name), signed=True)


def cell(score: dict) -> str:
    """Without the remarks that would be the same in every row."""
    return score_text({key: score[key] for key in ("mean", "ci95", "undefined", "n")})


def short(score: dict) -> str:
    return cell(score | {"ci95": None})


def flags_at(result: Result, length: int) -> str:
    return ", ".join(dict.fromkeys(flag["name"] for flag in result.flags if flag["length"] == length)) or "none"


def with_references(results: dict[str, Result]) -> dict[str, Result]:
    return results | {f"Reference: {name}": row for name, row in results["Base"].references.items()}


def turn_table(out: Path) -> Rows:
    results = {name: read(out, name, TURN) for name in METHODS}
    results |= {f"{name}, refined": read(out, name, TURN, refined) for name in REFINED}
    rows = [["", "WS-LPIPS", "Discrepancy", "Dynamics", "Truth", "Flags"]]
    for name, result in with_references(results).items():
        ws = result.scores[WS]
        parts = [short(ws["discrepancy"]), short(ws["dynamics"]), short(result.paths["truth_lpips"])]
        rows.append([name, score_text(ws), *parts, flag_text(result)])
    return rows


def replay_table(out: Path) -> Rows:
    results = {name: read(out, name, replay_of(name)) for name in METHODS}
    rows = [["", "Replay LPIPS", "Flags"]]
    for name, result in with_references(results).items():
        rows.append([name, short(result.scores["replay_lpips"]), flags_at(result, result.length)])
    return rows


def baselines_table(out: Path) -> Rows:
    named = {name: (name, None) for name in BASELINES} | {"History guidance": (NOISED, guided)}
    rows = [
        ["", "Turn: WS-LPIPS", "Difference from control", "Flags", "Replay: LPIPS", "Difference from control", "Flags"]
    ]
    for title, (name, own) in named.items():
        rows.append([title])
        for course, score in ((TURN, WS), (REPLAY, "replay_lpips")):
            result, control = read(out, f"Baselines, {name}", course, own), read(out, "Baselines, Control", course)
            gap = "-" if title == "Control" else change(result, control, score)
            rows[-1] += [cell(result.scores[score]), gap, flag_text(result)]
    return rows


def long_table(out: Path) -> Rows:
    rows = [["", "KID", "Speed, first quarter", "Speed, last quarter", "Flags"]]
    for name in (name for name in METHODS if replay_of(name) == LONG):
        result = read(out, name, LONG)
        speeds = [short(result.drift_checks[f"speed_quarter_{quarter}"]) for quarter in (1, 4)]
        rows.append([name, cell(result.scores["kid"]), *speeds, flags_at(result, 256)])
    return rows


def differences_table(out: Path) -> Rows:
    rows = [["", "N", "WS-LPIPS", "Discrepancy", "Dynamics"]]
    for course, names in ((TURN, ("LCL", "DA", "IRP", "LCL+IRP", "Memory")), (TURN_8, ("LCL", "IRP"))):
        plain = {name: read(out, name, course) for name in ("Control", *names)}
        revised = {name: read(out, name, course, refined) for name in REFINED}
        pairs = {f"{name} − Control": (plain[name], plain["Control"]) for name in names}
        pairs["LCL − IRP"] = plain["LCL"], plain["IRP"]
        pairs["LCL − IRP, both refined"] = revised["LCL"], revised["IRP"]
        pairs |= {f"{name}, refined − plain": (revised[name], plain[name]) for name in REFINED}
        for title, pair in pairs.items():
            cells = [change(*pair, score) for score in (WS, "discrepancy_lpips", "dynamics_lpips")]
            rows.append([title, str(pair[0].length), *cells])
    return rows


def seeds_table(out: Path) -> Rows:
    rows = [["", *(f"Seed {seed}" for seed in (0, *SEEDED)), "Deviation"]]
    for title, course, score in (("turn, WS-LPIPS", TURN, WS), ("replay, LPIPS", REPLAY, "replay_lpips")):
        for name in ("Control", "Memory"):
            seeds = [read(out, name, TURN if course == TURN else LONG)]
            seeds += [read(out, f"{name}, seed {seed}", course) for seed in SEEDED]
            cells = [f"{short(one.scores[score])} ({flags_at(one, one.length)})" for one in seeds]
            deviation = np.std([one.scores[score]["mean"] for one in seeds], ddof=1)
            rows.append([f"{name}: {title}", *(text.removesuffix(" (none)") for text in cells), f"{deviation:.4f}"])
    return rows


def loops_table(out: Path) -> Rows:
    rows = [["", "Memory", "Flags", "Control", "Flags", "Simulator", "First frame pasted"]]
    for title, course, score in (
        ("Turn from 4 real frames, upsampled: WS-LPIPS", UPSAMPLED, WS),
        ("Off-path: the frame before the last, against the truth", OFF_PATH, "before_last_lpips"),
        ("Into a wall and back: all frames, against the truth", WALL, "truth_lpips"),
    ):
        memory, control = (read(out, name, course) for name in ("Memory", "Control"))
        cells = [text for one in (memory, control) for text in (cell((one.paths | one.scores)[score]), flag_text(one))]
        others = [control.references[name] for name in rows[0][-2:]]
        rows.append([title, *cells, *(short((one.paths | one.scores)[score]) for one in others)])
    return rows


def parts_table(out: Path) -> Rows:
    results = {"All parts": read(out, "Memory", FROM_FOUR)} | {name: read(out, name, FROM_FOUR) for name in RETRAINED}
    results |= {one.__doc__: read(out, "Memory", FROM_FOUR, one) for one in TAKEN_OUT}
    return [["", "Turn: WS-LPIPS", "Flags"], *([name, cell(r.scores[WS]), flag_text(r)] for name, r in results.items())]


def methods_picture(out: Path) -> Image:
    return film_strips({name: read(out, name, TURN).videos[0] for name in METHODS})


def replay_picture(out: Path) -> Image:
    results = {name: read(out, name, LONG) for name in ("Control", "Memory")}
    rows = {"Recorded": results["Memory"].recorded} | {name: result.videos for name, result in results.items()}
    videos = {f"Clip {number}: {name}": own[number] for number in (0, 1) for name, own in rows.items()}
    return step_sheet(videos, range(results["Memory"].length + 1)).image()


TABLES = {
    "turn": turn_table,
    "replay": replay_table,
    "long": long_table,
    "baselines": baselines_table,
    "differences": differences_table,
    "seeds": seeds_table,
    "loops": loops_table,
    "parts": parts_table,
}
PICTURES = {"methods.png": methods_picture, "replay.png": replay_picture}
