"""`stabletrain compare`, its tables, and the summary in the terminal."""

import csv
import io
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from rich.console import Console
from support import ROOT, scores

from stabletrain.evaluation.previews import from_preview, to_preview
from stabletrain.evaluation.result import Result
from stabletrain.metrics.intervals import estimate
from stabletrain.report.entries import Entry
from stabletrain.report.text import print_scores, score_text
from stabletrain.report.varied import setting_rows

NAMES = ["<script>window.hacked=1", "=1+1", "_a_b 50% & more", "[x] résumé $1$ 世界 | #2"]


@pytest.fixture
def run(finished):
    return finished("run", "eval.episodes=20")


def with_values(run, name, values, flags=()):
    """A copy of `run` whose loops have these WS values."""
    shutil.copytree(run, name)
    record = scores(name) | {"flags": list(flags)}
    for loop, value in zip(record["loops"], values, strict=True):
        loop["values"]["2"]["ws_mse"] = value
    record["scores"]["ws_mse"] |= estimate(values, [loop["episode"] for loop in record["loops"]])
    Path(name, "scores.json").write_text(json.dumps(record))
    return name


def test_bold_needs_a_lead_outside_the_paired_interval(cli, run):
    rng = np.random.default_rng(0)
    spread, jitter = rng.uniform(0.2, 1.8, 20), rng.normal(0, 0.3, 20)
    base = with_values(run, "base", spread.tolist())
    steady = with_values(run, "steady", (spread - 0.02).tolist())  # a small lead in every loop
    lucky = with_values(run, "lucky", (spread - 0.03 + jitter - jitter.mean()).tolist())
    cheat = with_values(run, "cheat", [0.0] * 20, [{"name": "pasted", "length": 2, "reason": "it jumps"}])
    cli("compare", base, steady, cheat, "out=clear")
    cli("compare", base, lucky, "out=unclear")
    bold = [line for line in Path("clear/table1.md").read_text().splitlines() if "**" in line]
    assert len(bold) == 1
    assert bold[0].startswith("| steady | **")
    assert bold[0].count("**") == 2
    assert "textbf" in Path("clear/table1.tex").read_text()
    assert "**" not in Path("unclear/table1.md").read_text()
    assert "textbf" not in Path("unclear/table1.tex").read_text()
    row = list(csv.DictReader(io.StringIO(Path("clear/table1.csv").read_text())))[1]
    assert [float(row[f"ws_mse_diff{end}"]) for end in ("", "_low", "_high")] == pytest.approx([-0.02] * 3)


def test_evaluations_are_told_apart_by_the_methods_in_their_models(cli, run):
    for name, methods in (("plain", {}), ("remembers", {"memory": {"size": 96}})):
        record = scores(shutil.copytree(run, name))
        record["model"]["methods"] = methods
        Path(name, "scores.json").write_text(json.dumps(record))
    entries = [Entry.read(Path(name), name) for name in ("plain", "remembers")]
    assert setting_rows(entries) == [["Setting", "plain", "remembers"], ["methods.memory", "off", "on"]]


def test_any_loop_can_be_shown_from_a_saved_result(run):
    result = Result.read(run)
    assert sorted([*result.videos, *result.previews]) == list(range(20))
    video = result.videos[0].repeat(20, axis=2).repeat(20, axis=3)
    copy = from_preview(to_preview(video), len(video))
    assert copy.shape == (5, 3, 120, 160)
    assert np.abs(copy.astype(int) - video[..., ::2, ::2]).mean() < 4


def test_the_first_releases_scores_get_a_report_that_says_they_were_not_checked(cli):
    cli("compare", *sorted((ROOT / "tests/fixtures/format1/run/evaluations").iterdir()), "out=table")
    assert "was not checked" in Path("table/report.html").read_text()


def test_other_protocols_are_refused(cli, run):
    cli("evaluate", run, "eval.length=3", "eval.seed=5", "out=other")
    message = cli("compare", run, "other", "out=table", status=2).err
    assert "lengths: run has [2], other has [3]" in message
    assert "seed: run has 0, other has 5" in message
    assert not Path("table").exists()
    Path("empty").mkdir()
    assert "has no scores.json" in cli("compare", run, "empty", "out=table", status=2).err


@pytest.fixture
def comparison(cli, run):
    cli("compare", *(shutil.copytree(run, name) for name in NAMES), "out=table")
    return Path("table")


def test_names_stay_text_in_csv_and_markdown(comparison):
    names = [row[0] for row in csv.reader(io.StringIO((comparison / "table1.csv").read_text(encoding="utf-8")))]
    assert names[1:] == [NAMES[0], "'=1+1", *NAMES[2:]]
    markdown = (comparison / "table1.md").read_text(encoding="utf-8")
    assert "<script>" not in markdown
    assert r"\_a\_b" in markdown
    assert r"\| #2" in markdown


def test_the_latex_compiles_and_shows_the_names(comparison):
    if not shutil.which("pdflatex") or not shutil.which("pdftotext"):
        pytest.skip("needs pdflatex and pdftotext")
    Path("paper.tex").write_text(
        r"\documentclass{article}\begin{document}\hspace*{-4cm}\tiny\input{table/table1}\end{document}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"], check=True)
    text = subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], text=True)
    assert all(part in text for part in (NAMES[0], "=1+1", "50% & more", "[x]", "#2", "U+4E16"))


@pytest.mark.parametrize("width", [60, 80])
def test_the_terminal_explains_itself_and_breaks_no_interval(run, capsys, monkeypatch, width):
    narrow = Console(width=width, force_terminal=True, color_system=None, markup=False)
    monkeypatch.setattr("stabletrain.report.text.console", narrow)
    monkeypatch.setattr("stabletrain.utils.terminal.console", narrow)
    results = {"Before": Result.read(run / "evaluations/test-0000000"), "After": Result.read(run)}
    results["After"].add_flag("still", "it hardly moves")
    print_scores(results, [])
    said = capsys.readouterr().out
    assert "[" in said
    assert all(line.count("[") == line.count("]") for line in said.splitlines())
    assert all(score_text(result.scores["ws_mse"]) in said for result in results.values())
    wanted = ("scored at 12×16 pixels", "0 is a perfect return", "A flag is a failed check", "ignores its actions")
    assert all(words in " ".join(said.split()) for words in (*wanted, "Verdict: No gain can be claimed"))
