"""Reading `torch.save` files without running any code from them."""

import hashlib
import pickle
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy._core import multiarray

from stabletrain.errors import UserError, summary
from stabletrain.inert_pickle import read_inert

# DIAMOND's run states and dataset indexes hold NumPy values. NumPy 1 and 2 name their module differently.
_NUMPY: list[Any] = [
    np.ndarray,
    np.dtype,
    *{type(np.dtype(code)) for code in "?bBhHiIlLqQefd"},
    *[
        (getattr(multiarray, name), f"numpy.{core}.multiarray.{name}")
        for name in ("_reconstruct", "scalar")
        for core in ("core", "_core")
    ],
]


def _load(path: Path) -> Any:
    try:
        with torch.serialization.safe_globals(_NUMPY), warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if "GLOBAL omegaconf." not in str(error):
            raise
    return read_inert(path)


def read_torch_file(path: Path, what: str) -> Any:
    """The tensors and plain values in `path`, on the CPU. `what` names the expected content, for errors."""
    try:
        return _load(path)
    except Exception as error:  # damaged input raises nearly any type
        named = re.search(r"GLOBAL (\S+)", str(error))
        if isinstance(error, pickle.UnpicklingError) and named:
            cause = f"it holds a {named[1]} object, and loading that could run code. Save plain tensors only"
        elif isinstance(error, PermissionError):
            cause = f"{summary(error)}. Check its permissions"
        elif _starts_as_zip(path):
            cause = "it is truncated or damaged. Copy or download it again"
        else:
            cause = "it is not a file that torch.save wrote. Check the path"
        raise UserError(f"{path} cannot be read as {what}: {cause}.") from error


def _starts_as_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"PK"


def tensors_sha256(tensors: Mapping[str, torch.Tensor]) -> str:
    """A hash of names and values that does not depend on the file they came from."""
    sha = hashlib.sha256()
    for name in sorted(tensors):
        sha.update(name.encode())
        sha.update(tensors[name].detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return sha.hexdigest()
