"""`stabletrain compare`: the paper's Table 1 and Figure 5 for a set of runs, with paired intervals."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from stabletrain.config.yaml_files import read_yaml
from stabletrain.evaluation.paired import clear_leader, difference, require_same_protocol
from stabletrain.evaluation.pooled import COSTS, Pooled, runs_of
from stabletrain.evaluation.protocols.loop.measuring import SIMULATOR
from stabletrain.evaluation.result import FIRST_LOOPS, Result
from stabletrain.report import meanings, tables
from stabletrain.report.entries import Entry, pool_seeds
from stabletrain.report.formatting import cell, flag_text, label, unit_of
from stabletrain.report.page import write_page
from stabletrain.report.plots import length_plot
from stabletrain.report.sections import (
    FIGURES,
    VECTOR,
    Section,
    honesty_sections,
    plot_section,
    score_terms,
    write_strips,
)
from stabletrain.report.text import flag_lines, print_conclusion, print_score_table, protocol_sentence, references_of
from stabletrain.report.varied import setting_plots, setting_rows
from stabletrain.report.verdict import change_text, comparison_verdict
from stabletrain.storage.outputs import publish_text, withdraw
from stabletrain.storage.run_folders import REPORT, locked, output_folder, write_marker
from stabletrain.utils.errors import Problems, UserError
from stabletrain.utils.local_paths import short_names
from stabletrain.utils.resources import bundled
from stabletrain.utils.terminal import say

_BOLD = (
    "A cell is bold only where its lead over every other unflagged run lies outside their paired interval. "
    "A flagged row failed a check, and its scores should not be quoted without that."
)
_STRIP_ROWS = 12  # with many runs, fewer loops of each are shown


def _has_pools(entries: Sequence[Entry]) -> bool:
    return any(isinstance(entry.result, Pooled) for entry in entries)


def _shared_scores(entries: Sequence[Entry]) -> list[str]:
    return [name for name in entries[0].result.scores if all(name in entry.result.scores for entry in entries)]


def _with_references(entries: Sequence[Entry]) -> list[tuple[str, Result]]:
    results = {entry.name: entry.result for entry in entries}
    return [*results.items(), *((f"Reference: {name}", row) for name, row in references_of(results).items())]


def _parts_table(entries: Sequence[Entry]) -> Section:
    name, results = entries[0].result.ws_names[0], _with_references(entries)
    paths = list(dict.fromkeys(path for _, result in results for path in result.paths))
    rows = [["Run", "Discrepancy", "Dynamics", *map(label, paths)]]
    for run, result in results:
        parts = (cell(result.scores[name], part) for part in ("discrepancy", "dynamics"))
        rows.append([run, *parts, *(cell(result.paths, path) for path in paths)])
    terms = {part.capitalize(): meanings.score_meaning(part) for part in ("discrepancy", "dynamics")}
    return Section("Parts", f"The two parts of {label(name)}, and the mean errors along the way.", rows, terms=terms)


def _score_rows(results: Sequence[tuple[str, Result]], names: Sequence[str]) -> list[list[str]]:
    body = [[run, *(cell(result.scores, name) for name in names), flag_text(result)] for run, result in results]
    return [["Run", *map(label, names), "Flags"], *body]


def _score_table(entries: Sequence[Entry]) -> Section:
    results, names = [entry.result for entry in entries], _shared_scores(entries)
    leaders = [clear_leader(results, name) for name in names]
    bold = {(row + 1, column + 1) for column, row in enumerate(leaders) if row is not None}
    text = " ".join([protocol_sentence(results[0]), *([meanings.SEEDS_TOO] if _has_pools(entries) else []), _BOLD])
    return Section("Table 1", text, _score_rows(_with_references(entries), names), bold)


def _difference_table(entries: Sequence[Entry]) -> Section:
    first, names = entries[0], _shared_scores(entries)
    rows = [["Run", *map(label, names)]]
    for entry in entries[1:]:
        rows.append([entry.name, *(change_text(entry.result, first.result, name) for name in names)])
    coverage = meanings.SEEDS_TOO if _has_pools(entries) else meanings.ONE_SEED
    text = f"{meanings.PAIRED} {coverage}".format(unit=unit_of(first.result))
    return Section(f"Differences from {first.name}", text, rows)


def _paper_table(world: str, result: Result) -> list[Section]:
    """Only under all that the paper states of its protocol."""
    paper = read_yaml(bundled("configs") / f"paper/{world}.yaml")
    own = result.record["protocol"] | {"length": result.length}
    if (
        "loop" in own
        or SIMULATOR in result.references
        or any(own.get(key) not in values for key, values in paper["protocol"].items())
    ):
        say("The paper's values are left out, since its game, loops or frame size were not these.")
        return []
    rows = [["Run", *paper["columns"]], *([name, *map(str, values)] for name, values in paper["rows"].items())]
    return [Section("The paper's values", paper["note"], rows)]


def _csv_rows(entries: Sequence[Entry]) -> list[list[Any]]:
    """Unrounded. `diff` is the paired difference from the first row."""
    records = []
    for entry in entries:
        record: dict[str, Any] = {"run": entry.name, "n": entry.result.record["protocol"]["episodes"]}
        for name in _shared_scores(entries):
            score = entry.result.scores[name]
            for key, one in ((name, score), (f"{name}_diff", difference(entry.result, entries[0].result, name))):
                low, high = one["ci95"] or (None, None)
                record |= {key: one["mean"], f"{key}_low": low, f"{key}_high": high}
            record[f"{name}_undefined"] = score["undefined"]
        record |= {key: entry.result.record["cost"].get(key) for key in COSTS}
        records.append(record | {"flags": flag_text(entry.result), "seeds": len(runs_of(entry.result))})
    return [list(records[0]), *(list(record.values()) for record in records)]


def _write_figures(out: Path, entries: Sequence[Entry]) -> list[Section]:
    first, figures = entries[0].result, {}
    if not first.is_replay:
        title = "against loop length" if len(first.record["by_length"]) > 1 else "WS and its parts, with 95% intervals"
        figure = length_plot({entry.name: entry.result for entry in entries})
        figures["figure5"] = (f"Figure 5: {title}", meanings.PARTS, figure)
    text = "The score, with its 95% interval, and what it costs. Lower is better in each panel."
    figures |= {f"against-{key}": (f"Against {key}", text, figure) for key, figure in setting_plots(entries).items()}
    return [
        plot_section(out, title, text, stem, plot, (*VECTOR, "png")) for stem, (title, text, plot) in figures.items()
    ]


def _table_sections(entries: Sequence[Entry], runs: dict[str, Result], paper: str | None) -> list[Section]:
    """Table 1 comes first."""
    sections = [_score_table(entries), *([_difference_table(entries)] if len(entries) > 1 else [])]
    if _has_pools(entries):
        text = meanings.ONE_SEED.format(unit=unit_of(entries[0].result))
        sections.append(Section("Each run", text, _score_rows(list(runs.items()), _shared_scores(entries))))
    if not entries[0].result.is_replay:
        sections += [_parts_table(entries), *(_paper_table(paper, entries[0].result) if paper else [])]
    terms = score_terms(runs)
    return [replace(section, terms={**terms, **section.terms}) for section in sections]


def _write_tables(out: Path, entries: Sequence[Entry], sections: Sequence[Section], remarks: Sequence[str]) -> None:
    text = tables.markdown_text
    markdown = [f"## {text(s.title)}\n\n{tables.markdown_table(s.rows, s.bold)}\n{text(s.text)}\n" for s in sections]
    publish_text(out / "table1.md", "\n".join([*markdown, *(f"- {text(r)}" for r in remarks), ""]))
    publish_text(out / "table1.csv", tables.csv_table(_csv_rows(entries)))
    flagged = [row for row, (_, result) in enumerate(_with_references(entries), 1) if result.flags]
    publish_text(out / "table1.tex", tables.latex_table(sections[0].rows, sections[0].bold, flagged))


def write_comparison(
    out: Path, entries: Sequence[Entry], paper: str | None = None, notes: Sequence[str] = (), pool: bool = True
) -> None:
    """With `pool`, the entries that differ only in their seed share a row. `notes` stand beside the verdict."""
    runs = {entry.name: entry.result for entry in entries}
    require_same_protocol(runs)
    entries, pooling = pool_seeds(entries) if pool else (entries, [])
    results = {entry.name: entry.result for entry in entries}
    withdraw(out, *FIGURES)
    table, *others = _table_sections(entries, runs, paper)
    remarks = list(pooling)
    for note in dict.fromkeys(note for result in runs.values() for note in result.notes):
        having = [name for name, result in runs.items() if note in result.notes]
        remarks.append(note if len(having) == len(runs) else f"{', '.join(having)}: {note}")
    _write_tables(out, entries, [table, *others], [*flag_lines(runs), *notes, *remarks])

    text = "The settings that set these runs apart."
    sections = [Section("What differs", text, rows)] if (rows := setting_rows(entries)) else []
    sections += [table, *others, *_write_figures(out, entries), *honesty_sections(out, results, runs)]
    sections += write_strips(out, runs, min(FIRST_LOOPS, max(1, _STRIP_ROWS // len(runs))))
    details = {
        "protocol": entries[0].result.record["protocol"],
        "models": {name: result.record["model"] for name, result in runs.items()},
    }
    verdict = comparison_verdict(results)
    verdict = replace(verdict, evidence=" ".join([verdict.evidence, *notes]))
    write_page(out / REPORT, out.absolute().name, sections, runs, remarks, details, verdict, results)
    print_score_table(table.rows)
    print_conclusion(runs, remarks, verdict)
    say(f"Tables: {' '.join(str(out / f'table1.{kind}') for kind in ('md', 'csv', 'tex'))}")
    say(f"Report: {out / REPORT}")


def compare(folders: Sequence[Path], out: Path, pool: bool = True, chosen: Sequence[str | None] = ()) -> None:
    """A run with no `chosen` name has its folder's, with as many folders above as it takes to tell them apart."""
    usual = short_names([str(folder.resolve()) for folder in folders])
    names = [own or name for name, own in zip_longest(usual, chosen)]
    names = [f"{name} {names[: n + 1].count(name)}" if names.count(name) > 1 else name for n, name in enumerate(names)]
    if len(set(names)) < len(names):
        raise UserError("Two runs would have the same name. Give each its own, as in NAME=FOLDER.")
    problems, entries = Problems(), []
    if len({folder.resolve() for folder in folders}) < len(folders):
        raise UserError("A run is named twice. Name each once.")
    with problems.noted():
        out = output_folder(out, "compare")
    for folder, name in zip(folders, names, strict=True):
        with problems.noted():
            entries.append(Entry.read(folder, name))
    problems.check()
    require_same_protocol({entry.name: entry.result for entry in entries})
    with locked(out):
        write_marker(out, "compare")
        write_comparison(out, entries, pool=pool)
