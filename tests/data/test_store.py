"""A finished store: importing into it again, damage, room on the disk, and data that is not converted whole."""

import errno
import gc
import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import (
    CSGO,
    ROOT,
    SIZE,
    random_frames,
    scores,
    sliding_episode,
    snapshot,
    store_of,
    tiny_model,
    write_diamond_episode,
    write_hdf5,
    write_mp4,
    write_teco,
)

from stabletrain import UserError
from stabletrain.config.actions import ActionSpace
from stabletrain.config.commands import ImportCommand
from stabletrain.config.data import DataSettings
from stabletrain.config.evaluation import EvalSettings
from stabletrain.data.dataset import find_data, open_dataset
from stabletrain.data.formats import csgo_hdf5, teco
from stabletrain.data.importing.folders import import_folder
from stabletrain.data.store import Episode, EpisodeStore, Source
from stabletrain.data.store.in_place import InPlaceStore
from stabletrain.data.store.source import checksum
from stabletrain.data.windows import Clips
from stabletrain.evaluation.evaluator import Evaluator
from stabletrain.evaluation.measures.distances import load_distances
from stabletrain.play.starts import Starts

IMPORT = ["import", "clips", "actions=dmlab", "out=store"]
DMLAB = ActionSpace.named("dmlab")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STABLETRAIN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def album(name, seed, length=3, poses=False):
    """Writes a clip of pictures, which lose nothing, and returns its frames and action ids."""
    shutil.rmtree(folder := Path("clips") / name, ignore_errors=True)
    folder.mkdir(parents=True)
    frames, ids = random_frames(length, 3, 4, 4, seed=seed), np.random.default_rng(seed).integers(3, size=length - 1)
    for t, frame in enumerate(frames):
        Image.fromarray(frame.transpose(1, 2, 0)).save(folder / f"{t}.png")
    np.save(folder / "actions.npy", ids)
    if poses:
        np.save(folder / "poses.npy", np.ones((length, 5)))
    for path in folder.iterdir():  # two versions may be written within one tick of the clock
        os.utime(path, (seed, seed))
    return frames.tolist(), ids.tolist()


def content(store):
    episodes = enumerate(store.index)
    return {entry["name"]: (store.frames(e).tolist(), store.actions(e).argmax(1).tolist()) for e, entry in episodes}


def opened(path, size=SIZE, space=CSGO, on_demand=False, **settings):
    settings = DataSettings(path=str(path), **settings)
    return open_dataset(find_data(settings, size), settings, size, space, on_demand=on_demand)


def scramble(path, place):
    stored = bytearray(path.read_bytes())
    stored[place] ^= 1
    path.write_bytes(stored)


def recordings(folder, count=12):
    for number in range(count):
        episode = sliding_episode(number)
        write_hdf5(folder / f"lap_{number}.hdf5", episode.frames, episode.actions[[*range(23), 0]])
    return folder


def counted(monkeypatch, module):
    """The list to which each reading of an episode by `module` adds its file."""
    reads, original = [], module._read
    monkeypatch.setattr(module, "_read", lambda where, *rest: reads.append(str(where)) or original(where, *rest))
    return reads


def test_a_failed_import_leaves_the_store_as_it_was(cli):
    album("b", 1)
    cli(*IMPORT)
    before = snapshot("store")
    write_mp4(Path("clips/a.mp4"), random_frames(3, 3, 16, 16))
    assert "a.mp4 has no actions" in cli(*IMPORT, status=2).err
    assert snapshot("store") == before
    Path("clips/a.mp4").unlink()
    Path("clips/b/actions.npy").unlink()
    album("c", 2)
    assert "holds b, which can no longer be read" in cli(*IMPORT, "skip_bad=true", status=2).err
    assert snapshot("store").items() >= before.items()


def test_a_training_keeps_its_frames_while_the_store_is_imported_again(cli):
    old = {"b": album("b", 1, poses=True)}
    cli(*IMPORT)
    training = EpisodeStore(Path("store"))
    for seed in (2, 3):
        new = {"a": album("a", seed), "b": album("b", 10 + seed)}
        cli(*IMPORT)
        assert content(EpisodeStore(Path("store"))) == new
    assert content(training) == content(pickle.loads(pickle.dumps(training))) == old  # as a new loader process does
    assert (training.poses(0) == 1).all()
    del training
    gc.collect()
    inode = Path("store/frames.bin").stat().st_ino
    cli(*IMPORT)
    assert Path("store/frames.bin").stat().st_ino == inode
    left = {path.name for path in Path("store").iterdir()} - {".lock"}
    assert left == {"store.json", "episodes.jsonl", "frames.bin", "actions.bin"}


def test_importing_again_follows_a_mended_action_space(cli):
    album("a", 1)
    Path("clips/a/actions.npy").unlink()
    Path("clips/a.csv").write_text("action\ngo\nfire\n")
    for declared, vectors in (
        ("names: [go, fire, still]", [[1, 0, 0], [0, 1, 0]]),
        ("names: [go, fire, still]\nidle: [still]\nexclusive: [[go, still]]", [[1, 0, 0], [0, 1, 1]]),
        ("names: [fire, go]", [[0, 1], [1, 0]]),
    ):
        Path("mine.yaml").write_text(f"kind: multi_hot\n{declared}")
        cli("import", "clips", "actions=mine.yaml", "out=store")
        assert EpisodeStore(Path("store")).actions(0).tolist() == vectors
    assert "other episodes" in cli("import", "clips", "actions=mine.yaml", "out=store", "stride=2", status=2).err


class Killed(BaseException):
    pass


@pytest.mark.parametrize("seed", range(4))
def test_a_finished_store_always_opens_whole(tmp_path, monkeypatch, seed):
    """Clips come, go and break at random. Before each write of an import, the store must be its old or its new self.

    Some imports are killed at one of those moments: the folder is put back as it was then, so no clean-up counts.
    """
    monkeypatch.chdir(tmp_path)
    rng, store, clips, readers = np.random.default_rng(seed), Path("store"), {"m": album("m", 0)}, []
    import_folder(Path("clips"), ImportCommand(actions="dmlab", out="store"))
    stored, state = dict(clips), {"watching": False, "kills": 0, "versions": 0}

    def watched(call):
        def checked(*arguments, **options):
            if state["watching"]:
                state["watching"] = False
                assert content(EpisodeStore(store)) in (stored, readable)
                state["left"] -= 1
                if state["left"] == 0:
                    shutil.copytree(store, "as it was")
                    raise Killed
                state["watching"] = True
            return call(*arguments, **options)

        return checked

    for name in ("rename", "replace", "truncate", "unlink", "rmdir"):
        monkeypatch.setattr(os, name, watched(getattr(os, name)))
    monkeypatch.setattr(os, "fsync", watched(lambda file: None))
    for turn in range(1, 31):
        name, change = str(rng.choice(list("amyz"))), rng.choice(["add", "remove", "break"], p=[0.8, 0.1, 0.1])
        if change == "add" or len(clips) < 2:
            name = next((n for n in sorted({*stored, *clips}) if not clips.get(n) and rng.random() < 0.7), name)
            clips[name] = album(name, turn, int(rng.integers(2, 5)))
        elif name in clips and change == "remove":
            shutil.rmtree(Path("clips") / name)
            del clips[name]
        elif name in clips:
            Path(f"clips/{name}/1.png").write_bytes(b"\x89PNG")
            clips[name] = None
        readable, skip_bad = {name: clip for name, clip in clips.items() if clip}, bool(rng.integers(2))
        may_succeed = stored.keys() <= readable.keys() and (skip_bad or readable == clips)
        state.update(watching=True, left=int(rng.integers(1, 70)))
        try:
            import_folder(Path("clips"), ImportCommand(actions="dmlab", out="store", skip_bad=skip_bad))
            expected = [readable] * may_succeed
        except UserError:
            expected = [stored] * (not may_succeed)
        except Killed:
            shutil.rmtree(store)
            Path("as it was").rename(store)
            expected, state["kills"] = [stored, readable], state["kills"] + 1
        state["watching"] = False
        now = content(reader := EpisodeStore(store))
        assert now in expected
        assert stored.keys() <= now.keys()
        state["versions"] += now != stored
        stored, readers = now, [*readers[-2:], (reader, now)]
        assert all(content(reader) == seen for reader, seen in readers)
    assert state["kills"] >= 3
    assert state["versions"] >= 3


@pytest.mark.parametrize("file", ["frames.bin", "actions.bin"])
def test_a_scrambled_store_is_not_scored(cli, world, file):
    shutil.copytree(world / "store", "store")
    scramble(Path("store") / file, -4)
    said = cli("evaluate", world / "model", "data.path=store", "eval.distances=mse", status=2).err
    assert "episode-19 in" in said
    assert "checksum" in said
    with pytest.raises(UserError, match="checksum"):
        EpisodeStore(Path("store")).frames(19)


def test_a_large_store_is_checked_once_and_again_when_it_changes(tmp_path, monkeypatch, cache):
    store_of(tmp_path / "store", [sliding_episode(number) for number in range(3)])
    sums = []
    monkeypatch.setattr("stabletrain.data.store.reading.SMALL", 0)
    monkeypatch.setattr("stabletrain.data.store.reading.checksum", lambda arrays: sums.append(1) or checksum(arrays))
    for _ in range(2):
        EpisodeStore(tmp_path / "store").check_all()
    assert len(sums) == 3
    scramble(tmp_path / "store/frames.bin", -1)
    os.utime(tmp_path / "store/frames.bin", (1, 1))
    with pytest.raises(UserError, match=r"episode-2 .*checksum"):
        opened(tmp_path / "store")


@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        ("episodes.jsonl", lambda text: text.replace(b'"b"', b"\0\xff"), "episodes.jsonl is damaged in line 2"),
        ("episodes.jsonl", lambda text: text.replace(b'"length"', b'"size"'), "episodes.jsonl is damaged in line 1"),
        ("episodes.jsonl", lambda text: b"", "episodes.jsonl is damaged"),
        ("frames.bin", lambda text: text[::-1], "checksum"),
        ("frames.bin", lambda text: b"", "does not match its index"),
        ("store.json", lambda text: text.replace(b"uint8", b"object"), "its arrays.frames.dtype"),
    ],
)
def test_damage_is_named_and_its_advice_mends_it(cli, file, damage, cause):
    clips = {"a": album("a", 1), "b": album("b", 2)}
    cli(*IMPORT)
    Path("store", file).write_bytes(damage(Path("store", file).read_bytes()))
    said = cli("inspect", "store", status=2).err
    assert cause in said
    out = "store" if "repeat the command" in said else "another"
    cli(*IMPORT[:-1], f"out={out}")
    assert content(EpisodeStore(Path(out))) == clips


def test_poses_that_are_not_finite_are_neither_written_nor_read(cli):
    episode = sliding_episode(0)
    episode.poses = np.zeros((24, 5))
    store_of(Path("store"), [episode])
    episode.poses[3] = np.nan
    with pytest.raises(UserError, match="poses that are not finite"):
        store_of(Path("other"), [episode])
    episode.poses.astype(np.float32).tofile("store/poses.bin")  # as an earlier release would have stored them
    Path("store/episodes.jsonl").write_text(json.dumps(episode.entry("0")) + "\n")
    assert "poses that are not finite" in cli("inspect", "store", status=2).err


def test_an_episodes_id_names_its_pictures_alone(tmp_path, cache):
    episodes = [sliding_episode(number) for number in range(3)]
    first = store_of(tmp_path / "first", episodes)
    ids = [first.episode_id(number) for number in range(3)]
    renamed = store_of(tmp_path / "other", [Episode("new", episodes[2].frames, episodes[0].actions)])
    del first.index[2]["id"]  # as in a store of an earlier release
    files = recordings(tmp_path / "files", 3)
    stores = [opened(files, on_demand=True, action_shift=-1).store, opened(files, mirror="mouse_x_*").store, first]
    assert len(set(ids)) == 3
    assert {renamed.episode_id(0), *(store.episode_id(2) for store in stores)} == {ids[2]}


def with_free_bytes(monkeypatch, free):
    usage = shutil.disk_usage(".")._replace(free=free)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)


def test_a_conversion_says_what_it_needs_and_refuses_what_will_not_fit(tmp_path, monkeypatch, capsys, cache):
    for number, length in enumerate((10, 490)):
        np.savez(tmp_path / f"{number}.npz", video=np.zeros((length, 8, 8, 3), np.uint8), actions=np.zeros(length, int))
    with_free_bytes(monkeypatch, 90_000)  # 500 frames of 192 bytes, and their actions of 8
    with pytest.raises(
        UserError, match=r"needs about 99\.\d kB in .*cache.*90\.0 kB.*STABLETRAIN_CACHE.*in_place=true"
    ):
        opened(tmp_path, (8, 8), DMLAB, in_place=False)
    assert opened(tmp_path, (8, 8), DMLAB).store.lengths.tolist() == [10, 490]
    assert not list(cache.rglob("frames.bin"))
    with_free_bytes(monkeypatch, 110_000)
    opened(tmp_path, (8, 8), DMLAB, in_place=False)
    assert "Converting episodes needs about 99." in capsys.readouterr().out


def test_an_import_that_is_too_large_is_refused_before_it_decodes(cli, monkeypatch):
    write_mp4(Path("clips/a.mp4"), np.zeros((100, 3, 16, 16)))
    np.save("clips/a.npy", np.zeros(100, int))
    assert "limit of 4,096" in cli(*IMPORT, "frame_size=[100000,100000]", status=2).err
    with_free_bytes(monkeypatch, 10**9)
    # 100 frames of 50 MB, and as much again while they are spooled
    assert "needs about 10.1 GB in store" in cli(*IMPORT, "frame_size=[4096,4096]", status=2).err
    cli(*IMPORT, "frame_size=[8,8]")


def test_a_full_disk_names_its_path_and_loses_nothing(cli, monkeypatch):
    def full(file):
        raise OSError(errno.ENOSPC, "No space left on device")

    clips = {"b": album("b", 1)}
    cli(*IMPORT)
    more = {"a": album("a", 2)}
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert "no room left in store: No space left" in cli(*IMPORT, status=1).err
    assert content(EpisodeStore(Path("store"))) == clips
    cli(*IMPORT)
    assert content(EpisodeStore(Path("store"))) == clips | more


def test_a_read_only_cache_serves_what_it_holds(tmp_path, monkeypatch, cache):
    """Permissions do not bind the root user, so the system calls refuse here."""
    expected, system_open = opened(recordings(tmp_path / "data", 2)).fingerprint, os.open

    def refusing(path, flags, *rest, **options):
        if flags & (os.O_RDWR | os.O_WRONLY) and Path(path).is_relative_to(cache):
            raise OSError(errno.EROFS, "Read-only file system")
        return system_open(path, flags, *rest, **options)

    monkeypatch.setattr(os, "open", refusing)
    assert opened(tmp_path / "data").fingerprint == expected
    with pytest.raises(UserError, match=r"cannot be written.*STABLETRAIN_CACHE"):
        opened(recordings(tmp_path / "data", 3))


def test_a_large_video_set_is_read_in_place(tmp_path, monkeypatch, cache):
    space = ActionSpace.named("minecraft")
    for number, name in enumerate(["test/0/0", "train/0/0", "train/0/1"]):
        write_mp4(tmp_path / f"data/{name}.mp4", random_frames(12, 3, 16, 16, seed=number))
        np.savez(tmp_path / f"data/{name}.npz", actions=np.arange(number, number + 12) % 4)
    monkeypatch.setattr("stabletrain.data.dataset.LARGEST_CONVERSION", 10_000)
    in_place = opened(tmp_path / "data", (16, 16), space)
    assert not list(cache.rglob("frames.bin"))
    converted = opened(tmp_path / "data", (16, 16), space, in_place=False)
    assert in_place.fingerprint == converted.fingerprint
    assert list(cache.rglob("frames.bin"))
    one, other = (pickle.loads(pickle.dumps(Clips(data.store, [1, 2], space, 4))) for data in (in_place, converted))
    for seed in range(4):
        windows = (clips.window(clips.draw(np.random.default_rng(seed), 2), 0, 2) for clips in (one, other))
        np.testing.assert_equal(*windows)
    shutil.copy(tmp_path / "data/train/0/0.mp4", tmp_path / "data/test/0/0.mp4")
    with pytest.raises(UserError, match="test/0/0 does not match its checksum"):
        in_place.store.frames(0)


def test_an_index_of_format_2_opens():
    """Never regenerate these files: they stand for what users have stored."""
    frames = (np.arange(3 * 3 * 2 * 2) * 7).astype(np.uint8).reshape(3, 3, 2, 2)
    folder = ROOT / "tests/fixtures/format2/in-place"
    store = InPlaceStore(folder, Source("test", "test", {"only": lambda: Episode("walk", frames, np.array([2, 0]))}))
    assert (store.frames(0) == frames).all()
    assert store.actions(0).tolist() == [2, 0]
    with pytest.raises(UserError, match="only an index"):
        EpisodeStore(folder)


def test_scoring_converts_only_the_episodes_that_it_uses_and_gives_the_same_numbers(tmp_path, monkeypatch, cache):
    folder, reads = recordings(tmp_path / "data", 20), counted(monkeypatch, csgo_hdf5)
    model, settings = tiny_model(), EvalSettings(episodes=2, length=[2], distances=["mse"], context=8)

    def scored(on_demand):
        dataset = opened(folder, on_demand=on_demand, test_split=0.5)
        record = Evaluator(model, dataset, "test", settings, load_distances(settings), False).score(model).record
        return json.dumps({key: record[key] for key in ("protocol", "scores", "checks", "flags", "loops")})

    in_part = scored(on_demand=True)
    assert len(set(reads)) == len(list(cache.rglob("frames.bin"))) <= 12  # two starts, and 64 steps of each action
    reads.clear()
    assert scored(on_demand=True) == in_part
    assert len(reads) == 1
    assert scored(on_demand=False) == in_part


def test_evaluate_leaves_the_episodes_that_it_does_not_use_unread(cli, world, cache):
    recordings(Path("data"), 12)
    Path("data/lap_11.hdf5").write_bytes(b"never opened")
    Path("held.txt").write_text("lap_3")
    words = ["data.path=data", "data.test_split=held.txt", "eval.episodes=2", "eval.length=2", "eval.distances=mse"]
    assert "Only the episodes that are used" in cli("evaluate", world / "model", *words, "out=scored").out
    assert scores("scored")["scores"]["ws_mse"]["n"] == 2
    assert len(list(cache.rglob("frames.bin"))) < 12


def test_playing_converts_only_the_episode_that_it_starts_in(tmp_path, cache):
    model = tiny_model()
    for number in range(6):
        episode, place = sliding_episode(number), f"{'test' if number else 'train'}/{number}.pt"
        write_diamond_episode(tmp_path / "data" / place, episode.frames, episode.actions[[*range(23), 0]])
    frame = Starts(DataSettings(path=str(tmp_path / "data")), model).opening(model, 0).frames[-1]
    assert any((sliding_episode(number).frames == frame).all((1, 2, 3)).any() for number in range(1, 6))
    assert len(list(cache.rglob("frames.bin"))) == 1


def test_compressed_episodes_are_scored_without_a_cache(tmp_path, monkeypatch, cache):
    write_teco(tmp_path / "data")
    reads = counted(monkeypatch, teco)
    dataset = opened(tmp_path / "data", (8, 8), DMLAB, on_demand=True)
    assert dataset.store.lengths[dataset.splits.test].tolist() == [30, 30]
    assert len(reads) == 1
    video = np.load(tmp_path / "data/test/2/0.npz")["video"]
    assert (dataset.store.frames(dataset.splits.test[1]) == video.transpose(0, 3, 1, 2)).all()
    assert not cache.exists()
    assert (dataset.store.lengths - 1).sum() == 6 * 29
    assert dataset.store.lengths.max() == 30
    assert dataset.fingerprint == opened(tmp_path / "data", (8, 8), DMLAB).fingerprint
