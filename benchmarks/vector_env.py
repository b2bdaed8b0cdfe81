"""The frames per second of `WorldVectorEnv`, as a share of those of `rollout` on the same batch.

    python benchmarks/vector_env.py MODEL [--data FOLDER] [--worlds 64] [--steps 8] [--rounds 2] [--episode 16]

Both begin from the same real frames and take the same actions, in turn, and each figure is the median ratio. On a CPU
the clock is the process's own. In the second row, each world ends by chance after `--episode` steps on average. It is
timed after twice that many steps, when the worlds no longer began together, and its resets count.
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
import torch

import stabletrain
from stabletrain.play.gym_actions import GymActions
from stabletrain.report.tables import markdown_table


def seconds(work: Callable[[], object], device: torch.device) -> float:
    """Both kinds of work end by bringing their frames to the host."""
    clock = time.process_time if device.type == "cpu" else time.perf_counter
    began = clock()
    work()
    return clock() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--data")
    for name, default in (("worlds", 64), ("steps", 8), ("rounds", 2), ("episode", 16)):
        parser.add_argument(f"--{name}", type=int, default=default)
    given, rng = parser.parse_args(), np.random.default_rng(0)
    steady = stabletrain.WorldVectorEnv(given.model, given.worlds, given.data)
    model, context = steady.model, steady.model.context_length
    ending = stabletrain.WorldVectorEnv(
        given.model,
        given.worlds,
        given.data,
        end=lambda *step: rng.random(given.worlds) < 1 / given.episode,
        context=context,
        autoreset_mode="SameStep",
    )
    steady.action_space.seed(0)
    actions = np.stack([steady.action_space.sample() for _ in range(context - 1 + given.steps)], axis=1)
    vectors = np.stack([GymActions(model.action_space).vectors(own) for own in actions])
    frames = ending.reset(seed=0)[0][:, None].repeat(context, axis=1)

    def play(env: stabletrain.WorldVectorEnv) -> None:
        for action in actions[:, context - 1 :].swapaxes(0, 1):
            env.step(action)

    def from_the_start() -> None:
        steady.reset(options={"frames": frames, "actions": actions[:, : context - 1]})
        play(steady)

    for _ in range(2 * given.episode):
        ending.step(actions[:, -1])
    works = [lambda: model.rollout(np.moveaxis(frames, 4, 2), vectors), from_the_start, lambda: play(ending)]
    times = np.array([[seconds(work, model.device) for work in works] for _ in range(1 + given.rounds)])[1:]
    shares = np.median(times[:, :1] / times[:, 1:], axis=0)
    print(
        f"rollout draws {given.worlds * given.steps / np.median(times[:, 0]):,.0f} frames a second on {model.device}."
    )
    rows = zip(("No world ends", f"Each ends after about {given.episode} steps"), shares, strict=True)
    head = [f"{given.worlds} worlds", "Share of rollout's speed"]
    print(markdown_table([head, *([name, f"{share:.0%}"] for name, share in rows)], set()))


if __name__ == "__main__":
    main()
