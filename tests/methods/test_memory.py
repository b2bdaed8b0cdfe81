"""Memory: fitting the camera, what the bank recalls, and what reaches the output."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from support import CSGO, LEFT, RIGHT, ROOT, SIZE, random_frames, scores, store_of, tiny_model
from torch.nn import functional as F

import stabletrain
from stabletrain.config.methods import MethodSettings
from stabletrain.config.resolve import resolve_recipe
from stabletrain.data.recording.simulator import Simulator
from stabletrain.data.store import Episode, EpisodeStore
from stabletrain.data.windows import Clips
from stabletrain.fitting.camera import fit_camera
from stabletrain.geometry.camera import Camera
from stabletrain.loading import save_model
from stabletrain.methods import set_methods
from stabletrain.methods.memory.bank import Bank
from stabletrain.metrics.pixel import psnr
from stabletrain.storage.run_folders import write_config
from stabletrain.utils.pixels import to_float
from stabletrain.utils.randomness import generator

DOOM_FOV = 2 * math.degrees(math.atan(4 / 3))


def fitted(store, use_poses=False):
    camera = Camera(CSGO.size)
    return camera, fit_camera(camera, store, range(len(store)), CSGO, use_poses, None).faults


def step(camera, name):
    return camera.steps[CSGO.names.index(name)].tolist()


@pytest.fixture(scope="module")
def doom_camera(doom):
    return fitted(EpisodeStore(doom), use_poses=True)[0]


def test_doom_is_fitted_from_frames_alone(doom):
    camera, faults = fitted(EpisodeStore(doom))
    assert camera.field_of_view == pytest.approx(DOOM_FOV, rel=0.03)
    assert not faults
    for name, degrees in (("mouse_x_-60", 6), ("mouse_x_+60", -6), ("mouse_x_-30", 3)):
        assert step(camera, name) == pytest.approx([0, 0, 0, degrees, 0], rel=0.03)
    assert step(camera, "w")[0] > 0 < step(camera, "a")[1]
    assert step(camera, "a")[3] == step(camera, "w")[3] == 0


def test_added_up_poses_follow_dooms_momentum(doom, doom_camera):
    assert doom_camera.field_of_view == pytest.approx(DOOM_FOV, rel=0.03)
    # Measured in the engine: four steps and the slide after them cover 97.8 map units.
    actions = torch.tensor(np.stack([LEFT] * 15 + [CSGO.vector(["w"])] * 4 + [CSGO.vector()] * 16))
    assert doom_camera.add_up(actions[None])[0, -1].tolist() == pytest.approx([0, 97.8, 0, 90, 0], rel=0.05, abs=0.5)


def sky_view(texture, yaw, pitch, focal=1.2, size=(40, 56)):
    """A picture of a textured sphere, by spherical trigonometry. Pitch grows downwards."""
    y, x = np.meshgrid(*((np.arange(n) + 0.5 - n / 2) / (size[1] / 2) for n in size), indexing="ij")
    sin, cos = math.sin(math.radians(pitch)), math.cos(math.radians(pitch))
    level, down = focal * cos - y * sin, focal * sin + y * cos
    longitude, latitude = np.arctan2(x, level) - math.radians(yaw), np.arctan2(down, np.hypot(x, level))
    grid = torch.tensor(np.stack([longitude / math.pi, latitude / (math.pi / 2)], -1), dtype=torch.float32)
    return F.grid_sample(texture, grid[None], "bicubic", align_corners=False)[0].clamp(0, 255).byte().numpy()


def recalled(camera, frames, poses, pose, generated=None, size=96):
    bank, present = Bank(camera, 1, size, frames.shape[2:], "cpu"), torch.ones(1, len(frames), dtype=torch.bool)
    marks = ~present if generated is None else torch.tensor([generated])
    bank.add(to_float(torch.tensor(frames))[None], torch.tensor(poses, dtype=torch.float32)[None], present, marks)
    pictures, known = bank.recall(torch.tensor(pose, dtype=torch.float32)[None]).pictures(torch.zeros(1))
    return pictures[0], known[0, :, 0]


def test_pitch_is_fitted_and_recalled(tmp_path):
    texture = 255 * torch.rand(1, 3, 32, 64, generator=torch.Generator().manual_seed(0))
    moves = {"mouse_x_-60": (5, 0), "mouse_x_+60": (-5, 0), "mouse_y_+20": (0, 3), "mouse_y_-20": (0, -3)}
    order, episodes = ["mouse_x_-60", "mouse_y_+20", "mouse_y_-20", "mouse_x_+60", "mouse_y_-20", "mouse_y_+20"], []
    for number in range(6):
        angles = np.cumsum([(30 * number - 90, 0), *(moves[name] for name in order)], axis=0)
        frames = np.stack([sky_view(texture, *angle) for angle in angles])
        episodes.append(Episode(str(number), frames, np.stack([CSGO.vector([name]) for name in order])))
    camera, _ = fitted(store_of(tmp_path / "store", episodes))
    assert camera.focal.tolist() == pytest.approx([1.2, 1.2], rel=0.03)
    assert step(camera, "mouse_y_+20") == pytest.approx([0, 0, 0, 0, 3], abs=0.09)
    camera.focal.fill_(1.2)
    pictures, known = recalled(camera, sky_view(texture, 0, 10)[None], [[0, 0, 0, 0, 10]], [0, 0, 0, 20, -5])
    error = pictures[0] - to_float(torch.tensor(sky_view(texture, 20, -5)))
    assert 0.4 < known[0].float().mean() < 0.7
    assert error[:, known[0]].abs().mean() < 0.02


def test_frames_that_cannot_be_aligned_give_no_camera(tmp_path):
    episodes = [Episode(str(n), random_frames(9, 3, *SIZE, seed=n), np.stack([LEFT, RIGHT] * 4)) for n in range(2)]
    assert fitted(store_of(tmp_path / "store", episodes))[1]


def test_a_recalled_doom_frame_matches_the_true_one(doom, doom_camera):
    with Simulator(EpisodeStore(doom)) as simulator:
        turn = simulator.branch(0, 0, np.stack([LEFT] * 6))
    pictures, known = recalled(doom_camera, turn.frames[:1], turn.poses[:1], turn.poses[6])
    assert known[0].float().mean() == pytest.approx(0.57, abs=0.04)
    assert not known[1].any()
    true = to_float(torch.tensor(turn.frames[6]))
    narrower = recalled(Camera(1), turn.frames[:1], turn.poses[:1], turn.poses[6])[0]  # 90° for the true 106°
    right, wrong = (psnr(p[0][:, known[0], None], true[:, known[0], None]) for p in (pictures, narrower))
    assert right > max(25, wrong + 4)


def test_real_and_generated_are_kept_apart_and_the_oldest_wins():
    frames = np.arange(0, 200, 50, dtype=np.uint8)[:, None, None, None] * np.ones((3, *SIZE), np.uint8)
    pictures, known = recalled(Camera(1), frames, [[0] * 5] * 4, [0] * 5, generated=[True, False, False, True])
    assert known.all()
    assert ((pictures + 1) * 127.5).mean((1, 2, 3)).tolist() == pytest.approx([50, 0], abs=0.01)


def test_a_full_bank_keeps_the_first_frame_and_the_whole_circle():
    frames, poses = random_frames(200, 3, *SIZE), [[0, 0, 0, 6 * t % 360, 0] for t in range(200)]
    marks = [t > 0 for t in range(200)]
    assert torch.allclose(
        recalled(Camera(1), frames, poses, poses[0], marks, 16)[0][0], to_float(torch.tensor(frames[0])), atol=1e-3
    )
    for yaw in range(0, 360, 60):
        assert (
            recalled(Camera(1), frames[:120], poses[:120], [0, 0, 0, yaw, 0], marks[:120], 16)[1].any(0).float().mean()
            > 0.9
        )


@pytest.fixture
def remembering():
    model = tiny_model()
    set_methods(model, MethodSettings(memory={"scene": False, "size": 12}))
    memory = model.extensions["memory"]
    memory.camera.steps[:, 3] = torch.tensor(LEFT - RIGHT) * 20
    return model


def test_pixels_pass_only_through_the_gate_and_rows_are_independent(remembering, tmp_path):
    frames, actions = random_frames(3, 1, 3, *SIZE), np.tile([LEFT] * 8 + [RIGHT] * 8, (3, 1, 1))

    def gap(model):
        return np.abs(model.rollout(frames, actions)[:, -1].numpy().astype(int) - frames[:, 0]).max()

    assert gap(remembering) > 100
    with torch.no_grad():
        remembering.extensions["memory"].from_features.bias[0] = 1
    save_model(remembering, tmp_path / "model")
    assert gap(stabletrain.load(tmp_path / "model")) <= 1
    alone, together = remembering.rollout(frames[2:], actions[2:], [7]), remembering.rollout(frames, actions, [5, 6, 7])
    assert (alone[0].int() - together[2]).abs().float().mean() < 0.1
    with pytest.raises(stabletrain.UserError, match="x, y, z, yaw and pitch"):
        remembering.rollout(frames, actions, poses=np.zeros((3, 1, 3)))


@pytest.mark.parametrize(("word", "tensor"), [("memory=true", "scene.steps"), ("memory.scene=false", "camera.steps")])
def test_the_scene_is_the_default_and_either_geometry_survives_saving(word, tensor, tmp_path):
    config, model = resolve_recipe("doom/control", [f"methods.{word}"]), tiny_model()
    write_config(tmp_path, config)
    set_methods(model, resolve_recipe(str(tmp_path / "config.yaml"), []).methods)
    save_model(model, tmp_path / "model")
    assert f"extensions.memory.{tensor}" in stabletrain.load(tmp_path / "model").state_dict()


def test_a_run_that_was_stored_without_a_scene_stays_flat_and_keeps_its_description():
    run, model = ROOT / "tests/fixtures/format2/partial", tiny_model()
    set_methods(model, resolve_recipe(str(run / "config.yaml"), []).methods)
    assert model.describe()["methods"] == scores(run)["model"]["methods"]


def test_upstream_export_is_refused(cli, remembering):
    save_model(remembering, Path("model"))
    assert "methods.memory" in cli("export", "model", "--format", "diamond", "--to", "agent.pt", status=2).err


def test_chosen_clips_revisit_more_and_carry_their_true_poses(doom, doom_camera):
    store, merits = EpisodeStore(doom), {}
    for share in (0, 1):
        model = tiny_model()
        set_methods(model, MethodSettings(memory={"scene": False, "revisits": share, "history": 10}))
        model.extensions["memory"].camera.load_state_dict(doom_camera.state_dict())
        lookback = model.extensions["memory"].lookback(store, CSGO, 4)
        clips = Clips(store, range(12), CSGO, 4, lookback=lookback)
        drawn = [clips.draw(generator(number), 6) for number in range(40)]
        merits[share] = np.mean([lookback.merit(clips.window(clip, 0, 6)["poses"], 6) for clip in drawn])
    assert merits[1] > 2 * merits[0] > 0
    clip = next(clip for clip in drawn if clip.frames[0] >= 10)
    window, first = clips.window(clip, 2, 1), clip.frames[2] - 10
    assert (window["poses"] == store.poses(clip.episode)[first : first + 15]).all()
    assert (window["older"] == store.frames(clip.episode)[first : first + 10]).all()


def test_the_csgo_recipe_on_recordings_without_poses(cli, reference):
    given = [f"model.checkpoint={reference / 'doom/agent.pt'}", f"data.path={reference / 'doom/hdf5'}"]
    short = ["train.steps=2", "train.batch_size=2", "eval.episodes=2", "eval.length=3", "eval.distances=mse"]
    short += ["methods.memory.scene.steps=2", "methods.drift=false"]
    said = cli("train", "csgo/memory", *given, *short, "train.workers=0", "wandb.mode=disabled", "out=run").out
    camera = stabletrain.load("run").extensions["memory"].geometry.camera_copy()
    assert "Poses are tracked" in said
    assert any("field of view" in note for note in scores("run")["notes"])
    assert (camera.field_of_view, step(camera, "mouse_x_-60")[3]) == pytest.approx((DOOM_FOV, 6), rel=0.03)
