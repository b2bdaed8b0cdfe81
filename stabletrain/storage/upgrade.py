"""What lets the files of earlier releases mean what they meant."""

from typing import Any

from stabletrain.config.recording import Recording

_LATER_RECORDING_SETTINGS = ("clearance", "arena", "upsampling")


def recording_details(settings: Recording) -> dict[str, Any]:
    """What names a recorded store. Later settings are left out at their defaults, so old stores keep their names."""
    unchanged = {key for key in _LATER_RECORDING_SETTINGS if getattr(settings, key) == getattr(Recording(), key)}
    return settings.model_dump(include=set(Recording.model_fields) - unchanged)
