"""Scoring models on one split of a dataset."""

from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor

from stabletrain.config.evaluation import EvalSettings
from stabletrain.data.dataset import Dataset
from stabletrain.data.provenance import UNKNOWN_DATA, overlap
from stabletrain.evaluation import cache
from stabletrain.evaluation.protocols.base import Scoring, Trial
from stabletrain.evaluation.protocols.footage import Footage
from stabletrain.evaluation.protocols.loop.held_out import HeldOutLoops
from stabletrain.evaluation.protocols.replay.held_out import HeldOutReplays
from stabletrain.evaluation.protocols.replay.marked import MarkedReplays
from stabletrain.evaluation.protocols.revisit import Revisits
from stabletrain.evaluation.record import Summary
from stabletrain.evaluation.result import Result
from stabletrain.evaluation.run import Job, Stopped
from stabletrain.evaluation.sources.rollouts import Model, Rollouts, described, sampling_identity, scored_factor
from stabletrain.methods import plug_in_code
from stabletrain.metrics.distance import Distance
from stabletrain.models.base import WorldModel
from stabletrain.models.codecs.latent_model import LatentModel
from stabletrain.utils.devices import matmul_precision
from stabletrain.utils.files import digest
from stabletrain.utils.pixels import to_float
from stabletrain.utils.ranks import Ranks

Stop = Callable[[], bool]


class Evaluator:
    """Fixed starts, for any model with the frame size, upsampler and actions of the one that it is built for.

    Whatever could stop a scoring is refused on construction.
    """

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
        self.footage = Footage(dataset, dataset.held_out(split), model.action_space, scored_factor(model, settings))
        kind: Callable[..., Scoring] = (
            HeldOutReplays if settings.replay else Revisits if settings.revisit else HeldOutLoops
        )
        kind = MarkedReplays if settings.replay and settings.replay.marked else kind
        self.scoring: Scoring = kind(self.footage, settings, distances)
        self.starts = self.scoring.starts
        for start in self.starts if self.footage.factor > 1 else []:
            self.footage.frames(start.episode, start.position)
        self._has_references = split != "validation" if references is None else references
        self._references: dict[str, Summary] | None = None
        self._autoencoders: dict[str, dict[str, Summary]] = {}

    def _autoencoder_row(self, model: Model, job: Job) -> dict[str, Summary]:
        """The true frames, if they are known, as a perfect latent model would show them.

        It is named by the autoencoder's hash, since a table may compare models that have different ones.
        """
        sample = self.scoring.trial(0, self.settings.length[0])
        if not isinstance(model, LatentModel) or not sample.can_be_shown_by(sample.truth):
            return {}

        def reconstructed(trial: Trial) -> Tensor:
            frames = model.codec.reconstruct(to_float(trial.truth.to(model.device))[None])[0, 1:]
            return torch.cat([trial.video, model.to_pixels(frames.clamp(-1, 1)).cpu()])

        if (key := digest(identity := model.codec.identity())) not in self._autoencoders:
            name = f"Autoencoder {identity['sha256'][:6]} alone"
            self._autoencoders[key] = self.scoring.rows({name: reconstructed}, job)
        return self._autoencoders[key]

    def _reference_rows(self, model: Model, job: Job) -> dict[str, Summary]:
        if self._references is None:
            self._references = self.scoring.rows(self.scoring.references(), job)
        return self._references | self._autoencoder_row(model, job)

    def _check_provenance(self, result: Result, model: WorldModel) -> None:
        """A score on episodes that the model has trained on is flagged."""
        scored = sorted({start.episode for start in self.starts})
        result.record["plug_ins"] |= plug_in_code(model)
        if model.trained_on is None or UNKNOWN_DATA in model.trained_on:
            result.add_notes(
                "The model or its base does not record what it trained on, so it may have seen these episodes."
            )
        if seen := overlap(model.trained_on or (), self.dataset.store, scored):
            reason = f"the model has trained on {len(seen)} of the {len(scored)} episodes scored, such as {seen[0]}"
            result.add_flag("trained_on", reason)

    def _score(self, model: Model, job: Job, is_base: bool, progress: cache.Shelf | None) -> Result:
        identity, device = is_base and sampling_identity(model), job.device
        shelf = cache.Shelf(cache.SHARED, identity, device) if identity else progress
        source = Rollouts(self.split, model, self.footage, self.starts, self.settings, shelf)
        result = self.scoring.result(source, job, self.split, described(model))
        result.record["references"] = self._reference_rows(model, job) if self._has_references else {}
        self.scoring.judge(result)
        result.record["notes"][:0] = self.scoring.caveats(model.context_length)
        seconds, frames = map(sum, zip(*job.ranks.gather((source.seconds, source.frames)), strict=True))
        result.record["cost"] |= {
            "seconds_per_frame": seconds / frames,
            "hardware": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
            "precision": self.settings.precision,
            "matmul_precision": matmul_precision(),
            "ranks": job.ranks.size,
        }
        if isinstance(model, WorldModel):
            self._check_provenance(result, model)
        source.shelf = progress  # long runs are too large to keep for good
        self.scoring.complete(result, source, job)
        return result

    def score(
        self, model: Model, ranks: Ranks | None = None, stop: Stop = lambda: False, *, is_base: bool = False
    ) -> Result | None:
        """Every rank must call this, and each gets the whole result; None if `stop()` came true on any.

        `is_base` says that other runs are likely to score the same model, so that its videos are worth caching.
        """
        with suppress(Stopped):
            return self._score(model, Job(model.device, ranks or Ranks(), stop), is_base, None)
        return None

    def score_resumably(
        self, model: WorldModel, ranks: Ranks, stop: Stop = lambda: False, *, is_base: bool = False
    ) -> Result | None:
        """As `score`, going on from the videos that an interrupted scoring drew. For a model as a command loads it."""
        identity = [cache.drawing_identity(model), self.split, self.scoring.described]
        with suppress(Stopped), cache.resuming(identity, model.device) as progress:
            return self._score(model, Job(model.device, ranks, stop), is_base, progress)
        return None
