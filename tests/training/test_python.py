"""`stabletrain.train` in a program, and a recipe's components under the user's own Trainer."""

import logging
import os
import random
import signal
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from forking import Forked
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from support import ROOT, rows, same_weights, scores, weights

import stabletrain
from stabletrain.training.api import components
from stabletrain.training.callbacks.logging import TrainingLog

QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}


def global_state():
    return (
        torch.get_rng_state().tolist(),
        np.random.get_state()[1].tolist(),
        random.getstate(),
        torch.is_grad_enabled(),
        torch.get_default_dtype(),
        torch.get_float32_matmul_precision(),
        torch.backends.cudnn.allow_tf32,
        dict(os.environ),
        list(warnings.filters),
        logging.getLogger("lightning.pytorch").level,
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        Path.cwd(),
    )


def test_train_gives_the_commands_run_and_leaves_the_program_as_it_was(finished, recipe, world, request):
    expected = finished("command")
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_default_dtype(torch.float64)
    torch.set_float32_matmul_precision("medium")
    logging.getLogger("lightning.pytorch").setLevel(logging.INFO)
    with torch.no_grad():
        before = global_state()
        settings = {"train": {"steps": np.int64(6)}, "eval": {"distances": ("mse",)}, "wandb": {"mode": "offline"}}
        run = stabletrain.train(recipe, out=Path("a #1"), data=world / "store", **settings)
        assert global_state() == before
    torch.set_default_dtype(torch.float32)
    assert run.out == Path("a #1").absolute()
    assert run.scores == scores(expected)["scores"]
    assert same_weights(run.model.state_dict(), weights(expected))
    assert not run.model.training
    assert run.curves["train"]["step"] == [2, 4, 6]
    assert run.curves["train"]["loss"] == [row["loss"] for row in rows(expected, "train")]
    assert run.curves["validation"]["ws_mse"] == [row["ws_mse"] for row in rows(expected, "validation")]


def test_train_runs_outside_the_main_thread(finished, recipe):
    expected = finished("command")
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(stabletrain.train, recipe, out="run", eval={"every": 0}).result()
    assert same_weights(weights(run.out), weights(expected))
    assert run.scores == {}
    assert run.result is None
    assert list(run.curves) == ["train"]


@pytest.mark.parametrize(("presses", "said"), [(1, "saved at step 2"), (2, "^$")])
def test_ctrl_c_interrupts_the_program_and_the_run_resumes(finished, recipe, monkeypatch, presses, said):
    expected, after_step, left = finished("command"), TrainingLog.after_step, [presses]

    def interrupting(log, module):
        after_step(log, module)
        for _ in range(left.pop() if module.step == 2 and left else 0):
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(TrainingLog, "after_step", interrupting)
    with pytest.raises(KeyboardInterrupt, match=said):
        stabletrain.train(recipe, out="run", eval={"every": 0})
    assert same_weights(weights(stabletrain.train(recipe, out="run", eval={"every": 0}).out), weights(expected))


def test_several_devices_do_not_run_the_program_again(finished, recipe, capsys, monkeypatch):
    def forked(command, env, **options):  # which starts at once, and has this process's modules already
        del env["PYTHONPATH"]
        return Forked(command, env=dict(os.environ) | env, **options)

    expected = finished("command")
    monkeypatch.setattr("stabletrain.utils.subcommand.Popen", forked)
    run = stabletrain.train(recipe, out="run", train={"devices": 2}, eval={"episodes": 3})
    assert run.result.record["cost"]["ranks"] == 2
    assert "Report:" in capsys.readouterr().out
    assert not torch.distributed.is_initialized()
    torch.testing.assert_close(weights(run.out), weights(expected), atol=2e-5, rtol=0)
    with pytest.raises(stabletrain.UserError, match=r"^out: run holds a run with other settings"):
        stabletrain.train(recipe, out="run", train={"devices": 2, "lr": 0.5})


def test_mistakes_are_user_errors(cli, recipe):
    for name, settings, said in [
        (recipe, {"train": {"stepz": 1}}, "Did you mean train.steps"),
        (recipe, {"model": {"checkpoint": torch.nn.Identity()}}, "cannot be a Identity"),
        ("doom/table1", {}, "is a sweep"),
    ]:
        with pytest.raises(stabletrain.UserError, match=said):
            stabletrain.train(name, **settings)
    assert not list(Path().iterdir())


def test_an_own_trainer_resumes_from_lightnings_checkpoint_and_matches_the_command(cli, recipe):
    train = {"trainable": "conv_out", "ema": 0.9, "contexts": "pool", "pool": {"streams": 1}, "gradient_clip": 0.01}
    settings = {"train": train | {"max_device_batch": 2}}
    expected = stabletrain.train(recipe, out="command", eval={"episodes": 3}, **settings)

    module, data, callback = components(recipe, eval={"episodes": 3}, **settings)
    saving = ModelCheckpoint("own", "{step}", every_n_train_steps=2, save_top_k=-1)
    Trainer(accumulate_grad_batches=2, callbacks=[callback, saving], **QUIET).fit(module, data)
    module.save_model("straight/model")
    assert same_weights(weights("straight"), weights("command"))
    assert callback.result.scores["ws_mse"]["mean"] == expected.curves["validation"]["ws_mse"][-1]
    assert all("conv_out" in name for name in torch.load("own/step=2.ckpt")["state_dict"])

    module, data, _ = components(recipe, **settings)
    Trainer(accumulate_grad_batches=2, enable_checkpointing=False, **QUIET).fit(
        module, data, ckpt_path="own/step=2.ckpt"
    )
    module.save_model("resumed/model")
    assert same_weights(weights("resumed"), weights("command"))


@pytest.mark.parametrize(
    ("options", "said"),
    [({"accumulate_grad_batches": 3}, "accumulate_grad_batches=1"), ({"precision": "bf16-mixed"}, "train.precision")],
)
def test_a_trainer_that_contradicts_the_recipe_is_refused(cli, recipe, options, said):
    module, data, _ = components(recipe)
    with pytest.raises(stabletrain.UserError, match=said):
        Trainer(enable_checkpointing=False, **QUIET, **options).fit(module, data)


class Seen(Callback):
    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        with Path(f"rank-{trainer.global_rank}").open("a") as file:
            print(*batch["index"].tolist(), file=file)


def test_an_own_trainers_ranks_share_each_batch(cli, recipe):
    module, data, _ = components(recipe, train={"steps": 2})
    with mock.patch.dict(os.environ):  # Lightning notes its port there
        Trainer(devices=2, strategy="ddp_fork", callbacks=[Seen()], enable_checkpointing=False, **QUIET).fit(
            module, data
        )
    assert [Path(f"rank-{rank}").read_text() for rank in (0, 1)] == ["0 1\n4 5\n", "2 3\n6 7\n"]


def test_the_example_runs_outside_the_checkout(finished, recipe, tmp_path):
    expected = finished("command", "methods.inverse_prediction=true")
    Path("mine.py").write_text((ROOT / "examples/own_trainer.py").read_text())
    done = subprocess.run([sys.executable, "mine.py", recipe], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert not tmp_path.is_relative_to(ROOT)
    assert same_weights(weights("own-trainer"), weights(expected))
    header = Path("own-trainer/logs/version_0/metrics.csv").read_text().splitlines()[0].split(",")
    assert {"loss", "stability/ws_mse"} <= set(header)
