"""A run needs nothing of the run that it began from, and an export nothing of the machine that wrote it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny_nwm
import tiny_oasis
import torch
from huggingface_hub import ModelCard
from support import ROOT, random_frames, same_weights, store_of

import stabletrain
from stabletrain.config.actions import ActionSpace
from stabletrain.data.store import Episode
from stabletrain.loading import save_model

SHORT = ("eval.every=0",)


def whole(reference, **options):
    return stabletrain.load(reference, **options).state_dict()


def rollout(reference, **options):
    model = stabletrain.load(reference, **options)
    return model.rollout(random_frames(1, 2, 3, 8, 8), np.zeros((1, 3, model.action_space.size)))


def test_a_partial_run_outlives_its_base_run(cli, recipe):
    base = ["train", recipe, *SHORT, "methods.inverse_prediction=true", "out=base"]
    words = ["train", recipe, *SHORT, "model.checkpoint=base", "train.lora=true"]
    cli(*base, "train.steps=1")
    cli(*words, "train.steps=2", "out=straight")
    cli(*words, "train.steps=1", "out=lora")
    before = whole("lora")

    cli("export", "base", "--to", "folder")
    cli("export", "base", "--format", "diamond", "--to", "agent.pt")
    for export in ("folder", "agent.pt"):  # they lack IRP's table
        assert same_weights(whole("lora", base=export), before)

    cli(*base, "train.steps=2")
    assert same_weights(whole("lora"), before)
    assert "holds other weights" in cli("export", "lora", "--base", "doom-small", "--to", "x", status=2).err
    cli("train", recipe, *SHORT, "model.checkpoint=base", "train.trainable=*", "train.steps=1", "out=all")
    shutil.rmtree("base")
    assert whole("all").keys() == before.keys()
    Path("lora").rename("moved")
    assert same_weights(whole("moved/checkpoints/step-0000001.ckpt"), before)
    cli(*words, "train.steps=2", "out=moved")
    assert same_weights(whole("moved"), whole("straight"))

    cli(*words, "model.checkpoint=moved", "train.steps=1", "out=child")
    child = whole("child")
    shutil.rmtree("moved")
    assert same_weights(whole("child"), child)
    Path("child/base.safetensors").write_bytes(Path("child/base.safetensors").read_bytes()[:-4] + b"\1\2\3\4")
    assert "checksum" in cli("inspect", "child", status=2).err
    assert same_weights(whole("child", base="folder"), child)


def test_a_partial_run_of_the_first_release_finds_its_base_in_a_run_that_has_trained_on(cli):
    shutil.copytree(ROOT / "tests/fixtures/format1", ".", dirs_exist_ok=True)
    config = Path(shutil.copytree(ROOT / "tests/fixtures/format2/partial", "partial"), "model/config.json")
    stored = json.loads(config.read_text())
    stored["partial"]["base"]["reference"] = str(Path("run").absolute())
    config.write_text(json.dumps(stored))
    before = whole("partial")
    shutil.copytree("run", "unpruned")
    cli("train", "run/config.yaml", "train.steps=6", "train.keep=2", "train.save_every=1")
    assert same_weights(whole("partial"), before)
    shutil.copytree("run/model", "unpruned/model", dirs_exist_ok=True)
    assert same_weights(whole("partial", base="unpruned"), before)


def test_a_latent_run_outlives_its_autoencoder(cli, recipe):
    Path("inputs").mkdir()
    save_model(tiny_oasis.tiny(Path("inputs").absolute()), Path("inputs/model"))
    actions = np.stack([ActionSpace.named("vpt").vector(["forward"])] * 7)
    store_of(Path("data"), [Episode(str(n), random_frames(8, 3, 8, 8) ^ n, actions) for n in range(4)])
    words = ["train", recipe, *SHORT, "model.checkpoint=inputs/model", "data.path=data", "out=run"]
    words += [f"model.autoencoder={Path('inputs/autoencoder.safetensors').absolute()}"]
    cli(*words, "train.steps=1")
    before = rollout("run")
    shutil.rmtree("inputs")
    assert torch.equal(rollout("run"), before)
    assert torch.equal(rollout("run/checkpoints/step-0000001.ckpt"), before)
    assert "Resuming from step 1" in cli(*words, "train.steps=2").out


def test_a_run_with_its_own_copies_opens():
    """Never regenerate these files: they stand for what users have stored."""
    run = ROOT / "tests/fixtures/format2/kept"
    assert (rollout(run).int() - torch.from_numpy(np.load(run / "rollout.npy"))).abs().max() <= 1


@pytest.mark.parametrize(
    ("tiny", "format", "name"),
    [(tiny_oasis, "diffusers", "model"), (tiny_oasis, "oasis", "dit.safetensors"), (tiny_nwm, "diffusers", "model")],
)
def test_a_latent_export_is_whole_and_names_no_path(cli, tiny, format, name):
    Path("private").mkdir()
    save_model(tiny.tiny(Path("private").absolute()), Path("private/model"))
    before = rollout("private/model")
    cli("export", Path("private/model").absolute(), "--format", format, "--to", f"export/{name}")
    shutil.rmtree("private")
    Path("export").rename("elsewhere")
    assert not [file for file in Path("elsewhere").rglob("*.*") if file.is_file() and b"private" in file.read_bytes()]
    assert torch.equal(rollout(f"elsewhere/{name}"), before)


def test_export_takes_the_settings_that_its_refusals_name(cli):
    file, codec = ROOT / "tests/vectors/nwm/tiny.pth.tar", tiny_nwm.write_autoencoder(Path("vae"), cell=8)
    assert "model.heads=N" in cli("export", file, "--to", "x", status=2).err
    cli("export", file, "--format", "nwm", "--to", "x.pth.tar", "model.heads=2", f"model.autoencoder={codec}")
    shutil.rmtree("vae")
    assert stabletrain.load("x.pth.tar").encode(torch.zeros(1, 1, 3, 80, 80)).shape == (1, 1, 8, 10, 10)


def test_a_fine_tune_inherits_the_licence_in_its_bases_card(cli, recipe, world):
    cli("export", world / "model", "--format", "diamond", "--to", "base.pt", "--licence", "cc-by-nc-4.0")
    cli("train", recipe, *SHORT, "train.steps=1", "model.checkpoint=base.pt", "out=run")
    Path("base.md").unlink()
    assert "under cc-by-nc-4.0" in cli("export", "run", "--to", "x", "--licence", "mit", status=2).err
    cli("export", "run", "--to", "x")
    assert ModelCard.load("x/README.md").data.license == "cc-by-nc-4.0"
    cli("export", "doom-small", "--to", "y", "--licence", "apache-2.0")
    assert "derive from a model under mit" in Path("y/README.md").read_text()
