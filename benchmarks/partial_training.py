"""The checkpoints, time and memory of partial fine-tunes against a full one, at the released CS:GO model's shapes.

    python benchmarks/partial_training.py [KEY=VALUE]...

The weights are random, and the data is a little recorded Doom. Each fine-tune runs `csgo/control` with flat memory in
a process of its own, by default at batch 1 with one target. It needs Linux, 8 GB of memory, and 8 GB in the temporary
folder.
"""

import json
import multiprocessing
import re
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from stabletrain.config.resolve import resolve_recipe
from stabletrain.loading import save_model
from stabletrain.models.base import WorldModel
from stabletrain.models.diamond.checkpoint import from_agent
from stabletrain.training.callbacks.checkpoints import step_file_content
from stabletrain.training.callbacks.steps import StepCallback
from stabletrain.training.module import FineTuner
from stabletrain.training.prepare import prepare

RELEASED_SHAPES = Path(__file__).parents[1] / "tests/vectors/diamond/csgo-released-shapes.json"
SETTINGS = [
    *("train.steps=3", "train.batch_size=1", "train.targets=1", "train.checkpoint_activations=false"),
    *("data.record={episodes: 6, length: 48, hold_out: 2}", "eval.every=0"),
]
FINE_TUNES = {"full": [], "methods": ["train.trainable=methods"], "lora": ["train.lora=true"]}


def released_shapes() -> WorldModel:
    """The released CS:GO model, with random weights."""
    shapes = json.loads(RELEASED_SHAPES.read_text())
    weights = {name: torch.empty(shape).uniform_(-0.02, 0.02) for name, shape in shapes.items()}
    return from_agent(weights, RELEASED_SHAPES)[0]


def write_base(folder: Path) -> None:
    save_model(released_shapes(), folder)


class Meter(StepCallback):
    """Measures the steps after the first, which allocates the optimizer's state."""

    def __init__(self) -> None:
        self.clock: list[float] = []
        self.peak = 0

    def after_step(self, module: FineTuner) -> None:
        if module.device.type == "cuda":
            torch.cuda.synchronize()
            self.clock.append(time.perf_counter())
            self.peak = torch.cuda.max_memory_allocated()
            return
        self.clock.append(time.process_time())  # which other programs' load changes less than the wall clock
        if module.step == 1:
            Path("/proc/self/clear_refs").write_text("5")  # forgets the peak of loading
        self.peak = 1024 * int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def measure(folder: Path, words: list[str]) -> dict[str, float]:
    config = resolve_recipe(
        "csgo/control", ["methods.memory.scene=false", *SETTINGS, f"model.checkpoint={folder / 'base'}", *words]
    )
    run, meter = prepare(config, folder / "run"), Meter()
    run.launch.trainer(config.train, config.train.steps, [meter]).fit(run.module)
    torch.save(step_file_content(run.module, {}), step_file := folder / "step.ckpt")
    return {
        "trained weights": sum(weight.numel() for weight in run.module.parameters() if weight.requires_grad),
        "checkpoint MB": step_file.stat().st_size / 1e6,
        "seconds a step": fmean(b - a for a, b in zip(meter.clock, meter.clock[1:], strict=False)),
        "peak MB": meter.peak / 1e6,
    }


def in_a_new_process(work: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(work, *arguments).result()


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        in_a_new_process(write_base, Path(name) / "base")
        rows = {key: in_a_new_process(measure, Path(name), [*sys.argv[1:], *own]) for key, own in FINE_TUNES.items()}
    for key, row in rows.items():
        print(f"{key}: " + ", ".join(f"{v:,.2f} {what} ({v / rows['full'][what]:.3%})" for what, v in row.items()))
    if max(rows[key]["checkpoint MB"] for key in ("methods", "lora")) >= 0.05 * rows["full"]["checkpoint MB"]:
        raise SystemExit("A partial checkpoint is not under 5% of the full one.")


if __name__ == "__main__":
    main()
