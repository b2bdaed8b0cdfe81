"""Running a model from real starts, in batches, at the size that is scored."""

import inspect
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stabletrain.config.evaluation import EvalSettings
from stabletrain.data.dataset import Dataset
from stabletrain.data.full_size import FullSize
from stabletrain.data.recording.simulator import gives_poses
from stabletrain.evaluation import cache
from stabletrain.evaluation.protocols.starts import Start
from stabletrain.evaluation.sources.external_model import ForeignModel
from stabletrain.loading import model_config
from stabletrain.methods import attached
from stabletrain.metrics.distance import evaluating
from stabletrain.models.base import WorldModel
from stabletrain.models.enlarging import enlarged_rollout, full_frames_wanted
from stabletrain.models.runner import Runner
from stabletrain.utils.errors import UserError
from stabletrain.utils.files import digest
from stabletrain.utils.torch_files import all_tensors, tensors_sha256

Model = WorldModel | ForeignModel


def sampling_identity(model: Model) -> str | None:
    """A hash of all that decides a model's frames, or None if no hash can. Methods that only train are left out."""
    if not (cache.is_on() and isinstance(model, WorldModel) and cache.is_known_code(model)):
        return None
    idle = [name for name, method in attached(model).items() if not method.used_at_inference]
    prefixes = tuple(f"extensions.{name}." for name in idle)
    tensors = {name: tensor for name, tensor in all_tensors(model).items() if not name.startswith(prefixes)}
    config = {key: value for key, value in model_config(model).items() if not key.startswith("_")}
    config["methods"] = {name: own for name, own in config["methods"].items() if name not in idle}
    return digest([type(model).__name__, config, tensors_sha256(tensors)])


class Rollouts:
    """It serves any model with the frame size, upsampler and actions of the one that it is built for."""

    def __init__(self, model: Model, dataset: Dataset, settings: EvalSettings) -> None:
        if isinstance(model, ForeignModel) and settings.precision != "float32":
            raise UserError("eval.precision applies to stabletrain's own backbones. Leave it out.")
        if settings.resolution == "upsampled" and not model.upsampling_factor:
            raise UserError("eval.resolution is upsampled, but the checkpoint has no upsampler. Use dynamics.")
        self.store, self.space, self.settings = dataset.store, model.action_space, settings
        self.factor = 1 if settings.resolution == "dynamics" else model.upsampling_factor or 1
        self._full = FullSize(dataset, self.factor, "use the small frames with eval.resolution=dynamics")
        self.size, self.seconds = self._full.size, 0.0
        self.progress: cache.Progress | None = None  # of the scoring that is under way, if it can be resumed

    def frame(self, episode: int, position: int) -> Tensor:
        """A real frame, at the size that is scored."""
        return torch.tensor(self._full(episode, position))

    def batches(self, starts: Sequence[Start]) -> Iterator[list[Start]]:
        for _, alike in groupby(sorted(starts, key=lambda s: s.context), key=lambda s: s.context):
            group, size = list(alike), self.settings.batch_size
            yield from (group[first : first + size] for first in range(0, len(group), size))

    @contextmanager
    def sampling(self, model: Model) -> Iterator[None]:
        """Around the calls of `videos`."""
        module, runner = (model.module, Runner()) if isinstance(model, ForeignModel) else (model, model.runner)
        with evaluating(module), runner.sampling(self.settings.precision == "bf16", self.settings.graphs):
            yield

    def videos(self, model: Model, starts: Sequence[Start], actions: np.ndarray, identity: str | None = None) -> Tensor:
        """(B,k+1,3,H,W): each start's last real frame, then what the model draws for `actions` (B,k,A).

        With the model's `sampling_identity`, the frames and the time that they took are cached.
        """
        store, seeds = self.store, [start.seed for start in starts]
        real = torch.from_numpy(np.stack([store.frames(s.episode)[s.frames] for s in starts]))
        past = np.stack([self.space.encode(store.actions(s.episode)[s.actions]) for s in starts])
        given: dict[str, Any] = {}
        if gives_poses(store) and "poses" in inspect.signature(model.rollout).parameters:
            given["poses"] = np.stack([np.asarray(store.poses(s.episode))[s.frames] for s in starts])
        first = torch.stack([self.frame(s.episode, s.position) for s in starts])
        every, full = np.concatenate([past, actions], axis=1), first[:, None]
        upsamples = isinstance(model, WorldModel) and self.factor > 1
        if isinstance(model, WorldModel) and upsamples:
            count = full_frames_wanted(model, real.shape[1])
            full = torch.from_numpy(np.stack([self._full.ending_at(s.episode, s.position, count) for s in starts]))

        def generate() -> cache.Arrays:
            began = time.perf_counter()
            if isinstance(model, WorldModel) and upsamples:
                generated = enlarged_rollout(model, real, full, every, seeds, **given)
            else:
                generated = model.rollout(real, every, seeds, **given)
            return {"frames": generated.numpy(), "seconds": np.array(time.perf_counter() - began)}

        inputs = [identity, self.settings.precision, real, every, seeds, given, full]
        if identity:
            made = cache.remembered("rollouts", inputs, model.device, generate)
        else:
            made = self.progress.piece(inputs, generate) if self.progress else generate()
        self.seconds += float(made["seconds"])
        return torch.cat([first[:, None], torch.from_numpy(made["frames"])], dim=1)
