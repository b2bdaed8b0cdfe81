"""Models of three sizes with random weights, the work that is timed on them, and the timing."""

import copy
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch

from stabletrain.config.actions import ActionSpace
from stabletrain.config.methods import MethodSettings
from stabletrain.config.training import TrainSettings
from stabletrain.methods import set_methods
from stabletrain.models.base import WorldModel
from stabletrain.models.batches import Windows
from stabletrain.models.diamond import presets
from stabletrain.models.diamond.model import DiamondModel
from stabletrain.models.extension import Past
from stabletrain.training.optim.optimizers import build_optimizer
from stabletrain.utils.randomness import CounterNoise, Noise

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
GPU = DEVICE == "cuda"
clock = time.perf_counter if GPU else time.process_time  # CPU time, which other programs disturb less
Work = Callable[[], object]


@dataclass(frozen=True)
class Size:
    variant: str
    actions: str
    cond_channels: int
    channels: list[int]
    depth: int
    attention: list[bool]
    batch: int
    targets: int


SIZES = {
    "doom": Size("csgo", "csgo", 128, [32, 32, 64], 1, [False] * 3, batch=8, targets=1),
    "atari": Size("atari", "atari/Pong", 256, [64] * 4, 2, [False] * 4, batch=8, targets=1),
    "csgo": Size("csgo", "csgo", 2048, [128, 256, 512, 1024], 2, [False, False, True, True], batch=16, targets=5),
}


def build(size: Size, device: str = DEVICE) -> DiamondModel:
    """It samples as upstream does by default: in 3 steps for Atari, and in 1 for CS:GO."""
    space, variant = ActionSpace.named(size.actions), size.variant
    network = {"context_frames": 4, "num_actions": space.size, "cond_channels": size.cond_channels}
    network |= {"channels": size.channels, "depths": [size.depth] * len(size.channels), "attention": size.attention}
    dynamics = {"network": network | {"context_noise_embedding": variant == "csgo"}, **presets.preset(variant)}
    with torch.device(device):
        model = DiamondModel(variant, presets.FRAME_SIZES[variant], space.model_dump(), dynamics)
    for weight in model.parameters():
        if not (weight.is_meta or weight.any()):
            torch.nn.init.normal_(weight, std=0.01)
    return model.to(memory_format=torch.channels_last)


def with_methods(base: WorldModel, **methods) -> WorldModel:
    model = copy.deepcopy(base)
    set_methods(model, MethodSettings(**methods))
    return model.to(base.device, memory_format=torch.channels_last)


def _actions(model: WorldModel, rows: int, count: int) -> np.ndarray:
    return np.tile(model.action_space.vector(model.action_space.loop), (rows, count, 1))


def training(model: WorldModel, size: Size, fast: bool = True, total: int = 0, rows: int = 0) -> Work:
    """One optimizer step, of a `total` of windows in batches of so many `rows`. Both default to the size's batch."""
    n, rows, total = model.context_length, rows or size.batch, total or size.batch
    frames = torch.rand(rows, 40 + n + size.targets, 3, *model.frame_size, device=DEVICE) * 2 - 1
    actions = torch.from_numpy(_actions(model, rows, n + size.targets - 1)).to(DEVICE)
    present = torch.ones(rows, 40 + n, dtype=torch.bool, device=DEVICE)
    past = Past(frames[:, : 40 + n], present, ~present, torch.zeros(*frames.shape[:2], 5, device=DEVICE))
    windows = Windows(frames[:, 40:], actions, actions[..., 0] > 1, past=past)
    optimizer = build_optimizer(model, TrainSettings(), {}) if fast else torch.optim.AdamW(model.parameters(), 1e-4)

    def release(errors: torch.Tensor) -> None:
        with torch.autocast(DEVICE, enabled=False):
            (errors.mean() / size.targets).backward()

    if fast and not model.extensions:
        windows = replace(windows, release=release)

    def step() -> None:
        for _ in range(total // rows):
            noise = (CounterNoise if fast else Noise)([(row,) for row in range(rows)], DEVICE)
            with torch.autocast(DEVICE, torch.bfloat16, fast and GPU, cache_enabled=False):
                loss = model.predict(windows, noise, True).errors.mean()
            loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()

    return step


def rollouts(model: WorldModel, loops: int, batch: int, steps: int, context: int = 4) -> Work:
    frames = torch.randint(256, (batch, context, 3, *model.frame_size), dtype=torch.uint8)
    return lambda: [model.rollout(frames, _actions(model, batch, context - 1 + steps)) for _ in range(loops // batch)]


def seconds(works: Mapping[str, Work], rounds: int) -> dict[str, np.ndarray]:
    """The works take turns, after one round that is not counted."""
    times = {name: [] for name in works}
    for _ in range(rounds + 1):
        for name, work in works.items():
            began = clock()
            work()
            if GPU:
                torch.cuda.synchronize()
            times[name].append(clock() - began)
    return {name: np.array(own[1:]) for name, own in times.items()}


def compare(title: str, works: Mapping[str, Work], rounds: int, count: int | None = None) -> None:
    """With `count` things done in each work, print rates and speed-ups over the first; otherwise costs."""
    times = seconds(works, rounds)
    first = next(iter(times.values()))
    cells = [
        f"{name} {np.median(first / own):.2f}× ({count / np.median(own):.1f}/s)"
        if count
        else f"{name} {np.median(own / first):.2f}"
        for name, own in times.items()
    ]
    print(f"{title}: {', '.join(cells)}", flush=True)
