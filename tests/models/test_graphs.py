"""CUDA graphs. On a CPU, a trace stands in for one: it too repeats the operators, without their Python."""

import itertools

import numpy as np
import pytest
import room
import torch
from support import LEFT, RIGHT, ROOT
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_flatten, tree_unflatten

import stabletrain
from stabletrain.config.methods import MethodSettings
from stabletrain.methods import set_methods
from stabletrain.models import graphs
from stabletrain.models.enlarging import Enlarger
from stabletrain.models.runner import Runner
from stabletrain.utils.errors import UserError
from stabletrain.utils.pixels import shrink, to_uint8
from stabletrain.utils.randomness import Noise


@pytest.fixture
def traces(monkeypatch):
    made = []

    def trace(function, arguments):
        leaves, layout = tree_flatten(arguments)

        def of_tensors(*tensors):
            given = iter(tensors)
            return function(*tree_unflatten([next(given) if torch.is_tensor(x) else x for x in leaves], layout))

        made.append(traced := make_fx(of_tensors)(*(tensor.clone() for tensor in graphs.tensors_in(arguments))))
        return lambda *given: traced(*graphs.tensors_in(given))

    monkeypatch.setattr(graphs, "DEVICE", "cpu")
    monkeypatch.setattr(graphs, "capture", trace)
    return made


def rollouts(device):
    """Of a stored model with a scene, from two starts."""
    model = stabletrain.load(ROOT / "tests/fixtures/format1-scene").to(device)
    starts = [to_uint8(room.view([0, 0, 0, yaw, 0])[0])[None, None] for yaw in (0, 100)]
    return model, lambda: torch.cat([model.rollout(one, np.stack([LEFT] * 3 + [RIGHT] * 2)[None]) for one in starts])


def test_one_graph_serves_every_frame_of_every_rollout_with_memory(traces, capsys):
    model, draw = rollouts("cpu")
    plain = draw()
    with model.runner.sampling(bf16=False, graphs="auto"):
        assert torch.equal(draw(), plain)
    assert len(traces) == 1
    assert "without" not in capsys.readouterr().out


def test_a_graph_holds_a_sampler_of_several_noisy_steps_and_serves_a_full_bank_a_watcher_and_an_upsampler(traces):
    model = stabletrain.load("doom-arena", sampler={"steps": 2, "s_cond": 0.05})
    set_methods(model, MethodSettings(memory={"size": 3}, long_context={"length": 6}))
    torch.manual_seed(0)
    for name, weight in model.extensions.named_parameters():
        if not weight.any() and "scene" not in name:
            torch.nn.init.normal_(weight, std=0.02)
    views = torch.stack([to_uint8(room.view([0, 0, 0, yaw, 0])[0]) for yaw in (0, 6)])[None]
    frames, full, actions = shrink(views, (30, 56)), shrink(views, (90, 168)), np.stack([LEFT] * 7)[None]

    def draw():
        world, told = model.start(frames, actions[:, :1]), {}
        world.followers[0].watch(told.__setitem__)
        enlarger = Enlarger(model, world, full)
        drawn = [enlarger(world.step(action)[:, None]) for action in actions[0, 1:, None]]
        return drawn, {number: vars(one) for number, one in told.items()}

    plain = draw()
    with model.runner.sampling(bf16=False, graphs="auto"):
        torch.testing.assert_close(draw(), plain, atol=0, rtol=0)
    assert len(traces) == 2  # the other is the upsampler's network


def test_a_method_that_runs_within_a_frame_leaves_graphs_of_its_parts(traces):
    model, draw = rollouts("cpu")
    set_methods(model, MethodSettings(**model.config["methods"], refinement=True))
    plain = draw()
    with model.runner.sampling(bf16=False, graphs="auto"):
        assert torch.equal(draw(), plain)
    assert len(traces) == 3


@pytest.mark.parametrize("counts", [(1, 2), (2, 1), (0, 1)])
def test_noise_that_differs_from_frame_to_frame_is_refused(traces, counts):
    runner, noise, coming = Runner(), Noise([(0,)]), iter(counts)

    def restless(noise, x):
        return x + sum(noise.normal() for _ in range(next(coming)))

    with runner.sampling(bf16=False, graphs=True):
        runner.replayed(restless, noise, torch.zeros(1))
        with pytest.raises(UserError, match="other noise from frame to frame"):
            runner.replayed(restless, noise, torch.zeros(1))


def test_a_graph_that_has_frozen_a_value_is_never_believed(traces, capsys):
    runner, calls = Runner(), itertools.count()

    def drifting(x):
        return x + next(calls) // 2  # the first call and the capture agree

    with runner.sampling(bf16=False, graphs=True):
        assert [runner.replayed(drifting, torch.zeros(())).item() for _ in range(5)] == [0, 1, 1, 2, 2]
    assert capsys.readouterr().out.count("does not compute what the plain call does") == 1


def test_what_cannot_be_captured_is_called_plainly_and_says_so(traces, capsys):
    runner = Runner()

    def reading(x):
        return x * x.item()

    with runner.sampling(bf16=False, graphs=True):
        assert [runner.replayed(reading, torch.tensor(n)).item() for n in range(5)] == [0, 1, 4, 9, 16]
    assert capsys.readouterr().out.count("without one of their CUDA graphs") == 1


@pytest.mark.gpu
def test_a_gpu_replays_the_network_and_memory(capsys):
    model, draw = rollouts("cuda")
    with model.runner.sampling(bf16=False, graphs="auto"):
        replayed = draw()
    assert "without" not in capsys.readouterr().out
    assert (replayed.float() - rollouts("cpu")[1]()).abs().mean() < 1
