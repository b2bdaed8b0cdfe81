"""One self-contained HTML page: tables, figures, and loops that play side by side."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from stabletrain.evaluation.result import FIRST_LOOPS, Result
from stabletrain.files import write_text
from stabletrain.report.pictures import sprite_url
from stabletrain.report.text import label


@dataclass
class Section:
    title: str
    text: str = ""
    rows: list[list[str]] = field(default_factory=list)
    """A table; the first row is its header."""
    bold: set[tuple[int, int]] = field(default_factory=set)
    """(row, column) in `rows`."""
    image: str = ""
    """A data URL."""


def _players(results: Mapping[str, Result], numbers: list[int]) -> list[dict[str, Any]]:
    """For each loop, its real first frame and every model's video of it that was kept."""
    loops = []
    for number in numbers:
        players = []
        for name, result in results.items():
            if number in result.videos:
                value = result.values(result.ws_names[0])[number]
                score = f"{label(result.ws_names[0])} {'undefined' if value is None else f'{value:.2f}'}"
                video, start = result.videos[number], result.record["loops"][number]
                players.append({"name": name, "score": score, "sprite": sprite_url(video)})
        if players:
            loops.append(start | {"number": number, "players": players, "first": sprite_url(video[:1])})
            loops[-1] |= {"frames": len(video), "ratio": f"{video.shape[3]} / {video.shape[2]}"}
    return loops


def write_page(
    path: Path, title: str, sections: list[Section], results: Mapping[str, Result], notes: list[str], details: str
) -> None:
    worst = sorted({number for result in results.values() for number in result.record["worst"]})
    groups = {"Loops": _players(results, list(range(FIRST_LOOPS))), "Worst loops": _players(results, worst)}
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    page = environment.get_template("page.html").render(
        title=title,
        sections=sections,
        groups={name: loops for name, loops in groups.items() if loops},
        notes=notes,
        details=details,
    )
    write_text(path, page)
