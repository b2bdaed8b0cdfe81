"""CUDA graphs, which launch a function's many small operations as one."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from stabletrain.utils.errors import UserError, summary
from stabletrain.utils.randomness import Draw, Noise, RelayedNoise
from stabletrain.utils.terminal import say

DEVICE = "cuda"
CHECKED_CALLS = 3  # more than one, so that a value that was frozen into the graph shows
TOLERANCE, OUTLIERS = 1e-2, 0.01  # a GPU adds in no fixed order, which tips a few close decisions
_OTHER_NOISE = "The sampler asks for other noise from frame to frame. Set eval.graphs=false."
Function = Callable[..., Any]
"""From tensors to tensors, nested in tuples. It changes nothing, and reads only those, weights and constants."""


def tensors_in(nested: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, Tensor)]


def capture(function: Function, arguments: tuple[Any, ...]) -> Function:
    inputs, graph = tree_map_only(Tensor, Tensor.clone, arguments), torch.cuda.CUDAGraph()
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        function(*inputs)  # libraries choose their kernels on a first call, which cannot be captured
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):  # a loader may pin memory
            outputs = function(*inputs)

    def replay(*given: Any) -> Any:
        for own, new in zip(tensors_in(inputs), tensors_in(given), strict=True):
            own.copy_(new)
        graph.replay()
        return tree_map_only(Tensor, Tensor.clone, outputs)

    return replay


def _agree(replayed: Any, plain: Any) -> bool:
    """Indices are left out. Where they tie, they may differ, and where they matter, so do the numbers."""
    pairs = zip(tensors_in(replayed), tensors_in(plain), strict=True)
    close = (one.isclose(other, TOLERANCE, TOLERANCE, True) for one, other in pairs if other.is_floating_point())
    return all(marks.float().mean() >= 1 - OUTLIERS for marks in close)


class Graph:
    """`function` for arguments of one shape. It is replayed only once the graph has matched several plain calls."""

    def __init__(self, function: Function) -> None:
        self.function, self.replay, self.unchecked = function, function, CHECKED_CALLS
        self.has_failed = False

    def _give_up(self, reason: str) -> None:
        say(f"Rollouts go on more slowly, without one of their CUDA graphs: {reason}.")
        self.replay, self.unchecked, self.has_failed = self.function, 0, True

    def __call__(self, *arguments: Any) -> Any:
        if not self.unchecked:
            return self.replay(*arguments)
        plain, self.unchecked = self.function(*arguments), self.unchecked - 1
        try:
            if self.replay is self.function:
                self.replay = capture(self.function, arguments)
            if not _agree(self.replay(*arguments), plain):
                self._give_up("it does not compute what the plain call does")
        except RuntimeError as error:
            self._give_up(summary(error))
        return plain


class NoisyGraph(Graph):
    """For a function that takes a `Noise` first. Its first call shows the draws, which the host then makes ahead."""

    def __init__(self, function: Function) -> None:
        super().__init__(self._with_draws)
        self.noisy = function
        self.draws: list[Draw] | None = None

    def _with_draws(self, drawn: list[Tensor], *arguments: Any) -> Any:
        ready = list(zip(self.draws or (), drawn, strict=True))

        def given(draw: Draw) -> Tensor:
            if not ready or ready[0][0] != draw:
                raise UserError(_OTHER_NOISE)
            return ready.pop(0)[1].clone()  # a sampler may change it in place

        outputs = self.noisy(RelayedNoise(given), *arguments)
        if ready:
            raise UserError(_OTHER_NOISE)
        return outputs

    def __call__(self, noise: Noise, *arguments: Any) -> Any:
        if self.draws is not None:
            return super().__call__([noise.take(draw) for draw in self.draws], *arguments)
        asked: list[Draw] = []

        def noted(draw: Draw) -> Tensor:
            asked.append(draw)
            return noise.take(draw)

        outputs = self.noisy(RelayedNoise(noted), *arguments)
        self.draws = asked
        return outputs
