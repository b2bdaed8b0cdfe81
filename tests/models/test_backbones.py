"""Every backbone with every method.

A latent backbone joins by a file `tests/tiny_NAME.py` with a function `tiny(folder)`. That writes an autoencoder into
the folder, and gives a model that refers to it, has no weights at zero, and has actions with a loop and opposites.
"""

import os
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
from support import (
    FORCING,
    ROOT,
    finish,
    launch,
    random_frames,
    rows,
    same_weights,
    scores,
    store_of,
    weights,
    write_teco,
)
from tiny import BACKBONES, METHODS, remembering, tiny

import stabletrain
from stabletrain.config.methods import MethodSettings
from stabletrain.config.yaml_files import dump_yaml
from stabletrain.data.store import Episode
from stabletrain.loading import save_model
from stabletrain.methods import set_methods
from stabletrain.methods.latent_guidance import fill_gaps
from stabletrain.models.diffusion_forcing.temporal_network import Temporal

SETTINGS = {
    "long_context": {"length": 8},
    "memory": {"scene": False, "history": 3, "fov": 90},
    "inverse_prediction": {"share": 0.2},  # so that many steps use no inverse row
}
LATENT = sorted(path.stem.removeprefix("tiny_") for path in (ROOT / "tests").glob("tiny_*.py"))


@pytest.fixture(scope="session")
def recipes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backbones")
    write_teco(folder / "data")

    @cache
    def recipe(backbone, *methods):
        if not (folder / backbone).exists():
            save_model(tiny(backbone), folder / backbone)
        settings = {
            "model": {"checkpoint": str(folder / backbone)},
            "data": {"path": str(folder / "data")},
            "methods": {name: SETTINGS.get(name, True) for name in methods},
            "train": {"steps": 3, "batch_size": 2, "targets": 4, "lr": 1e-3, "warmup_steps": 0, "accelerator": "cpu"},
            "eval": {"every": 0, "episodes": 3, "length": 3, "distances": ["mse"], "context": 9},
            "wandb": {"mode": "disabled"},
        }
        path = folder / f"{'-'.join([backbone, *methods])}.yaml"
        path.write_text(dump_yaml(settings))
        return path

    return recipe


def clip(new=5):
    return random_frames(2, 9, 3, 8, 8), np.random.default_rng(0).integers(3, size=(2, 8 + new))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("backbone", BACKBONES)
def test_a_method_attaches_trains_resumes_exports_and_is_scored(backbone, method, recipes, cli):
    model = tiny(backbone)
    before = model.rollout(*clip())
    set_methods(model, MethodSettings(**{method: SETTINGS.get(method, True)}))
    sees_more = method == "long_context" and backbone != "diamond"
    assert torch.equal(model.rollout(*clip()), before) == (method != "refinement" and not sees_more)

    cli("train", recipes(backbone, method), "out=whole")
    for steps in (1, 3):
        cli("train", recipes(backbone, method), "out=resumed", f"train.steps={steps}")
    assert same_weights(weights("whole"), weights("resumed"))
    trained = stabletrain.load("whole")
    assert not torch.equal(trained.rollout(*clip()), model.rollout(*clip()))

    cli("export", "whole", "--to", "exported")
    assert torch.equal(stabletrain.load("exported").rollout(*clip()), trained.rollout(*clip()))
    result = stabletrain.evaluate(trained, recipes(backbone).parent / "data", episodes=3, length=3, distances=["mse"])
    assert result.scores["ws_mse"]["undefined"] == 0
    assert method in result.record["model"]["methods"]


# test_distributed.py does this for DIAMOND.
@pytest.mark.parametrize("backbone", ["rnn", "main"])
def test_two_ranks_equal_one_with_every_method(backbone, recipes, cli):
    command = ["train", recipes(backbone, *METHODS), "train.max_device_batch=1", "eval.every=3"]
    cli(*command, "out=one")
    finish(launch(*command, "train.devices=2", "out=two"))
    start, one, two = tiny(backbone).state_dict(), weights("one"), weights("two")
    moved, apart = (torch.cat([(one[key] - other[key]).flatten() for key in start]).norm() for other in (start, two))
    assert apart < 0.01 * moved
    assert scores("one")["scores"]["ws_mse"]["mean"] == pytest.approx(scores("two")["scores"]["ws_mse"]["mean"], 0.02)


def turning_episodes(model, count=6, length=30):
    left = model.action_space.vector(model.action_space.loop)
    for number in range(count):
        rng, (height, width) = np.random.default_rng(number), model.frame_size
        wall = random_frames(3, height // 2, width, seed=number).repeat(2, axis=1).repeat(2, axis=2)
        moves = rng.choice([-1, 1], size=length // 3).repeat(3)[:-1]
        frames = np.stack([np.roll(wall, x, axis=2)[..., :width] for x in [0, *moves.cumsum()]])
        actions = np.where(moves[:, None] > 0, left, model.action_space.invert(left))
        yield Episode(f"episode-{number}", frames, actions, held_out=number % 2 == 1)


@pytest.fixture(scope="session")
def latent_recipes(tmp_path_factory):
    """For a latent backbone and some methods: the settings of those, and the words of a command that trains them."""

    @cache
    def prepared(backbone):
        folder = tmp_path_factory.mktemp(backbone)
        torch.manual_seed(0)
        model = import_module(f"tiny_{backbone}").tiny(folder)
        save_model(model, folder / "model")
        store_of(folder / "data", list(turning_episodes(model)))
        return folder, model.context_length, model.codec.stride

    def recipe(backbone, *methods):
        folder, context, stride = prepared(backbone)
        own = {
            "long_context": {"length": context + stride},
            "drift": {"share": 0.5, "anchored": 0, "length": 4 * stride},
            "reverse_augmentation": {"share": 0.5},
            "inverse_prediction": {"share": 0.5},
        }
        train = {"steps": 2, "batch_size": 2, "targets": stride, "lr": 1e-2, "warmup_steps": 0, "accelerator": "cpu"}
        settings = {
            "model": {"checkpoint": str(folder / "model")},
            "data": {"path": str(folder / "data")},
            "methods": {name: (SETTINGS | own).get(name, True) for name in methods},
            "train": train | {"pool": {"streams": 1, "sampled": 0.5}, "padding": "repeat"},
            "eval": {"every": 0, "episodes": 3, "length": 2, "distances": ["mse"], "context": 9},
            "wandb": {"mode": "disabled"},
        }
        path = folder / f"{'-'.join(['with', *methods])}.yaml"
        path.write_text(dump_yaml(settings))
        return settings, ["train", path]

    return recipe


def latent_rollout(model):
    episode = next(turning_episodes(model))
    return model.rollout(episode.frames[None, :9], episode.actions[None, : 8 + 2 * model.codec.stride])


@pytest.fixture(scope="session")
def latent_controls():
    return {}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("backbone", LATENT)
def test_a_method_changes_what_a_latent_backbone_does(backbone, method, latent_recipes, latent_controls, cli):
    if backbone not in latent_controls:
        cli(*latent_recipes(backbone)[1], "out=control")
        latent_controls[backbone] = latent_rollout(stabletrain.load("control"))
    settings, command = latent_recipes(backbone, method)
    model = stabletrain.load(settings["model"]["checkpoint"])
    before = latent_rollout(model)
    set_methods(model, MethodSettings(**settings["methods"]))
    if method != "long_context":
        assert torch.equal(latent_rollout(model), before) == (method != "refinement")
    cli(*command, "out=run")
    trained = stabletrain.load("run")
    assert method in trained.describe()["methods"]
    assert not torch.equal(latent_rollout(trained), latent_controls[backbone])
    assert all(weight.any() for name, weight in weights("run").items() if name.startswith("extensions.memory.latents"))


@pytest.mark.parametrize("backbone", ["rnn", "main", *LATENT])
def test_memory_with_a_scene_trains_on_the_other_backbones(backbone, recipes, latent_recipes, cli):
    command = latent_recipes(backbone, "memory")[1] if backbone in LATENT else ["train", recipes(backbone, "memory")]
    cli(*command, "methods.memory.scene.steps=1", "train.steps=2", "out=run")
    model = stabletrain.load("run")
    guide, draw = (
        model.extensions["memory"].guide,
        latent_rollout if backbone in LATENT else lambda m: m.rollout(*clip()),
    )
    remembered, guide.gated = draw(model), False
    assert guide.to_inputs.weight.any()
    assert not torch.equal(draw(model), remembered)


@pytest.mark.parametrize("backbone", LATENT)
def test_a_latent_backbone_resumes_exactly_with_lora_and_two_ranks_agree(backbone, latent_recipes, cli):
    methods = [name for name in METHODS if name != "drift"]  # each rank would load the critic
    command = [*latent_recipes(backbone, *methods)[1], "train.contexts=pool", "train.max_device_batch=1"]
    command += ["train.lora.rank=2", "train.ema=0.5", "train.lr=1e-3"]
    cli(*command, "out=one", "eval.every=2")
    for steps in (1, 2):
        cli(*command, "out=resumed", f"train.steps={steps}")
    cold = os.environ | {"STABLETRAIN_CACHE": str(Path("cold").absolute())}  # so that both ranks encode
    finish(launch(*command, "train.devices=2", "out=two", env=cold))
    one, two = weights("one"), weights("two")
    assert same_weights(one, weights("resumed"))
    assert scores("one")["scores"]["ws_mse"]["n"] == 3
    learned = [key for key in one if ".lora_B." in key]  # they began at zero
    alone, shared = (torch.cat([run[key].flatten() for key in learned]) for run in (one, two))
    assert (alone - shared).norm() < 0.01 * alone.norm()


@pytest.mark.parametrize("size", [(1, 7), (5, 9), (32, 56)])
def test_gaps_in_what_is_remembered_take_only_known_colours(size):
    torch.manual_seed(0)
    known = torch.rand(4, 1, *size) < 0.2
    known[..., 0, 0] = True
    pictures = torch.where(known, 0.5 + torch.rand(4, 3, *size) / 2, -1)
    filled = fill_gaps(pictures, known)
    assert torch.equal(filled * known, pictures * known)
    assert 0.5 <= filled.min() <= filled.max() <= 1
    assert not fill_gaps(pictures, torch.zeros_like(known)).any()


@pytest.mark.parametrize("alignment", ["into", "out_of"])
def test_stepping_ends_each_token_as_a_rollout_does(alignment):
    model, (frames, actions) = remembering("rnn"), clip(new=6)
    model.register_to_config(action_alignment=alignment)
    actions[:, 8:] = [0, 1, 2, 1, 0, 0]
    whole, world = model.rollout(frames, actions), model.start(frames, actions[:, :8])
    same = [torch.equal(world.step(actions[:, 8 + t]), whole[:, t]) for t in range(6)]
    assert same == [False, alignment == "into", False, alignment == "into", True, True]


@pytest.mark.parametrize(("alignment", "expected"), [("into", [0, 1, 2, 3]), ("out_of", [0, 2, 3, 3])])
def test_which_frame_gets_which_action(alignment, expected):
    model = stabletrain.load(FORCING / "rnn_b.ckpt", action_alignment=alignment)
    assert model.rows(torch.tensor([[[1.0], [2], [3]]])).flatten().tolist() == expected


@pytest.mark.parametrize("backbone", BACKBONES)
def test_recomputing_changes_no_weight_and_bfloat16_few_pixels(backbone, recipes, cli):
    for on in (False, True):
        cli("train", recipes(backbone, "memory"), f"out={on}", f"train.checkpoint_activations={on}")
    assert all(torch.allclose(weights("False")[key], weight, atol=1e-5) for key, weight in weights("True").items())
    model = remembering(backbone)
    exact = model.rollout(*clip(new=1)).float()
    with model.runner.sampling(bf16=True, graphs=True):
        assert 0 < (model.rollout(*clip(new=1)) - exact).abs().mean() < 4


def test_attention_along_time_stays_within_cudas_batch_limit(monkeypatch):
    """Four clips of 128×128 are 65,536 sequences. The reference is attention as it is written down."""
    attend, batches = torch.nn.functional.scaled_dot_product_attention, []
    monkeypatch.setattr(
        "torch.nn.functional.scaled_dot_product_attention",
        lambda q, *others, **options: batches.append(len(q)) or attend(q, *others, **options),
    )
    torch.manual_seed(0)
    layer, x = Temporal(4, 1, 2, causal=True, rotary=True), torch.randn(4 * 2, 4, 128, 128, requires_grad=True)
    result = layer(x, None, 2)
    assert sum(batches) == 65_536
    assert max(batches) <= 65_535

    def written_down(q, k, v, is_causal):
        return (q @ k.mT / 2**0.5 + torch.full((2, 2), -torch.inf).triu(1)).softmax(dim=-1) @ v

    monkeypatch.setattr("torch.nn.functional.scaled_dot_product_attention", written_down)
    expected = torch.cat([layer(clip, None, 2) for clip in x.chunk(4)])
    torch.testing.assert_close(result, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.square().sum(), x) for y in (result, expected)), atol=1e-3, rtol=1e-3
    )


@pytest.mark.gpu
def test_a_gpu_attends_over_more_sequences_than_one_kernel_takes():
    layer, x = Temporal(32, 2, 16, causal=True, rotary=True), torch.randn(4 * 2, 32, 128, 128)
    expected = layer(x, None, 2)
    result = layer.cuda()(x.cuda(), None, 2)
    result.sum().backward()
    torch.testing.assert_close(result.cpu(), expected, atol=1e-2, rtol=1e-2)


@pytest.mark.gpu
@pytest.mark.parametrize("backbone", BACKBONES)
def test_graphs_change_nothing_and_follow_the_weights(backbone):
    model = remembering(backbone).cuda()
    eager = model.rollout(*clip())
    with model.runner.sampling(bf16=False, graphs=True):
        assert torch.equal(model.rollout(*clip()), eager)
        for weight in model.parameters():
            weight.data *= 1.05
        changed = model.rollout(*clip())
    assert torch.equal(changed, model.rollout(*clip()))
    assert not torch.equal(changed, eager)


@pytest.mark.gpu
@pytest.mark.parametrize("backbone", BACKBONES)
def test_the_fast_path_trains_and_scores_on_a_gpu(backbone, recipes, cli):
    command = ["train", recipes(backbone, *METHODS), "eval.every=3", "train.log_every=1"]
    fast = [
        "train.precision=bf16-mixed",
        "train.checkpoint_activations=true",
        "eval.precision=bf16",
        "eval.graphs=true",
        "train.workers=2",
    ]
    cli(*command, "out=cpu")
    cli(*command, *fast, "train.accelerator=cuda", f"train.compile={backbone == 'diamond'}", "out=gpu")
    assert rows("gpu", "train")[0]["loss"] == pytest.approx(rows("cpu", "train")[0]["loss"], rel=0.05)
    assert scores("gpu")["cost"]["device"] == "cuda"
