"""What lets the files of earlier releases mean what they meant."""

from typing import Any

from stabletrain.config.recording import Recording
from stabletrain.config.schema import Config
from stabletrain.utils.terminal import say

_LATER_RECORDING_SETTINGS = ("clearance", "arena", "upsampling", "mazes")


def keep_what_it_began_with(old: Config, new: Config) -> None:
    """Change `new`, which resumes a run of the settings `old`, where a default or a recipe has changed since."""
    new.data.split_version = old.data.split_version
    if new.train.precision == "auto":
        new.train.precision = old.train.precision
    if old.eval.validation_episodes is None and new.eval.validation_episodes:
        say(f"eval.validation_episodes stays unset, as when {new.out} began, so that its curve keeps the same loops.")
        new.eval.validation_episodes = None
    was, now = old.methods.memory, new.methods.memory
    if was and now and was.scene is None and "scene" not in now.model_fields_set:
        now.scene = None
    if was and now and was.scene and now.scene and "renew" not in now.scene.model_fields_set:
        now.scene = now.scene.model_copy(update={"renew": was.scene.renew})


def recording_details(settings: Recording) -> dict[str, Any]:
    """What names a recorded store. Later settings are left out at their defaults, so old stores keep their names."""
    unchanged = {key for key in _LATER_RECORDING_SETTINGS if getattr(settings, key) == getattr(Recording(), key)}
    unchanged -= {"arena"} if settings.mazes else set()  # which would otherwise be read back as on
    return settings.model_dump(include=set(Recording.model_fields) - unchanged)
