"""Training the upsampler, and `generate`."""

from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from PIL import Image
from support import CSGO, SIZE, rows, same_weights, sliding_episode, store_of, weights, write_hdf5

import stabletrain
from stabletrain.play.generating import listed_actions

NEW = ["model.upsampler.new.factor=2", "model.upsampler.new.channels=[8]", "eval.every=0"]


def enlarged(frames):
    return frames.repeat(2, axis=2).repeat(2, axis=3)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    episodes = [replace(e, full_frames=enlarged(e.frames)) for e in map(sliding_episode, range(6))]
    return store_of(tmp_path_factory.mktemp("large") / "store", episodes).folder


def part(run, name):
    return {key: value for key, value in weights(run).items() if key.startswith(name)}


def test_the_loss_is_edm_on_the_previous_large_frame_and_the_enlarged_small_one(cli, recipe, large):
    from stabletrain.utils.randomness import Noise

    cli("train", recipe, f"data.path={large}", *NEW, "train.parts=upsampler", "train.steps=2", "out=run")
    model, full = stabletrain.load("run"), torch.rand(1, 2, 3, 24, 32) * 2 - 1
    small, noise = torch.rand(1, 1, 3, *SIZE) * 2 - 1, Noise([(1,)])
    sigma = (noise.normal() * 1.2 - 1.2).exp()
    x = full[:, 1] + 0.1 * noise.normal(3, 1, 1) + sigma * noise.normal(3, 24, 32)
    s = (sigma**2 + 0.01).sqrt()
    v = s**2 + 0.25
    context = torch.cat([full[:, 0], torch.nn.functional.interpolate(small[:, 0], (24, 32), mode="bicubic")], dim=1)
    output = model.upsampler.inner_model(x / v.sqrt(), s.log() / 4, context / 0.5, torch.zeros(1), None)
    expected = (output - (full[:, 1] - 0.25 / v * x) / (0.5 * s / v.sqrt())).square().mean()
    assert model.predict_upsampled(small, full, Noise([(1,)]), False).errors.item() == pytest.approx(
        expected.item(), rel=1e-4
    )


def test_alone_it_learns_resumes_and_exports_and_the_dynamics_stay(cli, recipe, world, large):
    words = ["train", recipe, f"data.path={large}", *NEW, "train.parts=upsampler", "train.targets=2", "train.lr=1e-2"]
    words += ["train.log_every=5", "train.save_every=10", "train.ema=0.5"]
    cli(*words, "train.steps=20", "out=run")
    losses = [row["loss"] for row in rows("run", "train")]
    assert losses[-1] < 0.9 * losses[0]
    assert same_weights(part("run", "denoiser"), weights(world))
    for steps in (10, 20):
        cli(*words, f"train.steps={steps}", "out=resumed")
    assert same_weights(weights("run"), weights("resumed"))
    cli("export", "run", "--format", "diamond", "--to", "agent.pt")
    back = stabletrain.load("agent.pt")
    assert back.upsampling_factor == 2
    assert same_weights(back.state_dict(), weights("run"))


def test_together_each_network_learns_what_it_would_alone(cli, recipe):
    for number in range(4):  # full-size frames come from the files themselves here
        episode = sliding_episode(number)
        write_hdf5(Path(f"data/{number}.hdf5"), enlarged(episode.frames), [*episode.actions, CSGO.vector()])
    words = ["train", recipe, "data.path=data", *NEW, "train.steps=3", "train.gradient_clip=null"]
    for name, parts in {"both": "[dynamics,upsampler]", "denoiser": "dynamics", "upsampler": "upsampler"}.items():
        cli(*words, f"train.parts={parts}", f"out={name}")
    for name, other in (("denoiser", "upsampler"), ("upsampler", "denoiser")):
        assert same_weights(part("both", name), part(name, name))
        assert not same_weights(part("both", name), part(other, name))


def test_what_an_upsampler_lacks_is_named(cli, recipe):
    assert "model.upsampler.new=true" in cli("train", recipe, "train.parts=upsampler", status=2).err
    assert "needs frames of 24×32" in cli("train", recipe, *NEW, "train.parts=upsampler", status=2).err
    assert (
        "trains the dynamics"
        in cli("train", recipe, *NEW, "train.parts=upsampler", "methods.memory.scene=false", status=2).err
    )


def decoded(path):
    with av.open(path) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def test_generate_shows_the_models_own_rollout_from_a_picture(cli, world):
    first = sliding_episode(0).frames[0]
    Image.fromarray(first.transpose(1, 2, 0)).save("start.png")
    cli("generate", world / "model", "--picture", "start.png", "--actions", "W*2, a mouse_x_+60, idle", "--to", "a.mp4")
    actions = np.stack([CSGO.vector(names) for names in (["w"], ["w"], ["a", "mouse_x_+60"], [])])
    expected = stabletrain.load(world / "model").rollout(first[None, None], actions[None])[0].numpy()
    video = decoded("a.mp4")[:, 40:]
    cell = video.shape[2] // SIZE[1]
    shown = video[:, cell // 2 :: cell, cell // 2 :: cell].transpose(0, 3, 1, 2).astype(int)
    assert np.abs(shown - np.concatenate([first[None], expected])).mean() < 3
    assert "already exists" in cli("generate", world / "model", "--to", "a.mp4", status=2).err
    assert "List some" in cli("generate", world / "model", "--picture", "start.png", "--to", "b.mp4", status=2).err


def test_generate_puts_models_side_by_side_for_longer_than_an_episode(cli, recipe, world, large):
    cli("train", recipe, f"data.path={large}", *NEW, "train.steps=1", "out=run")
    cli("generate", world / "model", "run", "--steps", "40", "--to", "both.mp4")
    video = decoded("both.mp4")
    assert len(video) == 41
    assert video.shape[2] > 1200


@pytest.mark.parametrize("text", ["", "w*0", "w*x", "jump", "w*999999"])
def test_a_wrong_list_of_actions_is_refused(text):
    with pytest.raises(stabletrain.UserError, match="--actions"):
        listed_actions(text, CSGO)
