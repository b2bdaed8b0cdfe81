"""Memory with a scene: poses, tracking, recall with depth, and training, against a room that is drawn independently."""

from pathlib import Path

import numpy as np
import pytest
import room
import torch
from support import CSGO, LEFT, RIGHT, ROOT, finish, launch, rows, same_weights, scores, store_of, tiny_model, weights
from torch.nn import functional as F

import stabletrain
from stabletrain.config.methods import MethodSettings
from stabletrain.config.model import ModelSettings
from stabletrain.data.store import Episode, EpisodeStore
from stabletrain.fitting.camera import fit_camera
from stabletrain.fitting.scene import fit_scene
from stabletrain.fitting.scene.cache import TrackedPoses
from stabletrain.geometry.camera import Camera
from stabletrain.geometry.obstacles import along_walls, outlines
from stabletrain.geometry.optics import Optics
from stabletrain.geometry.projection import full_poses, pose_matrices
from stabletrain.geometry.scene import Scene
from stabletrain.geometry.splatting import splat
from stabletrain.geometry.tracking import Reference, textures, track
from stabletrain.loading import save_model
from stabletrain.methods import set_methods
from stabletrain.methods.latent_guidance import Views, fill_gaps
from stabletrain.methods.memory.scene_bank import Frames, SceneBank
from stabletrain.methods.memory.scene_recall import HINTS, recall
from stabletrain.models.enlarging import Enlarger, enlarged_rollout
from stabletrain.utils.pixels import shrink, to_float, to_uint8

FORWARD, HUD = CSGO.vector(["w"]), np.s_[..., 18:, 4:16]
FIXTURE = ROOT / "tests/fixtures/format1-scene"


def lens(scene=None, hud=False):
    scene = scene or Scene(CSGO.size, room.SIZE, 64)
    scene.focal.fill_(room.FOCAL)
    scene.overlay[192:, 26:102] = hud
    return scene


def seen(poses, **settings):
    return [torch.stack(planes) for planes in zip(*(room.view(pose, **settings) for pose in poses), strict=True)]


def recalled(scene, poses, pose, frames=None, moving=None, generated=None, size=96, **settings):
    """With the true depths."""
    true, depths = seen(poses, **settings)[0], seen(poses, **settings | {"factor": 1})[1]
    bank, present = SceneBank(scene, 1, size, "cpu"), torch.ones(1, len(poses), dtype=torch.bool)
    marks = ~present if generated is None else torch.tensor([generated])
    slots = bank.add(scene.views(torch.tensor([poses], dtype=torch.float32)), present, marks)
    for t, maps in enumerate(torch.cat([depths, 0 * depths if moving is None else moving], dim=1)):
        bank.maps[0, slots[0, t]] = maps
    sources = bank.catalogue.choose(scene.views(torch.tensor([pose], dtype=torch.float32)), depths[-1:])
    found = recall(scene.lens(), sources, bank.maps[:, sources.slots[0]])
    pictures = found.pictures(Frames.of((true if frames is None else frames)[None], slots, size))
    return pictures[0], found.at(found.known, pictures.shape[3:])[0, :, 0], found.hints[0]


def error(picture, true, where):
    return (picture - true).abs().mean(dim=0)[where].mean().item()


def test_matrices_agree_with_scipy_and_come_back_as_poses():
    poses = np.random.default_rng(0).uniform(-1, 1, (50, 6)) * [5, 5, 5, 180, 89, 180]
    matrices = torch.tensor(np.stack([room.matrix(pose) for pose in poses]))
    assert torch.allclose(pose_matrices(torch.tensor(poses)), matrices)
    assert np.allclose(full_poses(matrices), poses)
    down = torch.tensor(room.matrix([0, 0, 0, 30, 90, 20]))
    assert torch.allclose(pose_matrices(full_poses(down)), down, atol=1e-6)


@pytest.mark.parametrize("shear", [0.0, 0.3, 1.0])
def test_views_agree_with_scipy_for_any_shear(shear):
    poses = np.random.default_rng(0).uniform(-1, 1, (50, 6)) * [5, 5, 5, 720, 60, 180]
    expected = np.stack([room.matrix(pose * [1, 1, 1, 1, 1 - shear, 1]) for pose in poses])
    expected[..., 2] += np.tan(np.radians(shear * poses[:, 4:5])) * expected[..., 1]
    views = Optics.of(torch.tensor([0.9, 1.5]), torch.tensor(shear)).views(torch.tensor(poses).float())
    assert np.allclose(views, expected / [0.9, 1.5, 1, 1], atol=2e-5)


@pytest.mark.parametrize("cells", [(15, 28), (2, 9), (8, 8), (5, 1)])
def test_gaps_in_a_carried_depth_are_filled_as_those_in_a_picture(cells):
    depth, chance = torch.rand(2, 3, 1, *cells, generator=torch.Generator().manual_seed(0)) + 0.1
    known = chance < torch.tensor([0, 0.2, 0.8])[:, None, None, None]
    found = splat(torch.eye(4).repeat(3, 1, 1), *(F.interpolate(x.float(), scale_factor=2) for x in (depth, known)))
    expected = F.interpolate(fill_gaps(depth, known), scale_factor=2, mode="bilinear").clamp(min=0.01)
    torch.testing.assert_close(found, expected)


def test_a_step_is_tracked_in_all_six_numbers_past_a_hud_and_a_bare_wall_leaves_the_guess():
    rng, scene, spread = np.random.default_rng(1), lens(hud=True), np.array([0.04, 0.04, 0.04, 2, 2, 2])
    before = rng.uniform(-1, 1, (12, 6)) * [0.5, 0.5, 0.1, 180, 15, 10]
    guess = before + rng.uniform(-1, 1, (12, 6)) * [0.1, 0.1, 0, 6, 0, 0]
    after = guess + rng.uniform(-1, 1, (12, 6)) * spread
    (first, depths), (second, _) = seen(before), seen(after)
    first[HUD] = second[HUD] = torch.rand(3, 6, 12, generator=torch.Generator().manual_seed(0))
    usable = scene.world_pixels(1).expand_as(depths)
    before, guess, after, spread = (torch.tensor(x).float().expand(12, 6) for x in (before, guess, after, spread))

    def tracked(scale):
        known = Reference(textures(scale * first, usable), depths, before)
        return track(scene.optics(), known, textures(scale * second, usable), guess, spread)[0]

    assert ((tracked(1) - after) / spread).abs().max() < 0.3 < ((guess - after) / spread).abs().median()
    assert torch.allclose(tracked(0), guess)


@pytest.mark.parametrize("factor", [1, 3])
def test_a_room_is_recalled_from_its_other_side_at_any_size(factor):
    poses, pose = [[-0.4, -0.3, 0, yaw, 0, 0] for yaw in range(0, 360, 30)], [0.3, 0.3, 0.05, 200, 5, 8]
    pictures, known, _ = recalled(lens(), poses, pose, factor=factor)
    true = room.view(pose, factor)[0]
    assert known[0].float().mean() > 0.65
    assert error(pictures[0], true, known[0]) < 0.05
    assert error(room.view([*poses[0][:3], *pose[3:]], factor)[0], true, known[0]) > 0.2  # as turning alone gives it


def test_a_nearer_surface_hides_what_an_earlier_frame_saw_behind_it():
    pose, behind = [-0.3, 0.5, 0, 0, 0, 0], [0.62, 0.5, 0, 0, 0, 0]
    true, depth = room.view(pose, partition=True)
    covered = depth[0] > 1.05
    alone = recalled(lens(), [behind], pose, partition=True)
    assert error(alone[0][0], true, covered & alone[1][0]) > 0.2
    for layer in range(2):  # the frame behind the partition is the latest, and the real one
        pictures, known, _ = recalled(
            lens(), [[-0.5, 0.4, 0, 5, 0, 0], behind], pose, generated=[True, False], partition=True
        )
        assert error(pictures[layer], true, covered & alone[1][0] & known[layer]) < 0.04


def test_the_hud_is_neither_warped_into_the_scene_nor_recalled():
    poses, pose = [[0, 0, 0, 0, 0, 0]], [0, 0, 0, 30, 0, 0]
    frames = seen(poses)[0]
    frames[HUD] = 1
    gaps = []
    for hud in (False, True):
        pictures, known, _ = recalled(lens(hud=hud), poses, pose, frames)
        gaps.append((pictures[0] - room.view(pose)[0]).abs().amax(dim=0)[known[0]].max())
    assert gaps[0] > 1
    assert gaps[1] < 0.35
    assert not recalled(lens(hud=True), [[0, 0, 0, 60, 0, 0]], pose)[1][HUD].any()


def test_a_creature_is_left_out_of_the_first_layer_and_a_drawn_change_stays_in_the_latest():
    poses, creature, change = (
        [[0.0] * 6] * 3 + [[0, 0, 0, 180, 0, 0]] * 5,
        np.s_[..., 8:16, 6:12],
        np.s_[..., 8:16, 26:32],
    )
    frames, moving = seen(poses)[0], torch.zeros(8, 1, *room.SIZE)
    true = frames[0].clone()
    frames[0][creature], moving[0][creature], frames[2][change] = 1, 1, -1
    (first, latest), known, hints = recalled(lens(), poses, poses[0], frames, moving, [False] + [True] * 7)
    assert known.all()
    assert (first - true).abs().max() < 0.01
    assert (latest[change] < -0.99).all()
    assert (1 / hints[:, HINTS.index("recent"), 12, 29]).tolist() == pytest.approx([8, 6])


def test_a_full_bank_keeps_the_first_and_the_latest_frame_of_a_view():
    poses = [[0, 0, 0, 0 if t < 20 else 180, 0, 0] for t in range(40)]
    frames = torch.linspace(-1, 1, 40)[:, None, None, None].expand(-1, 3, *room.SIZE)
    pictures, _, _ = recalled(lens(), poses, poses[0], frames, generated=[t > 0 for t in range(40)], size=6)
    assert pictures.mean(dim=(1, 2, 3)).tolist() == pytest.approx([-1, frames[19, 0, 0, 0].item()], abs=0.01)


def room_model(upsampler=False):
    model = tiny_model()
    model.resize(room.SIZE)
    new = {"upsampler": {"new": {"factor": 2, "channels": [8] * 4}, "sampler": {"steps": 1}}} if upsampler else {}
    model.configure(ModelSettings(sampler={"steps": 1, "s_cond": 0.0}, noise={"context": False}, **new))
    return model


def remembering(upsampler=False):
    """It knows the lens and the turns, and takes every wall to be at depth 1."""
    model = room_model(upsampler)
    set_methods(model, MethodSettings(memory=True))
    scene = lens(model.extensions["memory"].scene)
    scene.steps[:, 3], scene.steps[CSGO.names.index("w"), 0] = torch.tensor(LEFT - RIGHT) * 10, 0.05
    scene.unrest.copy_(torch.tensor([0.01, 0.01, 1e-4, 0.05, 0.02, 1e-3]))
    return model


def test_real_frames_correct_the_mouse_and_a_drawn_wall_stops_the_camera():
    model, yaws = remembering(), np.cumsum([0, 12, 12.5, 8, 12])
    frames = to_uint8(seen([[0.5, 0, 0, yaw - yaws[-1], 0] for yaw in yaws])[0])[None]
    (follower,) = model.start(frames, np.stack([LEFT] * 4)[None]).followers
    start = follower.motion.pose[0]
    assert start[3] == pytest.approx(44.5, abs=0.6)  # the actions add up to 40

    def walked(places):
        (follower,) = model.start(frames[:, -1:], np.zeros((1, 0, CSGO.size))).followers
        for x in places:
            follower.guide(torch.tensor(FORWARD)[None])
            follower.see(room.view([0.5 + x, 0, 0, 0, 0])[0][None], generated=True)
        return follower.motion.pose[0, 0].item()

    assert walked([0.05, 0.1, 0.15, 0.2]) == pytest.approx(0.2, abs=0.03)
    assert walked([0.05, 0.1, 0.1, 0.1]) == pytest.approx(0.1, abs=0.03)


def test_small_slips_of_a_drawn_frame_or_of_tracking_do_not_move_the_camera():
    model, first = remembering(), to_uint8(room.view([0] * 5)[0])[None, None]

    def turned(yaw, slide=0.0):
        (follower,) = model.start(first, np.zeros((1, 0, CSGO.size))).followers
        follower.motion.move[0, 0] = slide
        follower.guide(torch.tensor(LEFT)[None])
        follower.see(room.view([0.9 * slide, 0, 0, yaw, 0])[0][None], generated=True)
        return follower.motion.pose[0]

    assert turned(10.05)[3] == 10
    assert turned(12)[3] == pytest.approx(12, abs=0.3)
    model.extensions["memory"].scene.momentum[0] = 0.9
    assert turned(10, 0.003)[0] == 0
    assert turned(10, 0.03)[0] > 0.015


def test_detail_is_laid_on_the_frame_that_was_drawn_and_not_where_it_was_guided_to():
    model = remembering(upsampler=True)
    with torch.no_grad():
        model.extensions["memory"].detail.from_features.bias[0] = 1
    wall = F.interpolate(torch.rand(1, 3, 12, 21, generator=torch.Generator().manual_seed(0)), (48, 84), mode="bicubic")
    wall = to_uint8(wall - 0.5 + 0.2 * (-1) ** torch.arange(84))  # stripes that a small frame cannot hold
    first, slipped = wall[:, None, ..., 2:82], wall[:, None, ..., 3:83]
    world = model.start(shrink(first, room.SIZE), np.zeros((1, 0, CSGO.size)))
    enlarger, (follower,), small = Enlarger(model, world, first), world.followers, shrink(slipped, room.SIZE)
    follower.guide(torch.zeros(1, CSGO.size))
    follower.see(to_float(small[:, 0]), generated=True)
    assert error(to_float(enlarger(small))[0, 0], to_float(slipped)[0, 0], np.s_[4:-4, 4:-4]) < 0.06  # 0.4 if not


def test_a_remembered_wall_stops_a_move_into_it_and_lets_one_along_it_pass():
    scene, poses = lens(), [[1.0, y, 0, yaw, 0, 0] for y in (-0.1, 0, 0.1) for yaw in (-20, 0, 20)]
    depths = seen(poses)[1]
    walls = (
        outlines(scene.views(torch.tensor(poses)), torch.cat([depths, 0 * depths], dim=1))
        .flatten(0, 1)
        .expand(3, -1, -1)
    )
    place, moves = torch.tensor([[1.3, 0, 0]] * 3), torch.tensor([[0.2, 0, 0], [0, 0.1, 0], [-0.2, 0, 0]])
    made = along_walls(place, moves, walls, torch.tensor(0.12))  # the wall is at x = 1.5
    assert torch.allclose(made, torch.tensor([[0.08, 0, 0], [0, 0.1, 0], [-0.2, 0, 0]]), atol=0.02)
    assert torch.equal(along_walls(place, moves, walls, torch.tensor(0.0)), moves)


def test_it_begins_as_the_base_and_open_gates_bring_the_start_back_at_full_size(tmp_path):
    model, base = remembering(upsampler=True), room_model(upsampler=True)
    full = to_uint8(seen([[0, 0, 0, yaw, 0] for yaw in (0, 100)], factor=2)[0])[:, None]
    small, actions = shrink(full, room.SIZE), np.tile([LEFT] * 4 + [RIGHT] * 4, (2, 1, 1))
    drawn = [enlarged_rollout(one, small, full, actions).int() for one in (model, base)]
    assert (drawn[0] - drawn[1]).abs().float().mean() < 0.05
    assert (drawn[0][:, -1] - full[:, 0]).abs().max() > 100
    memory = model.extensions["memory"]
    with torch.no_grad():
        memory.guide.from_features.bias[0] = memory.detail.from_features.bias[0] = 1
    save_model(model, tmp_path / "model")
    together = enlarged_rollout(stabletrain.load(tmp_path / "model"), small, full, actions, [5, 6])
    assert (together[:, -1].int() - full[:, 0]).abs().float().mean() < 2
    alone = enlarged_rollout(model, small[1:], full[1:], actions[1:], [6])
    assert (alone[0].int() - together[1]).abs().float().mean() < 0.1
    with pytest.raises(stabletrain.UserError, match="more frames than its world has drawn"):
        Enlarger(model, model.start(small, actions[:, :0]), full)(small)


def test_poses_may_be_matrices_with_a_roll():
    model, poses = remembering(), np.array([[0, 0, 0, 0, 0, 20.0], [0, 0, 0, 10, 0, 0]])
    memory = model.extensions["memory"]
    memory.scene.unit.fill_(1)
    with torch.no_grad():
        memory.guide.from_features.bias[0] = 1
    frames, actions, true = to_uint8(seen(poses)[0])[None], np.stack([LEFT, RIGHT])[None], room.view([0] * 6)[0]
    matrices = np.stack([room.matrix(pose) for pose in poses])[None]
    gaps = [
        error(to_float(model.rollout(frames, actions, poses=given)[0, 0]), true, np.s_[6:18, 10:30])
        for given in (matrices, poses[None], poses[None, :, :5])
    ]
    assert max(gaps[:2]) < 0.02
    assert gaps[2] > 0.1
    with pytest.raises(stabletrain.UserError, match="transposed, mirrored or scaled"):
        model.rollout(frames, actions, poses=matrices * [-1, 1, 1, 1])


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    """Glances with a loose mouse, whose mean is 10°, and a HUD."""
    folder, rng, episodes = tmp_path_factory.mktemp("room"), np.random.default_rng(2), []
    for number in range(12):
        signs = np.repeat([1, -1, 1] if number % 2 else [-1, 1, -1], 9)
        yaws, place = np.cumsum([rng.uniform(0, 360), *(signs * rng.uniform(9, 11, 27))]), rng.uniform(-0.3, 0.3, 2)
        poses = np.array([[*place, 0, yaw, 0, 0] for yaw in yaws])
        full = to_uint8(seen(poses, factor=2)[0])
        full[..., 36:, 8:32] = 250
        actions = np.where(signs[:, None] > 0, LEFT, RIGHT)
        episodes.append(Episode(str(number), shrink(full, room.SIZE).numpy(), actions, poses, full_frames=full.numpy()))
    store_of(folder / "store", episodes)
    save_model(room_model(upsampler=True), folder / "model")
    own = [f"model.checkpoint={folder / 'model'}", f"data.path={folder / 'store'}", "data.test_split=0.34"]
    return [*own, "methods.memory.scene.steps=16", "methods.memory.history=16", "train.batch_size=2"]


@pytest.mark.parametrize(("renew", "generated", "copied"), [(True, True, 0), (True, False, 1), (False, True, 1)])
def test_its_own_frames_are_not_copied_once_a_walk_has_stretched_them(renew, generated, copied):
    model = tiny_model()
    set_methods(model, MethodSettings(memory={"scene": {"renew": renew}}))
    memory, walked = model.extensions["memory"], {}
    torch.nn.init.constant_(memory.guide.from_features.bias, 1)  # as wide open as they go
    for ahead in (0, 1):
        found = recalled(lens(), [[0] * 6], [ahead, 0, 0, 0, 0, 0], generated=[generated])
        views = Views(torch.ones_like(found[0])[None], found[1][None, :, None], found[2][None])
        blank = torch.zeros(1, model.feature_channels, *room.SIZE)
        walked[ahead] = memory.geometry._guidance([views], []).amend(blank[:, :3], blank)[..., 8:-8, 12:-12].mean()
    assert walked[0].item() == pytest.approx(1, abs=0.01)
    assert walked[1].item() == pytest.approx(copied, abs=0.01)


def test_a_stored_scene_that_does_not_renew_stays_so_when_it_is_trained_on(cli, recipe, settings):
    words = ["train", recipe, *settings, "eval.every=0", "methods.memory.scene.steps=2"]
    cli(*words, "train.steps=1", "methods.memory.scene.renew=false", "out=old")
    assert "renew" not in Path("old/config.yaml").read_text() + Path("old/model/config.json").read_text()
    cli(*words, "train.steps=2", "out=old")
    cli(*words, "train.steps=1", "model.checkpoint=old", "out=on")
    cli(*words, "train.steps=1", "out=new")
    renews = {run: stabletrain.load(run).extensions["memory"].settings.scene.renew for run in ("old", "on", "new")}
    assert renews == {"old": False, "on": False, "new": True}
    assert "renew" not in Path("on/config.yaml").read_text()


def test_a_short_training_finds_the_camera_and_lowers_the_replay_error(cli, recipe, settings):
    replay = ["eval.protocol=replay", "eval.length=8", "eval.context=10", "eval.replay.drift=0", "eval.episodes=4"]
    words = ["train", recipe, *settings, *replay, "train.steps=20", "eval.every=20", "train.lr=3e-3"]
    words += ["methods.memory.poses=actions"]
    words += ["train.parts=[dynamics,upsampler]", "train.contexts=pool", "train.pool.sampled=1", "train.save_every=20"]
    assert "Poses are tracked" in cli(*words, "out=memory").out
    cli(*[word for word in words if "methods" not in str(word)], "out=control")
    memory, control = (scores(run)["scores"]["replay_mse"]["mean"] for run in ("memory", "control"))
    assert memory < 0.5 * control
    scene = stabletrain.load("memory").extensions["memory"].scene
    assert scene.focal[0] == pytest.approx(room.FOCAL, rel=0.03)
    assert torch.tensor(LEFT) @ scene.steps[:, 3] == pytest.approx(10, rel=0.03)
    assert not scene.world_pixels(margin=1)[HUD].any()
    assert scene.world_pixels().mean() > 0.85

    stage = ["train", recipe, *settings, "model.checkpoint=memory", "train.parts=upsampler", "eval.every=0"]
    cli(*stage, "methods.memory.scene.steps=0", "train.steps=1", "train.warmup_steps=0", "out=later")
    changed = {name for name, was in weights("memory").items() if not torch.equal(was, weights("later")[name])}
    assert {name.split(".")[2 if "memory" in name else 0] for name in changed} == {"upsampler", "detail"}
    assert (
        "another design"
        in cli("train", recipe, *settings[1:3], "model.checkpoint=memory", "methods.memory.scene=false", status=2).err
    )
    cli("generate", "memory", "--to", "video.mp4", "--steps", 3)


def test_it_resumes_exactly_on_a_frozen_backbone_and_runs_on_two_ranks(cli, recipe, settings):
    words = ["train", recipe, *settings, "eval.every=0", "train.steps=4", "train.targets=2", "train.contexts=unroll"]
    words += ["train.trainable=methods", "train.ema=0.9"]
    assert "Poses are the data's" in cli(*words, "out=straight").out
    cli(*words, "out=resumed", "train.steps=2")
    cli(*words, "out=resumed")
    assert same_weights(weights("straight"), weights("resumed"))
    finish(launch(*words, "out=two", "train.devices=2"))
    losses = [[row["loss"] for row in rows(run, "train")] for run in ("straight", "two")]
    assert losses[0] == pytest.approx(losses[1], rel=0.01)
    assert "no fitted scene" in cli(*words, "methods.memory.scene.steps=0", "out=none", status=2).err


def test_the_lens_is_found_from_the_poses_of_a_camera_that_looks_down(tmp_path):
    poses = np.array([[0, 0, 0, 5 * t, 35, 0] for t in range(24)])
    episode = Episode("down", to_uint8(seen(poses)[0]).numpy(), np.stack([LEFT] * 23), poses)
    fit_camera(camera := Camera(CSGO.size), store_of(tmp_path / "store", [episode]), [0], CSGO, True, None)
    assert camera.focal[0] == pytest.approx(room.FOCAL, rel=0.03)


DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("device", DEVICES)
def test_episodes_that_are_tracked_ahead_are_not_tracked_again(settings, device, monkeypatch, tmp_path):
    monkeypatch.setenv("STABLETRAIN_CACHE", str(tmp_path))
    store, scene = EpisodeStore(Path(settings[1].partition("=")[2])), remembering().extensions["memory"].scene
    TrackedPoses(scene, store, CSGO).fill([3], torch.device(device), lambda: False)
    monkeypatch.delattr(Scene, "locate")
    yaws, true = TrackedPoses(scene, store, CSGO)(3, np.arange(28))[:, 3], store.poses(3)[:, 3]
    assert np.diff(yaws) == pytest.approx(np.diff(true), abs=0.4)  # the actions alone are off by up to 1°


@pytest.mark.parametrize("device", DEVICES)
def test_depth_and_momentum_are_learned_without_poses(tmp_path, device):
    rng, episodes, keys = np.random.default_rng(3), [], {"w": 1, "s": -1, "mouse_x_-60": 0, "mouse_x_+60": 0}
    for number in range(10):
        names = np.repeat(["mouse_x_-60", "w", "mouse_x_+60", "s", "s", "w"], [5, 4, 2, 4, 2, 3])
        poses, move = [np.array([*rng.uniform(-0.3, 0.3, 2), 0, rng.uniform(0, 360), 0])], np.zeros(2)
        for name in names:
            yaw = poses[-1][3] + 8 * ((name == "mouse_x_-60") - 1 * (name == "mouse_x_+60"))
            move = 0.3 * move + 0.09 * keys[name] * np.array([np.cos(np.radians(yaw)), np.sin(np.radians(yaw))])
            poses.append(np.array([*(poses[-1][:2] + move), 0, yaw, 0]))
        frames, depths = seen(poses)
        episodes.append(Episode(str(number), to_uint8(frames).numpy(), np.stack([CSGO.vector([n]) for n in names])))
    scene = Scene(CSGO.size, room.SIZE, 64)
    fit_scene(scene, store_of(tmp_path / "store", episodes), range(10), CSGO, 100, device=torch.device(device))
    learned = scene.read(frames).inverse_depth
    assert np.corrcoef(learned.log().flatten(), depths.log().flatten())[0, 1] > 0.6
    assert scene.momentum.tolist() == pytest.approx([0.3, 0], abs=0.1)  # it began at 0.5


def test_a_stored_model_still_draws_the_same_frames():
    stored = np.load(FIXTURE / "rollout.npz")
    full = torch.from_numpy(stored["full"])
    drawn = enlarged_rollout(stabletrain.load(FIXTURE), shrink(full, room.SIZE), full, stored["actions"])
    assert (drawn.int() - torch.from_numpy(stored["drawn"])).abs().float().mean() < 0.2
