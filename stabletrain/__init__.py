"""Fine-tune diffusion world models for stability, and measure it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stabletrain.utils.errors import UserError

if TYPE_CHECKING:
    from stabletrain.config.fields import Settings
    from stabletrain.data.readers import register_reader
    from stabletrain.data.store import Episode, Source
    from stabletrain.evaluation.api import evaluate
    from stabletrain.evaluation.sources.videos import score
    from stabletrain.loading import load
    from stabletrain.methods.base import Method, register_method
    from stabletrain.metrics.distance import Distance, register_distance
    from stabletrain.metrics.stability import ws_score
    from stabletrain.models.backbone import register_backbone
    from stabletrain.models.base import WorldModel
    from stabletrain.models.frame_by_frame import FrameModel
    from stabletrain.play.environment import WorldEnv
    from stabletrain.training.api import train
    from stabletrain.training.callbacks.world_stability import WorldStability

__version__ = "0.2.0"
__all__ = [
    "Distance",
    "Episode",
    "FrameModel",
    "Method",
    "Settings",
    "Source",
    "UserError",
    "WorldEnv",
    "WorldModel",
    "WorldStability",
    "evaluate",
    "load",
    "register_backbone",
    "register_distance",
    "register_method",
    "register_reader",
    "score",
    "train",
    "ws_score",
]

# Resolved on first use, so that the command line starts without importing torch.
_HOMES = {
    "Distance": "stabletrain.metrics.distance",
    "Episode": "stabletrain.data.store",
    "FrameModel": "stabletrain.models.frame_by_frame",
    "Method": "stabletrain.methods.base",
    "Settings": "stabletrain.config.fields",
    "Source": "stabletrain.data.store",
    "WorldEnv": "stabletrain.play.environment",
    "WorldModel": "stabletrain.models.base",
    "WorldStability": "stabletrain.training.callbacks.world_stability",
    "evaluate": "stabletrain.evaluation.api",
    "load": "stabletrain.loading",
    "register_backbone": "stabletrain.models.backbone",
    "register_distance": "stabletrain.metrics.distance",
    "register_method": "stabletrain.methods.base",
    "register_reader": "stabletrain.data.readers",
    "score": "stabletrain.evaluation.sources.videos",
    "train": "stabletrain.training.api",
    "ws_score": "stabletrain.metrics.stability",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
