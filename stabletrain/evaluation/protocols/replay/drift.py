"""Long runs: whether the frames still look like the real world, and still move as the actions say."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stabletrain.data.store import EpisodeStore
from stabletrain.evaluation.measures import checks
from stabletrain.evaluation.measures.real_motion import step_motion
from stabletrain.evaluation.protocols.actions import Loop
from stabletrain.evaluation.protocols.base import Trial
from stabletrain.evaluation.protocols.footage import Footage
from stabletrain.evaluation.protocols.recorded import parts_of
from stabletrain.evaluation.protocols.starts import Start
from stabletrain.evaluation.result import FIRST_LOOPS, Result
from stabletrain.evaluation.run import Protocol, Source
from stabletrain.metrics.dino import Dino
from stabletrain.metrics.kid import kid
from stabletrain.utils.devices import full_precision
from stabletrain.utils.errors import UserError
from stabletrain.utils.pixels import shrink, to_float
from stabletrain.utils.randomness import generator

POINTS = 16  # steps at which features are taken
SETTLED = 0.125  # the summary leaves out this first share of the run, which any model gets right
QUARTERS = {f"quarter_{n}": f"in quarter {n} of the long runs" for n in range(1, 5)}


def recorded_steps(store: EpisodeStore, episodes: Sequence[int], start: Start, count: int) -> list[tuple[int, int]]:
    """The episode and position of `count` steps from `start` on. Where its episode ends, another one's play follows."""
    shuffled = generator(start.seed, "onwards").permutation(episodes).tolist()
    later = itertools.cycle(episode for episode in shuffled if store.lengths[episode] > 1)
    own = ((start.episode, t) for t in range(start.position, store.lengths[start.episode] - 1))
    others = ((episode, t) for episode in later for t in range(store.lengths[episode] - 1))
    return list(itertools.islice(itertools.chain(own, others), count))


@dataclass
class _Run:
    features: np.ndarray
    """(points, D)."""
    motion: np.ndarray
    looks: np.ndarray
    change: np.ndarray
    """The mean absolute change of the picture at each step."""


Outcome = tuple[_Run, _Run, np.ndarray | None]
"""The drawn run and the real one. The first runs also keep their real frame, and those at the `steps`."""


class Drift(Protocol[Trial, Outcome]):
    """KID between DINOv2's class tokens of generated and real frames, and the usual checks in each quarter."""

    unit = "long runs"

    def __init__(self, footage: Footage, starts: Sequence[Start], steps: int, dino: Dino) -> None:
        if len(starts) < 3 or steps < len(QUARTERS):
            raise UserError(
                "The long runs need at least 3 starts and 4 steps. Raise eval.episodes and eval.replay.drift, or "
                "set the latter to 0."
            )
        self.footage, self.starts, self.dino = footage, starts, dino
        self.places = [recorded_steps(footage.store, footage.episodes, start, steps) for start in starts]
        self.steps = np.unique(np.ceil(np.arange(1, POINTS + 1) * steps / POINTS).astype(int))
        self.recordings = [origin["recording"] for origin in footage.origins(starts)]
        self._real: dict[int, _Run] = {}

    def __len__(self) -> int:
        return len(self.starts)

    def kind(self, index: int) -> tuple[int, ...]:
        return (self.starts[index].context,)

    def _run(self, before: Tensor, after: Tensor, shown: Tensor, device: torch.device) -> _Run:
        """`before` and `after` are each step's small frames, and `shown` those of `steps` at the size scored."""
        with torch.autocast(device.type, enabled=False), full_precision():
            frames = to_float(shown.to(device))
            features = self.dino.to(device).class_tokens(frames).cpu().numpy()
            motion = step_motion(before.to(device), after.to(device), self.footage.overlay)
            change = (to_float(after) - to_float(before)).abs().mean(dim=(1, 2, 3)).numpy()
            return _Run(features, motion, checks.look(frames).cpu().numpy(), change)

    def _real_run(self, number: int, device: torch.device) -> _Run:
        if number not in self._real:
            places, store = self.places[number], self.footage.store
            pairs = torch.from_numpy(np.stack([store.frames(episode)[t : t + 2] for episode, t in places]))
            shown = [self.footage.frames(places[step - 1][0], places[step - 1][1] + 1) for step in self.steps]
            self._real[number] = self._run(pairs[:, 0], pairs[:, 1], torch.cat(shown), device)
        return self._real[number]

    def _trial(self, number: int) -> Trial:
        start, footage = self.starts[number], self.footage
        actions = footage.space.encode(np.stack([footage.store.actions(e)[t] for e, t in self.places[number]]))
        first = footage.frames(start.episode, start.position)
        return Trial(number, first, Loop(actions, len(actions), 0), first)

    def measure(self, indices: Sequence[int], source: Source[Trial], device: torch.device) -> list[Outcome]:
        outcomes = []
        for number, video in zip(indices, source.draw(list(map(self._trial, indices))), strict=True):
            small = shrink(video, self.footage.store.frame_size)
            drawn = self._run(small[:-1], small[1:], video[self.steps], device)
            frames = video[[0, *self.steps]].numpy() if number < FIRST_LOOPS else None
            outcomes.append((drawn, self._real_run(number, device), frames))
        return outcomes

    def add_to(self, result: Result, outcomes: Sequence[Outcome]) -> None:
        """KID, its curve, the checks with their flags, and the first runs' frames."""
        drawn, real, frames = zip(*outcomes, strict=True)
        ours, true = (np.stack([run.features for run in runs]) for runs in (drawn, real))
        signs = [
            checks.speed_signs(run.motion, truth.motion, parts_of(len(run.motion), list(QUARTERS)))
            | checks.look_signs(run.looks, truth.looks, len(self.steps))
            for run, truth in zip(drawn, real, strict=True)
        ]
        score = result.scores["kid"] = kid(ours[:, self.steps >= SETTLED * self.steps[-1]], true, self.recordings)
        # Real against real sets the recorded frames of the even points against those of the odd ones.
        score["real_against_real"] = kid(true[:, ::2], true[:, 1::2], self.recordings)["mean"] or 0.0
        changes = (np.array_split(np.mean([r.change for r in runs], axis=0), len(QUARTERS)) for runs in (drawn, real))
        result.record["drift"] = {
            "steps": self.steps.tolist(),
            "curve": [kid(ours[:, [point]], true, self.recordings) for point in range(len(self.steps))],
            "real_curve": [kid(true[:, [point]], true, self.recordings) for point in range(len(self.steps))],
            "change": [float(a.sum() / b.sum()) if b.any() else None for a, b in zip(*changes, strict=True)],
            "checks": checks.summarise(signs),
        }
        result.long_runs = np.stack(frames[:FIRST_LOOPS])
        for name, reason in checks.flags(result.drift_checks, None, QUARTERS):
            result.add_flag(name, reason, int(self.steps[-1]))

    def describe(self) -> dict[str, Any]:
        return {"runs": len(self.starts), "steps": int(self.steps[-1]), "kernel": "cubic", "dino": self.dino.describe()}
