"""Diffusion Forcing against upstream's own outputs."""

import json
import shutil
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from einops import rearrange
from support import FORCING

import stabletrain
from stabletrain.models.diffusion_forcing.process import cosine_betas, schedule_buffers
from stabletrain.models.diffusion_forcing.world import ForcingWorld
from stabletrain.utils.randomness import Noise

CASES = ["main_a", "main_b", "rnn_a", "rnn_b"]


def case(name):
    arrays = {key: torch.from_numpy(value) for key, value in np.load(FORCING / f"{name}.npz").items()}
    return stabletrain.load(FORCING / f"{name}.ckpt", action_alignment="into"), arrays


def assert_matches(found, expected):
    assert found.shape == expected.shape
    assert (found - expected).abs().max() <= 1e-4 * expected.abs().max()


def between(given, key, frames):
    """The vectors have a row for each frame, which leads into it."""
    return given[key][:, 1:].float() if key in given else torch.ones(2, frames - 1, 1)


@pytest.mark.parametrize("name", CASES)
def test_the_network(name):
    (model, given), seen = case(name), {}
    unet, x = model.unet, given["fwd_x"]
    stages = (unet.init_temporal_attn, unet.mid_block) if "main" in name else (unet.init_conv, unet.mid_block2)
    for key, module in zip(("fwd_stem", "fwd_mid"), stages, strict=True):
        module.register_forward_hook(lambda _, __, out, key=key: seen.update({key: out.reshape(given[key].shape)}))
    rows = model.embed(rearrange(given["fwd_cond"], "b (s a) -> b s a", a=3)) if "fwd_cond" in given else None
    e = seen["fwd_emb"] = unet.embed(given["fwd_levels"], None if rows is None else model.condition(rows)[:, 0])
    if "main" in name:
        seen["fwd_out"] = unet(x, e)[0]
    else:
        seen["fwd_out"], seen["fwd_state_out"], _ = unet(x, e, given["fwd_state"])
    for key, found in seen.items():
        assert_matches(found, given[key])


@pytest.mark.parametrize("name", CASES)
def test_the_loss_and_its_gradient(name):
    model, given = case(name)
    frames, levels = given["loss_video"] * 2 - 1, given["loss_levels"]
    rows = model.rows(model.embed(between(given, "loss_actions", frames.shape[1])))
    errors, _ = model.loss(frames, rows, levels, model.process.clip(given["loss_noise"]))
    assert_matches(errors.unflatten(1, (-1, model.frame_stack)).mean(2), given["loss_per_token"])
    if "main" in name:
        assert_matches(model.process.weights(levels), given["loss_weights"])
    loss = (errors * given["loss_valid"].cumprod(1) if "rnn" in name else errors).mean()
    loss.backward()
    assert_matches(loss, given["loss"])
    assert_matches(model.unet.init_conv.weight.grad.reshape(given["loss_grad"].shape), given["loss_grad"])


@dataclass
class Scripted:
    draws: torch.Tensor

    def normal(self, count, *_):
        return self.draws[:, :count]


@pytest.mark.parametrize("name", CASES)
def test_the_sampler(name, monkeypatch):
    model, given = case(name)
    context, expected = given["sample_context"] * 2 - 1, given["sample_out"]
    n, actions = context.shape[1], between(given, "sample_actions", expected.shape[1])

    def noise(world, purpose):
        tokens = given["sample_noise"][:, world.chunks * model.settings.chunk_size :]
        return Scripted(given["sample_context_noise"] if purpose == "context" and "rnn" in name else tokens)

    monkeypatch.setattr(ForcingWorld, "_noise", noise)
    world = ForcingWorld(model, context, actions[:, : n - 1], Noise([(0,), (1,)]))
    new = torch.stack([world.next_frame(actions[:, t:]) for t in range(n - 1, actions.shape[1])], dim=1)
    if "rnn" in name:  # upstream returns its reconstruction of the context
        levels, process = torch.zeros(2, n // model.frame_stack, dtype=torch.long), model.process
        noisy = process.noised(model.to_tokens(context), levels, process.clip(given["sample_context_noise"]))
        output = model.outputs(noisy, levels, model.rows(model.embed(actions[:, : n - 1])), ())
        context = model.to_frames(process.estimates(output, noisy, levels)[0])
        assert_matches(world.draft.past, given["sample_state_out"])
    assert_matches((torch.cat([context, new], dim=1) + 1) / 2, expected)


@pytest.mark.parametrize("name", ["main_a", "rnn_a"])
def test_settings_are_recovered_from_the_pickle_alone(name, tmp_path):
    alone = stabletrain.load(shutil.copy(FORCING / f"{name}.ckpt", tmp_path))
    configured = json.loads((FORCING / f"{name}.json").read_text())
    assert alone.settings == case(name)[0].settings
    assert alone.frame_size == (configured["resolution"],) * 2
    assert alone.settings.sampling_timesteps == 4
    assert alone.settings.cum_snr_decay == configured["cum_snr_decay"]


def test_a_new_schedule_is_upstreams_cosine():
    stored = case("rnn_a")[0].process
    for name, values in schedule_buffers(cosine_betas(1000)).items():
        assert torch.allclose(values, stored.get_buffer(name), rtol=1e-5), name


@pytest.mark.parametrize(
    ("name", "parameters", "stack", "side"),
    [
        ("main_dmlab", 18_653_523, 1, 64),
        ("main_minecraft", 34_518_467, 1, 128),
        ("rnn_dmlab", 20_424_572, 4, 64),
        ("rnn_minecraft", 36_480_888, 8, 128),
    ],
)
def test_the_released_shapes_load_strictly(name, parameters, stack, side, tmp_path):
    shapes = json.loads((FORCING / f"shapes_{name}.json").read_text())
    torch.save(
        {"state_dict": {key: torch.ones(()).expand(shape) for key, shape in shapes.items()}}, tmp_path / "a.ckpt"
    )
    model = stabletrain.load(tmp_path / "a.ckpt")
    assert (model.num_parameters(), model.frame_stack, model.frame_size) == (parameters, stack, (side, side))


@pytest.mark.parametrize("name", CASES)
def test_an_export_has_upstreams_tensors_and_keeps_the_settings(name, cli, tmp_path):
    from stabletrain.utils.torch_files import read_torch_file

    cli("export", FORCING / f"{name}.ckpt", "--format", "diffusion-forcing", "--to", "out.ckpt")
    ours = torch.load("out.ckpt", weights_only=True)["state_dict"]
    theirs = read_torch_file(FORCING / f"{name}.ckpt", "")["state_dict"]
    assert ours.keys() == theirs.keys()
    assert all(torch.equal(ours[key], theirs[key]) for key in ours)
    (tmp_path / "out.yaml").unlink()
    assert stabletrain.load("out.ckpt").config == stabletrain.load(FORCING / f"{name}.ckpt").config
