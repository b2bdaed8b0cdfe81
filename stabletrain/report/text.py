"""Scores as text, for the terminal and for tables."""

from collections.abc import Iterable, Mapping
from typing import Any

from rich import box
from rich.table import Table

from stabletrain.evaluation.result import Result
from stabletrain.terminal import console, say


def label(name: str) -> str:
    """`ws_lpips` as the paper writes it."""
    return name.upper().replace("_", "-")


def score_text(score: Mapping[str, Any], signed: bool = False) -> str:
    if score["mean"] is None:
        return "undefined"
    form = f"{'+' if signed else ''}.{2 if abs(score['mean']) >= 10 else 3 if abs(score['mean']) >= 0.1 else 4}f"
    text = f"{score['mean']:{form}}"
    if score["ci95"]:
        text += f" [{score['ci95'][0]:{form}}, {score['ci95'][1]:{form}}]"
    return text + (f" ({score['undefined']} of {score['n']} undefined)" if score["undefined"] else "")


def score_line(result: Result) -> str:
    return ", ".join(f"{label(name)} {score_text(result.scores[name])}" for name in result.ws_names)


def score_rows(results: Mapping[str, Result]) -> list[list[str]]:
    """A header, then a row per score with a column per result."""
    first = next(iter(results.values()))
    rows = [["", *results]]
    for length, scores in first.record["by_length"].items():
        for name in scores if int(length) == first.length else first.ws_names:
            cells = [score_text(result.record["by_length"][length][name]) for result in results.values()]
            rows.append([label(name) + ("" if int(length) == first.length else f", N = {length}"), *cells])
    return rows


def protocol_sentence(result: Result) -> str:
    protocol = result.record["protocol"]
    return (
        f"{protocol['episodes']} {protocol['split']} loops of {result.length} steps out and {result.length} back, "
        "with 95% intervals. For WS, lower is better, and about 1 is no memory."
    )


def print_table(rows: list[list[str]]) -> None:
    table = Table(*rows[0], box=box.SIMPLE_HEAD)
    for row in rows[1:]:
        table.add_row(*row)
    if not console.is_terminal:  # a log has no width to wrap to
        console.width = 400
    console.print(table, soft_wrap=False)


def print_scores(results: Mapping[str, Result], notes: Iterable[str]) -> None:
    print_table(score_rows(results))
    say(protocol_sentence(next(iter(results.values()))))
    for note in notes:
        say(f"Note: {note}")
