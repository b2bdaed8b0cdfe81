"""The table of targets, at the released CS:GO model's shapes. Counts are taken on the CPU, with narrow layers."""

import copy
import tempfile
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from counting import Count
from lightning import Callback
from plain import plain_copy
from work import DEVICE, GPU, SIZES, Size, build, rollouts, seconds, training, with_methods

from stabletrain.config.training import Speed, TrainSettings
from stabletrain.loading import save_model
from stabletrain.report.tables import markdown_table
from stabletrain.training.api import components
from stabletrain.training.launch import Launch
from stabletrain.training.module import FineTuner
from stabletrain.training.samples import BatchPlan
from stabletrain.training.speed import Card, choose, measure

CSGO = SIZES["csgo"]
NARROW = replace(CSGO, cond_channels=32, channels=[8] * 4)  # a layer's width changes no count
CSGO_BATCH = 128
LARGE_CARD = Card(free=79 * 10**9, bf16=True, compiles=False, spare_cores=0)


def _rollout_counts(model, given: int = 32) -> tuple[int, int]:
    """Of a start from so many real frames, and of the frame after it."""
    frames = torch.randint(256, (2, given, 3, *model.frame_size), dtype=torch.uint8)
    actions = np.zeros((2, given - 1, 51))
    with Count() as start:
        world = model.start(frames, actions)
    model.rollout(frames[:, :1], actions[:, :1])  # which makes the constants that all later frames share
    with Count() as frame:
        world.run(torch.zeros(2, 1, 51))
    return start.operations, frame.operations


def _module(recipe: str, base: Path, **settings) -> FineTuner:
    data = {"record": {"arena": True, "episodes": 6, "length": 100, "clearance": 48}}
    with redirect_stdout(None):
        return components(recipe, model={"checkpoint": base}, data=data, eval={"every": 0}, **settings).module


class _Counts(Callback):
    def __init__(self) -> None:
        self.batches: list[Count] = []

    def on_train_batch_start(self, *_) -> None:
        self.batches.append(Count().__enter__())

    def on_train_batch_end(self, *_) -> None:
        self.batches[-1].__exit__(None, None, None)


def _batches(module: FineTuner, steps: int) -> list[Count]:
    Launch("self", 1, 1, "cpu").trainer(module.settings, steps, [counts := _Counts()]).fit(module)
    return counts.batches


def _defaults(base: Path, card: Card) -> Speed:
    """Of `csgo/control`, from what the model of full width needs. On the meta device, it takes no memory."""
    narrow = _module("csgo/control", base)
    train = narrow.settings.model_copy(update=dict.fromkeys(Speed._fields, "auto"))
    needs = measure(FineTuner(build(CSGO, "meta"), narrow.clips, train, 0), "float32")  # bfloat16 needs less
    return choose(train, card, needs, 1, True)


def _training_counts(model, folder: Path) -> tuple[int, int, Speed]:
    save_model(model, base := folder / "base")
    memory = _module("csgo/memory", base, methods={"memory": {"scene": {"steps": 4}}}, train={"batch_size": 4})
    memory.first_step = 100  # by when some streams are adrift
    speed = _defaults(base, LARGE_CARD)
    accumulation = BatchPlan.of(TrainSettings(batch_size=CSGO_BATCH, **speed._asdict()), 1).accumulation
    train = speed._asdict() | {"batch_size": 2 * accumulation, "max_device_batch": 2}  # rows change no count
    step = sum(count.operations for count in _batches(_module("csgo/control", base, train=train), 2)[accumulation:])
    return max(count.reads for count in _batches(memory, 3)), step, speed


def _over(works: dict, rounds: int) -> str:
    """The first work's time over the second's."""
    return f"{np.median(np.divide(*seconds(works, rounds).values())):.2f}×"


def _timings(size: Size, speed: Speed) -> list[str]:
    """A step has upstream's 128 windows. The baseline takes 16 at a time, as upstream does."""
    model = build(size)
    plain, memory = plain_copy(model), with_methods(model, memory=True)
    with model.runner.sampling(False, "auto"), memory.runner.sampling(False, "auto"):
        loops = _over({"plain": rollouts(plain, 64, 1, 32), "ours": rollouts(model, 64, 16, 32)}, 1)
        frame = _over({"plain": rollouts(plain, 1, 1, 32), "ours": rollouts(model, 1, 1, 32)}, 5)
        cost = _over({"memory": rollouts(memory, 1, 1, 32), "none": rollouts(model, 1, 1, 32)}, 5)
    del memory
    ours = copy.deepcopy(model)
    ours.runner.compile, ours.runner.recompute = speed.compile, speed.checkpoint_activations
    works = {
        "plain": training(plain, size, False, CSGO_BATCH, 16),
        "ours": training(ours, size, True, CSGO_BATCH, speed.max_device_batch),
    }
    return [_over(works, 2), loops, frame, cost]


def targets(size: Size) -> None:
    base = build(NARROW, "cpu").eval()
    memory = with_methods(base, memory=True)
    (_, frame), (start, with_memory) = map(_rollout_counts, (base, memory))
    when_full = _rollout_counts(memory, memory.config["methods"]["memory"]["size"])[1]
    timings = ["needs a GPU"] * 4
    with tempfile.TemporaryDirectory() as name:
        reads, step, speed = _training_counts(base, Path(name))
        if GPU:
            timings = _timings(size, _defaults(Path(name, "base"), Card.of(torch.device(DEVICE), 1)))
    rows = [
        ["Measure", "Measured", "Target"],
        ["Operations that memory adds to a frame, before any compiling", f"{with_memory - frame:,}", "≤ 450"],
        ["The same, once its bank is full", f"{when_full - frame:,}", "≤ 450"],
        ["Operations to start a rollout with memory from 32 real frames", f"{start:,}", "≤ 600"],
        ["Reads by the host in a training batch of csgo/memory", f"{reads}", "0"],
        ["Operations in a step of csgo/control, with the defaults of an 80 GB card", f"{step:,}", "≤ 10,000"],
        ["On a GPU: training, in samples a second", timings[0], "≥ 3×"],
        ["On a GPU: 64 loops, against the baseline's one at a time", timings[1], "≥ 20×"],
        ["On a GPU: a frame at batch 1", timings[2], "≥ 3×"],
        ["On a GPU: the time of that frame with memory, over without", timings[3], "≤ 1.3×"],
    ]
    print(markdown_table(rows, set()))
    print(f"The step is counted before any compiling, with the CPU's casts to bfloat16, and with {speed}.", flush=True)
