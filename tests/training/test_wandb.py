"""What reaches W&B's server through outages, kills and resumes. The server is a stand-in on loopback."""

import os
import shlex
import shutil
import signal
from pathlib import Path

import pytest
import wandb.cli.cli
from click.testing import CliRunner
from support import finish, launch, rows, wait_for
from wandb_files import read_history
from wandb_server import WandbServer

SMALL = ["out=run", "eval.episodes=2"]


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with WandbServer() as server:
        settings = {"BASE_URL": server.url, "API_KEY": "0" * 40, "CONFIG_DIR": tmp_path, "CACHE_DIR": tmp_path}
        settings |= dict.fromkeys(["X_DISABLE_STATS", "X_DISABLE_MACHINE_INFO"], "true")  # nothing probes the machine
        for name, value in settings.items():
            monkeypatch.setenv(f"WANDB_{name}", str(value))
        wandb.teardown()  # it reads the environment once
        yield server
        wandb.teardown()
        server.shutdown()


def sync(said):
    """Follow the advice that a run printed."""
    words = shlex.split(said.rpartition("To upload to W&B: wandb ")[2].splitlines()[0])
    outcome = CliRunner().invoke(wandb.cli.cli.cli, words)
    assert outcome.exit_code == 0, outcome.output


def assert_has_every_row_once(server):
    for kind, key in (("train", "loss"), ("validation", "ws_mse"), ("test", "ws_mse")):
        assert sorted(server.curve(f"{kind}/{key}")) == [(row["step"], row[key]) for row in rows("run", kind)]
    assert [row["_step"] for row in server.history] == list(range(len(server.history)))


def test_an_outage_holds_up_nothing_and_a_resume_sends_what_was_missed(cli, recipe, server):
    command = ["train", recipe, *SMALL, "wandb.mode=online"]
    cli(*command, "train.steps=3")
    assert_has_every_row_once(server)
    assert not [body for body in server.bodies if str(recipe.parent).encode() in body or bytes(Path.cwd()) in body]

    server.goes_down = True
    process = launch(*command, env=os.environ | {"WANDB_FINISH_TIMEOUT": "1"})
    assert "Repeat the command later" in finish(process)
    assert rows("run", "train")[-1]["step"] == 6
    assert server.curve("train/loss")[-1][0] == 3

    server.down = server.goes_down = False
    for _ in range(2):
        assert "W&B could not" not in cli(*command).out
        assert_has_every_row_once(server)
    assert [step for step, _ in server.curve("validation/loops")] == [0, 3, 6]
    assert not any(Path("run/wandb/outbox").iterdir())


def test_a_server_that_is_down_at_the_start_gets_everything_later(cli, recipe, server):
    command, server.down = ["train", recipe, *SMALL, "wandb.mode=online", "train.steps=3"], True
    assert "W&B could not start" in finish(launch(*command, env=os.environ | {"WANDB_INIT_TIMEOUT": "1"}))
    server.down = False
    cli(*command)
    assert_has_every_row_once(server)


def test_offline_folders_sync_into_one_curve_after_a_kill(cli, recipe, server):
    command = ["train", recipe, *SMALL, "wandb.mode=offline"]
    cli(*command, "train.steps=3")
    process = launch(*command, "train.steps=12", start_new_session=True)
    wait_for(Path("run/checkpoints/step-0000009.ckpt").exists, process)
    os.killpg(process.pid, signal.SIGKILL)
    finish(process, None)
    said = cli(*command, "train.steps=12").out
    assert "W&B could not" not in said
    stored = [row for path in sorted(Path("run").glob("wandb/offline-*/*.wandb")) for row in read_history(path)]
    assert [row["_step"] for row in stored] == list(range(len(stored)))
    sync(said)
    assert_has_every_row_once(server)
    assert [step for step, _ in server.curve("validation/loops")] == [0, 3, 6, 9, 12]


@pytest.mark.parametrize("mode", ["offline", "online"])
def test_a_run_from_before_the_ledger_goes_on_without_repeats(cli, recipe, server, mode):
    command = ["train", recipe, *SMALL, f"wandb.mode={mode}"]
    cli(*command, "train.steps=3")
    Path("run/wandb/sent.json").unlink()
    shutil.rmtree("run/wandb/outbox")
    if mode == "online":  # such a run numbered no row, and this one lost its last two in an outage
        del server.history[-2:]
        server.summary = f'{{"_step": {server.history[-1]["_step"]}}}'
        server.history = [{k: v for k, v in row.items() if k != "trainer/row"} for row in server.history]
    said = cli(*command).out
    if mode == "offline":
        sync(said)
    assert_has_every_row_once(server)
