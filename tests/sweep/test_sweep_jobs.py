"""A sweep's points side by side, and as SLURM jobs through the real submitit."""

import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import psutil
import pytest
from fake_slurm import write_commands
from support import finish, launch, same_weights, scores, wait_for, weights

from stabletrain import UserError
from stabletrain.config.sweep import SlurmSettings, plan_sweep
from stabletrain.sweep import jobs as sweep_jobs
from stabletrain.sweep.jobs import Job, LocalJobs, share_node
from stabletrain.sweep.slurm import SlurmJobs
from stabletrain.utils.errors import RunError

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the stand-ins for SLURM need Linux")
SAVING = """
import pathlib, signal, sys, time
if pathlib.Path("saved").exists():
    sys.exit(7)
signal.signal(signal.SIGTERM, lambda *_: (pathlib.Path("saved").touch(), sys.exit(143)))
pathlib.Path("begun").touch()
time.sleep(300)
"""


@pytest.fixture(autouse=True)
def own_handlers(monkeypatch, tmp_path):
    """This process keeps its signal handlers."""
    monkeypatch.setattr(sweep_jobs, "signal", Mock(SIGTERM=signal.SIGTERM))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def slurm(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", f"{write_commands(tmp_path / 'slurm')}{os.pathsep}{os.environ['PATH']}")
    return tmp_path / "slurm"


def until(path):
    deadline = time.monotonic() + 300
    while not Path(path).exists():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_points_side_by_side_train_what_a_single_run_does_and_a_failure_is_shown(cli, recipe, finished):
    output = finish(launch("sweep", recipe, "methods.long_context.length=2,4", "sweep.parallel=2", "out=grid"), 1)
    assert "length=2 failed with exit status 2" in output
    assert "never shortened" in output
    assert "Step 6, test" in Path("grid/logs/length=4.log").read_text()
    assert Path("grid/table1.csv").exists()
    assert same_weights(weights("grid/length=4"), weights(finished("run")))


def test_points_run_at_the_same_time_and_all_save_when_the_sweep_is_stopped(recipe):
    endless = ["train.steps=1000000", "eval.every=1000000", "eval.episodes=1"]
    process = launch("sweep", recipe, "seed=0,1,2", "sweep.parallel=2", "out=grid", *endless)
    wait_for(lambda: all(Path(f"grid/seed={seed}/model").exists() for seed in (0, 1)), process, 0.05)
    process.terminate()
    assert "sweep was interrupted" in finish(process, 143)
    assert not Path("grid/seed=2").exists()
    assert all("SIGTERM: saved at step" in Path(f"grid/logs/seed={seed}.log").read_text() for seed in (0, 1))


def test_no_two_jobs_hold_a_gpu_at_once():
    hold = "import os, time; gpus = os.environ['CUDA_VISIBLE_DEVICES']; os.mkdir(gpus); time.sleep(0.1); os.rmdir(gpus)"
    jobs = LocalJobs(share_node(2, 2, ["4", "5", "GPU-a", "7", "8"]), Path("out"))
    work = [Job(str(number), [sys.executable, "-c", f"{hold}; print(gpus)"]) for number in range(5)]
    assert jobs.each(jobs.run, work) == [0] * 5
    assert {log.read_text().strip() for log in Path("out/logs").iterdir()} == {"4,5", "GPU-a,7"}
    with pytest.raises(UserError, match="need 6, and 5 are visible"):
        share_node(3, 2, list("01234"))


def test_slurms_settings_stay_as_typed_and_hold_no_second_line():
    words = ["seed=0,1", "sweep.slurm.partition=short,long", "sweep.slurm.account=010"]
    plan = plan_sweep("doom/irp", words)
    assert (len(plan.points), plan.parallel, plan.slurm.partition, plan.slurm.account) == (2, 2, "short,long", "010")
    with pytest.raises(UserError, match=r"sweep\.slurm\.partition"):
        plan_sweep("doom/irp", ["seed=0,1", 'sweep.slurm.partition="a\\necho"'])


def test_without_slurm_nothing_is_written(cli, recipe, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "login node" in cli("sweep", recipe, "seed=0,1", "sweep.slurm=true", "out=grid", status=2).err
    assert not Path("grid").exists()


@on_linux
def test_a_point_as_a_slurm_job(cli, recipe, slurm, finished):
    command = ["sweep", recipe, "sweep.grid.seed=[0]", "out=grid", "sweep.slurm.sbatch.qos=low"]
    assert "invalid partition" in cli(*command, "sweep.slurm.partition=closed", status=2).err
    cli(*command, "sweep.slurm.partition=open", "sweep.slurm.minutes=90")
    (script,) = (path.read_text() for path in slurm.glob("*.sh"))
    assert all(f"#SBATCH --{flag}\n" in script for flag in ("partition=open", "time=90", "qos=low", "signal=USR2@300"))
    assert "gpus" not in script
    assert Path("grid/table1.csv").exists()
    assert scores("grid/seed=0")["scores"] == scores(finished("run"))["scores"]


@on_linux
@pytest.mark.parametrize("event", ["time is up", "the sweep stops"])
def test_a_slurm_job_saves_before_it_is_requeued_or_cancelled(slurm, event):
    jobs = SlurmJobs(1, SlurmSettings(), Path("out"))
    with ThreadPoolExecutor(1) as thread:
        status = thread.submit(jobs.run, Job("point", [sys.executable, "-c", SAVING], devices=2))
        until("begun")
        if event == "time is up":
            task = psutil.Process(int(next(slurm.glob("*.task")).read_text()))
            for process in (*task.children(), task):
                process.send_signal(signal.SIGUSR2)
            assert status.result(300) == 7  # the second start found what the first had saved
        else:
            jobs.stop(signal.SIGTERM)
            assert isinstance(status.exception(300), RunError)
            until("saved")
    assert "--gpus-per-node=2\n" in next(slurm.glob("*.sh")).read_text()
