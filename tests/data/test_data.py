"""Readers, the episode store and splits."""

import pickle
import re
import tarfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from support import (
    CSGO,
    SIZE,
    make_store,
    random_frames,
    scores,
    snapshot,
    store_of,
    write_diamond_episode,
    write_hdf5,
    write_mp4,
)

from stabletrain import UserError
from stabletrain.config.actions import ActionSpace
from stabletrain.config.data import DataSettings
from stabletrain.data.dataset import find_data, open_dataset
from stabletrain.data.formats import csgo_hdf5
from stabletrain.data.splits import split
from stabletrain.data.store import Episode, EpisodeStore, Source, write_store

STEPS = np.eye(51, dtype=np.float32)[:12]


def read(path, size=SIZE, space=CSGO, **settings):
    settings = DataSettings(path=str(path), **settings)
    return open_dataset(find_data(settings, size), settings, size, space)


def coloured(number):
    """Red counts frames and green names the file, at five times the model's size."""
    colours = np.array([[10 * t, number, 200] for t in range(12)], dtype=np.uint8)
    return colours[:, :, None, None] * np.ones((SIZE[0] * 5, SIZE[1] * 5), np.uint8)


def recordings(folder, numbers=(1, 2, 3, 5, 10, 19)):
    for number in numbers:
        write_hdf5(folder / f"hdf5_dm_july2021_{number}.hdf5", coloured(number), STEPS)
    return folder


def names(dataset, part):
    return [dataset.store.index[episode]["name"][17:-5] for episode in getattr(dataset.splits, part)]


def test_hdf5_is_rgb_in_numeric_order_and_follows_upstreams_split(tmp_path):
    before = snapshot(recordings(tmp_path))
    dataset = read(tmp_path)
    assert (dataset.store.frames(4) == coloured(10)[..., : SIZE[0], : SIZE[1]]).all()
    assert (dataset.store.actions(4) == STEPS[:11]).all()
    assert (dataset.full_frame(4, 11) == coloured(10)[11]).all()
    assert [names(dataset, part) for part in ("train", "validation", "test")] == [["1", "2", "10"], ["5"], ["3", "19"]]
    assert snapshot(tmp_path) == before


def test_tars_give_the_same_store_even_when_unpacked_beside_themselves(tmp_path):
    loose = recordings(tmp_path / "loose")
    (tmp_path / "packed").mkdir()
    with tarfile.open(tmp_path / "packed/1_to_200.tar", "w") as tar:
        for path in sorted(loose.iterdir(), reverse=True):
            tar.add(path, f"../outside/{path.name}")
    assert read(tmp_path / "packed").fingerprint == read(loose).fingerprint == read(tmp_path).fingerprint
    assert (read(tmp_path / "packed").full_frame(0, 3) == coloured(1)[3]).all()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["loose", "packed"]


def test_conversion_goes_on_from_a_damaged_file_once_it_is_mended(tmp_path, monkeypatch):
    expected = read(recordings(tmp_path / "clean")).fingerprint
    damaged = recordings(tmp_path / "data") / "hdf5_dm_july2021_10.hdf5"
    damaged.write_bytes(damaged.read_bytes()[:5000])
    with pytest.raises(UserError, match=r"_10\.hdf5 is missing, truncated"):
        read(tmp_path / "data")
    recordings(tmp_path / "data", [10])
    reads, original = [], csgo_hdf5._read
    monkeypatch.setattr(csgo_hdf5, "_read", lambda where, size: reads.append(where["hdf5"]) or original(where, size))
    assert read(tmp_path / "data").fingerprint == expected
    assert [path.rpartition("_")[2] for path in reads] == ["1.hdf5", "10.hdf5", "19.hdf5"]  # 1 checks the fit


def test_half_written_episodes_are_cut_off(tmp_path):
    episodes = [Episode(str(n), random_frames(3 + n, 3, 4, 4, seed=n), np.arange(2 + n)) for n in range(4)]
    readers = {episode.name: lambda episode=episode: episode for episode in episodes}
    with pytest.raises(ZeroDivisionError):
        write_store(tmp_path, Source("test", 0, readers | {"2": lambda: 1 / 0}), "")
    for name in ("frames.bin", "episodes.jsonl"):
        with (tmp_path / name).open("ab") as file:
            file.write(b'{"torn')
    with pytest.raises(UserError, match="unfinished"):
        EpisodeStore(tmp_path)
    write_store(tmp_path, Source("test", 0, readers), "")
    store = EpisodeStore(tmp_path)
    for n, episode in enumerate(episodes):
        assert (store.frames(n) == episode.frames).all()
        assert (store.actions(n) == episode.actions).all()


def test_memory_does_not_grow_with_the_data(tmp_path):
    def episode():
        return Episode("e", random_frames(100, 3, 30, 56), np.zeros(99, int))  # 0.5 MB

    tracemalloc.start()
    write_store(tmp_path, Source("test", 0, dict.fromkeys(map(str, range(60)), episode)), "")
    store = EpisodeStore(tmp_path)
    assert store.frames(59).shape == (100, 3, 30, 56)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6
    assert len(pickle.dumps(store)) < 1e5


def test_diamond_episodes_keep_their_split_and_drop_the_last_action(tmp_path):
    frames = random_frames(3, 5, 3, *SIZE)
    for own, place in zip(frames, ("train/000/00/2/2.pt", "train/000/10/0/10.pt", "test/000/00/0/0.pt"), strict=True):
        write_diamond_episode(tmp_path / "dataset" / place, own, np.arange(5))
    dataset = read(tmp_path, space=ActionSpace.named("atari/Pong"))
    assert [entry["name"] for entry in dataset.store.index] == ["train/2", "train/10", "test/0"]
    assert (dataset.store.frames(1) == frames[1]).all()
    assert dataset.store.actions(1).tolist() == [0, 1, 2, 3]
    assert (dataset.splits.train, dataset.splits.validation, dataset.splits.test) == ([0, 1], [2], [2])
    assert "share the only one" in dataset.notes[0]


def test_processed_csgo_episodes_find_their_full_size_frames(tmp_path):
    recordings(tmp_path / "full_res/1-200", [7])
    info = {"original_file_id": "1-200/hdf5_dm_july2021_7.hdf5"}
    write_diamond_episode(tmp_path / "low_res/test/000/00/0/0.pt", random_frames(12, 3, *SIZE), STEPS, info)
    assert (read(tmp_path).full_frame(0, 2) == coloured(7)[2]).all()


def test_real_pong_episodes(reference):
    dataset = read(reference / "vectors/diamond/atari-run", (64, 64), ActionSpace.named("atari/Pong"))
    assert dataset.store.lengths[dataset.splits.train].tolist() == [40, 25, 3]


def test_shrinking_agrees_with_the_spawn_folders_small_frames(reference):
    dataset = read(reference / "doom/spawn", (30, 56))
    assert len(dataset.splits.test) == 64
    assert not dataset.splits.train
    assert (dataset.store.frames(10) == np.load(reference / "doom/spawn/10/low_res.npy")).all()
    assert (dataset.store.actions(10) == np.load(reference / "doom/spawn/10/act.npy")[:3]).all()


def test_splits_never_share_an_episode(tmp_path):
    rng = np.random.default_rng(0)
    for count in (3, 4, 11, 40):
        splits = split(make_store(tmp_path / str(count), count), float(rng.uniform(0.01, 0.99)))
        assert sorted(splits.train + splits.validation + splits.test) == list(range(count))
        assert splits.train
        assert splits.validation
        assert splits.test


@pytest.mark.parametrize(
    "text",
    [
        "hdf5_dm_july2021_1.hdf5\nhdf5_dm_july2021_10.hdf5\n",
        '\ufeffMy split\r\n\r\n"HDF5_DM_JULY2021_1.HDF5";\r\n  1-200\\hdf5_dm_july2021_10 \r\n',
        "hdf5_dm_july2021_1.hdf5, hdf5_dm_july2021_10.hdf5\n# hdf5_dm_july2021_2.hdf5",
    ],
)
def test_another_test_split(tmp_path, text):
    (tmp_path / "split.txt").write_bytes(text.encode())
    dataset = read(recordings(tmp_path / "data"), test_split=str(tmp_path / "split.txt"))
    assert names(dataset, "test") + names(dataset, "validation") == ["1", "10"]


@pytest.mark.parametrize(
    ("episode", "cause"),
    [
        (Episode("b", random_frames(3, 3, 5, 5), STEPS[:2]), "those before it"),
        (Episode("b", random_frames(3, 3, 4, 4), STEPS[:3]), "3 frames and 3 actions"),
        (Episode("b", random_frames(3, 3, 4, 4), STEPS[:2] * np.nan), "not finite"),
    ],
)
def test_a_bad_episode_is_named(tmp_path, episode, cause):
    with pytest.raises(UserError, match=f"Episode b .*{cause}"):
        store_of(tmp_path / "store", [Episode("a", random_frames(3, 3, 4, 4), STEPS[:2]), episode])


def test_record_gives_true_poses_and_repeats_exactly(cli, tmp_path):
    for out in ("one", "two"):
        cli("record", f"out={out}", "episodes=2", "length=120")
    store = EpisodeStore(tmp_path / "one")
    assert store.fingerprint == EpisodeStore(tmp_path / "two").fingerprint
    assert sorted(path.name for path in tmp_path.iterdir()) == ["one", "two"]
    assert store.frames(0).shape == (120, 3, 30, 56)
    actions = np.concatenate([store.actions(0), store.actions(1)])
    moves = np.concatenate([np.diff(store.poses(e), axis=0) for e in (0, 1)])
    mouse = np.array([-1000, -500, -300, -200, -100, -60, -30, -20, -10, -4, -2, 0])
    turns = actions[:, 13:36] @ np.concatenate([mouse, -mouse[-2::-1]]) / 10
    assert (moves[:, 3] + 180) % 360 - 180 == pytest.approx(-turns, abs=0.02)  # negative mouse x turns left
    yaw = np.radians(np.concatenate([store.poses(e)[1:, 3] for e in (0, 1)]))
    ahead = moves[:, 0] * np.cos(yaw) + moves[:, 1] * np.sin(yaw)
    left = moves[:, 1] * np.cos(yaw) - moves[:, 0] * np.sin(yaw)
    for key, along in enumerate([ahead, left, -ahead, -left]):  # w, a, s, d
        assert along[actions[:, key] == 1].mean() > 1
    assert "other episodes" in cli("record", "out=one", "episodes=2", "seed=2", status=2).err


NAMES = ["day1/walk", "day2/walk", "day2/Café, late #2", "take_07", "test/0/3", "test/1/3", "train/12", "other"]


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    episodes = [Episode(name, random_frames(2, 3, *SIZE, seed=n), STEPS[:1]) for n, name in enumerate(NAMES)]
    return store_of(tmp_path_factory.mktemp("named") / "store", episodes).folder


@pytest.mark.parametrize(
    ("text", "held", "unmatched"),
    [
        ("day1/walk.mp4", [0], []),
        ("C:\\My Clips\\DAY1\\Walk.MP4\n./other/", [0, 7], []),
        ("walk", [0, 1], []),
        ("day2/cafe\u0301, late #2.mov", [2], []),
        ("- Take 7  # the dark one", [3], []),
        ("/data/dmlab/test/0/3.npz dataset/train/000/10/2/12.pt", [4, 6], []),
        ('["other", "take_07"]', [3, 7], []),
        ("day2/\ntest/*", [1, 2, 4, 5], []),
        ("3,day1/walk,test", [0], ["3", "test"]),
        ("other\nday3/walk\nwlak", [7], ["day3/walk", "wlak"]),
    ],
)
def test_a_list_matches_names_as_people_would_and_names_what_it_cannot(tmp_path, capsys, named, text, held, unmatched):
    (tmp_path / "split.txt").write_text(text, encoding="utf-8")
    dataset = read(named, test_split=str(tmp_path / "split.txt"))
    assert sorted(set(range(8)) - set(dataset.splits.train)) == held
    assert dataset.splits.unmatched == unmatched
    said = capsys.readouterr().out
    assert all(repr(entry) in said and repr(entry) in " ".join(dataset.notes) for entry in unmatched)


def test_the_advice_for_too_few_held_out_episodes_works(tmp_path):
    for numbers in ([1], [1, 2]):  # DIAMOND's split holds out neither
        folder = recordings(tmp_path / str(len(numbers)), numbers)
        with pytest.raises(UserError) as refusal:
            read(folder).held_out("test")
        advice = re.findall(r"data\.test_split=(all|0\.\d)", str(refusal.value))[0]
        assert len(read(folder, test_split=advice if advice == "all" else float(advice)).held_out("test")) == 1
    with pytest.raises(UserError, match=r"Add a second one, or .* eval\.every=0"):
        read(tmp_path / "1").held_out("validation")


def test_a_single_episode_is_scored_as_evaluate_advises(cli, world):
    make_store(Path("store"), 1)
    words = ["evaluate", world / "model", "data.path=store", "eval.episodes=2", "eval.length=2", "eval.distances=mse"]
    advice = re.search(r"data\.test_split=\w+", cli(*words, status=2).err)[0]
    cli(*words, advice, "out=scored")
    assert scores("scored")["scores"]["ws_mse"]["n"] == 2


def test_spawn_folders_serve_a_model_of_either_size(tmp_path):
    small, full = random_frames(4, 3, 30, 56), random_frames(4, 3, 150, 280)
    (tmp_path / "0").mkdir()
    for name, array in {"low_res": small, "full_res": full, "act": STEPS[:4]}.items():
        np.save(tmp_path / "0" / name, array)
    for frames in (small, full):
        assert np.array_equal(read(tmp_path, frames.shape[2:]).store.frames(0), frames)


@pytest.mark.parametrize(("size", "factor"), [((16, 12), None), ((7, 7), 5)])
def test_the_advised_frame_size_is_the_datas_over_the_upsamplers_factor(tmp_path, size, factor):
    settings = DataSettings(path=str(recordings(tmp_path, [1])))
    with pytest.raises(UserError, match=r"is 60×80.*model\.frame_size=\[12, 16\]"):
        open_dataset(find_data(settings, size), settings, size, CSGO, upsampling_factor=factor)


@pytest.mark.parametrize(
    ("command", "pointer"),
    [
        *(("inspect", name) for name in ("a.hdf5", "a.tar", "a.npz", "train/0.pt", "0/low_res.npy")),
        *(("import", name) for name in ("a.mp4", "a.csv", "b/0.png")),
        *(("store", name) for name in ("frames.bin", "episodes.jsonl")),
    ],
)
def test_a_git_lfs_pointer_is_called_one(cli, command, pointer):
    if command == "store":
        make_store(Path("data"), 1)
    elif command == "import":
        write_mp4(Path("data/a.mp4"), random_frames(2, 3, 16, 16))
        for name in {"a", pointer[0]}:
            Path(f"data/{name}.csv").write_text("action\nleft\n")
    (path := Path("data", pointer)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1500000000\n")
    np.save(path.with_name("act.npy"), STEPS)
    said = cli(*(["import", "data", "actions=dmlab"] if command == "import" else ["inspect", "data"]), status=2).err
    assert f"{pointer} is a Git LFS pointer" in said
    assert "git lfs pull" in said
    assert "damaged" not in said
