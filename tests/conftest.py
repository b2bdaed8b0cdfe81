import gc
import os
import shutil
import signal
import sys
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from forking import UNDRAWN, leave_plots_undrawn, remember_environment
from support import COMMAND, make_store, tiny_model

from stabletrain.cli import main
from stabletrain.config.commands import RecordCommand
from stabletrain.config.recording import Recording
from stabletrain.config.yaml_files import dump_yaml
from stabletrain.data.recording import loopnav_recorder
from stabletrain.data.recording.command import record
from stabletrain.data.recording.doom_recorder import record_to
from stabletrain.loading import save_model


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """One thread here and in every subprocess, so that results compare bit for bit; and no user's caches."""
    os.environ.update(
        OMP_NUM_THREADS="1",
        MKL_NUM_THREADS="1",
        OMP_WAIT_POLICY="PASSIVE",  # as the command sets it, after which nothing could be forked
        STABLETRAIN_CACHE=str(tmp_path_factory.mktemp("cache")),
        STABLETRAIN_SCORE_CACHE="0",  # or a test that two ways of scoring agree would read one from the other
        WANDB_DATA_DIR=str(tmp_path_factory.mktemp("wandb")),
        WANDB_ERROR_REPORTING="false",
        GLOO_SOCKET_IFNAME="lo" if sys.platform == "linux" else "lo0",
    )
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would our commands
    remember_environment()
    gc.freeze()  # the millions of objects that imports have made need no scanning


@pytest.fixture(autouse=True)
def undrawn_plots(request, monkeypatch):
    """Drawing a report's plots is a third of a tiny run. Tests marked `plots`, and commands that are no forks, do."""
    if not request.node.get_closest_marker("plots"):
        monkeypatch.setenv(UNDRAWN, "1")
        leave_plots_undrawn(monkeypatch.setattr)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def reference():
    """Files that are not part of the project: LPIPS's backbone, real Pong episodes, a trained Doom agent."""
    folder = os.environ.get("STABLETRAIN_TEST_FILES")
    if not folder:
        pytest.skip("set STABLETRAIN_TEST_FILES to the folder of optional test files")
    return Path(folder).absolute()


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """The real command's entry point, in this process and in an empty folder. It checks the exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["stabletrain", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        outcome = Outcome(stop.value.code or 0, *capsys.readouterr())
        assert outcome.status == status, outcome.out + outcome.err
        return outcome

    return run


@pytest.fixture
def points_in_this_process(cli, monkeypatch):
    """A sweep starts a process for each point, which is slow."""

    def in_this_process(command, env):
        status = cli(*command[len(COMMAND) :]).status
        return Mock(wait=lambda: status)

    monkeypatch.setattr("stabletrain.sweep.jobs.subprocess", SimpleNamespace(Popen=in_this_process))
    monkeypatch.setattr("stabletrain.sweep.jobs.signal", Mock())


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    """A tiny model, a store of sliding textures, and a recipe that trains one on the other in seconds."""
    folder = tmp_path_factory.mktemp("world")
    save_model(tiny_model(), folder / "model")
    make_store(folder / "store")
    settings = {
        "model": {"checkpoint": str(folder / "model")},
        "data": {"path": str(folder / "store"), "test_split": 0.5},
        "train": {"steps": 6, "batch_size": 4, "lr": 1e-3, "warmup_steps": 2, "save_every": 3, "log_every": 2},
        "eval": {"every": 3, "episodes": 7, "length": 2, "distances": ["mse"], "context": 8},
        "wandb": {"mode": "disabled"},
    }
    settings["train"]["accelerator"] = "cpu"
    (folder / "tiny.yaml").write_text(dump_yaml(settings))
    return folder


@pytest.fixture(scope="session")
def recipe(world):
    return world / "tiny.yaml"


@pytest.fixture(scope="session")
def _finished_runs(tmp_path_factory):
    return tmp_path_factory.mktemp("runs"), {}


@pytest.fixture
def finished(cli, recipe, _finished_runs):
    """`finished("run", *settings)` leaves what `cli("train", recipe, "out=run", *settings)` would, but trains only
    once for all the tests that ask for those settings. Each gets its own copy, which it may change. Its report
    may have no plots."""
    shelf, runs = _finished_runs

    def copy(out, *settings):
        if settings not in runs:
            cli("train", recipe, f"out={out}", *settings)
            runs[settings] = shutil.copytree(out, shelf / str(len(runs))), out
        else:
            folder, first_out = runs[settings]
            config = Path(shutil.copytree(folder, out)) / "config.yaml"
            config.write_text(config.read_text().replace(f"\nout: {first_out}\n", f"\nout: {out}\n"))
        return Path(out)

    return copy


@pytest.fixture(scope="session")
def doom(tmp_path_factory):
    """A small recording, as `stabletrain record` writes it."""
    folder = tmp_path_factory.mktemp("doom") / "store"
    record_to(folder, Recording(episodes=12, length=100, seed=3, hold_out=2))
    return folder


@pytest.fixture(scope="session")
def arena(tmp_path_factory):
    """A small recording of the arena. Its frames also come three times as large."""
    folder = tmp_path_factory.mktemp("arena") / "store"
    record_to(folder, Recording(arena=True, upsampling=3, episodes=24, length=56, seed=3, hold_out=2, clearance=48))
    return folder


@pytest.fixture(scope="session")
def loops(tmp_path_factory):
    """Doom in LoopNav's format: each task, in a training and in a test location."""
    folder = tmp_path_factory.mktemp("loops") / "data"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loopnav_recorder, "GROUPS", [("TURN", "60-90"), ("ABA", "5"), ("ABCA", "5")])
        record(RecordCommand(format="loopnav", episodes=6, out=str(folder)))
    return folder


@pytest.fixture(scope="module")
def browser():
    """For one module at a time, since Playwright keeps an event loop running in this thread."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on PATH")
    with playwright.sync_playwright() as driver:
        playwright.expect.set_options(timeout=60_000)  # on a busy machine
        yield driver.chromium.launch(executable_path=chromium, args=["--disable-quic"])


@pytest.fixture(params=[1280, 400], ids=["desktop", "phone"])
def page(browser, request):
    """A tab of each width. It must end with no script's error, and with nothing to scroll to sideways."""
    with browser.new_context(viewport={"width": request.param, "height": 800}) as context:
        page, faults = context.new_page(), []
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error))
        yield page
        assert not faults
        assert page.evaluate("document.documentElement.scrollWidth") <= request.param
