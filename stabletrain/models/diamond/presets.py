"""Upstream's settings that a checkpoint's tensors do not reveal."""

from dataclasses import asdict
from typing import Any

from stabletrain.models.diamond.sampler import Sampler

_CHURN: dict[str, Any] = {"s_churn": 10, "s_tmin": 1, "s_tmax": 5, "s_noise": 0.9}
SAMPLERS = {
    "atari": {"fast": Sampler(3, 0.002, 5), "quality": Sampler(3, 0.002, 5)},  # it has only one
    "csgo": {"fast": Sampler(1, 0.002, 5, s_cond=0.005), "quality": Sampler(3, 0.002, 5, s_cond=0.005)},
    "upsampler": {"fast": Sampler(1, 1, 5, order=2, **_CHURN), "quality": Sampler(10, 1, 5, **_CHURN)},
}
_DIFFUSION = {
    "atari": {"sigma_offset": 0.3, "loc": -0.4, "noise_context": False},
    "csgo": {"sigma_offset": 0.1, "loc": -1.2, "noise_context": True},
    "upsampler": {"sigma_offset": 0.1, "loc": -1.2, "noise_context": False},
}
FRAME_SIZES = {"atari": [64, 64], "csgo": [30, 56]}
UPSAMPLING_FACTOR = 5


def preset(part: str) -> dict[str, Any]:
    """The diffusion and sampler settings of `atari`, `csgo` or `upsampler`."""
    shared = {"sigma_data": 0.5, "scale": 1.2, "sigma_min": 0.002, "sigma_max": 20}
    return {"diffusion": shared | _DIFFUSION[part], "sampler": asdict(SAMPLERS[part]["fast"])}
