"""Diffusion Forcing's checkpoints and TECO's data, as users bring them; and a backbone of one's own."""

import os
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from support import FORCING, random_frames, rows, same_weights, scores, weights, write_mp4, write_teco

import stabletrain
from stabletrain import UserError
from stabletrain.config.actions import ActionSpace
from stabletrain.config.data import DataSettings
from stabletrain.config.model import ModelSettings
from stabletrain.data.dataset import find_data, open_dataset
from stabletrain.utils.randomness import Noise
from stabletrain.utils.torch_files import read_torch_file

SMALL = "train.steps=2 train.batch_size=2 train.targets=4 eval.episodes=2 eval.distances=mse wandb.mode=disabled"


def dataset(path, space, size=(8, 8)):
    settings = DataSettings(path=str(path))
    return open_dataset(find_data(settings, size), settings, size, ActionSpace.named(space))


@pytest.mark.parametrize("splits", [("train", "test"), ("training", "validation")])
def test_dmlabs_actions_lead_out_of_their_frame(tmp_path, splits):
    write_teco(tmp_path, splits)
    data = dataset(tmp_path, "dmlab")
    assert {data.store.index[e]["name"] for e in data.splits.train} == {f"{splits[0]}/{n}/0" for n in range(3)}
    frames, actions = data.store.frames(0), data.store.actions(0)
    for t, action in enumerate(actions):
        assert np.array_equal(np.roll(frames[t], [1, -1, 0][action], axis=2)[..., 1:-1], frames[t + 1][..., 1:-1])


@pytest.mark.parametrize("splits", [("train", "test"), ("training", "validation")])
def test_minecrafts_actions_lead_into_their_frame(tmp_path, splits):
    actions = np.array([0, 3, 1, 2, 2, 1], np.int32)  # a frame is as bright as the action that led to it
    for split in splits:
        write_mp4(tmp_path / split / "0/7.mp4", np.full((6, 3, 16, 16), 60) * actions[:, None, None, None])
        np.savez(tmp_path / split / "0/7.npz", actions=actions)
    store = dataset(tmp_path, "minecraft").store
    assert (store.frames(0)[1:].mean((1, 2, 3)) / 60).round().tolist() == store.actions(0).tolist() == [3, 1, 2, 2, 1]
    np.savez(tmp_path / splits[0] / "0/7.npz", actions=actions[1:])
    with pytest.raises(UserError, match=r"7\.npz has 5 actions for 6 frames"):
        dataset(tmp_path, "minecraft")


@pytest.mark.parametrize("name", ["rnn_a", "main_a"])
def test_new_actions_leave_the_output_as_it_was(name):
    model, frames = stabletrain.load(FORCING / f"{name}.ckpt", sampler={"steps": 2}), random_frames(1, 4, 3, 16, 16)
    before = model.rollout(frames, np.zeros((1, 5), int))
    model.reset_actions(ActionSpace.named("dmlab"))
    assert (model.rollout(frames, [[0, 1, 2, 1, 0]]).int() - before).abs().max() <= 1


def test_from_a_released_checkpoint_through_the_recipes_and_back(cli):
    cli("record", "format=teco", "out=data", "episodes=4", "length=12", "frame_size=[16,16]", "hold_out=2")
    released, common = FORCING / "rnn_a.ckpt", ["data.path=data", *SMALL.split()]
    assert "dmlab/actions" in cli("evaluate", released, "data.path=data", status=2).err
    assert "dmlab/actions" in cli("train", "dmlab/irp", f"model.checkpoint={released}", *common, status=2).err
    assert (
        "external_cond_mlp"
        in cli("train", "dmlab/actions", f"model.checkpoint={released}", *common, "eval.every=0").out
    )
    assert "multiple of that" in cli("train", "dmlab/da", *common, "train.targets=3", status=2).err
    cli("train", "dmlab/da", *common, "model.sampler.steps=1")
    assert scores("runs/dmlab-da")["loop"]["out"] == 6
    cli("export", "runs/dmlab-da", "--format", "diffusion-forcing", "--to", "da.ckpt")
    clip = random_frames(1, 4, 3, 16, 16), [[0, 1, 2, 1, 0]]
    assert torch.equal(stabletrain.load("da.ckpt").rollout(*clip), stabletrain.load("runs/dmlab-da").rollout(*clip))


def test_coherence_compares_with_the_true_frames_that_diffusion_forcing_saw(cli):
    write_teco(Path("data"))
    words = ["dmlab/actions", f"model.checkpoint={FORCING / 'main_b.ckpt'}", "data.path=data", *SMALL.split()]
    for contexts in ("real", "unroll"):
        own = ["train.steps=1", "eval.every=0", "methods.coherence=true", f"train.contexts={contexts}"]
        cli("train", *words, *own, f"out={contexts}")
    assert rows("real", "train")[0]["loss"] == rows("unroll", "train")[0]["loss"]
    assert same_weights(weights("real"), weights("unroll"))


def test_training_noise_levels_follow_their_setting():
    def levels(**noise):
        model = stabletrain.load(FORCING / "rnn_b.ckpt")
        model.configure(ModelSettings(checkpoint="any", noise=noise))
        context = model.context_length // model.frame_stack
        drawn = model._draw_levels(Noise([(row,) for row in range(2000)], "cpu"), context + 1)
        return drawn[:, :context], drawn[:, context], model.process

    _, even, process = levels()
    assert even.float().mean() == pytest.approx(process.count / 2, rel=0.05)
    context, chosen, _ = levels(loc=0.5, scale=0.3, context=False)
    signal, noise = process.scales(chosen)
    logs = (noise / signal).log()
    assert not context.any()
    assert (logs.mean(), logs.std()) == pytest.approx((0.5, 0.3), abs=0.04)
    with pytest.raises(UserError, match="Set both"):
        levels(loc=1)


def test_what_upstream_cannot_hold_is_refused(tmp_path):
    model = stabletrain.load(FORCING / "main_b.ckpt")
    model.reset_actions(ActionSpace.named("dmlab"))
    with pytest.raises(UserError, match="no place for actions in its main variant"):
        model.export_upstream(tmp_path / "a.ckpt")
    assert not list(tmp_path.iterdir())


class Hostile:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_unusable_checkpoints_are_named(cli):
    whole = (FORCING / "rnn_a.ckpt").read_bytes()
    Path("short.ckpt").write_bytes(whole[: len(whole) // 2])
    torch.save({"state_dict": {"diffusion_model.betas": torch.ones(3)}}, "planning.ckpt")
    torch.save({"state_dict": Hostile()}, "plain.ckpt")
    with zipfile.ZipFile(FORCING / "rnn_a.ckpt") as good, zipfile.ZipFile("mixed.ckpt", "w") as bad:
        for name in good.namelist():
            bad.writestr(name, good.read(name).replace(b"ctyping\nAny\n", b"cposix\nmkdir\n"))
    shutil.copy(FORCING / "rnn_b.ckpt", "steered.ckpt")
    for name, cause in {
        "short": "truncated",
        "planning": "planning or time-series",
        "plain": "mkdir object",
        "mixed": "posix.mkdir object",
        "steered": "model.action_alignment",
    }.items():
        assert cause in cli("evaluate", f"{name}.ckpt", status=2).err
    assert not Path("ran").exists()
    assert "omegaconf" not in sys.modules
    assert read_torch_file(FORCING / "rnn_a.ckpt", "")["state_dict"]["init_z"].shape == (4, 16, 16)


@pytest.mark.parametrize("variant", ["rnn", "main"])
def test_a_new_model_trains_and_then_heeds_its_actions(cli, variant):
    write_teco(Path("data"))
    words = f"model.new.variant={variant} model.new.width=8 model.frame_size=[8,8] data.path=data out=run"
    cli("train", "doom/forcing-pretrain", *words.split(), *SMALL.split(), "train.steps=4", "train.warmup_steps=0")
    model, frame = stabletrain.load("run"), random_frames(1, 1, 3, 8, 8)
    one, again, other = (model.rollout(frame, np.full((1, 3), action)) for action in (0, 0, 1))
    assert one.shape == (1, 3, 3, 8, 8)
    assert torch.equal(one, again)
    assert not torch.equal(one, other)
