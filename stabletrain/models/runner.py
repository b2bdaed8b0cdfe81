"""How a backbone's network is called: compiled, recomputed, in bfloat16, or replayed as a CUDA graph."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

Network = Callable[..., Any]
"""From tensors, some of which may be None, to a tensor or a tuple of them."""


def blocks_of(model: nn.Module) -> list[nn.Module]:
    """Its modules of the classes that it, or a network in it, names in diffusers' `_no_split_modules`."""
    names = {name for module in model.modules() for name in getattr(module, "_no_split_modules", None) or ()}
    return [module for module in model.modules() if type(module).__name__ in names]


def recomputed(network: Network) -> Network:
    """It keeps only its inputs for the backward pass, and runs again there."""
    return partial(checkpoint, network, use_reentrant=False)


class _Graph:
    def __init__(self, network: Network, arguments: tuple[Tensor | None, ...]) -> None:
        self.inputs = [None if tensor is None else tensor.clone() for tensor in arguments]
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):  # libraries choose their kernels on a first call, which cannot be captured
            network(*self.inputs)
        torch.cuda.current_stream().wait_stream(stream)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, capture_error_mode="thread_local"):  # a loader may be pinning memory
            self.outputs = network(*self.inputs)

    def __call__(self, *arguments: Tensor | None) -> Any:
        for own, given in zip(self.inputs, arguments, strict=True):
            if own is not None and given is not None:
                own.copy_(given)
        self.graph.replay()
        outputs = self.outputs
        return outputs.clone() if isinstance(outputs, Tensor) else tuple(output.clone() for output in outputs)


class Runner:
    """By default it simply calls. `compile` and `recompute` apply where gradients are taken.

    A network that has blocks is recomputed block by block, and any other whole.
    """

    def __init__(self) -> None:
        self.compile = self.recompute = self._bf16 = False
        self._compiled: dict[Network, Network] = {}
        self._blocks: dict[Network, list[tuple[Any, Network]]] = {}
        self._graphs: dict[Any, _Graph] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of a model starts plain, since what is kept here belongs to the original's weights."""
        return Runner, ()

    @contextmanager
    def sampling(self, bf16: bool, graphs: bool) -> Iterator[None]:
        """The model must stay on its device meanwhile. Graphs are for CUDA, and their memory is freed at the end."""
        before = self._bf16, self._graphs
        self._bf16, self._graphs = bf16, {} if graphs else None
        try:
            yield
        finally:
            self._bf16, self._graphs = before

    def _train(self, network: Network, *arguments: Tensor | None) -> Any:
        if self.compile and network not in self._compiled:
            self._compiled[network] = torch.compile(network, dynamic=False)
        call = self._compiled[network] if self.compile else network
        if not self.recompute:
            return call(*arguments)
        if network not in self._blocks:
            owner = getattr(network, "__self__", network)
            blocks = blocks_of(owner) if isinstance(owner, nn.Module) else []
            self._blocks[network] = [(block, recomputed(block.forward)) for block in blocks]
        try:  # only for this call, so that sampling and copies of the model have plain blocks
            for block, forward in self._blocks[network]:
                block.forward = forward
            return (call if self._blocks[network] else recomputed(call))(*arguments)
        finally:
            for block, _ in self._blocks[network]:
                del block.forward

    def __call__(self, network: Network, first: Tensor, *others: Tensor | None) -> Any:
        arguments = (first, *others)
        if torch.is_grad_enabled():
            return self._train(network, *arguments)
        if not (self._bf16 or first.is_cuda or torch.is_autocast_enabled("cpu")):  # there is nothing to switch
            return network(*arguments)
        # A graph would outlive the casts that autocast keeps.
        with torch.autocast(first.device.type, torch.bfloat16, self._bf16, cache_enabled=False):
            if self._graphs is None or not first.is_cuda:
                return network(*arguments)
            key = (network, *(None if tensor is None else (tensor.shape, tensor.dtype) for tensor in arguments))
            if key not in self._graphs:
                self._graphs[key] = _Graph(network, arguments)
            return self._graphs[key](*arguments)
