"""A World Stability callback for any LightningModule."""

import math
from collections.abc import Callable
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from stabletrain.evaluation.api import Data, prepare, python_config
from stabletrain.evaluation.measures.distances import Distances
from stabletrain.evaluation.result import Result
from stabletrain.report.text import score_line
from stabletrain.training.launch import current_ranks
from stabletrain.training.module import FineTuner
from stabletrain.utils.terminal import say


def _own_model(module: LightningModule) -> Any:
    return module.world_model if isinstance(module, FineTuner) else module


class WorldStability(Callback):
    """Scores the validation loops of `data` before the first step, every `every` steps, and after the last.

    `model` picks the object with `rollout` out of the LightningModule; by default it is the module itself, or
    the `world_model` of stabletrain's own. The rest is as for `stabletrain.evaluate`. Scores go to the Trainer's
    loggers under `stability/`. For a `ModelCheckpoint`, monitor `stability/ws`: the first distance's score, or
    infinity if a check failed. Under `protocol="replay"` it is `stability/replay`.
    """

    def __init__(
        self,
        data: Data,
        *,
        model: Callable[[Any], Any] = _own_model,
        actions: str | None = None,
        distances: Distances | None = None,
        **settings: Any,
    ) -> None:
        self.config, self.pick, self.distances = python_config(data, actions, distances, settings), model, distances
        self.result: Result | None = None
        """The latest."""
        self._step: int | None = None

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._model, self._evaluator = prepare(self.pick(pl_module), self.config, self.distances, "validation")

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._score(trainer)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        every = self.config.eval.every
        if every and self._step is not None and trainer.global_step // every > self._step // every:
            self._score(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._score(trainer)

    def _score(self, trainer: Trainer) -> None:
        if trainer.global_step == self._step or not self.config.eval.every:
            return
        self._step = trainer.global_step
        result = self.result = self._evaluator.score(self._model, current_ranks())
        assert result is not None
        numbers = {f"stability/{key}": value for key, value in result.numbers().items() if value is not None}
        for logger in trainer.loggers:  # at once: the module's own log keeps only every so many steps
            logger.log_metrics(numbers, step=self._step)
        headline = math.inf if result.flags else result.scores[result.headlines[0]]["mean"]
        for key, value in (numbers | {f"stability/{result.kind}": headline}).items():
            trainer.callback_metrics[key] = torch.tensor(value, device=trainer.strategy.root_device)
        say(f"Step {self._step}: {score_line(result)}")
