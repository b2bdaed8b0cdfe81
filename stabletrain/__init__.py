"""Fine-tune diffusion world models for stability, and measure it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stabletrain.errors import UserError

if TYPE_CHECKING:
    from stabletrain.evaluation.given import score
    from stabletrain.evaluation.interface import evaluate
    from stabletrain.loading import load
    from stabletrain.metrics.stability import ws_score
    from stabletrain.playing.environment import WorldEnv
    from stabletrain.training.callback import WorldStability

__version__ = "0.1.0"
__all__ = ["UserError", "WorldEnv", "WorldStability", "evaluate", "load", "score", "ws_score"]

# Resolved on first use, so that the command line starts without importing torch.
_HOMES = {
    "WorldEnv": "stabletrain.playing.environment",
    "WorldStability": "stabletrain.training.callback",
    "evaluate": "stabletrain.evaluation.interface",
    "load": "stabletrain.loading",
    "score": "stabletrain.evaluation.given",
    "ws_score": "stabletrain.metrics.stability",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
