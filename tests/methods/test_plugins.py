"""Other people's code, from a folder outside the checkout. Registering lasts, so each use is a process of its own."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from support import ROOT, SIZE, finish, launch, rows, same_weights, scores, sliding_episode, wait_for, weights

import stabletrain
from stabletrain.config.methods import MethodSettings
from stabletrain.methods import set_methods
from stabletrain.models import capabilities


def example(name):
    shutil.copy(ROOT / f"examples/{name}.py", ".")
    return ["--import", name]


def test_a_loss_of_ones_own_is_swept_on_two_ranks_killed_and_resumed(cli, recipe):
    plug_in, settings = example("colour_loss"), ["train.steps=12", "train.devices=2", "eval.every=12"]
    sweep = [*plug_in, "sweep", recipe, *settings, "methods.colour.weight=0.0,50.0", "out=grid"]
    process = launch(*sweep, start_new_session=True)
    wait_for(Path("grid/weight=50.0/checkpoints/step-0000003.ckpt").exists, process)
    os.killpg(process.pid, signal.SIGKILL)
    finish(process, -signal.SIGKILL)
    assert not Path("grid/weight=50.0/scores.json").exists()
    assert "Resuming from step" in finish(launch(*sweep))
    finish(launch(*plug_in, "train", recipe, *settings, "methods.colour.weight=50", "out=straight"))
    assert same_weights(weights("grid/weight=50.0"), weights("straight"))
    assert not same_weights(weights("grid/weight=0.0"), weights("straight"))
    assert scores("straight")["model"]["methods"] == {"colour": {"weight": 50}}
    assert "weight=50.0" in Path("grid/report.html").read_text()

    # The folder holds the plug-in, and still neither a checkpoint nor a recipe imports it.
    assert "needs the plug-in colour_loss for methods.colour" in cli("evaluate", "straight", status=2).err
    assert "--import MODULE" in cli("train", "straight/config.yaml", status=2).err
    assert "colour_loss" not in sys.modules
    finish(launch(*plug_in, "export", "straight", "--to", "export"))  # only training used it
    assert stabletrain.load("export").config["methods"] == {}
    assert "Did you mean methods.colour.weight?" in finish(
        launch(*plug_in, "train", recipe, "methods.colour.wieght=1"), 2
    )


def test_a_backbone_of_ones_own_takes_our_methods(cli, recipe):
    plug_in = example("clip_backbone")
    words = [*plug_in, "train", recipe, "model.checkpoint=null", "model.new.variant=clip", "model.clip.width=8"]
    words += [f"model.frame_size={list(SIZE)}", "methods.inverse_prediction=true", "methods.refinement=true"]
    words += ["methods.memory.scene=false", "methods.memory.history=3", "train.targets=2", "train.lr=1e-2"]
    finish(launch(*words, "train.steps=12", "out=whole"))
    for steps in (3, 12):
        finish(launch(*words, f"train.steps={steps}", "out=resumed"))
    assert same_weights(weights("whole"), weights("resumed"))
    assert weights("whole")["first.weight"].shape[0] == 8
    losses = [row["loss"] for row in rows("whole", "train")]
    assert losses[-1] < losses[0]
    assert weights("whole")["extensions.memory.to_inputs.weight"].any()
    assert "needs the plug-in clip_backbone for the backbone" in cli("evaluate", "whole", status=2).err
    refusal = finish(launch(*words, "methods.long_context=true", "out=longer"), 2)
    assert "does not inherit the capability LongerContext (extend_context)" in refusal


INSTALLED = """
from functools import partial

import numpy as np

import stabletrain


class Power(stabletrain.Settings):
    power: int = 1


@stabletrain.register_distance("gap", Power)
def gap(x, y, settings):
    return (x - y).abs().pow(settings.power).mean(dim=(1, 2, 3))


class Stride(stabletrain.Settings):
    keep: int = 24


def read(file, keep):
    with np.load(file) as arrays:
        return stabletrain.Episode(file.stem, arrays["frames"][:keep], arrays["actions"][: keep - 1])


@stabletrain.register_reader("clips", Stride)
def find(path, frame_size, settings):
    readers = {file.name: partial(read, file, settings.keep) for file in sorted(path.glob("*.clip"))}
    return stabletrain.Source("clips", str(path), readers) if readers else None
"""


def test_an_installed_package_brings_a_distance_and_a_data_format(cli, world, recipe):
    Path("site/theirs-1.dist-info").mkdir(parents=True)
    Path("site/theirs.py").write_text(INSTALLED)
    Path("site/theirs-1.dist-info/METADATA").write_text("Name: theirs\nVersion: 1\n")
    Path("site/theirs-1.dist-info/entry_points.txt").write_text("[stabletrain.plugins]\ntheirs = theirs\n")
    Path("data").mkdir()
    for episode in map(sliding_episode, range(4)):
        with Path(f"data/{episode.name}.clip").open("wb") as file:
            np.savez(file, frames=episode.frames, actions=episode.actions)
    Path("both.py").write_text(f"""
from pathlib import Path
import stabletrain
model = stabletrain.load({str(world / "model")!r})
for keep in (24, 10):
    data, settings = dict(path="data", clips=dict(keep=keep)), dict(gap=dict(power=2), length=2, episodes=3)
    stabletrain.evaluate(model, data, distances=["gap", "mse"], **settings).save(Path(str(keep)))
""")
    path = os.pathsep.join(["site", *filter(None, [os.environ.get("PYTHONPATH")])])
    output = finish(launch("both.py", prefix=[sys.executable], env=os.environ | {"PYTHONPATH": path}))
    assert "96 frames" in output
    assert "40 frames" in output
    record = scores("10")
    assert record["scores"]["ws_gap"]["mean"] == pytest.approx(record["scores"]["ws_mse"]["mean"])
    assert record["protocol"]["distances"]["gap"] == {"function": "theirs.gap", "settings": {"power": 2}}
    assert "--import MODULE" in cli("train", recipe, "eval.distances=gap", status=2).err


def test_a_run_that_leaves_a_plug_in_off_does_not_need_it(cli, recipe):
    finish(launch(*example("colour_loss"), *example("clip_backbone"), "train", recipe, "train.steps=1", "out=run"))
    stored = yaml.safe_load(Path("run/config.yaml").read_text())
    assert "colour" not in stored["methods"]
    assert "clip" not in stored["model"]
    assert "_plug_ins" not in json.loads(Path("run/model/config.json").read_text())
    cli("train", "run/config.yaml", "train.steps=2")


def test_mistakes_in_registering_are_named(cli):
    assert "No module named 'absent'" in cli("--import", "absent", "recipes", status=2).err
    for name, message in (
        ("memory", "already registered"),
        ("My Method", "in lower case"),
        ("copy", "already a setting"),
    ):
        with pytest.raises(stabletrain.UserError, match=message):
            stabletrain.register_method(name)(type("Mine", (stabletrain.Method,), {}))


def test_a_fault_in_a_backbone_is_not_taken_for_a_missing_capability():
    model = stabletrain.load("doom-small")

    def unfinished(length):
        raise NotImplementedError("a bug")

    model.extend_context = unfinished
    with pytest.raises(NotImplementedError, match="a bug"):
        set_methods(model, MethodSettings(long_context=True))
    assert capabilities.provides(model, capabilities.Guided)
    assert not capabilities.provides(torch.nn.Linear(1, 1), capabilities.Guided)
