"""Stray and missing files in a dataset neither vanish nor change its split."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import random_frames, sliding_episode, store_of, write_mp4, write_teco

from stabletrain.config.actions import ActionSpace
from stabletrain.config.data import DataSettings
from stabletrain.data.dataset import find_data, open_dataset
from stabletrain.data.formats.mind import Log
from stabletrain.data.splits import split


def test_a_stray_file_leaves_the_official_split(tmp_path):
    write_teco(tmp_path / "data")
    np.savez(tmp_path / "data/stats.npz", mean=0)
    settings = DataSettings(path=str(tmp_path / "data"), skip_bad=True)
    dataset = open_dataset(find_data(settings, (8, 8)), settings, (8, 8), ActionSpace.named("dmlab"))
    assert {dataset.store.index[e]["name"].partition("/")[0] for e in dataset.splits.train} == {"train"}


def test_a_video_or_a_folder_of_pictures_without_its_actions_is_named(cli):
    write_teco(Path("teco"))
    write_mp4(Path("teco/train/0/lone.mp4"), random_frames(4, 3, 8, 8))
    assert "lone.npz" in cli("inspect", "teco", status=2).err
    for name in ("whole", "lone"):
        Path("nwm", name).mkdir(parents=True)
        for number, frame in enumerate(random_frames(3, 8, 8, 3)):
            Image.fromarray(frame).save(f"nwm/{name}/{number}.jpg")
    Path("nwm/whole/traj_data.pkl").write_bytes(pickle.dumps({"position": np.zeros((3, 2)), "yaw": np.zeros(3)}))
    assert "lone has pictures and no traj_data.pkl" in cli("inspect", "nwm", status=2).err


@pytest.mark.parametrize("held", ["test", "validation"])
def test_validation_and_test_differ_where_the_data_has_only_one_of_them(tmp_path, held):
    episodes = [sliding_episode(number) for number in range(8)]
    for number, episode in enumerate(episodes):
        episode.split, episode.held_out = (held, True) if number >= 4 else ("train", False)
    found = split(store_of(tmp_path / "store", episodes), None)
    wanted = ([0, 2, 3], [1], [4, 5, 6, 7]) if held == "test" else ([0, 1, 2, 3], [5, 7], [4, 6])
    assert (found.train, found.validation, found.test) == wanted


@pytest.mark.parametrize("lag", [0, 1])
def test_minds_keys_are_aligned_in_a_clip_that_only_walks(lag):
    codes, poses = np.zeros((10, 4)), np.zeros((10, 6))
    codes[2 + lag : 5 + lag, 0], poses[3:, 0] = 1, np.cumsum([1, 1, 1, 0.5, 0.2, 0, 0])
    assert np.flatnonzero(Log(codes, poses, None).actions()[:, 0]).tolist() == [2, 3, 4]


def test_a_runs_mending_is_not_assumed_for_other_data(cli, finished, world):
    finished("run", "data.action_shift=1", "train.steps=1", "eval.every=0")
    other = [
        "evaluate",
        "run",
        f"data.path={store_of(Path('other'), map(sliding_episode, range(30, 34))).folder}",
        "out=o",
    ]
    assert "Give data.action_shift for this data too" in cli(*other, status=2).err
    cli(*other, "data.action_shift=0")
    assert "mended" not in str(json.loads(Path("o/scores.json").read_text())["notes"])
