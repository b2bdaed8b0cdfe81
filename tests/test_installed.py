"""The package as a newcomer gets it: installed outside the checkout, and run from an empty folder."""

import os
import re
import signal
import subprocess
import sys
import tomllib
from types import SimpleNamespace

import pytest
import torch
from packaging.requirements import Requirement
from play_server import post
from shown import shown_in
from support import ROOT, finish, launch, rows, scores

import stabletrain
from stabletrain.config.recording import Recording
from stabletrain.data.recording.doom_recorder import cached_recording
from stabletrain.metrics.pixel import psnr
from stabletrain.utils.pixels import to_float

SHORTER = {
    "train": "train.steps=2 train.batch_size=2 methods.memory.scene.steps=2 eval.episodes=2 eval.validation_episodes=2 "
    "eval.length=2 eval.dino.size=28",
    "evaluate": "eval.episodes=2 eval.dino.size=28 eval.revisit.tracking_steps=2",
    "record": "episodes=8",
    "play": "--port 0",
}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Runs a command of the docs, made shorter, from a wheel that is installed outside the checkout."""
    site = tmp_path_factory.mktemp("site")
    install = "-m pip install --quiet --no-deps --no-index --no-build-isolation --target"
    subprocess.run([sys.executable, *install.split(), site, ROOT], check=True)
    environment = os.environ | {"PYTHONPATH": str(site), "PYTHONUNBUFFERED": "1"}

    def run(words, folder, prefix=(site / "bin/stabletrain",)):
        process = launch(*words, *SHORTER.get(words[0], "").split(), prefix=prefix, cwd=folder, env=environment)
        if words[0] == "play":
            address = next(found for line in process.stdout if (found := re.search(r"localhost:(\d+)/", line)))
            assert len(post(SimpleNamespace(server_address=("127.0.0.1", int(address[1]))), "look")[1]["names"]) == 2
            process.send_signal(signal.SIGINT)
        return finish(process)

    run.site = site
    return run


def test_the_tutorial_runs_from_a_wheel(installed, tmp_path):
    page, said = ROOT / "docs/tutorial.md", ""
    for words in shown_in(page):
        said += installed([*words, *["data.record.episodes=9"] * (words[0] == "train")], tmp_path)
    assert str(installed.site / "stabletrain/bundled/checkpoints/doom-mazes") in said
    assert all(word in said for word in ("Before", "After", "WS-DINO", "Revisit DINO", "runs/quickstart/report.html"))
    run = tmp_path / "runs/quickstart"
    assert {path.name for path in tmp_path.iterdir()} == {"data", "runs"}
    assert scores(run)["scores"]["ws_dino"]["undefined"] == 0
    assert len(rows(run, "validation")) == 2
    (program,) = re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S)
    (tmp_path / "program.py").write_text(program)
    assert "torch.Size([1, 32, 3, 30, 56])" in installed(["program.py"], tmp_path, [sys.executable])


def test_the_readmes_commands_run(installed, tmp_path, cli):
    """Those that the tutorial does not, with Doom and the bundled model in the places of the user's own."""
    cli("export", "doom-small", "--format", "diamond", "--to", "agent.pt")
    store = cached_recording(Recording(arena=True, episodes=6, length=100, seed=1, hold_out=2, clearance=48))
    commands = [words for words in shown_in(ROOT / "README.md") if words not in shown_in(ROOT / "docs/tutorial.md")]
    for words in commands:
        own = [word.replace("/data/csgo", str(store.folder)) for word in words]
        installed([*own, *["eval.distances=mse"] * (words[0] == "train")], tmp_path)
    assert [words[0] for words in commands] == ["inspect", "train", "evaluate", "export"]
    assert "memory" in stabletrain.load(tmp_path / "stable").extensions


@pytest.mark.parametrize(("bundled", "size"), [("doom-small", 5e6), ("doom-mazes", 7e6)])
def test_a_bundled_model_follows_its_actions(bundled, size):
    assert sum(path.stat().st_size for path in (ROOT / "checkpoints" / bundled).iterdir()) < size
    recording = Recording(episodes=4, length=100, seed=3, mazes=bundled == "doom-mazes")
    model, store = stabletrain.load(bundled), cached_recording(recording)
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
