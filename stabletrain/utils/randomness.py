"""Randomness derived from keys, so that batching, ranks and resuming change nothing."""

import hashlib
import math
import zlib
from collections.abc import Callable, Iterable
from functools import cached_property, reduce

import numpy as np
import torch

from stabletrain.utils.devices import send

Key = tuple[int | str, ...]
Draw = tuple[tuple[str, ...], Callable[..., object], tuple[int, ...]]
"""One call of a `Noise`: the branches that lead to it, its distribution and its shape."""
# SplitMix64 (Steele et al., 2014), with its constants as signed numbers: the counter's stride, and two mixing rounds.
_STRIDE = 0x9E3779B97F4A7C15 - 2**64
_ROUNDS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64))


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
        self._branches: dict[str, Noise] = {}

    @cached_property
    def _rows(self) -> list[np.random.Generator]:
        return [generator(*key) for key in self.keys]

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

    def take(self, draw: Draw) -> torch.Tensor:
        return reduce(Noise.branch, draw[0], self)._next(*draw[1:])

    def put(self, rows: Iterable[int], other: "Noise") -> None:
        """Go on in these rows with the streams of `other`, and of its branches."""
        for row, key, stream in zip(rows := list(rows), other.keys, other._rows, strict=True):
            self.keys[row], self._rows[row] = key, stream
        for name, branch in self._branches.items():
            branch.put(rows, other.branch(name))

    def branch(self, name: str) -> "Noise":
        """An independent stream, for a method whose draws must not shift those of the base model."""
        if name not in self._branches:
            self._branches[name] = type(self)([(*key, name) for key in self.keys], self.device)
        return self._branches[name]


class RelayedNoise(Noise):
    """It asks `source` for each draw, which can so note them, or give ones that were made beforehand."""

    def __init__(self, source: Callable[[Draw], torch.Tensor], branches: tuple[str, ...] = ()) -> None:
        self.source, self.branches = source, branches

    def _next(self, draw: Callable[..., object], shape: tuple[int, ...]) -> torch.Tensor:
        return self.source((self.branches, draw, shape))

    def branch(self, name: str) -> Noise:
        return RelayedNoise(self.source, (*self.branches, name))


def splitmix(states: torch.Tensor, first: int, count: int) -> torch.Tensor:
    """(rows, count) int64: the top 24 bits, signed, of SplitMix64's numbers from `first` on, for `states` (rows, 1)."""
    z = states.add(torch.arange(first + 1, first + count + 1, device=states.device), alpha=_STRIDE)
    for shift, factor in _ROUNDS:  # torch shifts the sign in, so that is masked off
        z = z.bitwise_xor_((z >> shift).bitwise_and_(2 ** (64 - shift) - 1)).mul_(factor)
    return z >> 40  # the generator's last round changes only lower bits


class CounterNoise(Noise):
    """Training's noise. Each number is a hash of its row's key and its place in the stream, made on the device."""

    _drawn = 0

    @cached_property
    def _states(self) -> torch.Tensor:
        digests = (hashlib.blake2b("/".join(map(str, key)).encode(), digest_size=8).digest() for key in self.keys)
        states = [int.from_bytes(digest, signed=True) for digest in digests]
        return send(torch.tensor(states, dtype=torch.int64), self.device)[:, None]

    def _whole(self, shape: tuple[int, ...]) -> torch.Tensor:
        """From -2²³ to 2²³ - 1. float32 holds them exactly, and the halves between them too."""
        first, self._drawn = self._drawn, self._drawn + math.prod(shape)
        return splitmix(self._states, first, math.prod(shape)).float().view(len(self.keys), *shape)

    def normal(self, *shape: int) -> torch.Tensor:
        return self._whole(shape).add_(0.5).mul_(2**-23).erfinv_().mul_(math.sqrt(2))

    def uniform(self, *shape: int) -> torch.Tensor:
        return self._whole(shape).mul_(2**-24).add_(0.5)
