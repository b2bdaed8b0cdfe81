"""The settings in which compared runs differ, and the score against each of them."""

from collections.abc import Mapping, Sequence
from typing import Any

from stabletrain.evaluation.pooled import COSTS
from stabletrain.report.curves import Curve, Plot
from stabletrain.report.entries import Entry
from stabletrain.report.formatting import flagged_name, label
from stabletrain.utils.local_paths import without_folders

_COST_TITLES = dict(zip(COSTS, ("Seconds per generated frame", "Seconds of training"), strict=True))
Settings = Mapping[str, Any]


def _settings(entries: Sequence[Entry]) -> list[Settings]:
    """Each entry's values. A section that only some runs have, such as a method's, is `on` or `off`."""
    keys = dict.fromkeys(key for entry in entries for key in entry.values)
    settings = [dict(entry.values) for entry in entries]
    methods = dict.fromkeys(".".join(key.split(".")[:2]) for key in keys if key.startswith("methods."))
    for section in [key for key in keys if any(other.startswith(f"{key}.") for other in keys)] + list(methods):
        for own, entry in zip(settings, entries, strict=True):
            is_on = entry.values.get(section) not in (None, False) or any(key.startswith(f"{section}.") for key in own)
            own[section] = "on" if is_on else "off"
    return list(settings)


def _varying(settings: Sequence[Settings]) -> list[str]:
    """The keys that differ among those who have them."""
    keys = dict.fromkeys(key for own in settings for key in own)
    return [key for key in keys if len({str(own[key]) for own in settings if key in own}) > 1]


def _value_text(own: Settings, key: str) -> str:
    return "-" if key not in own else "unset" if own[key] is None else without_folders(str(own[key]))


def setting_rows(entries: Sequence[Entry]) -> list[list[str]]:
    """A header, then a row for each setting that differs. Empty if none does."""
    settings = _settings(entries)
    rows = [[key, *(_value_text(own, key) for own in settings)] for key in _varying(settings)]
    return [["Setting", *(entry.name for entry in entries)], *rows] if rows else []


def _measures(entries: Sequence[Entry]) -> dict[str, list[Mapping[str, Any]]]:
    """By title: each entry's headline score, and the costs that any of them has."""
    name = entries[0].result.headlines[0]
    measures: dict[str, list[Mapping[str, Any]]] = {label(name): [entry.result.scores[name] for entry in entries]}
    for cost, title in _COST_TITLES.items():
        if any(costs := [entry.result.record["cost"].get(cost) for entry in entries]):
            measures[title] = [{"mean": seconds} for seconds in costs]
    return measures


def _plot(key: str, entries: Sequence[Entry], settings: Sequence[Settings]) -> Plot | None:
    """None if `key` varies only together with another, so that its own effect cannot be seen."""
    others, measures = [other for other in _varying(settings) if other != key], _measures(entries)
    names = [", ".join(f"{other}={_value_text(own, other)}" for other in others) for own in settings]
    if len(set(names)) == len(names):
        return None
    if not all(type(own[key]) in (int, float) for own in settings):
        rows = [
            f"{_value_text(own, key)}: {flagged_name(entry.name, entry.result)}"
            for own, entry in zip(settings, entries, strict=True)
        ]
        return Plot.of_dots({title: dict(zip(rows, scores, strict=True)) for title, scores in measures.items()})
    lines: dict[str, list[int]] = {}
    for place in sorted(range(len(entries)), key=lambda place: settings[place][key]):
        lines.setdefault(names[place], []).append(place)
    panels = {
        title: {name: Curve([settings[n][key] for n in own], [scores[n] for n in own]) for name, own in lines.items()}
        for title, scores in measures.items()
    }
    return Plot(panels, key)


def setting_plots(entries: Sequence[Entry]) -> dict[str, Plot]:
    """The headline score and the costs against each key that varies, for the entries that have that key."""
    settings, figures = _settings(entries), {}
    for key in _varying(settings):
        having = [place for place, own in enumerate(settings) if key in own]
        if figure := _plot(key, [entries[n] for n in having], [settings[n] for n in having]):
            figures[key] = figure
    return figures
