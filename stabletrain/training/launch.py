"""How many ranks there are, who starts them, and the `Trainer` for that."""

import logging
import os
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from lightning import Callback, Trainer
from lightning.pytorch.plugins import environments
from torch import distributed

from stabletrain.config.training import TrainSettings
from stabletrain.training import slurm
from stabletrain.training.rank_timeout import RollCallDDP, RollCallFSDP, patience
from stabletrain.training.samples import BatchPlan
from stabletrain.training.sharding.turns import TURNS
from stabletrain.utils.errors import RunError, UserError, summary
from stabletrain.utils.ranks import Ranks, wait_for_all
from stabletrain.utils.terminal import process_rank

_FIRST_RANK = "STABLETRAIN_FIRST_RANK_PID"
_PRECISIONS: dict[str, Any] = {"float32": "32-true", "bf16-mixed": "bf16-mixed", "fp16-mixed": "16-mixed"}


def _gather(value: Any) -> list[Any]:
    TURNS.finish()
    wait_for_all()
    values: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(values, value)
    return values


def current_ranks() -> Ranks:
    if not distributed.is_initialized():
        return Ranks()
    return Ranks(distributed.get_rank(), distributed.get_world_size(), _gather)


def write_on_every_rank(what: str, write: Callable[[], None]) -> None:
    """Every rank must call this. If any cannot write, all stop together."""
    failure = None
    try:
        write()
    except Exception as error:  # torch and safetensors wrap the system's error in types of their own
        failure = summary(error.__context__ if isinstance(error.__context__, OSError) else error)
    if failure := next(filter(None, current_ranks().gather(failure)), None):
        raise RunError(
            f"Cannot write {what}: {failure}. The last checkpoint is intact. Free some disk space, or mend the "
            "folder's permissions, and repeat the command to resume."
        )


def write_on_first_rank(what: str, write: Callable[[], None]) -> None:
    """Every rank must call this. If the first cannot write, all stop together."""
    write_on_every_rank(what, write if current_ranks().rank == 0 else lambda: None)


@dataclass(frozen=True)
class Launch:
    launcher: Literal["self", "torchrun", "slurm"]
    nodes: int
    devices: int
    """Per node."""
    accelerator: str

    @classmethod
    def detect(cls, train: TrainSettings) -> "Launch":
        env = os.environ
        launcher: Literal["self", "torchrun", "slurm"] = "self"
        ranks = devices = train.devices or 1
        if "TORCHELASTIC_RUN_ID" in env:
            launcher, ranks, devices = "torchrun", int(env["WORLD_SIZE"]), int(env["LOCAL_WORLD_SIZE"])
        elif (tasks := slurm.running_tasks(train.devices)) > 1:
            launcher, ranks, devices = "slurm", tasks, max(1, tasks // slurm.nodes())
            env.setdefault("SLURM_NTASKS_PER_NODE", str(devices))  # Lightning insists on it
        if process_rank() >= ranks or ranks % devices:
            raise UserError(
                f"This is rank {process_rank()} of a launch that is not understood. Use torchrun, srun with "
                "--ntasks-per-node, or one process with train.devices."
            )
        if launcher != "self" and train.devices not in (None, 1, devices):
            raise UserError(
                f"train.devices is {train.devices}, but {launcher} started {devices} processes on each node. "
                "Leave train.devices unset."
            )
        gpus = torch.cuda.device_count()
        accelerator = ("cuda" if gpus else "cpu") if train.accelerator == "auto" else train.accelerator
        if accelerator == "cuda" and gpus < devices:
            raise UserError(
                f"{devices} GPU(s) are needed on this node, and {gpus} are visible. Lower train.devices, or "
                "set train.accelerator=cpu."
            )
        if accelerator == "cpu" and train.precision == "fp16-mixed":
            raise UserError("train.precision=fp16-mixed needs a GPU. Use float32 or bf16-mixed.")
        if train.strategy == "fsdp" and ranks == 1:
            raise UserError(
                "train.strategy=fsdp shares the model among several devices, and there is one. Raise train.devices, or "
                "set train.strategy=ddp. A run may change between the two when it resumes."
            )
        BatchPlan.of(train, ranks)
        return cls(launcher, ranks // devices, devices, accelerator)

    @property
    def ranks(self) -> int:
        return self.nodes * self.devices

    @property
    def device(self) -> torch.device:
        """The one that Lightning will give this rank."""
        return (
            torch.device("cuda", process_rank() % self.devices) if self.accelerator == "cuda" else torch.device("cpu")
        )

    @property
    def is_child(self) -> bool:
        """Whether this process was started by Lightning, from the one that the user started."""
        return self.launcher == "self" and process_rank() > 0

    def trainer(self, train: TrainSettings, steps: int, callbacks: Sequence[Callback]) -> Trainer:
        for name in ("lightning.pytorch", "lightning.fabric"):  # banners, and tips on features we replace
            logging.getLogger(name).setLevel(logging.ERROR)
        warnings.filterwarnings("ignore", module=r"lightning\.")
        if self.accelerator == "cuda":
            torch.set_float32_matmul_precision("high")
        if self.is_child:
            parent = int(os.environ.get(_FIRST_RANK, os.getppid()))  # which may have died already
            threading.Thread(target=_exit_with_parent, args=[parent], daemon=True).start()
        # Ranks that are started here begin only now, and must repeat all that this one has done so far.
        starts_others = self.launcher == "self" and self.ranks > 1 and "LOCAL_RANK" not in os.environ
        if starts_others:
            os.environ[_FIRST_RANK] = str(os.getpid())
        environment = {
            "self": environments.LightningEnvironment,
            "torchrun": environments.TorchElasticEnvironment,
            "slurm": lambda: environments.SLURMEnvironment(auto_requeue=False),
        }[self.launcher]
        strategy: Any = "auto"
        if self.ranks > 1:
            wait = patience(1800 if starts_others else 300)
            strategy = RollCallFSDP(wait, self.ranks) if train.strategy == "fsdp" else RollCallDDP(wait)
        return Trainer(
            accelerator=self.accelerator,
            devices=self.devices,
            num_nodes=self.nodes,
            strategy=strategy,
            plugins=[environment()],
            precision=_PRECISIONS[train.speed.precision],
            max_steps=steps,
            accumulate_grad_batches=BatchPlan.of(train, self.ranks).accumulation,
            gradient_clip_val=train.gradient_clip,
            callbacks=list(callbacks),
            use_distributed_sampler=False,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )


def _exit_with_parent(parent: int) -> None:
    """Lightning's first rank watches the others, but nothing watches it."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)
