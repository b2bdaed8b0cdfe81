"""The tables and pictures of docs/results.md, from the scored runs."""

from pathlib import Path

import numpy as np
from page import Rows
from PIL.Image import Image
from runs import (
    LONG,
    METHODS,
    NOISED,
    REFINED,
    REVISIT,
    SEEDED,
    SEEDS,
    THERE_AND_BACK,
    TURN,
    TURN_8,
    UPSAMPLED,
    WALKING,
    guided,
    refined,
)
from work import Change, read, walks_file

from stabletrain.evaluation.paired import difference
from stabletrain.evaluation.protocols.recorded import RecordedPlay
from stabletrain.evaluation.result import Result
from stabletrain.report.pictures import step_sheet
from stabletrain.report.text import flag_text, score_text
from stabletrain.utils.files import read_json

WS, RETURN = "ws_lpips", "revisit_lpips"


def change(one: Result, other: Result, name: str) -> str:
    return score_text(difference(one, other, name), signed=True)


def cell(score: dict) -> str:
    """Without the remarks that would be the same in every row."""
    return score_text({key: score[key] for key in ("mean", "ci95", "undefined", "n")})


def short(score: dict) -> str:
    return cell(score | {"ci95": None})


def late_flags(result: Result) -> str:
    """Those of the long runs."""
    return ", ".join(dict.fromkeys(flag["name"] for flag in result.flags if flag["length"] != result.length)) or "none"


def read_revisit(out: Path, name: str, own: Change | None = None) -> Result:
    """Only the base is scored with the reference rows, so the others are held against its still pictures here."""
    result = read(out, name, REVISIT, own)
    if name != "Base":
        result.record["references"] = read(out, "Base", REVISIT).record["references"]
        RecordedPlay.judge(result)
    return result


def revisits_table(out: Path) -> Rows:
    results = {name: read_revisit(out, name) for name in WALKING}
    rows = [["", "Revisit LPIPS", "After a turn", "After a walk", "Gain", "Flags"]]
    for name, result in (results | {f"Reference: {n}": row for n, row in results["Base"].references.items()}).items():
        parts = (result.scores.get(f"{part}_lpips") for part in ("turned", "walked", "gain"))
        rows.append(
            [name, cell(result.scores[RETURN]), *(short(one) if one else "" for one in parts), flag_text(result)]
        )
    return rows


def methods_table(out: Path) -> Rows:
    named = {name: (name, None) for name in METHODS} | {"History guidance": (NOISED, guided)}
    rows = [["", "Turn: WS-LPIPS", "Flags", "Revisit LPIPS", "Flags", "Long runs: KID", "Late change", "Flags"]]
    for title in sorted(named, key=lambda title: title in ("Memory", "Quickstart")):
        name, own = named[title]
        turn, revisit, long = read(out, name, TURN, own), read_revisit(out, name, own), read(out, name, LONG, own)
        rows.append([title, cell(turn.scores[WS]), flag_text(turn), cell(revisit.scores[RETURN]), flag_text(revisit)])
        rows[-1] += [cell(long.scores["kid"]), f"{long.record['drift']['change'][-1]:.2f}", late_flags(long)]
    for name, row in read(out, "Base", TURN).references.items():
        rows.append([f"Reference: {name}", cell(row.scores[WS]), flag_text(row), *[""] * 5])
    return rows


def claims_table(out: Path) -> Rows:
    rows = [["", "N", "WS-LPIPS", "Discrepancy", "Dynamics"]]
    for course in (TURN_8, TURN):
        plain, revised = ({name: read(out, name, course, own) for name in REFINED} for own in (None, refined))
        pairs = {f"{name} − Control": (plain[name], plain["Control"]) for name in ("LCL", "IRP")}
        pairs["LCL − IRP"] = plain["LCL"], plain["IRP"]
        pairs["Control, refined − plain"] = revised["Control"], plain["Control"]
        pairs["LCL − IRP, both refined"] = revised["LCL"], revised["IRP"]
        for title, pair in pairs.items():
            cells = [change(*pair, score) for score in (WS, "discrepancy_lpips", "dynamics_lpips")]
            rows.append([title, str(pair[0].length), *cells])
    return rows


def seeds_table(out: Path) -> Rows:
    rows = [["", *(f"Seed {seed}" for seed in (0, *SEEDS)), "Deviation"]]
    for title, course, score in (("WS-LPIPS", TURN, WS), ("revisit LPIPS", REVISIT, RETURN), ("KID", LONG, "kid")):
        for name in SEEDED:
            names = (name, *(f"{name}, seed {seed}" for seed in SEEDS))
            seeds = [read_revisit(out, own) if course == REVISIT else read(out, own, course) for own in names]
            flags = (late_flags(one) if course == LONG else flag_text(one) for one in seeds)
            cells = [f"{short(one.scores[score])} ({own})" for one, own in zip(seeds, flags, strict=True)]
            deviation = np.std([one.scores[score]["mean"] for one in seeds], ddof=1)
            rows.append([f"{name}: {title}", *(text.removesuffix(" (none)") for text in cells), f"{deviation:.2g}"])
    return rows


def walks_table(out: Path) -> Rows:
    files = {name: read_json(walks_file(out, name)) for name in WALKING}
    named = {name: own["drawn"] for name, own in files.items()} | {"Reference: First frame": files["Base"]["still"]}
    body = [[name, f"{own['lpips']:.3f}", cell(own["kid"]), f"{own['detail']:.2f}"] for name, own in named.items()]
    return [["", "LPIPS", "KID", "Share of the true detail"], *body]


def loops_table(out: Path) -> Rows:
    rows = [["Loop", "", "WS-LPIPS", "Flags"]]
    for title, course, names in (
        ("8 steps forward, stop, and back", THERE_AND_BACK, SEEDED),
        ("A turn from 4 real frames, upsampled", UPSAMPLED, ("Quickstart",)),
    ):
        results = {name: read(out, name, course) for name in names}
        results |= {f"Reference: {name}": row for name, row in results[names[0]].references.items()}
        for row, (name, result) in enumerate(results.items()):
            rows.append(["" if row else title, name, cell(result.scores[WS]), flag_text(result)])
    return rows


def revisits_picture(out: Path) -> Image:
    results = {name: read(out, name, REVISIT) for name in SEEDED}
    rows = {"Recorded": results["Memory"].recorded} | {name: result.videos for name, result in results.items()}
    videos = {f"Clip {number}: {name}": own[number] for number in range(3) for name, own in rows.items()}
    return step_sheet(videos, range(results["Memory"].length + 1)).image()


TABLES = {
    "revisits": revisits_table,
    "methods": methods_table,
    "claims": claims_table,
    "seeds": seeds_table,
    "walks": walks_table,
    "loops": loops_table,
}
PICTURES = {"revisits.png": revisits_picture}
