"""Measuring many videos in a few large calls, since a GPU is held up by small ones."""

from collections.abc import Callable

import torch
from torch import Tensor

from stabletrain.utils.pixels import to_float

CPU_PIXELS, GPU_PIXELS = 2**17, 2**22  # in one call


def at_a_time(videos: Tensor) -> int:
    """How many frames of `videos` (…,H,W) go into one call."""
    return max(1, (CPU_PIXELS if videos.is_cpu else GPU_PIXELS) // videos.shape[-2:].numel())


def by_frame(measure: Callable[..., Tensor], *videos: Tensor) -> Tensor:
    """(V,T,…) on the host: `measure` of each frame of `videos` (V,T,3,H,W). It takes a batch of each, in [-1, 1]."""
    parts = zip(*(own.flatten(0, 1).split(at_a_time(own)) for own in videos), strict=True)
    return torch.cat([measure(*map(to_float, part)) for part in parts]).unflatten(0, videos[0].shape[:2]).cpu()
