"""Rolling a model around its loops, and scoring what comes back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stabletrain.config.evaluation import EvalSettings
from stabletrain.data.dataset import Dataset
from stabletrain.data.provenance import UNKNOWN_DATA, overlap
from stabletrain.data.recordings import independent_units
from stabletrain.evaluation.cache import Progress, drawing_identity
from stabletrain.evaluation.measures.aggregate import Scoring
from stabletrain.evaluation.measures.autoencoder_row import AutoencoderRows
from stabletrain.evaluation.measures.per_loop import Measurer, Trial
from stabletrain.evaluation.measures.real_motion import RealClips, TypicalMotion
from stabletrain.evaluation.measures.references import reference_rows
from stabletrain.evaluation.protocols.ground_truth import Course
from stabletrain.evaluation.protocols.starts import Start
from stabletrain.evaluation.record import Origin, Summary
from stabletrain.evaluation.result import Result
from stabletrain.evaluation.sources.rollouts import Model, Rollouts, sampling_identity
from stabletrain.fitting.overlay import overlay_of
from stabletrain.methods import plug_in_code
from stabletrain.metrics.distance import Distance
from stabletrain.metrics.fvd import I3d
from stabletrain.models.base import WorldModel
from stabletrain.utils.devices import matmul_precision
from stabletrain.utils.errors import UserError
from stabletrain.utils.ranks import Ranks
from stabletrain.utils.torch_files import tensors_sha256

Stop = Callable[[], bool]


class BaseEvaluator(ABC):
    """Fixed starts from one split of `dataset`. Whatever could stop a scoring is refused on construction."""

    starts: list[Start]
    scoring: Scoring

    def __init__(
        self,
        model: Model,
        dataset: Dataset,
        split: str,
        settings: EvalSettings,
        distances: dict[str, Distance],
        references: bool | None = None,
    ) -> None:
        """Reference rows cost about as much as scoring a small model. By default, validation goes without."""
        if split == "validation" and settings.validation_episodes:
            settings = settings.model_copy(update={"episodes": settings.validation_episodes})
        self.dataset, self.split, self.settings, self.distances = dataset, split, settings, distances
        self.space, self.episodes = model.action_space, dataset.held_out(split)
        self.rollouts = Rollouts(model, dataset, settings)
        self.size, self.upsampled = self.rollouts.size, self.rollouts.factor > 1
        self.overlay = overlay_of(dataset.store, self.episodes)
        own = self._lay_out()
        for number in range(len(self.starts)) if self.upsampled else []:
            self._first_frame(number)
        self.protocol = {"split": split, **own, "resolution": self.size, **self.scoring.describe()}
        wanted = split != "validation" if references is None else references
        self._references: dict[str, Summary] | None = None if wanted else {}
        self._autoencoders = AutoencoderRows(self.scoring, self._blank) if wanted else None

    @abstractmethod
    def _lay_out(self) -> dict[str, Any]:
        """Set `starts` and `scoring`, and give this kind of scoring's part of the protocol."""

    @abstractmethod
    def _blank(self, number: int, length: int) -> Trial:
        """A trial whose video is only its real first frame."""

    @abstractmethod
    def _reference_rows(self, device: torch.device, ranks: Ranks, stop: Stop) -> dict[str, Summary] | None: ...

    @abstractmethod
    def _caveats(self, model: Model) -> Iterator[str]: ...

    def _complete(self, result: Result, model: Model, ranks: Ranks, stop: Stop) -> Result | None:
        """Add what the trials do not measure."""
        return result

    def _origins(self) -> list[Origin]:
        store = self.dataset.store
        units = independent_units(store, (start.episode for start in self.starts))
        return [
            {"episode": store.index[s.episode]["name"], "position": s.position, "recording": units[s.episode]}
            for s in self.starts
        ]

    def _first_frame(self, number: int) -> Tensor:
        return self.rollouts.frame(self.starts[number].episode, self.starts[number].position)

    def _check_provenance(self, result: Result, model: Model) -> None:
        """A score on episodes that the model has trained on is flagged."""
        if not isinstance(model, WorldModel):
            return
        scored = sorted({start.episode for start in self.starts})
        result.record["plug_ins"] |= plug_in_code(model)
        if model.trained_on is None or UNKNOWN_DATA in model.trained_on:
            result.add_notes(
                "The model or its base does not record what it trained on, so it may have seen these episodes."
            )
        if seen := overlap(model.trained_on or (), self.dataset.store, scored):
            reason = f"the model has trained on {len(seen)} of the {len(scored)} episodes scored, such as {seen[0]}"
            result.add_flag("trained_on", reason)

    def score_resumably(
        self, model: WorldModel, ranks: Ranks, stop: Stop = lambda: False, *, is_base: bool = False
    ) -> Result | None:
        """As `score`, going on from the videos that an interrupted scoring drew. For a model as a command loads it."""
        self.rollouts.progress = progress = Progress([drawing_identity(model), self.protocol], model.device)
        result, self.rollouts.progress = self.score(model, ranks, stop, is_base=is_base), None
        if result:
            progress.finish()
        return result

    def score(
        self, model: Model, ranks: Ranks | None = None, stop: Stop = lambda: False, *, is_base: bool = False
    ) -> Result | None:
        """Every rank must call this, and each gets the whole result; None if `stop()` came true on any.

        `is_base` says that other runs are likely to score the same model, so that its videos are worth caching.
        """
        identity = sampling_identity(model) if is_base else None

        def trials(numbers: Sequence[int], length: int) -> Iterator[list[Trial]]:
            for starts in self.rollouts.batches([self.starts[number] for number in numbers]):
                blanks = [self._blank(start.number, length) for start in starts]
                actions = np.stack([trial.loop.actions for trial in blanks])
                videos = self.rollouts.videos(model, starts, actions, identity)
                yield [replace(trial, video=video) for trial, video in zip(blanks, videos, strict=True)]

        ranks, device, self.rollouts.seconds = ranks or Ranks(), model.device, 0.0
        with self.rollouts.sampling(model):
            tally = self.scoring.run(f"Scoring {self.split} {self.scoring.unit}", trials, device, ranks, stop)
        if tally and self._references is None:
            self._references = self._reference_rows(device, ranks, stop)
        if tally is None or self._references is None:
            return None
        if (autoencoder := self._autoencoders.of(model, ranks, stop) if self._autoencoders else {}) is None:
            return None
        loops = [self._blank(0, length).loop for length in self.settings.length]
        weights = {"weights_sha256": tensors_sha256(state)} if (state := model.state_dict()) else {}
        record = self.scoring.record(tally, self.protocol, model.describe() | weights, loops[0], self.settings.loop)
        record["notes"][:0] = self._caveats(model)
        frames = sum(len(loop.actions) for loop in loops) * len(self.starts)
        record["cost"] = {
            "seconds_per_frame": sum(ranks.gather(self.rollouts.seconds)) / frames,
            "device": device.type,
            "hardware": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
            "precision": self.settings.precision,
            "matmul_precision": matmul_precision(),
            "ranks": ranks.size,
        }
        record["references"] = self._references | autoencoder
        result = Result(record, tally.videos, previews=tally.previews)
        self._check_provenance(result, model)
        return self._complete(result, model, ranks, stop)


class Evaluator(BaseEvaluator):
    """World Stability, on loops."""

    def _lay_out(self) -> dict[str, Any]:
        settings, store = self.settings, self.dataset.store
        if settings.replay:
            raise UserError("An Evaluator scores loops. For eval.replay, use a ReplayEvaluator.")
        i3d = I3d(settings.fvd) if settings.fvd else None
        self.course = Course(store, self.episodes, self.space, settings, self.rollouts.factor)
        self.starts, self.outward = self.course.starts, self.course.route.outward
        measurer = Measurer(self.distances, TypicalMotion(store, self.space, self.overlay), i3d, self.overlay)
        self.scoring = Scoring(measurer, self._origins(), settings.length)
        for length in settings.length if i3d else []:
            frames = len(self.course.loop(self.starts[0], length).actions) + 1
            real = RealClips(store, self.episodes, self.rollouts.frame, frames, len(self.starts))
            self.scoring.real_clips[length] = real
        return self.course.describe()

    def _blank(self, number: int, length: int) -> Trial:
        start, first = self.starts[number], self._first_frame(number)[None]
        (truth, poses), full = self.course.truth(start, length), self.course.full_truth(start, length)
        large = None if full is None else torch.tensor(full)
        return Trial(number, first, self.course.loop(start, length), torch.tensor(truth), poses, large)

    def _reference_rows(self, device: torch.device, ranks: Ranks, stop: Stop) -> dict[str, Summary] | None:
        return reference_rows(self.scoring, self._blank, self._first_frame, device, ranks, stop)

    def _caveats(self, model: Model) -> Iterator[str]:
        return self.course.caveats(model.context_length)
