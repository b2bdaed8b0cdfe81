"""Figures and tables as they go into a paper."""

import csv
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import scores

from stabletrain.report.curves import Curve, Plot


@pytest.mark.plots
def test_a_comparison_under_chosen_names(cli, finished):
    shutil.copytree(finished("run", "eval.length=[2,3]"), "lr=1")
    said = cli("compare", "N=16=run", "Ours=lr=1", "out=table").out
    with Path("table/figure5.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["panel"] == "WS-MSE"]
    assert [(row["name"], row["N, steps out"]) for row in rows] == [
        (f"{name} (flagged)", n) for name in ("N=16", "Ours") for n in "23"
    ]
    wanted = scores("run")["by_length"]["3"]["ws_mse"]
    assert [float(rows[1][key]) for key in ("mean", "low", "high")] == [wanted["mean"], *wanted["ci95"]]
    picture = ElementTree.parse("table/figure5.svg").getroot()
    assert float(picture.get("width").removesuffix("pt")) == pytest.approx(3.3 * 72)
    assert not [node for node in picture.iter() if node.tag.endswith("image")]
    assert b"/Subtype /Image" not in Path("table/figure5.pdf").read_bytes()
    assert r"Ours$^\dagger$ &" in Path("table/table1.tex").read_text()
    assert all(Path(path).exists() for path in re.findall(r"table/\S+", said))


@pytest.mark.parametrize("steps", [[16], [1, 2], [4, 8, 16, 32], [0, 1, 2, 1000], list(range(7))])
def test_steps_have_whole_ticks(steps):
    axes = Plot({"": {"run": Curve(steps, [{"mean": 1.0}] * len(steps))}}, "step").figure().axes[0]
    low, high = axes.get_xlim()
    ticks = [tick for tick in axes.get_xticks() if low <= tick <= high]
    assert ticks
    assert ticks == [round(tick) for tick in ticks]
