"""Running a sweep's commands: one after another, or side by side on this node's devices."""

import os
import signal
import subprocess
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

from stabletrain.utils.errors import RunError, UserError
from stabletrain.utils.subcommand import PARENT
from stabletrain.utils.terminal import doing, say

LOGS = "logs"
LAST_LINES = 12  # of a failed job's log, which are shown
Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class Job:
    name: str
    """Its folder, below the sweep's."""
    command: list[str]
    devices: int = 1
    accelerator: str = "auto"


def environment_of_one_task() -> dict[str, str]:
    """In a batch script, SLURM counts tasks that srun has not started, and a job would wait for them."""
    return {k: v for k, v in os.environ.items() if not k.startswith(("SLURM_NTASKS", "SLURM_STEP_NUM_TASKS"))}


def show_end(job: Job, status: int, log: Path) -> None:
    say(f"{job.name} {f'failed with exit status {status}' if status else 'is done'}.")
    if status and log.is_file():
        with log.open(encoding="utf-8", errors="replace") as file:
            say(f"The end of {log}:\n{''.join(deque(file, LAST_LINES)).rstrip()}")


class Jobs(ABC):
    """Runs up to `width` jobs at a time, and passes a SIGTERM or Ctrl-C on to them."""

    def __init__(self, width: int) -> None:
        self.width, self.received = width, 0
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self.stop)

    def stop(self, number: int, frame: Any = None) -> None:
        """Start no more jobs, and have those in progress save and end."""
        self.received = self.received or number

    @abstractmethod
    def _run(self, job: Job) -> int: ...

    def run(self, job: Job) -> int:
        """Wait for its exit status. Several threads may call this."""
        status = 0 if self.received else self._run(job)
        if self.received:
            raise RunError("The sweep was interrupted. Repeat the command to go on.", 128 + self.received)
        return status

    def each(self, work: Callable[[Item], Outcome], items: Sequence[Item]) -> list[Outcome]:
        """`work` on every item, `width` at a time. An error in one stops the others, and is then raised."""
        if self.width == 1:
            return [work(item) for item in items]
        errors: list[Exception] = []

        def guarded(item: Item) -> Any:
            try:
                return work(item)
            except Exception as error:
                errors.append(error)
                self.stop(signal.SIGTERM)

        with ThreadPoolExecutor(self.width) as threads:
            outcomes = list(threads.map(guarded, items))
        if errors:
            raise errors[0]
        return outcomes


def share_node(width: int, devices: int, gpus: Sequence[str] | None) -> list[dict[str, str]]:
    """The environment for each of `width` places of so many `devices`. `gpus` are the visible ones; None is the CPU."""
    if width == 1:
        return [{}]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS") or str(max(1, cores // (width * devices)))}
    if gpus is None:
        return [threads] * width
    if width * devices > len(gpus):
        raise UserError(
            f"sweep.parallel: {width} points of {devices} GPU(s) each need {width * devices}, and {len(gpus)} are "
            "visible. Lower sweep.parallel or train.devices."
        )
    return [threads | {"CUDA_VISIBLE_DEVICES": ",".join(gpus[n * devices : (n + 1) * devices])} for n in range(width)]


class LocalJobs(Jobs):
    """Each job takes a free one of `places`, from `share_node`. Side by side, jobs write to logs below `out`."""

    def __init__(self, places: Sequence[dict[str, str]], out: Path) -> None:
        self.out, self.running = out, set[Any]()
        self.free: SimpleQueue[dict[str, str]] = SimpleQueue()
        for place in places:
            self.free.put(place)
        super().__init__(len(places))

    def stop(self, number: int, frame: Any = None) -> None:
        super().stop(number)
        for process in list(self.running):
            process.terminate()  # a terminal has sent it the Ctrl-C already, and a second would skip its save

    def _run(self, job: Job) -> int:
        with ExitStack() as stack:
            stack.callback(self.free.put, place := self.free.get())
            options: dict[str, Any] = {"env": environment_of_one_task() | place | {PARENT: str(os.getpid())}}
            log = self.out / LOGS / f"{job.name}.log"
            if self.width > 1:
                log.parent.mkdir(parents=True, exist_ok=True)
                options |= {"stdout": stack.enter_context(log.open("ab")), "stderr": subprocess.STDOUT}
                options["env"].pop("MASTER_PORT", None)  # each job's ranks must find a port of their own
                say(f"{job.name} has started, and writes to {log}")
            self.running.add(process := subprocess.Popen(job.command, **options))
            stack.callback(self.running.remove, process)
            if self.received:  # while it was being started
                process.terminate()
            with doing(f"Running {job.name}" if self.width > 1 else None):  # alone, it speaks for itself
                status = process.wait()
        if status in (130, 143):
            self.stop(status - 128)
        elif self.width > 1 and not self.received:
            show_end(job, status, log)
        return status
