"""Running out of memory names the setting to lower. The CPU's failures are real: no machine has an exabyte."""

import mmap

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from stabletrain import UserError


def on_a_gpu():
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 GiB. GPU 0 has a capacity of 24 GiB")


def blamed_on_a_file():
    try:
        bytearray(2**60)
    except Exception as error:
        raise UserError("The file is damaged.") from error


FAILURES = {
    "cuda": on_a_gpu,
    "torch": lambda: torch.empty(2**60, dtype=torch.uint8),
    "numpy": lambda: np.empty(2**60, np.uint8),
    "system": lambda: mmap.mmap(-1, 2**60),
    "wrapped": blamed_on_a_file,
}


@pytest.mark.parametrize("failure", FAILURES)
def test_a_training_step_names_the_device_batch(cli, recipe, monkeypatch, failure):
    monkeypatch.setattr(torch.Tensor, "backward", lambda *_, **__: FAILURES[failure]())
    said = cli("train", recipe, "out=run", "eval.every=0", status=2).err
    assert "out of memory while training" in said
    assert "Lower train.max_device_batch" in said
    assert len(said.splitlines()) == 2


def test_scoring_names_its_own_batch_and_the_advice_resumes_the_run(cli, recipe, monkeypatch):
    attend = F.scaled_dot_product_attention
    monkeypatch.setattr(F, "scaled_dot_product_attention", lambda q, *kv: on_a_gpu() if len(q) > 2 else attend(q, *kv))
    command = ["train", recipe, "out=run", "train.steps=1", "eval.episodes=3"]
    assert "Lower eval.batch_size" in cli(*command, status=2).err
    assert "Lower train.max_device_batch" in cli(*command, "eval.batch_size=1", status=2).err
    assert "Resuming" in cli(*command, "eval.batch_size=1", "train.max_device_batch=2").out


def test_recording_names_the_frame_size(cli, monkeypatch):
    monkeypatch.setattr("vizdoom.DoomGame", FAILURES["numpy"])
    assert "Lower frame_size" in cli("record", "out=data", "episodes=1", "length=10", status=2).err


def test_another_error_is_not_called_a_lack_of_memory(cli, recipe, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "backward", lambda *_, **__: torch.ones(2) + torch.ones(3))
    with pytest.raises(RuntimeError, match="must match"):
        cli("train", recipe, "out=run", "eval.every=0")
