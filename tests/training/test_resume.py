"""Stopping, failing and going on. A resumed run must equal one that was never stopped, bit for bit."""

import os
import resource
import shutil
import signal
import time
from pathlib import Path

import pytest
import torch
from support import (
    ROOT,
    finish,
    launch,
    make_store,
    rows,
    same_weights,
    scores,
    snapshot,
    tiny_model,
    wait_for,
    weights,
)
from wandb_files import read_history

import stabletrain
from stabletrain.loading import save_model
from stabletrain.storage.run_folders import locked

STATEFUL = [
    "train.ema=0.9",
    "train.max_device_batch=2",
    "train.contexts=pool",
    "train.pool.streams=2",
    "methods.inverse_prediction=true",
    "methods.long_context.length=5",
    "methods.memory.scene=false",
    "methods.memory.history=6",
    "methods.coherence=true",
]


def curves(run):
    return [
        {k: v for k, v in row.items() if not k.endswith("_per_second")}
        for kind in ("train", "validation")
        for row in rows(run, kind)
    ]


def wandb_curve(run, key):
    history = [row for path in sorted(Path(run).glob("wandb/offline-run-*/*.wandb")) for row in read_history(path)]
    return [(row["trainer/global_step"], row[key]) for row in history if key in row]


def test_signals_and_kills_at_arbitrary_moments(cli, recipe):
    command = ["train", recipe, *STATEFUL, "train.steps=50", "train.save_every=4", "train.log_every=3", "eval.every=10"]
    cli(*command, "out=straight")
    command += ["out=run", "wandb.mode=offline", "train.workers=1"]

    def passed(step):
        return lambda: any(int(path.stem[5:]) >= step for path in Path("run/checkpoints").glob("*.ckpt"))

    def saving():
        return passed(20)() and any(Path("run/checkpoints").glob(".step*.partial"))

    for moment, number, status in [
        (passed(4), signal.SIGTERM, 143),
        (passed(12), signal.SIGINT, 130),
        (saving, signal.SIGKILL, -9),
        (passed(32), signal.SIGKILL, -9),
    ]:
        process = launch(*command, start_new_session=True)
        wait_for(moment, process, pause=0.001)
        if moment is not saving:
            time.sleep(0.13)
        os.killpg(process.pid, number)  # as a scheduler or a terminal does: loader and W&B processes too
        output = finish(process, status)
        assert "Traceback" not in output
        assert ("saved at step" in output) == (status > 0)
    assert "Resuming from step" in cli(*command).out
    assert same_weights(weights("run"), weights("straight"))
    assert curves("run") == curves("straight")
    assert scores("run")["scores"] == scores("straight")["scores"]
    assert wandb_curve("run", "train/loss") == [(row["step"], row["loss"]) for row in rows("straight", "train")]
    assert [step for step, _ in wandb_curve("run", "validation/ws_mse")] == list(range(0, 51, 10))


@pytest.mark.parametrize("optimizer", ["adamw", "muon", "soap"])
def test_more_steps_extend_a_finished_run(cli, recipe, optimizer):
    command = ["train", recipe, *STATEFUL, f"train.optimizer={optimizer}", "eval.episodes=2"]
    cli(*command, "out=straight", "train.steps=12")
    cli(*command, "out=run")
    before = weights("run")
    assert "Training is finished" in cli(*command, "out=run").out
    assert same_weights(weights("run"), before)
    cli(*command, "out=run", "train.steps=12")
    assert same_weights(weights("run"), weights("straight"))
    assert curves("run") == curves("straight")
    assert scores("run")["step"] == 12


def test_wandb_has_one_run_with_the_curve_and_media_across_a_resume(cli, recipe):
    command = ["train", recipe, "out=my run", "wandb.mode=offline", "methods.inverse_prediction=true"]
    cli(*command)
    said = cli(*command, "train.steps=9").out
    files = list(Path("my run").glob("wandb/offline-run-*/*.wandb"))
    assert len(files) == 2
    assert len({path.name for path in files}) == 1
    assert "wandb sync" in said
    assert all(f"'{path.parent}'" in said for path in files)
    for key in ("ws_mse", "ws_mse_low", "ws_mse_high"):
        assert wandb_curve("my run", f"validation/{key}") == [
            (row["step"], row[key]) for row in rows("my run", "validation")
        ]
    assert [step for step, _ in wandb_curve("my run", "validation/ws_mse")] == [0, 3, 6, 9]
    assert [step for step, _ in wandb_curve("my run", "train/samples_per_second")] == [2, 4, 6, 8, 9]
    assert {path.suffix for path in files[0].parent.glob("files/media/**/*.*")} == {".mp4", ".png", ".json"}
    assert b"inverse_prediction" in files[0].read_bytes()
    assert b"save_every" in files[0].read_bytes()


def test_a_wandb_failure_does_not_end_training(cli, recipe, monkeypatch):
    import wandb

    def fail(*_, **__):
        raise wandb.errors.CommError("unreachable")

    monkeypatch.setattr(wandb.Run, "log", fail)
    assert "W&B could not log" in cli("train", recipe, "out=a", "wandb.mode=offline").out
    monkeypatch.setattr(wandb, "init", fail)
    assert "W&B could not start" in cli("train", recipe, "out=b", "wandb.mode=offline").out
    assert curves("a") == curves("b")
    assert len(curves("a")) == 6


def test_a_changed_setting_or_input_is_refused_and_a_moved_input_is_not(cli, recipe, finished, world):
    finished("run")
    before = snapshot("run")
    make_store(Path("fewer"), 18)
    save_model(tiny_model(seed=1), Path("other"))
    for setting, shown in [
        ("train.lr=0.5", "train.lr: was 0.001, now 0.5"),
        ("train.steps=4", "train.steps: was 6, now 4"),
        ("methods.long_context.length=8", "methods.long_context.length: was None, now 8"),
        ("eval.episodes=9", "eval.episodes: was 7, now 9"),
        ("data.path=fewer", "data.path: was"),
        ("data.test_split=0.3", "data.test_split: was 0.5, now 0.3"),
        ("model.checkpoint=other", "model.checkpoint: was"),
    ]:
        assert shown in cli("train", recipe, "out=run", setting, status=2).err
    assert snapshot("run") == before
    shutil.copytree(world, "moved")
    Path("run").rename("renamed")
    moved = ["train", recipe, "out=renamed", "data.path=moved/store", "model.checkpoint=moved/model"]
    cli(*moved, "train.steps=7", "train.save_every=1")
    shutil.rmtree("moved/model")  # the run has its own weights by now
    assert "Resuming from step 7" in cli(*moved, "train.steps=8").out


def test_a_second_process_is_refused(cli, recipe, finished):
    finished("run")
    with locked(Path("run")):
        assert "another process is running" in cli("train", recipe, "out=run", status=2).err


@pytest.mark.parametrize("damage", ["truncated", "one bit"])
def test_a_damaged_checkpoint_is_passed_over(cli, recipe, finished, damage):
    finished("run")
    expected, expected_curves, newest = (weights("run"), curves("run"), Path("run/checkpoints/step-0000006.ckpt"))
    content = bytearray(newest.read_bytes())
    content[content.index(expected["denoiser.inner_model.conv_out.bias"].numpy().tobytes())] ^= 1
    newest.write_bytes(content[:1000] if damage == "truncated" else content)
    said = cli("train", recipe, "out=run").out
    assert "step-0000006.ckpt is damaged" in said
    assert "Resuming from step 3" in said
    assert same_weights(weights("run"), expected)
    assert curves("run") == expected_curves


def test_a_full_disk_keeps_the_last_checkpoint(cli, recipe):
    cli("train", recipe, "out=run", "train.steps=3")
    before = snapshot("run/checkpoints") | snapshot("run/model")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    room = Path("run/checkpoints/step-0000003.ckpt").stat().st_size - 1000  # writes fail part-way, as when full
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        message = cli("train", recipe, "out=run", status=1).err
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Cannot write run/checkpoints/step-0000006.ckpt" in message
    assert "File too large" in message
    assert snapshot("run/checkpoints") | snapshot("run/model") == before
    assert "Resuming from step 3" in cli("train", recipe, "out=run").out


def test_a_nan_loss_stops_the_run_and_keeps_the_last_good_state(cli, recipe):
    message = cli("train", recipe, "out=run", "train.lr=1e30", "train.save_every=2", status=1).err
    assert "NaN or infinite at step 3" in message
    assert max(Path("run/checkpoints").glob("*.ckpt")).name == "step-0000002.ckpt"
    assert all(tensor.isfinite().all() for tensor in weights("run").values())


def test_a_run_and_a_store_of_format_1_open_and_resume(cli):
    """Never regenerate these files: they stand for what users have stored."""
    shutil.copytree(ROOT / "tests/fixtures/format1", ".", dirs_exist_ok=True)
    stored = scores("run")
    assert stabletrain.load("run").context_length == 5
    cli("evaluate", "run", "data.path=store", "out=again")
    assert scores("again")["protocol"] == stored["protocol"]
    assert scores("again")["scores"]["ws_mse"]["mean"] == pytest.approx(stored["scores"]["ws_mse"]["mean"], rel=0.02)
    cli("compare", "run", "again", "out=table")

    finished = weights("run")
    Path("run/checkpoints/step-0000004.ckpt").unlink()
    assert "Resuming from step 2" in cli("train", "run/config.yaml").out
    torch.testing.assert_close(weights("run"), finished, atol=2e-4, rtol=0)
    said = cli("train", "run/config.yaml", "train.steps=6", "eval.validation_episodes=1").out
    assert "keeps the same loops" in said
    assert "validation_episodes: 1" not in Path("run/config.yaml").read_text()
    assert [row["step"] for row in rows("run", "train")] == [2, 4, 6]
