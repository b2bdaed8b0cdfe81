"""Where scoring runs, and with what arithmetic."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from stabletrain.errors import UserError


def scoring_device(accelerator: str) -> torch.device:
    if accelerator == "cuda" and not torch.cuda.is_available():
        raise UserError("train.accelerator is cuda, but no GPU is visible. Unset it.")
    return torch.device("cuda" if torch.cuda.is_available() and accelerator != "cpu" else "cpu")


@contextmanager
def full_precision() -> Iterator[None]:
    """Without TF32, which a GPU otherwise uses for convolutions and, in training, for matrix products."""
    products, convolutions = torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(products)
        torch.backends.cudnn.allow_tf32 = convolutions
