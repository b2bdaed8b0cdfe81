"""The table in docs/settings.md. Print it with `python -m stabletrain.config.reference`."""

import json
from collections.abc import Iterator
from importlib import import_module
from typing import Any, get_args

from pydantic.fields import FieldInfo

from stabletrain.config.fields import MAX_COUNT
from stabletrain.config.keys import section_of, settings_of
from stabletrain.config.schema import Config


def _bounds(part: Any) -> Iterator[float]:
    """The upper bounds of a field, at any depth of its type."""
    if hasattr(part, "le"):
        yield part.le
    for inner in [part.annotation, *part.metadata] if isinstance(part, FieldInfo) else get_args(part):
        yield from _bounds(inner)


def _row(key: str, field: FieldInfo) -> str:
    section = section_of(field.annotation)
    default = "off" if section else "unset"
    if (value := field.get_default(call_default_factory=True)) is not None:
        default = "" if section else f"`{json.dumps(value).replace(chr(34), '')}`"
    most = min(_bounds(field), default=MAX_COUNT)
    limit = "" if most in (1, MAX_COUNT) else f" At most {most:,}."  # a share's goes without saying
    return f"| `{key}` | {default} | {field.description}{limit} |\n"


def settings_table() -> str:
    import_module("stabletrain.methods")  # some of them bring their own settings
    rows = (_row(key, field) for key, field in settings_of(Config).items() if field.description)
    return "| Key | Default | Meaning |\n|---|---|---|\n" + "".join(rows)


if __name__ == "__main__":
    print(settings_table(), end="")
