"""LoopNav's table: a row for each task and range, as its authors publish it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stabletrain.config.yaml_files import read_yaml
from stabletrain.data.formats.file_lists import natural
from stabletrain.report import meanings
from stabletrain.report.page import render_page
from stabletrain.report.sections import Section
from stabletrain.report.tables import markdown_table, markdown_text
from stabletrain.report.text import print_score_table, print_verdict, say_wrapped
from stabletrain.report.verdict import Verdict
from stabletrain.storage.outputs import publish_text
from stabletrain.utils.files import json_text
from stabletrain.utils.local_paths import without_folders
from stabletrain.utils.resources import bundled
from stabletrain.utils.terminal import say

FILES = SCORES, TABLE, PAGE = "loopnav.json", "loopnav.md", "loopnav.html"
PUBLISHED_CLIPS, PUBLISHED_CONTEXT, PUBLISHED_SIDE = 60, 32, 180


def spread_text(score: dict[str, Any]) -> str:
    return f"{score['mean']:.3f} ± {score['deviation']:.2f}"


def in_order(groups: dict[str, Any]) -> list[str]:
    return sorted(groups, key=lambda group: (not group.startswith("TURN"), natural(group)))


def _cells(summary: dict[str, Any]) -> dict[str, str]:
    cells = {name.upper(): spread_text(summary[name]) for name in ("sgcs", "lpips", "ssim") if name in summary}
    if fvd := summary.get("fvd"):
        cells["FVD"] = (
            f"{fvd['mean']:.1f} (n = {fvd['n']}; half the real clips against the rest {fvd['real_halves']:.1f})"
        )
    return cells | {"Clips": str(summary["sgcs"]["n"]), "Empty": f"{summary['empty_frames']} of {summary['frames']}"}


def _verdict(record: dict[str, Any]) -> Verdict:
    """It only describes, since there is no reference row or check to judge by."""
    means = {group: summary["sgcs"]["mean"] for group, summary in record["groups"].items()}
    worst, best = (
        f"{means[group]:.3f} ({group})" for group in (pick(means, key=means.__getitem__) for pick in (min, max))
    )
    span = best if len(means) == 1 else f"{worst} to {best}"
    evidence = (
        f"SGCS says how well the objects in drawn and true frames match: 1 is perfect, and 0 is no match. It is the "
        f"mean over each task's clips, of which there are {len(record['clips'])} in all. No check of motion or looks "
        "is run on them, so nothing here can be flagged."
    )
    return Verdict("plain", f"On LoopNav's ways back, the model scores an SGCS of {span}; higher is better.", evidence)


def _unlike_published(record: dict[str, Any]) -> Iterator[str]:
    protocol, given = record["protocol"], record["model"].get("real_frames")
    if not record["published_segmenter"]:
        yield "they are SAM 3's"
    if not protocol["benchmark"] or any(own["sgcs"]["n"] != PUBLISHED_CLIPS for own in record["groups"].values()):
        yield f"they are of the authors' list, with {PUBLISHED_CLIPS} clips a row (eval.loopnav.benchmark)"
    if given != PUBLISHED_CONTEXT:
        yield f"their models were given {PUBLISHED_CONTEXT} real frames (eval.loopnav.context)"
    if min(min(row["size"]) for row in record["clips"]) < PUBLISHED_SIDE:
        yield f"their frames were at least {PUBLISHED_SIDE} pixels high"


def write_loopnav(out: Path, record: dict[str, Any]) -> None:
    """Print the table, and write it as `FILES`."""
    record = without_folders(record)
    cells = {group: _cells(record["groups"][group]) for group in in_order(record["groups"])}
    notes = [
        f"SGCS is by {record['protocol']['segmenter']['name']}. Cells are the mean ± the deviation over clips.",
        f"Frames were compared at {' and '.join(record['protocol']['sizes'])}, and SGCS depends on that size.",
        *([f"Real frames given to the model: {given}."] if (given := record["model"].get("real_frames")) else []),
        *record["notes"],
    ]
    if unlike := list(_unlike_published(record)):
        notes.append(
            f"The published values are left out, since this protocol differs from theirs: {'; '.join(unlike)}."
        )
    else:
        published = read_yaml(bundled("configs") / "paper/loopnav.yaml")
        for group, own in cells.items():
            own |= zip(
                (f"{name} (published SGCS)" for name in published["columns"]),
                published["rows"].get(group, []),
                strict=False,
            )
    if record["protocol"]["stale_actions"]:
        notes.append("Actions were one step stale, as in the authors' DIAMOND.")
    columns = list(dict.fromkeys(name for own in cells.values() for name in own))
    rows = [["Task", *columns], *([group, *(own.get(name, "-") for name in columns)] for group, own in cells.items())]
    terms = {name: meaning for name, meaning in meanings.LOOPNAV_COLUMNS.items() if name in columns}
    lines, verdict = [*(f"{name}: {meaning}" for name, meaning in terms.items()), *notes], _verdict(record)
    bullets = (f"- {markdown_text(line)}" for line in lines)
    publish_text(out / TABLE, "\n".join([meanings.LOOPNAV, "", markdown_table(rows, set()), *bullets, ""]))
    section = Section("By task", meanings.LOOPNAV, rows, terms=terms)
    details = {key: record[key] for key in ("protocol", "model")}
    publish_text(out / PAGE, render_page(out.absolute().name, verdict, [section], notes, details))
    publish_text(out / SCORES, json_text(record))
    print_score_table(rows)
    for line in [meanings.LOOPNAV, *lines]:
        say_wrapped(line)
    print_verdict(verdict)
    say(f"LoopNav: {out / PAGE} and {out / TABLE}")
