"""The progress bar. In a log file, where a bar cannot move, it is a line every half minute."""

import time
from datetime import timedelta
from typing import Any

from lightning import Trainer

from stabletrain.training.callbacks.logging import TrainingLog
from stabletrain.training.callbacks.steps import StepCallback
from stabletrain.training.module import FineTuner
from stabletrain.utils.terminal import console, progress_bar, say

LINE_SECONDS = 30


class ProgressDisplay(StepCallback):
    """It follows the callbacks that save and score, so that their time is not counted as training."""

    def __init__(self, log: TrainingLog) -> None:
        self.training_log = log
        self.bar = progress_bar(transient=True)

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._began = self._spoke = time.monotonic()
        self._task = self.bar.add_task("Training", total=pl_module.settings.steps, completed=pl_module.step)
        self.bar.start()

    def after_step(self, module: FineTuner) -> None:
        losses = (row["loss"] for row in reversed(self.training_log.journal.rows) if row["kind"] == "train")
        loss = next((f", loss {loss:.4f}" for loss in losses), "")
        self.bar.update(self._task, completed=module.step, description=f"Training{loss}")
        now, left = time.monotonic(), module.settings.steps - module.step
        if not left:
            self.bar.stop()
        elif not console.is_terminal and now - self._spoke > LINE_SECONDS:
            self._spoke = now
            remaining = timedelta(seconds=round((now - self._began) / module.global_step * left))
            say(f"Step {module.step}/{module.settings.steps}{loss}, {remaining} left")
        self.training_log.restart_clock()

    def on_exception(self, trainer: Trainer, pl_module: Any, exception: BaseException) -> None:
        self.bar.stop()
