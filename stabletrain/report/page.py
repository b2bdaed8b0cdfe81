"""One self-contained HTML page: the verdict, a loop that plays, the reasons to believe it, and then the details."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from stabletrain.config.yaml_files import dump_yaml
from stabletrain.evaluation.pooled import Pooled
from stabletrain.evaluation.protocols.loop.measuring import PASTED
from stabletrain.evaluation.result import Result
from stabletrain.report import formatting, meanings
from stabletrain.report.curves import colours
from stabletrain.report.players import further_players, opening_players, worst_players
from stabletrain.report.sections import Section
from stabletrain.report.text import references_of, scope_sentence, score_doubts
from stabletrain.report.verdict import Verdict, before_and_after, ranked, run_verdict
from stabletrain.storage.outputs import publish_text
from stabletrain.utils.local_paths import without_folders


@dataclass
class _Bar:
    """A headline score, on one scale with the others and with the reference rows."""

    name: str
    note: str
    score: str
    colour: str
    percents: list[float]
    """Where its mean and the ends of its interval lie. Empty if it is undefined."""


def _bars(results: Mapping[str, Result]) -> list[_Bar]:
    name, colour_of = next(iter(results.values())).headlines[0], colours(results)
    rows = [
        (run, f"Flagged: {formatting.flag_text(result)}" if result.flags else "", result.scores[name], colour_of[run])
        for run, result in results.items()
    ]
    references = {row: result for row, result in references_of(results).items() if row != PASTED}
    rows += [(row, meanings.REFERENCES.get(row, ""), result.scores[name], "") for row, result in references.items()]
    ends = [[] if s["mean"] is None else [s["mean"], *(s["ci95"] or [s["mean"]] * 2)] for _, _, s, _ in rows]
    top = max((end for own in ends for end in own), default=0) or 1
    return [
        _Bar(row, note, formatting.score_text(score), colour, [round(100 * max(0, end) / top, 2) for end in own])
        for (row, note, score, colour), own in zip(rows, ends, strict=True)
    ]


def _scored(runs: Mapping[str, Result], rows: Mapping[str, Result]) -> dict[str, Any]:
    """What the template needs for all that lies between the verdict and the sections, and for the players."""
    first, ranking, pair = next(iter(runs.values())), ranked(runs), before_and_after(runs)
    base = next(iter(runs)) if pair else None
    ranking = [*list(runs)[1:], *list(runs)[:1]] if pair else ranking  # a run's reader asks about its last model
    return {
        "first": first,
        "unit": formatting.unit_of(first),
        "headline": formatting.label(first.headlines[0]),
        "headline_meaning": meanings.score_meaning(first.headlines[0]),
        "scope": scope_sentence(first),
        "bars": _bars(rows),
        "runs": {name: runs[name] for name in ranking},
        "base": base,
        "doubts": score_doubts(runs),
        "is_pooled": any(isinstance(result, Pooled) for result in rows.values()),
        "opening": opening_players(runs, ranking),
        "further": further_players(runs),
        "worst": worst_players(runs, ranking),
    }


def render_page(
    title: str,
    verdict: Verdict | None,
    sections: list[Section],
    notes: list[str],
    details: dict[str, Any],
    scored: dict[str, Any] | None = None,
) -> str:
    """The page's HTML. Without `scored`, it has no players and no flags."""
    templates = FileSystemLoader(Path(__file__).with_name("templates"))
    environment = Environment(loader=templates, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return environment.get_template("page.html").render(
        title=title,
        verdict=verdict,
        sections=sections,
        notes=without_folders(notes),
        details=dump_yaml(without_folders(details)),
        scored=scored,
        meanings=meanings,
        formatting=formatting,
    )


def write_page(
    path: Path,
    title: str,
    sections: list[Section],
    results: Mapping[str, Result],
    notes: list[str],
    details: dict[str, Any],
    verdict: Verdict | None = None,
    rows: Mapping[str, Result] | None = None,
) -> None:
    """`verdict` is by default that of a run's `results`. Where these are pooled, `rows` are the pools."""
    scored = _scored(results, rows or results) if results else None
    publish_text(path, render_page(title, verdict or run_verdict(results), sections, notes, details, scored))
