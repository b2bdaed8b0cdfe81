"""NWM against the outputs of upstream's code."""

import json
import math

import numpy as np
import pytest
import torch
from support import ROOT
from tiny_nwm import tiny

import stabletrain
from stabletrain.config.actions import ActionSpace
from stabletrain.data.motion import motion_actions
from stabletrain.models.nwm import process, training
from stabletrain.models.nwm.checkpoint import empty_model
from stabletrain.models.nwm.export import our_name
from stabletrain.models.nwm.motion import motion_between
from stabletrain.utils.randomness import Noise

VECTORS = ROOT / "tests/vectors/nwm"
ARRAYS = {name: torch.from_numpy(array) for name, array in np.load(VECTORS / "tiny.npz").items()}
CPU = torch.device("cpu")


def matches(found, expected, share=1e-4):
    expected = ARRAYS[expected] if isinstance(expected, str) else expected
    return found.shape == expected.shape and (found - expected).abs().max() <= share * expected.abs().max()


def told(case):
    return [ARRAYS[f"{case}_{name}"] for name in ("context", "motion", "time")]


@pytest.fixture
def model():
    return stabletrain.load(VECTORS / "tiny.pth.tar", heads=2)


def test_the_network(model):
    inside = []
    model.dit.blocks[0].register_forward_hook(lambda block, given, output: inside.extend([given[2], output]))
    assert matches(model.denoise(ARRAYS["fwd_x"], ARRAYS["fwd_levels"], *told("fwd")), "fwd_out", 3e-5)
    assert matches(inside[0], "fwd_cond")
    assert matches(inside[1], "fwd_block0")
    assert model.codec.sha256 is None  # the autoencoder was never opened


def test_the_loss_and_its_gradient(model):
    step, clean, epsilon = process.ladder(CPU).step(ARRAYS["loss_levels"]), ARRAYS["loss_x"], ARRAYS["loss_noise"]
    output = model.denoise(step.noised(clean, epsilon), step.levels, *told("loss"))
    error, bound = process.losses(step, output, clean, epsilon)
    (loss := (error + bound).mean()).backward()
    assert matches(error, "loss_mse")
    assert matches(bound, "loss_vb")
    assert matches(loss, "loss")
    assert matches(model.dit.final_layer.linear.weight.grad, "loss_grad")


def test_the_sampler(model):
    levels, draws = process.ladder(CPU, 7), iter(ARRAYS["sample_noise"])
    assert torch.equal(levels.levels.flip(0), ARRAYS["sample_levels"])
    assert process.spaced_levels(250)[::-1] == ARRAYS["levels_250"].tolist()
    assert matches(torch.from_numpy(process.KEPT_SIGNAL), "alphas_cumprod", 1e-12)
    steps = levels.descend(
        lambda z, step: model.denoise(z, step.levels, *told("sample")), ARRAYS["sample_start"], draws.__next__
    )
    assert all(matches(found, expected) for found, expected in zip(steps, ARRAYS["sample_steps"], strict=True))


def recorded_actions():
    poses = np.zeros((9, 5))
    poses[:, :2], poses[:, 3] = ARRAYS["pose_xy"], np.degrees(ARRAYS["pose_yaw"].numpy())
    return torch.from_numpy(motion_actions(poses, ActionSpace.named("nwm")))[None]


def test_goals_before_and_after_the_context_have_upstreams_motion_and_time(model):
    """Each latent is its frame's number."""
    clip, steps = torch.arange(9.0).expand(40, 9).view(40, 9, 1, 1, 1), model.steps(recorded_actions()).repeat(40, 1, 1)
    task, targets = training.goals(clip, steps, 3, 12, Noise([(row,) for row in range(40)]))
    rows = task.context[:, 0, -1].flatten() == 2
    chosen = targets[rows].flatten().long()
    assert set(chosen.tolist()) == set(range(9))
    assert (task.context[rows].flatten(2) == torch.arange(3)).all()
    assert matches(task.motion[rows].flatten(0, 1), ARRAYS["pose_motion"][chosen])
    assert matches(task.time[rows].flatten(), ARRAYS["pose_time"][chosen])


@pytest.mark.parametrize("motion", ["steps", "upstream", "loopnav"])
def test_what_a_rollout_tells_the_network(motion, tmp_path):
    model, calls = tiny(tmp_path), []
    model.register_to_config(sampler={"steps": 2, "motion": motion})
    model.dit.register_forward_pre_hook(lambda network, given: calls.append((given[3][0], given[4].item())))
    model.rollout(torch.zeros(1, 3, 3, 8, 8, dtype=torch.uint8), recorded_actions())
    places = torch.cat([ARRAYS["pose_xy"] / 0.25, ARRAYS["pose_yaw"][:, None]], dim=1)
    assert matches(motion_between(places[2], places), "pose_motion")
    expected = {
        "steps": motion_between(places[2:-1], places[3:]),
        "upstream": ARRAYS["pose_rollout"],
        "loopnav": motion_between(places[0], places).diff(dim=0)[2:],
    }
    assert matches(torch.stack([given for given, _ in calls[::2]]), expected[motion])
    assert {time for _, time in calls} == {1 / 128}


@pytest.mark.parametrize(
    ("size", "heads", "context", "parameters"),
    [
        ("s", 6, 4, 49_227_680),
        ("b", 12, 4, 195_284_768),
        ("l", 16, 4, 686_508_406),
        ("xl", 16, 4, 1_011_959_456),
        ("b_loopnav", 12, 32, 195_284_768 + 28 * 196 * 768),
    ],
)
def test_the_full_sizes_load_strictly(size, heads, context, parameters):
    shapes = json.loads((VECTORS / f"shapes_{size}.json").read_text())
    tensors = {name: torch.empty(shape, device="meta") for name, shape in shapes.items()}
    with torch.device("meta"):
        model = empty_model(tensors, {})
    model.load_state_dict({our_name(name): tensor for name, tensor in tensors.items()}, strict=True)
    assert (model.dit.heads, model.context_length, model.frame_size) == (heads, context, (224, 224))
    assert model.num_parameters() == sum(map(math.prod, shapes.values())) == parameters
