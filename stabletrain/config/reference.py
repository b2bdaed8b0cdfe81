"""The table in docs/settings.md. Print it with `python -m stabletrain.config.reference`."""

import json
from collections.abc import Iterator
from importlib import import_module

from pydantic import BaseModel

from stabletrain.config.keys import section_of
from stabletrain.config.limits import limit_text
from stabletrain.config.schema import Config


def _rows(schema: type[BaseModel], prefix: str) -> Iterator[str]:
    for name, field in schema.model_fields.items():
        section = section_of(field.annotation)
        default = "off" if section else "unset"
        if (value := field.get_default(call_default_factory=True)) is not None:
            default = "" if section else f"`{json.dumps(value).replace(chr(34), '')}`"
        if field.description:
            meaning = f"{field.description} {limit_text(prefix + name)}".rstrip()
            yield f"| `{prefix}{name}` | {default} | {meaning} |\n"
        if section:
            yield from _rows(section, f"{prefix}{name}.")


def settings_table() -> str:
    import_module("stabletrain.methods")  # some of them bring their own settings
    return "| Key | Default | Meaning |\n|---|---|---|\n" + "".join(_rows(Config, ""))


if __name__ == "__main__":
    print(settings_table(), end="")
