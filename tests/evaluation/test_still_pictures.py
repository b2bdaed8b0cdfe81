"""A picture that stands still is flagged in any game, and true videos of a fixed camera are not."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import ndimage
from support import LEFT, RIGHT, scores, store_of

import stabletrain
from stabletrain.data.recording.simulator import Simulator
from stabletrain.data.store import Episode, EpisodeStore
from stabletrain.evaluation.measures.checks import not_made

N, LOOPS, PONG = 5, 4, "atari/Pong"
UP, DOWN = 3, 2  # Pong's LEFT and RIGHT


def pong(seed, actions, ground=(0, 0, 0)):
    """(T,3,32,40): the player's paddle follows the actions, and a ball and the other paddle go their own way."""
    rng = np.random.default_rng(seed)
    paddle, ball, speed = rng.integers(12, 18), rng.integers(8, 24, size=2), rng.choice([-2, -1, 1, 2], size=2)
    frames = np.empty((len(actions) + 1, 3, 32, 40), np.uint8)
    frames[:] = np.reshape(ground, (3, 1, 1))
    for frame, action in zip(frames, [*actions, 0], strict=True):
        frame[:, paddle : paddle + 6, 36:38] = frame[:, ball[0] - 2 : ball[0] + 4, 2:4] = 180
        frame[:, ball[0] : ball[0] + 2, ball[1] : ball[1] + 2] = 236
        paddle = np.clip(paddle + 2 * (int(action == DOWN) - int(action == UP)), 0, 26)
        speed = np.where((ball + speed < 4) | (ball + speed > [27, 33]), -speed, speed)
        ball = ball + speed
    return frames


@pytest.fixture(scope="module")
def court(tmp_path_factory):
    plays = [np.random.default_rng(n).choice([UP, DOWN, 0], size=10).repeat(4) for n in range(6)]
    episodes = [Episode(str(n), pong(n, actions), actions, held_out=n > 1) for n, actions in enumerate(plays)]
    return store_of(tmp_path_factory.mktemp("pong") / "store", episodes).folder


@pytest.fixture(scope="module")
def turns(doom):
    with Simulator(EpisodeStore(doom)) as simulator:
        actions = np.stack([LEFT] * N + [RIGHT] * N)
        return np.stack([simulator.branch(episode, 0, actions).frames for episode in range(LOOPS)])


def rallies(ground=(0, 0, 0)):
    return np.stack([pong(seed, [UP] * N + [DOWN] * N, ground) for seed in range(LOOPS)])


def saved(folder, videos):
    shutil.rmtree(folder, ignore_errors=True)
    Path(folder).mkdir()
    for number, video in enumerate(videos):
        np.save(Path(folder, f"{number}.npy"), video)
    return folder


def drawn(true, frames):
    """The real first frames, and then the others of `frames`."""
    return np.concatenate([true[:, :1], np.round(frames[:, 1:]).clip(0, 255).astype(np.uint8)], axis=1)


def still(true, kind):
    rng, first = np.random.default_rng(0), np.repeat(true[:, :1], true.shape[1], axis=1).astype(float)
    grain, flash = rng.normal(size=first[:, :, :1].shape), rng.uniform(-1, 1, size=(*first.shape[:2], 1, 1, 1))
    kinds = {
        "one grey level": first + rng.integers(-1, 2, size=first.shape),
        "heavy grain": first + 12 * grain,
        "coarse grain": first + ndimage.gaussian_filter(20 * grain, (0, 0, 0, 1, 1)),
        "fixed grain": first + 10 * grain[:, :1],
        "flicker": first * (1 + 0.2 * flash) + 10 * flash + grain,
        "sparkles": np.where(grain > 2.3, 255, first),
        "soft, with noise": ndimage.gaussian_filter(first, (0, 0, 0, 0.6, 0.6)) + 2 * grain,
        "trembling": np.stack([np.roll(first[:, t], rng.integers(-1, 2, 2), (2, 3)) for t in range(2 * N + 1)], 1),
        "stops after a step": np.repeat(true[:, 1:2], true.shape[1], axis=1) + grain,
    }
    return drawn(true, kinds[kind])


def names(result):
    return {flag["name"] for flag in result.flags}


@pytest.mark.parametrize("given", [(), ("data",), ("truth",)])
def test_still_pong_is_flagged_and_true_pong_is_not(cli, court, given):
    true = rallies()
    words = [f"data.actions={PONG}", "eval.distances=mse", *([f"data.path={court}"] * ("data" in given))]
    words += ["--truth", saved("true", true)] * ("truth" in given)
    cli("score", saved("still", still(true, "one grey level")), *words, "out=a")
    cli("score", saved("true", true), *words, "out=b")
    assert "still" in {flag["name"] for flag in scores("a")["flags"]}
    assert scores("b")["flags"] == []
    assert "the direction and speed of motion" in not_made(scores("b")["checks"][str(N)])


@pytest.mark.parametrize(
    ("game", "kind"),
    [
        *(("pong", kind) for kind in ("heavy grain", "coarse grain", "fixed grain", "sparkles", "trembling")),
        *((game, kind) for game in ("pong", "doom") for kind in ("flicker", "soft, with noise", "stops after a step")),
    ],
)
def test_noise_is_no_motion(tmp_path, turns, game, kind):
    true, actions = (rallies((144, 72, 17)), PONG) if game == "pong" else (turns, "csgo")
    result = stabletrain.score(saved(tmp_path / "loops", still(true[:2], kind)), actions=actions, distances=["mse"])
    assert "still" in names(result)


def test_a_fixed_camera_may_have_grain_and_any_background(tmp_path):
    true, rng = rallies(), np.random.default_rng(0)
    walls = ndimage.gaussian_filter(rng.uniform(0, 160, size=true[:, :1].shape), (0, 0, 0, 1, 1))
    true = np.where(true > 0, true, walls).astype(np.uint8)
    grainy = drawn(true, true + 2 * rng.normal(size=true.shape))
    assert stabletrain.score(saved(tmp_path / "loops", grainy), actions=PONG, distances=["mse"]).flags == []


def test_a_dim_world_still_moves(tmp_path, turns):
    folder = saved(tmp_path / "loops", turns // 6)
    assert stabletrain.score(folder, truth=folder, distances=["mse"]).flags == []


def test_a_fixed_camera_that_ends_on_its_first_frame_teleports(tmp_path):
    true = rallies()
    folders = saved(tmp_path / "loops", true[:, [*range(2 * N), 0]]), saved(tmp_path / "true", true)
    assert names(stabletrain.score(folders[0], truth=folders[1], actions=PONG, distances=["mse"])) == {"teleport"}


def test_a_first_person_view_must_move_as_a_whole(tmp_path, turns):
    frozen = still(turns, "one grey level")
    for step in range(1, 2 * N + 1):
        frozen[:, step, :, 20:24, 3 * step : 3 * step + 3] = 255
    assert "still" in names(stabletrain.score(saved(tmp_path / "loops", frozen), distances=["mse"]))


class Frozen:
    def rollout(self, frames, actions):
        new = frames[:, -1:].expand(-1, actions.shape[1] - frames.shape[1] + 1, -1, -1, -1)
        return (new + 2 * torch.randn(new.shape)).round().clamp(0, 255).byte()


def test_a_still_model_is_flagged_in_loops(court):
    assert "still" in names(
        stabletrain.evaluate(Frozen(), court, actions=PONG, distances=["mse"], episodes=3, length=3)
    )


def test_a_fixed_cameras_replay_flags_a_still_model(court):
    settings = {"protocol": "replay", "length": 12, "context": 16, "episodes": 4, "dino": {"size": 14}}
    result = stabletrain.evaluate(Frozen(), court, actions=PONG, distances=["mse"], replay={"drift": 16}, **settings)
    assert result.scores.keys() == {"replay_mse", "psnr", "misalignment", "kid"}
    assert {flag["length"] for flag in result.flags if flag["name"] == "still"} == {12, 16}
    assert result.references.keys() == {"Last frame repeated", "Mean frame", "One colour"}
    assert "still" in names(result.references["Last frame repeated"])


@pytest.mark.plots
def test_a_fixed_cameras_true_replay_has_no_flag(cli, court):
    true = np.stack([EpisodeStore(court).frames(episode)[:24] for episode in range(4)])
    words = ["--truth", saved("true", true), "eval.protocol=replay", "eval.distances=mse", "out=o"]
    cli("score", saved("drawn", true[:, 11:]), *words)
    assert scores("o")["flags"] == []


@pytest.mark.parametrize(("sigma", "grain", "flags"), [(1.5, 3, {"blurred"}), (0, 3, set())])
def test_grain_does_not_hide_blur(tmp_path, turns, sigma, grain, flags):
    frames = ndimage.gaussian_filter(turns.astype(float), (0, 0, 0, sigma, sigma))
    loops = drawn(turns, frames + grain * np.random.default_rng(0).normal(size=frames[:, :, :1].shape))
    result = stabletrain.score(
        saved(tmp_path / "loops", loops), truth=saved(tmp_path / "true", turns), distances=["mse"]
    )
    assert names(result) == flags
    assert not_made(result.record["checks"][str(N)]) == []


def test_scores_from_before_the_check_of_change_did_not_make_it():
    unknown = {"mean": None}
    missing = not_made({"speed_out": unknown, "speed_back": unknown, "continuity": unknown, "teleport": unknown})
    assert "whether the picture moves at all" in missing
    assert not_made({"speed_early": {"mean": 1.0}, "continuity": {"mean": 1.0}, "teleport": unknown}) == []
