"""The report of one training run or one evaluation."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from stabletrain.config.schema import Config
from stabletrain.evaluation.result import SCORES, Result
from stabletrain.report import loopnav, meanings
from stabletrain.report.curves import Curve, Plot
from stabletrain.report.formatting import label, listed, number_text, unit_of
from stabletrain.report.page import write_page
from stabletrain.report.plots import length_plot
from stabletrain.report.sections import (
    FIGURES,
    Section,
    finding_sections,
    honesty_sections,
    plot_section,
    score_terms,
    write_strips,
)
from stabletrain.report.text import CHANGE, named_rows, print_scores, reference_table, rows_with_changes, scope_sentence
from stabletrain.storage.outputs import withdraw
from stabletrain.storage.run_folders import REPORT, locked, write_config, write_marker
from stabletrain.utils.terminal import doing, process_rank, say


def _curve(rows: Sequence[dict[str, Any]], name: str) -> dict[str, Curve]:
    rows = [row for row in rows if name in row]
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
        if flagged := [f"{row['step']:,}" for row in curve if row.get("flagged")]:
            text += f" The model was flagged at step{'s' * (len(flagged) > 1)} {listed(flagged)}."
        title = f"{meanings.TITLES[first.kind]} in training"
        sections.append(plot_section(out, title, text, "validation", Plot(panels, "training step")))
    if len(first.record["by_length"]) > 1:
        sections.append(plot_section(out, "Against loop length", meanings.PARTS, "loop-length", length_plot(results)))
    return [*sections, *honesty_sections(out, results), *write_strips(out, results), *finding_sections(out, last)]


def _training_section(out: Path, training: Sequence[dict[str, Any]], validation: Sequence[dict[str, Any]]) -> Section:
    titles = {"loss": "Loss", "gradient_norm": "Gradient norm", "lr": "Learning rate"}
    panels = {title: _curve(training, name) for name, title in titles.items() if name in training[-1]}
    if validation and validation[-1].get("held_out_loss"):
        panels["Held-out loss"] = _curve(validation, "held_out_loss")
    panels["Samples per second"] = _curve(training, "samples_per_second")
    losses, quarter = [row["loss"] for row in training], max(1, len(training) // 4)
    first, last = fmean(losses[:quarter]), fmean(losses[-quarter:])
    text = "The loss is the error in denoising training frames, with any terms that the recipe and its methods add."
    if len(losses) > 1:
        text += f" It {'rose' if last > first else 'fell'} from about {number_text(first)} to {number_text(last)}."
    if last > first:
        text += " A critic that learns, a term on a schedule or longer rollouts can raise it while the model improves."
    text += " It says little about stability, so go by the scores."
    return plot_section(out, "Training", text, "training", Plot(panels, "training step"))


@doing("Writing the report")
def write_run_report(
    out: Path, config: Config, results: Mapping[str, Result], rows: Sequence[dict[str, Any]], notes: list[str]
) -> None:
    """`rows` are those of metrics.jsonl. Without `results`, there is only the training curve."""
    training, validation = ([row for row in rows if row["kind"] == kind] for kind in ("train", "validation"))
    withdraw(out, *FIGURES)
    sections = _score_sections(out, results, validation) if results else []
    sections += [_training_section(out, training, validation)] if training else []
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
