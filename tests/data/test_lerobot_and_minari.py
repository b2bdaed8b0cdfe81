"""Data sets that LeRobot and Minari wrote themselves. `tests/fixtures/README.md` says what is in them."""

import json
import shutil
import sys
import tarfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from pyarrow import array, parquet
from support import ROOT

from stabletrain.config.actions import ActionSpace
from stabletrain.config.data import DataSettings
from stabletrain.data.dataset import find_data, open_dataset, usual_actions
from stabletrain.utils.errors import UserError

SIZE, LENGTHS = (12, 16), (5, 7, 6)


@pytest.fixture(autouse=True)
def _datasets(cli):
    with tarfile.open(ROOT / "tests/fixtures/datasets.tar.xz") as tar:
        tar.extractall(filter="data")


def opened(path, **settings):
    settings = DataSettings(path=str(Path(path).absolute()), **settings)
    found = find_data(settings, SIZE)
    space = usual_actions(settings, found, found.first().actions)
    return open_dataset(found, settings, SIZE, space), space


def colours(episode):
    return np.array([[20 + 30 * t, 40 + 80 * episode, 200] for t in range(LENGTHS[episode])])


def edit(path, **changes):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | changes))


@pytest.mark.parametrize(
    ("path", "camera"),
    [("lerobot/v2", "front"), ("lerobot/v3", "front"), ("lerobot/v3-pictures", None), ("minari/arrow-box", "front")],
)
def test_each_continuous_action_leads_out_of_its_frame(path, camera):
    dataset, space = opened(path, camera=camera)
    for e, length in enumerate(LENGTHS):
        assert dataset.store.frames(e).mean(axis=(2, 3)) == pytest.approx(colours(e), abs=4)
        recorded = dataset.store.actions(e) * list(space.amounts.values())
        assert recorded == pytest.approx(np.array([[t - 3, 100 + 10 * e] for t in range(length - 1)]))
    assert space.amounts == ({"a0": 4, "a1": 200} if "minari" in path else {"pan": 3, "grip": 120})


@pytest.mark.parametrize("path", ["hdf5-jpeg", "hdf5-jpeg/data", "hdf5-old/data/main_data.hdf5", "arrow-grey"])
def test_minaris_ids_count_from_the_start_of_their_space(path):
    dataset, space = opened(f"minari/{path}")
    assert [space.names[action] for action in dataset.store.actions(2)] == ["-1", "0", "1", "2", "3"]
    assert space.size == 7
    expected = colours(2)[:, [0, 0, 0]] if "grey" in path else colours(2)
    assert dataset.store.frames(2).mean(axis=(2, 3)) == pytest.approx(expected, abs=2)


@pytest.mark.parametrize(("path", "camera"), [("hdf5-nested", "front"), ("parquet-nested", None)])
def test_minaris_nested_spaces(path, camera):
    dataset, space = opened(f"minari/{path}", camera=camera)
    assert (dataset.store.frames(2)[..., 0, 0] == colours(2)).all()
    fourth = dict(zip(space.names, dataset.store.actions(2)[3], strict=True))
    pressed = dict.fromkeys(["gear.0_1", "gear.1_2", "horn.a0", "horn.a1", "wheel.1.0_1"], 1)
    expected = dict.fromkeys(space.names, 0) | pressed | {"wheel.0.a0": 3 / space.amounts["wheel.0.a0"]}
    assert fourth == pytest.approx(expected)


@pytest.mark.parametrize(("path", "camera"), [("lerobot/v3", "observation.images.wrist"), ("minari/arrow-box", "rear")])
def test_one_of_several_cameras_must_be_chosen(cli, path, camera):
    assert camera in cli("inspect", path, status=2).err
    opened(path, camera="front")
    frames = opened(path, camera=camera)[0].store.frames(1)
    assert frames.mean(axis=(2, 3)) == pytest.approx(255 - colours(1), abs=4)


def test_the_users_file_gives_other_steps_and_names_for_numbers():
    Path("mine.yaml").write_text("kind: multi_hot\nnames: [pan, grip]\naxes: {pan: 1}\namounts: {grip: 50}")
    opened("lerobot/v3-pictures")
    for path, camera in (("lerobot/v3-pictures", None), ("minari/arrow-box", "front")):
        assert opened(path, camera=camera, actions="mine.yaml")[0].store.actions(0)[0].tolist() == [-3, 2]
    Path("mine.yaml").write_text("kind: multi_hot\nnames: [grip, pan]\namounts: {pan: 3, grip: 120}")
    with pytest.raises(UserError, match="written with the actions pan, grip"):
        opened("lerobot/v3-pictures", actions="mine.yaml")


def test_lerobots_own_split_and_names_by_motor():
    features = json.loads(Path("lerobot/v2/meta/info.json").read_text())["features"]
    features["action"]["names"] = {"motors": ["x", "y"]}
    edit("lerobot/v2/meta/info.json", features=features, splits={"train": "0:2", "test": "2:3"})
    dataset, space = opened("lerobot/v2", camera="front")
    assert (dataset.splits.train, dataset.splits.validation, dataset.splits.test) == ([0], [1], [2])
    assert space.names == ["x", "y"]


def test_a_model_trains_and_is_scored_on_lerobots_data(cli, recipe):
    Path("arm.yaml").write_text("kind: multi_hot\nnames: [pan, grip]\namounts: {pan: 3, grip: 120}")
    data = ["data.path=lerobot/v3", "data.camera=front", "data.actions=arm.yaml", "model.afresh=actions"]
    cli("train", recipe, *data, "train.steps=1", "eval.every=0", "out=run")
    scoring = ["eval.protocol=replay", "eval.replay.drift=0", "eval.length=2", "eval.context=3", "eval.episodes=2"]
    assert "Replay MSE" in cli("evaluate", "run", *scoring, "out=scored").out
    assert (
        json.loads(Path("run/model/config.json").read_text())["action_space"]["names"]
        == ActionSpace.named("arm.yaml").names
    )


TABLE = "lerobot/v2/data/chunk-000/episode_000001.parquet"
VIDEO = "lerobot/v2/videos/chunk-000/observation.images.front/episode_00000{}.mp4"


def skip_a_frame():
    table = parquet.read_table(TABLE)
    times = array([0, 0.1, 0.2, 0.4, 0.5, 0.6, 0.7])
    parquet.write_table(table.set_column(table.column_names.index("timestamp"), "timestamp", times), TABLE)


def overshoot():
    with h5py.File("minari/hdf5-jpeg/data/main_data.hdf5", "a") as file:
        file["episode_1/actions"][0] = 6


INFO = "lerobot/v2/meta/info.json"
FAULTS = {
    "has no frame at 0.500 s": ("lerobot/v2", lambda: shutil.copy(VIDEO.format(0), VIDEO.format(1))),
    "0.4 s follows 0.2 s": ("lerobot/v2", skip_a_frame),
    "has 0 rows of episode 1": ("lerobot/v2", lambda: shutil.copy(TABLE.replace("1.p", "2.p"), TABLE)),
    "000001.parquet is missing, truncated": ("lerobot/v2", lambda: Path(TABLE).write_bytes(b"PAR1")),
    "counts 4 episodes": ("lerobot/v2", lambda: edit(INFO, total_episodes=4)),
    "only v2 and v3": ("lerobot/v2", lambda: edit(INFO, codebase_version="v1.6")),
    "leads out of the data set": ("lerobot/v2", lambda: edit(INFO, data_path="../v3/{episode_index}")),
    "does not describe its data set": ("lerobot/v2", lambda: edit(INFO, features=[])),
    "holds no pictures": ("lerobot/v2", lambda: edit(INFO, features={})),
    "3 of LeRobot's data sets": ("lerobot", lambda: None),
    "holds 2 of its 3 episodes": ("minari/arrow-box", lambda: shutil.rmtree("minari/arrow-box/data/1")),
    "outside their space": ("minari/hdf5-jpeg", overshoot),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_wrong_data_set_is_refused_with_the_cause(cli, cause):
    path, damage = FAULTS[cause]
    damage()
    assert cause in cli("inspect", path, *["data.camera=front"] * ("jpeg" not in path), status=2).err


def test_a_missing_episode_can_be_skipped():
    Path(TABLE).unlink()
    store = opened("lerobot/v2", camera="front", skip_bad=True)[0].store
    assert [entry["name"] for entry in store.index] == ["episode_000000", "episode_000002"]


def test_without_pyarrow_the_extra_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "stabletrain[arrow]" in cli("inspect", "lerobot/v2", "data.camera=front", status=2).err
