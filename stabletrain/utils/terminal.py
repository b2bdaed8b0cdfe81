"""What the user sees while a command runs. Of several ranks, only the first speaks."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import ClassVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

FIRST_LINE_SECONDS, LINE_SECONDS = 5.0, 30.0  # of silence in a wait, before its first line and before each further one
# No markup: a path or a run name in brackets must print as it is.
console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def process_rank() -> int:
    """This process's global rank, as set by torchrun, accelerate, Lightning's launcher or srun."""
    for variable in ("RANK", "LOCAL_RANK", "SLURM_PROCID"):
        if variable in os.environ:
            return int(os.environ[variable])
    return 0


def say(message: str) -> None:
    if process_rank() == 0:
        console.print(message)
        _Wait.last_word = time.monotonic()


class _Wait(threading.Thread):
    """While it is the innermost wait, it says what `describe` gives, if nothing has been said for a while."""

    open: ClassVar[list["_Wait"]] = []
    last_word = 0.0

    def __init__(self, describe: Callable[[], str]) -> None:
        super().__init__(daemon=True)
        self.describe, self._over = describe, threading.Event()

    def __enter__(self) -> None:
        self.open.append(self)
        self.start()

    def __exit__(self, *_: object) -> None:
        self.open.remove(self)
        self._over.set()

    def run(self) -> None:
        began, spoke = time.monotonic(), None
        while not self._over.wait(FIRST_LINE_SECONDS / 5):
            pause = LINE_SECONDS if spoke == _Wait.last_word else FIRST_LINE_SECONDS
            is_due = time.monotonic() - max(began, _Wait.last_word) >= pause
            if is_due and self.open[-1:] == [self] and (line := self.describe()):
                say(line)
                spoke = _Wait.last_word


def _clock(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))


@contextmanager
def doing(work: str | None) -> Iterator[None]:
    """Names a wait whose length is not known. None is for one that is meant to be silent, as a server's is."""
    began = time.monotonic()
    with _Wait(lambda: f"{work}… {_clock(time.monotonic() - began)} so far" if work else ""):
        yield


class _Bar(Progress):
    """In a file, where a bar cannot move, it is a line now and then."""

    def _line(self) -> str:
        if console.is_terminal or not self.tasks:
            return ""
        task = self.tasks[-1]
        left = f", {_clock(task.time_remaining)} left" if task.time_remaining else ""
        return f"{task.description}: {task.completed:.0f}/{task.total or 0:.0f}{left}"

    def start(self) -> None:
        super().start()
        self._waiting = ExitStack()
        self._waiting.enter_context(_Wait(self._line))

    def stop(self) -> None:
        getattr(self, "_waiting", ExitStack()).close()
        super().stop()


def progress_bar(transient: bool = False) -> Progress:
    is_hidden = process_rank() != 0 or (transient and not console.is_terminal)
    return _Bar(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
        transient=transient,
        speed_estimate_period=600,  # a step of a large model outlasts the usual half minute
        disable=is_hidden,
        auto_refresh=not is_hidden,  # or a hidden bar's `track` would count nothing until its end
    )
