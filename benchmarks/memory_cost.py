"""What memory with a scene adds to the time of a frame, at the released CS:GO model's shapes, with random weights.

    python benchmarks/memory_cost.py [--batch 1] [--rounds 9]

Both models are given 96 real frames, so that the bank is full, which is its dearest case. They take their steps in
turn, and each figure is the median ratio of memory's time to the base's. It needs 6 GB of memory.
"""

import argparse
import copy
import time
from collections.abc import Callable

import numpy as np
import torch
from partial_training import released_shapes

from stabletrain.config.methods import MemorySettings, MethodSettings
from stabletrain.config.model import ModelSettings
from stabletrain.methods import set_methods
from stabletrain.models.base import WorldModel
from stabletrain.models.enlarging import Enlarger, full_frames_wanted
from stabletrain.report.tables import markdown_table

BANK = MemorySettings().size


def timed_step(model: WorldModel, batch: int) -> Callable[[], tuple[float, float]]:
    """It gives the seconds of the next small frame, and of that with its enlargement."""
    factor, size = model.upsampling_factor or 1, model.frame_size
    frames = torch.randint(256, (batch, BANK, 3, *size), dtype=torch.uint8)
    full = frames[:, -full_frames_wanted(model, BANK) :].repeat_interleave(factor, 3).repeat_interleave(factor, 4)
    actions = np.tile(model.action_space.vector(model.action_space.loop), (batch, BANK - 1, 1))
    world = model.start(frames, actions)
    enlarger = Enlarger(model, world, full)

    def step() -> tuple[float, float]:
        began = time.perf_counter()
        small = world.step(actions[:, 0])
        drawn = time.perf_counter()
        enlarger(small[:, None]).cpu()
        return drawn - began, time.perf_counter() - began

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    base = released_shapes().eval().to("cuda" if torch.cuda.is_available() else "cpu")
    remembering = copy.deepcopy(base)
    set_methods(remembering, MethodSettings(memory={"scene": True}))
    models = (base, remembering.to(base.device))
    for model in models:
        model.configure(ModelSettings(sampler={"preset": "fast"}))
    steps = [timed_step(model, arguments.batch) for model in models]
    seconds = np.array([[step() for step in steps] for _ in range(1 + arguments.rounds)])[1:]
    ratios, own = np.median(seconds[:, 1] / seconds[:, 0], axis=0), np.median(seconds[:, 0], axis=0)
    cells = zip(("Small", "Upsampled"), own, ratios, strict=True)
    rows = [[name, f"{base_seconds:.2f} s", f"{ratio:.3f}"] for name, base_seconds, ratio in cells]
    print(markdown_table([["Frame, with the `fast` sampler", "The base", "Memory, over the base"], *rows], set()))


if __name__ == "__main__":
    main()
