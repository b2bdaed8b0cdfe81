"""Settings that hold text stay as they were typed.

Values are otherwise YAML, which would read the folder `010` as 8, the action `no` as false, and `take #2` as `take`.
"""

import re
from typing import Any, get_args, get_origin

from stabletrain.config.commands import ImportCommand, RecordCommand, SweepRecipe
from stabletrain.config.facts import declare
from stabletrain.config.keys import fields_along
from stabletrain.config.schema import Config
from stabletrain.config.yaml_files import parse_yaml

QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^']|'')*'"""
_UNSET = ("", "null", "Null", "NULL")
_FRACTION = re.compile(r"[-+]?(\d*\.\d+([eE][-+]?\d+)?|\d+[eE][-+]?\d+)")
_IN_SWEEP = re.compile(r"^sweep\.(grid|variants\.[^.]+)\.")


def _types(annotation: Any) -> set[Any]:
    """The types that an annotation is made of. What a `dict` holds is not ours to judge."""
    origin = get_origin(annotation)
    return {origin or annotation}.union(*map(_types, () if origin is dict else get_args(annotation)))


def _types_of(key: str) -> set[Any]:
    """All that `key` may be, in any command."""
    if key in ("extends", "eval.protocol"):  # they name files of settings, and are replaced by what those say
        return {str}
    declare([key])
    ways = (fields_along(schema, key) for schema in (Config, RecordCommand, ImportCommand, SweepRecipe))
    return {kind for way in ways if len(way) > key.count(".") for kind in _types(way[-1].annotation)}


def is_text(key: str, typed: str) -> bool:
    """Whether `typed` is text as the value of `key`. `data.test_split` is a file's name unless it is a share."""
    types = _types_of(_IN_SWEEP.sub("", key))
    return str in types and not (float in types and _FRACTION.fullmatch(typed))


def parse_value(key: str, typed: str) -> Any:
    """The value in the word `key=typed`. Text may still be unset by `null`, put in quotes, or listed in brackets."""
    if key == "out":  # it always names a folder, even one called null
        return typed
    listed = typed.lstrip().startswith("[") and list in _types_of(key)
    if is_text(key, typed) and not (listed or typed in _UNSET or re.fullmatch(QUOTED, typed)):
        return typed
    return parse_yaml(typed, f"The value of {key}", is_text, key)
