"""The package as a newcomer gets it: installed outside the checkout, and run from an empty folder."""

import os
import subprocess
import sys
import tomllib

import torch
from packaging.requirements import Requirement
from support import ROOT, finish, launch, rows, scores

import stabletrain
from stabletrain.config.recording import Recording
from stabletrain.data.recording.doom_recorder import cached_recording
from stabletrain.metrics.pixel import psnr
from stabletrain.utils.pixels import to_float


def test_the_quickstart_runs_from_a_wheel(tmp_path):
    site, empty = tmp_path / "site", tmp_path / "empty"
    empty.mkdir()
    install = "-m pip install --quiet --no-deps --no-index --no-build-isolation --target"
    subprocess.run([sys.executable, *install.split(), site, ROOT], check=True)
    shorter = ["train.steps=2", "eval.episodes=2", "eval.length=2", "data.record.episodes=5"]
    shorter += ["methods.memory.scene.steps=2", "eval.validation_episodes=2"]
    environment = os.environ | {"PYTHONPATH": str(site)}
    said = finish(
        launch("train", "quickstart", *shorter, prefix=[site / "bin/stabletrain"], cwd=empty, env=environment)
    )
    assert str(site / "stabletrain/bundled/checkpoints/doom-arena") in said
    assert all(word in said for word in ("Before", "After", "WS-DINO", "WS-MSE", "runs/quickstart/report.html"))
    run = empty / "runs/quickstart"
    assert list(empty.iterdir()) == [run.parent]
    assert (run / "wandb").is_dir()
    assert scores(run)["scores"]["ws_dino"]["undefined"] == 0
    assert len(rows(run, "validation")) == 2


def test_the_bundled_model_follows_its_actions():
    assert sum(path.stat().st_size for path in (ROOT / "checkpoints/doom-small").iterdir()) < 5e6
    model, store = stabletrain.load("doom-small"), cached_recording(Recording(episodes=4, length=100, seed=3))
    frames = torch.cat([torch.tensor(store.frames(e)).unfold(0, 5, 1) for e in range(4)]).movedim(-1, 1)
    actions = torch.cat([torch.tensor(store.actions(e)).unfold(0, 4, 1) for e in range(4)]).movedim(-1, 1)
    for name in ("mouse_x_-60", "mouse_x_+60", "w", "s", "a", "d"):
        chosen = (actions[:, -1, model.action_space.names.index(name)] == 1).nonzero().flatten()[:16]
        real, truth = frames[chosen, :4], to_float(frames[chosen, 4])
        mirrored = model.action_space.invert(actions[chosen].numpy())
        right, wrong = (to_float(model.rollout(real, given)[:, 0]) for given in (actions[chosen], mirrored))
        assert psnr(right, truth).mean() > max(psnr(x, truth).mean() for x in (wrong, to_float(real[:, -1]))) + 1, name


TOO_OLD = {
    "av": ("16.1.0", "BT.709 videos get the wrong colours"),
    "filelock": ("3.23.0", "a lock ignores the umask, so a colleague cannot take it"),
    "huggingface_hub": ("1.4.1", "transformers needs a later one"),
    "pillow": ("10.0.1", "the default font has no size"),
    "safetensors": ("0.4.2", "accelerate and transformers need a later one"),
    "torch": ("2.7.1", "leaving a group of CPU ranks can deadlock"),
    "transformers": ("5.3.0", "there is no Sam3ImageProcessor"),
    "vizdoom": ("1.2.4", "the same actions do not give the same frames"),
}


def test_the_lower_bounds_keep_out_releases_that_fail():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    allowed = {requirement.name: requirement.specifier for requirement in map(Requirement, listed)}
    assert not {name: fault for name, (version, fault) in TOO_OLD.items() if version in allowed[name]}
