"""A number means what it says: what a model has trained on, and which methods it still has."""

import shutil
from pathlib import Path

import pytest
import yaml
from support import ROOT, same_weights, scores, sliding_episode, store_of, weights

import stabletrain
from stabletrain.config.resolve import resolve_recipe


def flags(run):
    return {flag["name"]: flag["reason"] for flag in scores(run)["flags"]}


def test_a_score_on_episodes_that_a_model_trained_on_is_flagged_wherever_they_lie(cli, recipe, world):
    cli("train", recipe, "train.steps=1", "out=run")
    assert "trained_on" not in flags("run")
    renamed = [sliding_episode(number) for number in range(20)]
    for episode in renamed:
        episode.name = f"other {episode.name}"
    store_of(Path("moved"), renamed)
    cli("export", "run", "--to", "export")
    store_of(Path("new"), [sliding_episode(number) for number in range(20, 26)])
    cli("train", recipe, "model.checkpoint=export", "data.path=new", "train.steps=1", "eval.every=0", "out=again")
    words = ["data.test_split=0.5", "eval.episodes=5", "eval.length=2", "eval.distances=mse"]
    for model in ("run", "export", "again", "run/checkpoints/step-0000001.ckpt"):
        assert "FLAG trained_on" in cli("evaluate", model, "data.path=moved", *words, "out=o").out
    cli("evaluate", "run", "data.path=new", *words, "out=o")
    assert "trained_on" not in flags("o")
    assert "does not record what it trained on" in cli("evaluate", world / "model", "data.path=moved", *words).out


def test_another_recording_of_the_same_doom_seed_counts_as_trained_on(cli):
    words = ["data.record.episodes=4", "data.record.length=6", "train.steps=1", "train.batch_size=1", "eval.every=0"]
    cli("train", "doom/control", *words, "wandb.mode=disabled", "out=run")
    cli(
        "evaluate",
        "run",
        "data.record.length=4",
        "data.test_split=0.9",
        "eval.episodes=2",
        "eval.length=1",
        "eval.distances=mse",
        "out=o",
    )
    assert "my_way_home-1-" in flags("o")["trained_on"]


def test_false_takes_a_method_off_and_null_keeps_it(cli, recipe, world):
    words = ["train", recipe, "train.steps=1", "eval.every=0"]
    cli(*words, "methods.memory.scene=false", "methods.long_context.length=6", "out=base")
    cli(*words, "model.checkpoint=base", "methods.memory=null", "out=kept")
    assert stabletrain.load("kept").config["methods"].keys() == {"memory", "long_context"}
    off = ["model.checkpoint=base", "methods.memory=false", "methods.long_context=false"]
    assert "this run turns off: long_context, memory" in cli(*words, *off, "out=off").out
    assert weights("off").keys() == weights(world).keys()
    assert stabletrain.load("off").context_length == 4

    shutil.copy("off/config.yaml", "again.yaml")  # the stored settings repeat the run
    cli("train", "again.yaml", "out=repeated")
    assert same_weights(weights("repeated"), weights("off"))
    cli(*words, *off, "train.steps=2", "out=kept")  # a run that began with null goes on as it began
    assert "memory" in stabletrain.load("kept").config["methods"]
    assert yaml.safe_load(Path("kept/config.yaml").read_text())["methods"]["memory"] is None
    cli("evaluate", "base", "methods.memory=false", "out=scored")
    assert scores("scored")["model"]["methods"].keys() == {"long_context"}


@pytest.mark.parametrize("path", sorted((ROOT / "recipes").glob("*/control.yaml")), ids=lambda path: path.parent.name)
def test_control_recipes_take_off_what_would_stay(path):
    methods = resolve_recipe(str(path), []).methods
    assert methods.taken_off == {"memory", "long_context"}
    assert methods.memory is None
