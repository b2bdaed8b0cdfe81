"""Results as rows and lines of text, and the summary that the terminal shows."""

from collections.abc import Iterable, Iterator, Mapping
from textwrap import fill

from rich import box
from rich.table import Table

from stabletrain.evaluation.result import Result
from stabletrain.report import meanings
from stabletrain.report.formatting import INTERVAL, cell, cell_parts, flag_text, label, score_text
from stabletrain.report.verdict import Verdict, before_and_after, change_text, run_verdict
from stabletrain.utils.pixels import size_text
from stabletrain.utils.terminal import console, say

CHANGE = "Change"
_PROSE_WIDTH = 110
_NO_BREAK = "\u00a0"
_COLUMN_GAP = 3  # what rich puts between two columns


def score_doubts(results: Mapping[str, Result]) -> list[str]:
    """The name of each score that is flagged by itself, and why."""
    scores = (item for result in results.values() for item in result.scores.items())
    return list(dict.fromkeys(f"{label(name)}: {score['flag']}." for name, score in scores if "flag" in score))


def flag_lines(results: Mapping[str, Result]) -> list[str]:
    """A line for each failed check of each result, and for each score that is in doubt by itself."""
    lines = [
        f"FLAG {flag['name']}: {name}, N = {flag['length']}: {flag['reason']}."
        for name, result in results.items()
        for flag in result.flags
    ]
    return lines + [f"FLAG {doubt}" for doubt in score_doubts(results)]


def score_line(result: Result) -> str:
    """The headline scores and the flags, for a log."""
    line = ", ".join(f"{label(name)} {score_text(result.scores[name])}" for name in result.headlines)
    return line + (f". FLAGGED: {flag_text(result)}" if result.flags else "")


def named_rows(results: Mapping[str, Result]) -> Iterator[tuple[str, list[str]]]:
    """Each score's name in scores.json, and its row: a title, then a cell per result."""
    first = next(iter(results.values()))
    for length, names in first.record["by_length"].items():
        own, is_headline = [r.record["by_length"][length] for r in results.values()], int(length) == first.length
        for name in names if is_headline else first.headlines:
            yield name, [label(name) + ("" if is_headline else f", N = {length}"), *(cell(s, name) for s in own)]
            for part in ("discrepancy", "dynamics") if is_headline and name in first.ws_names else ():
                yield part, [f"  {part}", *(cell(scores[name], part) for scores in own)]
    for name in dict.fromkeys(
        name for r in results.values() for name in r.paths if name not in r.scores and not r.is_replay
    ):
        yield name, [label(name), *(cell(result.paths, name) for result in results.values())]


def score_rows(results: Mapping[str, Result]) -> list[list[str]]:
    """A header, then a row per score with a column per result."""
    return [["", *results], *(row for _, row in named_rows(results)), ["Flags", *map(flag_text, results.values())]]


def rows_with_changes(results: Mapping[str, Result]) -> list[list[str]]:
    """`score_rows`. A training run's also have each score's paired change, and a word for it."""
    rows = score_rows(results)
    if pair := before_and_after(results):
        before, after = pair
        changes = {"": CHANGE} | {label(name): change_text(after, before, name) for name in after.scores}
        for row in rows:
            row.insert(3, changes.get(row[0], ""))
    return rows


def references_of(results: Mapping[str, Result]) -> dict[str, Result]:
    """The reference rows. Results that compare have the same ones."""
    return next((result.references for result in results.values() if result.references), {})


def reference_table(results: Mapping[str, Result]) -> list[list[str]]:
    """A header, then each reference row, with the scores that are worth reading against it. Empty if there are none."""
    rows, first = references_of(results), next(iter(results.values()))
    parts = [name for name in first.scores if name.startswith(("turned_", "walked_"))]
    names = [*first.headlines, *(name for name in first.paths if name.startswith("before_last_")), *parts]
    body = [[row, *(cell(r.paths | r.scores, name) for name in names), flag_text(r)] for row, r in rows.items()]
    return [["Reference", *map(label, names), "Flags"], *body] if body else []


def scope_sentence(result: Result) -> str:
    """What was scored, how many times, and at which resolution."""
    protocol, loop = result.record["protocol"], dict(result.record.get("loop", {}))
    size = f"scored at {size_text(protocol['resolution'])} pixels"
    recordings = len(set(result.recordings))
    size += f", with 95% intervals over {recordings} recordings" if recordings > 1 else ", from one recording"
    if futures := protocol.get("replay", {}).get("futures"):
        steps = " to ".join(map(str, sorted({min(futures), max(futures)})))
        return (
            f"{protocol['episodes']} {protocol['split']} clips of {steps} recorded steps after a marked past of up "
            f"to {protocol['context']} real frames, {size}."
        )
    if result.is_replay:
        return (
            f"{protocol['episodes']} {protocol['split']} clips of {result.length} recorded steps after "
            f"{protocol['context']} real frames, {size}."
        )
    name = f" ({loop['name']})" if loop.get("name") else ""
    return (
        f"{protocol['episodes']} {protocol['split']} loops{name} of {result.turn} steps out and "
        f"{loop.get('back', result.turn)} back, {size}."
    )


def protocol_sentence(result: Result) -> str:
    """`scope_sentence`, and which way is better, for a table that stands alone."""
    if result.kind == "revisit":
        return f"{scope_sentence(result)} The last frame is compared with the recorded one. Lower errors are better."
    if result.is_replay:
        return f"{scope_sentence(result)} Each frame is compared with the recorded one. Lower is better, but for PSNR."
    return f"{scope_sentence(result)} For WS, lower is better, and about 1 is no memory."


def print_table(rows: list[list[str]]) -> None:
    """The first row is the header."""
    table = Table(*rows[0], box=box.SIMPLE_HEAD)
    for row in rows[1:]:
        table.add_row(*row)
    if not console.is_terminal:  # a log has no width to wrap to
        console.width = 400
    console.print(table, soft_wrap=False)


def print_score_table(rows: list[list[str]]) -> None:
    """Columns that do not fit the terminal go into further tables, so that no interval breaks across lines."""
    if not console.is_terminal:
        return print_table(rows)

    def stacked(text: str) -> str:
        mean, interval, remarks = cell_parts(text)
        return "\n".join(filter(None, [f"{mean} {interval}".strip(), remarks]))

    rows = [[row[0], *map(stacked, row[1:])] for row in rows]
    widths = [_COLUMN_GAP + max(map(len, "\n".join(column).split("\n"))) for column in zip(*rows, strict=True)]
    groups: list[list[int]] = []
    for column in range(1, len(widths)):
        if not groups or sum(widths[c] for c in (*groups[-1], column)) >= console.width:
            groups.append([0])
        groups[-1].append(column)
    for group in groups:
        print_table([[row[column] for column in group] for row in rows])


def say_wrapped(text: str, indent: str = "") -> None:
    """A terminal gets lines that break between words, and never inside an interval. A log gets one line."""
    if console.is_terminal:
        whole = INTERVAL.sub(lambda found: found[0].replace(" ", _NO_BREAK), text)
        lines = fill(whole, min(console.width, _PROSE_WIDTH), subsequent_indent=indent, break_on_hyphens=False)
        text = lines.replace(_NO_BREAK, " ")
    say(text)


def print_verdict(verdict: Verdict) -> None:
    """Set apart by blank lines."""
    for line in ("", f"Verdict: {verdict.sentence}", verdict.evidence, ""):
        say_wrapped(line)


def print_conclusion(results: Mapping[str, Result], notes: Iterable[str], verdict: Verdict | None) -> None:
    """What follows the tables: how to read them, the flags, the notes, and last the verdict, where the eye falls."""
    first = next(iter(results.values()))
    say_wrapped(scope_sentence(first))
    say_wrapped(meanings.PROTOCOLS[first.kind])
    for name in (name for name in references_of(results) if name in meanings.REFERENCES):
        say_wrapped(f"- {name}: {meanings.REFERENCES[name]}", "  ")
    if lines := flag_lines(results):
        say("\nA flag is a failed check, and a flagged score is no evidence of memory.")
    raised = dict.fromkeys(flag["name"] for result in results.values() for flag in result.flags)
    for line in [*lines, *(f"- {name}: {meanings.FLAGS[name]}" for name in raised if name in meanings.FLAGS)]:
        say_wrapped(line, "  ")
    for note in notes:
        say(f"Note: {note}")
    if verdict:
        print_verdict(verdict)


def print_scores(results: Mapping[str, Result], notes: Iterable[str]) -> None:
    """The summary of a run or an evaluation. Errors along the way are left to the report if the loop is the paper's."""
    first, rows = next(iter(results.values())), [["", "Better", *results]]
    hidden = set() if "loop" in first.record["protocol"] else {*map(label, first.paths.keys() - first.scores.keys())}
    for name, (title, *cells) in named_rows(results):
        if title not in hidden:
            better = meanings.score_meaning(name, first.is_replay).better
            rows.append([title, {meanings.LOWER: "lower", meanings.HIGHER: "higher"}.get(better, ""), *cells])
    print_score_table([*rows, ["Flags", "", *map(flag_text, results.values())]])
    if references := reference_table(results):
        shown = [column for column, title in enumerate(references[0]) if title not in hidden]
        print_score_table([[row[column] for column in shown] for row in references])
    print_conclusion(results, notes, run_verdict(results))
