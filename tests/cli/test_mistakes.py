"""Each mistake gives exit status 2, its cause and the next step, before anything is written."""

import subprocess
import sys
from pathlib import Path
from urllib.error import URLError

import numpy as np
import pytest
import torch
from support import SHOOT, SIZE, VECTORS, random_frames, snapshot, write_diamond_episode, write_hdf5


@pytest.fixture
def refused(cli, recipe):
    def run(*settings):
        before = snapshot(".")
        message = cli("train", recipe, "out=run", *settings, status=2).err
        assert snapshot(".") == before
        assert not Path("run").exists()
        assert len(message.splitlines()) <= 5
        return message

    return run


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("train.stesp=5", "train.stesp is not a setting. Did you mean train.steps?"),
        ("steps=5", "Did you mean train.steps?"),
        ("methods.long_contxt.length=8", "Did you mean methods.long_context.length?"),
        ("train.steps=many", "train.steps: got 'many', but it should be a valid integer"),
        ("train.steps=true", "should be a valid integer"),
        ("train.lr=-1", "train.lr: got -1, but it should be greater than 0"),
        ("train.lr=.nan", "finite"),
        ("train.pool.max_length=[[5,2],[1,3]]", "rising steps"),
        ("train.pool.sampled=2", "sampled at most 1"),
        ("train=5", "is a section"),
        ("train.steps", "Write key=value"),
        ("eval.distances=[lpips,dinosaur]", "eval.distances: got 'dinosaur'"),
        ("eval.action=left_click", "has no opposite"),
        ("eval.resolution=upsampled", "no upsampler"),
        ("methods.long_context.length=2", "never shortened"),
        ("train.continue_moments=true", "is no state.pt"),
        ("train.devices=3", "does not divide among 3"),
        ("train.targets=24", "nothing to train on"),
        ("model.checkpoint=missing.pt", "missing.pt does not exist"),
        ("data.actions=atari/Pong", "has 6 actions, but the model takes 51"),
        ("data.test_split=missing.txt", "cannot be read"),
    ],
)
def test_settings(refused, setting, expected):
    assert expected in refused(setting)


@pytest.mark.parametrize(
    "words",
    [
        "train doom/control data.path=nowhere",
        "train doom/control model.checkpoint=nowhere",
        "sweep doom/control seed=0,1 data.path=nowhere",
        "evaluate doom-small data.path=nowhere",
        "export nowhere --to x",
        "compare nowhere",
        "score nowhere",
        "generate nowhere --to x.mp4",
    ],
)
def test_a_wrong_path_is_refused_before_torch_is_imported(tmp_path, words):
    program = "import sys; sys.modules['torch'] = None; from stabletrain.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", program, *words.split()], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2, done.stderr
    assert "nowhere does not exist" in done.stderr


def test_all_wrong_settings_are_named(refused):
    assert len(refused("train.steps=0", "sed=1", "eval.episodes=x").splitlines()) == 3


def test_files_that_are_no_checkpoints(refused):
    Path("cut.pt").write_bytes((VECTORS / "csgo-tiny.pt").read_bytes()[:100_000])
    Path("notes.pt").write_text("my notes")
    torch.save({"weight": torch.zeros(1)}, "other.pt")
    torch.save({k: t for k, t in torch.load(VECTORS / "csgo-tiny.pt").items() if "conv_out" not in k}, "part.pt")
    Path("folder").mkdir()
    for name, cause in [
        ("cut.pt", "truncated"),
        ("notes.pt", "not a file that torch.save wrote"),
        ("other.pt", "not a DIAMOND checkpoint"),
        ("part.pt", "missing"),
        ("folder", "holds no model"),
    ]:
        message = refused(f"model.checkpoint={name}")
        assert name in message
        assert cause in message


def test_an_empty_data_folder_and_a_bad_checkpoint_are_both_named(refused):
    Path("empty").mkdir()
    message = refused("data.path=empty", "model.checkpoint=missing.pt")
    assert "empty is empty. Give" in message
    assert "missing.pt" in message


def test_data_that_does_not_fit_names_size_and_actions(refused):
    write_diamond_episode(Path("pong/train/0.pt"), random_frames(5, 3, 64, 64), np.arange(5))
    message = refused("data.path=pong")
    assert "64×64" in message
    assert "12×16" in message
    assert "ids from 0 to 3" in message
    assert "51" in message


def test_data_with_nothing_held_out_or_nothing_to_reverse(refused):
    for number in (1, 2, 4):
        write_hdf5(Path(f"data/hdf5_dm_july2021_{number}.hdf5"), random_frames(6, 3, *SIZE, seed=number), [SHOOT] * 6)
    assert "No episode is held out" in refused("data.path=data", "data.test_split=null")
    assert "nothing to rewind" in refused("data.path=data", "methods.reverse_augmentation=true")


def test_an_out_with_someone_elses_files(refused, cli, world):
    Path("theirs").mkdir()
    Path("theirs/config.yaml").write_text("mine: 1")
    assert "holds other files, such as config.yaml" in refused("out=theirs")
    assert "is a file" in refused("out=theirs/config.yaml")
    for words in (["evaluate", world / "model"], ["record"], ["compare", "a"], ["sweep", "doom/irp", "seed=1,2"]):
        assert "overwritten" in cli(*words, "out=theirs", status=2).err
    assert snapshot(".") == {Path("theirs/config.yaml"): b"mine: 1"}


def test_metric_weights_that_cannot_be_had(refused, monkeypatch, tmp_path):
    def offline(*_, **__):
        raise URLError("no route")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setattr(torch.hub, "download_url_to_file", offline)
    Path("dino").mkdir()
    message = refused("eval.distances=[lpips,dino]", "eval.dino.model=dino")
    assert "eval.lpips.weights=FILE" in message
    assert "eval.dino.model=FOLDER" in message
