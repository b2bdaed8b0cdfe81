"""History guidance, error recycling and the anchor frame, and through them the hooks, on each backbone."""

import ast
import subprocess
import sys

import numpy as np
import pytest
import tiny_nwm
import tiny_oasis
import tiny_wan
import torch
from support import ROOT, finish, launch, random_frames, rows, same_weights, store_of, tiny_model, weights
from tiny import tiny

import stabletrain
from stabletrain import Episode, Method, Noise, UserError
from stabletrain.config.methods import MethodSettings
from stabletrain.loading import save_model
from stabletrain.methods import METHODS, set_methods
from stabletrain.models import Windows
from stabletrain.utils.pixels import to_float, to_uint8

BASELINES = ["history_guidance", "error_recycling", "anchor_frame"]
LATENT = {"oasis": tiny_oasis, "nwm": tiny_nwm, "wan": tiny_wan}


@pytest.fixture
def model(request, tmp_path):
    torch.manual_seed(0)
    return (LATENT[request.param].tiny(tmp_path) if request.param in LATENT else tiny_model()).eval()


def on(*backbones):
    return pytest.mark.parametrize("model", backbones, indirect=True)


def clip(model, length, seed=0):
    """Frames, and an action after each."""
    space, rng = model.action_space, np.random.default_rng(seed)
    actions = np.stack([space.vector([space.names[n]]) for n in rng.integers(3, size=2 * length)])
    return random_frames(2, length, 3, *model.frame_size, seed=seed), actions.reshape(2, length, -1)


def noised_contexts(model):
    model.configure(stabletrain.ModelSettings(noise={"context": True}))
    return model


@pytest.mark.parametrize("name", BASELINES)
def test_a_baseline_imports_only_public_names(name):
    tree = ast.parse((ROOT / f"stabletrain/methods/{name}.py").read_text("utf-8"))
    modules = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    assert {module for module in modules if module.startswith("stabletrain")} <= {"stabletrain", "stabletrain.models"}


@on("diamond", "oasis", "wan")
def test_history_guidance_of_one_is_the_base(model):
    frames, actions = clip(model, 9)
    base = noised_contexts(model).rollout(frames[:, :5], actions).int()
    for weight, is_base in ((1.0, True), (30.0, False)):
        set_methods(model, MethodSettings(history_guidance={"weight": weight}))
        assert ((model.rollout(frames[:, :5], actions) - base).abs().max() <= 1) == is_base


def test_history_guidance_follows_its_formula_on_diamond():
    model = noised_contexts(tiny_model())
    model.configure(stabletrain.ModelSettings(sampler={"steps": 1, "s_cond": 0.0}))
    set_methods(model, MethodSettings(history_guidance={"weight": 2.0, "level": 0.5}))
    frames, actions = clip(model, 4)
    context, noise = to_float(torch.from_numpy(frames)), model.noise(0, 2, "rollout")
    x, grain, sigma = noise.normal(3, 12, 16), noise.branch("denoise").normal(4, 3, 12, 16), model.sampler.sigma_max
    clean, weak = model.denoise(x, sigma, context, actions), model.denoise(x, sigma, context + grain / 2, actions, 0.5)
    unclamped = (clean.abs() < 1) & (weak.abs() < 1)
    gap = model.rollout(frames, actions)[:, 0].int() - to_uint8(weak + 2 * (clean - weak))
    assert gap[unclamped].abs().max() <= 3  # `denoise` rounds each estimate down
    assert (clean - weak).abs().max() > 20 / 255


@on("oasis")
def test_history_guidance_follows_its_formula_on_oasis(model):
    """By the bare network. The level 499 of the sigmoid schedule has as much noise as signal."""
    model.configure(stabletrain.ModelSettings(sampler={"steps": 1}))
    set_methods(model, MethodSettings(history_guidance={"weight": 2.0, "level": 0.9999}))
    frames, actions = clip(model, 2)
    context = model.encode(to_float(torch.from_numpy(frames)))
    z, grain = (Noise([(0, row, "rollout", 0, use) for row in (0, 1)]) for use in ("sampler", "denoise"))
    z, grain = z.normal(1, *context.shape[2:]), grain.normal(*context.shape[1:])
    told = torch.cat([torch.zeros(2, 1, 25), model.action_inputs(torch.tensor(actions))], dim=1)

    def estimate(context, level):  # at the top level there is no signal, so it is minus the velocity
        return -model.denoise(torch.cat([context, z], dim=1), torch.tensor([[level, level, 999]] * 2), told)[:, -1:]

    clean, weak = estimate(context, 14), estimate((context + grain) / 2**0.5, 499)
    expected = to_uint8(model.codec.decode(weak + 2 * (clean - weak)))
    assert (model.rollout(frames, actions).int() - expected).abs().max() <= 1
    assert (to_uint8(model.codec.decode(clean)).int() - expected).abs().max() > 3


@on("nwm")
def test_a_denoise_hook_gets_the_same_convention_on_nwm(model):
    levels = []

    class Listening(Method):
        def denoise(self, denoiser, noisy, context, context_level, level, noise):
            levels.append((level, float(noisy.std())))
            return denoiser(noisy, context, context_level)

    frames, actions = clip(model, 6)
    base = model.rollout(frames, actions).int()
    model.extensions["listening"] = Listening(model, None, 0)
    assert (model.rollout(frames, actions) - base).abs().max() <= 1
    assert levels[0][1] == pytest.approx(levels[0][0], rel=0.3)  # pure noise, of that deviation


@on("diamond", "oasis", "nwm")
def test_the_anchor_frame_draws_as_if_the_frames_between_had_never_been(model):
    frames, actions = clip(model, 9)
    kept = [0, *range(10 - model.context_length, 9)]
    # DIAMOND pairs a frame with the action taken at it, and the others with the action that led to it.
    taken = [*(t - 1 for t in kept[1:]), 8] if model.encodes_frames_alone else kept
    expected = model.rollout(frames[:, kept], actions[:, taken])
    assert not torch.equal(model.rollout(frames, actions), expected)
    set_methods(model, MethodSettings(anchor_frame=True))
    assert torch.equal(model.rollout(frames, actions), expected)


@on("diamond", "oasis")
def test_the_anchor_outlasts_the_context(model):
    set_methods(model, MethodSettings(anchor_frame=True))
    seen, prepare = [], model.prepare
    model.prepare = lambda given: seen.append(given.context) or prepare(given)
    frames, actions = clip(model, 12)
    model.rollout(frames[:, :4], actions)
    assert all(torch.equal(context[:, 0], seen[0][:, 0]) for context in seen)
    assert not torch.equal(seen[-1][:, -1], seen[-2][:, -1])


@on("diamond", "oasis")
@pytest.mark.parametrize("unroll", [False, True])
def test_training_anchors_each_row_at_its_own_distance(model, unroll):
    set_methods(model, MethodSettings(anchor_frame=True))
    contexts, learn, n = [], model.learn, model.context_length
    model.learn = lambda target, given, *rest: contexts.append(given.context) or learn(target, given, *rest)
    frames, actions = (torch.tensor(part) for part in clip(model, 10))
    windows = Windows(to_float(frames), actions[:, :-1], torch.zeros(2, 9, dtype=torch.bool), known=8, seen=[8, n + 1])
    model.predict(windows, Noise([(0,), (1,)]), unroll)
    states = to_float(frames) if (codes := model.encode(to_float(frames))) is None else codes
    first, second = (context.reshape(2, n, *states.shape[2:]) for context in contexts)
    assert torch.equal(first[0], states[0, [0, *range(9 - n, 8)]])
    assert torch.equal(second[1, 0], states[1, 7 - n])
    assert torch.equal(second[:, -1], states[:, 8]) != unroll


def data_for(model, folder):
    episodes = [Episode(str(n), own[0], actions[0, 1:]) for n in range(5) for own, actions in [clip(model, 14, n)]]
    save_model(model, folder / "model")
    return {"model": {"checkpoint": folder / "model"}, "data": store_of(folder / "data", episodes).folder}


@on("diamond", "oasis", "nwm", "wan")
def test_recycled_errors_are_the_models_own_and_spare_the_targets(model, recipe, tmp_path, monkeypatch):
    train, methods = {"targets": 4, "contexts": "real"}, {"error_recycling": {"size": 6}}
    inputs = data_for(model, tmp_path)
    inputs["data"] = {"path": inputs["data"], "cache_latents": False}
    module, data, _ = stabletrain.components(recipe, **inputs, train=train, methods=methods)
    method, calls, predict = module.model.extensions["error_recycling"], [], module.model.predict
    monkeypatch.setattr(
        module.model, "predict", lambda *given: calls.append((given[0], predict(*given))) or calls[-1][1]
    )
    batch = torch.utils.data.default_collate([data.samples[n] for n in range(16)])
    for step in range(2):
        module.objective(batch, step)
        bank = method.bank
        module.objective.finish_step(lambda observed: observed)
    (clean, prediction), (altered, _) = calls
    assert torch.equal(bank, (prediction.denoised - clean.targets)[-6:, -1])
    assert torch.equal(altered.targets, clean.targets)
    added = altered.context - clean.context
    changed = added.flatten(1).any(dim=1)
    assert 3 <= changed.sum() <= 13
    assert (added[changed].flatten(0, 1)[:, None] - bank).flatten(2).abs().amax(dim=2).amin(dim=1).max() < 1e-5


ALL = [*(f"methods.{name}=true" for name in BASELINES), "model.noise.context=true", "methods.anchor_frame.reach=3"]


@on("diamond", "oasis")
def test_the_baselines_train_resume_score_and_export(model, cli, recipe, tmp_path):
    data_for(model, tmp_path)
    words = ["train", recipe, "model.checkpoint=model", "data.path=data", *ALL, "train.ema=0.5", "eval.episodes=2"]
    words += ["train.contexts=pool", "train.pool.streams=1", "train.lora=true", "eval.context=6"]
    words += [f"eval.action={model.action_space.opposites[0][0]}"]
    cli(*words, "train.steps=4", "out=whole")
    for steps in (2, 4):
        cli(*words, f"train.steps={steps}", "out=resumed")
    assert same_weights(weights("whole"), weights("resumed"))
    assert len(weights("whole")["extensions.error_recycling.bank"]) == 16
    cli("export", "whole", "--to", "export")
    frames, actions = clip(model, 9)
    run, export = stabletrain.load("whole"), stabletrain.load("export")
    assert export.config["methods"].keys() == {"history_guidance", "anchor_frame"}
    assert torch.equal(export.rollout(frames, actions), run.rollout(frames, actions))


def test_ranks_and_accumulation_do_not_change_the_bank(cli, recipe):
    words = ["train", recipe, "methods.error_recycling=true", "eval.every=0", "train.steps=3"]
    cli(*words, "out=one")
    finish(launch(*words, "train.devices=2", "train.max_device_batch=1", "out=two"))
    one, two = (weights(run)["extensions.error_recycling.bank"] for run in ("one", "two"))
    assert one.shape == (12, 3, 12, 16)
    assert (one - two).abs().max() < 0.01 * one.abs().max()


def test_a_methods_terms_are_trained_on_and_logged(cli, recipe, monkeypatch):
    def loss(self, batch, prediction):
        return {"level": prediction.levels.mean(dim=1), "bright": prediction.denoised.mean()}

    words = ["train", recipe, "eval.every=0", "train.steps=2", "train.max_device_batch=2", "methods.refinement=true"]
    words += ["model.noise.loc=0.0", "model.noise.scale=0.0"]
    cli(*words, "out=plain")
    monkeypatch.setattr(METHODS["refinement"], "loss", loss, raising=False)
    cli(*words, "out=more")
    (plain,), (more,) = rows("plain", "train"), rows("more", "train")
    assert more["loss_refinement_level"] == pytest.approx(1)
    assert more["loss"] == pytest.approx(plain["loss"] + 1 + more["loss_refinement_bright"])  # the first rate is 0
    assert not same_weights(weights("plain"), weights("more"))


@pytest.mark.parametrize(
    ("backbone", "name", "cause"),
    [
        ("rnn", "anchor_frame", "AnyContext"),
        ("rnn", "history_guidance", "Steerable"),
        ("diamond", "history_guidance", "model.noise.context=true"),
    ],
)
def test_a_hook_that_would_not_work_is_refused(backbone, name, cause):
    model = tiny(backbone)
    if backbone == "diamond":
        model.configure(stabletrain.ModelSettings(noise={"context": False}))
    with pytest.raises(UserError, match=cause):
        set_methods(model, MethodSettings(**{name: True}))


def test_half_of_a_pair_of_hooks_and_a_wrong_choice_are_refused(monkeypatch):
    model = tiny_model()
    monkeypatch.setattr(METHODS["anchor_frame"], "choose_context", lambda self, seen, length: range(length))
    set_methods(model, MethodSettings(anchor_frame=True))
    with pytest.raises(UserError, match="end on 5"):
        model.rollout(*clip(model, 6))
    monkeypatch.delattr(METHODS["error_recycling"], "update")
    with pytest.raises(UserError, match="has `observe`, which does nothing without `update`"):
        set_methods(model, MethodSettings(error_recycling=True))


def test_a_baselines_settings_are_known_to_a_fresh_command(recipe):
    command = [sys.executable, "-m", "stabletrain", "train", recipe, "methods.anchor_frame.reach=5", "--dry-run"]
    assert "anchor_frame:\n    reach: 5" in subprocess.check_output(command, text=True)


class Greying(Method):
    def alter_context(self, context, noise):
        self.settings.append(context)
        return context * 0


@on("diamond", "oasis", "nwm")
def test_the_context_is_altered_for_each_frame_and_the_change_is_not_stored(model):
    given, n = [], model.context_length
    model.extensions["grey"] = Greying(model, given, 0)
    frames, actions = clip(model, n + 3)
    pixels, vectors = to_float(torch.from_numpy(frames)), torch.from_numpy(actions[:, :-1])
    windows = Windows(pixels, vectors, torch.zeros(2, n + 2, dtype=torch.bool), known=n)
    model.predict(windows, Noise([(0,), (1,)]), False)
    assert len(given) == 3
    draws_its_latents = type(model).__name__ == "NwmModel"
    assert torch.equal(given[0][:, 1:], given[1][:, :-1]) != draws_its_latents
    assert all(context[:, 0].any() for context in given)
    drawn = [model.rollout(real[:, :n], actions[:, : n + 1]) for real in (frames, 255 - frames)]
    assert len(given) == 3 + 2 * 2
    assert torch.equal(*drawn)
