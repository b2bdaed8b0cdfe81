"""`stabletrain compare`, and the pages in a real browser."""

import csv
import io
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import scores

from stabletrain.config.resolve import resolve_recipe
from stabletrain.metrics.intervals import estimate
from stabletrain.training.run import train

pytestmark = pytest.mark.plots

NAMES = ["<script>window.hacked=1", "=1+1", "_a_b 50% & more", "[x] résumé $1$ 世界 | #2"]


@pytest.fixture(scope="module")
def trained(recipe, tmp_path_factory):
    out = tmp_path_factory.mktemp("reports") / "run"
    train(resolve_recipe(str(recipe), [f"out={out}", "eval.episodes=20"]))
    return out


@pytest.fixture
def run(cli, trained):
    return Path(shutil.copytree(trained, "run"))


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
    assert len(bold) == 1 and bold[0].startswith("| steady | **") and bold[0].count("**") == 2
    assert "textbf" in Path("clear/table1.tex").read_text()
    assert "**" not in Path("unclear/table1.md").read_text() and "textbf" not in Path("unclear/table1.tex").read_text()
    row = list(csv.DictReader(io.StringIO(Path("clear/table1.csv").read_text())))[1]
    assert [float(row[f"ws_mse_diff{end}"]) for end in ("", "_low", "_high")] == pytest.approx([-0.02] * 3)


def test_other_protocols_are_refused(cli, run):
    cli("evaluate", run, "eval.length=3", "eval.seed=5", "out=other")
    message = cli("compare", run, "other", "out=table", status=2).err
    assert "lengths: run has [2], other has [3]" in message and "seed: run has 0, other has 5" in message
    assert not Path("table").exists()
    assert "has no scores.json" in cli("compare", run, "nowhere", "out=table", status=2).err


@pytest.fixture
def comparison(cli, run):
    cli("compare", *(shutil.copytree(run, name) for name in NAMES), "out=table")
    return Path("table")


def test_names_stay_text_in_csv_and_markdown(comparison):
    names = [row[0] for row in csv.reader(io.StringIO((comparison / "table1.csv").read_text(encoding="utf-8")))]
    assert names[1:] == [NAMES[0], "'=1+1", *NAMES[2:]]
    markdown = (comparison / "table1.md").read_text(encoding="utf-8")
    assert "<script>" not in markdown and r"\_a\_b" in markdown and r"\| #2" in markdown


def test_the_latex_compiles_and_shows_the_names(comparison):
    if not shutil.which("pdflatex") or not shutil.which("pdftotext"):
        pytest.skip("needs pdflatex and pdftotext")
    Path("paper.tex").write_text(
        r"\documentclass{article}\begin{document}\hspace*{-4cm}\tiny\input{table/table1}\end{document}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"], check=True)
    text = subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], text=True)
    assert all(part in text for part in (NAMES[0], "=1+1", "50% & more", "[x]", "#2", "U+4E16"))


def test_pages_in_chromium(comparison, run):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium on PATH")
    video = np.load(run / "loops.npz")["0"]
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium, args=["--disable-quic"]).new_page()
        faults, requests = [], []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: requests.append(request.url))
        for folder, players in ((run, 2), (comparison, len(NAMES))):
            page.goto((folder / "report.html").absolute().as_uri())
            assert page.evaluate("[...document.images].length && [...document.images].every(i => i.naturalWidth)")
            assert page.get_by_role("heading", name="Worst loops").count() == 1
            loop = page.locator(".loop").first
            assert loop.locator(".video").count() >= players
            for step in (1, 4):
                loop.locator("input").fill(str(step))
                shown = Image.open(io.BytesIO(loop.locator(".video").nth(1).screenshot())).convert("RGB")
                pixels = np.array(shown.resize((16, 12), Image.Resampling.NEAREST)).transpose(2, 0, 1)
                assert np.abs(pixels - video[step].astype(int)).mean() < 1
            loop.locator("button").click()
            page.wait_for_function("document.querySelector('.loop input').value != 4")
        assert page.locator("table").first.locator("td:first-child").all_inner_texts()[: len(NAMES)] == NAMES
        assert page.evaluate("window.hacked") is None and not faults
        assert len([url for url in requests if not url.startswith("data:")]) == 2
