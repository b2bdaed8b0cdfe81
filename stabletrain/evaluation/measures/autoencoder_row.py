"""A reference row for latent backbones: the true frames through the autoencoder, as a perfect model would show them."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from stabletrain.evaluation.measures.aggregate import Scoring
from stabletrain.evaluation.measures.per_loop import Trial
from stabletrain.evaluation.measures.references import scored_rows
from stabletrain.evaluation.record import Summary
from stabletrain.evaluation.sources.rollouts import Model
from stabletrain.models.codecs.latent_model import LatentModel
from stabletrain.utils.files import digest
from stabletrain.utils.pixels import to_float
from stabletrain.utils.ranks import Ranks


@dataclass
class AutoencoderRows:
    """Each is named by its autoencoder's hash, since a table may compare models that have different ones."""

    scoring: Scoring
    blank: Callable[[int, int], Trial]
    _scored: dict[str, dict[str, Summary] | None] = field(default_factory=dict)

    def of(self, model: Model, ranks: Ranks, stop: Callable[[], bool]) -> dict[str, Summary] | None:
        """Empty for a model of pixels, or where the true frames are unknown. Every rank must call this."""
        if not isinstance(model, LatentModel):
            return {}
        sample, identity = self.blank(0, self.scoring.lengths[0]), model.codec.identity()
        if sample.truth.shape != (len(sample.loop.actions) + 1, *sample.video.shape[1:]):
            return {}

        def reconstructed(trial: Trial) -> Tensor:
            frames = model.codec.reconstruct(to_float(trial.truth.to(model.device))[None])[0, 1:]
            return torch.cat([trial.video, model.to_pixels(frames.clamp(-1, 1)).cpu()])

        if self._scored.get(key := digest(identity)) is None:
            makers = {f"Autoencoder {identity['sha256'][:6]} alone": reconstructed}
            self._scored[key] = scored_rows(self.scoring, makers, self.blank, model.device, ranks, stop)
        return self._scored[key]
