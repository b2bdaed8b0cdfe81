"""How a backbone's network is called: compiled, recomputed, in bfloat16, or replayed as a CUDA graph."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

from stabletrain.models import graphs
from stabletrain.utils.randomness import Noise

Network = Callable[..., Any]
"""From tensors, some of which may be None, to a tensor or a tuple of them."""


def blocks_of(model: nn.Module) -> list[nn.Module]:
    """Its modules of the classes that it, or a network in it, names in diffusers' `_no_split_modules`."""
    names = {name for module in model.modules() for name in getattr(module, "_no_split_modules", None) or ()}
    return [module for module in model.modules() if type(module).__name__ in names]


def recomputed(network: Network) -> Network:
    """It keeps only its inputs for the backward pass, and runs again there."""
    return partial(checkpoint, network, use_reentrant=False)


class Runner:
    """By default it simply calls. `compile` and `recompute` apply where gradients are taken.

    A network that has blocks is recomputed block by block, and any other whole.
    """

    def __init__(self, static_shapes: bool = False) -> None:
        self.static_shapes = static_shapes
        self.compile = self.recompute = self._bf16 = self._casts_once = False
        self._compiled: dict[Network, Network] = {}
        self._blocks: dict[Network, list[tuple[Any, Network]]] = {}
        self._graphs: dict[Any, graphs.Graph] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of a model starts plain, since what is kept here belongs to the original's weights."""
        return Runner, (self.static_shapes,)

    @contextmanager
    def sampling(self, bf16: bool, graphs: bool | Literal["auto"]) -> Iterator[None]:
        """The model must stay on its device meanwhile. Graphs are for CUDA, and their memory is freed at the end."""
        before = self._bf16, self._graphs
        self._bf16, self._graphs = bf16, {} if (self.static_shapes if graphs == "auto" else graphs) else None
        try:
            yield
        finally:
            self._bf16, self._graphs = before

    @contextmanager
    def casting_once(self) -> Iterator[None]:
        """Under autocast, the calls that take gradients share one cast of each weight. None may change meanwhile."""
        self._casts_once = True
        try:
            yield
        finally:
            self._casts_once = False
            torch.clear_autocast_cache()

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

    def replays_on(self, device: torch.device) -> bool:
        return self._graphs is not None and device.type == graphs.DEVICE

    def replayed(self, function: graphs.Function, *arguments: Any) -> Any:
        """`function(*arguments)`, as a graph if those are on. Other arguments than tensors must be hashable.

        The first may be a `Noise`. What `function` itself would replay is part of its graph, unless that has failed.
        """
        if (known := self._graphs) is None or not self.replays_on(graphs.tensors_in(arguments)[0].device):
            return function(*arguments)
        leaves = (leaf for leaf in tree_leaves((function, arguments)) if not isinstance(leaf, Noise))
        key = tuple((leaf.shape, leaf.dtype) if isinstance(leaf, Tensor) else leaf for leaf in leaves)
        if key not in known:
            known[key] = (graphs.NoisyGraph if isinstance(arguments[0], Noise) else graphs.Graph)(function)
        self._graphs = known if known[key].has_failed else None
        try:
            return known[key](*arguments)
        finally:
            self._graphs = known

    def __call__(self, network: Network, first: Tensor, *others: Tensor | None) -> Any:
        arguments = (first, *others)
        if torch.is_grad_enabled():
            shares = self._casts_once and not first.is_meta and torch.is_autocast_enabled(kind := first.device.type)
            with torch.autocast(kind, cache_enabled=True) if shares else nullcontext():
                return self._train(network, *arguments)
        if not (self._bf16 or first.is_cuda or torch.is_autocast_enabled("cpu")):  # there is nothing to switch
            return self.replayed(network, *arguments)
        # A graph would outlive the casts that autocast keeps.
        with torch.autocast(first.device.type, torch.bfloat16, self._bf16, cache_enabled=False):
            return self.replayed(network, *arguments)
