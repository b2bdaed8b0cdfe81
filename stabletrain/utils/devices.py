"""Where scoring runs, and with what arithmetic.

torch has two sets of switches for TF32: the old `allow_tf32` and `set_float32_matmul_precision`, and, from 2.9,
`fp32_precision`. Reading an old one raises an error if the two sets disagree, and a user's program may use either.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np
import torch

from stabletrain.utils.errors import UserError

Module = TypeVar("Module", bound=torch.nn.Module)
CPU = torch.device("cpu")
Kept = TypeVar("Kept")
P = ParamSpec("P")


def scoring_device(accelerator: str) -> torch.device:
    if accelerator == "cuda" and not torch.cuda.is_available():
        raise UserError("train.accelerator is cuda, but no GPU is visible. Unset it.")
    return torch.device("cuda" if torch.cuda.is_available() and accelerator != "cpu" else "cpu")


def send(tensor: torch.Tensor, device: torch.device | str) -> torch.Tensor:
    """`tensor.to(device)`, but a copy from the host to a GPU joins the GPU's queue and does not wait for it."""
    if not tensor.is_cpu:
        return tensor.to(device)
    return (tensor.pin_memory() if torch.device(device).type == "cuda" else tensor).to(device, non_blocking=True)


def kept_per_device(make: Callable[P, Kept]) -> Callable[P, Kept]:
    """A decorator for a function that makes constants. They are never changed, nor freed, as a graph may read them."""
    return cast(Callable[P, Kept], cache(torch.inference_mode(False)(make)))


def floats(values: Any, device: torch.device) -> torch.Tensor:
    """`torch.tensor` in float32, without waiting for a GPU."""
    return send(torch.from_numpy(np.array(values, np.float32)), device)


constant = kept_per_device(floats)
"""The same for a number, or nested tuples of them, that is needed again and again."""


def _switches() -> list[tuple[Any, Any]]:
    """Each holder of an `fp32_precision`, with the one that it inherits from. The first two are matrix products'."""
    backends: Any = torch.backends
    if not hasattr(backends, "fp32_precision"):
        return []
    gpu, cpu = backends.cudnn, backends.mkldnn
    return [(backends.cuda.matmul, gpu), (cpu.matmul, cpu), (gpu.conv, gpu), (gpu.rnn, gpu), (cpu.conv, cpu)]


def matmul_precision() -> str:
    """What `torch.get_float32_matmul_precision` means, whichever switches were used: highest, high (TF32) or medium."""
    if not (chosen := {switch.fp32_precision for switch, _ in _switches()[:2]}):
        return torch.get_float32_matmul_precision()
    return "medium" if "bf16" in chosen else "high" if "tf32" in chosen else "highest"


@contextmanager
def full_precision() -> Iterator[None]:
    """Without TF32, which a GPU otherwise uses for convolutions and, in training, for matrix products.

    Both sets of switches are turned off, and afterwards read as they did before. It also serves as a decorator.
    """
    switches = _switches()
    with ExitStack() as restore:  # last in, first out: setting an old switch overwrites new ones
        for switch, parent in switches:
            inherited = switch.fp32_precision == parent.fp32_precision
            restore.callback(setattr, switch, "fp32_precision", "none" if inherited else switch.fp32_precision)
        with suppress(RuntimeError):  # the program has left this old switch behind, so nothing reads it
            restore.callback(setattr, torch.backends.cudnn, "allow_tf32", torch.backends.cudnn.allow_tf32)
            torch.backends.cudnn.allow_tf32 = False
        for switch, _ in switches:
            switch.fp32_precision = "ieee"  # which agrees with any old value for matrix products
        restore.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
        yield


def channels_last(module: Module) -> Module:
    """Lay out its 2-D kernels for speed. torch's own conversion fails on a module that also has 3-D ones."""
    return module._apply(lambda t: t.to(memory_format=torch.channels_last) if t.ndim == 4 else t)
