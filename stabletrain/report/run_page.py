"""The report of one training run or one evaluation."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from stabletrain.config.schema import Config
from stabletrain.evaluation.result import SCORES, Result
from stabletrain.report import loopnav, meanings
from stabletrain.report.curves import Curve, curves_figure
from stabletrain.report.formatting import label, unit_of
from stabletrain.report.page import write_page
from stabletrain.report.plots import length_figure
from stabletrain.report.sections import (
    Section,
    figure_section,
    finding_sections,
    honesty_sections,
    score_terms,
    write_strips,
)
from stabletrain.report.text import CHANGE, named_rows, print_scores, reference_table, rows_with_changes, scope_sentence
from stabletrain.storage.outputs import withdraw
from stabletrain.storage.run_folders import REPORT, locked, write_config, write_marker
from stabletrain.utils.terminal import process_rank, say


def _curve(rows: Sequence[dict[str, Any]], name: str) -> dict[str, Curve]:
    scores = [{"mean": row[name], "ci95": [row.get(f"{name}_low"), row.get(f"{name}_high")]} for row in rows]
    return {"": Curve([row["step"] for row in rows], scores)}


def _table_sections(results: Mapping[str, Result]) -> list[Section]:
    first, terms = next(iter(results.values())), score_terms(results)
    own = {row[0]: meanings.score_meaning(name, first.is_replay) for name, row in named_rows(results)}
    own[CHANGE] = meanings.Meaning(f"After minus before, {unit_of(first)} by {unit_of(first)}.", "")
    sections = [Section("All scores", scope_sentence(first), rows_with_changes(results), terms=own)]
    if references := reference_table(results):
        text = "Videos that were made without any model, and scored on the same starts. They give the scale."
        sections.append(Section("References", text, references, terms=terms))
    return sections


def _score_sections(out: Path, results: Mapping[str, Result], curve: Sequence[dict[str, Any]]) -> list[Section]:
    first, last = next(iter(results.values())), max(results.values(), key=lambda r: r.record.get("step", 0))
    sections = _table_sections(results)
    if curve:
        panels = {label(name): _curve(curve, name) for name in first.headlines}
        text = (
            "Lower is better, and bands are 95% intervals. These are the validation episodes, which pick the best "
            "checkpoint. All other scores here are of the test episodes."
        )
        title = f"{meanings.TITLES[first.kind]} in training"
        sections.append(figure_section(title, text, "validation", curves_figure(panels, "training step")))
    if len(first.record["by_length"]) > 1:
        sections.append(figure_section("Against loop length", meanings.PARTS, "loop-length", length_figure(results)))
    return [*sections, *honesty_sections(results), *write_strips(out, results), *finding_sections(last)]


def write_run_report(
    out: Path, config: Config, results: Mapping[str, Result], rows: Sequence[dict[str, Any]], notes: list[str]
) -> None:
    """`rows` are those of metrics.jsonl. Without `results`, there is only the training curve."""
    training, validation = ([row for row in rows if row["kind"] == kind] for kind in ("train", "validation"))
    withdraw(out, "*.png", "*.pdf")
    sections = _score_sections(out, results, validation) if results else []
    if training:
        titles = {"loss": "Loss", "lr": "Learning rate", "samples_per_second": "Samples per second"}
        panels = {title: _curve(training, name) for name, title in titles.items()}
        text = "The loss is the error in denoising training frames. It is noisy, and says little about stability."
        sections.append(figure_section("Training", text, "training", curves_figure(panels, "training step")))
    if config.eval.loopnav:
        notes = [*notes, f"LoopNav's scores are in {loopnav.PAGE}, beside this page."]
    details = config.model_dump(exclude=set() if training else {"train", "wandb"})
    write_page(out / REPORT, out.absolute().name, sections, results, notes, details)


def _begin(out: Path, command: str, config: Config) -> None:
    """An earlier scoring's files must not stand beside these settings."""
    withdraw(out, SCORES, REPORT, *loopnav.FILES)
    write_marker(out, command)
    write_config(out, config)


def write_evaluation(out: Path, command: str, config: Config, name: str, result: Result) -> None:
    """Print one result, and write its folder."""
    if process_rank() > 0:
        return
    print_scores({name: result}, result.notes)
    with locked(out):
        _begin(out, command, config)
        if result.loopnav:
            loopnav.write_loopnav(out, result.loopnav)
        write_run_report(out, config, {name: result}, [], result.notes)
        result.save(out)
    say(f"Report: {out / REPORT}")


def write_loopnav_scoring(out: Path, config: Config, record: dict[str, Any]) -> None:
    with locked(out):
        _begin(out, "score", config)
        loopnav.write_loopnav(out, record)
