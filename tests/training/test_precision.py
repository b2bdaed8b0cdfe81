"""TF32: a user's program may switch it on in any of torch's ways, and it must not reach what needs float32."""

import numpy as np
import pytest
import torch
from lightning import LightningModule, Trainer
from support import tiny_model
from torch.utils._python_dispatch import TorchDispatchMode

import stabletrain
from stabletrain.geometry.camera import Camera
from stabletrain.methods.memory.bank import Bank
from stabletrain.training.optim.muon import Muon
from stabletrain.utils.devices import full_precision, matmul_precision
from stabletrain.utils.soap import Soap

backends, aten = torch.backends, torch.ops.aten
NEW = hasattr(backends, "fp32_precision")
new_switches = pytest.mark.skipif(not NEW, reason="needs torch 2.9")
OPERATIONS = ["cuda.matmul", "cudnn.conv", "cudnn.rnn", "mkldnn.matmul", "mkldnn.conv"]
OLD = ["torch.get_float32_matmul_precision()", "backends.cuda.matmul.allow_tf32", "backends.cudnn.allow_tf32"]


@pytest.fixture(autouse=True)
def usual_switches():
    yield
    torch.set_float32_matmul_precision("highest")
    backends.cudnn.allow_tf32 = True
    if NEW:
        for switch in (backends, backends.cuda.matmul, backends.mkldnn.matmul):
            switch.fp32_precision = "none"


def readings():
    def read(expression):
        try:
            return eval(expression)
        except (RuntimeError, AttributeError):
            return None

    return [read(expression) for expression in [*OLD, *(f"backends.{name}.fp32_precision" for name in OPERATIONS)]]


@pytest.mark.parametrize(
    ("statement", "precision"),
    [
        ("pass", "highest"),
        ("torch.set_float32_matmul_precision('high')", "high"),
        ("torch.set_float32_matmul_precision('medium')", "medium"),
        ("backends.cuda.matmul.allow_tf32 = True; backends.cudnn.allow_tf32 = False", "high"),
        pytest.param("backends.cuda.matmul.fp32_precision = 'tf32'", "high", marks=new_switches),
        pytest.param("backends.cudnn.conv.fp32_precision = 'ieee'", "highest", marks=new_switches),
        pytest.param("backends.fp32_precision = 'tf32'", "high", marks=new_switches),
    ],
)
def test_full_precision_turns_off_every_switch_and_puts_it_back(statement, precision):
    exec(statement)
    before = readings()
    with full_precision():
        products, cublas, cudnn, *new = readings()
        assert (products, cublas) == ("highest", False)
        assert cudnn is (None if before[2] is None else False)
        assert set(new) == {"ieee" if NEW else None}
    assert readings() == before
    assert matmul_precision() == precision


@new_switches
def test_evaluate_and_the_callback_run_after_the_new_switch(world):
    class Module(LightningModule):
        def __init__(self):
            super().__init__()
            self.model = tiny_model()

        def training_step(self, batch):
            return 0 * next(self.parameters()).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    data, settings = world / "store", {"distances": ["mse"], "length": 2, "episodes": 2, "context": 8}
    plain = stabletrain.evaluate(tiny_model(), data, **settings)
    backends.cuda.matmul.fp32_precision = "tf32"
    result = stabletrain.evaluate(tiny_model(), data, **settings)
    assert result.scores == plain.scores
    assert result.record["cost"]["matmul_precision"] == "high"
    callback = stabletrain.WorldStability(data, model=lambda module: module.model, **settings)
    Trainer(accelerator="cpu", max_steps=1, callbacks=[callback], barebones=True).fit(Module(), [0])
    assert callback.result.scores["ws_mse"]["n"] == 2
    assert backends.cuda.matmul.fp32_precision == "tf32"


class LikeAGpu(TorchDispatchMode):
    """While TF32 is on, the factors of a matrix product keep 10 bits of their mantissa."""

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        if function.overloadpacket in (aten.mm, aten.bmm, aten.addmm, aten.addmm_) and backends.cuda.matmul.allow_tf32:
            *others, a, b = arguments
            arguments = *others, *((x.contiguous().view(torch.int32) & -(2**13)).view(torch.float32) for x in (a, b))
        return function(*arguments, **options or {})


def recalled_picture():
    random = torch.Generator().manual_seed(0)
    bank, real = Bank(Camera(1), 1, 2, (30, 56), torch.device("cpu")), torch.ones(1, 2, dtype=torch.bool)
    poses = torch.tensor([[[0.1, 0.2, 0, 33, 2], [0, 0.1, 0, 47, 0]]])
    bank.add(torch.rand(1, 2, 3, 30, 56, generator=random), poses, real, ~real)
    return bank.recall(torch.tensor([[0, 0, 0, 41.0, 1]])).planes()


def added_up_poses():
    camera = Camera(2)
    camera.steps[:] = torch.tensor([[0.3, 0, 0, 6.7, 0], [0, 0.1, 0, -3.3, 0]])
    return camera.add_up_quickly(torch.eye(2)[np.arange(50) % 2])


def steps_of(optimizer):
    def run():
        random, weight = torch.Generator().manual_seed(0), torch.zeros(6, 5, 3, 3, requires_grad=True)
        stepper = optimizer([{"params": [weight], "muon": True}], lr=0.1, weight_decay=0)
        for _ in range(3):
            weight.grad = torch.randn(weight.shape, generator=random)
            stepper.step()
        return weight.detach()

    return run


@pytest.mark.parametrize(
    "work", [recalled_picture, added_up_poses, steps_of(Soap), steps_of(Muon)], ids=["bank", "poses", "soap", "muon"]
)
def test_tf32_does_not_reach(work):
    exact, third = work(), torch.full((1, 1), 1 / 3)
    torch.set_float32_matmul_precision("high")
    with LikeAGpu():
        assert third @ torch.ones(1, 1) != third
        assert exact.any()
        assert torch.equal(work(), exact)
