"""Oasis against upstream's own outputs, its files, and its mistakes."""

import json
import math
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
from huggingface_hub.errors import GatedRepoError
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from support import ROOT, random_frames

import stabletrain
from stabletrain import UserError
from stabletrain.config.actions import ActionSpace
from stabletrain.config.methods import MethodSettings
from stabletrain.data.formats.loopnav.records import camera_bin
from stabletrain.methods import set_methods
from stabletrain.models.codecs.conditions import Conditions
from stabletrain.models.oasis import autoencoder, checkpoint, process
from stabletrain.models.oasis.network import Transformer
from stabletrain.utils.pixels import to_uint8
from stabletrain.utils.randomness import Noise

VECTORS = ROOT / "tests/vectors/oasis"
DIT, VAE = VECTORS / "dit.safetensors", VECTORS / "vae.safetensors"
UPSTREAM = {name: torch.from_numpy(array) for name, array in np.load(VECTORS / "tiny.npz").items()}
FORWARD = [UPSTREAM[f"fwd_{name}"] for name in ("x", "levels", "actions")]
VPT = ActionSpace.named("vpt")


def load(file=DIT, **settings):
    own = {"window": 4} | settings.pop("oasis", {})
    return stabletrain.load(
        file, **{"heads": 2, "autoencoder": str(VAE), "sampler": {"steps": 6}} | settings, oasis=own
    )


def assert_matches(found, name):
    expected = UPSTREAM[name]
    assert found.shape == expected.shape
    assert (found - expected).abs().max() <= 1e-4 * expected.abs().max()


def test_the_networks_and_the_schedule_are_upstreams():
    model, seen = load(), []
    model.dit.blocks[0].register_forward_hook(lambda block, inputs, outputs: seen.extend([inputs[1], outputs[0]]))
    assert_matches(model.denoise(*FORWARD), "fwd_out")
    assert_matches(seen[0], "fwd_cond")
    assert_matches(seen[1].unflatten(2, (3, 5)), "fwd_block0")
    assert not torch.allclose(model.denoise(*FORWARD[:2]), model.denoise(*FORWARD[:2], 0 * FORWARD[2]), atol=1e-3)
    assert_matches(model.encode(UPSTREAM["enc_frames"][None])[0], "enc_latents")
    assert_matches(model.codec.decode(UPSTREAM["dec_latents"][None])[0], "dec_frames")
    assert_matches(process.betas(), "betas")
    assert_matches(process.scales(torch.arange(1000))[0].flatten().square(), "alphas_cumprod")
    assert process.ladder(6) == UPSTREAM["sample_levels"].tolist()


@pytest.mark.parametrize("rounding", ["exact", "upstream"])
def test_a_rollout_is_upstreams_as_its_window_grows_fills_and_slides(rounding, monkeypatch):
    model, draws, latents = load(oasis={"rounding": rounding}), list(UPSTREAM["sample_noise"].split(1, dim=1)), []
    model.take_actions(ActionSpace.anonymous(25, "multi_hot"))  # whose vectors reach the network as they are
    monkeypatch.setattr(Noise, "normal", lambda *_: draws.pop(0))
    actions = UPSTREAM["sample_actions"]
    world, frames = model._start(UPSTREAM["sample_prompt"] * 2 - 1, actions[:, :1], Noise([(0,)])), []
    latents.append(world.context.codes)
    for action in actions[:, 1:].unbind(1):
        frames.append(world.step(action))
        latents.append(world.draft.latent)
    assert_matches(torch.cat(latents, dim=1), "sample_latents")
    assert_matches(((model.codec.decode(torch.cat(latents, dim=1)) + 1) / 2).clamp(0, 1), "sample_video")
    expected = UPSTREAM["sample_video"][:, 2:] * 255
    expected = expected.round() if rounding == "exact" else expected.floor()
    assert (torch.stack(frames, dim=1) != expected).float().mean() < 0.01


def test_a_long_prompt_keeps_the_action_into_its_window():
    model, frames = load(), to_uint8(UPSTREAM["sample_video"] * 2 - 1)
    actions = np.zeros((3, 1, 5, 25), np.float32)
    actions[1, 0, 0, 11] = actions[2, 0, 1, 11] = 1  # into frame 1, which the window has left, and into frame 2
    idle, outside, into = (model.rollout(frames, own) for own in actions)
    assert torch.equal(idle, outside)
    assert not torch.equal(idle, into)


def test_only_upstreams_rounding_moves_a_level_and_first_at_26_steps():
    assert [steps for steps in range(1, 27) if process.ladder(steps) != process.ladder(steps, in_float32=True)] == [26]


def test_the_loss_is_the_weighted_error_of_velocity_and_spares_the_models_own_frames():
    model, (x, _, actions) = load(), FORWARD
    model.take_actions(ActionSpace.anonymous(25, "multi_hot"))
    own, between = torch.tensor([[False] * 3, [False, False, True]]), actions[:, 1:]
    given = Conditions(x[:, :3], own, between, own, model.embed(between), [[]], actions[:, :1])
    errors, estimates, _ = model.learn(x[:, 3:], given, Noise([(0,), (1,)]))

    noise = Noise([(0,), (1,)])
    levels, epsilon = (noise.uniform(4) * 1000).long(), noise.normal(*x.shape[1:])
    levels[1, 2] = 14
    kept = UPSTREAM["alphas_cumprod"].float()[levels]
    a, b = (values.sqrt()[..., None, None, None] for values in (kept, 1 - kept))
    z = a * x + b * epsilon
    z[1, 2] = x[1, 2]
    v = model.denoise(z, levels, actions)
    for row in range(2):
        history = 0
        for t in range(4):
            p = kept[row, t] / (1 - kept[row, t]) / 5
            n, m = (ratio + 0.96 * history * (1 - ratio) for ratio in (p, min(p, 1)))
            expected = 5 * m / (5 * n + 1) * (v - a * epsilon + b * x)[row, t].square().mean() * ((row, t) != (1, 2))
            assert errors[row, t].item() == pytest.approx(expected.item(), rel=2e-3)
            history = 0.96 * history + 0.04 * min(p, 1) if t else min(p, 1)
    torch.testing.assert_close(estimates, (a * z - b * v)[:, 3:], atol=1e-3, rtol=1e-3)


def test_the_released_shapes_load_strictly():
    def tensors(name):
        shapes = json.loads((VECTORS / f"shapes_{name}.json").read_text())
        return {key: torch.empty(shape) for key, shape in shapes.items()}

    with torch.device("meta"):
        dit, vae = checkpoint.with_our_names(checkpoint.recognise(tensors("oasis500m")), DIT), tensors("vit-l-20")
        networks = (
            Transformer(**checkpoint.shape_of(dit)),
            autoencoder.Autoencoder(heads=16, **autoencoder.shape_of(vae)),
        )
    networks[0].load_state_dict(dit)
    networks[1].load_state_dict(vae)
    assert checkpoint.shape_of(dit)["heads"] == 16
    assert [sum(w.numel() for w in network.parameters()) for network in networks] == [607_943_744, 229_246_160]


def test_minecrafts_actions_reach_the_network_in_oasiss_units():
    def inputs(model, space, *names, times=1):
        model.take_actions(space)
        return model.action_inputs(torch.from_numpy(times * space.vector(names)))

    def camera(degrees):
        return round(40 * math.log(1 + 2.7 * degrees / 20) / math.log(3.7)) / 40

    model, theirs, loopnav = load(), load(oasis={"camera": "loopnav"}), ActionSpace.named("loopnav")
    assert inputs(model, VPT, "forward", "jump").nonzero().flatten().tolist() == [11, 17]
    assert inputs(model, VPT, "-camera_yaw", "camera_pitch")[15:17].tolist() == pytest.approx([camera(5), -camera(5)])
    assert inputs(model, VPT, "camera_yaw", times=9)[16] == 1
    assert not inputs(model, loopnav).any()
    left_and_down = ("forward", "yaw_10", "pitch_0")
    turn = camera(math.degrees(0.1))
    assert inputs(model, loopnav, *left_and_down)[[11, 15, 16]].tolist() == pytest.approx([1, turn, -turn])
    assert inputs(theirs, loopnav, *left_and_down)[[11, 15, 16]].tolist() == pytest.approx([1, -0.1, 0.1])
    assert [camera_bin(inputs(theirs, loopnav, f"yaw_{n}")[16].item()) for n in range(11)] == list(range(11))
    with pytest.raises(UserError, match=r"model.afresh=actions"):
        model.take_actions(ActionSpace.named("csgo"))
    model.reset_actions(ActionSpace.named("csgo"))
    assert model.action_table.shape == (51, 32)


@pytest.mark.parametrize("suffix", [".safetensors", ".pt"])
def test_an_export_is_laid_out_as_upstreams_file_and_keeps_its_settings(suffix, cli):
    model = load(frame_size=[24, 40])
    model.pin_codec()
    model.save_pretrained("model")
    assert "--to" in cli("export", "model", "--format", "oasis", "--to", "dit.ckpt", status=2).err
    cli("export", "model", "--format", "oasis", "--to", f"dit{suffix}")
    with safe_open(DIT, "pt") as original:
        aliases, expected = original.metadata(), load_file(DIT)
    if suffix == ".pt":
        found, expected = torch.load("dit.pt"), expected | {alias: expected[name] for alias, name in aliases.items()}
    else:
        found = load_file("dit.safetensors")
        assert safe_open("dit.safetensors", "pt").metadata() == aliases
    assert found.keys() == expected.keys()
    assert all(torch.equal(found[key], expected[key]) for key in found)
    again = stabletrain.load(f"dit{suffix}")
    assert again.describe() == model.describe()
    assert again.frame_size == (24, 40)


def test_a_wrong_or_missing_head_count_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"model.heads is 4, but .* those of 2 heads"):
        load(heads=4)
    bare = tmp_path / "bare.safetensors"
    save_file({key: tensor for key, tensor in load_file(DIT).items() if "freqs" not in key}, bare)
    assert_matches(load(bare).denoise(*FORWARD), "fwd_out")
    for heads, message in ((None, "model.heads is not set"), (3, "possible are 1, 2, 4, 8")):
        with pytest.raises(UserError, match=message):
            load(bare, heads=heads)
    with pytest.raises(UserError, match=r"Set model.oasis.autoencoder_heads"):
        load(heads=None).codec.open()
    with pytest.raises(UserError, match="autoencoder_heads: 5 heads do not fit"):
        load(oasis={"autoencoder_heads": 5}).codec.open()
    load().codec.open().save(tmp_path / "marked.safetensors")
    with pytest.raises(UserError, match=r"is 3, but .* was trained with 2"):
        load(autoencoder=str(tmp_path / "marked.safetensors"), oasis={"autoencoder_heads": 3}).codec.open()


def test_the_autoencoder_is_needed_only_for_pixels_and_is_found_beside_the_transformer(cli):
    frames, actions = to_uint8(UPSTREAM["enc_frames"])[None], np.zeros((1, 2, 25))
    alone = stabletrain.load(shutil.copy(DIT, "oasis500m.safetensors"), heads=2)
    assert_matches(alone.denoise(*FORWARD), "fwd_out")
    for model, message in (
        (alone, "needs its autoencoder .* model.autoencoder=PATH"),
        (load(autoencoder="nowhere.safetensors"), "model.autoencoder: nowhere.safetensors does not exist"),
        (load(autoencoder=str(DIT)), "holds no autoencoder"),
    ):
        with pytest.raises(UserError, match=message):
            model.rollout(frames, actions)
    shutil.copy(VAE, "vit-l-20.safetensors")
    model = stabletrain.load(Path.cwd(), heads=2, sampler={"steps": 1})
    assert model.rollout(frames, actions).shape == (1, 1, 3, 24, 40)
    with pytest.raises(UserError, match=r"multiples of 8, and not 20×40. Set model.frame_size=\[16, 40\]"):
        model.rollout(frames[..., :20, :], actions)
    with pytest.raises(UserError, match="denoise takes"):
        model.denoise(FORWARD[0][..., :9], *FORWARD[1:])
    assert "is Oasis's autoencoder" in cli("export", VAE, "--to", "out", status=2).err


def test_from_the_hub_the_autoencoder_is_fetched_late_and_a_gate_is_explained(tmp_path, monkeypatch):
    snapshot, asked = tmp_path / "models--Etched--oasis-500m/snapshots/0", []
    snapshot.mkdir(parents=True)
    shutil.copy(DIT, snapshot / "oasis500m.safetensors")

    def download(repository, revision, allow_patterns):
        asked.append(allow_patterns[0])
        if len(asked) > 1:
            raise GatedRepoError.__new__(GatedRepoError, "403")
        return snapshot

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    model = stabletrain.load("hf://Etched/oasis-500m/oasis500m.safetensors")
    assert_matches(model.denoise(*FORWARD), "fwd_out")
    with pytest.raises(UserError, match=r"model.autoencoder: the repository Etched/oasis-500m is gated.*hf auth login"):
        model.codec.open()
    assert asked == ["oasis500m.safetensors", "vit-l-20.safetensors"]


def test_a_longer_context_can_be_taken_back():
    model, clip = load(), (random_frames(1, 7, 3, *load().frame_size), np.stack([VPT.vector()] * 7)[None])
    before = model.rollout(*clip)
    set_methods(model, MethodSettings(long_context={"length": 6}))
    assert not torch.equal(model.rollout(*clip), before)
    set_methods(model, MethodSettings(long_context=False))
    assert torch.equal(model.rollout(*clip), before)
