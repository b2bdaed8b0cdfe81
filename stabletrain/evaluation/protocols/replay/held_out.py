"""The recorded play of one split of a dataset, as clips to replay."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from stabletrain.config.evaluation import EvalSettings
from stabletrain.data.recording.simulator import Simulator, Unrepeatable
from stabletrain.data.store import Episode, EpisodeStore, Source, cached_store
from stabletrain.evaluation import run
from stabletrain.evaluation.protocols.base import Makers, Trial
from stabletrain.evaluation.protocols.footage import Footage
from stabletrain.evaluation.protocols.replay import turning
from stabletrain.evaluation.protocols.replay.drift import Drift
from stabletrain.evaluation.protocols.replay.measuring import EXACT, TURNED, Replays
from stabletrain.evaluation.protocols.starts import Start, choose_starts, describe_starts
from stabletrain.evaluation.result import Result
from stabletrain.fitting.camera import POOR, fit_camera
from stabletrain.geometry.camera import Camera
from stabletrain.metrics.dino import Dino
from stabletrain.metrics.distance import Distance
from stabletrain.utils.errors import UserError

LOOKS_BACK = 0.2  # of a view, on average over a clip
CAMERA_EPISODES = 32


class HeldOutReplays(Replays):
    def __init__(self, footage: Footage, settings: EvalSettings, distances: dict[str, Distance]) -> None:
        assert settings.replay
        self.footage, self.settings, self.replay, self.length = footage, settings, settings.replay, settings.length[0]
        store, space, self.notes = footage.store, footage.space, list[str]()
        self.camera = Camera(space.size)
        fit = fit_camera(self.camera, store, footage.episodes[:CAMERA_EPISODES], space, use_poses=False, fov=None)
        self._is_fit_poor = bool(fit.faults) or fit.turn_error > POOR
        self.starts, self.rule = self._choose_starts()
        super().__init__(settings, distances, footage.origins(self.starts), footage.overlay)
        self.drift = None
        if self.replay.drift:
            dino = own if isinstance(own := distances.get("dino"), Dino) else Dino(settings.dino)
            self.drift = Drift(footage, self.starts[: self.replay.drift_episodes], self.replay.drift, dino)

    def describe(self) -> dict[str, Any]:
        replay = {"drift": self.drift and self.drift.describe()}
        starts = describe_starts(self.footage.store, self.starts, self.rule, self.settings)
        return starts | {"replay": replay, "resolution": self.footage.size} | super().describe()

    def _poses(self, episode: int, position: int) -> Tensor:
        """Of the given frames and those after them, from the actions alone."""
        first = max(0, position + 1 - self.settings.context)
        return turning.added_up(self.camera, self.footage.actions(episode, first, position + self.length - first))

    def _choose_starts(self) -> tuple[list[Start], str]:
        store, settings = self.footage.store, self.settings

        def fits(episode: int, position: int) -> bool:
            return position + self.length < store.lengths[episode]

        def looks_back(episode: int, position: int) -> bool:
            given = min(settings.context, position + 1)
            return (
                fits(episode, position)
                and turning.looking_back(self.camera, self._poses(episode, position), given) >= LOOKS_BACK
            )

        for rule, suits in (("looking back", looks_back), ("any frame", fits)):
            if starts := choose_starts(store, self.footage.episodes, settings, suits, at_rest=False)[0]:
                return starts, rule
            self.notes = ["No held-out play is known to look back, so the starts are any frames."]
        raise UserError(
            f"No held-out episode has eval.context={settings.context} frames and eval.length={self.length} after "
            "them. Lower those, or give whole recordings."
        )

    def _simulated(self) -> EpisodeStore | None:
        """What truly follows each start, cached. None, with a note, if the engine cannot repeat the recording."""
        footage, places = self.footage, [[start.episode, start.position] for start in self.starts]
        identity = [footage.store.fingerprint, places, self.length, footage.factor]

        def branch(start: Start) -> Episode:
            actions = footage.actions(start.episode, start.position, self.length)
            return simulator.branch(start.episode, start.position, actions, footage.factor)

        with Simulator(footage.store) as simulator:
            readers = {str(start.number): partial(branch, start) for start in self.starts}
            try:
                return cached_store(Source("replays", identity, readers), "Simulating the replays")
            except Unrepeatable as reason:
                self.notes.append(f"The simulator's replays are left out: {reason}.")
                return None

    def _turned(self, clip: Trial) -> Tensor:
        start = self.starts[clip.number]
        real = self.given_frames(clip.number)
        poses = self._poses(start.episode, start.position)
        return torch.cat([clip.video, turning.turned_frames(self.camera, real, poses, self.overlay)])

    def references(self) -> Makers:
        makers = super().references()
        if self.camera.steps[:, 3:].any():
            makers[TURNED] = self._turned
            if self._is_fit_poor:
                self.notes.append("The actions fix the turns only roughly, which limits the row of turned frames.")
        else:
            self.notes.append("No action is known to turn the camera, so there is no row of turned frames.")
        if self.footage.store.is_simulated and (exact := self._simulated()):
            frames = exact.full_frames if self.footage.factor > 1 else exact.frames
            makers[EXACT] = lambda clip: torch.tensor(frames(clip.number))
        return makers

    def caveats(self, context_length: int) -> Iterator[str]:
        yield from dict.fromkeys(self.notes)
        yield from super().caveats(context_length)

    def complete(self, result: Result, source: run.Source[Trial], job: run.Job) -> None:
        if self.drift:
            self.drift.add_to(result, run.run(self.drift, source, job))
