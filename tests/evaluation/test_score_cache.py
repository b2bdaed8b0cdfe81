"""Runs share the scores of their base and the reference rows, and never get another model's or protocol's."""

import os
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from support import SIZE, random_frames, scores, tiny_model

import stabletrain
from stabletrain.config.evaluation import DinoSettings
from stabletrain.config.methods import MethodSettings
from stabletrain.evaluation import cache
from stabletrain.evaluation.protocols.loop.measuring import Loops
from stabletrain.evaluation.sources.rollouts import sampling_identity
from stabletrain.methods import set_methods
from stabletrain.metrics.dino import Dino
from stabletrain.models.base import WorldModel
from stabletrain.utils.pixels import to_float


@pytest.fixture
def work(monkeypatch, tmp_path):
    """Turns the cache on, empty, and counts the batches that are drawn and measured."""
    monkeypatch.setenv(cache.SWITCH, "1")
    monkeypatch.setenv("STABLETRAIN_CACHE", str(tmp_path / "cache"))
    calls = Counter()
    for owner, name in ((WorldModel, "rollout"), (Loops, "measure_trials")):

        def counted(*arguments, name=name, real=getattr(owner, name), **options):  # noqa: B008
            calls[name] += 1
            return real(*arguments, **options)

        monkeypatch.setattr(owner, name, counted)
    return calls


def numbers(record):
    return {key: record[key] for key in ("scores", "paths", "checks", "flags", "loops")}


def test_a_second_run_reads_its_base_and_references_and_gets_the_same_numbers(cli, recipe, work, monkeypatch):
    command = ["train", recipe, "train.steps=1", "train.warmup_steps=0", "eval.episodes=3"]
    cli(*command, "out=control")
    assert work == {"rollout": 4, "measure_trials": 6}  # two splits before and after, and two reference rows
    work.clear()
    command += ["methods.inverse_prediction=true", "seed=1"]
    cli(*command, "out=cached")
    assert work == {"rollout": 2, "measure_trials": 2}
    monkeypatch.setenv(cache.SWITCH, "0")
    cli(*command, "out=plain")
    cached, plain = scores("cached"), scores("plain")
    assert numbers(cached) == numbers(plain)
    assert cached["before"] == plain["before"]
    assert cached["references"] == plain["references"] != {}
    first = [scores(f"{run}/evaluations/test-0000000") for run in ("cached", "plain")]
    assert numbers(first[0]) == numbers(first[1])
    assert "inverse_prediction" in first[0]["model"]["methods"]


def test_whatever_changes_a_models_frames_changes_its_identity(work):
    changes = [
        lambda model: None,
        lambda model: model.action_table.data[0, 0].add_(1e-3),
        lambda model: model.configure(stabletrain.config.model.ModelSettings(sampler={"steps": 5})),
        lambda model: set_methods(model, MethodSettings(refinement=True)),
        lambda model: set_methods(model, MethodSettings(refinement={"sigma": 0.3})),
        lambda model: set_methods(model, MethodSettings(memory={"scene": False})),
    ]
    unknown = [
        lambda model: model.denoiser.register_forward_hook(lambda *_: None),
        lambda model: setattr(model, "sample", lambda *_: None),
        lambda model: model.extensions.update({"mine": type("Mine", (torch.nn.Module,), {"__module__": "mine"})()}),
    ]
    found = []
    for change in changes + unknown:
        change(model := tiny_model())
        found.append(sampling_identity(model))
    assert len(set(found[:6]) - {None}) == 6
    assert found[6:] == [None] * 3


def test_a_video_is_measured_again_if_it_or_its_truth_differs_or_its_file_is_damaged(work, cli, tmp_path):
    video = random_frames(5, 3, *SIZE)
    other = video.copy()
    other[-1, 0, 0, 0] ^= 1

    def measured(drawn, truth=None):
        """Its scores, and whether they were measured anew."""
        for folder, frames in (("drawn", drawn), ("true", video if truth is None else truth)):
            Path(folder).mkdir(exist_ok=True)
            np.save(f"{folder}/0.npy", frames)
        work.clear()
        result = stabletrain.score("drawn", truth=None if truth is None else "true", distances=["mse"])
        return result.scores, bool(work)

    first, _ = measured(video)
    assert measured(video) == (first, False)
    (file,) = (tmp_path / "cache/scores").rglob("*.npz")
    file.write_bytes(file.read_bytes().replace(b"ws_mse", b"ws_msf"))
    assert measured(video) == (first, True)
    assert measured(other)[0] != first
    measured(other, other)
    assert measured(other, video)[1]


def test_a_full_cache_loses_what_has_gone_unused_longest(work, tmp_path, monkeypatch):
    def is_computed(name):
        """As a command of its own would find it."""
        cache._trim.cache_clear()
        calls = []
        cache.Shelf(cache.SHARED, name, torch.device("cpu")).get(0, lambda: calls.append(0) or {"x": np.zeros(1000)})
        return bool(calls)

    monkeypatch.setattr(cache, "LIMIT", 20_000)  # two results
    for age, name in ((300, "oldest"), (200, "middle"), (100, "newest")):
        is_computed(name)
        for file in cache.Shelf(cache.SHARED, name, torch.device("cpu")).folder.iterdir():
            os.utime(file, (file.stat().st_mtime - age,) * 2)
    assert not is_computed("oldest")
    assert is_computed("another")
    assert len(list((tmp_path / "cache/scores").iterdir())) == 3
    assert [is_computed(name) for name in ("oldest", "newest", "middle")] == [False, False, True]


def test_a_users_distance_is_never_cached_and_an_unwritable_cache_is_no_error(work, world, tmp_path):
    factor, model = [1], tiny_model()
    data, options = {"path": str(world / "store"), "test_split": 0.5}, {"episodes": 1, "length": 1}
    mine = {"mine": lambda x, y: factor[0] * (x - y).abs().mean((1, 2, 3))}
    one = stabletrain.evaluate(model, data, distances=mine, **options).scores["ws_mine"]["discrepancy"]["mean"]
    factor[0] = 2
    two = stabletrain.evaluate(model, data, distances=mine, **options).scores["ws_mine"]["discrepancy"]["mean"]
    assert two == pytest.approx(2 * one)
    assert one > 0
    (tmp_path / "cache").mkdir(exist_ok=True)
    (tmp_path / "cache/scores").write_text("in the way")
    assert stabletrain.evaluate(model, data, distances=["mse"], **options).scores["ws_mse"]["n"] == 1


def test_dino_takes_each_frame_once():
    dino, rows = Dino(DinoSettings(size=28)), []
    a, b = to_float(torch.from_numpy(random_frames(2, 2, 3, *SIZE)))
    assert cache.is_known_code(dino)
    dino.network.register_forward_hook(lambda network, given, output: rows.append(len(output.pooler_output)))
    home, away, _ = dino.triangle(a, b, a)
    assert torch.equal(dino.triangle(b.flip(0), a.flip(0), b)[1], away.flip(0))
    assert sum(rows) == 4
    assert not home.any()
    torch.testing.assert_close(away, dino(a, b), atol=1e-5, rtol=1e-4)
