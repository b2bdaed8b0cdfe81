"""Where things are read from and written to: what reaches the Hub, and who may read our files."""

import os
import stat
from pathlib import Path

import huggingface_hub
import pytest
from support import VECTORS

import stabletrain
from stabletrain import UserError
from stabletrain.utils.hub import pretrained_source


@pytest.fixture
def asked(monkeypatch, tmp_path, world):
    """What the Hub's client is asked for. Every repository holds `model`, and none is in the cache."""
    requests = []

    def download(repo, revision, allow_patterns):
        requests.append((repo, revision))
        return world

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    return requests


def test_a_mistyped_path_stays_on_this_machine(cli, asked, world):
    Path("runs/secret").mkdir(parents=True)
    assert "Did you mean runs/secret?" in cli("evaluate", "rnus/secret", status=2).err
    assert "hf://projects/secret/agent.pt if it" in cli("inspect", "projects/secret/agent.pt", status=2).err
    assert "data/secret does not exist" in cli("evaluate", world / "model", "data.path=data/secret", status=2).err
    assert (
        "runs/dino does not exist"
        in cli("evaluate", world / "model", "eval.distances=dino", "eval.dino.model=runs/dino", status=2).err
    )
    assert not asked


def test_a_reference_that_can_only_be_a_repository_is_downloaded(asked):
    Path("cache/models--someone--earlier/snapshots").mkdir(parents=True)
    Path("hf:/someone/new/model").mkdir(parents=True)  # what an export to that address used to leave behind
    for repo in ("hf://someone/new", "someone/new@v2", "someone/earlier", "eloialonso/diamond"):
        assert stabletrain.load(f"{repo}/model").frame_size == (12, 16)
    assert asked == [
        ("someone/new", None),
        ("someone/new", "v2"),
        ("someone/earlier", None),
        ("eloialonso/diamond", None),
    ]


def test_a_dataset_on_the_hub_is_fetched_as_one(cli, monkeypatch, world):
    asked = []

    def download(repo, revision, allow_patterns, repo_type=None):
        asked.append((repo_type, repo, revision))
        return world

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert "episodes" in cli("inspect", "hf://datasets/me/walks@v1/store").out
    assert set(asked) == {("dataset", "me/walks", "v1")}


def test_a_pretrained_networks_name_is_a_folder_or_a_repository(asked):
    for folder in ("weights/dino", "facebook"):
        Path(folder).mkdir(parents=True)
    for name in ("weights/dino", "facebook/dinov2-base", "someone/dino", "hf://weights/other"):
        assert pretrained_source(name, "key") == name.removeprefix("hf://")
    for name in ("weights/dnio", "dino", "my/own/dino"):
        with pytest.raises(UserError, match=f"key: {name} does not exist"):
            pretrained_source(name, "key")


def test_an_address_is_no_destination(cli, world, recipe):
    assert (
        "s3://bucket/model is an address" in cli("export", world / "model", "--to", "s3://bucket/model", status=2).err
    )
    assert "hf://me/run is an address" in cli("train", recipe, "out=hf://me/run", status=2).err
    assert "s3://bucket/run is an address" in cli("train", recipe, "out=s3://bucket/run", status=2).err
    assert not list(Path().iterdir())


@pytest.mark.parametrize("umask", [0o002, 0o027])
def test_all_that_is_written_follows_the_umask(cli, recipe, umask):
    before = os.umask(umask)
    try:
        cli("train", recipe, "out=run", "train.steps=1", "eval.episodes=2")
        cli("export", VECTORS / "atari-tiny.pt", "--to", "folder")
        cli("export", "run", "--format", "diamond", "--to", "agent.pt")
    finally:
        os.umask(before)
    modes = {path: stat.S_IMODE(path.stat().st_mode) for path in Path().rglob("*")}
    assert Path("folder/other_parts.safetensors") in modes
    assert modes == {path: (0o777 if path.is_dir() else 0o666) & ~umask for path in modes}
