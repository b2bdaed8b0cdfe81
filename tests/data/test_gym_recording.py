"""`record env=…`, and the action space that `inspect` proposes for what it recorded."""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from room import view
from support import ROOT, snapshot

from stabletrain import ActionSpace, EpisodeStore
from stabletrain.config.data import DataSettings
from stabletrain.data.dataset import open_dataset

ROOM = ["record", "env=games:Room-v0", "out=store"]
BRIEF = [*ROOM, "episodes=2", "length=12", "policy=games:Counting"]


def test_frames_actions_rewards_ends_and_poses_belong_together(cli):
    cli(*BRIEF, "env_arguments.lives=2", "poses=[place,angles]", "check_poses=false")
    store = EpisodeStore("store")
    assert ActionSpace.named("store/actions.yaml").names == ["ahead", "clockwise", "wait", "anticlockwise"]
    assert store.actions(1).argmax(axis=1).tolist() == [1, 2, 3, 0, 1, 2, 3, 0]
    assert store.rewards(1).tolist() == [0, 0, 0, 1, 0, 0, 0, 1]
    assert store.end(1) == "terminated"
    assert np.diff(store.poses(1)[:4, 3]) == pytest.approx([-10, 0, 10], abs=1e-3)
    seen = np.stack([127.5 * (view(pose)[0].numpy() + 1) for pose in store.poses(1)])
    assert np.abs(store.frames(1) - seen).max() < 0.6


def test_an_episode_that_is_cut_off_has_no_end_and_a_shift_keeps_rewards_with_their_frames(cli):
    cli(*BRIEF, "names=[w,d,rest,a]")
    store, space = EpisodeStore("store"), ActionSpace.named("store/actions.yaml")
    assert space.names == ["w", "d", "rest", "a"]
    assert store.end(0) is None
    for shift, kept in ((1, slice(0, -1)), (-1, slice(1, None))):
        mended = open_dataset(store, DataSettings(action_shift=shift), store.frame_size, space).store
        assert np.array_equal(mended.rewards(0), store.rewards(0)[kept])


def test_a_key_chooses_the_picture_and_two_pictures_need_one(cli):
    two = [*BRIEF, "env_arguments.cameras=[eye,map]"]
    assert "eye, map. Choose one" in cli(*two, status=2).err
    cli(*two, "observation=map")
    cli(*BRIEF, "out=plain")
    assert np.array_equal(EpisodeStore("store").frames(0), EpisodeStore("plain").frames(0)[:, :, ::-1])


def test_a_policy_sees_the_observation(cli):
    cli(*BRIEF, "policy=games:towards_light")
    store = EpisodeStore("store")
    left, right = (half.mean((1, 2, 3)) for half in np.split(store.frames(0)[:-1], 2, axis=3))
    assert np.array_equal(store.actions(0).argmax(axis=1), np.where(left > right, 3, 1))


def test_an_edited_policy_does_not_pass_for_the_recorded_one(cli, monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("my_player.py").write_text("def act(observation, env):\n    return 1\n")
    cli(*BRIEF, "policy=my_player.py:act")
    before = snapshot("store")
    cli(*BRIEF, "policy=my_player.py:act")
    Path("my_player.py").write_text("def act(observation, env):\n    return 3\n")
    assert "nothing was overwritten" in cli(*BRIEF, "policy=my_player.py:act", status=2).err
    assert snapshot("store") == before


def test_two_processes_record_what_one_does(cli):
    cli(*BRIEF, "episodes=5", "poses=games:camera", "check_poses=false")
    cli(*BRIEF, "episodes=5", "poses=games:camera", "check_poses=false", "processes=2", "out=two")
    assert EpisodeStore("two").fingerprint == EpisodeStore("store").fingerprint


def test_poses_in_another_convention_are_refused_until_that_is_named(cli):
    command = [*BRIEF, "length=40", "poses=[place,radians]"]
    assert "pose_angles=radians" in cli(*command, status=2).err
    cli(*command, "pose_angles=radians")
    assert np.diff(EpisodeStore("store").poses(0)[:2, 3]) == pytest.approx(-10, abs=1e-3)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("policy=games:absent", "is not found"),
        ("policy=games:off_the_scale", "gave 4, which is not in Discrete(4)"),
        ("poses=where", "info has no where; it holds place, angles"),
        ("poses=place", "Give x, y, z, yaw"),
        ("names=[a,b]", "names: got 2"),
        ("names=[a,a,b,c]", "twice"),
        ("observation=eye", "no uint8 picture"),
    ],
)
def test_a_wrong_setting_names_its_cause(cli, setting, cause):
    assert cause in cli(*BRIEF, setting, status=2).err


def test_doom_takes_no_policy_and_a_recipe_names_no_code(cli):
    assert "has no use for it" in cli("record", "policy=games:Counting", status=2).err
    Path("mine.yaml").write_text("extends: quickstart\ndata.record.policy: games:Counting")
    assert "is not a setting" in cli("train", "mine.yaml", "--dry-run", status=2).err


@pytest.fixture
def proposed(cli, monkeypatch):
    """Unless the player is to come back, it needs no trial."""
    return partial(_proposed, cli, monkeypatch)


def _proposed(cli, monkeypatch, *settings, trial_steps=1):
    monkeypatch.setattr("stabletrain.data.recording.gym_recorder.TRIAL_STEPS", trial_steps)
    cli(*ROOM, "episodes=3", "length=80", *settings)
    said, file = cli("inspect", "store", "out=seen").out, Path("seen/actions.yaml")
    return said, ActionSpace.named(str(file)) if file.exists() else None


def longest_retracing(store):
    """The most turns in a row that the next steps undo, in reverse order."""
    turns = "".join("wr.l"[action] for e in range(len(store)) for action in store.actions(e).argmax(axis=1))
    mirror = str.maketrans("lr", "rl")
    return max(
        n
        for t in range(len(turns))
        for n in range(min(t, 24) + 1)
        if set(out := turns[t - n : t]) <= {"l", "r"} and turns[t : t + n] == out[::-1].translate(mirror)
    )


def test_the_default_player_comes_back_and_its_turns_are_found(proposed):
    said, space = proposed(trial_steps=50)
    assert (space.opposites, space.idle) == ([["anticlockwise", "clockwise"]], ["wait"])
    assert space.loop == space.leftwards == ["anticlockwise"]
    assert "anticlockwise moves the picture right" in said
    assert "# Opposites: anticlockwise moves the picture right" in Path("seen/actions.yaml").read_text()
    assert longest_retracing(EpisodeStore("store")) > 8  # longer than any one action is held


def test_turns_of_two_sizes_are_not_called_opposites(cli, proposed):
    said, space = proposed("env_arguments.turns=[10,-8]")
    assert space is None
    assert "No action space is proposed" in said
    assert "these actions have none" in cli("train", "new-game", "data.path=store", status=2).err


def test_a_continuous_turn_becomes_an_axis(proposed):
    space = proposed("env=games:Joystick-v0")[1]
    assert (space.axes, space.amounts, space.loop) == ({"a1": 1}, {"a0": 1}, ["-a1"])


def test_a_lever_has_opposites_and_a_middle(proposed):
    space = proposed("env=games:Levers-v0")[1]
    assert (space.opposites, space.idle, space.loop) == ([["1_0", "1_2"]], ["0_0", "1_1"], ["1_0"])


def test_a_store_of_format_3_opens_and_its_rewards_are_checked(tmp_path):
    folder = Path(shutil.copytree(ROOT / "tests/fixtures/format3/store", tmp_path / "store"))
    assert json.loads((folder / "store.json").read_text())["format"] == 3
    assert EpisodeStore(folder).rewards(1).tolist() == [0, 0, 0, 1]
    assert EpisodeStore(folder).end(1) == "terminated"
    (folder / "rewards.bin").write_bytes(bytes(32))
    with pytest.raises(ValueError, match="checksum"):
        EpisodeStore(folder).rewards(1)


def test_a_store_of_format_1_has_no_rewards():
    assert EpisodeStore(ROOT / "tests/fixtures/format1/store").rewards(0) is None
