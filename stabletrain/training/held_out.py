"""The backbone's own loss on fixed windows of held-out episodes, which shows overfitting where a score is too noisy."""

import copy
from collections.abc import Sequence

import numpy as np
from torch.utils.data import default_collate

from stabletrain.metrics.distance import evaluating
from stabletrain.models.base import WorldModel
from stabletrain.training.launch import current_ranks
from stabletrain.training.module import FineTuner
from stabletrain.training.samples import WindowSamples


def held_out_loss(module: FineTuner, model: WorldModel, episodes: Sequence[int], count: int) -> float | None:
    """Of `model`, on `count` windows. None if it does not apply. Every rank must call this."""
    clips, train, ranks = copy.copy(module.clips), module.settings, current_ranks()
    clips.episodes, clips.rewindings, clips.codes, clips.with_pixels = np.array(episodes), (), None, True
    if "dynamics" not in train.parts or clips.most_targets < train.targets:
        return None
    samples, own, size = (
        WindowSamples(clips, train, module.seed),
        range(ranks.rank, count, ranks.size),
        module.plan.device_batch,
    )
    errors: list[float] = []
    with evaluating(model):
        for first in range(0, len(own), size):
            batch = default_collate([samples[index] for index in own[first : first + size]])
            errors += module.objective.plain_errors(model, {k: v.to(model.device) for k, v in batch.items()}).tolist()
    loss = float(np.mean([error for share in ranks.gather(errors) for error in share]))
    return loss if np.isfinite(loss) else None
