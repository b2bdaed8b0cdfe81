"""Running a sweep's commands as SLURM jobs, through submitit."""

import os
import shutil
import signal
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from stabletrain.config.sweep import SlurmSettings
from stabletrain.sweep.jobs import LOGS, Job, Jobs, environment_of_one_task, show_end
from stabletrain.utils.errors import UserError, summary
from stabletrain.utils.terminal import say

WARNING_SECONDS = 300  # before the time limit, at which a job saves and goes back into the queue
POLL_SECONDS = 0.5  # submitit looks for a result's file so often, and asks SLURM far more rarely


class _OnTheNode:
    """What submitit runs. It calls `checkpoint`, from a signal handler, when the job's time is nearly up."""

    def __init__(self, command: list[str]) -> None:
        self.command, self.pid = command, 0

    def __call__(self) -> int:
        # SLURM may send submitit's signal to every process of the job, and it would kill the command unsaved.
        process = subprocess.Popen(
            self.command,
            env=environment_of_one_task(),
            stderr=subprocess.STDOUT,
            preexec_fn=lambda: signal.signal(signal.SIGUSR2, signal.SIG_IGN),
        )
        self.pid = process.pid
        return process.wait()

    def checkpoint(self) -> Any:
        from submitit.helpers import DelayedSubmission

        if self.pid:
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(self.pid, signal.SIGTERM)
                os.waitpid(self.pid, 0)  # `Popen.wait` would block, since this signal has interrupted it
        return DelayedSubmission(_OnTheNode(self.command))


def require_slurm() -> None:
    try:
        import submitit  # noqa: F401
    except ImportError as error:
        raise UserError("sweep.slurm needs submitit. Install it: pip install 'stabletrain[slurm]'.") from error
    if not (shutil.which("sbatch") and shutil.which("srun")):
        raise UserError("sweep.slurm: sbatch and srun are not both here. Run it on a login node, or unset sweep.slurm.")


class SlurmJobs(Jobs):
    """Each job is one task on one node, which starts its own ranks."""

    def __init__(self, width: int, settings: SlurmSettings, out: Path) -> None:
        super().__init__(width)
        self.settings, self.out = settings, out
        self._turn = threading.Lock()  # submitit's jobs share one watcher

    def _submit(self, job: Job) -> Any:
        from submitit import SlurmExecutor
        from submitit.core.utils import FailedJobError

        settings = self.settings
        executor = SlurmExecutor(self.out / LOGS / job.name, max_num_timeout=settings.requeues)
        executor.update_parameters(
            job_name="stabletrain",
            time=settings.minutes,
            ntasks_per_node=1,
            cpus_per_task=settings.cpus_per_device * job.devices,
            gpus_per_node=None if job.accelerator == "cpu" else job.devices,
            signal_delay_s=WARNING_SECONDS,
            stderr_to_stdout=True,
            additional_parameters=dict(settings.sbatch),
            **settings.model_dump(include={"partition", "account", "mem"}, exclude_none=True),
        )
        try:
            return executor.submit(_OnTheNode(job.command))
        except FailedJobError as error:
            raise UserError(
                f"sweep.slurm: sbatch refused {job.name}: {summary(error)}. Change that setting."
            ) from error

    def _run(self, job: Job) -> int:
        from submitit.core.utils import UncompletedJobError

        with self._turn:
            submitted = self._submit(job)
        say(f"{job.name} is SLURM job {submitted.job_id}, and writes to {submitted.paths.stdout}")
        while not self.received:
            with self._turn:
                if submitted.done():
                    break
            time.sleep(POLL_SECONDS)
        else:
            submitted.cancel(check=False)
            return 0
        try:
            status = submitted.result()
        except UncompletedJobError as error:  # it was killed, its node failed, or it ran out of requeues
            say(f"SLURM job {submitted.job_id} did not complete: {summary(error)}.")
            status = 1
        show_end(job, status, submitted.paths.stdout)
        return status
