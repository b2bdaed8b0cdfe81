"""Scores with their intervals, as curves or as dots, at the width of a paper's column. There is no pyplot."""

import colorsys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from stabletrain.report.lettering import literal, wrapped

COLUMN, PANEL_HEIGHT, LINE = 3.3, 2.1, 0.15  # inches
LETTERS = 44  # in a line of a name
HEADROOM = 1.35  # of a panel with reference rows, over its highest curve
_COLOURS = ("#004488", "#e08a00", "#994455", "#6699cc", "#117733", "#000000", "#aa4499", "#999933")  # dark and light
_GREY = "#666666"
_DASHES = ((), (4, 2), (1, 1.5), (5, 1.5, 1, 1.5), (8, 2), (2, 2), (4, 1.5, 1, 1.5, 1, 1.5), (1, 3.5))  # in line widths
_MARKERS = {"o": "○", "s": "□", "^": "△", "D": "◇", "v": "▽", "x": "×", "+": "+"}  # seven, so that pairs seldom recur


@dataclass
class Curve:
    x: Sequence[Any]
    scores: Sequence[Mapping[str, Any]]
    """Each has `mean`, and perhaps `ci95`."""

    def arrays(self) -> np.ndarray:
        """(3,N): the means, and the lower and upper ends of their intervals. What is undefined is NaN."""
        return np.array([[s["mean"], *(s.get("ci95") or (None, None))] for s in self.scores], dtype=float).T


@dataclass
class Look:
    """Curves differ in more than colour, so that they can be told apart in grey, and where they coincide."""

    colour: str
    dashes: tuple[float, ...]
    marker: str = ""

    @property
    def symbol(self) -> str:
        return _MARKERS.get(self.marker, "")


def colours(names: Collection[str]) -> dict[str, str]:
    """A colour for each name, and no two alike. Up to eight are also apart for colour-blind readers."""
    hues = (to_hex(colorsys.hls_to_rgb(n / len(names), (0.3, 0.55)[n % 2], 0.8)) for n in range(len(names)))
    return dict(zip(names, _COLOURS if len(names) <= len(_COLOURS) else hues, strict=False))


@dataclass
class Plot:
    """A panel for each title, with a line for each name, or without an `x_label` a row."""

    panels: Mapping[str, Mapping[str, Curve]]
    x_label: str | None
    references: Collection[str] = ()
    """These curves are grey, and do not set the scale."""

    @classmethod
    def of_dots(cls, panels: Mapping[str, Mapping[str, Mapping[str, Any]]]) -> "Plot":
        return cls({title: {n: Curve([""], [one]) for n, one in own.items()} for title, own in panels.items()}, None)

    @property
    def looks(self) -> dict[str, Look]:
        """A name has one in all panels."""
        names = dict.fromkeys(name for curves in self.panels.values() for name in curves)
        own = colours([name for name in names if name not in self.references]).items()
        looks = {name: Look(colour, _DASHES[n % 8], [*_MARKERS][n % 7]) for n, (name, colour) in enumerate(own)}
        greys = enumerate(name for name in names if name not in looks)
        return looks | {name: Look(_GREY, _DASHES[1 + n % 7]) for n, name in greys}

    @property
    def legend(self) -> dict[str, Look]:
        return self.looks if self.x_label and len(self.looks) > 1 else {}

    def rows(self) -> list[list[Any]]:
        """Every number that is drawn, below a header."""
        body = [
            [title, name, x, score["mean"], *(score.get("ci95") or (None, None))]
            for title, curves in self.panels.items()
            for name, curve in curves.items()
            for x, score in zip(curve.x, curve.scores, strict=True)
        ]
        return [["panel", "name", self.x_label or "x", "mean", "low", "high"], *body]

    def figure(self, only: str | None = None) -> Figure:
        """The panels one below the other, with their legend; or `only` one of them, without it."""
        titles, legend = ([only], {}) if only else (list(self.panels), self.legend)
        lines = {name: wrapped(name, LETTERS).count("\n") + 1 for name in self.looks}
        height = PANEL_HEIGHT if self.x_label else 0.6 + LINE * sum(count + 1.2 for count in lines.values())
        with rc_context({"font.size": 8, "axes.spines.top": False, "axes.spines.right": False}):
            size = COLUMN, height * len(titles) + LINE * sum(lines[name] + 0.1 for name in legend)
            figure, drawn = Figure(size, dpi=200, layout="constrained"), dict[str, Any]()
            for axes, title in zip(figure.subplots(len(titles), squeeze=False)[:, 0], titles, strict=True):
                axes.set_title(wrapped(title, LETTERS), fontsize=9)
                axes.tick_params(labelsize=8)
                axes.grid(alpha=0.2)
                if self.x_label:
                    drawn |= self._draw_curves(axes, self.panels[title])
                else:
                    self._draw_dots(axes, self.panels[title], lines)
            if legend:
                names = [wrapped(name, LETTERS) for name in drawn]
                figure.legend([*drawn.values()], names, loc="outside lower left", frameon=False, handlelength=3)
        return figure

    def _draw_curves(self, axes: Axes, curves: Mapping[str, Curve]) -> dict[str, Any]:
        drawn, looks = {}, self.looks
        count = sum(name not in self.references for name in looks)
        for place, (name, look) in enumerate(looks.items()):
            if (curve := curves.get(name)) is None:
                continue
            (mean, low, high), is_own = curve.arrays(), name not in self.references
            slim = place / max(1, count - 1) if count > 1 and is_own else 1  # later ones leave earlier ones in view
            stride = max(1, len(curve.x) // 6)
            style: dict[str, Any] = {"dashes": look.dashes, "linewidth": 2 - slim if is_own else 0.8}
            style |= {"marker": look.marker, "markersize": 7 - 3.5 * slim, "markerfacecolor": "none"}
            (drawn[name],) = axes.plot(curve.x, mean, color=look.colour, markevery=(place % stride, stride), **style)
            if is_own:
                axes.fill_between(curve.x, low, high, color=look.colour, alpha=0.15, linewidth=0)
            if len(curve.x) == 1:  # a band of one point has no width
                axes.vlines(curve.x, low, high, color=look.colour, alpha=0.4, linewidth=3)
        places = sorted({x for curve in curves.values() for x in curve.x})
        if all(type(x) is int for x in places):
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
            if len(places) <= 6 and np.diff(places).min(initial=10**12) >= 0.1 * np.ptp(places):
                axes.set_xticks(places)
        axes.set_xlabel(wrapped(self.x_label, LETTERS))
        self._fit_to_models(axes, curves)
        return drawn

    def _fit_to_models(self, axes: Axes, curves: Mapping[str, Curve]) -> None:
        """A reference row may leave the panel, where fitting it in would flatten the models' curves."""
        tops = {name: np.nan_to_num(curve.arrays()[0]).max() for name, curve in curves.items()}
        own = max((np.nan_to_num(c.arrays()).max() for n, c in curves.items() if n not in self.references), default=0)
        if own > 0 and (above := [name for name in tops if tops[name] > HEADROOM * own]):
            axes.set_ylim(0, HEADROOM * own)
            lines = "\n".join(f"↑ {name} reaches {tops[name]:.2g}" for name in above)
            box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.85, "pad": 2}
            axes.text(0.02, 0.98, literal(lines), transform=axes.transAxes, va="top", fontsize=6, color=_GREY, bbox=box)

    def _draw_dots(self, axes: Axes, curves: Mapping[str, Curve], lines: Mapping[str, int]) -> None:
        """Each name stands above its dot, in so many `lines`."""
        place = 0.0
        for name, curve in curves.items():
            (mean, low, high), colour = curve.arrays()[:, 0], self.looks[name].colour
            place += lines[name] + 1.2
            axes.plot([mean], [place], "o", color=colour, markersize=4)
            axes.plot([low, high], [place, place], "|-", color=colour, markersize=6)
            above = {"transform": axes.get_yaxis_transform(), "va": "bottom", "in_layout": False}
            axes.text(0, place - 0.4, wrapped(name, LETTERS), None, **above)
        axes.set(ylim=(place + 0.6, 0.4), yticks=[])
        axes.spines["left"].set_visible(False)
        axes.xaxis.set_major_locator(MaxNLocator(4))
