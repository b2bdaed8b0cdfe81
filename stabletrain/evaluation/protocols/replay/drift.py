"""Long runs: whether the frames still look like the real world, and still move as the actions say."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from stabletrain.data.recordings import independent_units
from stabletrain.data.store import EpisodeStore
from stabletrain.evaluation.measures import checks
from stabletrain.evaluation.measures.real_motion import step_motion
from stabletrain.evaluation.protocols.replay.per_clip import parts_of
from stabletrain.evaluation.protocols.starts import Start
from stabletrain.evaluation.record import LongRuns
from stabletrain.evaluation.result import FIRST_LOOPS
from stabletrain.evaluation.sources.rollouts import Model, Rollouts
from stabletrain.metrics.dino import Dino
from stabletrain.metrics.intervals import Score
from stabletrain.metrics.kid import kid
from stabletrain.utils.devices import full_precision
from stabletrain.utils.errors import UserError
from stabletrain.utils.pixels import shrink, to_float
from stabletrain.utils.randomness import generator
from stabletrain.utils.ranks import Ranks
from stabletrain.utils.terminal import progress_bar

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


class Drift:
    """KID between DINOv2's class tokens of generated and real frames, and the usual checks in each quarter."""

    def __init__(
        self,
        rollouts: Rollouts,
        episodes: Sequence[int],
        starts: Sequence[Start],
        steps: int,
        dino: Dino,
        overlay: Tensor | None,
    ) -> None:
        if len(starts) < 3 or steps < len(QUARTERS):
            raise UserError(
                "The long runs need at least 3 starts and 4 steps. Raise eval.episodes and eval.replay.drift, or "
                "set the latter to 0."
            )
        self.rollouts, self.starts, self.dino, self.overlay = rollouts, starts, dino, overlay
        self.places = [recorded_steps(rollouts.store, episodes, start, steps) for start in starts]
        self.steps = np.unique(np.ceil(np.arange(1, POINTS + 1) * steps / POINTS).astype(int))
        units = independent_units(rollouts.store, (start.episode for start in starts))
        self.recordings = [units[start.episode] for start in starts]
        self._real: dict[int, _Run] = {}

    def _run(self, before: Tensor, after: Tensor, shown: Tensor, device: torch.device) -> _Run:
        """`before` and `after` are each step's small frames, and `shown` those of `steps` at the size scored."""
        with torch.autocast(device.type, enabled=False), full_precision():
            frames = to_float(shown.to(device))
            features = self.dino.to(device).class_tokens(frames).cpu().numpy()
            return _Run(features, step_motion(before.to(device), after.to(device), self.overlay), checks.look(frames))

    def _real_run(self, number: int, device: torch.device) -> _Run:
        if number not in self._real:
            places, store = self.places[number], self.rollouts.store
            pairs = torch.from_numpy(np.stack([store.frames(episode)[t : t + 2] for episode, t in places]))
            shown = [self.rollouts.frame(places[step - 1][0], places[step - 1][1] + 1) for step in self.steps]
            self._real[number] = self._run(pairs[:, 0], pairs[:, 1], torch.stack(shown), device)
        return self._real[number]

    def _runs(self, model: Model, starts: Sequence[Start]) -> Iterator[tuple[int, _Run, _Run, np.ndarray]]:
        store, space = self.rollouts.store, self.rollouts.space
        for batch in self.rollouts.batches(starts):
            recorded = [np.stack([store.actions(e)[t] for e, t in self.places[start.number]]) for start in batch]
            videos = self.rollouts.videos(model, batch, np.stack([space.encode(actions) for actions in recorded]))
            for start, video in zip(batch, videos, strict=True):
                small = shrink(video, store.frame_size)
                drawn = self._run(small[:-1], small[1:], video[self.steps], model.device)
                yield start.number, drawn, self._real_run(start.number, model.device), video[[0, *self.steps]].numpy()

    def _kid(self, x: np.ndarray, y: np.ndarray) -> Score:
        return cast(Score, kid(x, y, self.recordings))

    def _summary(self, drawn: Sequence[_Run], real: Sequence[_Run]) -> tuple[Score, LongRuns]:
        ours, true = (np.stack([run.features for run in runs]) for runs in (drawn, real))
        settled = self.steps >= SETTLED * self.steps[-1]
        signs = [
            checks.speed_signs(run.motion, truth.motion, parts_of(len(run.motion), list(QUARTERS)))
            | checks.look_signs(run.looks, truth.looks, len(self.steps))
            for run, truth in zip(drawn, real, strict=True)
        ]
        # Real against real sets the recorded frames of the even points against those of the odd ones.
        floor = self._kid(true[:, ::2], true[:, 1::2])["mean"]
        score = self._kid(ours[:, settled], true)
        score["real_against_real"] = floor or 0.0
        return score, {
            "steps": self.steps.tolist(),
            "curve": [self._kid(ours[:, point : point + 1], true) for point in range(len(self.steps))],
            "real_curve": [self._kid(true[:, point : point + 1], true) for point in range(len(self.steps))],
            "checks": checks.summarise(signs),
        }

    @torch.no_grad()
    def score(self, model: Model, ranks: Ranks, stop: Callable[[], bool]) -> tuple[Score, LongRuns, np.ndarray] | None:
        """KID, its curve, and the first runs' frames at `steps`, after their real one. Every rank must call this."""
        starts, own, failure = self.starts[ranks.rank :: ranks.size], [], None
        try:
            with self.rollouts.sampling(model), progress_bar(transient=True) as bar:
                runs = bar.track(self._runs(model, starts), len(starts), description="Long runs")
                own = list(itertools.takewhile(lambda _: not stop(), runs))
        except UserError as error:  # raised below on all ranks, so that none is left waiting
            failure = str(error)
        shares = ranks.gather((own, failure))
        if failure := next((failure for _, failure in shares if failure), None):
            raise UserError(failure)
        every = sorted((run for share, _ in shares for run in share), key=lambda run: run[0])
        if len(every) < len(self.starts):
            return None
        _, drawn, real, frames = zip(*every, strict=True)
        return *self._summary(drawn, real), np.stack(frames[:FIRST_LOOPS])

    def describe(self) -> dict[str, Any]:
        return {"runs": len(self.starts), "steps": int(self.steps[-1]), "kernel": "cubic", "dino": self.dino.describe()}
