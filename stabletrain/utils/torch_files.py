"""Reading `torch.save` and safetensors files without running any code from them."""

import argparse
import hashlib
import pickle
import re
import warnings
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch
from numpy._core import multiarray
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from stabletrain.utils.errors import UserError, summary
from stabletrain.utils.inert_pickle import read_inert
from stabletrain.utils.lfs import require_not_lfs_pointer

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
# Training scripts save their command line beside the weights. A pure path cannot touch the disk.
_ARGUMENTS: list[Any] = [
    argparse.Namespace,
    *[(PurePosixPath, f"{module}.PosixPath") for module in ("pathlib", "pathlib._local")],
]
# Other kinds of file that get named as a checkpoint: how each begins, what it is, and the next step.
_UNPACK = "Unpack it, and name the checkpoint inside"
_OTHER_KINDS = {
    rb"\x1f\x8b": f"it is compressed with gzip. {_UNPACK}",
    rb"BZh\d": f"it is compressed with bzip2. {_UNPACK}",
    rb"\xfd7zXZ": f"it is compressed with xz. {_UNPACK}",
    rb"\x28\xb5\x2f\xfd": f"it is compressed with zstd. {_UNPACK}",
    rb"7z\xbc\xaf": f"it is a 7z archive. {_UNPACK}",
    rb"GGUF": "it is a GGUF file, whose weights are for another program. Name the safetensors that it was made from",
    rb"Rar!": f"it is a RAR archive. {_UNPACK}",
    rb".{257}ustar": f"it is a tar archive. {_UNPACK}",
    rb"\s*<(?i:!doctype|html)": "it is a web page, as a failed download leaves. Download the file itself",
    rb"\Z": "it is empty. Copy or download it again",
}
_TRUNCATED = "it is truncated or damaged. Copy or download it again"
_SAFETENSORS = re.compile(rb'.{5}\0{3}\{"', re.DOTALL)  # the length of its header, then that
_OLD_TORCH = b"\x80\x02\x8a\nl\xfc\x9c"  # how torch.save began its files before they were zip archives


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(512)


def _load(path: Path) -> Any:
    if _SAFETENSORS.match(_start(path)):
        return load_file(path)
    try:
        with torch.serialization.safe_globals(_NUMPY + _ARGUMENTS), warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if "GLOBAL omegaconf." not in str(error):
            raise
    return read_inert(path)


def read_torch_file(path: Path, what: str) -> Any:
    """The tensors and plain values in `path`, on the CPU. `what` names the expected content, for errors."""
    require_not_lfs_pointer(path)
    try:
        return _load(path)
    except Exception as error:  # damaged input raises nearly any type
        raise UserError(f"{path} cannot be read as {what}: {_cause(path, error)}.") from error


def read_safetensors(path: Path) -> dict[str, torch.Tensor]:
    require_not_lfs_pointer(path)
    try:
        path.open("rb").close()  # safetensors reports a file that we may not read as missing
        return load_file(path)
    except PermissionError as error:
        raise UserError(f"{path} cannot be read: {summary(error)}. Ask its owner to run `chmod a+r` on it.") from error
    except (SafetensorError, OSError) as error:
        raise UserError(f"{path} is missing, truncated or damaged: {summary(error)}. Copy it again.") from error


def write_safetensors(tensors: Mapping[str, torch.Tensor], path: Path, header: dict[str, str] | None = None) -> None:
    save_file({name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()}, path, header)


def _cause(path: Path, error: Exception) -> str:
    """What a file that could not be loaded is, and the next step."""
    if isinstance(error, PermissionError):
        return f"{summary(error)}. Check its permissions"
    if isinstance(error, pickle.UnpicklingError) and (named := re.search(r"GLOBAL (\S+)", str(error))):
        return f"it holds a {named[1]} object, and loading that could run code. Save plain tensors only"
    start = _start(path)
    if start.startswith(b"PK"):
        return _zip_cause(path, error)
    if start.startswith(_OLD_TORCH) or _SAFETENSORS.match(start):
        return _TRUNCATED
    known = (cause for pattern, cause in _OTHER_KINDS.items() if re.match(pattern, start, re.DOTALL))
    return next(known, "it is not a file that torch.save wrote. Check the path")


def _zip_cause(path: Path, error: Exception) -> str:
    if not zipfile.is_zipfile(path):
        return _TRUNCATED
    if not is_whole(path):
        return "its checksums do not match, so it is damaged. Copy or download it again"
    with zipfile.ZipFile(path) as archive:
        names = {name.rpartition("/")[2] for name in archive.namelist()}
    if "data.pkl" not in names:
        return f"it is a zip archive of other files. {_UNPACK}"
    if "constants.pkl" in names:
        return "it is a TorchScript program, and loading that could run code. Save its state_dict"
    if isinstance(error, pickle.UnpicklingError):
        return "it is pickled in a way that torch cannot load safely. Save plain tensors, with torch.save's defaults"
    return f"it is whole, but torch cannot load it: {summary(error)}. Save plain tensors, with torch.save's defaults"


def is_whole(path: Path) -> bool:
    """`torch.load` does not check the checksums that `torch.save` writes."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError):
        return False


def all_tensors(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """A module's state dict, and the buffers that are left out of that as not persistent."""
    return module.state_dict() | dict(module.named_buffers())


def tensors_sha256(tensors: Mapping[str, torch.Tensor]) -> str:
    """A hash of names and values that does not depend on the file they came from."""
    sha = hashlib.sha256()
    for name in sorted(tensors):
        sha.update(name.encode())
        sha.update(tensors[name].detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return sha.hexdigest()
