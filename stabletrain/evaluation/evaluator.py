"""Rolling a model around its loops, and scoring what comes back."""

import inspect
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stabletrain.config.scoring import EvalSettings
from stabletrain.data.dataset import Dataset
from stabletrain.errors import UserError
from stabletrain.evaluation.course import Course
from stabletrain.evaluation.foreign import ForeignModel
from stabletrain.evaluation.measuring import CLOSURE as CLOSURE
from stabletrain.evaluation.measuring import Measurer, Trial
from stabletrain.evaluation.measuring import load_distances as load_distances
from stabletrain.evaluation.protocol import Start
from stabletrain.evaluation.reality import RealClips, TypicalMotion
from stabletrain.evaluation.references import reference_rows
from stabletrain.evaluation.result import Result
from stabletrain.evaluation.scoring import Ranks as Ranks
from stabletrain.evaluation.scoring import Scoring
from stabletrain.metrics.distance import Distance, evaluating
from stabletrain.metrics.fvd import I3d
from stabletrain.models.base import WorldModel
from stabletrain.models.runner import Runner
from stabletrain.pixels import size_text
from stabletrain.tensor_files import tensors_sha256

Model = WorldModel | ForeignModel


class Evaluator:
    """Fixed loops from one split of `dataset`. Whatever could stop a scoring is refused on construction."""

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
        if isinstance(model, ForeignModel) and settings.precision != "float32":
            raise UserError("eval.precision applies to stabletrain's own backbones. Leave it out.")
        self.dataset, self.split, self.settings, self.distances = dataset, split, settings, distances
        self.space, store = model.action_space, dataset.store
        episodes = getattr(dataset.splits, split)
        if not episodes:
            raise UserError(
                f"No episode is held out by {dataset.splits.rule}, so there is none to score on. Add "
                "held-out episodes, or choose some with data.test_split, as in data.test_split=0.2."
            )
        if settings.resolution == "upsampled" and not model.upsampling_factor:
            raise UserError("eval.resolution is upsampled, but the checkpoint has no upsampler. Use dynamics.")
        factor = None if settings.resolution == "dynamics" else model.upsampling_factor
        self.upsampled = factor is not None
        self.size = [side * (factor or 1) for side in model.frame_size]
        i3d = I3d(settings.fvd) if settings.fvd else None
        self.course = Course(store, episodes, self.space, settings)
        self.starts, self.outward = self.course.starts, self.course.route.outward
        for start in self.starts if self.upsampled else []:
            self._frame(start.episode, start.position)
        origins = [{"episode": store.index[s.episode]["name"], "position": s.position} for s in self.starts]
        self.scoring = Scoring(Measurer(distances, TypicalMotion(store, self.space), i3d), origins, settings.length)
        for length in settings.length if i3d else []:
            frames = len(self.course.loop(self.starts[0], length).actions) + 1
            self.scoring.real_clips[length] = RealClips(store, episodes, self._frame, frames, len(origins))
        self.protocol = {"split": split, **self.course.describe(), "resolution": self.size, **self.scoring.describe()}
        wanted = split != "validation" if references is None else references
        self._references: dict[str, Any] | None = None if wanted else {}
        self._seconds = 0.0

    def _frame(self, episode: int, position: int) -> Tensor:
        """A real frame, at the size that is scored."""
        if not self.upsampled:
            return torch.tensor(self.dataset.store.frames(episode)[position])
        step = "Give the full-size data, or score the small frames with eval.resolution=dynamics."
        try:
            frame = self.dataset.full_frame(episode, position)
        except UserError as error:
            raise UserError(f"The upsampler needs full-size frames, but {error}", step) from error
        if frame is None or list(frame.shape[1:]) != self.size:
            raise UserError(f"The upsampler needs frames of {size_text(self.size)}, and the data has none. {step}")
        return torch.tensor(frame)

    def _first_frame(self, number: int) -> Tensor:
        return self._frame(self.starts[number].episode, self.starts[number].position)

    def _blank(self, number: int, length: int) -> Trial:
        start = self.starts[number]
        truth, poses = self.course.truth(start, length)
        return Trial(
            number, self._first_frame(number)[None], self.course.loop(start, length), torch.tensor(truth), poses
        )

    def _batches(self, starts: Sequence[Start]) -> Iterator[list[Start]]:
        for _, alike in groupby(sorted(starts, key=lambda s: s.context), key=lambda s: s.context):
            group, size = list(alike), self.settings.batch_size
            yield from (group[first : first + size] for first in range(0, len(group), size))

    def _generate(self, model: Model, starts: list[Start], length: int) -> list[Trial]:
        store, seeds = self.dataset.store, [start.seed for start in starts]
        trials = [self._blank(start.number, length) for start in starts]
        real = torch.from_numpy(np.stack([store.frames(s.episode)[s.frames] for s in starts]))
        past = np.stack([self.space.encode(store.actions(s.episode)[s.actions]) for s in starts])
        actions = np.concatenate([past, np.stack([trial.loop.actions for trial in trials])], axis=1)
        poses = [known[s.frames] for s in starts if (known := store.poses(s.episode)) is not None]
        given = {"poses": np.stack(poses)} if poses and "poses" in inspect.signature(model.rollout).parameters else {}
        first, began = torch.stack([trial.video for trial in trials]), time.perf_counter()
        generated = model.rollout(real, actions, seeds, **given)
        if isinstance(model, WorldModel) and self.upsampled:
            generated = model.upsample(generated, first[:, 0], seeds)
        self._seconds += time.perf_counter() - began
        return [replace(t, video=video) for t, video in zip(trials, torch.cat([first, generated], dim=1), strict=True)]

    def score(
        self, model: Model, ranks: Ranks | None = None, stop: Callable[[], bool] = lambda: False
    ) -> Result | None:
        """Every rank must call this, and each gets the whole result; None if `stop()` came true on any."""

        def trials(numbers: Sequence[int], length: int) -> Iterator[list[Trial]]:
            return (self._generate(model, batch, length) for batch in self._batches([self.starts[n] for n in numbers]))

        ranks, device, self._seconds = ranks or Ranks(), model.device, 0.0
        module, runner = (model.module, Runner()) if isinstance(model, ForeignModel) else (model, model.runner)
        with evaluating(module), runner.sampling(self.settings.precision == "bf16", self.settings.graphs):
            tally = self.scoring.run(f"Scoring {self.split} loops", trials, device, ranks, stop)
        if tally and self._references is None:
            self._references = reference_rows(self.scoring, self._blank, self._first_frame, device, ranks, stop)
        if tally is None or self._references is None:
            return None
        loops = [self.course.loop(self.starts[0], length) for length in self.settings.length]
        weights = {"weights_sha256": tensors_sha256(state)} if (state := model.state_dict()) else {}
        record = self.scoring.record(tally, self.protocol, model.describe() | weights, loops[0], self.settings.loop)
        record["notes"][:0] = self.course.caveats(model.context_length)
        frames = sum(len(loop.actions) for loop in loops) * len(self.starts)
        record["cost"] = {
            "seconds_per_frame": sum(ranks.gather(self._seconds)) / frames,
            "device": device.type,
            "hardware": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
            "precision": self.settings.precision,
            "matmul_precision": torch.get_float32_matmul_precision(),
            "ranks": ranks.size,
        }
        return Result(record | {"references": self._references}, tally.videos)
