"""The base of our callbacks."""

from typing import Any

from lightning import Callback, Trainer

from stabletrain.training.module import FineTuner


class StepCallback(Callback):
    """A callback that counts in optimizer steps. Lightning's batch hooks fire once per accumulated batch."""

    def at_start(self, module: FineTuner) -> None:
        """Before the first step, with the model on its device and all ranks connected."""

    def after_step(self, module: FineTuner) -> None:
        pass

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.at_start(pl_module)

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if (batch_idx + 1) % trainer.accumulate_grad_batches == 0:
            self.after_step(pl_module)
