"""The time, disk and memory that a run will take, from a few of its steps and loops. Nothing is written to `out`."""

import io
import json
import math
import resource
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any, cast

import torch

from stabletrain.config.resolve import merge, validate, with_absolute_paths
from stabletrain.config.schema import Config
from stabletrain.config.sweep import Point
from stabletrain.evaluation.evaluator import Evaluator
from stabletrain.loading import model_config
from stabletrain.models.base import WorldModel
from stabletrain.models.codecs.latent_model import LatentModel
from stabletrain.models.kept import base_to_keep, has_local_autoencoder
from stabletrain.models.partial_weights import named_tensors
from stabletrain.training.callbacks.checkpoints import step_file_content
from stabletrain.training.callbacks.steps import StepCallback
from stabletrain.training.module import FineTuner
from stabletrain.training.prepare import Prepared, prepare
from stabletrain.utils.devices import scoring_device
from stabletrain.utils.errors import UserError

TIMED_STEPS = 5  # after one that is not, in which kernels are chosen and compiled
ENOUGH_SECONDS = 60  # slow steps are timed no further once they have taken this long


@dataclass(frozen=True)
class Cost:
    """Of what is still to do in one run, or in one scoring of a sweep. Sizes are in bytes."""

    device: str
    ranks: int
    steps: int = 0
    step_seconds: float = 0.0
    scorings: int = 0
    scoring_seconds: float = 0.0
    """Of them all."""
    checkpoint: int = 0
    disk: int = 0
    """At the end."""
    while_saving: int = 0
    """What a save needs beyond that, since new files are written before old ones go."""

    @property
    def seconds(self) -> float:
        return self.steps * self.step_seconds + self.scoring_seconds


def peak_memory() -> tuple[int, int]:
    """The most bytes that this process has held: of the host's memory, and of a GPU's."""
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return host, torch.cuda.max_memory_reserved() if torch.cuda.is_initialized() else 0


class _Counter(io.RawIOBase):
    """A file that keeps only its size."""

    size = 0

    def write(self, content: Any) -> int:
        self.size += (written := memoryview(content).nbytes)
        return written


def _saved_size(content: Any) -> int:
    torch.save(content, cast(Any, file := _Counter()))
    return file.size


def _model_size(module: FineTuner) -> int:
    model, partial = module.world_model, module.partial
    config = partial.describe(model_config(model)) if partial else model_config(model)
    tensors = partial.own_tensors(model) if partial else named_tensors(model)
    return len(json.dumps(config, indent=2)) + sum(tensor.nbytes for tensor in tensors.values())


def _kept_size(module: FineTuner) -> int:
    """Of the run's own copies of its base and its autoencoder."""
    model = module.world_model
    tensors = list(base_to_keep(model, module.partial).values())
    if isinstance(model, LatentModel) and has_local_autoencoder(model):
        tensors += model.codec.open().state_dict().values()
    return sum(tensor.nbytes for tensor in tensors)


def _scorings_left(config: Config, first: int) -> tuple[int, int]:
    """How many scorings are left from step `first` on: of the validation loops, and at most of the test loops."""
    steps, every = config.train.steps, config.eval.every
    if first >= steps:
        return 0, 0
    between = (steps - 1) // every - first // every
    has_best = steps > every  # a step between the first and the last may prove best, and is then tested too
    return (first == 0) + between + 1, (first == 0) + 1 + has_best


def _time_scoring(full: Evaluator, model: WorldModel, ranks: int) -> tuple[float, float, float]:
    """The seconds for each loop, for each loop's reference rows, and for a replay's long runs, from one batch."""
    settings, replay = full.settings, full.settings.replay
    few = max(3, min(settings.batch_size, math.ceil(len(full.starts) / ranks)))
    short = replay and replay.model_copy(update={"drift": 0})
    trial = settings.model_copy(update={"episodes": few, "replay": short})
    evaluator, seconds = Evaluator(model, full.dataset, "test", trial, full.distances), []
    evaluator.scoring.caches = False  # or the second scoring would be read from the first
    for _ in range(2):  # only the first makes the reference rows
        began = time.perf_counter()
        evaluator.score(model)
        seconds.append((time.perf_counter() - began) / len(evaluator.starts))
    per_frame = seconds[1] / sum(settings.length)
    long_runs = replay.drift * math.ceil(min(replay.drift_episodes, len(full.starts)) / ranks) if replay else 0
    return seconds[1], max(0.0, seconds[0] - seconds[1]), long_runs * per_frame


def _scoring_seconds(run: Prepared, model: WorldModel, counts: tuple[int, int], ranks: int) -> float:
    """Of `counts` scorings of the validation loops and of the test loops."""
    assert run.evaluators is not None
    loop, references, long_runs = _time_scoring(run.evaluators[1], model, ranks)
    shares = [math.ceil(len(evaluator.starts) / ranks) for evaluator in run.evaluators]
    return shares[1] * references + sum(n * (share * loop + long_runs) for n, share in zip(counts, shares, strict=True))


class _Stopwatch(StepCallback):
    """Times the steps, and after the last one sizes a checkpoint and times the scorings, as they come in a run."""

    def __init__(self, run: Prepared, counts: tuple[int, int]) -> None:
        self.run, self.counts, self.seconds = run, counts, list[float]()
        self.checkpoint, self.scoring_seconds, self._began = 0, 0.0, time.perf_counter()

    def after_step(self, module: FineTuner) -> None:
        if module.device.type == "cuda":
            torch.cuda.synchronize()
        self.seconds.append(time.perf_counter() - self._began)
        if len(self.seconds) > TIMED_STEPS or sum(self.seconds[1:]) > ENOUGH_SECONDS:
            module.trainer.should_stop = True
            self.checkpoint = _saved_size(step_file_content(module, {}))
            if any(self.counts):
                ranks = self.run.launch.ranks
                self.scoring_seconds = _scoring_seconds(self.run, module.merged_model(), self.counts, ranks)
        self._began = time.perf_counter()


def _prepared(config: Config, out: Path | None) -> Prepared:
    run = prepare(with_absolute_paths(config), out)
    if run.launch.launcher != "self":
        raise UserError("--plan times one device. Run it once, without torchrun or srun, and set train.devices.")
    return run


def _device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"


def training_cost(config: Config, out: Path) -> Cost:
    """Take a few steps of one device's share of the run in `out`, and score a batch of its loops."""
    if config.train.strategy == "fsdp":
        raise UserError("--plan times one device, which a sharded run does not fit. Time a run of a few train.steps.")
    run = _prepared(config, out)
    module, ranks, first, train = run.module, run.launch.ranks, run.module.first_step, run.module.settings
    counts = _scorings_left(config, first) if run.evaluators else (0, 0)
    # From the middle of the run, where schedules and the pool's streams are past their cheap beginnings.
    module.first_step = (first + train.steps) // 2
    share = {"batch_size": train.batch_size // ranks, "steps": train.steps + TIMED_STEPS + 1}
    module.settings, watch = train.model_copy(update=share), _Stopwatch(run, counts)
    replace(run.launch, devices=1).trainer(module.settings, TIMED_STEPS + 1, [watch]).fit(module)

    pools = module.streams.pools.values() if module.streams else ()
    checkpoint = watch.checkpoint + sum(pool.nbytes for pool in pools) * (ranks - 1) // ranks
    model = _model_size(module)
    saves = math.ceil(train.steps / train.save_every)
    # Step 0's checkpoint has no optimizer state yet, and lasts only in a run of few saves.
    moments = _saved_size(module.trainer.optimizers[0].state_dict()["state"])
    kept = train.keep * checkpoint if saves >= train.keep else (saves + 1) * checkpoint - moments
    return Cost(
        _device_name(module.trainer.strategy.root_device),
        ranks,
        steps=train.steps - first,
        step_seconds=fmean(watch.seconds[1:]),
        scorings=sum(counts),
        scoring_seconds=watch.scoring_seconds,
        checkpoint=checkpoint,
        disk=kept + model * (2 if run.evaluators else 1) + _kept_size(module),
        while_saving=model + (checkpoint if saves >= train.keep else 0),
    )


def scoring_cost(point: Point) -> Cost:
    """Of a sweep's point that is scored apart from any training, on one device. Its weights do not matter to that."""
    settings = point.training.model_dump()
    settings["train"] |= {"trainable": None, "lora": None, "ema": None, "strategy": "ddp"}
    settings["train"] |= {"continue_moments": False, "continue_critics": False}
    if point.trained_in is None:
        settings["methods"] = {}
    run = _prepared(validate(Config, merge(settings, point.scoring)), None)
    if run.evaluators is None:
        raise UserError(f"{point.name} has no loop to score, so there is nothing to compare. Set data.actions.")
    model = run.module.world_model.to(scoring_device(point.training.train.accelerator))
    return Cost(_device_name(model.device), 1, scorings=1, scoring_seconds=_scoring_seconds(run, model, (0, 1), 1))
