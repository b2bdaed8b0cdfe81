"""The revisit score, on a cylinder whose answers are known, and in mazes."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import ndimage
from support import LEFT, RIGHT, scores, store_of

import stabletrain
from stabletrain.config.recording import Recording
from stabletrain.data.recording.doom_recorder import record_to
from stabletrain.data.recording.mazes import ROCK, Maze
from stabletrain.data.recording.simulator import Simulator
from stabletrain.data.store import Episode, EpisodeStore
from stabletrain.evaluation.protocols.revisit import DOOM, revisited

HEIGHT, WIDTH, GIVEN, STEPS = 24, 48, 20, 16
YAWS = 6.0 * np.r_[np.arange(GIVEN), GIVEN - 2 - np.arange(STEPS)]  # left, and then back to that of frame 3
SETTINGS = {"protocol": "revisit", "context": GIVEN, "episodes": 3, "distances": ["mse"], "actions": "csgo"}


def views(number):
    """Of a painted cylinder, through a lens of 90°."""
    paint = ndimage.gaussian_filter(np.random.default_rng(number).normal(size=(3, 96, 360)), (0, 3, 3), mode="wrap")
    down, right = np.meshgrid(*((np.arange(n) + 0.5 - n / 2) / (WIDTH / 2) for n in (HEIGHT, WIDTH)), indexing="ij")
    rows = 48 + 57.3 * down / np.hypot(1, right)
    places = [np.stack([rows, np.degrees(np.arctan(right)) - yaw]) for yaw in YAWS]
    seen = [[ndimage.map_coordinates(plane, at, order=1, mode="grid-wrap") for plane in paint] for at in places]
    return (120 + 35 * np.array(seen) / paint.std()).clip(0, 255).astype(np.uint8)


def cylinders(folder, with_poses):
    actions = np.stack([LEFT if turn > 0 else RIGHT for turn in np.diff(YAWS)])
    poses = np.outer(YAWS, [0, 0, 0, 1, 0]) if with_poses else None
    return store_of(folder, [Episode(str(n), views(n), actions, poses, held_out=True) for n in range(6)]).folder


class Rewinder:
    """It shows the frames that it was given backwards, and the first of them once they run out."""

    context_length = 4

    def rollout(self, frames, actions):
        return frames[:, (frames.shape[1] - 2 - torch.arange(STEPS)).clamp(min=0)]


@pytest.mark.parametrize("with_poses", [True, False])
def test_the_last_frame_is_scored_with_and_without_the_past(tmp_path, with_poses):
    folder = cylinders(tmp_path / "store", with_poses)
    result = stabletrain.evaluate(Rewinder(), folder, **SETTINGS, revisit={"tracking_steps": 2})
    assert result.record["protocol"]["revisit"]["poses"] == ("recorded" if with_poses else "tracked")
    assert result.record["protocol"]["revisit"]["away"] == pytest.approx(0.75 * 90, rel=0.1)
    assert result.values("revisit_mse") == [0, 0, 0]
    assert result.references["Nearest real frame"].scores["revisit_mse"]["mean"] == 0
    videos = [views(int(name)) / 127.5 for name in result.episodes]
    unshifted = [((video[GIVEN - 4] - video[-1]) ** 2).mean() for video in videos]
    assert all(0.5 * most < own <= most for own, most in zip(result.values("gain_mse"), unshifted, strict=True))
    assert result.scores["gain_mse"]["mean"] == result.scores["context_only_mse"]["mean"]
    assert result.references["One colour"].scores["revisit_mse"]["mean"] == pytest.approx(
        np.mean([((v[-1] - v[:GIVEN].mean(axis=(0, 2, 3))[:, None, None]) ** 2).mean() for v in videos]), rel=0.01
    )
    assert not result.flags
    if with_poses:
        assert result.scores["turned_mse"]["clips"] == 3
        assert "walked_mse" not in result.scores


def test_the_gain_is_from_frames_beyond_the_models_own_context(tmp_path):
    model, folder = Rewinder(), cylinders(tmp_path / "store", True)
    model.context_length = GIVEN
    assert stabletrain.evaluate(model, folder, **SETTINGS).scores["gain_mse"]["mean"] == 0
    model.context_length = None
    assert "gain_mse" not in stabletrain.evaluate(model, folder, **SETTINGS).scores


@pytest.mark.parametrize("protocol", ["revisit", "replay"])
def test_a_model_that_moves_but_loses_to_a_still_picture_is_flagged(tmp_path, protocol):
    class Negative(Rewinder):
        def rollout(self, frames, actions):
            return 240 - super().rollout(frames, actions).clamp(max=240)

    own = {"protocol": protocol, "length": STEPS} | ({"replay": {"drift": 0}} if protocol == "replay" else {})
    result = stabletrain.evaluate(Negative(), cylinders(tmp_path / "store", True), **SETTINGS | own)
    assert [flag["name"] for flag in result.flags] == ["still_wins"]


@pytest.mark.parametrize(
    ("last", "newest_yaw", "expected"),
    [
        ([10, 0, 0, 365, 0], 90, (1, False)),
        ([0, 60, 0, -15, 0], 90, (0, True)),
        ([0, 97, 0, 0, 0], 90, None),  # too far
        ([0, 0, 0, -21, 0], 90, None),  # turned too much
        ([0, 0, 0, 0, 0], 79, None),  # the context still faces it
    ],
)
def test_which_clips_are_revisits(last, newest_yaw, expected):
    given = np.outer([0, 6, 60, 120, 110, 100, newest_yaw], [0, 0, 0, 1.0, 0])
    assert revisited(given, np.array(last, float), 4, DOOM) == expected


def test_play_that_never_looks_back_and_videos_are_refused(cli, world):
    words = ["eval.protocol=revisit", "eval.distances=mse", "out=o"]
    data = [
        f"data.path={cylinders(Path('store'), True)}",
        "eval.context=20",
        "eval.length=4",
        "model.frame_size=[24,48]",
    ]
    assert "No held-out play comes back" in cli("evaluate", world / "model", *words, *data, status=2).err
    assert "videos have none" in cli("score", "store", *words, status=2).err


@pytest.mark.parametrize("number", range(20))
def test_every_room_of_a_maze_can_be_reached_by_a_player_who_is_a_tile_wide(number):
    tiles = Maze(0, number).tiles
    wide = ndimage.binary_opening(tiles != ROCK, np.ones((2, 2)))
    assert ndimage.label(wide)[1] == 1
    assert set(tiles[wide]) >= set(range(9))
    assert not np.array_equal(tiles, Maze(1, number).tiles)


@pytest.mark.plots
def test_mazes_are_recorded_simulated_scored_and_compared(cli, world):
    record_to(Path("mazes"), Recording(mazes=True, episodes=6, length=120, hold_out=2, clearance=48))
    store = EpisodeStore(Path("mazes"))
    assert store.details["arena"]["creatures"] == 2
    with Simulator(store) as simulator:  # it raises unless the engine draws the recorded frame again
        assert simulator.branch(3, 50, store.actions(3)[:1]).poses[0] == pytest.approx(store.poses(3)[50])
    words = ["data.path=mazes", "data.test_split=all", "model.frame_size=[30,56]", "eval.protocol=revisit"]
    cli("evaluate", world / "model", *words, "eval.episodes=3", "eval.distances=mse", "out=one")
    record = scores("one")
    assert record["protocol"]["revisit"].items() >= {"away": 80, "alike": 20, "near": 96, "walk": 24}.items()
    for loop in record["loops"]:
        poses, at = store.poses(int(loop["episode"].rpartition("-")[2])), loop["position"]
        assert np.abs((poses[at - 3 : at + 1, 3] - poses[at + 16, 3] + 180) % 360 - 180).min() > 75
    assert record["scores"]["gain_mse"]["mean"] == pytest.approx(0, abs=1e-6)  # it has no memory
    Path("two").mkdir()
    Path("two/scores.json").write_text(json.dumps(record))
    assert "Gain from the past, MSE" in cli("compare", "one", "two", "out=table").out
