"""Running a model from real starts, in batches, at the size that is scored."""

import inspect
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stabletrain.config.evaluation import EvalSettings
from stabletrain.data.recording.simulator import gives_poses
from stabletrain.evaluation import cache
from stabletrain.evaluation.protocols.base import Trial
from stabletrain.evaluation.protocols.footage import Footage
from stabletrain.evaluation.protocols.starts import Start
from stabletrain.evaluation.run import Source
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


def described(model: Model) -> dict[str, Any]:
    """Its description of itself, and a hash of its weights if it has any."""
    return model.describe() | ({"weights_sha256": tensors_sha256(state)} if (state := model.state_dict()) else {})


def scored_factor(model: Model, settings: EvalSettings) -> int:
    """How much larger than its own frames the scored picture is. Settings that it cannot draw by are refused."""
    if isinstance(model, ForeignModel) and settings.precision != "float32":
        raise UserError("eval.precision applies to stabletrain's own backbones. Leave it out.")
    if settings.resolution == "upsampled" and not model.upsampling_factor:
        raise UserError("eval.resolution is upsampled, but the checkpoint has no upsampler. Use dynamics.")
    return 1 if settings.resolution == "dynamics" else model.upsampling_factor or 1


@contextmanager
def sampling(model: Model, settings: EvalSettings) -> Iterator[None]:
    module, runner = (model.module, Runner()) if isinstance(model, ForeignModel) else (model, model.runner)
    with evaluating(module), runner.sampling(settings.precision == "bf16", settings.graphs):
        yield


class Rollouts(Source[Trial]):
    """Each trial's real first frame, then what the model draws for its actions from its start."""

    def __init__(
        self,
        name: str,
        model: Model,
        footage: Footage,
        starts: Sequence[Start],
        settings: EvalSettings,
        shelf: cache.Shelf | None = None,
    ) -> None:
        """The frames, and the time that they took, are kept on the model's `shelf`."""
        self.name, self.model, self.footage, self.starts, self.shelf = name, model, footage, starts, shelf
        self.settings, self.batch_size = settings, settings.batch_size
        self.frames, self.seconds = 0, 0.0

    def active(self) -> AbstractContextManager[None]:
        return sampling(self.model, self.settings)

    def draw(self, clips: Sequence[Trial]) -> Sequence[Tensor]:
        model, footage, store = self.model, self.footage, self.footage.store
        starts = [self.starts[trial.number] for trial in clips]
        if fewest := clips[0].fewest_given:
            starts = [replace(s, context=min(s.context, max(model.context_length, fewest))) for s in starts]
        real = torch.from_numpy(np.stack([store.frames(s.episode)[s.frames] for s in starts]))
        past = np.stack([footage.actions(s.episode, s.frames.start, s.context - 1) for s in starts])
        actions = np.concatenate([past, np.stack([trial.loop.actions for trial in clips])], axis=1)
        given: dict[str, Any] = {}
        if gives_poses(store) and "poses" in inspect.signature(model.rollout).parameters:
            given["poses"] = np.stack([np.asarray(store.poses(s.episode))[s.frames] for s in starts])
        seeds, full = [start.seed for start in starts], None
        if isinstance(model, WorldModel) and footage.factor > 1:
            count = full_frames_wanted(model, real.shape[1])
            full = torch.stack([footage.frames(s.episode, s.position + 1 - count, count) for s in starts])

        def generate() -> cache.Arrays:
            began = time.perf_counter()
            if isinstance(model, WorldModel) and full is not None:
                generated = enlarged_rollout(model, real, full, actions, seeds, **given)
            else:
                generated = model.rollout(real, actions, seeds, **given)
            return {"frames": generated.numpy(), "seconds": np.array(time.perf_counter() - began)}

        inputs = [self.settings.precision, real, actions, seeds, given, full]
        made = self.shelf.get(inputs, generate) if self.shelf else generate()
        self.frames += sum(len(trial.loop.actions) for trial in clips)
        self.seconds += float(made["seconds"])
        drawn = zip(clips, torch.from_numpy(made["frames"]), strict=True)
        return [torch.cat([trial.video, frames]) for trial, frames in drawn]
