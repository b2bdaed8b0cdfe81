"""Looking up, by its dotted key, what a setting's field says of it."""

from collections.abc import Iterable
from typing import Any

from stabletrain.config.fields import Fact, Location
from stabletrain.config.keys import fields_along, settings_of
from stabletrain.config.methods import MethodSettings
from stabletrain.config.schema import Config
from stabletrain.utils.plugins import import_for, import_installed


def declare(keys: Iterable[str]) -> None:
    """Import the plug-ins and the bundled methods that may bring these settings."""
    import_installed()
    methods = {key.split(".")[1] for key in keys if key.startswith("methods.")}
    import_for("stabletrain.methods", methods - MethodSettings.model_fields.keys())


def facts_of(key: str) -> list[Any]:
    """With those of the sections that it is in."""
    declare([key])
    return [fact for field in fields_along(Config, key) for fact in field.metadata]


def is_incidental(key: str) -> bool:
    return Fact.INCIDENTAL in facts_of(key)


def locations() -> dict[str, Location]:
    """The settings that may be local paths."""
    return {key: fact for key in settings_of(Config) for fact in facts_of(key) if isinstance(fact, Location)}
