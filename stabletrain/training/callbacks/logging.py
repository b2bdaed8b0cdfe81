"""`metrics.jsonl`, which has every number of a run, and the callback that writes its training rows."""

import json
import math
import os
import time
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer
from torch import Tensor, nn
from torch.distributed.tensor import DTensor
from torch.nn.utils import get_total_norm

from stabletrain.config.training import TrainSettings
from stabletrain.evaluation.result import Result
from stabletrain.training.callbacks.steps import StepCallback
from stabletrain.training.callbacks.wandb.dashboard import Dashboard, Row
from stabletrain.training.launch import write_on_first_rank
from stabletrain.training.module import FineTuner
from stabletrain.training.optim.schedule import learning_rate
from stabletrain.utils.files import write_text

FORMAT = 1


def _line(row: Row) -> str:
    return json.dumps(row, allow_nan=False) + "\n"


def _is_logged(step: int, train: TrainSettings) -> bool:
    return step % train.log_every == 0 or step == train.steps


def _squared_norm(model: nn.Module, ranks: int) -> Tensor:
    """Of the gradients. Its mean over ranks is the whole's, since a shard is on one rank and any other on all."""
    gradients = [weight.grad for weight in model.parameters() if weight.grad is not None]
    whole = get_total_norm([one for one in gradients if not isinstance(one, DTensor)])
    shards = get_total_norm([one.to_local() for one in gradients if isinstance(one, DTensor)])
    return whole.double().square() + ranks * shards.double().square()


class Journal:
    """A row has `step`, `kind` (`train`, `validation` or `test`) and numbers. The first rank writes."""

    def __init__(self, out: Path, resumed_at: int, dashboard: Dashboard) -> None:
        """Rows from after the checkpoint are dropped: those steps are about to be taken again."""
        self.path, self.dashboard = out / "metrics.jsonl", dashboard
        lines = self.path.read_bytes().split(b"\n")[:-1] if self.path.exists() else []  # less a torn last line
        self._written: list[Row] = [json.loads(line) for line in lines]
        self.rows = [row for row in self._written if row["step"] <= resumed_at]

    def open(self) -> None:
        write_text(self.path, "".join(map(_line, self.rows)))
        self.dashboard.open(self._written)
        for row in self.rows:  # it passes over those that it has
            self.dashboard.log(row)

    def has(self, kind: str, step: int) -> bool:
        return any(row["kind"] == kind and row["step"] == step for row in self.rows)

    def add(self, kind: str, step: int, numbers: dict[str, Any], result: Result | None = None) -> None:
        """Every rank must call this."""
        row = {"format": FORMAT, "kind": kind, "step": step, **numbers}

        def write() -> None:
            with self.path.open("a", encoding="utf-8") as file:
                file.write(_line(row))
                file.flush()
                os.fsync(file.fileno())
            self.dashboard.log(row, result)

        write_on_first_rank(str(self.path), write)
        self.rows.append(row)


class TrainingLog(StepCallback):
    """Averages the loss over ranks and steps, and stops a run whose loss is not finite."""

    def __init__(self, journal: Journal, running: dict[str, float] | None) -> None:
        self.journal = journal
        self.running = running or {"loss": 0.0, "steps": 0, "seconds": 0.0, "total_seconds": 0.0}
        """Sums since the last row. Checkpoints hold them, so that a resume does not show in the curve."""
        self._losses, self._began = list[Tensor](), 0.0  # the whole loss and then its terms, for each batch

    def restart_clock(self) -> None:
        self._began = time.perf_counter()

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.restart_clock()

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: Any, optimizer: Any) -> None:
        if _is_logged(pl_module.step + 1, pl_module.settings):
            self._squared_norm = _squared_norm(pl_module, trainer.world_size).to(pl_module.device)

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        terms = (term / trainer.accumulate_grad_batches for term in pl_module.objective.logged.values())
        self._losses.append(torch.stack([outputs["loss"], *terms]).detach())  # Lightning has divided the whole
        super().on_train_batch_end(trainer, pl_module, outputs, batch, batch_idx)

    def after_step(self, module: FineTuner) -> None:
        own, self._losses = torch.stack(self._losses).double().sum(dim=0), []
        loss, *terms = (module.trainer.strategy.reduce(own, reduce_op="sum") / module.trainer.world_size).tolist()
        if not math.isfinite(loss):
            raise module.diverged("The loss is")
        running, train, seconds = self.running, module.settings, time.perf_counter() - self._began
        names = ["loss", *(f"loss_{name}" for name in module.objective.logged)]
        running.update(
            {name: running.get(name, 0.0) + value for name, value in zip(names, [loss, *terms], strict=True)}
        )
        running["steps"] += 1
        running["seconds"] += seconds
        running["total_seconds"] += seconds
        if _is_logged(module.step, train):
            norm = float(
                module.trainer.strategy.reduce(self._squared_norm, reduce_op="sum") / module.trainer.world_size
            )
            speed = running["steps"] * train.batch_size / running["seconds"]
            numbers = {
                **{name: running[name] / running["steps"] for name in running if name.startswith("loss")},
                "lr": learning_rate(train, module.step - 1),
                "gradient_norm": math.sqrt(norm) if math.isfinite(norm) else None,  # fp16 skips such a step
                "samples_per_second": speed,
                "frames_per_second": speed * train.targets,
            }
            self.journal.add("train", module.step, numbers)
            running.update({name: 0.0 for name in running if name.startswith("loss")}, steps=0, seconds=0.0)
