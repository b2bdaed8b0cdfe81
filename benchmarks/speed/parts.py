"""Each benchmark. All print ratios within one run."""

import copy
import json
import os
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import torch
from fast_path import fast_path, fast_sampling
from plain import plain_copy
from scoring import scoring_share
from targets import targets
from work import GPU, Size, build, compare, rollouts, training, with_methods

from stabletrain.config.commands import ImportCommand
from stabletrain.config.data import DataSettings
from stabletrain.config.training import TrainSettings
from stabletrain.data.dataset import find_data, open_dataset
from stabletrain.data.importing.folders import import_folder
from stabletrain.data.windows import Clips
from stabletrain.methods import METHODS
from stabletrain.report.pictures import write_video
from stabletrain.training.samples import WindowSamples

SETTINGS: list[str] = []  # for the recipes that are timed


def train(size: Size) -> None:
    model = build(size)
    works = {"plain": training(plain_copy(model), size, fast=False), "ours": training(model, size)}
    if GPU:
        compiled = copy.deepcopy(model)
        compiled.runner.compile = True
        works["compiled"] = training(compiled, size)
    compare("Training, samples", works, 7, size.batch)


def rollout(size: Size) -> None:
    model = build(size)
    plain, steps = plain_copy(model), 8
    if not torch.allclose(*(one.rollout(*_start(model)).float() for one in (model, plain)), atol=3):
        raise SystemExit("The baseline does not compute what the model computes.")
    with model.runner.sampling(bf16=GPU, graphs=True):
        alone = {"plain": rollouts(plain, 1, 1, 32), "ours": rollouts(model, 1, 1, 32)}
        compare("Rollout at batch 1, frames", alone, 7, 32)
        many = {"plain": rollouts(plain, 64, 1, steps), "ours": rollouts(model, 64, 64 if GPU else 16, steps)}
        compare("64 loops, frames", many, 2, 64 * steps)


def _start(model) -> tuple[torch.Tensor, np.ndarray]:
    return torch.randint(256, (1, 1, 3, *model.frame_size), generator=torch.manual_seed(0)).byte(), np.eye(
        model.action_space.size
    )[None, :1]


def _memory_of(step) -> float:
    """On a GPU, the peak. On a CPU, what is saved for the backward pass."""
    step()
    if GPU:
        torch.cuda.reset_peak_memory_stats()
        step()
        return torch.cuda.max_memory_allocated() / 2**30
    saved = {}

    def keep(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        step()
    return sum(saved.values()) / 2**30


def memory(size: Size) -> None:
    def ours(recompute: bool, fast: bool):
        model = build(size)
        model.runner.recompute = recompute
        return training(model, size, fast)

    found = {"plain": _memory_of(training(plain_copy(build(size)), size, False)), "ours": _memory_of(ours(False, True))}
    if GPU:
        found |= {"recomputed": _memory_of(ours(True, True)), "recomputed, float32": _memory_of(ours(True, False))}
    cells = [f"{name} {value / found['plain']:.2f} ({value:.2f} GiB)" for name, value in found.items()]
    print(f"{'Peak memory' if GPU else 'Activations'} in training: {', '.join(cells)}", flush=True)


def methods(size: Size) -> None:
    """Those that change the network or the sampler. Memory's bank is full."""
    base = build(size)
    names = [name for name, kind in METHODS.items() if kind.used_at_inference or kind.by_action]
    models = {"none": base} | {name: with_methods(base, **{name: True}) for name in names}
    compare("Cost of a training step", {name: training(model, size) for name, model in models.items()}, 5)
    for batch in (1, 16):
        steps = {}
        for name, model in models.items():
            actions = np.tile(model.action_space.vector(model.action_space.loop), (batch, 95, 1))
            world = model.start(torch.randint(256, (batch, 96, 3, *model.frame_size), dtype=torch.uint8), actions)
            steps[name] = lambda world=world, action=actions[:, 0]: world.step(action)
        compare(f"Cost of a frame at batch {batch}", steps, 150 // batch + 10)


def growth(size: Size) -> None:
    base = build(size)
    models = {str(n): with_methods(base, long_context={"length": n}) for n in (4, 8, 16, 32)}
    compare("Cost of a training step, by context", {n: training(model, size) for n, model in models.items()}, 5)
    compare("Cost of a rollout, by context", {n: rollouts(model, 8, 8, 4, 32) for n, model in models.items()}, 5)
    remembering = with_methods(base, memory={"scene": False})
    compare("Cost of a loop with memory, by N", {str(n): rollouts(remembering, 2, 2, 2 * n) for n in (16, 64, 256)}, 1)


def loader(size: Size) -> None:
    """Against reading the episode's file for each window. Both have the system's file cache."""
    model, rng = build(size), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as name:
        os.environ["STABLETRAIN_CACHE"], files = f"{name}/cache", []
        for number in range(16):
            files.append(Path(name, f"data/train/000/00/{number}.pt"))
            files[-1].parent.mkdir(parents=True, exist_ok=True)
            frames = torch.randint(256, (1000, 3, *model.frame_size), dtype=torch.uint8)
            torch.save({"obs": frames, "act": torch.zeros(1000, model.action_space.size), "info": {}}, files[-1])
        settings = DataSettings(path=f"{name}/data")
        store = open_dataset(
            find_data(settings, model.frame_size), settings, model.frame_size, model.action_space
        ).store
        samples = WindowSamples(Clips(store, range(16), model.action_space, 4), TrainSettings(targets=size.targets), 0)
        del os.environ["STABLETRAIN_CACHE"]

        def plain() -> None:
            for index in rng.integers(16, size=64):
                torch.load(files[index])["obs"][500 : 504 + size.targets].div(255).mul(2).sub(1)

        def ours() -> None:
            for index in rng.integers(10**6, size=64):
                torch.from_numpy(samples[int(index)]["frames"]).div(255).mul(2).sub(1)

        compare("Loader, windows", {"plain": plain, "ours": ours}, 5, 64)


def ranks(size: Size) -> None:
    """`doom/control` through the command, with one thread for each rank."""
    rates = {}
    for devices in (1, 2)[: torch.cuda.device_count() if GPU else 2]:
        with tempfile.TemporaryDirectory() as name:
            words = f"train doom/control train.steps=40 train.devices={devices} eval.every=0 wandb.mode=disabled"
            command = [sys.executable, "-m", "stabletrain", *words.split(), f"out={name}/run"]
            one_thread = os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
            subprocess.run(command, check=True, capture_output=True, env=one_thread)
            rows = map(json.loads, Path(name, "run/metrics.jsonl").read_text().splitlines()[1:])
            rates[devices] = np.median([row["samples_per_second"] for row in rows])
    print("Training, by ranks:", ", ".join(f"{n} {rate / rates[1]:.2f}×" for n, rate in rates.items()), flush=True)


def callback(size: Size) -> None:
    """The share of a Doom recipe's run that scoring takes."""
    for recipe in ("doom/control", "doom/memory"):
        scoring_share(recipe, SETTINGS)


def importing(size: Size) -> None:
    with tempfile.TemporaryDirectory() as name:
        for frames in (300, 3000):
            (folder := Path(name, str(frames))).mkdir()
            write_video(
                np.random.default_rng(0).integers(256, size=(frames, 3, 4, 7), dtype=np.uint8), folder / "a.mp4"
            )
            np.save(folder / "a.npy", np.zeros(frames, int))

        def work(frames: str) -> None:
            with tempfile.TemporaryDirectory() as out, redirect_stdout(None):
                import_folder(Path(name, frames), ImportCommand(actions="dmlab", frame_size=[30, 56], out=out))

        compare("Cost of an import, by frames", {frames: partial(work, frames) for frames in ("300", "3000")}, 2)


_ALL = targets, train, rollout, memory, methods, growth, loader, importing, ranks, callback, fast_sampling, fast_path
PARTS = {part.__name__: part for part in _ALL}
