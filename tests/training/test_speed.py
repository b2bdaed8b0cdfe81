"""The `auto` settings, and taking each target's gradient alone."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from support import finish, launch, rows, same_weights, scores, weights
from torch.utils.data import default_collate

import stabletrain
from stabletrain.config.training import Speed, TrainSettings
from stabletrain.config.yaml_files import read_yaml
from stabletrain.training import speed
from stabletrain.training.launch import Launch
from stabletrain.training.speed import Card, Needs, choose, measure

GB = 10**9
LARGE, NEEDS = Card(80 * GB, bf16=True, compiles=True, spare_cores=15), Needs(fixed=8 * GB, window=GB // 5)


@pytest.mark.parametrize(
    ("card", "stated", "ranks", "expected"),
    [
        (LARGE, {}, 1, Speed("bf16-mixed", 128, False, True, 4)),
        (LARGE, {}, 8, Speed("bf16-mixed", 16, False, True, 4)),
        (replace(LARGE, free=24 * GB), {}, 1, Speed("bf16-mixed", 32, False, True, 4)),  # 37 would fit
        (Card(10 * GB, False, False, 1), {}, 1, Speed("float32", 1, True, False, 1)),
        (replace(LARGE, free=24 * GB), {"max_device_batch": 64}, 1, Speed("bf16-mixed", 64, True, True, 4)),
        (LARGE, {"steps": 200, "precision": "float32", "workers": 0}, 1, Speed("float32", 128, False, False, 0)),
    ],
)
def test_what_a_card_gets(card, stated, ranks, expected):
    assert choose(TrainSettings(batch_size=128, **stated), card, NEEDS, ranks, True) == expected


def test_neither_a_sharded_run_nor_a_backbone_of_changing_shapes_is_compiled():
    sharded = choose(TrainSettings(batch_size=128, strategy="fsdp"), LARGE, None, 2, True)
    assert sharded == Speed("bf16-mixed", 16, True, False, 4)
    assert not choose(TrainSettings(), LARGE, NEEDS, 1, False).compile


def module_of(recipe, methods=None, **train):
    return stabletrain.components(recipe, train=train, methods=methods or {}, eval={"every": 0}).module


def test_an_unrolled_window_needs_the_memory_of_one_target_unless_a_loss_joins_them(recipe):
    def window(targets, **train):
        return measure(module_of(recipe, targets=targets, **train), "float32").window

    assert window(1) > 20 * 8 * 12 * 16 * 4  # it has over 20 tensors of 8 channels
    assert window(3) == pytest.approx(window(1), rel=0.01)
    assert window(3, sharpness=True) == pytest.approx(3 * window(1, sharpness=True), rel=0.05)


@pytest.mark.parametrize(("bf16", "recompute"), [(False, False), (True, False), (True, True)])
def test_gradients_taken_target_by_target_are_those_of_the_whole_loss(recipe, bf16, recompute):
    module = module_of(recipe, {"inverse_prediction": {"share": 0.5, "init": "random"}}, targets=3)
    batch, parts = default_collate([module.datamodule().samples[index] for index in range(4)]), []

    module.model.runner.recompute = recompute

    def gradient(backward):
        module.zero_grad()
        with torch.autocast("cpu", enabled=bf16, cache_enabled=False):
            loss = module.objective(batch, 0, backward)
        loss.backward()
        return torch.cat([loss.detach()[None], *(weight.grad.flatten() for weight in module.parameters())])

    for _ in range(2):  # no cast of a weight may outlast its batch
        torch.testing.assert_close(gradient(lambda loss: parts.append(loss.backward())), gradient(None))
        torch.optim.SGD(module.parameters(), 0.1).step()
    assert len(parts) == 4


def test_early_gradients_survive_accumulation_and_two_ranks(cli, recipe):
    words = ["train", recipe, "train.targets=3", "eval.every=0", "train.steps=3", "train.max_device_batch=1"]
    cli(*words, "out=joined", "train.sharpness={edges: 0, texture: 0}")  # the same loss, taken whole
    finish(launch(*words, "out=two", "train.devices=2"))
    moments = [torch.load(f"{run}/checkpoints/step-0000003.ckpt")["optimizer"]["state"] for run in ("joined", "two")]
    whole, early = (torch.cat([state["exp_avg"].flatten() for state in own.values()]) for own in moments)
    assert (whole - early).norm() < 0.01 * whole.norm()


@pytest.fixture
def like_a_gpu(monkeypatch):
    """Settings are chosen as for a card with room for the tiny model and a few windows, and the CPU then trains."""
    settle = speed.settle

    def on_card(config, module, launch):
        needs = measure(module, config.train.stated_speed.get("precision", "bf16-mixed"))
        free = int((needs.fixed + 2.5 * speed.PASSING * needs.window) / speed.USABLE)
        with monkeypatch.context() as patch:
            patch.setattr(Card, "of", lambda *_: Card(free, True, False, 0))
            patch.setattr(Launch, "device", torch.device("cpu"))
            settle(config, module, replace(launch, accelerator="cuda"))

    return lambda: monkeypatch.setattr("stabletrain.training.prepare.settle", on_card)


def kept(run):
    return Speed(**{name: read_yaml(Path(run, "config.yaml"))["train"][name] for name in Speed._fields})


def test_the_choice_is_said_once_and_kept_and_choosing_changes_no_result(cli, recipe, like_a_gpu):
    words = ["train", recipe, "eval.every=0", "train.steps=3", "train.contexts=pool", "methods.error_recycling=true"]
    assert "Chosen" not in cli(*words, "out=stated", "train.precision=bf16-mixed", "train.max_device_batch=2").out
    like_a_gpu()
    assert cli(*words, "out=auto").out.count("train.precision=bf16-mixed train.max_device_batch=2") == 1
    assert kept("auto") == kept("stated") == Speed("bf16-mixed", 2, False, False, 0)
    assert same_weights(weights("auto"), weights("stated"))


def test_a_run_keeps_its_precision_on_another_device(cli, recipe, like_a_gpu):
    words = ["train", recipe, "eval.every=0"]
    cli(*words, "out=fast", "train.steps=1", "train.precision=bf16-mixed")
    cli(*words, "out=fast", "train.steps=2")
    assert kept("fast").precision == "bf16-mixed"
    cli(*words, "out=plain", "train.steps=1")
    assert kept("plain") == Speed("float32", 16, False, False, 0)
    like_a_gpu()
    cli(*words, "out=plain", "train.steps=2")
    assert kept("plain") == Speed("float32", 2, False, False, 0)


def test_scores_of_two_precisions_are_not_compared(cli, finished):
    other = finished("other") / "scores.json"
    other.write_text(json.dumps(scores("other") | {"cost": scores("other")["cost"] | {"precision": "bf16"}}))
    assert "run has float32, other has bf16" in cli("compare", finished("run"), "other", status=2).err


@pytest.mark.gpu
def test_a_gpus_defaults_give_the_cpus_loss_curve_and_score(cli, recipe):
    words = ["train", recipe, "train.targets=3"]
    cli(*words, "out=cpu")
    assert "Chosen for this GPU" in cli(*words, "out=gpu", "train.accelerator=cuda").out
    cpu, gpu = ([row["loss"] for row in rows(run, "train")] for run in ("cpu", "gpu"))
    assert gpu == pytest.approx(cpu, rel=0.03)
    cpu, gpu = (scores(run)["scores"]["ws_mse"]["mean"] for run in ("cpu", "gpu"))
    assert gpu == pytest.approx(cpu, rel=0.05)
