"""Results of scoring that many runs share, kept on disk under a hash of everything that they were computed from.

A key holds content, and never a name or a path. It also holds the package's own source, so that nothing has to be
cleared when the code changes. A file that cannot be read or written only means that the work is done again.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import is_dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import torch
from torch import Tensor, nn

from stabletrain.loading import model_config
from stabletrain.methods import plug_in_code
from stabletrain.models.base import WorldModel
from stabletrain.storage.sealed_files import is_sound, sealing
from stabletrain.utils.devices import matmul_precision
from stabletrain.utils.files import digest
from stabletrain.utils.resources import cache_folder
from stabletrain.utils.torch_files import tensors_sha256

SWITCH = "STABLETRAIN_SCORE_CACHE"
SHARED = "scores"  # the place in the cache for what outlasts a scoring
LIMIT = 10 << 30  # bytes in that place; each new version of the code leaves all that is there unused
_LIBRARIES = ("torch", "numpy", "scipy", "transformers", "diffusers", "torchmetrics", "lpips")
_KNOWN_CODE = ("stabletrain.", "torch.", "torchvision.", "transformers.", "diffusers.", "peft.", "lpips.")
Arrays = dict[str, np.ndarray]


def is_on() -> bool:
    return os.environ.get(SWITCH) != "0"


def is_known_code(network: nn.Module) -> bool:
    """Whether a key's source and versions cover all that it computes: no plug-in, hook or replaced method."""
    return all(
        type(part).__module__.startswith(_KNOWN_CODE)
        and not (part._forward_hooks or part._forward_pre_hooks)
        and not any(callable(getattr(type(part), name, None)) for name in vars(part))
        for part in network.modules()
    )


def drawing_identity(model: WorldModel) -> str:
    """A hash of all that decides the frames of a model as a command has loaded it, with its plug-ins."""
    return digest([model_config(model), tensors_sha256(model.state_dict()), plug_in_code(model)])


def _pieces(value: Any) -> Iterator[bytes]:
    if isinstance(value, Tensor):
        value = value.detach().cpu().numpy()
    if isinstance(value, np.ndarray):
        yield from (f"{value.dtype}{value.shape}".encode(), value.tobytes())
    elif is_dataclass(value):
        yield from _pieces(vars(value))
    elif isinstance(value, Mapping | list | tuple):
        yield f"[{len(value)}".encode()
        for part in value.items() if isinstance(value, Mapping) else value:
            yield from _pieces(part)
    else:
        yield json.dumps(value).encode() + b","


def _hash(value: Any) -> str:
    sha = hashlib.sha256()
    for piece in _pieces(value):
        sha.update(piece)
    return sha.hexdigest()


def _source() -> str:
    return _hash([path.read_text("utf-8") for path in sorted(Path(__file__).parents[1].rglob("*.py"))])


_SOURCE = _source()  # now, since a checkout may be edited while a run goes on


@cache
def _versions() -> list[str]:
    return [metadata.version(name) for name in _LIBRARIES]


def _arithmetic(device: torch.device) -> list[Any]:
    if device.type == "cuda":
        return [torch.cuda.get_device_name(device), matmul_precision()]
    return [torch.backends.cpu.get_cpu_capability(), torch.get_num_threads(), matmul_precision()]


@cache
def _trim(place: Path) -> None:
    """Once in a process, remove what has gone unused longest, until the rest is within `LIMIT`."""
    files = []
    for path in place.glob("*/*.npz"):
        with suppress(OSError):  # other processes trim too
            files.append((path.stat(), path))
    room = LIMIT
    for found, path in sorted(files, key=lambda file: -file[0].st_mtime_ns):
        if (room := room - found.st_size) < 0:
            with suppress(OSError):
                path.unlink()
                path.parent.rmdir()  # if that was its last


class Shelf:
    """A folder of results that follow from one `identity`, and from each one's own inputs.

    Both are tensors and plain values, nested in any way.
    """

    def __init__(self, place: str, identity: Any, device: torch.device) -> None:
        self.folder = cache_folder() / place / _hash([_SOURCE, _versions(), _arithmetic(device), identity])

    def get(self, inputs: Any, compute: Callable[[], Arrays]) -> Arrays:
        path = self.folder / f"{_hash(inputs)}.npz"
        with suppress(OSError):  # another process may finish, and remove it
            if is_sound(path):
                with suppress(OSError):  # a read-only cache is still read
                    os.utime(path)
                with np.load(path, allow_pickle=False) as stored:
                    return dict(stored)
        arrays: dict[str, Any] = compute()
        unfinished = path.with_name(f".{uuid4().hex}.npz")  # runs side by side may write the same result
        with suppress(OSError):
            _trim(cache_folder() / SHARED)
            with sealing(unfinished) as file:
                np.savez(file, **arrays)
            unfinished.replace(path)
        return arrays


@contextmanager
def resuming(identity: Any, device: torch.device) -> Iterator[Shelf]:
    """For the finished pieces of one long scoring. They are removed only if the block reaches its end."""
    yield (shelf := Shelf("unfinished-scores", identity, device))
    shutil.rmtree(shelf.folder, ignore_errors=True)
