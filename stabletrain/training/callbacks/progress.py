"""The progress bar of training."""

from typing import Any

from lightning import Trainer

from stabletrain.training.callbacks.logging import TrainingLog
from stabletrain.training.callbacks.steps import StepCallback
from stabletrain.training.module import FineTuner
from stabletrain.utils.terminal import progress_bar


class ProgressDisplay(StepCallback):
    """It follows the callbacks that save and score, so that their time is not counted as training."""

    def __init__(self, log: TrainingLog) -> None:
        self.training_log = log
        self.bar = progress_bar(transient=True)

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._task = self.bar.add_task("Training", total=pl_module.settings.steps, completed=pl_module.step)
        self.bar.start()

    def after_step(self, module: FineTuner) -> None:
        losses = (row["loss"] for row in reversed(self.training_log.journal.rows) if row["kind"] == "train")
        loss = next((f", loss {loss:.4f}" for loss in losses), "")
        self.bar.update(self._task, completed=module.step, description=f"Training{loss}")
        if module.step == module.settings.steps:
            self.bar.stop()
        self.training_log.restart_clock()

    def on_exception(self, trainer: Trainer, pl_module: Any, exception: BaseException) -> None:
        self.bar.stop()
