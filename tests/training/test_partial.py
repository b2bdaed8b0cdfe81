"""Training only a part of a model: `train.trainable`, `train.lora`, and checkpoints that name their base."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import (
    ROOT,
    VECTORS,
    finish,
    launch,
    random_frames,
    same_weights,
    scores,
    sliding_episode,
    store_of,
    tiny_model,
    weights,
    write_diamond_episode,
    write_teco,
)
from tiny import BACKBONES, tiny

import stabletrain
from stabletrain.loading import save_model
from stabletrain.models.batches import Windows
from stabletrain.models.diffusers_folders import WEIGHTS
from stabletrain.models.lora import adaptable_layers, add_adapters, merged
from stabletrain.training.callbacks.stability import StabilityCallback
from stabletrain.utils.randomness import Noise

MEMORY = ("methods.memory.scene=false", "methods.memory.history=3", "methods.memory.fov=90")
LORA = ("train.lora.rank=2", "train.lora.alpha=6", "train.ema=0.9")
SHORT = ("eval.every=0", "train.steps=2")


def step_file(run):
    return torch.load(max(Path(run).glob("checkpoints/*.ckpt")))


def whole(reference, **options):
    return stabletrain.load(reference, **options).state_dict()


def changed(after, before):
    return {name for name in after if name not in before or not torch.equal(after[name], before[name])}


def test_only_the_methods_weights_are_trained_and_stored_with_the_fitted_camera(cli, finished, world):
    run = finished("run", *MEMORY, "train.trainable=methods", "train.ema=0.9")
    model, state = stabletrain.load(run), step_file(run)
    memory = {name for name in model.state_dict() if name.startswith("extensions.memory.")}
    assert changed(model.state_dict(), whole(world / "model")) == memory
    assert model.extensions["memory"].camera.steps.any()
    assert model.extensions["memory"].to_inputs.weight.any()
    assert weights(run).keys() == state["weights"].keys() == state["average"].keys() == memory
    moments = sum(own["exp_avg"].numel() for own in state["optimizer"]["state"].values())
    assert moments == sum(weight.numel() for weight in model.extensions.parameters())
    assert state["format"] == json.loads((run / "model/config.json").read_text())["format"] == 2
    assert same_weights(whole(run / "checkpoints/step-0000006.ckpt"), model.state_dict())
    with pytest.raises((TypeError, ValueError)):  # and does not give a model with unset weights
        type(model).from_pretrained(run / "model")


def test_a_frozen_camera_that_is_fitted_again_is_stored(cli, finished, recipe):
    base = finished("base", *MEMORY, "train.trainable=methods", "train.ema=0.9")
    cli("export", base, "--to", "whole")
    words = ["model.checkpoint=whole", *MEMORY[:2], "methods.memory.fov=60", "train.trainable=conv_out"]
    cli("train", recipe, *SHORT, *words, "out=run")
    assert changed(whole("run"), whole("whole")) == weights("run").keys() >= {"extensions.memory.camera.focal"}
    assert not [name for name in weights("run") if "conv_out" not in name and "camera" not in name]


def test_the_best_model_is_partial_too_and_is_the_one_that_was_scored(cli, recipe, monkeypatch):
    monkeypatch.setattr("stabletrain.evaluation.measures.checks.flags", lambda *_: [])  # so tiny a model fails them all
    keep = StabilityCallback._keep_if_best
    monkeypatch.setattr(StabilityCallback, "_keep_if_best", lambda *given: given[-1] == 3 and keep(*given))
    cli("train", recipe, *LORA, "eval.episodes=3", "out=run")
    best = scores("run")["best"]
    assert best["step"] == 3
    assert all(".lora_" in name for name in load_file(Path("run/checkpoints/best", WEIGHTS)))
    assert same_weights(whole("run/checkpoints/best"), whole("run/checkpoints/step-0000003.ckpt"))
    cli("evaluate", "run/checkpoints/best", "out=again")
    assert scores("again")["scores"] == best["scores"] != scores("run")["scores"]


def test_a_full_fine_tune_keeps_format_1(finished):
    run = finished("run")
    assert step_file(run)["format"] == json.loads((run / "model/config.json").read_text())["format"] == 1


def test_naming_every_weight_is_a_full_fine_tune(finished):
    assert same_weights(whole(finished("named", "train.trainable=*")), weights(finished("full")))


def test_patterns_choose_the_weights_and_new_ones_count_as_methods(cli, recipe, world):
    patterns = "train.trainable=[conv_out, 'norm_*.bias', methods]"
    cli("train", recipe, *SHORT, patterns, "methods.long_context.length=5", "out=run")
    ends = ["conv_out.weight", "conv_out.bias", "norm_out.norm.bias", "older_frames.weight", "older_actions.weight"]
    expected = {f"denoiser.inner_model.{end}" for end in ends}
    assert changed(whole("run"), whole(world / "model")) == weights("run").keys() == expected
    assert all(tensor.any() for tensor in weights("run").values())


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["train.trainable=[conv_out,conv_ot]"], "conv_ot matches no weight"),
        (["train.trainable=methods", "methods.coherence=true"], "no method of this run adds any"),
        (["train.trainable=conv_out", *MEMORY], "leaves new weights untrained"),
        (["train.lora.layers=act_emb"], "act_emb matches no linear layer"),
        (["train.lora=true", "model.checkpoint=null", "model.new.channels=[8]"], "random weights"),
    ],
)
def test_a_choice_that_would_train_nothing_is_refused(cli, recipe, words, said):
    assert said in cli("train", recipe, *words, "out=run", status=2).err
    assert not Path("run").exists()


def test_only_the_networks_in_parts_are_trained(cli, recipe, world):
    large = [replace(e, full_frames=e.frames.repeat(2, 2).repeat(2, 3)) for e in map(sliding_episode, range(4))]
    words = ["train", recipe, *SHORT, f"data.path={store_of(Path('large'), large).folder}"]
    new = ["model.upsampler.new.factor=2", "model.upsampler.new.channels=[8]"]
    cli(*words, *new, "train.parts=upsampler", "train.trainable=methods", "out=first")
    assert {name.split(".")[0] for name in weights("first")} == {"upsampler"}

    words += ["model.checkpoint=first"]
    cli(*words, "train.parts=upsampler", "train.lora=true", "out=second")
    assert {name.split(".")[0] for name in changed(whole("second"), whole("first"))} == {"upsampler"}
    both = ["train.parts=[dynamics,upsampler]", "train.trainable=denoiser", "out=third"]
    assert "no weight of the upsampler" in cli(*words, *both, status=2).err
    shutil.rmtree("first")  # a partly trained checkpoint passes its base on
    assert stabletrain.load("second").upsampling_factor == 2


def test_an_export_holds_the_base_plus_the_scaled_product_and_scores_as_the_run_did(cli, finished, world):
    run = finished("run", *LORA)
    cli("export", run, "--format", "diamond", "--to", "agent.pt")
    cli("export", run, "--to", "folder")
    base, own, agent = whole(world / "model"), weights(run), torch.load("agent.pt")
    assert agent.keys() == base.keys()
    assert same_weights(agent, load_file(Path("folder", WEIGHTS)))
    assert json.loads(Path("folder/config.json").read_text())["format"] == 1
    layers = {name.partition(".lora_")[0] for name in own}
    assert changed(agent, base) == {f"{layer}.weight" for layer in layers}
    assert len(own) == 2 * len(layers) > 20
    for layer in layers:
        a, b = (own[f"{layer}.lora_{side}.default.weight"].flatten(1) for side in "AB")
        change = agent[f"{layer}.weight"] - base[f"{layer}.weight"]
        torch.testing.assert_close(change.flatten(1), 6 / 2 * b @ a, atol=1e-7, rtol=1e-3)
    cli("evaluate", run, "out=again")
    assert scores("again")["scores"] == scores(run)["scores"]
    assert scores("again")["model"]["weights_sha256"] == scores(run)["model"]["weights_sha256"]


@pytest.mark.parametrize("backbone", BACKBONES)
def test_every_adapter_learns_and_merging_changes_no_output(backbone):
    """Diffusion Forcing reads some layers' weights without calling the layers."""
    model = tiny(backbone)
    frames = torch.rand(2, model.context_length + 2, 3, 8, 8) * 2 - 1
    actions = torch.eye(3)[torch.randint(3, (2, frames.shape[1] - 1))]

    def errors(model):
        return model.predict(Windows(frames, actions, actions[..., 0] < 0), Noise([(0,), (1,)]), False).errors

    before, adapters = errors(model), add_adapters(model, adaptable_layers(model), 2, 4.0)
    torch.testing.assert_close(errors(model), before)
    for name in adapters:
        torch.nn.init.normal_(model.get_parameter(name), std=0.05)
    (after := errors(model)).sum().backward()
    assert not [name for name in adapters if model.get_parameter(name).grad is None]
    assert not torch.allclose(after, before, rtol=1e-2)
    torch.testing.assert_close(errors(merged(model)), after, rtol=1e-3, atol=1e-5)
    torch.testing.assert_close(errors(model), after)


@pytest.mark.parametrize(("backbone", "optimizer"), list(zip(BACKBONES, ["soap", "muon", "adamw"], strict=True)))
def test_lora_with_memory_resumes_exactly(cli, recipe, backbone, optimizer):
    write_teco(Path("data"))
    save_model(tiny(backbone), Path("base"))
    words = ["train", recipe, "model.checkpoint=base", "data.path=data", "data.test_split=null", *LORA, *MEMORY]
    words += ["eval.every=0", "train.targets=2", "train.batch_size=2", f"train.optimizer={optimizer}"]
    cli(*words, "train.steps=3", "out=straight")
    for steps in (2, 3):
        cli(*words, f"train.steps={steps}", "out=resumed")
    assert same_weights(weights("straight"), weights("resumed"))
    assert all(".lora_" in name or name.startswith("extensions.memory.") for name in weights("resumed"))
    clip = random_frames(1, 4, 3, 8, 8), np.zeros((1, 5), int)
    assert not torch.equal(stabletrain.load("resumed").rollout(*clip), stabletrain.load("base").rollout(*clip))


def test_lora_with_a_critic_resumes_exactly_and_two_ranks_agree_with_one(cli, recipe):
    words = ["train", recipe, *LORA, "methods.drift.anchored=1", "train.contexts=pool", "train.pool.streams=1"]
    words += ["eval.every=0", "train.batch_size=2", "train.max_device_batch=1"]
    ranks = launch(*words, "train.steps=4", "train.devices=2", "out=two")
    cli(*words, "train.steps=4", "out=one")
    for steps in (3, 4):
        cli(*words, f"train.steps={steps}", "out=resumed")
    finish(ranks)
    assert same_weights(weights("one"), weights("resumed"))
    assert changed(step_file("one")["critics"], torch.load("one/checkpoints/step-0000000.ckpt")["critics"])
    torch.testing.assert_close(weights("two"), weights("one"), atol=2e-5, rtol=0)


def test_a_run_opens_and_resumes_with_a_moved_base_and_refuses_another(cli, recipe, world):
    shutil.copytree(world / "model", "base")
    save_model(tiny_model(seed=1), Path("other"))
    words = ["train", recipe, "model.checkpoint=base", "train.trainable=conv_out", "eval.episodes=3", "eval.every=2"]
    cli(*words, "train.steps=5", "out=straight")
    cli(*words, "train.steps=3", "out=run")
    at_three, expected = whole("run"), whole("straight")
    Path("base").rename("moved")

    for command in ([*words, "out=run"], ["evaluate", "run"], ["play", "run"], ["export", "run", "--to", "x"]):
        said = cli(*command, status=2).err
        assert "needs its base" in said
        assert "model.base=PATH" in said
    for command in ([*words, "out=run"], ["evaluate", "run"]):
        assert "other holds other weights" in cli(*command, "model.base=other", status=2).err
    with pytest.raises(stabletrain.UserError, match="only a part of a model itself"):
        stabletrain.load("run", base="run")

    assert same_weights(whole("run", base=Path("moved")), at_three)
    cli("evaluate", "run", "model.base=moved", "out=again")
    assert scores("again")["scores"] == scores("run")["scores"]
    cli("generate", "run", "model.base=moved", "--to", "walk.mp4")
    cli(*words, "train.steps=4", "model.base=moved", "out=run")
    Path("moved").rename("again-moved")
    cli(*words, "train.steps=5", "model.checkpoint=again-moved", "out=run")
    assert same_weights(whole("run"), expected)


def test_the_bases_other_networks_and_moments_carry_over(cli, recipe):
    agent = stabletrain.load(VECTORS / "atari-run")
    size, count = agent.frame_size, agent.action_space.size
    for number in range(2):
        frames = random_frames(9, 3, *size, seed=number)
        write_diamond_episode(Path(f"data/train/000/00/{number}/{number}.pt"), frames, np.arange(9) % count)
    words = [f"model.checkpoint={VECTORS / 'atari-run'}", "data.path=data", "train.continue_moments=true"]
    cli("train", recipe, *SHORT, *words, "train.lora.layers=unet", "train.trainable=conv_out", "out=run")
    assert same_weights(stabletrain.load("run").other_parts, agent.other_parts)
    assert agent.other_parts
    state = step_file("run")
    assert not state["other_parts"]
    assert not state["weights"].keys() & agent.other_parts.keys()
    assert sum(own["step"] > 2 for own in state["optimizer"]["state"].values()) == 2  # conv_out's weight and bias


def test_a_missing_tensor_is_not_taken_from_the_base(finished):
    run = finished("run", "train.trainable=*")
    save_file({name: t for name, t in weights(run).items() if "conv_out" not in name}, run / "model" / WEIGHTS)
    with pytest.raises(stabletrain.UserError, match="2 missing"):
        stabletrain.load(run)


def test_a_partial_run_of_format_2_opens_and_resumes(cli):
    """Never regenerate these files: they stand for what users have stored. Their base is the run of format 1."""
    shutil.copytree(ROOT / "tests/fixtures/format1", ".", dirs_exist_ok=True)
    shutil.copytree(ROOT / "tests/fixtures/format2/partial", "partial")
    cli("evaluate", "partial", "model.base=run", "data.path=store", "out=again")
    stored = scores("partial")["scores"]["ws_mse"]["mean"]
    assert scores("again")["scores"]["ws_mse"]["mean"] == pytest.approx(stored, rel=0.02)
    finished = weights("partial")
    Path("partial/checkpoints/step-0000004.ckpt").unlink()
    assert "Resuming from step 2" in cli("train", "partial/config.yaml", "model.base=run").out
    torch.testing.assert_close(weights("partial"), finished, atol=2e-4, rtol=0)
