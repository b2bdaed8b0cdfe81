"""Drawing scores with their intervals, as curves or as dots. There is no pyplot, so no display and no shared state."""

import colorsys
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from stabletrain.report.pictures import data_url

PANEL_WIDTH, PANEL_HEIGHT = 3.6, 3.0  # inches; a panel fills the width of a phone
HEADROOM = 1.35  # of a panel with reference rows, over its highest curve
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#8c564b")
_GREY = "#666666"
_DASHES = {"-": "", "--": "6 3", ":": "1.5 2.5", "-.": "6 2 1.5 2"}  # matplotlib's names, and SVG's patterns


@dataclass
class Curve:
    x: Sequence[Any]
    scores: Sequence[Mapping[str, Any]]
    """Each has `mean`, and perhaps `ci95`."""

    def arrays(self) -> np.ndarray:
        """(3,N): the means, and the lower and upper ends of their intervals. What is undefined is NaN."""
        return np.array([[s["mean"], *(s.get("ci95") or (None, None))] for s in self.scores], dtype=float).T


@dataclass
class LegendEntry:
    """A curve's name and its look, as SVG spells it."""

    name: str
    colour: str
    dashes: str


Panels = Mapping[str, Mapping[str, Curve]]
"""By title, then by the name of the curve."""


def literal(text: object) -> str:
    """Matplotlib reads $…$ as mathematics."""
    return str(text).replace("$", r"\$")


def colours(names: Collection[str]) -> dict[str, str]:
    """A colour for each name, and no two alike. Up to eight are also apart for colour-blind readers."""
    hues = (to_hex(colorsys.hls_to_rgb(n / len(names), (0.3, 0.55)[n % 2], 0.8)) for n in range(len(names)))
    return dict(zip(names, _COLOURS if len(names) <= len(_COLOURS) else hues, strict=False))


def _panels(titles: Collection[str], height: float) -> tuple[Figure, list[Axes]]:
    figure = Figure((PANEL_WIDTH * len(titles), height), dpi=140, layout="constrained")
    row = list(figure.subplots(1, len(titles), squeeze=False)[0])
    for axes, title in zip(row, titles, strict=True):
        axes.set_title(literal(title), fontsize=11)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.2)
    return figure, row


def _fit_to_models(axes: Axes, curves: Mapping[str, Curve], references: Collection[str]) -> None:
    """A reference row may leave the panel, where fitting it in would flatten the models' curves."""
    tops = {name: np.nan_to_num(curve.arrays()[0]).max() for name, curve in curves.items()}
    own = max((np.nan_to_num(c.arrays()).max() for name, c in curves.items() if name not in references), default=0)
    if own > 0 and (above := [name for name in tops if tops[name] > HEADROOM * own]):
        axes.set_ylim(0, HEADROOM * own)
        lines = "\n".join(f"↑ {name} reaches {tops[name]:.2g}" for name in above)
        box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.85, "pad": 2}
        axes.text(0.02, 0.98, lines, transform=axes.transAxes, va="top", fontsize=8, color=_GREY, bbox=box)


def curves_figure(panels: Panels, x_label: str, references: Collection[str] = ()) -> Figure:
    """A panel per title, with a line and its interval per named curve. A name has one look in all panels.

    The curves named in `references` are grey and dashed, and do not set the scale.
    """
    names = dict.fromkeys(name for curves in panels.values() for name in curves)
    solid = colours([name for name in names if name not in references])
    dashed = dict(zip(references, itertools.cycle(list(_DASHES)[1:])))
    (figure, row), lines = _panels(panels, PANEL_HEIGHT), {}
    for axes, curves in zip(row, panels.values(), strict=True):
        for name, curve in curves.items():
            x = curve.x if all(type(x) in (int, float) for x in curve.x) else list(map(literal, curve.x))
            (mean, low, high), colour = curve.arrays(), solid.get(name, _GREY)
            look = (
                {"ls": dashed[name], "lw": 1} if name in dashed else {"marker": "o" if len(x) < 12 else "", "ms": 3.5}
            )
            (lines[name],) = axes.plot(x, mean, color=colour, label=name, **look)
            if name in solid:
                axes.fill_between(x, low, high, color=colour, alpha=0.15, linewidth=0)
            if len(x) == 1:  # a band of one point has no width
                axes.vlines(x, low, high, color=colour, alpha=0.4, linewidth=3)
            if all(type(x) is int for x in curve.x):
                axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.set_xlabel(fill(literal(x_label), 40))
        _fit_to_models(axes, curves, references)
    if len(lines) > 1:
        columns = min(2, len(panels))
        figure.set_figheight(PANEL_HEIGHT + 0.22 * -(-len(lines) // columns))
        labels = list(map(literal, lines))
        figure.legend(list(lines.values()), labels, loc="outside lower center", ncols=columns, frameon=False)
    return figure


def dots_figure(panels: Mapping[str, Mapping[str, Mapping[str, Any]]]) -> Figure:
    """A panel per title, with a row per name: its score's mean as a dot, and the interval as a bar."""
    colour_of = colours(next(iter(panels.values())))
    figure, row = _panels(panels, 0.9 + 0.45 * len(colour_of))
    for axes, scores in zip(row, panels.values(), strict=True):
        for place, (name, score) in enumerate(scores.items()):
            mean, low, high = Curve([name], [score]).arrays()[:, 0]
            axes.plot([mean], [place], "o", color=colour_of[name], markersize=5)
            axes.plot([low, high], [place, place], "|-", color=colour_of[name], markersize=8)
            caption = axes.text(0, place - 0.22, literal(name), transform=axes.get_yaxis_transform(), fontsize=9)
            caption.set(in_layout=False, clip_on=True)  # a long name must not squeeze the panel
        axes.set(ylim=(len(scores) - 0.5, -0.75), yticks=[])
        axes.spines["left"].set_visible(False)
        axes.xaxis.set_major_locator(MaxNLocator(4))
    return figure


def figure_image(figure: Figure) -> Image.Image:
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def panel_urls(figure: Figure) -> list[str]:
    """Each panel as a PNG of its own, without the legend, so that a page can stack them."""
    image = figure_image(figure)
    lefts, bottoms, rights, tops = np.array([axes.get_tightbbox().extents for axes in figure.axes]).T  # type: ignore[union-attr]
    upper, lower = image.height - tops.max() - 2, image.height - bottoms.min() + 2
    return [
        data_url(image.crop((left - 2, upper, right + 2, lower))) for left, right in zip(lefts, rights, strict=True)
    ]


def legend_of(figure: Figure) -> list[LegendEntry]:
    """What the legend of a `curves_figure` lists, for a page to set as text."""
    lines = {str(line.get_label()): line for axes in figure.axes for line in axes.lines} if figure.legends else {}
    return [
        LegendEntry(name, to_hex(one.get_color()), _DASHES[str(one.get_linestyle())]) for name, one in lines.items()
    ]
