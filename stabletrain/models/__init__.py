"""The backbone interface, and a folder for each backbone. The names in `_HOMES` are what plug-ins import."""

from importlib import import_module
from typing import Any

# Resolved on first use, since the backbones' settings are read from this package without torch.
_HOMES = {
    "base": "World",
    "batches": "Prediction Windows",
    "capabilities": "ActionTable AnyContext Guided GuidedUpsampler HiddenKernels LongerContext NewActions "
    "NewAutoencoder RestorableContext Revising Steerable TrainableUpsampler Upsampling UpstreamFiles",
    "codecs.codec": "Codec",
    "codecs.conditions": "Conditions",
    "codecs.latent_model": "LatentModel",
    "enlarging": "Enlarger enlarged_rollout",
    "extension": "Denoiser Follower Guidance Past",
    "frame_by_frame": "Given Learned",
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names.split():
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
