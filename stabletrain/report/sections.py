"""The parts of a page below its verdict: tables that explain their numbers, and figures."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from matplotlib.figure import Figure

from stabletrain.evaluation.result import FIRST_LOOPS, Result
from stabletrain.report import meanings
from stabletrain.report.checks import check_table
from stabletrain.report.curves import Look, Plot
from stabletrain.report.formatting import label, unit_of
from stabletrain.report.meanings import Meaning
from stabletrain.report.pictures import Sheet, film_sheet, step_sheet
from stabletrain.report.plots import (
    drift_plot,
    figure_url,
    finding_figures,
    horizon_plot,
    path_plot,
    save_figure,
    sheet_figure,
)
from stabletrain.report.tables import csv_table
from stabletrain.report.text import references_of
from stabletrain.storage.outputs import publish_text, publishing

VECTOR = ("pdf", "svg")
FIGURES = ("*.png", "*.pdf", "*.svg", "*.csv")


@dataclass
class Section:
    title: str
    text: str = ""
    rows: list[list[str]] = field(default_factory=list)
    """A table; the first row is its header."""
    bold: set[tuple[int, int]] = field(default_factory=set)
    """(row, column) in `rows`."""
    terms: Mapping[str, Meaning] = field(default_factory=dict)
    """What the table's rows and columns mean, by their titles."""
    panels: list[str] = field(default_factory=list)
    """The data URLs of a figure's panels, which stand side by side if there is room."""
    legend: Mapping[str, Look] = field(default_factory=dict)
    sheet: Sheet | None = None
    files: list[str] = field(default_factory=list)
    """The names of the files beside the page that hold its figure."""


def _publish(out: Path, stem: str, figure: Figure, numbers: list[list[Any]], kinds: tuple[str, ...]) -> list[str]:
    for kind in kinds:
        save_figure(figure, out / f"{stem}.{kind}")
    if numbers:
        publish_text(out / f"{stem}.csv", csv_table(numbers))
    return [f"{stem}.{kind}" for kind in (*kinds, *["csv"] * bool(numbers))]


def panel_urls(plot: Plot) -> list[str]:
    return [figure_url(plot.figure(title)) for title in plot.panels]


def plot_section(out: Path, title: str, text: str, stem: str, plot: Plot, kinds: tuple[str, ...] = VECTOR) -> Section:
    """The figure and its numbers are also written beside the page."""
    panels = panel_urls(plot)
    files = _publish(out, stem, plot.figure(), plot.rows(), kinds) if panels else []
    return Section(title, text, panels=panels, legend=plot.legend, files=files)


def _sheet_section(out: Path, title: str, text: str, stem: str, sheet: Sheet) -> Section:
    return Section(title, text, sheet=sheet, files=_publish(out, stem, sheet_figure(sheet), [], ("pdf",)))


def write_strips(out: Path, results: Mapping[str, Result], loops: int = FIRST_LOOPS) -> list[Section]:
    """The first videos of each result, and how to read them. There is no section if no result has its videos."""
    first = next(iter(results.values()))
    unit, rows = unit_of(first).capitalize(), {"Recorded": first.recorded}
    rows |= {name: result.videos for name, result in results.items()}
    videos = {f"{unit} {n}: {name}": own[n] for n in range(loops) for name, own in rows.items() if n in own}
    if not videos:
        return []
    if first.is_replay:
        sheet = step_sheet(videos, range(first.length + 1))
        text = "Each model's row should show what the recording does."
    else:
        sheet = film_sheet(videos, first.turn)
        text = "In a stable world, a row's first two frames are alike: the start and the return. The way follows."
    with publishing(out / "strips.png") as partial:
        sheet.image().save(partial, "png")
    return [_sheet_section(out, "Film strips", text, "strips", sheet)]


def finding_sections(out: Path, result: Result) -> list[Section]:
    """What its methods have learned."""
    sections = []
    for key, figure in finding_figures(result).items():
        finding = result.heat_maps[key]
        numbers = [
            ["", *finding["columns"]],
            *([row, *own] for row, own in zip(finding["rows"], finding["values"], strict=True)),
        ]
        files = _publish(out, f"finding-{quote(key, safe='')}", figure, numbers, VECTOR)
        sections.append(Section(finding["title"], finding["text"], panels=[figure_url(figure)], files=files))
    return sections


def score_terms(results: Mapping[str, Result]) -> dict[str, Meaning]:
    """The meanings of these results' scores and reference rows, by the titles that tables give them."""
    terms = {name: Meaning(text, "") for name, text in meanings.REFERENCES.items() if name in references_of(results)}
    for result in results.values():
        terms |= {label(name): meanings.score_meaning(name, result.is_replay) for name in result.paths | result.scores}
    flagged = [*results.values(), *references_of(results).values()]
    raised = {flag["name"] for result in flagged for flag in result.flags}
    explained = (f"“{name}”: {text}" for name, text in meanings.FLAGS.items() if name in raised)
    return terms | {"Flags": Meaning(" ".join(["The checks that failed.", *explained]), "")}


def _replay_sections(out: Path, results: Mapping[str, Result], runs: Mapping[str, Result]) -> list[Section]:
    text = "The error at each step, where lower is better. Misalignment is the shift that was forgiven, in widths."
    if any(name.startswith(("seen_", "unseen_")) for name in next(iter(results.values())).scores):
        text += " Seen before: pixels that a real frame showed, and that then left the view. Never seen: the new ones."
    text += f" {meanings.CURVES}"
    sections = [
        plot_section(out, "Against the horizon", text, "horizon", horizon_plot(results, references_of(results)))
    ]
    if plot := drift_plot(results):
        text = f"Does the picture hold up in a long run? KID: {meanings.score_meaning('kid')}"
        sections.append(plot_section(out, "Drift", text, "drift", plot))
    kept = {name: result.long_runs for name, result in runs.items() if result.long_runs is not None}
    if kept:
        steps = [0, *runs[next(iter(kept))].record["drift"]["steps"]]
        strips = {f"Run {n}: {name}": own[n] for n in range(min(map(len, kept.values()))) for name, own in kept.items()}
        text = "Each row should look like the real world to its end."
        sections.append(_sheet_section(out, "Long runs", text, "long-runs", step_sheet(strips, steps)))
    return sections


def honesty_sections(
    out: Path, results: Mapping[str, Result], runs: Mapping[str, Result] | None = None
) -> list[Section]:
    """The errors along the way, and what the checks measured.

    Where `results` are pooled, checks and frames are those of their `runs`, so that no mean hides a faulty one.
    """
    runs, first = runs or results, next(iter(results.values()))
    sections = _replay_sections(out, results, runs) if first.kind == "replay" else []
    if plot := path_plot(results, references_of(results)):
        text = (
            "WS looks at three frames, and these curves at the rest. Way back compares each returning frame with the "
            "model's own outward frame at that pose. Against the truth, where the true frames are known, compares "
            f"each with what really is there. Lower is better. {meanings.CURVES}"
        )
        sections.append(plot_section(out, "Along the way", text, "along-the-way", plot))
    rows, terms = check_table(runs)
    if terms:
        text = f"What the checks measured, as means over the {unit_of(first)}s. Each flag stands beside its cause."
        sections.append(Section("Checks", text, rows, terms=terms))
    return sections
