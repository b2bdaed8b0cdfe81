"""WorldMem's and MIND's layouts, written here as their authors' code writes and reads them."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import SIZE, scores, write_mp4

import stabletrain
from stabletrain.config.actions import ActionSpace
from stabletrain.config.data import DataSettings
from stabletrain.config.model import Architecture
from stabletrain.data.dataset import find_data, open_dataset
from stabletrain.loading import save_model
from stabletrain.models.diamond.checkpoint import new_model
from stabletrain.utils.errors import UserError
from stabletrain.utils.pixels import UNFITTED

MIND = ActionSpace.named("mind")


def write_video(path, levels, size=(18, 32)):
    write_mp4(Path(path), np.broadcast_to(np.reshape(levels, (-1, 1, 1, 1)), (len(levels), 3, *size)))


def opened(path, space, **settings):
    settings = DataSettings(path=str(Path(path).absolute()), **settings)
    return open_dataset(find_data(settings, SIZE), settings, SIZE, ActionSpace.named(space))


def write_worldmem(stem, level=0, first_pose=0):
    """After 100 frames to settle, it faces Minecraft's +z, walks, turns right, looks up and places a block."""
    actions, poses = np.tile([0, 0, 0, 12, 12, 0, 0, 0], (105, 1)), np.tile([7.0, 64, 2, 0, 0], (105, 1))
    actions[101, 0], actions[102, 4], actions[103, 3], actions[104, 5:] = 1, 13, 11, (6, 0, 1)
    poses[101:, 2], poses[102:, 4], poses[103:, 3] = 3, 15, -15
    write_video(f"{stem}.mp4", [0] * 100 + [level + 30 * t for t in range(1, 6)])
    np.savez_compressed(f"{stem}.npz", actions=actions.astype(np.int32), poses=poses[first_pose:])


@pytest.mark.parametrize(("first_pose", "space", "step"), [(0, "worldmem", 1), (1, "vpt", 3)])
def test_worldmems_actions_lead_into_their_frames(cli, first_pose, space, step):
    for number, split in enumerate(("test", "training", "validation")):
        write_worldmem(f"data/{split}/plains/000000", 20 * number, first_pose)
    dataset, names = opened("data", space, actions=space), ActionSpace.named(space).names
    store, splits = dataset.store, dataset.splits
    assert (splits.train, splits.validation, splits.test) == ([1], [2], [0])
    assert store.frames(0).mean(axis=(1, 2, 3)) == pytest.approx([30, 60, 90, 120, 150], abs=3)
    taken = [{names[i]: row[i] for i in np.flatnonzero(row)} for row in store.actions(0)]
    assert taken == [{"forward": 1}, {"camera_yaw": step}, {"camera_pitch": -step}, {"use": 1, "hotbar_2": 1}]
    start, walked, turned, tilted, _ = store.poses(0)
    heading = np.radians(start[3])
    assert (walked - start)[:3] == pytest.approx([np.cos(heading), np.sin(heading), 0], abs=1e-6)
    assert (turned[3] - walked[3]) % 360 == 345
    assert tilted[4] == -15


@pytest.mark.parametrize(
    ("cause", "change"),
    [
        ("does not have the 104 frames", lambda a, p: {"actions": a[1:], "poses": p[1:]}),
        ("WorldMem's are (T,8) and (T,5)", lambda a, p: {"actions": a, "poses": p[:, :3]}),
        ("none of MineDojo's", lambda a, p: {"actions": a - 1, "poses": p}),
        ("Nor is it WorldMem's", lambda a, p: {"observations": a}),
    ],
)
def test_a_wrong_npz_is_refused(cli, cause, change):
    write_worldmem("data/0")
    np.savez("data/0.npz", **change(*np.load("data/0.npz").values()))
    assert cause in cli("inspect", "data", status=2).err


def write_mind(clip, length=8, mark=4, level=0, lag=0, eye="actor", size=(18, 32)):
    """It faces Unreal's +y. Then it walks, looks left twice, looks up, and rests. Row t + `lag` has step t's keys."""
    steps = [{}] * lag + [{"ws": 1}, {"lr": 1}, {"lr": 1}, {"ud": 1}] + [{}] * length
    rows = [
        {"time": t, **dict.fromkeys(("ws", "ad", "ud", "lr"), 0), **steps[t]}
        | dict.fromkeys(("actor_pos", "actor_rpy"), dict.fromkeys("xyz", 0))
        | {f"{eye}_pos": {"x": 0, "y": 5 * (t > 0), "z": 170}}
        | {f"{eye}_rpy": {"x": 0, "y": 2 * (t > 3), "z": 90 - (t > 1) - (t > 2)}}
        for t in range(length)
    ]
    write_video(f"{clip}/video.mp4", level + 12 * np.arange(length), size)
    Path(clip, "action.json").write_text(json.dumps({"mark_time": mark, "total_time": length, "data": rows}))


@pytest.mark.parametrize(("lag", "eye"), [(0, "actor"), (1, "camera")])
def test_minds_keys_go_with_its_poses(cli, lag, eye):
    write_mind("clip", lag=lag, eye=eye)
    store = opened("clip", "mind").store
    assert [*map(MIND.label, store.actions(0)[:5])] == [["forward"], ["look_left"], ["look_left"], ["look_up"], []]
    assert store.poses(0)[[0, 4]] == pytest.approx(np.array([[0, 0, 1.7, -90, 0, 0], [0, -0.05, 1.7, -88, -2, 0]]))


def test_minds_memory_test_is_the_test_and_nothing_else_is(cli):
    clips = ["test/action_space_test/a", "test/mem_test/b", "train/c", "train/d"]
    for number, clip in enumerate(clips):
        write_mind(f"1st_data/{clip}", level=30 * number)
    dataset = opened("1st_data", "mind")
    parts = dataset.splits.test, dataset.splits.train, dataset.splits.validation
    assert [[dataset.store.index[e]["name"] for e in part] for part in parts] == [[clip] for clip in clips[1:]]
    assert opened("1st_data/test/action_space_test", "mind").splits.test == [0]


def test_large_frames_are_not_read_whole_without_a_model(cli):
    write_mind("clip", size=(360, 640))
    assert find_data(DataSettings(path="clip"), UNFITTED).first().frames.shape == (8, 3, 180, 320)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"ws": 1', '"ws": 3', "0, 1 or 2"),
        ('"time": 2', '"time": 3', "do not count from time 0"),
        ('"mark_time": 4', '"mark_time": 40', "mark_time is 40"),
        ('"data"', '"frames"', "no log of MIND's"),
    ],
)
def test_a_wrong_log_is_refused(cli, old, new, cause):
    write_mind("clip")
    (log := Path("clip/action.json")).write_text(log.read_text().replace(old, new))
    assert cause in cli("inspect", "clip", status=2).err


CLIPS = {"a": (9, 3), "b": (14, 5), "c": (11, 7)}  # frames, and the mark


@pytest.fixture
def benchmark(cli):
    for number, (name, (length, mark)) in enumerate(CLIPS.items()):
        write_mind(f"mind/1st_data/test/mem_test/{name}", length, mark, level=20 * number)
    return Path("mind").absolute()


class Frozen:
    """It shows the last real frame for ever, and notes how many frames and actions it was given."""

    frame_size, action_space = SIZE, MIND

    def __init__(self):
        self.given = []

    def rollout(self, frames, actions):
        self.given += [(frames.shape[1], actions.shape[1])] * len(frames)
        return frames[:, -1:].expand(-1, actions.shape[1] - frames.shape[1] + 1, -1, -1, -1)


def frozen_error(steps):
    return np.mean((12 * np.arange(1, steps + 1) / 127.5) ** 2)


def test_each_marked_past_is_given_and_each_whole_future_is_scored(benchmark):
    result = stabletrain.evaluate(model := Frozen(), benchmark, protocol="mind", distances=["mse"])
    assert sorted(model.given) == [(mark, length - 1) for length, mark in CLIPS.values()]
    expected = [frozen_error(length - mark) for length, mark in CLIPS.values()]
    assert result.values("replay_mse") == pytest.approx(expected, rel=0.06)


def test_limits_cut_the_past_and_the_future_and_say_so(benchmark):
    result = stabletrain.evaluate(model := Frozen(), benchmark, protocol="mind", distances=["mse"], context=4, length=5)
    assert sorted(model.given) == [(3, 7), (4, 7), (4, 8)]
    assert any("of 3 clips short" in note for note in result.record["notes"])


def test_clips_without_a_mark_are_not_passed_over(benchmark):
    write_mind(benchmark / "1st_data/test/mem_test/d", mark=0)
    with pytest.raises(UserError, match="mem_test/d has no mark_time"):
        stabletrain.evaluate(Frozen(), benchmark, protocol="mind", distances=["mse"])


@pytest.mark.plots
def test_the_command_scores_and_reports_the_benchmark(cli, world, benchmark):
    save_model(new_model(Architecture(cond_channels=16, channels=[8, 8]), MIND, 0), Path("model"))
    words = ["eval.protocol=mind", "eval.distances=mse", "model.frame_size=[12,16]"]
    said = cli("evaluate", "model", "data.path=mind", *words, "out=scored").out
    assert "3 test clips of 4 to 9 recorded steps" in " ".join(said.split())
    assert [loop["position"] for loop in scores("scored")["loops"]] == [2, 4, 6]
    refused = cli("evaluate", world / "model", f"data.path={world / 'store'}", *words, "out=other", status=2)
    assert "for clips with a marked past" in refused.err
    assert "Videos have no marked past" in cli("score", "mind", "eval.protocol=mind", status=2).err
