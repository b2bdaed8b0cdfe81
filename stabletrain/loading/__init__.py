"""Loading and saving models: a backbone with the methods that its config names, whole or on top of its base."""

from stabletrain.loading.building import Loaded, build_model
from stabletrain.loading.opening import load, open_model
from stabletrain.loading.partial import EARLIER, build_partial, read_checkpoint
from stabletrain.loading.reading import is_model
from stabletrain.loading.saving import model_config, save_model

__all__ = [
    "EARLIER",
    "Loaded",
    "build_model",
    "build_partial",
    "is_model",
    "load",
    "model_config",
    "open_model",
    "read_checkpoint",
    "save_model",
]
