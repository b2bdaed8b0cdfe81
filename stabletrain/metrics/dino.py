"""1 - cosine between the DINOv2 class tokens of two frames."""

import hashlib
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from stabletrain.config.evaluation import DinoSettings
from stabletrain.metrics.distance import Distance, register_distance
from stabletrain.utils.errors import UserError, summary
from stabletrain.utils.hub import pretrained_source
from stabletrain.utils.torch_files import tensors_sha256

PATCH = 14
MOST_KNOWN = 4096  # frames whose features are kept
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def _between(u: Tensor, v: Tensor) -> Tensor:
    """For unit vectors this is 1 - cos, and unlike that form it is exactly 0 for equal ones."""
    return (u - v).square().sum(dim=1) / 2


@register_distance("dino")
class Dino(Distance):
    def __init__(self, settings: DinoSettings | None = None) -> None:
        super().__init__()
        from transformers import Dinov2Model
        from transformers.utils import logging

        self.settings = settings = settings or DinoSettings()
        name = pretrained_source(settings.model, "eval.dino.model")
        logging.disable_progress_bar()
        try:
            with torch.random.fork_rng(devices=[]):
                self.network, report = Dinov2Model.from_pretrained(name, output_loading_info=True)
        except Exception as error:  # the hub client, its HTTP library and the file readers all raise their own
            raise UserError(
                f"The DINO weights {name} cannot be downloaded or read: {summary(error)}. Set "
                "eval.dino.model=FOLDER to a local copy, or leave the DINO distances out of eval.distances."
            ) from error
        if report["missing_keys"]:
            raise UserError(f"eval.dino.model: {name} is not a whole DINOv2. Use one such as facebook/dinov2-small.")
        self.float().eval().requires_grad_(False)
        self._known: dict[bytes, Tensor] = {}

    def _pixels(self, frames: Tensor) -> Tensor:
        """The whole frame: the stock centre crop would drop the sides, where a turn changes most."""
        scale = self.settings.size / min(frames.shape[2:])
        size = [round(side * scale / PATCH) * PATCH for side in frames.shape[2:]]
        pixels = F.interpolate((frames + 1) / 2, size, mode="bicubic", antialias=True).clamp(0, 1)
        mean, deviation = (frames.new_tensor(values)[:, None, None] for values in (MEAN, DEVIATION))
        return (pixels - mean) / deviation

    def class_tokens(self, frames: Tensor) -> Tensor:
        return self.network(pixel_values=self._pixels(frames)).pooler_output

    def features(self, frames: Tensor) -> Tensor:
        return F.normalize(self.class_tokens(frames))

    def _features_once(self, frames: Tensor) -> Tensor:
        """`features`, kept by frame on a CPU, since every scoring and reference row meets the same real frames.

        Each frame goes through the network alone, so its features do not depend on which others were known.
        """
        if not frames.is_cpu or frames.requires_grad or frames.dtype != torch.float32 or not len(frames):
            return self.features(frames)
        if len(self._known) > MOST_KNOWN:
            self._known.clear()
        keys = [hashlib.sha256(str(frame.shape).encode() + frame.numpy().tobytes()).digest() for frame in frames]
        for key, frame in zip(keys, frames, strict=True):
            if key not in self._known:
                self._known[key] = self.features(frame[None].contiguous())
        return torch.cat([self._known[key] for key in keys])

    def patches(self, frames: Tensor) -> Tensor:
        """The patch tokens, (B,C,h,w)."""
        pixels = self._pixels(frames)
        tokens = self.network(pixel_values=pixels).last_hidden_state[:, 1:]
        return tokens.mT.unflatten(2, [side // PATCH for side in pixels.shape[2:]])

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return _between(self.features(x), self.features(y))

    def triangle(self, a: Tensor, b: Tensor, c: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        a, b, c = map(self._features_once, (a, b, c))
        return _between(a, c), _between(a, b), _between(c, b)

    def describe(self) -> dict[str, Any]:
        return {
            "token": "class, after the final norm",
            "resize": "whole frame, bicubic, to multiples of 14",
            "short_side": self.settings.size,
            "weights_sha256": tensors_sha256(self.network.state_dict()),
        }
