"""`--plan`. Its sizes are compared with a real run's, and its times are summed from a clock that the tests set."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import rows, snapshot

from stabletrain.config.resolve import resolve_recipe
from stabletrain.evaluation.evaluator import Evaluator
from stabletrain.training import planning
from stabletrain.training.module import FineTuner

PARTIAL = ("methods.memory={scene: false, history: 3, fov: 90}", "train.trainable=methods", "train.ema=0.9")


@pytest.fixture
def clock(monkeypatch):
    """A training sample takes 10 s, and a loop 100 s."""
    now, step, score = [0.0], FineTuner.training_step, Evaluator.score

    def stepping(module, batch, index):
        now[0] += 10 * len(batch["index"])
        return step(module, batch, index)

    def scoring(evaluator, *arguments):
        now[0] += 100 * len(evaluator.starts)
        return score(evaluator, *arguments)

    monkeypatch.setattr(FineTuner, "training_step", stepping)
    monkeypatch.setattr(Evaluator, "score", scoring)
    monkeypatch.setattr(planning, "time", SimpleNamespace(perf_counter=lambda: now[0]))


@pytest.mark.parametrize("words", [(), PARTIAL])
def test_sizes_and_counts_are_those_of_the_real_run(finished, recipe, words):
    run = finished("run", *words)
    cost = planning.training_cost(resolve_recipe(str(recipe), words), Path("new"))
    assert cost.checkpoint == pytest.approx((run / "checkpoints/step-0000006.ckpt").stat().st_size, rel=0.03)
    real = sum(path.stat().st_size for path in run.glob("checkpoints/*.ckpt"))
    real += 2 * sum(path.stat().st_size for path in run.glob("model/*"))  # as if there is a best model
    assert cost.disk == pytest.approx(real, rel=0.05)
    assert cost.scorings == len(rows(run, "validation")) + 3
    assert not Path("new").exists()


def test_the_hours_follow_from_each_devices_share(cli, recipe, clock):
    words = ["train.steps=900", "train.devices=2", "eval.every=400", "eval.episodes=8", "eval.validation_episodes=4"]
    said = cli("train", recipe, *words, "eval.batch_size=3", "out=run", "--plan").out
    assert "900 steps of 20 s, 5 hours" in said  # 2 samples on each device
    assert "up to 7 times, 0.56 hours (33 minutes)" in said  # 4 × 2 validation loops, and 3 × 4 test loops
    assert "Time: about 5.6 hours" in said
    assert re.search(r"Peak memory: [\d.]+ [MG]B of RAM", said)
    assert not list(Path().iterdir())


def test_a_run_that_has_begun_is_planned_from_there_and_left_alone(cli, finished, recipe, clock):
    before = snapshot(run := finished("run"))
    said = cli("train", recipe, "train.steps=9", "out=run", "--plan").out
    assert "3 steps of 40 s" in said
    assert "up to 3 times" in said
    assert snapshot(run) == before


def test_a_sweep_adds_up_its_trainings_and_scorings(cli, recipe, clock):
    words = ["train.steps=90,180", "methods.refinement=false,true", "eval.every=1000", "eval.episodes=3"]
    said = cli("sweep", recipe, *words, "sweep.base=true", "out=grid", "--plan").out
    assert said.count("scoring only, 0.083 hours") == 6
    assert said.count(" steps, ") == 2
    assert "Time: about 4.2 hours" in said  # 270 steps of 40 s, and 2 × 4 + 6 scorings of 300 s
    assert not list(Path().iterdir())
