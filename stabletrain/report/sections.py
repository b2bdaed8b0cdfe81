"""The parts of a page below its verdict: tables that explain their numbers, and figures."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from matplotlib.figure import Figure

from stabletrain.evaluation.result import FIRST_LOOPS, Result
from stabletrain.report import meanings
from stabletrain.report.curves import LegendEntry, figure_image, legend_of, panel_urls
from stabletrain.report.formatting import label, unit_of
from stabletrain.report.meanings import Meaning
from stabletrain.report.pictures import Sheet, data_url, film_sheet, step_sheet
from stabletrain.report.plots import drift_figure, finding_figures, horizon_figure, path_figure, sheet_figure
from stabletrain.report.text import check_rows, references_of
from stabletrain.storage.outputs import publishing


@dataclass
class Section:
    title: str
    text: str = ""
    rows: list[list[str]] = field(default_factory=list)
    """A table; the first row is its header."""
    bold: set[tuple[int, int]] = field(default_factory=set)
    """(row, column) in `rows`."""
    image: str = ""
    """The data URL of a picture that keeps its size, and scrolls on a narrow screen."""
    pdf: tuple[str, Figure] | None = None
    """The same picture as a figure, and the stem of its file beside the page."""
    terms: Mapping[str, Meaning] = field(default_factory=dict)
    """What the table's rows and columns mean, by their titles."""
    panels: list[str] = field(default_factory=list)
    """The data URLs of a figure's panels, which stand side by side if there is room."""
    legend: list[LegendEntry] = field(default_factory=list)


def figure_section(title: str, text: str, stem: str | None, figure: Figure) -> Section:
    """With a `stem`, the figure is also written as a PDF beside the page."""
    pdf = (stem, figure) if stem else None
    return Section(title, text, pdf=pdf, panels=panel_urls(figure), legend=legend_of(figure))


def _sheet_section(title: str, text: str, stem: str, sheet: Sheet) -> Section:
    return Section(title, text, image=data_url(sheet.image()), pdf=(stem, sheet_figure(sheet)))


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
        text = "In a stable world, a row's last frame, at the far right, is like its first."
    with publishing(out / "strips.png") as partial:
        sheet.image().save(partial, "png")
    return [_sheet_section("Film strips", text, "strips", sheet)]


def finding_sections(result: Result) -> list[Section]:
    """What its methods have learned."""
    sections = []
    for key, figure in finding_figures(result).items():
        finding, pdf = result.heat_maps[key], (f"finding-{quote(key, safe='')}", figure)
        sections.append(Section(finding["title"], finding["text"], image=data_url(figure_image(figure)), pdf=pdf))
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


def _replay_sections(results: Mapping[str, Result], runs: Mapping[str, Result]) -> list[Section]:
    text = (
        "The error at each step, where lower is better. Seen before: pixels that a real frame showed, and that have "
        "been out of view since. Never seen: those that none showed. Misalignment is the shift that was forgiven, in "
        f"frame widths. {meanings.CURVES}"
    )
    sections = [figure_section("Against the horizon", text, "horizon", horizon_figure(results, references_of(results)))]
    if figure := drift_figure(results):
        text = f"Does the picture hold up in a long run? KID: {meanings.score_meaning('kid')}"
        sections.append(figure_section("Drift", text, "drift", figure))
    kept = {name: result.long_runs for name, result in runs.items() if result.long_runs is not None}
    if kept:
        steps = [0, *runs[next(iter(kept))].record["drift"]["steps"]]
        strips = {f"Run {n}: {name}": own[n] for n in range(min(map(len, kept.values()))) for name, own in kept.items()}
        text = "Each row should look like the real world to its end."
        sections.append(_sheet_section("Long runs", text, "long-runs", step_sheet(strips, steps)))
    return sections


def honesty_sections(results: Mapping[str, Result], runs: Mapping[str, Result] | None = None) -> list[Section]:
    """The errors along the way, and what the checks measured.

    Where `results` are pooled, checks and frames are those of their `runs`, so that no mean hides a faulty one.
    """
    runs, first = runs or results, next(iter(results.values()))
    sections = _replay_sections(results, runs) if first.kind == "replay" else []
    if figure := path_figure(results, references_of(results)):
        text = (
            "WS looks at three frames, and these curves at the rest. Way back compares each returning frame with the "
            "model's own outward frame at that pose. Against the truth, where the true frames are known, compares "
            f"each with what really is there. Lower is better. {meanings.CURVES}"
        )
        sections.append(figure_section("Along the way", text, "along-the-way", figure))
    if rows := check_rows(runs):
        text = f"The measures behind the flags, as means over the {unit_of(first)}s."
        terms = {title: meanings.check_meaning(title) for title, *_ in rows[1:]}
        sections.append(Section("Checks", text, rows, terms=terms))
    return sections
