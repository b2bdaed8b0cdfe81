"""Checkpoints in, exports out, and the Python interface of a model."""

import json
import os
import shutil
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import CSGO, LEFT, SIZE, VECTORS, finish, launch, random_frames, same_weights, tiny_model

import stabletrain
from stabletrain import UserError
from stabletrain.config.training import TrainSettings
from stabletrain.loading import read_checkpoint
from stabletrain.models.diamond.model import DiamondModel
from stabletrain.training.optim.optimizers import build_optimizer
from stabletrain.utils.torch_files import read_torch_file

RUN_CONFIG = """
env: {train: {id: PongNoFrameskip-v4, size: 16}}
shared: {offset: 0.25}
agent:
  denoiser: {sigma_data: 0.5, sigma_offset_noise: "${shared.offset}", inner_model: {cond_channels: 32}}
world_model_env:
  diffusion_sampler:
    num_steps_denoising: 2
    sigma_min: 2e-3
    s_tmax: ${eval:'float("inf")'}
    rho: ${eval:'open("evaluated", "w")'}
"""


@pytest.mark.parametrize("path", ["atari-run", "atari-run/checkpoints", "atari-run/checkpoints/state.pt"])
def test_a_run_holds_the_same_agent_as_the_agent_file(path, capsys):
    model = stabletrain.load(VECTORS / path, verbose=True)
    assert same_weights(model.state_dict() | model.other_parts, torch.load(VECTORS / "atari-tiny.pt"))
    assert "atari preset" in capsys.readouterr().out


def test_settings_come_from_the_configuration_beside_the_file(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "checkpoints/agent_versions").mkdir(parents=True)
    (tmp_path / "config").mkdir()
    shutil.copy(VECTORS / "atari-tiny.pt", tmp_path / "checkpoints/agent_versions/agent_epoch_00042.pt")
    (tmp_path / "config/trainer.yaml").write_text(RUN_CONFIG)
    stabletrain.load(tmp_path)
    assert capsys.readouterr().out == ""
    model = stabletrain.load(tmp_path, verbose=True)
    assert (model.frame_size, model.action_space.name) == ((16, 16), "Pong")
    assert (model.sampler.steps, model.sampler.s_tmax, model.sampler.rho) == (2, None, 7)
    assert model.denoiser.diffusion["sigma_offset"] == 0.25
    said = capsys.readouterr().out
    assert "trainer.yaml" in said
    assert "sampler rho" in said
    assert "training noise" in said
    assert not (tmp_path / "evaluated").exists()

    (tmp_path / "config/trainer.yaml").write_text(RUN_CONFIG.replace("cond_channels: 32", "cond_channels: 256"))
    with pytest.raises(UserError, match="describes another network"):
        stabletrain.load(tmp_path)


def test_hub_reference_in_upstreams_layout(tmp_path):
    repository = tmp_path / "models--someone--diamond"
    files = repository / "snapshots" / ("a" * 40) / "atari_100k"
    for folder in (files / "models", files / "config/agent", repository / "refs"):
        folder.mkdir(parents=True)
    (repository / "refs/main").write_text("a" * 40)
    shutil.copy(VECTORS / "atari-tiny.pt", repository / "blob")
    (files / "models/Pong.pt").symlink_to(repository / "blob")
    (files / "config/agent/default.yaml").write_text("denoiser: {sigma_offset_noise: 0.2, inner_model: {}}")
    code = (
        "import stabletrain\n"
        "for prefix in ('hf://', ''):\n"
        "    m = stabletrain.load(prefix + 'someone/diamond/atari_100k/models/Pong.pt')\n"
        "    print('found', m.action_space.name, m.denoiser.diffusion['sigma_offset'])\n"
        "stabletrain.load('hf://someone/else/model.pt')"
    )
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    output = finish(launch(code, prefix=[sys.executable, "-c"], env=environment), status=1)
    assert output.count("found Pong 0.2") == 2
    assert "cannot be downloaded from the Hugging Face Hub" in output


def test_moments_go_to_the_parameters_that_upstream_numbered():
    state = read_torch_file(VECTORS / "atari-run/checkpoints/state.pt", "a state")["opt"]["denoiser"]
    loaded = read_checkpoint(str(VECTORS / "atari-run"), with_moments=True)
    optimizer = build_optimizer(loaded.model, TrainSettings(), loaded.moments)
    names = {weight: name for name, weight in loaded.model.named_parameters()}
    for ours, theirs in zip(optimizer.param_groups, state["param_groups"], strict=True):
        assert ours["weight_decay"] == theirs["weight_decay"]
        for weight, number in zip(sorted(ours["params"], key=names.get), theirs["params"], strict=True):
            for key in ("step", "exp_avg", "exp_avg_sq"):
                assert torch.equal(optimizer.state[weight][key], state["state"][number][key])


@pytest.mark.parametrize("variant", ["atari", "csgo"])
def test_exports_keep_every_tensor_and_setting(cli, variant):
    source = VECTORS / f"{variant}-tiny.pt"
    cli("export", source, "--format", "diffusers", "--to", "folder")
    cli("export", "folder", "--format", "diamond", "--to", "agent.pt")
    assert same_weights(torch.load("agent.pt"), torch.load(source))
    original, back = stabletrain.load(source), stabletrain.load("agent.pt")
    assert all(back.config[key] == original.config[key] for key in ("dynamics", "upsampling", "frame_size"))
    assert same_weights(DiamondModel.from_pretrained("folder").state_dict(), original.state_dict())
    assert "already exists" in cli("export", source, "--to", "folder", status=2).err
    assert "Did you mean diamond" in cli("export", source, "--format", "dimond", "--to", "x", status=2).err


def test_a_saved_model_loads_strictly_and_knows_its_format(world, tmp_path):
    folder = shutil.copytree(world / "model", tmp_path / "model")
    tensors = load_file(world / "model/diffusion_pytorch_model.safetensors")
    del tensors["denoiser.inner_model.conv_out.bias"]
    save_file(tensors, folder / "diffusion_pytorch_model.safetensors")
    with pytest.raises(UserError, match=r"1 missing .*conv_out\.bias"):
        stabletrain.load(folder)
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | {"format": 99}))
    with pytest.raises(UserError, match="Upgrade"):
        stabletrain.load(folder)


def test_loading_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"agent": Trap()}, tmp_path / "trap.pt")
    with pytest.raises(UserError, match="could run code"):
        stabletrain.load(tmp_path / "trap.pt")
    assert not (tmp_path / "ran").exists()


def test_rollout_is_a_loop_over_step_and_a_function_of_its_seed():
    model, frames = tiny_model(), random_frames(2, 6, 3, *SIZE)
    actions = np.tile(LEFT, (2, 8, 1))
    video = model.rollout(frames, actions, seed=3)
    world = model.start(frames, actions[:, :5], seed=3)
    assert video.dtype == torch.uint8
    assert video.shape == (2, 3, 3, *SIZE)
    assert torch.equal(video, torch.stack([world.step(actions[:, t]) for t in range(5, 8)], dim=1))
    assert torch.equal(video, model.rollout(frames[:, 2:], actions[:, 2:], seed=3))  # beyond the context
    assert not torch.equal(video, model.rollout(frames, actions, seed=4))


def test_a_short_start_repeats_its_first_frame_with_the_idle_action():
    model, frames = tiny_model(), random_frames(1, 2, 3, *SIZE)
    padded = np.stack([CSGO.vector(), CSGO.vector(), LEFT, LEFT])[None]
    assert torch.equal(model.rollout(frames, padded[:, 2:]), model.rollout(frames[:, [0, 0, 0, 1]], padded))


def test_rollout_shrinks_full_size_frames_and_refuses_what_does_not_fit():
    model, actions = tiny_model(), LEFT[None, None]
    assert model.rollout(random_frames(1, 1, 3, 60, 80), actions).shape == (1, 1, 3, *SIZE)
    for frames, given, cause in [
        (random_frames(1, 1, 3, 13, 16), actions, "13×16"),
        (random_frames(1, 1, 3, *SIZE).astype(np.float32), actions, "uint8"),
        (random_frames(1, 4, 3, *SIZE), actions, "actions between"),
        (random_frames(1, 1, 3, *SIZE), np.array([[3]]), "vectors of 51"),
    ]:
        with pytest.raises(UserError, match=cause):
            model.rollout(frames, given)
