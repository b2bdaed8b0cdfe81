"""Pooling the runs that differ only in their seed."""

import csv
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import stats
from support import scores

from stabletrain.evaluation.paired import clear_leader, difference
from stabletrain.evaluation.pooled import pool
from stabletrain.evaluation.result import Result
from stabletrain.metrics.intervals import estimate
from stabletrain.report.entries import Entry, pool_seeds
from stabletrain.report.plots import horizon_plot, length_plot

REPLAY = ["eval.protocol=replay", "eval.length=4", "eval.replay.drift=0", "eval.distances=mse", "eval.episodes=3"]


def result_of(values, per_episode=1):
    """A result whose loops have these WS values. Its own interval plays no part in pooling."""
    loops = [{"episode": n // per_episode, "values": {"2": {"ws_mse": value}}} for n, value in enumerate(values)]
    defined = [value for value in values if value is not None]
    score = {"mean": np.mean(defined) if defined else None, "n": len(values), "undefined": len(values) - len(defined)}
    record = {"protocol": {"lengths": [2]}, "loops": loops, "notes": [], "cost": {}, "flags": []}
    return Result(record | {"scores": {"ws_mse": score}}, {})


def pooled(rows, first_seed=0, per_episode=1):
    return pool({seed: result_of(list(row), per_episode) for seed, row in enumerate(rows, first_seed)})


def student(values):
    return stats.ttest_1samp(values, 0).confidence_interval()


def table(folder):
    return {row["run"]: row for row in csv.DictReader(Path(folder, "table1.csv").read_text().splitlines())}


def interval(row, name):
    return [float(row[f"{name}_{end}"]) for end in ("low", "high")]


def test_where_only_seeds_or_only_loops_vary_the_interval_is_theirs():
    means, loops = np.array([0.5, 0.9, 0.6]), np.random.default_rng(0).uniform(size=12)
    one, other = (pooled(np.outer(own, np.ones(12))) for own in (means, [0.45, 0.8, 0.53]))
    assert one.scores["ws_mse"]["ci95"] == pytest.approx(student(means))
    assert difference(one, other, "ws_mse")["ci95"] == pytest.approx(student([0.05, 0.1, 0.07]))
    assert difference(result_of([1.0] * 12), one, "ws_mse")["ci95"] == pytest.approx(student(1 - means))
    assert pooled([loops] * 3).scores["ws_mse"]["ci95"] == pytest.approx(estimate(loops, range(12))["ci95"])


@pytest.mark.parametrize(("seeds", "between_seeds"), [(2, 0.2), (3, 0.2), (5, 0.05), (5, 0.0)])
def test_intervals_cover_the_truth(seeds, between_seeds):
    """Episodes differ, with a skew, and so do seeds and each seed's loops. The true mean is 1 for both models."""
    rng, hits = np.random.default_rng(seeds), []
    for _ in range(300):
        episodes = rng.gamma(16, 1 / 16, 12).repeat(2)
        one, other = episodes + rng.normal(0, between_seeds, (2, seeds, 1)) + rng.normal(0, 0.1, (2, seeds, 24))
        other += rng.normal(0, 0.1, 12).repeat(2)  # what suits one model in an episode
        ours, same_seeds, other_seeds = pooled(one, 0, 2), pooled(other, 0, 2), pooled(other, 10, 2)
        found = [ours.scores["ws_mse"], *(difference(ours, theirs, "ws_mse") for theirs in (same_seeds, other_seeds))]
        found.append(estimate(one.mean(axis=0), ours.episodes))
        hits.append([s["ci95"][0] <= truth <= s["ci95"][1] for s, truth in zip(found, (1, 0, 0, 1), strict=True)])
    *covered, by_loops_alone = np.mean(hits, axis=0)
    print(f"{seeds} seeds, deviation {between_seeds}: {np.round(covered, 3)}; loops alone {by_loops_alone:.3f}")
    assert min(covered) >= 0.93
    assert between_seeds < 0.2 or by_loops_alone < 0.85
    assert seeds < 5 or covered[0] < 0.995  # nor are they merely wide


def test_a_lead_within_the_spread_of_seeds_is_not_bold():
    loops = np.random.default_rng(0).uniform(0.5, 1.5, 20)
    base, lucky, steady = (
        pooled(loops + np.array(shifts)[:, None]) for shifts in ([0, 0, 0], [-0.4, 0.05, -0.1], [-0.1, -0.11, -0.12])
    )
    assert clear_leader([base.seeds[0], lucky.seeds[0]], "ws_mse") == 1
    assert clear_leader([base, lucky], "ws_mse") is None
    assert clear_leader([base, steady], "ws_mse") == 1
    steady.seeds[2].add_flag("still", "it hardly moves")
    assert clear_leader([base, lucky, flagged := pool(steady.seeds)], "ws_mse") is None
    assert flagged.flags == [{"name": "still", "length": 2, "reason": "with seed 2, it hardly moves"}]


def test_undefined_loops_are_counted_and_a_seed_without_any_value_is_not_dropped():
    score = pooled([[1, 2, None], [3, 4, 5]]).scores["ws_mse"]
    assert (score["mean"], score["n"], score["undefined"]) == (2.75, 6, 1)
    broken = pooled([[None] * 3, [3, 4, 5]])
    assert broken.scores["ws_mse"]["mean"] is None is difference(broken, result_of([1, 1, 1]), "ws_mse")["mean"]


def test_kid_and_the_curve_of_long_runs_are_pooled():
    runs = {seed: result_of([1.0]) for seed in range(3)}
    for run, mean in zip(runs.values(), (0.1, 0.2, 0.6), strict=True):
        kid = {"mean": mean, "ci95": [mean - 0.3, mean + 0.3]}
        run.scores["kid"], run.record["drift"] = kid, {"steps": [8], "curve": [kid], "real_curve": [], "checks": {}}
    margin, result = np.hypot(0.3, student([0.1, 0.2, 0.6]).high - 0.3), pool(runs)
    for score in (result.scores["kid"], result.record["drift"]["curve"][0]):
        assert score["ci95"] == pytest.approx([0.3 - margin, 0.3 + margin])


def test_a_point_without_a_seed_stays_single_and_is_named(finished):
    run, points = finished("run"), [{"length": n, "seed": seed} for seed in (0, 1) for n in (4, 8)]
    entries = [Entry.read(run, f"length={p['length']},seed={p['seed']}", p) for p in points]
    for entry in entries:
        entry.lineage["seed"] = entry.values["seed"]  # as if each had been trained
    rows, notes = pool_seeds([Entry.read(run, "Base", {}), *entries])
    assert [(row.name, row.values) for row in rows] == [
        ("Base", {}),
        ("length=4 (2 seeds)", {"length": 4}),
        ("length=8 (2 seeds)", {"length": 8}),
    ]
    assert notes[-1].endswith("single runs: Base.")


def test_only_runs_that_differ_in_nothing_else_are_pooled(finished):
    def rows(*names):
        return [entry.name for entry in pool_seeds([Entry.read(Path(name), name) for name in names])[0]]

    finished("a-0"), finished("a-1", "seed=1", "train.log_every=3")
    assert rows("a-0", "a-1") == ["a (2 seeds)"]
    assert rows("a-0", "a-1", shutil.copytree("a-1", "again")) == ["a-0", "a-1", "again"]
    marker = Path("again/run.json")
    marker.write_text(marker.read_text().replace('"lr": 0.001', '"lr": 0.002'))
    assert rows("a-0", "again", "a-1") == ["a (2 seeds)", "again"]
    marker = json.loads(Path("a-1/run.json").read_text())
    marker["fingerprints"]["model"] = "another checkpoint at the same path"
    Path("a-1/run.json").write_text(json.dumps(marker))
    assert rows("a-0", "a-1") == ["a-0", "a-1"]


def test_compare_pools_runs_and_their_replays(cli, finished):
    runs = finished("a-0"), finished("a-1", "seed=1", "train.log_every=3")
    replays = [f"replay-{seed}" for seed in (0, 1)]
    for run, out in zip(runs, replays, strict=True):
        cli("evaluate", run, *REPLAY, f"out={out}")
    for folders, name, plot in ((runs, "ws_mse", length_plot), (replays, "replay_mse", horizon_plot)):
        cli("compare", *folders, "out=table")
        (row,), means = table("table").values(), [scores(folder)["scores"][name]["mean"] for folder in folders]
        assert row["run"].endswith("(2 seeds)")
        assert row["seeds"] == "2"
        assert means[0] != means[1]
        assert float(row[name]) == pytest.approx(np.mean(means))
        assert interval(row, name)[0] < student(means).low < student(means).high < interval(row, name)[1]
        assert "## Each run" in Path("table/table1.md").read_text()
        results = {seed: Result.read(Path(folder)) for seed, folder in enumerate(folders)}
        axes = plot({"both": pool(results)}).figure().axes[-1 if name == "ws_mse" else 0]
        last = [(r.paths[name]["curve"][-1] if r.is_replay else r.scores[name])["mean"] for r in results.values()]
        if name == "ws_mse":  # one length, so a dot and a bar
            (mean,), ends = (np.array(line.get_xdata()) for line in axes.lines)
        else:
            band = axes.collections[0].get_paths()[0].vertices
            mean, ends = axes.lines[0].get_ydata()[-1], band[band[:, 0] == band[:, 0].max(), 1]
        assert mean == pytest.approx(np.mean(last))
        assert ends.min() < student(last).low < student(last).high < ends.max()
    cli("compare", *replays, "--no-pool", "out=table")
    assert list(table("table")) == replays
    cli("evaluate", "a-1/checkpoints/step-0000003.ckpt", *REPLAY, "out=earlier")
    assert len(pool_seeds([Entry.read(Path(name), name) for name in (replays[0], "earlier")])[0]) == 2


@pytest.mark.plots
def test_curves_and_strips_come_as_pdf(cli, recipe):
    if not shutil.which("pdfimages"):
        pytest.skip("needs poppler's pdfimages and pdftotext")
    cli("train", recipe, "out=run", "train.steps=2", "eval.episodes=2")
    captions = {"training": "Loss", "validation": "WS-MSE", "strips": "Loop 1: After", "along-the-way": "Way back"}
    assert {path.stem for path in Path("run").glob("*.pdf")} == captions.keys()
    for stem, caption in captions.items():
        assert caption in subprocess.check_output(["pdftotext", f"run/{stem}.pdf", "-"], text=True)
    subprocess.run(["pdfimages", "-png", "run/strips.pdf", "strip"], check=True)
    strips = [np.array(Image.open(path).convert("RGB")) for path in sorted(Path().glob("strip-*.png"))]
    last = np.load("run/loops.npz")["1"][-1].transpose(1, 2, 0)
    assert np.array_equal(strips[-1][::-1, 17:33], last)  # beside the start; a PDF stores them bottom up
