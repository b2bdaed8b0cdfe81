"""What is cached or resumed is what would be computed, at any size."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support import same_weights, scores, sliding_episode, weights, write_hdf5
from tiny_oasis import tiny

from stabletrain.config.actions import ActionSpace
from stabletrain.data.formats.loopnav.clips import find_clips
from stabletrain.data.store import Episode, Source, write_store
from stabletrain.evaluation.protocols.loopnav.protocol import LoopNav
from stabletrain.loading import save_model
from stabletrain.models.base import WorldModel
from stabletrain.storage.sealed_files import is_sound, sealing

UNSCORED = ["train.steps=2", "eval.every=0"]


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("STABLETRAIN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def damage(paths):
    paths = list(paths)
    assert paths
    for path in paths:
        content = bytearray(path.read_bytes())
        middle = len(content) // 2
        content[middle : middle + 64] = bytes(255 - byte for byte in content[middle : middle + 64])
        path.write_bytes(content)


def test_any_changed_byte_or_cut_breaks_a_seal(tmp_path):
    rng = np.random.default_rng(0)
    with sealing(path := tmp_path / "entry") as file:
        file.write(rng.bytes(100))
    whole = path.read_bytes()
    assert is_sound(path)
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            assert not is_sound(path)


def test_a_damaged_scene_poses_or_store_is_made_again(cli, recipe, cache):
    for number in range(4):
        episode = sliding_episode(number, 12)
        write_hdf5(Path(f"data/{number}.hdf5"), episode.frames, episode.actions[[*range(11), 0]])
    words = ["train", recipe, *UNSCORED, "data.path=data", "methods.memory.scene.steps=2", "methods.memory.history=2"]
    cli(*words, "out=first")
    for pattern in ("scene-*/*", "codes-*/*.npy", "*/frames.bin"):
        damage(cache.glob(pattern))
    assert cli(*words, "out=second").out.count("is damaged, so it is made again") == 2
    assert same_weights(weights("first"), weights("second"))
    assert all(map(is_sound, cache.glob("codes-*/*.npy")))


@pytest.fixture
def latent(recipe, tmp_path):
    torch.manual_seed(0)
    save_model(tiny(tmp_path), tmp_path / "oasis")
    frames = np.random.default_rng(0).integers(256, size=(6, 40, 3, 8, 8), dtype=np.uint8)
    actions = np.stack([ActionSpace.named("vpt").vector()] * 39)
    readers = {str(n): lambda n=n: Episode(str(n), frames[n], actions, held_out=n > 3) for n in range(6)}
    (tmp_path / "data").mkdir()
    write_store(tmp_path / "data", Source("test", "test", readers), "")
    return ["train", recipe, *UNSCORED, "model.checkpoint=oasis", "data.path=data", "data.test_split=null"]


def test_damaged_latents_are_encoded_again(cli, latent, cache):
    cli(*latent, "out=first")
    damage(cache.glob("codes-*/*.npy"))
    cli(*latent, "out=second")
    assert same_weights(weights("first"), weights("second"))


def with_free_bytes(monkeypatch, free):
    usage = shutil.disk_usage(".")._replace(free=free)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)


def test_latents_that_will_not_fit_are_refused_before_any_is_encoded(cli, latent, cache, monkeypatch):
    with_free_bytes(monkeypatch, 10_000)
    assert "The latents of 160 frames need about" in cli(*latent, "out=run", status=2).err
    assert not list(cache.glob("codes-*/*.npy"))
    assert not Path("run").exists()


@pytest.fixture
def on_loopnav(recipe, loops):
    words = ["data.actions=loopnav", "model.afresh=actions", f"data.path={loops}", "data.test_split=null"]
    return ["train", recipe, *UNSCORED, *words]


def test_loopnav_is_read_in_place_where_its_frames_would_fill_the_disk(cli, on_loopnav, cache, monkeypatch):
    said = cli(*on_loopnav, "out=converted").out
    (store,) = cache.glob("loopnav-*/frames.bin")
    size = sum(path.stat().st_size for path in store.parent.glob("*.bin"))
    assert f"needs about {size / 1000:.0f}"[:-1] in said  # by each clip's own length
    shutil.rmtree(cache)
    with_free_bytes(monkeypatch, size)
    assert "read in place" in cli(*on_loopnav, "out=in-place").out
    assert not list(cache.rglob("frames.bin"))
    assert same_weights(weights("converted"), weights("in-place"))


def failing_after(monkeypatch, owner, name, allowed):
    """Counts the calls of a method, and stops the program at the one after the `allowed`."""
    calls, method = [], getattr(owner, name)

    def counted(*arguments, **options):
        calls.append(None)
        if len(calls) == allowed + 1:
            raise OSError("the node is gone")
        return method(*arguments, **options)

    monkeypatch.setattr(owner, name, counted)
    return calls


def test_loopnav_scoring_resumes_with_the_clips_that_are_left(cli, loops, cache, monkeypatch):
    for clip in (clip for clip in find_clips(loops) if clip.split == "test"):
        turn = clip.records().return_point(clip.task)[0]
        Path(f"videos/{clip.name}").parent.mkdir(parents=True)
        np.save(f"videos/{clip.name}.npy", list(clip.frames(clip.records()))[turn - 1 : -1])
    words = ["score", "videos", f"data.path={loops}", "eval.distances=mse", "eval.loopnav.segmenter=masks"]
    words.append(f"eval.loopnav.masks={loops}/masks")
    cli(*words, "out=whole")
    calls = failing_after(monkeypatch, LoopNav, "_measure", 2)
    cli(*words, "out=resumed", status=1)
    cli(*words, "out=resumed")
    assert len(calls) == 4  # of three clips, the last was begun twice
    assert Path("resumed/loopnav.json").read_text() == Path("whole/loopnav.json").read_text()
    assert not list(cache.glob("unfinished-scores/*"))


def test_an_evaluation_resumes_with_the_loops_that_are_left(cli, finished, cache, monkeypatch):
    words = ["evaluate", finished("run"), "eval.episodes=6", "eval.batch_size=2"]
    cli(*words, "out=whole")
    calls = failing_after(monkeypatch, WorldModel, "rollout", 2)
    cli(*words, "out=resumed", status=1)
    cli(*words, "out=resumed")
    assert len(calls) == 4  # of three batches, the last was begun twice
    assert scores("resumed")["loops"] == scores("whole")["loops"]
    assert not list(cache.glob("unfinished-scores/*"))


def test_many_latents_are_checked_once_and_again_after_any_change(cli, latent, cache, monkeypatch):
    monkeypatch.setattr("stabletrain.data.codes.SMALL", 0)
    cli(*latent, "out=first")
    assert len(list(cache.glob("codes-*/*.checked"))) == 1
    with monkeypatch.context() as patch:
        patch.setattr("stabletrain.data.codes.is_sound", lambda _: pytest.fail("it was read again"))
        cli(*latent, "out=second")
    damage(cache.glob("codes-*/*.npy"))
    cli(*latent, "out=third")
    assert same_weights(weights("first"), weights("third"))
