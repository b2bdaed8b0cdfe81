"""`stabletrain sweep`: one process per point, since each rank of a DDP run repeats its command."""

import json
import os
import sys
from pathlib import Path
from typing import Any

import torch

from stabletrain.config.resolve import CONFIG, MARKER, flatten, merge
from stabletrain.config.schema import Config
from stabletrain.config.sweep import PRETRAINED, Point, Sweep
from stabletrain.evaluation.result import SCORES
from stabletrain.methods import METHODS
from stabletrain.report.comparison import Entry, write_comparison
from stabletrain.storage.outputs import publish_text
from stabletrain.storage.run_folders import launch_settings, locked, output_folder, write_marker
from stabletrain.sweep.jobs import Job, Jobs, LocalJobs, share_node
from stabletrain.sweep.slurm import SlurmJobs, require_slurm
from stabletrain.utils import plugins
from stabletrain.utils.errors import RunError, UserError
from stabletrain.utils.files import digest, json_text, read_json, write_json
from stabletrain.utils.terminal import process_rank, say

_SCORED_FROM = "scored_from.json"


def _command(verb: str, subject: str, settings: dict[str, Any]) -> list[str]:
    typed = {key: json.dumps(value, ensure_ascii=False) for key, value in flatten(settings).items()}
    words = [f"{key}={settings[key] if key == 'out' else value}" for key, value in typed.items()]
    imports = [f"--import={module}" for module in plugins.named]
    return [sys.executable, "-m", "stabletrain", *imports, verb, subject, *words]


def _train(jobs: Jobs, config: Config, out: Path, folder: str) -> int:
    """A finished run is started too: it checks that its settings are unchanged, and returns."""
    settings: dict[str, Any] = config.model_dump() | {"out": str(out / folder)}
    settings["wandb"]["group"] = config.wandb.group or out.absolute().name
    recipe = out / "recipes" / f"{Path(folder).name}.yaml"
    publish_text(recipe, json_text(settings))  # JSON is YAML
    train = config.train
    status = jobs.run(Job(folder, _command("train", str(recipe), {}), train.devices or 1, train.accelerator))
    if not status and config.eval.every and not (out / folder / SCORES).exists():
        raise UserError(f"{folder} trained without WS, so there is nothing to compare. Set data.actions.")
    return status


def _untrained(config: Config) -> dict[str, Any]:
    """What the Base shares with its runs beside `Point.scoring`: the methods that they lose, or get untrained."""
    methods = config.methods.model_dump()
    own = {name: one for name, one in methods.items() if one is False or not METHODS[name].needs_training}
    return {"model": {"base": config.model.base}, "methods": own}


def _score(jobs: Jobs, point: Point, out: Path, trained: dict[str, Config]) -> int:
    """Score a point, unless it was scored in this way with these weights. The `trained` runs identify the base."""
    folder, scoring = out / point.name, point.scoring
    model = str(out / point.trained_in) if point.trained_in else point.training.model.checkpoint or ""
    if point.trained_in:
        weights = read_json(out / point.trained_in / SCORES)["loops"]
    else:
        scoring, weights = merge(scoring, _untrained(point.training)), sorted(_bases(point, out, trained))
    stamp = {"digest": digest([model, weights, scoring])}
    if (folder / _SCORED_FROM).exists() and read_json(folder / _SCORED_FROM) == stamp and (folder / SCORES).exists():
        return 0
    command = _command("evaluate", model, scoring | {"out": str(folder)})
    status = jobs.run(Job(point.name, command, accelerator=point.training.train.accelerator))
    if status == 0:
        write_json(folder / _SCORED_FROM, stamp)
    return status


def _bases(point: Point, out: Path, trained: dict[str, Config]) -> set[str]:
    """The fingerprints of what lay at `point`'s checkpoint when each of the runs from there began."""
    runs = (run for run, config in trained.items() if config.model.checkpoint == point.training.model.checkpoint)
    return {base for run in runs if (base := read_json(out / run / MARKER)["fingerprints"].get("base"))}


def _visible_gpus() -> list[str]:
    named = [name.strip() for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if name.strip()]
    count = torch.cuda.device_count()
    return named[:count] or [str(number) for number in range(count)]


def _jobs(sweep: Sweep, out: Path) -> Jobs:
    if sweep.slurm:
        require_slurm()
        return SlurmJobs(sweep.parallel, sweep.slurm, out)
    trains = [point.training.train for point in sweep.points]
    gpus = None if all(train.accelerator == "cpu" for train in trains) else _visible_gpus() or None
    return LocalJobs(share_node(sweep.parallel, max(train.devices or 1 for train in trains), gpus), out)


def _run_points(jobs: Jobs, points: list[Point], out: Path) -> list[int]:
    """Each point's exit status. All runs are trained first, since the points that are only scored need them."""
    runs = {point.trained_in: point.training for point in points if point.trained_in is not None}

    def train(folder: str) -> int:
        if jobs.width == 1:
            say(f"\nRun {list(runs).index(folder) + 1} of {len(runs)}: {folder}")
        return _train(jobs, runs[folder], out, folder)

    trained = dict(zip(runs, jobs.each(train, list(runs)), strict=True))

    def score(point: Point) -> int:
        status = 0 if point.trained_in is None else trained[point.trained_in]
        if status or point.trained_in == point.name:
            return status
        if jobs.width == 1:
            say(f"\nScoring {point.name}")
        return _score(jobs, point, out, {run: runs[run] for run, failure in trained.items() if not failure})

    return jobs.each(score, points)


def _entry(point: Point, out: Path) -> Entry:
    entry = Entry.read(out / point.name, point.name, point.values)
    if point.trained_in:
        entry.result.set_training_seconds(read_json(out / point.trained_in / SCORES)["cost"]["training_seconds"])
    return entry


def _keep_split(points: list[Point], out: Path) -> None:
    """Points that are added to a sweep are split as its earlier runs were."""
    begun = (out / point.trained_in for point in points if point.trained_in)
    if run := next((run for run in begun if (run / CONFIG).exists()), None):
        version = launch_settings(run)["data"]["split_version"]
        for point in points:
            point.training.data.split_version = point.scoring["data"]["split_version"] = version


def _stale_bases(points: list[Point], entries: list[Entry], out: Path) -> list[str]:
    """The Base rows whose weights are not those that each of their runs began from."""
    results = {entry.name: entry.result for entry in entries}
    trained = {point.trained_in: point.training for point in points if point.trained_in and point.name in results}
    bases = (point for point in points if point.trained_in is None and point.name in results)
    return [
        p.name for p in bases if _bases(p, out, trained) - {results[p.name].record["model"].get("checkpoint_sha256")}
    ]


def _pretrain(jobs: Jobs, config: Config, out: Path) -> None:
    say(f"\nTraining the base, in {out / PRETRAINED}")
    if status := _train(jobs, config, out, PRETRAINED):
        raise RunError("The base failed to train; its error is above. Repeat the command to try again.", status)


def _weak_bases(points: list[Point], entries: list[Entry]) -> list[str]:
    """A model that does not move and look as the game does can come back to its start by any accident."""
    bases = {point.name for point in points if point.trained_in is None}
    faults = {  # a loop that leads nowhere is the game's fault
        entry.name: [flag["reason"] for flag in entry.result.flags if flag["name"] != "no_way_out"] for entry in entries
    }
    advice = "Train it for more minutes, or on more episodes, in a new out."
    return [
        f"{name} is too weak for stability to mean anything: {'; '.join(reasons)}. {advice}"
        for name, reasons in faults.items()
        if name in bases and reasons
    ]


def require_one_process() -> None:
    if process_rank() > 0:
        raise UserError("A sweep starts its own processes. Run it once, without torchrun or srun; set train.devices.")


def run_sweep(sweep: Sweep) -> None:
    require_one_process()
    out = output_folder(sweep.out, "sweep")
    jobs = _jobs(sweep, out)
    with locked(out):
        write_marker(out, "sweep")
        _keep_split(sweep.points, out)
        if sweep.pretraining:
            _pretrain(jobs, sweep.pretraining, out)
        statuses = _run_points(jobs, sweep.points, out)
        failed = {point.name: status for point, status in zip(sweep.points, statuses, strict=True) if status}
        entries = [_entry(point, out) for point in sweep.points if point.name not in failed]
        failures = [f"{name} failed with exit status {status}." for name, status in failed.items()]
        stale = _stale_bases(sweep.points, entries, out)
        notes = [f"{name} is left out, since its checkpoint has changed after some runs began." for name in stale]
        if entries := [entry for entry in entries if entry.name not in stale]:
            weak = _weak_bases(sweep.points, entries) if sweep.pretraining else []
            write_comparison(out, entries, sweep.paper, weak + failures + notes)
    if failed:
        lines = [f"{len(failed)} of {len(sweep.points)} points failed; their errors are above.", *failures]
        status = 2 if not entries and set(failed.values()) == {2} else 1
        raise RunError("\n".join([*lines, "Repeat the command to try them again."]), status)
