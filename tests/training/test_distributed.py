"""Several ranks, on the CPU over gloo on loopback. They must give what one rank gives."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch
from support import finish, launch, rows, same_weights, scores, started_by, wait_for, weights

EVERYTHING = [
    "methods.long_context.length=6",
    "methods.reverse_augmentation=true",
    "methods.inverse_prediction.share=0.1",  # so that many steps use no inverse row
    "methods.refinement=true",
    "methods.memory.scene=false",
    "methods.memory.history=3",
    "methods.coherence=true",
    "train.contexts=pool",
    "train.pool.streams=2",
    "train.ema=0.9",
    "train.steps=20",
    "train.max_device_batch=1",
    "eval.every=10",
]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def assert_same_run(world, one, other):
    start, a, b = weights(world), weights(one), weights(other)
    moved, apart = (
        torch.cat([(a[k] - to.get(k, 0)).flatten() for k in a if "camera" not in k]).norm() for to in (start, b)
    )
    assert apart < 0.01 * moved
    assert_same_scores(one, other, rel=0.02)
    for kind, key in (("train", "loss"), ("validation", "ws_mse")):
        assert [r[key] for r in rows(one, kind)] == pytest.approx([r[key] for r in rows(other, kind)], rel=0.02)


def assert_same_scores(one, other, rel):
    assert scores(one)["protocol"] == scores(other)["protocol"]
    a, b = ([loop["values"]["2"]["ws_mse"] for loop in scores(run)["loops"]] for run in (one, other))
    assert a == pytest.approx(b, rel=rel)


def test_two_devices_equal_one_and_resume_exactly_when_a_child_is_signalled(cli, recipe, world):
    command = ["train", recipe, *EVERYTHING]  # 7 loops do not divide between two ranks
    cli(*command, "out=one")
    finish(launch(*command, "train.devices=2", "out=two"))
    assert_same_run(world, "one", "two")

    process = launch(*command, "train.devices=2", "out=stopped")
    wait_for(Path("stopped/checkpoints/step-0000003.ckpt").exists, process)
    started_by(process)[0].terminate()
    assert "SIGTERM: saved at step" in finish(process, 143)
    assert "Resuming" in finish(launch(*command, "train.devices=2", "out=stopped"))
    assert same_weights(weights("stopped"), weights("two"))

    for out in ("one", "two"):  # a run may go on with another number of ranks
        cli(*command, f"out={out}", "train.steps=24")
    assert_same_run(world, "one", "two")


COUNTING = """
import atexit, collections, os
from torch import distributed

calls = collections.Counter()
for name in ("all_gather_object", "broadcast_object_list", "all_reduce"):
    def counted(*arguments, name=name, real=getattr(distributed, name), **options):
        calls[name] += 1
        return real(*arguments, **options)
    setattr(distributed, name, counted)
if "LOCAL_RANK" not in os.environ:
    atexit.register(lambda: print("calls", calls.pop("all_reduce"), calls.total()))
"""


def test_a_step_exchanges_two_numbers_beside_its_gradients_and_pickles_nothing(cli, recipe):
    Path("counting.py").write_text(COUNTING)
    plain = ["train.steps=16", "train.log_every=16", "train.save_every=16", "eval.every=0", "train.devices=2"]
    output = finish(launch("--import=counting", "train", recipe, "out=run", *plain))
    reductions, pickled = map(int, output.rpartition("calls")[2].split()[:2])
    assert reductions == 2 * 16 + 2  # the gradient norm is exchanged only when it is logged
    assert pickled < 12


@pytest.mark.parametrize("launcher", ["torchrun", "slurm"])
def test_two_nodes_with_fewer_loops_than_ranks(finished, recipe, world, launcher):
    command, port = ["train", recipe, "eval.episodes=1"], free_port()
    finished("one", "eval.episodes=1")

    def node(rank):
        if launcher == "torchrun":
            options = f"--nnodes 2 --node-rank {rank} --master-addr 127.0.0.1 --master-port {port}"
            return launch(
                *command,
                "out=two",
                prefix=[sys.executable, "-m", "torch.distributed.run", *options.split(), "-m", "stabletrain"],
            )
        srun = {
            "NTASKS": 2,
            "NNODES": 2,
            "NTASKS_PER_NODE": 1,
            "PROCID": rank,
            "NODEID": rank,
            "LOCALID": 0,
            "JOB_ID": 1,
            "JOB_NAME": "job",
            "NODELIST": "127.0.0.1",
        }
        return launch(
            *command,
            "out=two",
            env=os.environ | {f"SLURM_{k}": str(v) for k, v in srun.items()} | {"MASTER_PORT": str(port)},
        )

    first, second = map(finish, [node(0), node(1)])
    assert "Report:" in first
    assert "Report:" not in second
    assert_same_run(world, "one", "two")


@pytest.mark.parametrize("victim", [0, 1])
def test_a_rank_that_dies_ends_the_job(cli, recipe, victim):
    process = launch("train", recipe, "out=run", "train.devices=2", "train.steps=1000000", "eval.every=0")
    wait_for(Path("run/model").exists, process)
    ranks = [process, *started_by(process)]
    ranks[victim].send_signal(signal.SIGKILL)
    finish(process, None)  # it returns only once every rank has closed the pipe
    assert process.returncode not in (0, None)


def slurm(**variables):
    """The environment of the first process in a job of two tasks on one node."""
    job = {"JOB_ID": 4242, "NNODES": 1, "NODEID": 0, "NODELIST": "127.0.0.1", "NTASKS": 2, "NTASKS_PER_NODE": 2}
    job |= {"PROCID": 0, "LOCALID": 0, "JOB_NAME": "job.sh"} | variables
    return os.environ | {f"SLURM_{name}": str(value) for name, value in job.items()} | {"MASTER_PORT": str(free_port())}


SHELL = {"JOB_NAME": "bash", "STEP_NUM_TASKS": 2, "PTY_WIN_COL": 80}  # srun --ntasks 2 --pty bash
BRIEF = ["out=run", "train.steps=1", "eval.episodes=1"]


@pytest.mark.parametrize("place", [{}, SHELL], ids=["batch script", "shell"])
def test_one_process_in_a_job_of_two_tasks_starts_its_own_ranks(cli, recipe, place):
    said = finish(launch("train", recipe, *BRIEF, "train.devices=2", env=slurm(**place)))
    assert scores("run")["cost"]["ranks"] == 2
    assert said.count("srun did not start this command") == 1


@pytest.mark.parametrize(("nodes", "settings"), [(1, []), (2, ["train.devices=2"])])
def test_a_batch_script_that_would_leave_tasks_idle_is_told_to_use_srun(cli, recipe, nodes, settings):
    environment = slurm(NNODES=nodes) | {"ENVIRONMENT": "BATCH"}
    assert "Put srun before it" in finish(launch("train", recipe, *BRIEF, *settings, env=environment), 2)
    assert not Path("run").exists()


def test_tasks_that_srun_starts_from_a_shell_join(cli, recipe):
    """They inherit the shell's variables. Here each is a wrapper script's child, and the wrapper has no terminal."""
    with launch(prefix=["sleep", "400"], stdin=subprocess.DEVNULL) as wrapper:
        first = slurm(**SHELL, TASK_PID=wrapper.pid)
        second = first | {"SLURM_PROCID": "1", "SLURM_LOCALID": "1"}
        try:
            for task in [launch("train", recipe, *BRIEF, env=environment) for environment in (first, second)]:
                finish(task)
        finally:
            wrapper.kill()
    assert scores("run")["cost"]["ranks"] == 2


@pytest.mark.parametrize("rank", [0, 1])
def test_no_rank_waits_for_ever(cli, recipe, rank):
    environment = slurm(STEP_NUM_TASKS=2, PROCID=rank, LOCALID=rank) | {"STABLETRAIN_RANK_TIMEOUT": "1"}
    said = finish(launch("train", recipe, *BRIEF, env=environment), 2)
    assert f"Rank {rank} could not meet all 2 ranks" in said
    assert "srun" in said
    assert "Traceback" not in said


def test_a_rank_that_is_waiting_for_the_others_can_be_stopped(cli, recipe):
    process = launch("train", recipe, *BRIEF, env=slurm(STEP_NUM_TASKS=2))
    wait_for(psutil.Process(process.pid).net_connections, process)
    process.terminate()
    assert "Traceback" not in finish(process, -signal.SIGTERM)


SLOW_RANK = """
import datetime, os, time, torch.distributed as distributed, stabletrain.cli
from stabletrain.models.base import WorldModel

start, rollout = distributed.init_process_group, WorldModel.rollout

def impatient(*arguments, **options):
    start(*arguments, **options)
    distributed.barrier()
    distributed.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=2))

def slow(*arguments, **options):
    time.sleep(4 * int(os.environ["RANK"]))
    return rollout(*arguments, **options)

distributed.init_process_group, WorldModel.rollout = impatient, slow
stabletrain.cli.main()
"""


def test_evaluate_under_accelerate_launch(finished):
    """The second rank takes longer than a collective would wait."""
    finished("run")
    Path("slow_rank.py").write_text(SLOW_RANK)
    options = f"--multi_gpu --num_processes 2 --main_process_ip 127.0.0.1 --main_process_port {free_port()}"
    prefix = [sys.executable, "-m", "accelerate.commands.launch", *options.split(), "-m", "slow_rank"]
    output = finish(launch("evaluate", "run", "out=sharded", "train.accelerator=cpu", prefix=prefix))
    assert output.count("Report:") == 1
    assert scores("sharded")["cost"]["ranks"] == 2
    assert_same_scores("run", "sharded", rel=0.01)


@pytest.mark.gpu
def test_two_gpus_equal_one(cli, recipe, world):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices")
    for out, devices in (("one", 1), ("two", 2)):
        finish(launch("train", recipe, *EVERYTHING, "train.accelerator=cuda", f"train.devices={devices}", f"out={out}"))
    assert_same_run(world, "one", "two")
