"""Randomness derived from keys, so that batching, ranks and resuming change nothing."""

import zlib
from collections.abc import Callable, Iterable

import numpy as np
import torch

from stabletrain.utils.devices import send

Key = tuple[int | str, ...]


def generator(*key: int | str) -> np.random.Generator:
    words = [zlib.crc32(part.encode()) if isinstance(part, str) else int(part) for part in key]
    return np.random.default_rng([len(words), *words])  # without the length, (1,) and (1, 0) are one seed


class Noise:
    """A stream of standard normal draws for each row of a batch. A row's draws depend on its key alone.

    NumPy makes them, so they are the same on every device. A GPU goes on working while they are drawn and sent.
    """

    def __init__(self, keys: Iterable[Key], device: torch.device | str = "cpu") -> None:
        self.keys = list(keys)
        self.device = device
        self._rows = [generator(*key) for key in self.keys]
        self._branches: dict[str, Noise] = {}

    def _next(self, draw: Callable[..., object], shape: tuple[int, ...]) -> torch.Tensor:
        draws = np.empty((len(self._rows), *shape), np.float32)
        for place, row in enumerate(self._rows):
            draw(row, dtype=np.float32, out=draws[place : place + 1])
        return send(torch.from_numpy(draws), self.device)

    def normal(self, *shape: int) -> torch.Tensor:
        """The next draw: (rows, *shape)."""
        return self._next(np.random.Generator.standard_normal, shape)

    def uniform(self, *shape: int) -> torch.Tensor:
        """The next draw from [0, 1): (rows, *shape)."""
        return self._next(np.random.Generator.random, shape)

    def put(self, rows: Iterable[int], other: "Noise") -> None:
        """Go on in these rows with the streams of `other`, and of its branches."""
        for row, key, stream in zip(rows := list(rows), other.keys, other._rows, strict=True):
            self.keys[row], self._rows[row] = key, stream
        for name, branch in self._branches.items():
            branch.put(rows, other.branch(name))

    def branch(self, name: str) -> "Noise":
        """An independent stream, for a method whose draws must not shift those of the base model."""
        if name not in self._branches:
            self._branches[name] = Noise([(*key, name) for key in self.keys], self.device)
        return self._branches[name]
