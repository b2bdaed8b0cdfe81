"""Scoring a model on the recorded play of one split."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stabletrain.data.recording.simulator import Simulator, Unrepeatable
from stabletrain.data.store import Episode, EpisodeStore, Source, cached_store
from stabletrain.evaluation.evaluator import BaseEvaluator, Stop
from stabletrain.evaluation.measures import checks
from stabletrain.evaluation.measures.references import scored_rows
from stabletrain.evaluation.protocols.actions import Loop
from stabletrain.evaluation.protocols.replay import turning
from stabletrain.evaluation.protocols.replay.drift import QUARTERS, Drift
from stabletrain.evaluation.protocols.replay.per_clip import Clip, ReplayMeasurer, ReplayScoring
from stabletrain.evaluation.protocols.replay.regions import (
    BY_ALIGNMENT,
    BY_DEPTH,
    Regions,
    regions_by_alignment,
    regions_by_depth,
)
from stabletrain.evaluation.protocols.starts import Start, choose_starts, describe_starts, start_caveats
from stabletrain.evaluation.record import Summary
from stabletrain.evaluation.result import Result
from stabletrain.evaluation.sources.rollouts import Model
from stabletrain.fitting.camera import POOR, fit_camera
from stabletrain.geometry.camera import Camera
from stabletrain.metrics.dino import Dino
from stabletrain.utils.errors import UserError
from stabletrain.utils.ranks import Ranks

REPEATED, TURNED, EXACT = "Last frame repeated", "Real frames turned", "Simulator, exact bins"
LOOKS_BACK = 0.2  # of a view, on average over a clip
CAMERA_EPISODES = 32
REGIONS_VERSION = 1  # raise it when the regions change, so that cached ones are not reused


def repeated(clip: Clip) -> Tensor:
    return clip.video.expand_as(clip.recorded)


class ReplayEvaluator(BaseEvaluator):
    def _lay_out(self) -> dict[str, Any]:
        settings, store = self.settings, self.dataset.store
        assert settings.replay
        self.replay, self.length, self.notes = settings.replay, settings.length[0], list[str]()
        self.camera = Camera(self.space.size)
        fit = fit_camera(self.camera, store, self.episodes[:CAMERA_EPISODES], self.space, use_poses=False, fov=None)
        self._is_fit_poor = bool(fit.faults) or fit.turn_error > POOR
        self.starts, rule = self._choose_starts()
        self._regions: dict[int, Regions] = {}
        self._surveyed = self._from_simulator("regions", self._survey) if store.is_simulated else None
        measurer = ReplayMeasurer(self.distances, None, None, self.overlay)
        self.scoring, self.drift = ReplayScoring(measurer, self._origins(), settings.length), None
        if self.replay.drift:
            dino = own if isinstance(own := self.distances.get("dino"), Dino) else Dino(settings.dino)
            starts = self.starts[: self.replay.drift_episodes]
            self.drift = Drift(self.rollouts, self.episodes, starts, self.replay.drift, dino, self.overlay)
        regions = BY_DEPTH if self._surveyed else BY_ALIGNMENT
        replay = {"window": self.replay.window, "regions": regions, "drift": self.drift and self.drift.describe()}
        return describe_starts(store, self.starts, rule, settings) | {"replay": replay}

    def _actions(self, episode: int, first: int, stop: int) -> np.ndarray:
        return self.space.encode(self.dataset.store.actions(episode)[first:stop])

    def _poses(self, episode: int, position: int) -> Tensor:
        """Of the given frames and those after them, from the actions alone."""
        first = max(0, position + 1 - self.settings.context)
        return turning.added_up(self.camera, self._actions(episode, first, position + self.length))

    def _choose_starts(self) -> tuple[list[Start], str]:
        store, settings = self.dataset.store, self.settings

        def fits(episode: int, position: int) -> bool:
            return position + self.length < store.lengths[episode]

        def looks_back(episode: int, position: int) -> bool:
            given = min(settings.context, position + 1)
            return (
                fits(episode, position)
                and turning.looking_back(self.camera, self._poses(episode, position), given) >= LOOKS_BACK
            )

        for rule, suits in (("looking back", looks_back), ("any frame", fits)):
            if starts := choose_starts(store, self.episodes, settings, suits, at_rest=False)[0]:
                return starts, rule
            self.notes = [
                "No held-out play is known to look back, so the starts are any frames, and few pixels were seen before."
            ]
        raise UserError(
            f"No held-out episode has eval.context={settings.context} frames and eval.length={self.length} after "
            "them. Lower those, or give whole recordings."
        )

    def _from_simulator(self, kind: str, read: Callable[[Simulator, Start], Episode]) -> EpisodeStore | None:
        """An episode for each start, cached. None, with a note, if the engine cannot repeat the recording."""
        store, places = self.dataset.store, [[s.episode, s.position, s.context] for s in self.starts]
        identity = [store.fingerprint, places, self.length, self.replay.window, self.rollouts.factor, REGIONS_VERSION]
        with Simulator(store, surveys=kind == "regions") as simulator:
            readers = {str(start.number): partial(read, simulator, start) for start in self.starts}
            try:
                return cached_store(Source(kind, [*identity, self.episodes], readers), f"Simulating the {kind}")
            except Unrepeatable as reason:
                self.notes.append(f"The simulator's {kind} are left out: {reason}.")
                return None

    def _survey(self, simulator: Simulator, start: Start) -> Episode:
        """The two regions, stored as the channels of frames."""
        survey = simulator.survey(start.episode, start.frames.start, start.context + self.length)
        found = regions_by_depth(survey, start.context, self.replay.window, self.overlay)
        masks = torch.stack([found.seen, found.unseen, torch.zeros_like(found.seen)], dim=1).byte().numpy()
        return Episode(str(start.number), masks, np.zeros(len(masks) - 1))

    def _regions_of(self, start: Start) -> Regions:
        if self._surveyed:
            masks = torch.tensor(self._surveyed.frames(start.number)).bool()
            return Regions(masks[:, 0], masks[:, 1])
        if start.number not in self._regions:
            frames = self.dataset.store.frames(start.episode)[start.frames.start : start.position + self.length + 1]
            poses = self._poses(start.episode, start.position)
            expected = turning.rotation(self.camera, poses[1:], poses[:-1])
            self._regions[start.number] = regions_by_alignment(
                frames, start.context, self.replay.window, self.overlay, expected
            )
        return self._regions[start.number]

    def _scored_frames(self, episode: int, first: int, stop: int) -> Tensor:
        return torch.stack([self.rollouts.frame(episode, position) for position in range(first, stop)])

    def _blank(self, number: int, length: int) -> Clip:
        start = self.starts[number]
        episode, first, stop = start.episode, start.position, start.position + length + 1
        truth = torch.tensor(self.dataset.store.frames(episode)[first:stop])
        full = self._scored_frames(episode, first, stop) if self.upsampled else None
        route = Loop(self._actions(episode, first, stop - 1), length, 0)
        return Clip(number, self._first_frame(number)[None], route, truth, None, full, regions=self._regions_of(start))

    def _turned(self, clip: Clip) -> Tensor:
        start = self.starts[clip.number]
        real = self._scored_frames(start.episode, start.frames.start, start.frames.stop)
        poses = self._poses(start.episode, start.position)
        return torch.cat([clip.video, turning.turned_frames(self.camera, real, poses, self.overlay)])

    @cached_property
    def _exact(self) -> EpisodeStore | None:
        def branch(simulator: Simulator, start: Start) -> Episode:
            actions = self._actions(start.episode, start.position, start.position + self.length)
            return simulator.branch(start.episode, start.position, actions, self.rollouts.factor)

        return self._from_simulator("replays", branch) if self._surveyed else None

    def _reference_rows(self, device: torch.device, ranks: Ranks, stop: Stop) -> dict[str, Summary] | None:
        makers: dict[str, Callable[[Clip], Tensor]] = {REPEATED: repeated}
        if self.camera.steps[:, 3:].any():
            makers[TURNED] = self._turned
            if self._is_fit_poor:
                self.notes.append("The actions fix the turns only roughly, which limits the row of turned frames.")
        else:
            self.notes.append("No action is known to turn the camera, so there is no row of turned frames.")
        if exact := self._exact:
            frames = exact.full_frames if self.upsampled else exact.frames
            makers[EXACT] = lambda clip: torch.tensor(frames(clip.number))
        return scored_rows(self.scoring, makers, self._blank, device, ranks, stop)

    def _caveats(self, model: Model) -> Iterator[str]:
        yield from dict.fromkeys(self.notes)
        yield from start_caveats(self.starts, model.context_length)
        if model.context_length > self.replay.window:
            yield (
                f"The model's context of {model.context_length} frames is longer than eval.replay.window, so it holds "
                "some of what counts as seen before."
            )

    def _complete(self, result: Result, model: Model, ranks: Ranks, stop: Stop) -> Result | None:
        for number in result.videos:
            start = self.starts[number]
            result.recorded[number] = self._scored_frames(
                start.episode, start.position, start.position + self.length + 1
            ).numpy()
        if self.drift is None:
            return result
        if (scored := self.drift.score(model, ranks, stop)) is None:
            return None
        result.add_long_runs(*scored)
        for name, reason in checks.flags(result.drift_checks, None, QUARTERS):
            result.add_flag(name, reason, self.replay.drift)
        return result
