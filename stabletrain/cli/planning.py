"""`train --plan` and `sweep --plan`: what they measure, and how they tell it."""

import gc
from collections.abc import Sequence
from pathlib import Path

from rich.filesize import decimal

from stabletrain.config.schema import Config
from stabletrain.config.sweep import Sweep
from stabletrain.data.store.room import free_bytes
from stabletrain.storage.run_folders import output_folder
from stabletrain.training.planning import Cost, peak_memory, scoring_cost, training_cost
from stabletrain.utils.resources import cache_folder
from stabletrain.utils.terminal import say


def _hours(seconds: float) -> str:
    """Two digits, since a few steps tell no more."""
    unit, name = (60, "minutes") if seconds >= 120 else (1, "seconds")
    hours, finer = (f"{float(f'{seconds / size:.2g}'):,.10f}".rstrip("0").rstrip(".") for size in (3600, unit))
    return f"{hours} hours" + (f" ({finer} {name})" if seconds < 3600 else "")


def _announce() -> None:
    say(f"Timing a few steps and loops. Data that is not yet converted or recorded goes to {cache_folder()} first.")


def _conclude(costs: Sequence[Cost], out: Path, configs: Sequence[Config]) -> None:
    disk, (host, gpu) = sum(cost.disk for cost in costs), peak_memory()
    most = disk + max(cost.while_saving for cost in costs)
    free = free_bytes(out)
    say(f"Time: about {_hours(sum(cost.seconds for cost in costs))}.")
    say(f"Disk: {decimal(disk)} of weights in {out}, and up to {decimal(most)} while saving. {decimal(free)} are free.")
    say(f"Peak memory: {f'{decimal(gpu)} on each GPU, and ' if gpu else ''}{decimal(host)} of RAM for each process.")
    if most > free:
        say("WARNING: that may not fit on the disk. Lower train.keep, use train.lora, or choose another out.")
    left_out = ["starting", "writing checkpoints", "reports and videos"]
    left_out += ["the ranks' exchange of gradients"] * any(cost.ranks > 1 for cost in costs)
    left_out += ["the memory of train.workers"] * any(config.train.speed.workers for config in configs)
    left_out += ["eval.loopnav"] * any(bool(config.eval.loopnav) for config in configs)
    say(f"Not counted: {', '.join(left_out)}, and the cache. Nothing was written to {out}.")


def plan_run(config: Config) -> None:
    out = output_folder(config.out or "", "train")
    _announce()
    cost = training_cost(config, out)
    say(f"\nPlan for {cost.ranks} × {cost.device}")
    say(f"Training: {cost.steps:,} steps of {cost.step_seconds:.3g} s, {_hours(cost.steps * cost.step_seconds)}.")
    say(f"Scoring: up to {cost.scorings} times, {_hours(cost.scoring_seconds)}.")
    say(f"Checkpoints: {decimal(cost.checkpoint)} each.")
    _conclude([cost], out, [config])


def plan_points(sweep: Sweep) -> None:
    out = output_folder(sweep.out, "sweep")
    _announce()
    costs: dict[str, Cost] = {}
    for point in sweep.points:
        if point.trained_in is not None and point.trained_in not in costs:
            costs[point.trained_in] = training_cost(point.training, out / point.trained_in)
        if point.trained_in != point.name:
            costs[point.name] = scoring_cost(point)
        gc.collect()  # a Trainer and its module hold each other
    say(f"\nPlan for {len(sweep.points)} points, one after another")
    if sweep.parallel > 1:
        say(f"{sweep.parallel} run at a time, which at best divides the total time by that.")
    for name, cost in costs.items():
        work = f"{cost.steps:,} steps, {decimal(cost.disk)}" if cost.disk else "scoring only"
        say(f"  {name}: {work}, {_hours(cost.seconds)} on {cost.ranks} × {cost.device}")
    _conclude(list(costs.values()), out, [point.training for point in sweep.points])
