"""SIGTERM and Ctrl-C: all ranks finish the step, save, and stop together."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning import Trainer

from stabletrain.training.callbacks.steps import StepCallback
from stabletrain.training.module import FineTuner
from stabletrain.utils.errors import RunError


class Interruption(StepCallback):
    """It must be the last callback. Lightning's own handler hangs DDP if a rank but the first is signalled."""

    def __init__(self, save: Callable[[FineTuner], None]) -> None:
        self.save = save
        self.received = 0

    def _note(self, number: int, frame: Any) -> None:
        if number == self.received == signal.SIGINT:  # a second Ctrl-C does not wait
            raise KeyboardInterrupt
        self.received = number

    def _listen(self) -> dict[int, Any]:
        if threading.current_thread() is not threading.main_thread():
            return {}  # Python gives signals to the main thread only, whose program decides what they mean
        return {number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)}

    @contextmanager
    def listening(self) -> Iterator[None]:
        before = self._listen()
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._listen()  # Lightning has just put its own handler in front

    def after_step(self, module: FineTuner) -> None:
        number = self.received
        if module.trainer.world_size > 1:
            own = torch.full((), number, device=module.device)
            number = int(module.trainer.strategy.reduce(own, reduce_op="max"))
        if number:
            self.save(module)
            name = signal.Signals(number).name
            raise RunError(f"{name}: saved at step {module.step}. Repeat the command to resume.", 128 + number)

    at_start = after_step
