"""The loops or clips that a page plays, each with the models side by side."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from stabletrain.evaluation.previews import from_preview
from stabletrain.evaluation.result import FIRST_LOOPS, Result
from stabletrain.report.formatting import label, number_text, unit_of
from stabletrain.report.pictures import sprite_url

SIDE_BY_SIDE = 4  # with more models than this, a row holds only those that matter most
WORST_IN_ALL = 12  # with many models, fewer of each one's worst loops are shown


@dataclass
class Screen:
    name: str
    caption: str
    sprite: str
    """The data URL of its frames, one below the other. Empty if the video was not kept."""
    plays: bool = True


@dataclass
class Player:
    title: str
    screens: list[Screen]
    frames: int
    turn: int
    """The frame after which the way back begins."""
    shape: str
    """Of a frame, as CSS's `aspect-ratio`."""


def _screen(name: str, result: Result, number: int, frames: int) -> Screen:
    headline = result.headlines[0]
    score = f"{label(headline)} {number_text(result.values(headline)[number])}"
    if number in result.videos:
        return Screen(name, score, sprite_url(result.videos[number]))
    if number in result.previews:
        preview = sprite_url(from_preview(result.previews[number], frames))
        return Screen(name, f"{score} (the video is shown compressed)", preview)
    return Screen(name, f"{score} (its video was not kept)", "", plays=False)


def _kept(shelves: Iterable[Mapping[int, np.ndarray]], number: int) -> np.ndarray | None:
    return next((shelf[number] for shelf in shelves if number in shelf), None)


def players(results: Mapping[str, Result], numbers: Iterable[int]) -> list[Player]:
    """Each of these loops of which some result has the whole video. What is real comes first, then each model."""
    found = []
    for number in numbers:
        if (video := _kept((result.videos for result in results.values()), number)) is None:
            continue
        first, recorded = next(iter(results.values())), _kept((r.recorded for r in results.values()), number)
        if recorded is None:
            real = Screen("Real start", "The view to come back to", sprite_url(video[:1]), plays=False)
        else:
            real = Screen("Recorded", "What really happened", sprite_url(recorded))
        start = first.record["loops"][number]
        title = f"{unit_of(first).capitalize()} {number}: {start['episode']}, frame {start['position']}"
        screens = [real, *(_screen(name, result, number, len(video)) for name, result in results.items())]
        found.append(Player(title, screens, len(video), first.turn, f"{video.shape[3]} / {video.shape[2]}"))
    return found


def _cast(results: Mapping[str, Result], wanted: Sequence[str], count: int) -> Mapping[str, Result]:
    """All the results if they are few, and otherwise the first `count` that are `wanted`."""
    chosen = list(dict.fromkeys(wanted))[:count]
    return results if len(results) <= SIDE_BY_SIDE else {name: results[name] for name in results if name in chosen}


def opening_players(results: Mapping[str, Result], ranking: Sequence[str]) -> list[Player]:
    """Loop 0, which nobody chose. Of many results, it shows the first and the best."""
    return players(_cast(results, [*list(results)[:1], *ranking], SIDE_BY_SIDE - 1), [0])


def further_players(results: Mapping[str, Result]) -> list[Player]:
    """The first loops that the opening has not shown with every result."""
    return players(results, range(len(results) <= SIDE_BY_SIDE, FIRST_LOOPS))


def worst_players(results: Mapping[str, Result], ranking: Sequence[str]) -> dict[str, list[Player]]:
    """Each result's own worst loops, worst first, with the results in the order of `ranking`."""
    count, first = max(1, WORST_IN_ALL // max(1, len(results))), list(results)[:1]
    groups = {
        name: players(_cast(results, [name, *first, *ranking], 2), results[name].record["worst"][:count])
        for name in ranking
    }
    return {name: group for name, group in groups.items() if group}
