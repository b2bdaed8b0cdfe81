"""The drift method, on every backbone."""

import shutil
from pathlib import Path

import pytest
import room
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from support import CSGO, finish, launch, make_store, rows, same_weights, tiny_model, weights, write_teco
from tiny import BACKBONES, tiny

from stabletrain.config.methods import DriftSettings
from stabletrain.config.model import ModelSettings
from stabletrain.config.training import TrainSettings
from stabletrain.data.windows import Clips
from stabletrain.loading import save_model
from stabletrain.methods.base import LongStreams
from stabletrain.methods.drift import FeatureCritic
from stabletrain.methods.following import following_loss
from stabletrain.methods.judges import sketch
from stabletrain.methods.variety import spread
from stabletrain.models.batches import Windows
from stabletrain.training.samples import StreamSamples
from stabletrain.utils.pixels import to_float
from stabletrain.utils.randomness import Noise

DRIFT = ["methods.drift.anchored=1", "train.contexts=pool", "train.pool.streams=1", "eval.every=0"]


def test_the_critic_sees_through_the_real_resnet():
    from torchvision.models import resnet18

    net, x = resnet18().eval(), torch.randn(2, 3, 32, 48)
    net.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    expected = net.layer3(net.layer2(net.layer1(net.maxpool(net.bn1(net.conv1(x)).relu()))))
    assert torch.allclose(
        torch.nn.Sequential(*FeatureCritic(DriftSettings(), 0).train().stages)(x), expected, atol=1e-3
    )


def test_the_critic_learns_to_tell_flat_frames_and_then_asks_for_texture():
    critic = FeatureCritic(DriftSettings(), 0)
    optimizer, random = torch.optim.Adam(critic.heads.parameters(), 1e-3), torch.Generator().manual_seed(0)
    real = torch.rand(2, 1, 3, 30, 30, generator=random) * 2 - 1
    contrast, losses = torch.tensor(0.1, requires_grad=True), []
    for step in range(12):
        optimizer.zero_grad()
        contrast.grad = None
        critic(contrast * real, real, Noise([(step, 0), (step, 1)]), step).sum().backward()
        optimizer.step()
        losses.append(critic.heads(critic._features(0.1 * real[:, 0], torch.full((2, 3), 0.5)), real=True).mean())
    assert losses[-1] > 2 * losses[0]
    assert contrast.grad < 0


def views(*places):
    return torch.stack([room.view([x, 0, 0, 200 * x, 0])[0] for x in places])[:, None]


def test_likeness_is_least_for_the_recorded_frame_and_off_by_default():
    targets, noise = views(0, 0, 0), Noise([(0,), (1,), (2,)])
    estimates = torch.cat([views(0), 0.8 * views(0) + 0.2 * views(0.5), views(0.5)])
    assert FeatureCritic(DriftSettings(), 0).anchored(estimates, targets, noise, 0) == 0
    light, heavy = (
        FeatureCritic(DriftSettings(likeness=weight), 0).anchored(estimates, targets, Noise([(0,)] * 3), 0)
        for weight in (1, 2)
    )
    same, near, far = (heavy - light).tolist()
    assert same == pytest.approx(0, abs=1e-5)
    assert 0.01 < near < far / 2


def test_the_sketch_shows_which_way_ripples_run_where_the_small_picture_hides_them():
    stripes = 0.1 * (-1.0) ** torch.arange(56)
    across, down = stripes.expand(32, 56), stripes[:32, None].expand(32, 56)
    seen = sketch(torch.stack([across, down, 10 * across * down])[:, None].expand(-1, 3, -1, -1))[..., 1:-1, 1:-1]
    assert (seen[:, :3] - 2).abs().max() < 1e-4
    expected = torch.tensor(1 + 0.1**2 / 0.025**2).log() * torch.tensor([[1, 0, 0], [0, 1, 0], [1, 1, 1]])
    assert torch.allclose(seen[:, 6:].mean(dim=(2, 3)), expected, atol=1e-4)


def test_the_second_critic_learns_to_see_grain_and_then_asks_for_less():
    critic = FeatureCritic(DriftSettings(shapes=1), 0)
    optimizer, real = torch.optim.Adam(critic.shapes.parameters(), 1e-3), views(0, 0.5)
    grain = torch.randn(real.shape, generator=torch.Generator().manual_seed(0))
    amount, slopes = torch.tensor(0.1, requires_grad=True), []
    for step in range(15):
        optimizer.zero_grad()
        amount.grad = None
        critic(real + amount * grain, real, Noise([(0,), (1,)]), step).sum().backward()
        optimizer.step()
        slopes.append(amount.grad)
    assert slopes[-1] > 10 * slopes[0].abs()


def test_only_a_frame_that_moves_as_the_recording_does_escapes_the_following_loss():
    """The drawn frames show another place than the recorded ones, which turn by 6°."""

    def frames(x, *yaws):
        pictures = torch.stack([room.view([x, 0, 0, 200 * x + yaw, 0])[0] for yaw in yaws])
        pictures[..., 18:, :10] = torch.linspace(-1, 1, 10).cos()
        return pictures

    overlay = torch.zeros(room.SIZE, dtype=torch.bool)
    overlay[18:, :10] = True
    drawn, previous = frames(0.5, 6, 7.5, 2, 0, -6, 0, 0), frames(0.5, *[0] * 7)
    drawn[5], drawn[6] = -drawn[5], 0  # one that flickers, and one that has faded
    loss = following_loss(drawn, previous, frames(0, *[6] * 7), frames(0, *[0] * 7), overlay)
    assert loss[:2].max() < 0.02
    assert 0.1 < loss[2] < loss[3]
    assert loss[4:].min() > 0.1
    assert not following_loss(drawn, previous, frames(0, *[0] * 7), frames(0, *[0] * 7), overlay).gt(1e-3).any()


def halves(*gaps):
    """Frames whose upper and lower halves lie `gap` above and below one colour."""
    sides = torch.tensor([1.0, -1]).repeat_interleave(16)[:, None].expand(3, 32, 56)
    return torch.tensor([0.3, -0.2, 0])[:, None, None] + torch.tensor(gaps)[:, None, None, None] * sides


def test_spread_sees_the_parts_of_a_view_but_neither_texture_nor_the_overlay():
    frames, overlay = halves(0, 0.05, 0.4), torch.zeros(32, 56, dtype=torch.bool)
    frames += 0.2 * (-1.0) ** torch.arange(56)
    assert spread(frames, None).tolist() == pytest.approx([0, 0.05, 0.4], abs=1e-5)
    frames[..., :12], overlay[:, :12] = 1, True
    assert spread(frames, overlay).tolist() == pytest.approx([0, 0.05, 0.4], abs=1e-5)


def test_variety_asks_only_for_as_much_spread_as_the_recording_has_up_to_a_limit():
    drawn, real = halves(0, 0.02, 0.1, 0.02, 0.02)[:, None], halves(0.4, 0.4, 0.4, 0.06, 0)[:, None]

    def loss(**settings):
        return FeatureCritic(DriftSettings(following=0, **settings), 0).penalty(drawn, drawn, real, real, 0).tolist()

    assert loss(variety=2) == pytest.approx([2, 1.5, 0, 1, 0], abs=1e-4)
    assert loss() == [0] * 5


def test_long_streams_take_their_share_and_are_adrift_after_the_anchor(tmp_path):
    train = TrainSettings(contexts="pool", batch_size=4, pool={"streams": 1, "max_length": 2})
    clips = Clips(make_store(tmp_path / "store", 2), [0, 1], CSGO, 4)
    samples = StreamSamples(clips, train, 0, long=LongStreams(0.5, 12, 3))
    by_place = [[samples[4 * step + place] for step in range(80)] for place in range(4)]
    assert [max(sample["age"] for sample in own) > 6 for own in by_place] == [True, False, True, False]
    assert all(s["adrift"] == (s["age"] >= 3) and s["age"] < 12 for own in by_place for s in own)


@pytest.mark.parametrize("backbone", BACKBONES)
def test_a_row_that_is_adrift_is_drawn_without_its_target(backbone):
    model = tiny(backbone)
    frames = torch.rand(2, model.context_length + 2, 3, 8, 8) * 2 - 1
    frames = frames[:, :-1] if backbone == "diamond" else frames
    actions, marked = torch.eye(3)[torch.zeros(2, frames.shape[1] - 1).long()], torch.tensor([True, False])

    def estimates(frames):
        windows = Windows(frames, actions, actions[..., 0] < 0, sampled=marked, adrift=marked)
        return model.predict(windows, Noise([(0,), (1,)]), False).estimates

    other = torch.cat([frames[:, : model.context_length], -frames[:, model.context_length :]], dim=1)
    assert [torch.equal(*pair) for pair in zip(estimates(frames), estimates(other), strict=True)] == [True, False]


@pytest.mark.parametrize("along", [0.1, 0.5, 0.9])
def test_the_pool_gets_the_frame_that_the_whole_sampler_draws(along):
    model = tiny_model()
    model.configure(ModelSettings(sampler={"steps": 3, "s_cond": 0.0}, noise={"context": False}))
    frames, actions = (
        torch.randint(256, (1, 5, 3, 12, 16), dtype=torch.uint8),
        torch.tensor(CSGO.vector()).expand(1, 4, -1),
    )
    windows = Windows(to_float(frames), actions, actions[..., 0] < 0, torch.tensor([True]), sampler_step=along)
    prediction = model.predict(windows, Noise([(7,)]), False)
    world = model._start(windows.frames[:, :4], actions[:, :3], Noise([(7,)]).branch("sampler"))
    assert (to_float(world.step(actions[:, 3])) - prediction.frames[:, 0]).abs().max() < 0.02
    assert prediction.estimates.requires_grad
    assert not prediction.frames.requires_grad


@pytest.mark.parametrize("backbone", ["rnn", "main"])
def test_it_trains_diffusion_forcing(cli, recipe, backbone):
    write_teco(Path("data"))
    save_model(tiny(backbone), Path("model"))
    words = ["train", recipe, "model.checkpoint=model", "data.path=data", "data.test_split=null", *DRIFT]
    for weight in (0, 1):
        cli(
            *words,
            "train.targets=2",
            "train.steps=3",
            "train.batch_size=2",
            f"methods.drift.weight={weight}",
            f"out={weight}",
        )
    assert not same_weights(weights("0"), weights("1"))


def test_it_resumes_exactly_runs_on_two_ranks_and_leaves_the_critic_out_of_the_model(cli, recipe, world):
    words = ["train", recipe, *DRIFT, "model.sampler.steps=2", "train.pool.whole_sampler=true", "train.ema=0.9"]
    words += ["methods.drift.likeness=0.2", "methods.drift.shapes=2", "methods.drift.variety=0.5"]
    words += ["train.max_device_batch=1"]  # so that some batches have no row adrift, and some no other
    cli(*words, "out=straight")
    cli(*words, "out=resumed", "train.steps=3")
    cli(*words, "out=resumed")
    assert same_weights(weights("straight"), weights("resumed"))
    assert weights("straight").keys() == weights(world).keys()
    finish(launch(*words, "out=two", "train.devices=2"))
    losses = [[row["loss"] for row in rows(run, "train")] for run in ("straight", "two")]
    assert losses[0] == pytest.approx(losses[1], rel=0.01)
    saved = [torch.load(f"{run}/checkpoints/step-0000006.ckpt")["critics"] for run in ("straight", "resumed")]
    assert same_weights(*saved)
    assert {name.split(".")[1] for name in saved[0]} == {"heads", "shapes"}


def test_a_fine_tune_can_go_on_from_the_checkpoints_critic(cli, recipe):
    def critics(run, step):
        return torch.load(f"{run}/checkpoints/step-{step:07d}.ckpt")["critics"]

    words = ["train", recipe, *DRIFT, "train.steps=2"]
    cli(*words, "out=first")
    learned, words = critics("first", 2), [*words, "train.continue_critics=true"]
    assert not same_weights(learned, critics("first", 0))
    cli(*words, "model.checkpoint=first/checkpoints/step-0000002.ckpt", "out=from-step")
    assert same_weights(learned, critics("from-step", 0))
    told = cli(*words, "model.checkpoint=first", "methods.drift.shapes=1", "out=more")
    assert same_weights(learned, {name: own for name, own in critics("more", 0).items() if ".heads." in name})
    assert "These parts start afresh: drift.shapes." in told.out + told.err

    other = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    save_file(other | {"conv1.weight": -other["conv1.weight"]}, "other.safetensors")
    refused = cli(*words, "model.checkpoint=first", "methods.drift.features=other.safetensors", "out=no", status=2)
    assert "another frozen network" in refused.err
    assert not Path("no").exists()
    shutil.rmtree("first")  # a run needs it only to begin
    cli(*words, "model.checkpoint=first", "methods.drift.shapes=1", "out=more", "train.steps=3")


def test_what_it_lacks_is_named(cli, recipe):
    assert (
        "has no critic for methods.drift" in cli("train", recipe, *DRIFT, "train.continue_critics=true", status=2).err
    )
    assert "Turn on one that does" in cli("train", recipe, "eval.every=0", "train.continue_critics=true", status=2).err
    assert "as a ResNet-18" in cli("train", recipe, *DRIFT, "methods.drift.features=no.safetensors", status=2).err
