"""Our network, loss and sampler against the outputs of upstream's code."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import VECTORS

import stabletrain
from stabletrain.models.batches import Windows
from stabletrain.models.diamond.checkpoint import from_agent
from stabletrain.models.diamond.denoiser import Conditions
from stabletrain.models.diamond.sampler import Sampler
from stabletrain.utils.pixels import to_float


class Replay:
    """Upstream's recorded draws, in place of `Noise`."""

    def __init__(self, arrays, name, skip=lambda draw: False):
        draws = [arrays[key] for key in sorted(arrays) if key.startswith(f"{name}/draw")]
        self.left = [draw for draw in draws if not skip(draw)]

    def normal(self, *shape):
        assert self.left[0].shape[1:] == shape
        return self.left.pop(0)

    def branch(self, name):
        return None


def read(variant):
    arrays = {key: torch.from_numpy(value) for key, value in np.load(VECTORS / f"{variant}-tiny.npz").items()}
    return stabletrain.load(VECTORS / f"{variant}-tiny.pt"), arrays


@pytest.fixture(params=["atari", "csgo"])
def case(request):
    return read(request.param)


def conditions(model, arrays):
    actions = model.embed(model.encode_actions(arrays["actions"][:, :4], leading=2))
    return Conditions(to_float(arrays["frames"][:, :4]).flatten(1, 2), actions)


def assert_same_frames(ours, theirs):
    """Truncation can move a pixel by one level."""
    assert (ours - theirs).abs().max() <= 2 / 255 + 1e-4
    assert ((ours - theirs).abs() < 1e-4).float().mean() > 0.97


def test_network_output(case):
    model, arrays = case
    given, inputs = conditions(model, arrays), (arrays["forward/noisy"], arrays["forward/sigma"])
    if "forward/sigma_context" in arrays:
        clean = model.denoiser.network_output(*inputs, given)
        torch.testing.assert_close(clean, arrays["forward/network_output_clean_context"], atol=2e-5, rtol=1e-5)
        given.sigma_context = arrays["forward/sigma_context"]
    output = model.denoiser.network_output(*inputs, given)
    torch.testing.assert_close(output, arrays["forward/network_output"], atol=2e-5, rtol=1e-5)


def test_denoise(case):
    model, arrays = case
    context, actions = to_float(arrays["frames"][:, :4]), arrays["actions"][:, :4]
    ours = model.denoise(
        arrays["forward/noisy"], arrays["forward/sigma"], context, actions, arrays.get("forward/sigma_context")
    )
    assert_same_frames(ours, arrays["forward/denoised"])


def test_loss_and_gradient(case):
    model, arrays = case
    actions = model.encode_actions(arrays["actions"][:, :-1], leading=2)
    windows = Windows(to_float(arrays["frames"]), actions, torch.zeros(2, 5, dtype=torch.bool))
    noise, mask = Replay(arrays, "loss"), arrays["loss/mask"][:, 4:]
    errors = model.predict(windows, noise, unroll=True).errors
    loss = ((errors * mask).sum(0) / mask.sum(0)).mean()
    loss.backward()
    assert not noise.left
    torch.testing.assert_close(loss, arrays["loss/value"], atol=1e-5, rtol=1e-5)
    gradient = model.denoiser.inner_model.conv_in.weight.grad
    torch.testing.assert_close(gradient, arrays["loss/grad_conv_in_weight"], atol=2e-5, rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("euler", {"steps": 3}),
        ("one_step", {"steps": 1}),
        ("heun_churn", {"steps": 3, "order": 2, "s_churn": 1, "s_tmin": 0.05, "s_tmax": 10, "s_noise": 0.9}),
    ],
)
def test_sampler(case, name, settings):
    model, arrays = case
    noise = Replay(arrays, name, skip=lambda draw: draw.shape[2:] == (1, 1))  # upstream's unused offsets
    with torch.no_grad():
        frame = replace(model.sampler, **settings).sample(model.denoiser, conditions(model, arrays), noise)
    assert not noise.left
    assert_same_frames(frame, arrays[f"{name}/frame"])


def test_rollout_is_the_preset_sampler_on_the_right_frames_and_actions(case, monkeypatch):
    model, arrays = case
    name = {"atari": "euler", "csgo": "one_step"}[model.config["variant"]]
    monkeypatch.setattr(model, "noise", lambda *_: Replay(arrays, name, lambda draw: draw.shape[2:] == (1, 1)))
    frames = model.rollout(arrays["frames"][:, :4], arrays["actions"][:, :4])
    assert_same_frames(to_float(frames[:, 0]), arrays[f"{name}/frame"])


def test_upsampler(monkeypatch):
    model, arrays = read("csgo")
    monkeypatch.setattr(model, "noise", lambda *_: Replay(arrays, "upsample"))
    frames = model.upsample(arrays["upsample/low_res"][:, None], arrays["upsample/previous_full_res"][:, 0])
    assert_same_frames(to_float(frames[:, 0]), arrays["upsample/frame"])


def test_levels_are_even_in_the_seventh_root():
    middle = ((5 ** (1 / 7) + 0.002 ** (1 / 7)) / 2) ** 7
    assert Sampler(3, 0.002, 5).levels() == pytest.approx([5, middle, 0.002, 0])
    assert Sampler(1, 0.002, 5).levels() == [5, 0]


@pytest.mark.parametrize(
    ("variant", "parameters"),
    [("atari", {"denoiser": 4_405_955}), ("csgo", {"denoiser": 330_489_219, "upsampler": 51_149_187})],
)
def test_released_shapes_load_strictly(variant, parameters, tmp_path):
    shapes = json.loads((VECTORS / f"{variant}-released-shapes.json").read_text())
    model, _ = from_agent({key: torch.zeros(shape) for key, shape in shapes.items()}, tmp_path / "agent.pt")
    assert {part: sum(p.numel() for p in getattr(model, part).parameters()) for part in parameters} == parameters
    assert {key: list(t.shape) for key, t in (model.state_dict() | model.other_parts).items()} == shapes
    frames = torch.zeros(1, 1, 3, *model.frame_size, dtype=torch.uint8)
    assert model.rollout(frames, model.action_space.vector()[None, None]).shape == frames.shape
