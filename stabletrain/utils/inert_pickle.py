"""Reading pickles without running them: `torch.save` files with OmegaConf objects, and NumPy's arrays.

Only ordered dicts, tensors and arrays are built. The OmegaConf classes become inert placeholders, and any other is
refused.
"""

import pickle
import re
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

_PLACEHOLDERS = {
    "omegaconf.listconfig.ListConfig",
    "omegaconf.dictconfig.DictConfig",
    "omegaconf.nodes.AnyNode",
    "omegaconf.base.Metadata",
    "omegaconf.base.ContainerMetadata",
    "typing.Any",
    "collections.defaultdict",
    *(f"__builtin__.{name}" for name in ("dict", "list", "long")),
}
_STORAGES = {
    f"torch.{name}Storage": dtype
    for name, dtype in {
        "Float": torch.float32,
        "Double": torch.float64,
        "Half": torch.float16,
        "BFloat16": torch.bfloat16,
        "Long": torch.int64,
        "Int": torch.int32,
        "Byte": torch.uint8,
        "Bool": torch.bool,
    }.items()
}


class Inert:
    """Takes whatever it is given, and keeps only its pickled state."""

    def __new__(cls, *_: Any) -> "Inert":
        self = super().__new__(cls)
        self.state = {}
        return self

    state: dict[str, Any]

    def __setstate__(self, state: Any) -> None:
        self.state = state if isinstance(state, dict) else {}

    def __setitem__(self, key: Any, value: Any) -> None:
        pass


class _Reader(pickle.Unpickler):
    def __init__(self, archive: zipfile.ZipFile) -> None:
        name = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
        super().__init__(archive.open(name))
        self.archive, self.folder = archive, name.removesuffix(".pkl")

    def find_class(self, module: str, name: str) -> Any:
        def tensor(values: Tensor, offset: int, size: tuple[int, ...], stride: tuple[int, ...], *_: Any) -> Tensor:
            return values.as_strided(size, stride, offset)

        # What is returned is made anew each time, since a pickle can also set attributes on it.
        if (full := f"{module}.{name}") in _PLACEHOLDERS:
            return type("Inert", (Inert,), {})
        known = {"collections.OrderedDict": OrderedDict, "torch._utils._rebuild_tensor_v2": tensor, **_STORAGES}
        if full not in known:
            raise pickle.UnpicklingError(f"GLOBAL {full} is not allowed")
        return known[full]

    def persistent_load(self, saved: Any) -> Tensor:
        _, dtype, key, _, count = saved
        content = bytearray(self.archive.read(f"{self.folder}/{key}"))
        return torch.frombuffer(content, dtype=dtype) if count else torch.empty(0, dtype=dtype)


def read_inert(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        return _Reader(archive).load()


class _NumPyObject:
    """Stands for an array, a scalar or a type, and keeps what it would have been made of."""

    kind: str
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _ArrayReader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        known = (
            r"numpy\.(ndarray|dtype|_?core\.(multiarray\.(_reconstruct|scalar)|numeric\._frombuffer))|_codecs\.encode"
        )
        if not re.fullmatch(known, f"{module}.{name}"):
            raise pickle.UnpicklingError(f"GLOBAL {module}.{name} is not allowed")
        return type("NumPyObject", (_NumPyObject,), {"kind": name})


def _built(value: Any) -> Any:
    """Arrays are made from their bytes or, where they hold objects, from those."""
    if not isinstance(value, _NumPyObject):
        return [_built(item) for item in value] if isinstance(value, list | tuple) else value
    if value.kind == "encode":
        return value.arguments[0]
    if value.kind == "scalar":
        (dtype, content), shape, order = value.arguments, (), "C"
    elif value.kind == "_frombuffer":
        content, dtype, shape, order = value.arguments[:4]
    else:
        _, shape, dtype, is_fortran, content = value.state
        order = "F" if is_fortran else "C"
    content = _built(content)
    if isinstance(content, list):
        return np.array(content, float).reshape(*shape, -1)
    raw = content.encode("latin1") if isinstance(content, str) else content
    return np.frombuffer(raw, dtype.state[1] + dtype.arguments[0]).reshape(shape, order="F" if order == "F" else "C")


def read_arrays(path: Path, *keys: str) -> list[np.ndarray]:
    """The floats under `keys`, in a pickled dictionary of NumPy's arrays or of lists."""
    with path.open("rb") as file:
        content = _ArrayReader(file, encoding="latin1").load()
    return [np.array(_built(content[key]), float) for key in keys]
