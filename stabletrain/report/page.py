"""One self-contained HTML page: tables, figures, and loops that play side by side."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from stabletrain.evaluation.result import FIRST_LOOPS, Result
from stabletrain.files import write_text
from stabletrain.report.pictures import sprite_url
from stabletrain.report.plots import figure_url, path_figure
from stabletrain.report.text import check_rows, flag_lines, label, references_of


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


def honesty_sections(results: Mapping[str, Result]) -> list[Section]:
    """The errors along the way, and what the checks measured."""
    sections = []
    if figure := path_figure({**results, **references_of(results)}):
        text = "Each frame against the outward frame at its pose, and against the true frame where that is known."
        sections.append(Section("Along the way", text, image=figure_url(figure)))
    if rows := check_rows(results):
        text = "Speeds, contrast, detail and saturation are shares of the real ones, so 1 is right."
        sections.append(Section("Checks", text, rows))
    return sections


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
            loops[-1] |= {"frames": len(video), "turn": result.turn, "ratio": f"{video.shape[3]} / {video.shape[2]}"}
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
        flags=flag_lines(results),
        notes=notes,
        details=details,
    )
    write_text(path, page)
