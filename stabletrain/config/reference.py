"""The tables of docs/settings.md. `python -m stabletrain.config.reference docs/settings.md` writes them again."""

import json
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, get_args

from pydantic.fields import FieldInfo

from stabletrain.config.actions import ActionSpace
from stabletrain.config.commands import ImportCommand, RecordCommand, SweepRecipe
from stabletrain.config.fields import MAX_COUNT
from stabletrain.config.keys import section_of, settings_of
from stabletrain.config.recording import Recording
from stabletrain.config.schema import Config

SCHEMAS: dict[str, Any] = {
    "Runs and scorings": Config,
    "Sweeps": SweepRecipe,
    "Record": RecordCommand,
    "Import": ImportCommand,
    "Action spaces": ActionSpace,
}


def _bounds(part: Any) -> Iterator[float]:
    """The upper bounds of a field, at any depth of its type."""
    if hasattr(part, "le"):
        yield part.le
    for inner in [part.annotation, *part.metadata] if isinstance(part, FieldInfo) else get_args(part):
        yield from _bounds(inner)


def _row(key: str, field: FieldInfo) -> str:
    section = section_of(field.annotation)
    default = "off" if section else "unset"
    if field.is_required():
        default = "required"
    elif (value := field.get_default(call_default_factory=True)) is not None:
        default = "" if section else f"`{json.dumps(value).replace(chr(34), '')}`"
    most = min(_bounds(field), default=MAX_COUNT)
    limit = "" if most in (1, MAX_COUNT) else f" At most {int(most):,}."  # a share's goes without saying
    return f"| `{key}` | {default} | {field.description}{limit} |\n"


def settings_table() -> str:
    import_module("stabletrain.methods")  # some of them bring their own settings
    tables = []
    for title, schema in SCHEMAS.items():
        shared = settings_of(Recording) if schema is RecordCommand else {}
        fields = {key: field for key, field in settings_of(schema).items() if field.description and key not in shared}
        remark = "It also takes the keys of `data.record`, without that prefix.\n\n" if shared else ""
        rows = "".join(_row(key, field) for key, field in fields.items())
        tables.append(f"## {title}\n\n{remark}| Key | Default | Meaning |\n|---|---|---|\n{rows}")
    return "\n".join(tables)


if __name__ == "__main__":
    page = Path(sys.argv[1])
    page.write_text(page.read_text("utf-8").partition("## ")[0] + settings_table(), "utf-8")
