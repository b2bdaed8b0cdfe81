"""The figures of a report."""

import base64
import io
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.text import Text

from stabletrain.evaluation.result import Part, Result
from stabletrain.report.curves import COLUMN, Curve, Plot
from stabletrain.report.formatting import flagged_name, label
from stabletrain.report.lettering import literal, spelt
from stabletrain.report.pictures import STRIP_FRAMES, Sheet
from stabletrain.storage.outputs import publishing


def _marked(results: Mapping[str, Result]) -> dict[str, Result]:
    """A figure travels without its table, so its names carry the flags."""
    return {flagged_name(name, result): result for name, result in results.items()}


def length_plot(results: Mapping[str, Result]) -> Plot:
    """The paper's Figure 5: discrepancy, dynamics and WS against N. With one length, each result is a row."""
    first = next(iter(results.values()))
    name, lengths = first.ws_names[0], sorted(first.record["protocol"]["lengths"])

    def curves(part: Part | None) -> dict[str, Curve]:
        scores = {run: [r.record["by_length"][str(n)][name] for n in lengths] for run, r in _marked(results).items()}
        return {run: Curve(lengths, [s[part] if part else s for s in own]) for run, own in scores.items()}

    panels = {"Discrepancy d(a,c)": curves("discrepancy"), "Dynamics": curves("dynamics"), label(name): curves(None)}
    if len(lengths) > 1:
        return Plot(panels, "N, steps out")
    return Plot.of_dots({title: {run: one.scores[0] for run, one in own.items()} for title, own in panels.items()})


def path_plot(results: Mapping[str, Result], references: Mapping[str, Result] | None = None) -> Plot | None:
    """The error at each step: against the outward frame at the same pose, and against the true frame."""
    panels: dict[str, dict[str, Curve]] = {}
    turn, references = next(iter(results.values())).turn, references or {}
    for run, result in {**_marked(results), **references}.items():
        for kind, first in (("way_back_", turn + 1), ("truth_", 1)):
            if name := next((name for name in result.paths if name.startswith(kind)), None):
                curve = result.paths[name]["curve"]
                panels.setdefault(label(name), {})[run] = Curve(list(range(first, first + len(curve))), curve)
    return Plot(panels, "step", references) if panels else None


def horizon_plot(results: Mapping[str, Result], references: Mapping[str, Result] | None = None) -> Plot:
    """A replay's error at each step, by its first distance that is taken at every step."""
    paths, rows = next(iter(results.values())).paths, {**_marked(results), **(references or {})}
    distance = next((name.partition("_")[2] for name in paths if name.startswith(("seen_", "replay_"))), "")
    wanted = (f"replay_{distance}", f"seen_{distance}", f"unseen_{distance}", "misalignment")
    names = [name for name in wanted if name in paths and all(name in one.scores for one in results.values())]
    steps = list(range(1, len(paths[names[0]]["curve"]) + 1))
    panels = {label(n): {run: Curve(steps, r.paths[n]["curve"]) for run, r in rows.items()} for n in names}
    return Plot(panels, "step", references or ())


def drift_plot(results: Mapping[str, Result]) -> Plot | None:
    """KID at each step of a replay's long runs, beside that of the recorded frames."""
    drifts = {run: result.record["drift"] for run, result in _marked(results).items() if "drift" in result.record}
    if not drifts:
        return None
    first = next(iter(drifts.values()))
    curves = {run: Curve(drift["steps"], drift["curve"]) for run, drift in drifts.items()}
    real = {"Real against real": Curve(first["steps"], first["real_curve"])}
    return Plot({"KID": curves | real}, "step", real)


def _heat_map(finding: Mapping[str, Any]) -> Figure:
    """Without `limits`, values of both signs get a scale that is centred on 0. A None is left blank."""
    values = np.ma.masked_invalid(np.array(finding["values"], dtype=float))
    low, high = values.compressed().min(initial=0), np.abs(values.compressed()).max(initial=0)
    low, high = finding.get("limits") or (-high if low < 0 else 0, high)
    height, width = (3.5 + 0.11 * side for side in values.shape)
    figure = Figure((width + 1, height), dpi=110, layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(values, cmap="RdBu_r" if low < 0 else "Reds", vmin=low, vmax=high, aspect="auto")
    figure.colorbar(image, shrink=0.7)
    axes.set_xticks(range(values.shape[1]), [*map(literal, finding["columns"])], rotation=90, fontsize=7)
    axes.set_yticks(range(values.shape[0]), [*map(literal, finding["rows"])], fontsize=7)
    axes.set(xlabel=literal(finding["x_label"]), ylabel=literal(finding["y_label"]))
    return figure


def finding_figures(result: Result) -> dict[str, Figure]:
    """A figure for each of its methods' findings that is a heat map, by the finding's key."""
    return {key: _heat_map(finding) for key, finding in result.heat_maps.items()}


def sheet_figure(sheet: Sheet) -> Figure:
    """Film strips across two columns, in which captions stay text and pixels stay sharp. Lengths are in inches."""
    height, width = next(iter(sheet.rows.values())).shape[2:]
    gap, line = max(1, width // 40), 0.2
    pixel = 2 * COLUMN / max(STRIP_FRAMES, *map(len, sheet.rows.values())) / width
    across, down = (width + gap) * pixel, height * pixel + line
    size = max(map(len, sheet.rows.values())) * across, len(sheet.rows) * down + line
    figure = Figure(size)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, size[0]), ylim=(size[1], 0), autoscale_on=False)
    axes.set_axis_off()
    for row, (caption, frames) in enumerate(sheet.rows.items()):
        strip = np.hstack(list(np.pad(frames, [(0, 0)] * 3 + [(0, gap)], constant_values=255).transpose(0, 2, 3, 1)))
        extent = (0, len(frames) * across, (row + 1) * down, row * down + line)
        axes.imshow(strip, extent=extent, interpolation="none", aspect="auto")
        axes.text(0, row * down + 0.75 * line, literal(caption), fontsize=7)
    for column, footer in enumerate(sheet.footers):
        axes.text(column * across, size[1] - 0.3 * line, footer, fontsize=7, color="dimgray")
    return figure


def _write(figure: Figure, file: Path | io.BytesIO, kind: str) -> None:
    """Text stays text: TrueType in a PDF, which publishers ask for. There is no date, so the same figure repeats."""
    style: Any = {"pdf.fonttype": 42, "svg.fonttype": "none", "svg.hashsalt": "stabletrain"}
    typed = {} if kind == "svg" else {text: text.get_text() for text in figure.findobj(Text)}
    with rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # an SVG's viewer has them
        for text, words in typed.items():
            text.set_text(spelt(words))
        figure.savefig(file, format=kind, metadata={"Date" if kind == "svg" else "CreationDate": None})
        for text, words in typed.items():
            text.set_text(words)


def save_figure(figure: Figure, path: Path) -> None:
    """As PDF, SVG or PNG, by the suffix."""
    with publishing(path) as partial:
        _write(figure, partial, path.suffix[1:])


def figure_url(figure: Figure) -> str:
    _write(figure, buffer := io.BytesIO(), "svg")
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
