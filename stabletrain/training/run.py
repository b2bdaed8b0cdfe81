"""`stabletrain train`: from a checked config to a finished run folder."""

from contextlib import ExitStack
from pathlib import Path

from stabletrain.config.resolve import with_absolute_paths
from stabletrain.config.schema import Config
from stabletrain.evaluation.result import SCORES, Result
from stabletrain.report.loopnav import FILES as LOOPNAV_FILES
from stabletrain.report.loopnav import write_loopnav
from stabletrain.report.run_page import write_run_report
from stabletrain.report.text import print_scores
from stabletrain.storage.outputs import withdraw
from stabletrain.storage.run_folders import REPORT, locked, output_folder, read_marker, write_config, write_marker
from stabletrain.training.callbacks.checkpoints import Checkpoints
from stabletrain.training.callbacks.logging import Journal, TrainingLog
from stabletrain.training.callbacks.progress import ProgressDisplay
from stabletrain.training.callbacks.signals import Interruption
from stabletrain.training.callbacks.stability import StabilityCallback, read_best, result_folder
from stabletrain.training.callbacks.steps import StepCallback
from stabletrain.training.callbacks.wandb.dashboard import Dashboard
from stabletrain.training.launch import current_ranks
from stabletrain.training.prepare import Prepared, prepare
from stabletrain.training.sharding.turns import TURNS
from stabletrain.utils.errors import RunError
from stabletrain.utils.terminal import process_rank, say


def _conclude(config: Config, out: Path, run: Prepared, log: TrainingLog) -> None:
    """Write scores.json, whose scores are those of `model/` on the test loops, and the report."""
    steps, results, notes = config.train.steps, {}, run.marker["notes"]
    if run.evaluators:
        before, after = (Result.read(result_folder(out, "test", step)) for step in (0, steps))
        results = {"Before (step 0)": before, f"After (step {steps})": after}
        after.set_milestone("before", 0, before)
        if best := read_best(out):
            chosen = Result.read(result_folder(out, "test", best["step"]))
            after.set_milestone("best", best["step"], chosen)
            if 0 < best["step"] < steps:
                results[f"Best in validation (step {best['step']})"] = chosen
        else:
            say("There is no best checkpoint, since every validation result failed a check.")
        after.set_validation([row for row in log.journal.rows if row["kind"] == "validation"][-1])
        after.set_training_seconds(log.running["total_seconds"])
        after.add_notes(*notes)
        notes = after.notes
        after.save(out)
        print_scores(results, before.notes)
    write_run_report(out, config, results, log.journal.rows, notes)
    say(f"Model: {out / 'model'}")
    say(f"Report: {out / REPORT}")


def _fit(config: Config, out: Path, run: Prepared, first_rank: bool) -> None:
    module, train = run.module, config.train
    dashboard = Dashboard(config, out, run.marker["wandb_id"])
    resumed_at = module.first_step if run.running_log else None
    journal = Journal(out, module.first_step, dashboard)
    log = TrainingLog(journal, run.running_log)
    checkpoints = Checkpoints(out, log, resumed_at)
    interruption = Interruption(checkpoints.save)
    module.is_interrupted = lambda: bool(interruption.received)
    callbacks: list[StepCallback] = [log, checkpoints]
    if run.evaluators:
        callbacks.append(StabilityCallback(*run.evaluators, out, journal, module.is_interrupted))
    trainer = run.launch.trainer(
        train, train.steps - module.first_step, [*callbacks, ProgressDisplay(log), interruption]
    )
    if resumed_at is not None:
        say(
            f"Resuming from step {resumed_at} of {train.steps}."
            if resumed_at < train.steps
            else "Training is finished."
        )
    with interruption.listening(), dashboard:
        if first_rank:
            write_marker(out, "train", **run.marker)
            write_config(out, config)
            if module.first_step < train.steps:  # they would describe an earlier model than model/
                withdraw(out, SCORES, REPORT, *LOOPNAV_FILES)
            journal.open()
        trainer.fit(module)
        if first_rank:
            _conclude(config, out, run, log)
    if run.loopnav:
        record = run.loopnav.score_model(module.merged_model().to(trainer.strategy.root_device), current_ranks())
        if first_rank:
            write_loopnav(out, record)


def train(config: Config) -> None:
    """Start the run, or continue the one in `config.out`. Every rank calls this."""
    config = with_absolute_paths(config)
    out, first_rank = output_folder(config.out or "runs/run", "train"), process_rank() == 0
    with ExitStack() as stack:
        if existing := first_rank and read_marker(out) is not None:
            stack.enter_context(locked(out))
        run = prepare(config, out)
        stack.callback(TURNS.clear)
        if first_rank and not existing:  # a new folder is made only once every check has passed
            stack.enter_context(locked(out, expect_new=True))
        try:
            _fit(config, out, run, first_rank)
        except RunError:
            # All ranks raise it together. Lightning kills the first if one of its children fails.
            if not run.launch.is_child:
                raise
