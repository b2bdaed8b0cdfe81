"""Checkpoints as people have them: wrapped, bare, packed, in Hydra's folders, and a run's own step files."""

import bz2
import gzip
import json
import lzma
import shutil
import tarfile
import zipfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from support import FORCING, LEFT, ROOT, VECTORS, same_weights, scores, tiny_model, weights, write_hdf5

import stabletrain
from stabletrain import UserError
from stabletrain.loading import read_checkpoint
from stabletrain.play.server import open_walk
from stabletrain.utils.torch_files import read_torch_file

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'e' * 64}\nsize 1500000000\n"
FILES = {
    "atari": VECTORS / "atari-tiny.pt",
    "csgo": VECTORS / "csgo-tiny.pt",
    "rnn": FORCING / "rnn_b.ckpt",
    "main": FORCING / "main_b.ckpt",
}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def state_of(variant):
    content = read_torch_file(FILES[variant], "")
    return content.get("state_dict", content)


def below(state, prefix):
    return {key.removeprefix(prefix): tensor for key, tensor in state.items() if key.startswith(prefix)}


def wrapped(state, depth, wrapper):
    def name(key):
        *modules, last = key.split(".")
        return ".".join([*modules[:depth], wrapper, *modules[depth:], last]) if len(modules) >= depth else key

    return {name(key): tensor for key, tensor in state.items()}


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.parametrize("variant", FILES)
def test_wrappers_at_any_depth_change_nothing(variant):
    if variant in ("rnn", "main"):
        shutil.copy(FILES[variant].with_suffix(".json"), "saved.json")
    clean, state = stabletrain.load(FILES[variant]), state_of(variant)
    for content in (
        wrapped(state, 0, "module._orig_mod"),
        {"state_dict": wrapped(wrapped(state, 2, "_orig_mod"), 1, "module")},
    ):
        torch.save(content, "saved.pt")
        model = stabletrain.load("saved.pt")
        assert same_weights(model.state_dict() | model.other_parts, clean.state_dict() | clean.other_parts)
        assert model.describe() == clean.describe()


def test_safetensors_are_recognised_by_their_content():
    save_file(wrapped(state_of("csgo"), 0, "module"), "agent.bin")
    assert same_weights(stabletrain.load("agent.bin").state_dict(), state_of("csgo"))


def test_moments_are_found_under_wrappers():
    state = read_torch_file(VECTORS / "atari-run/checkpoints/state.pt", "")
    torch.save({"agent": wrapped(state["agent"], 1, "module"), "opt": state["opt"]}, "state.pt")
    clean, found = (read_checkpoint(str(path), True).moments for path in (VECTORS / "atari-run", "state.pt"))
    assert same_weights(*({name: own["exp_avg"] for name, own in moments.items()} for moments in (clean, found)))


@pytest.mark.parametrize("prefix", ["denoiser.", "denoiser.inner_model."])
def test_a_bare_denoiser(cli, prefix):
    state = state_of("csgo")
    torch.save(wrapped(below(state, prefix), 0, "_orig_mod"), "bare.pth.tar")
    assert "diamond-csgo" in cli("inspect", "bare.pth.tar").out
    assert same_weights(stabletrain.load("bare.pth.tar").denoiser.state_dict(), below(state, "denoiser."))


@pytest.mark.parametrize(
    ("variant", "prefix"),
    [("rnn", "transition_model."), ("main", "diffusion_model."), ("main", "diffusion_model.model.module.")],
)
def test_a_bare_diffusion_forcing_network(variant, prefix):
    """The U-Net's schedule is computed here, and is compared with the one that upstream stored."""
    torch.save(below(state_of(variant), prefix), "bare.pt")
    if prefix.endswith("module."):
        with pytest.raises(UserError, match=r"bare U-Net.*beta_schedule.*bare\.yaml"):
            stabletrain.load("bare.pt")
    shutil.copy(FILES[variant].with_suffix(".json"), "bare.json")
    loaded, whole = read_checkpoint("bare.pt"), stabletrain.load(FILES[variant])
    expected = {key: tensor for key, tensor in whole.state_dict().items() if key != "init_z"}
    torch.testing.assert_close(dict(loaded.model.state_dict()), expected, rtol=1e-3, atol=1e-6)
    assert loaded.model.describe() == whole.describe()
    assert loaded.model.frame_size == whole.frame_size
    assert "bare network" in loaded.origin
    assert ("init_z" in loaded.origin) == (variant == "rnn")


def test_what_cannot_be_read_is_called_what_it_is(cli, world):
    agent, content = tiny_model().state_dict(), FILES["atari"].read_bytes()[:2000]
    for name, packed in (("a.pt.gz", gzip), ("a.bz2", bz2), ("a.xz", lzma)):
        Path(name).write_bytes(packed.compress(content))
    with zipfile.ZipFile("a.zip", "w") as archive, tarfile.open("tar.pt", "w") as tar:
        archive.writestr("agent.pt", content)
        tar.add("a.xz")
    shutil.copytree(world / "model", "clone")
    write({"lfs.pt": POINTER, "clone/diffusion_pytorch_model.safetensors": POINTER})
    write({"page.pt": "<!DOCTYPE html><html>", "empty.pt": ""})
    last, first = "denoiser.inner_model.conv_out.weight", "denoiser.inner_model.conv_in.weight"
    torch.save(agent | {last: agent[last][:1]}, "grey.pt")
    torch.save(agent | {first: agent[first][:, :, :1, :1]}, "fork.pt")
    torch.save(agent | {last: agent[last] * torch.nan}, "nan.pt")
    torch.save(agent | {"extensions.memory.camera.focal": torch.ones(2)}, "memory.pt")
    torch.save(agent | {f"module.{last}": agent[last] + 1}, "twice.pt")
    torch.save(below(state_of("csgo"), "upsampler."), "upsampler.pt")
    torch.save(below(state_of("rnn"), "transition_model.model."), "unet.pt")
    torch.save({"student": agent, "teacher": agent | {last: agent[last] + 1}}, "pair.pt")
    torch.save(agent, "protocol.pt", pickle_protocol=5)
    for name, cause in {
        "a.pt.gz": "gzip",
        "a.bz2": "bzip2",
        "a.xz": "xz. Unpack",
        "a.zip": "zip archive",
        "tar.pt": "tar archive",
        "lfs.pt": "git lfs pull",
        "clone": "git lfs pull",
        "page.pt": "web page",
        "empty.pt": "is empty",
        "grey.pt": "1 channel(s), which is unsupported",
        "fork.pt": "(8, 15, 1, 1) for our (8, 15, 3, 3)",
        "nan.pt": "diverged",
        "memory.pt": "methods, without their settings",
        "twice.pt": "two versions",
        "upsampler.pt": "upsampler alone",
        "unet.pt": "without x_from_z",
        "pair.pt": "under student and teacher",
        "protocol.pt": "torch.save's defaults",
    }.items():
        message = cli("inspect", name, status=2).err
        assert cause in message, message
        assert "damaged" not in message, message


GROUPS = {
    "config/agent/game.yaml": "denoiser: {sigma_data: 0.4, inner_model: {channels: [8, 8]}}",
    "config/env/game.yaml": "train: {id: game, size: [48, 64]}",
}
SAMPLERS = {
    "config/world_model_env/fine.yaml": "diffusion_sampler_next_obs: {num_steps_denoising: 3}",
    "config/world_model_env/finer.yaml": "defaults: [fine]\ndiffusion_sampler_next_obs: {sigma_max: 9}",
}
CHOSEN = "defaults: [_self_, {env: game}, {agent: game}, {world_model_env: fine}]"
OWN_SIZE = "\nenv: {train: {size: 16}}"


def in_folder(files):
    write(files)
    Path("model").mkdir(exist_ok=True)
    torch.save(tiny_model().state_dict(), "model/weights.pt")
    return read_checkpoint("model/weights.pt")


@pytest.mark.parametrize(
    ("files", "size", "steps"),
    [
        ({}, (48, 64), 1),
        (SAMPLERS, (48, 64), 1),
        ({"config/agent/a.yaml": "denoiser: {inner_model: {channels: [64]}}"}, (48, 64), 1),
        ({"config/env/a.yaml": "train: {size: 16}"}, (48, 64), 1),
        (SAMPLERS | {"config/trainer.yaml": CHOSEN + OWN_SIZE}, (48, 64), 3),
        (SAMPLERS | {"config/trainer.yaml": CHOSEN.replace("_self_, ", "") + OWN_SIZE}, (16, 16), 3),
        (SAMPLERS | {"config/trainer.yaml": "defaults: [{world_model_env: finer}, {optional x: y}]"}, (48, 64), 3),
        (
            {
                "config/trainer.yaml": "defaults: [{env: game}, {extra: small}, {override hydra/job_logging: none}]",
                "config/extra/small.yaml": "# @package _global_\ndefaults: [{override /env: small}]",
                "config/env/small.yaml": "side: 24\ntrain: {size: '${..side}'}",
            },
            (24, 24),
            1,
        ),
        (
            {"config/trainer.yaml": CHOSEN, ".hydra/config.yaml": "agent: {denoiser: {sigma_data: 0.4}}" + OWN_SIZE},
            (16, 16),
            1,
        ),
    ],
)
def test_hydras_folders_are_composed(files, size, steps):
    model = in_folder(GROUPS | files).model
    assert (model.frame_size, model.denoiser.diffusion["sigma_data"], model.sampler.steps) == (size, 0.4, steps)


def test_a_choice_that_hydras_folders_leave_open_is_named():
    with pytest.raises(UserError, match=r"a\.yaml, b\.yaml, and nothing says which.*defaults: \[\{env: a\}\]"):
        in_folder({"config/env/a.yaml": "train: {size: 16}", "config/env/b.yaml": "train: {size: 32}"})
    loaded = in_folder({"config/trainer.yaml": "defaults: [{env: b}, {agent: gone}]"})
    assert loaded.model.frame_size == (32, 32)
    assert "agent/gone.yaml, not found" in loaded.origin
    with pytest.raises(UserError, match="in a circle"):
        in_folder({"config/trainer.yaml": "defaults: [trainer]"})


def test_a_released_game_is_not_taken_for_its_folders_default():
    write({"config/agent/default.yaml": "denoiser: {}", "config/env/atari.yaml": "train: {id: QbertNoFrameskip-v4}"})
    Path("models").mkdir()
    for name, game in (("Pong", "Pong"), ("agent", "Qbert")):  # both have six actions
        assert stabletrain.load(shutil.copy(FILES["atari"], f"models/{name}.pt")).action_space.name == game


def test_a_size_that_may_be_width_first_is_doubted(cli):
    write({"config/trainer.yaml": "env: {train: {size: [320, 240]}}\nagent: {upsampler: {upsampling_factor: 5}}"})
    assert "model.frame_size=[48, 64]" in cli("inspect", shutil.copy(FILES["csgo"], "agent.pt")).out
    write_hdf5(Path("data/lap.hdf5"), np.zeros((2, 3, 240, 320), np.uint8), np.stack([LEFT] * 2))
    assert (
        "model.frame_size=[48, 64]" in cli("evaluate", "agent.pt", "data.path=data", "eval.distances=mse", status=2).err
    )


def test_a_stripped_diffusion_forcing_checkpoint_takes_its_runs_configuration():
    settings = json.loads(FILES["main"].with_suffix(".json").read_text())
    tree = {"dataset": {"context_length": 2}, "algorithm": settings | {"context_frames": "${dataset.context_length}"}}
    write({"run/.hydra/config.yaml": json.dumps(tree), "run/checkpoints/epoch=0-step=9.ckpt": ""})
    torch.save({"state_dict": state_of("main")}, "run/checkpoints/epoch=0-step=9.ckpt")
    assert stabletrain.load("run").to_json_string() == stabletrain.load(FILES["main"]).to_json_string()


def test_a_runs_step_file_opens_everywhere_with_the_averaged_weights(cli, recipe):
    loops = ["eval.episodes=2", "eval.length=2", "eval.distances=mse", "eval.context=8"]
    cli("train", recipe, "out=run", "train.steps=2", "train.ema=0.9", "methods.long_context.length=5", *loops)
    step = Path("run/checkpoints/step-0000002.ckpt")
    assert not same_weights(torch.load(step)["weights"], weights("run"))
    assert same_weights(stabletrain.load(step).state_dict(), weights("run"))
    assert "averaged weights of step 2" in cli("evaluate", step, "out=again").out
    assert scores("again")["scores"]["ws_mse"] == scores("run")["scores"]["ws_mse"]
    cli("export", step, "--to", "exported/model")
    assert same_weights(weights("exported"), weights("run"))
    with ExitStack() as stack:
        walk = open_walk([str(step)], {}, stack)
        assert same_weights(walk.models[str(step)].state_dict(), weights("run"))

    content = bytearray(step.read_bytes())
    content[content.index(weights("run")["denoiser.inner_model.conv_out.bias"].numpy().tobytes())] ^= 1
    step.write_bytes(content)
    assert "checksums do not match" in cli("inspect", step, status=2).err


def test_a_step_file_of_format_1_opens():
    run = ROOT / "tests/fixtures/format1/run"
    assert same_weights(stabletrain.load(run / "checkpoints/step-0000004.ckpt").state_dict(), weights(run))
