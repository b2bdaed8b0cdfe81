"""The LightningModule of a sharded run."""

import copy
import warnings
from functools import partial
from typing import Any

import torch
from torch import Tensor, distributed
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Shard
from torch.distributed.tensor.experimental import implicit_replication

from stabletrain.models.base import WorldModel
from stabletrain.models.shard_files import Piece, map_leaves
from stabletrain.training.average import copy_buffers
from stabletrain.training.launch import current_ranks
from stabletrain.training.module import FineTuner
from stabletrain.training.sharding.blocks import sharded_copy, share_like


def _local(tensor: Tensor) -> Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


class ShardedFineTuner(FineTuner):
    """Once the ranks have met, `model` and `average` are sharded. Each rank keeps one whole model on the host."""

    @property
    def _mesh(self) -> DeviceMesh:
        assert self.device_mesh is not None
        return self.device_mesh["data_parallel"]

    def configure_model(self) -> None:
        self._host = (super().world_model,)  # in a tuple, so that it is no submodule and stays off the device
        self._gathered_at = self.step
        warnings.filterwarnings("ignore", "Found a non-scalar tensor with numel=1")  # see `optimizer_step`
        self.model, root = sharded_copy(self.model, self._mesh, self.settings.speed.checkpoint_activations)
        self._under_root, self.objective.model = root.__call__, self.model
        if self.average is not None:
            self.average = sharded_copy(self.average, self._mesh)[0]
        places = self.plan.places(self.global_rank)
        if self.streams:
            self.streams.change(lambda pool: pool[places.start : places.stop].clone())

    @property
    def world_model(self) -> WorldModel:
        """The whole model, on the host. Its first use after a step gathers the weights, and must be on every rank."""
        (whole,), sharded = self._host, super().world_model
        if self._gathered_at != self.step:
            with torch.no_grad():
                for name, weight in self.model.named_parameters():
                    if weight.requires_grad:
                        new = sharded.get_parameter(name)
                        whole.get_parameter(name).copy_(new.full_tensor() if isinstance(new, DTensor) else new)
            copy_buffers(self.model, whole)
            self._gathered_at = self.step
        return whole

    @staticmethod
    def _for_scoring(sharded: WorldModel, whole: WorldModel) -> WorldModel:
        """`sharded`, with the state dict of `whole`, whose hash a scoring records."""
        view: Any = copy.copy(sharded)
        view.state_dict = whole.state_dict
        return view

    def merged_model(self) -> WorldModel:
        """The sharded model, to be scored by all ranks together. Its adapters act as if they had been merged."""
        return self._for_scoring(super().world_model, super().merged_model())

    def placed(self, model: WorldModel) -> WorldModel:
        return self._for_scoring(sharded_copy(model, self._mesh)[0].to(self.device), model)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        restored, self._restored = self._restored, {}
        optimizer = super().configure_optimizers()
        if restored:
            saved = restored["optimizer"]
            weights = [weight for group in optimizer.param_groups for weight in group["params"]]
            shares = {
                number: {
                    key: value if key == "step" else share_like(weights[number], value) for key, value in own.items()
                }
                for number, own in saved["state"].items()
            }
            optimizer.load_state_dict(saved | {"state": shares})
        return optimizer

    def training_step(self, batch: dict[str, Tensor], batch_idx: int) -> Tensor:
        return self._under_root(partial(super().training_step, batch, batch_idx))

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        """FSDP has averaged the blocks' gradients over the ranks. This averages the others."""
        super().on_before_optimizer_step(optimizer)
        for weight in self.parameters():
            if weight.grad is not None and not isinstance(weight, DTensor):
                distributed.all_reduce(weight.grad)
                weight.grad /= self.trainer.world_size

    def optimizer_step(self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Any = None) -> None:
        with implicit_replication():  # clipping and AdamW take sharded and whole tensors in one list
            super().optimizer_step(epoch, batch_idx, optimizer, optimizer_closure)

    def require_finite_weights(self) -> None:
        """Every rank must call this."""
        finite = all(_local(weight).isfinite().all() for weight in self.model.parameters() if weight.requires_grad)
        if not all(current_ranks().gather(finite)):
            raise self.diverged("The weights are")

    def _whole_pool(self, pool: Tensor) -> Tensor:
        """It is whole only in name: each rank goes on holding its own rows."""
        return DTensor.from_local(pool, self._mesh, [Shard(0)])

    def training_state(self) -> dict[str, Any]:
        """As in any run, with this rank's `Piece` in the place of each sharded tensor."""

        def piece(value: Any) -> Any:
            return Piece(value.to_local().detach().to("cpu", copy=True)) if isinstance(value, DTensor) else value

        return map_leaves(piece, super().training_state())
