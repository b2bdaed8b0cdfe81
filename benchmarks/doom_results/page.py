"""Writing tables and pictures into a page of the docs, between its markers."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from PIL.Image import Image

from stabletrain.report.tables import markdown_table
from stabletrain.utils.errors import UserError

T = TypeVar("T")
Rows = list[list[str]]
Tables = Mapping[str, Callable[[Path], Rows]]
Pictures = Mapping[str, Callable[[Path], Image]]


def _made(out: Path, makers: Mapping[str, Callable[[Path], T]]) -> dict[str, T]:
    made = {}
    for name, make in makers.items():
        try:
            made[name] = make(out)
        except (UserError, FileNotFoundError) as missing:
            print(f"{name} is left as it was: {missing}")
    return made


def write(out: Path, tables: Tables, pictures: Pictures, page: Path | None) -> None:
    texts = {name: markdown_table(rows, set()) for name, rows in _made(out, tables).items()}
    (out / "results.md").write_text("\n".join(f"## {name}\n\n{table}" for name, table in texts.items()), "utf-8")
    text = page.read_text("utf-8") if page else ""
    for name, picture in _made(out, pictures).items():
        picture.save((page.parent if page and f"({name})" in text else out) / name, optimize=True)
    if page:
        for name in (name for name in texts if f"<!-- {name} -->" in text):
            before, marker, rest = text.partition(f"<!-- {name} -->\n")
            text = before + marker + texts[name] + rest[rest.index("<!-- end -->") :]
        page.write_text(text, "utf-8")
