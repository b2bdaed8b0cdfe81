"""Sizing a sweep that begins from random weights: its frames and actions by the data, and the rest by the clock."""

import gc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stabletrain.config.resolve import FORMAT, merge, nest, read_recipe
from stabletrain.config.schema import Config
from stabletrain.config.sweep import VARIANT, Sweep
from stabletrain.config.yaml_files import dump_yaml
from stabletrain.report.inspecting import ACTIONS, describe_data
from stabletrain.storage.outputs import publish_text, withdraw
from stabletrain.storage.run_folders import locked, output_folder, write_marker
from stabletrain.sweep.run import require_one_process
from stabletrain.training.planning import training_cost
from stabletrain.utils.devices import scoring_device
from stabletrain.utils.errors import UserError
from stabletrain.utils.terminal import say

SIZES, INSPECTION = "sizes.yaml", "inspection"
BASE_SHARE, TUNING_SHARE, SCENE_SHARE = 0.6, 0.3, 0.1  # of the time
# Each network with its learning rate, and the fewest steps for which it is chosen over the one before.
NETWORKS: list[tuple[dict[str, Any], float, int]] = [
    ({"channels": [16, 16, 32], "cond_channels": 64, "depth": 1}, 2e-3, 0),
    ({"channels": [32, 32, 64], "cond_channels": 128, "depth": 1}, 1.5e-3, 4_000),
    ({"channels": [64, 64, 128], "cond_channels": 256, "depth": 2}, 1e-3, 15_000),
    ({"channels": [64, 128, 256, 256], "cond_channels": 512, "depth": 2}, 5e-4, 60_000),
]
BATCH_SIZES = {"cpu": 8, "cuda": 32}  # on each device
SCENE_STEP_SECONDS, SCENE_STEPS = 0.1, (100, 2500)  # a CPU's time, at the one size at which it is learned
LOOP_WIDTHS, LOOP_STEPS = 2, (6, 16)  # the way out leaves the first view, and the context, but makes no full circle

Plan = Callable[[dict[str, Any]], Sweep]
"""The user's sweep, laid over these settings."""


def _proposed_actions(out: Path) -> dict[str, Any]:
    return {"data": {"actions": str(file)}} if (file := out / INSPECTION / ACTIONS).exists() else {}


def _from_data(config: Config, out: Path) -> dict[str, Any]:
    withdraw(out / INSPECTION, ACTIONS)  # of an attempt with other data
    found = describe_data(config.data, out / INSPECTION)
    if not found.space.loop:
        raise UserError(
            "Stability is measured on a loop, and these actions have none. Set data.actions, as said above."
        )
    if config.data.actions and _proposed_actions(out):
        raise UserError(f"data.actions: {config.data.actions} names no loop. Give the file that is proposed above.")
    if not (config.data.actions or _proposed_actions(out)):
        publish_text(out / INSPECTION / ACTIONS, dump_yaml(found.space.declaration()))
    size = max((abs(found.moves[name].size) for name in found.space.loop if name in found.moves), default=0)
    length = int(np.clip(round(LOOP_WIDTHS / size), *LOOP_STEPS)) if size else max(LOOP_STEPS)
    each = BATCH_SIZES[scoring_device(config.train.accelerator).type]
    train = {"batch_size": each * (config.train.devices or 1), "max_device_batch": each}
    return {"model": {"frame_size": found.frame_size}, "eval": {"length": length}, "train": train}


def _steps_in(seconds: float, config: Config, out: Path) -> int:
    """The first timing fills caches, such as the poses that memory tracks in each episode that it meets."""
    timed = config.model_copy(update={"eval": config.eval.model_copy(update={"every": 0})})
    costs = [training_cost(timed, out / "timing") for _ in range(2 if config.methods.memory else 1)]
    gc.collect()  # a Trainer and its module hold each other
    torch.cuda.empty_cache()
    return max(1, round(seconds / costs[-1].step_seconds))


def _schedule(steps: int) -> dict[str, Any]:
    """For a third of the steps the base learns motion from real frames, and then to live on its own."""
    third = max(1, steps // 3)
    return {
        "steps": steps,
        "pool": {"max_length": [[third, 1], [2 * third, 16]], "sampled": [[third - 1, 0], [third, 0.92]]},
        "sharpness": {"texture": [[third - 1, 0], [third, 7]]},
        "save_every": max(50, steps // 10),
    }


def _pretraining(plan: Plan, sizes: dict[str, Any]) -> Config:
    config = plan(sizes).pretraining
    assert config is not None
    return config


def _with_base(plan: Plan, sizes: dict[str, Any], seconds: float, out: Path) -> dict[str, Any]:
    """The largest network that gets its steps. One is timed only if the one before would get twice as many."""
    steps, chosen = 0, dict[str, Any]()
    for network, rate, fewest in NETWORKS:
        if steps < 2 * fewest:
            break
        own = nest({"model.new": network, "train.lr": rate / 2, "sweep.pretrain.train.lr": rate})
        try:
            afforded = _steps_in(seconds, _pretraining(plan, merge(sizes, own)), out)
        except torch.OutOfMemoryError:
            if not chosen:
                raise
            break
        if afforded < fewest:
            break
        steps, chosen = afforded, merge(sizes, own)
    steps = _pretraining(plan, merge(chosen, nest({"sweep.pretrain.train.steps": steps}))).train.steps  # or the user's
    return merge(chosen, nest({"sweep.pretrain.train": _schedule(steps)}))


def _with_tuning(plan: Plan, sizes: dict[str, Any], seconds: float, out: Path) -> dict[str, Any]:
    """Every run takes as many steps. Random weights are timed, so that data which a method refuses is refused now."""
    runs = {point.trained_in: point.training for point in plan(sizes).points if point.trained_in}
    new = {"model": _pretraining(plan, sizes).model}
    afforded = [_steps_in(seconds, config.model_copy(update=new), out) for config in runs.values()]
    steps = max(1, round(1 / sum(1 / count for count in afforded)))
    return merge(sizes, {"train": {"steps": steps, "save_every": max(50, steps // 5)}})


def _measure(plan: Plan, minutes: float, out: Path) -> dict[str, Any]:
    seconds = 60 * minutes
    sizes = {"minutes": minutes} | _from_data(_pretraining(plan, {}), out)
    scene = {"scene": {"steps": int(np.clip(SCENE_SHARE * seconds / SCENE_STEP_SECONDS, *SCENE_STEPS))}}
    remembers = {
        point.values.get(VARIANT): point.training.methods.memory for point in plan({}).points if point.trained_in
    }
    variants = {name: {"methods": {"memory": scene}} if own else {} for name, own in remembers.items() if name}
    sizes["sweep"] = {"variants": variants}  # all of them, which keeps their order

    def with_actions(own: dict[str, Any]) -> Sweep:
        return plan(merge(_proposed_actions(out), own))

    say(f"\nTiming a few steps, to size the model and its training to {minutes:g} minutes.")
    sizes = _with_base(with_actions, sizes, BASE_SHARE * seconds, out)
    return _with_tuning(with_actions, sizes, TUNING_SHARE * seconds, out)


def sized_sweep(plan: Plan) -> Sweep:
    """It is measured once. The sizes stay in its folder, so that repeating the command goes on with the same runs."""
    require_one_process()
    asked = plan({})
    assert asked.minutes is not None
    out = output_folder(asked.out, "sweep")
    with locked(out):
        if not (out / SIZES).exists():
            write_marker(out, "sweep")
            publish_text(out / SIZES, dump_yaml({"format": FORMAT} | _measure(plan, asked.minutes, out)))
    sizes = read_recipe(out / SIZES)
    if sizes.get("minutes") != asked.minutes:
        raise UserError(
            f"minutes: {out} was sized for {sizes.get('minutes')}, and nothing was overwritten. Give that to go on, or "
            "choose a new folder with out=FOLDER."
        )
    sweep = plan(merge(_proposed_actions(out), sizes))
    assert sweep.pretraining is not None
    say(
        f"\nThe base takes {sweep.pretraining.train.steps:,} steps, and each fine-tune "
        f"{sweep.points[-1].training.train.steps:,}. All sizes are in {out / SIZES}"
    )
    return sweep
