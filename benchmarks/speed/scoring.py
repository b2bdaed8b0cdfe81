"""The share of a recipe's run that scoring takes, scaled up from 16 loops and from single steps."""

import os
import tempfile
from pathlib import Path

import numpy as np
from torch.utils.data import default_collate
from work import DEVICE, clock, seconds

from stabletrain.config.resolve import resolve_recipe
from stabletrain.config.schema import Config
from stabletrain.training.optim.optimizers import build_optimizer
from stabletrain.training.prepare import prepare
from stabletrain.training.samples import StreamSamples

LOOPS = 16
STEPS = 10  # timed after each scoring, so that both meet the same disturbances


def _costs(config: Config, folder: Path, seed: int) -> tuple[float, dict[tuple[str, bool], float]]:
    """The seconds of a step, and of a loop by its split and by whether the model is the base."""
    run = prepare(config, folder / f"run-{seed}")
    module, train = run.module.to(DEVICE), config.train
    module.streams.change(lambda pool: pool.to(DEVICE))
    samples, optimizer = StreamSamples(module.clips, train, seed), build_optimizer(module.model, train, {})
    drawn, steps, loops = iter(range(10**6)), [], {}

    def step() -> None:
        batch = default_collate([samples[next(drawn)] for _ in range(train.batch_size)])
        module.objective({name: value.to(DEVICE) for name, value in batch.items()}, 0).backward()
        optimizer.step()
        optimizer.zero_grad()

    for is_base in (True, False):
        for evaluator in run.evaluators:
            began = clock()
            evaluator.score(module.model, is_base=is_base)
            loops[evaluator.split, is_base] = (clock() - began) / len(evaluator.starts)
            if not is_base or evaluator.split == "test":  # the base must be scored whole before it changes
                steps += seconds({"": step}, STEPS)[""].tolist()
    return float(np.mean(steps)), loops


def scoring_share(recipe: str, words: list[str]) -> None:
    """For a first run, with an empty cache, and for a second on other samples. Each loads its own distances."""
    full = resolve_recipe(recipe, [])
    config = resolve_recipe(recipe, ["data.record.episodes=40", *words, f"eval.episodes={LOOPS}"])
    validation, test = full.eval.validation_episodes or full.eval.episodes, full.eval.episodes
    counts = {("validation", True): validation, ("test", True): test, ("test", False): test}
    counts["validation", False] = validation * -(-full.train.steps // full.eval.every)
    with tempfile.TemporaryDirectory() as name:
        os.environ["STABLETRAIN_CACHE"] = f"{name}/cache"
        runs = {title: _costs(config, Path(name), seed) for seed, title in enumerate(("first run", "later runs"))}
        del os.environ["STABLETRAIN_CACHE"]
    for title, (step, loops) in runs.items():
        scoring, training = sum(count * loops[kind] for kind, count in counts.items()), full.train.steps * step
        most = scoring + test * loops["test", False]
        print(
            f"{recipe}, {title}: scoring takes {scoring / (scoring + training):.0%} ({scoring:.0f} s, beside "
            f"{training:.0f} s of training), or {most / (most + training):.0%} if an earlier step proves best",
            flush=True,
        )
