"""Rows to read a score against: what the truth, no memory, and a cheat would get on the same loops."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from stabletrain.evaluation.measures.aggregate import Scoring
from stabletrain.evaluation.measures.per_loop import Trial
from stabletrain.evaluation.record import Summary
from stabletrain.utils.randomness import generator
from stabletrain.utils.ranks import Ranks

SIMULATOR, UNRELATED, PASTED = "Simulator", "Unrelated frames", "First frame pasted"
BATCH = 16


def reference_rows(
    scoring: Scoring,
    blank: Callable[[int, int], Trial],
    first_frame: Callable[[int], Tensor],
    device: torch.device,
    ranks: Ranks,
    stop: Callable[[], bool] = lambda: False,
    true_name: str = SIMULATOR,
) -> dict[str, Summary] | None:
    """`blank(number, length)` is a loop whose video is only its frame a. Every rank must call this."""
    groups = scoring.groups

    def unrelated(trial: Trial) -> Tensor:
        """The first frames of loops from other episodes, where there are any."""
        others = [n for n, group in enumerate(groups) if group != groups[trial.number]]
        others = others or [n for n in range(len(groups)) if n != trial.number]
        order = generator("unrelated", trial.number).permutation(others).tolist()
        count = len(trial.loop.actions)
        picks = [order[(step - trial.loop.turn) % len(order)] for step in range(count - 1)] + [order[0]]
        picks[trial.loop.turn - 1] = order[-1]
        return torch.cat([trial.video, torch.stack([first_frame(number) for number in picks])])

    def true(trial: Trial) -> Tensor:
        return trial.truth if trial.full_truth is None else trial.full_truth

    def pasted(trial: Trial) -> Tensor:
        video = true(trial).clone() if is_known else unrelated(trial)
        video[trial.loop.turn + 1 :] = video[0]
        return video

    sample = blank(0, scoring.lengths[0])
    is_known = true(sample).shape == (len(sample.loop.actions) + 1, *sample.video.shape[1:])
    makers: dict[str, Callable[[Trial], Tensor]] = {true_name: true} if is_known else {}
    makers |= {UNRELATED: unrelated} if len(groups) > 2 else {}
    makers |= {PASTED: pasted} if makers else {}
    return scored_rows(scoring, makers, blank, device, ranks, stop)


def scored_rows(
    scoring: Scoring,
    makers: Mapping[str, Callable[[Any], Tensor]],
    blank: Callable[[int, int], Trial],
    device: torch.device,
    ranks: Ranks,
    stop: Callable[[], bool],
) -> dict[str, Summary] | None:
    """A summary for each of `makers`, which gives a blank trial's video. Every rank must call this."""
    rows = {}
    for name, make in makers.items():

        def trials(numbers: Sequence[int], length: int, make: Any = make) -> Iterator[list[Trial]]:
            for first in range(0, len(numbers), BATCH):
                batch = [blank(number, length) for number in numbers[first : first + BATCH]]
                yield [replace(trial, video=make(trial)) for trial in batch]

        if (tally := scoring.run(f"Reference: {name.lower()}", trials, device, ranks, stop)) is None:
            return None
        rows[name] = scoring.summary(tally)
    return rows
