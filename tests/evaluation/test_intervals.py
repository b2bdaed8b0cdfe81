"""Intervals cover the truth, and count each recording once. A recording lies on one side of the split."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from support import ROOT, make_store, scores, sliding_episode, store_of

from stabletrain.data.splits import split
from stabletrain.evaluation.result import Result
from stabletrain.metrics.intervals import estimate
from stabletrain.metrics.kid import kid

OLD_RUN = ROOT / "tests/fixtures/format1/run"


@pytest.mark.parametrize("recordings", [2, 3, 4, 6, 10, 30, 100])
@pytest.mark.parametrize("kind", ["normal", "skewed", "unequal"])
def test_intervals_cover_the_truth(recordings, kind):
    rng, hits = np.random.default_rng(recordings), []
    for _ in range(1000):
        groups = np.arange(128) % recordings
        if kind == "unequal":
            groups[recordings:] = rng.choice(recordings, 128 - recordings, p=rng.dirichlet([0.5] * recordings))
        own = rng.gamma(4, 0.125, recordings) + 0.5 if kind == "skewed" else rng.normal(1, 0.25, recordings)
        low, high = estimate(own[groups] + rng.normal(0, 0.1, 128), groups)["ci95"]
        hits.append(low <= 1 <= high)
    assert 0.92 <= np.mean(hits) < 0.995


def test_equal_recordings_without_a_skew_get_students_interval():
    means = [0.2, 0.5, 0.8]
    found = estimate(np.repeat(means, 4) + np.tile([-0.1, 0.1], 6), np.repeat(["a", "b", "c"], 4))
    assert found["ci95"] == pytest.approx(stats.ttest_1samp(means, 0).confidence_interval())


@pytest.mark.parametrize("recordings", [3, 5, 16])
def test_kid_covers_the_truth_when_clips_share_recordings(recordings):
    rng, groups = np.random.default_rng(0), np.arange(16) % recordings

    def study():
        x, y = rng.normal(0, 0.5, (2, recordings, 1, 8))[:, groups] + rng.normal(0, 0.5, (2, 16, 3, 8))
        return kid(x + 0.4, y, groups)

    studies = [study() for _ in range(600)]
    truth = np.mean([one["mean"] for one in studies])
    assert np.mean([one["ci95"][0] <= truth <= one["ci95"][1] for one in studies]) >= 0.92


def intervals(value):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    own = [value["ci95"]] if isinstance(value, dict) and value.get("ci95") else []
    return own + [found for one in inner for found in intervals(one)]


NAMED_ALIKE = {
    "pieces": lambda n: replace(sliding_episode(n), name=f"walk#{n + 1}", recording="walk"),
    "twins": lambda n: replace(sliding_episode(0), name=f"copy {n}"),
    "session": lambda n: replace(sliding_episode(n), name=f"shy-red-fox-02e496ce4abb-20220421-09{n}000"),
}


@pytest.mark.parametrize("kind", NAMED_ALIKE)
def test_one_recording_gives_no_interval_bold_cell_or_verdict(cli, world, kind):
    store_of(Path("data"), [NAMED_ALIKE[kind](n) for n in range(6)])
    words = ["data.path=data", "data.test_split=all", "eval.distances=mse", "eval.episodes=8", "eval.length=2"]
    cli("evaluate", world / "model", *words, "eval.context=4", "out=a")
    assert not intervals(scores("a"))
    for name, shift in (("a", 0), ("b", -0.5)):  # both unflagged, and one far ahead in every loop
        record = scores(shutil.copytree("a", name) if shift else name) | {"flags": []}
        record["scores"]["ws_mse"]["mean"] += shift
        for loop in record["loops"]:
            loop["values"]["2"]["ws_mse"] += shift
        Path(name, "scores.json").write_text(json.dumps(record))
    assert (
        "too early to name a best run: all the loops come from one recording" in cli("compare", "a", "b", "out=c").out
    )
    assert "**" not in Path("c/table1.md").read_text()


@pytest.mark.parametrize("choice", [None, 0.3, 0.5])
def test_a_session_and_a_copy_lie_on_one_side_of_the_split(tmp_path, choice):
    files = [f"shy-red-fox-{session:012x}-20220421-09{n}000" for n in range(3) for session in range(8)]
    episodes = [replace(sliding_episode(n, 6), name=name) for n, name in enumerate(files)]
    episodes += [replace(episodes[session], name=f"copy {session}") for session in range(8)]
    splits = split(store_of(tmp_path / "store", episodes), choice)
    train, validation, test = ({e % 8 for e in part} for part in (splits.train, splits.validation, splits.test))
    assert train
    assert not train & (validation | test)
    assert not validation & test


@pytest.mark.parametrize(("count", "tested"), [(2, 1), (3, 1), (4, 2), (10, 4), (15, 6), (60, 6), (200, 10)])
def test_the_default_split_tests_on_enough_recordings(tmp_path, count, tested):
    store = store_of(tmp_path / "store", [sliding_episode(n, 3) for n in range(count)])
    new, old = split(store, None), split(store, None, version=1)
    assert len(new.test) == tested
    assert set(new.train) <= set(old.train)  # so no model of the new split has seen an earlier test


def test_a_stored_run_keeps_its_split(cli, recipe):
    make_store(Path("data"), 16)
    words = ["train", recipe, "data.path=data", "data.test_split=null", "train.steps=1", "eval.episodes=2", "out=run"]
    assert "14 for training, 1 for validation, 1 for the test" in cli(*words, "data.split_version=1").out
    marker = json.loads(Path("run/run.json").read_text())  # as version 0.1 left it
    Path("run/run.json").write_text(json.dumps({key: value for key, value in marker.items() if key != "settings"}))
    Path("run/config.yaml").write_text(Path("run/config.yaml").read_text().replace("  split_version: 1\n", ""))
    assert "1 for the test" in cli("evaluate", "run").out
    assert "1 for the test" in cli(*words, "train.steps=2").out
    assert "6 for the test" in cli(*words, "out=new").out


def test_stored_intervals_are_made_again_over_recordings(tmp_path):
    record = scores(OLD_RUN)
    for number, loop in enumerate(record["loops"]):
        loop["episode"] = f"walk#{number + 1}"
    (tmp_path / "scores.json").write_text(json.dumps(record))
    assert intervals(record)
    assert not intervals(Result.read(tmp_path).record)
    for number, loop in enumerate(record["loops"]):
        loop["episode"] = f"walk-{number}"
    (tmp_path / "scores.json").write_text(json.dumps(record))
    read = Result.read(tmp_path)
    assert read.scores["psnr"]["ci95"][1] >= stats.ttest_1samp(read.values("psnr"), 0).confidence_interval().high - 1e-9
    assert read.scores["psnr"]["mean"] == record["scores"]["psnr"]["mean"]
