"""What the `auto` settings become: on a GPU, they follow from the card and from what a window needs."""

import copy
from contextlib import nullcontext
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import torch
from lightning.fabric.utilities.data import suggested_max_num_workers
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.data import default_collate

from stabletrain.config.schema import Config
from stabletrain.config.training import Precision, Speed, TrainSettings
from stabletrain.training.launch import Launch
from stabletrain.training.module import FineTuner
from stabletrain.training.objective import with_host_copies
from stabletrain.training.samples import even_batch
from stabletrain.utils.terminal import say

USABLE = 0.8  # of the free memory; the rest is for the libraries' work space, and for gaps between blocks
PASSING = 1.5  # a backward pass holds about so many times the activations that were saved for it
COMPILED_FROM = 1000  # steps; a shorter run would not win back the minutes that compiling takes
MOST_WORKERS = 4


@dataclass(frozen=True)
class Card:
    free: int
    """Bytes."""
    bf16: bool
    compiles: bool
    spare_cores: int

    @classmethod
    def of(cls, device: torch.device, ranks_on_node: int) -> "Card":
        torch.cuda.empty_cache()
        modern, cores = torch.cuda.get_device_capability(device)[0] >= 8, suggested_max_num_workers(ranks_on_node)
        return cls(torch.cuda.mem_get_info(device)[0], modern, modern and find_spec("triton") is not None, cores)


@dataclass(frozen=True)
class Needs:
    """In bytes."""

    fixed: int
    """The weights, their gradients, moments and average, and the pool."""
    window: int
    """The activations that are saved for the backward pass of one window."""


def precision_for(train: TrainSettings, card: Card) -> Precision:
    return train.stated_speed.get("precision", "bf16-mixed" if card.bf16 else "float32")


def choose(train: TrainSettings, card: Card, needs: Needs | None, ranks: int, static_shapes: bool) -> Speed:
    """Stated settings stay. A sharded run has no `needs`, and its ranks must take equal batches, so it is cautious."""
    stated, share = train.stated_speed, train.batch_size // ranks
    fits = int((USABLE * card.free - needs.fixed) / (PASSING * max(1, needs.window))) if needs else 0
    batch = even_batch(share, stated.get("max_device_batch", max(1, fits) if needs else Speed().max_device_batch))
    compiles = card.compiles and static_shapes and train.steps >= COMPILED_FROM and train.strategy == "ddp"
    workers = min(MOST_WORKERS, card.spare_cores)
    return Speed(precision_for(train, card), batch, batch > fits, compiles, workers)._replace(**stated)


def _saved_bytes(module: FineTuner, rows: int, precision: str) -> int:
    """Of one batch, whose activations are counted and dropped. The run's pool and methods are left as they were."""
    data, objective, device = module.datamodule().samples, copy.copy(module.objective), module.model.device
    data.clips = copy.copy(data.clips)
    data.clips.codes, data.clips.with_pixels = None, True  # the cache of latents is filled only later
    objective.streams, objective.observed = copy.copy(objective.streams), {}
    if objective.streams:
        objective.streams.change(lambda pool: pool[:rows].to(device, copy=True))
    batch = with_host_copies(default_collate([data[0]] * rows))
    batch |= {name: value.to(device) for name, value in batch.items() if isinstance(value, Tensor)}
    saved: dict[StorageWeakRef, int] = {}

    def count(tensor: Tensor) -> Any:
        saved[StorageWeakRef(tensor.untyped_storage())] = tensor.untyped_storage().nbytes()

    scales = precision == "fp16-mixed"
    half = torch.float16 if scales else torch.bfloat16
    with (
        torch.autograd.graph.saved_tensors_hooks(count, lambda nothing: nothing),
        nullcontext() if precision == "float32" else torch.autocast(device.type, half, cache_enabled=False),
    ):
        objective(batch, module.settings.steps - 1, None if scales else lambda loss: saved.clear())
    return sum(saved.values())


def measure(module: FineTuner, precision: str) -> Needs:
    """By forward passes of one and of two windows, on the device where the model is."""
    one, two = (_saved_bytes(module, rows, precision) for rows in (1, 2))
    held = sum(tensor.nbytes for tensor in (*module.parameters(), *module.buffers()))
    trained = sum(weight.nbytes for weight in module.parameters() if weight.requires_grad)
    pools = sum(pool.nbytes for pool in module.streams.pools.values()) if module.streams else 0
    # For each trained weight: its gradient, two moments, and DDP's copy of the gradient.
    return Needs(held + 4 * trained + pools + max(0, 2 * one - two), two - one)


def _on_gpu(module: FineTuner, launch: Launch) -> Speed:
    train, needs, card = module.settings, None, Card.of(launch.device, launch.devices)
    if train.strategy == "ddp" and "auto" in (train.max_device_batch, train.checkpoint_activations):
        needs = measure(module.to(launch.device), precision_for(train, card))
    return choose(train, card, needs, launch.ranks, module.model.static_shapes)


def settle(config: Config, module: FineTuner, launch: Launch) -> None:
    """Replace each `auto` in `config.train`, which is also the module's `settings`. On a GPU, say by what."""
    train, on_gpu = config.train, launch.accelerator == "cuda"
    speed = _on_gpu(module, launch) if on_gpu else train.speed
    chosen = {name: value for name, value in speed._asdict().items() if name not in train.stated_speed}
    for name, value in chosen.items():
        setattr(train, name, value)
    words = [f"train.{name}={value}" for name, value in chosen.items()]
    if on_gpu and config.eval.graphs == "auto":
        config.eval.graphs = module.model.static_shapes
        words.append(f"eval.graphs={config.eval.graphs}")
    if on_gpu and words:
        say(f"Chosen for this GPU: {' '.join(words).lower()}")
