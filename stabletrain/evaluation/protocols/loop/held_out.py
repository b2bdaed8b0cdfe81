"""The loops of one split of a dataset, with whatever is known of how they truly look."""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stabletrain.config.evaluation import EvalSettings
from stabletrain.data.recording.simulator import CLOSED, Simulator, Unrepeatable
from stabletrain.data.store import EpisodeStore, Source, cached_store
from stabletrain.evaluation.measures.real_motion import FIRST_PERSON, RealClips, TypicalMotion
from stabletrain.evaluation.protocols.actions import Loop, Route
from stabletrain.evaluation.protocols.base import Trial
from stabletrain.evaluation.protocols.footage import Footage
from stabletrain.evaluation.protocols.loop.measuring import SIMULATOR, Loops
from stabletrain.evaluation.protocols.starts import Start, choose_starts, describe_starts
from stabletrain.metrics.distance import Distance
from stabletrain.utils.errors import UserError


class HeldOutLoops(Loops):
    true_name = SIMULATOR

    def __init__(self, footage: Footage, settings: EvalSettings, distances: dict[str, Distance]) -> None:
        store, space, overlay = footage.store, footage.space, footage.overlay
        self.footage, self.settings, self.route, self.notes = footage, settings, Route(space, settings), list[str]()
        with Simulator(store) if store.is_simulated else nullcontext() as simulator:
            try:
                self._lay_out(simulator)
            except Unrepeatable as reason:
                self.notes.append(f"The simulator's frames are left out: {reason}.")
                self._lay_out(None)
        origins, typical = footage.origins(self.starts), TypicalMotion(store, space, overlay)
        super().__init__(settings, distances, origins, overlay, typical, space.name in FIRST_PERSON)
        for length in self.lengths if self.i3d else []:
            frames = len(self._loop(self.starts[0], length).actions) + 1
            self.real_clips[length] = RealClips(footage, frames, len(self.starts))

    def _lay_out(self, simulator: Simulator | None) -> None:
        footage, checks_room = self.footage, bool(simulator and self.settings.loop.room)
        suits = partial(self._suits, simulator if checks_room else None)
        self.starts, rule = choose_starts(footage.store, footage.episodes, self.settings, suits)
        self.rule = rule + (", with room" if checks_room else "")
        if not self.starts:
            lacks = (
                "is followed by so many actions with inverses" if self.route.is_recorded else "has room for the loop"
            )
            raise UserError(f"No held-out frame {lacks}. Lower eval.length, or give more or longer episodes.")
        self._simulated = {n: self._simulate(simulator, n) for n in self.settings.length} if simulator else {}

    def _simulate(self, simulator: Simulator, length: int) -> EpisodeStore:
        footage, factor = self.footage, self.footage.factor
        readers = {
            str(s.number): partial(simulator.branch, s.episode, s.position, self._loop(s, length).actions, factor)
            for s in self.starts
        }
        places = [[start.episode, start.position] for start in self.starts]
        identity = [footage.store.fingerprint, places, footage.space.model_dump(), self.route.describe(), length]
        identity += [factor] if factor > 1 else []
        return cached_store(Source("loops", identity, readers), "Simulating the true loops")

    def _suits(self, simulator: Simulator | None, episode: int, position: int) -> bool:
        longest = max(self.settings.length)
        recorded = self.footage.actions(episode, position, longest)
        if self.route.is_recorded and not (len(recorded) == longest and self.route.can_follow(recorded)):
            return False
        return simulator is None or simulator.closes(episode, position, self.route.loop(longest, recorded).actions)

    def _loop(self, start: Start, length: int) -> Loop:
        return self.route.loop(length, self.footage.actions(start.episode, start.position, length))

    def first_frame(self, number: int) -> Tensor:
        return self.footage.frames(self.starts[number].episode, self.starts[number].position)

    def trial(self, number: int, length: int) -> Trial:
        start = self.starts[number]
        if simulated := self._simulated.get(length):
            truth, poses, full = simulated.frames(number), simulated.poses(number), simulated.full_frames(number)
        else:
            stop = start.position + 1 + (length if self.route.is_recorded else 0)
            truth, poses, full = self.footage.store.frames(start.episode)[start.position : stop], None, None
        large = None if full is None else torch.tensor(full)
        return Trial(number, self.first_frame(number), self._loop(start, length), torch.tensor(truth), poses, large)

    def describe(self) -> dict[str, Any]:
        starts = describe_starts(self.footage.store, self.starts, self.rule, self.settings)
        return starts | self.route.describe() | {"resolution": self.footage.size} | super().describe()

    def caveats(self, context_length: int) -> Iterator[str]:
        total, loop = len(self.starts), self.settings.loop
        yield from self.notes
        yield from super().caveats(context_length)
        for length, simulated in self._simulated.items():
            gaps = np.stack([np.diff(np.asarray(simulated.poses(n))[[0, -1]], axis=0)[0] for n in range(total)])
            astray = (np.linalg.norm(gaps[:, :3], axis=1) > CLOSED) | (np.abs((gaps[:, 3] + 180) % 360 - 180) > 1)
            if astray.any():
                yield (
                    f"At N = {length}, {astray.sum()} of {total} loops do not truly end where they began, so a perfect "
                    "model does not score 0. Read WS against the simulator's row."
                )
        if not self._simulated and (loop.room or loop.back != "inverse" or loop.half_step or self.route.is_recorded):
            yield "The data has no simulator, so nothing confirms that this loop truly ends where it began."
