"""One table as Markdown, CSV and LaTeX, with users' names staying text in each."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Sequence
from typing import Any

Bold = set[tuple[int, int]]
_DAGGER = r"$^\dagger$"
_LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    "Ø": r"\O{}",
    "æ": r"\ae{}",
    "Æ": r"\AE{}",
    "ł": r"\l{}",
    "Ł": r"\L{}",
}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)


def markdown_text(text: str) -> str:
    escaped = re.sub(r"([\\`*_|~$\[\]])", r"\\\1", " ".join(text.split()))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def markdown_table(rows: Sequence[Sequence[str]], bold: Bold, all_text: bool = False) -> str:
    """The first row and column are text. The other cells are our own numbers, unless it is `all_text`."""
    cells = [
        [
            markdown_text(cell) if all_text or 0 in (r, c) else f"**{cell}**" if (r, c) in bold else cell
            for c, cell in enumerate(row)
        ]
        for r, row in enumerate(rows)
    ]
    cells.insert(1, ["---"] * len(rows[0]))
    return "".join(f"| {' | '.join(row)} |\n" for row in cells)


def csv_table(rows: Sequence[Sequence[Any]]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. Numbers stay numbers."""
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]", cell) else cell for cell in row]
        for row in rows
    )
    return buffer.getvalue()


def _latex_letter(char: str) -> str:
    if char in _LATEX or char.isascii():
        return _LATEX.get(char, char)
    base, *marks = list(unicodedata.normalize("NFD", char))
    if base.isascii() and marks and all(mark in _ACCENTS for mark in marks):
        for mark in marks:
            base = f"\\{_ACCENTS[mark]}{{{base}}}"
        return base
    return f"U+{ord(char):04X}"  # pdflatex stops at a letter that it has no glyph for


def latex_text(text: str) -> str:
    escaped = "".join(map(_latex_letter, unicodedata.normalize("NFC", " ".join(text.split()))))
    return f"{{}}{escaped}" if escaped.startswith(("[", "*")) else escaped  # or the \\ before would take it


def latex_table(rows: Sequence[Sequence[str]], bold: Bold, flagged: Collection[int] = ()) -> str:
    """A `tabular` that needs no package. The names of the `flagged` rows have a dagger, which a last line explains."""
    lines = [
        " & ".join(
            (f"\\textbf{{{latex_text(cell)}}}" if (r, c) in bold else latex_text(cell))
            + _DAGGER * (r in flagged and not c)
            for c, cell in enumerate(row)
        )
        + r" \\"
        for r, row in enumerate(rows)
    ]
    meaning = (
        rf"\multicolumn{{{len(rows[0])}}}{{l}}{{{_DAGGER} Failed a check, so its scores are no evidence of memory.}} \\"
    )
    begin = f"\\begin{{tabular}}{{l{'c' * (len(rows[0]) - 1)}}}"
    return "\n".join(
        [begin, r"\hline", lines[0], r"\hline", *lines[1:], r"\hline", *[meaning] * bool(flagged), r"\end{tabular}", ""]
    )
