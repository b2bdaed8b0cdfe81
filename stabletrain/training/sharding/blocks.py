"""Sharding a model's transformer blocks with PyTorch's `fully_shard`. Every rank keeps its other weights whole.

Those are few, and methods read them outside any call of the network, where FSDP would not have gathered them.
"""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor

from stabletrain.models.base import WorldModel
from stabletrain.models.runner import blocks_of, recomputed
from stabletrain.models.shard_files import Pieces
from stabletrain.training.sharding.turns import TURNS


class Root(nn.Module):
    """The one module that FSDP needs above the blocks. A world model has no `forward`, and is saved by its class."""

    def __init__(self, blocks: list[nn.Module]) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(blocks)

    def forward(self, work: Callable[[], Any]) -> Any:
        """Do `work`, which calls the blocks. The calls that take gradients must be the same on every rank."""
        result = work()
        TURNS.finish()
        return result


def sharded_copy(whole: WorldModel, mesh: DeviceMesh, recompute: bool = False) -> tuple[WorldModel, Root]:
    """A copy of `whole` whose blocks are sharded. They visit the device one at a time, and `whole` stays on the host.

    With `recompute`, a block keeps only its inputs for the backward pass. Every rank must call this.
    """
    own = {
        id(weight): nn.Parameter(weight.detach().contiguous(), weight.requires_grad) for weight in whole.parameters()
    }
    model = copy.deepcopy(whole, own)
    blocks: list[Any] = blocks_of(model)
    for number, block in enumerate(blocks):
        if recompute:
            block.forward = recomputed(block.forward)
        fully_shard(block, mesh=mesh, reshard_after_forward=True)
        # By default FSDP fetches whichever block ran before this one, which need not be the same on every rank.
        block.set_modules_to_backward_prefetch([blocks[max(0, number - 1)]])
        TURNS.add(block)
    root = Root(blocks)
    fully_shard(root, mesh=mesh)
    with torch.no_grad():
        root(lambda: None)  # FSDP takes the first module that is called for the root
    return model, root


def share_like(weight: Tensor, whole: Tensor | Pieces) -> Tensor:
    """`whole`, which has the shape of `weight`, as this rank holds `weight`. Only its own rows are read."""
    if not isinstance(weight, DTensor):
        return whole[:].contiguous()  # like the weight, since fused AdamW walks both in memory order
    mesh = weight.device_mesh
    rows = -(-len(weight) // mesh.size())  # as `torch.chunk` cuts, so the last ranks may have fewer or none
    own = whole[mesh.get_local_rank() * rows : (mesh.get_local_rank() + 1) * rows]
    return DTensor.from_local(
        own.to(weight.device, copy=True).contiguous(),
        mesh,
        weight.placements,
        shape=weight.shape,
        stride=weight.stride(),
    )
