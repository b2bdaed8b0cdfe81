"""From a recipe, the fragments it extends and `key=value` words to one checked `Config`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from stabletrain.config.evaluation import EvalSettings, LoopSettings, ProtocolFile
from stabletrain.config.facts import declare, locations
from stabletrain.config.fields import NEEDS_PLUG_IN
from stabletrain.config.keys import settings_of
from stabletrain.config.schema import Config
from stabletrain.config.text_settings import is_text, parse_value
from stabletrain.config.yaml_files import read_yaml
from stabletrain.utils.errors import UserError, suggest
from stabletrain.utils.files import check_format
from stabletrain.utils.hub import SCHEME
from stabletrain.utils.resources import bundled, yaml_names

FORMAT = 1
CONFIG, MARKER = "config.yaml", "run.json"  # in every output folder
RETIRED = ("eval.replay.window",)  # stored runs may list these, which decide nothing any more
Schema = TypeVar("Schema", bound=BaseModel)


def merge(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in over.items():
        below = merged.get(key)
        if isinstance(below, dict) and value is True:  # the section is on already, and keeps its settings
            continue
        merged[key] = merge(below, value) if isinstance(below, dict) and isinstance(value, dict) else value
    return merged


def flatten(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under their dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        nested = isinstance(value, dict) and value
        flat |= flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat


def differences(first: dict[str, Any], second: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    a, b = flatten(first), flatten(second)
    return {key: (a.get(key), b.get(key)) for key in a | b if a.get(key) != b.get(key)}


def nest(values: dict[Any, Any]) -> dict[str, Any]:
    """Turn dotted keys, at any depth, into sections."""
    nested: dict[str, Any] = {}
    for key, value in values.items():
        value = nest(value) if isinstance(value, dict) else value
        for part in reversed(str(key).split(".")):
            value = {part: value}
        nested = merge(nested, value)
    return nested


def split_override(word: str) -> tuple[str, str]:
    key, equals, text = word.partition("=")
    if not equals or not key:
        raise UserError(f"{word!r} is not a setting. Write key=value without spaces, as in train.steps=100.")
    return key, text


def parse_overrides(words: Sequence[str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, text in map(split_override, words):
        values = merge(values, nest({key: parse_value(key, text)}))
    return with_protocol(values)


def with_protocol(values: dict[str, Any], beside: Path = Path()) -> dict[str, Any]:
    """Replace `eval.protocol` by what its file says. Like `extends`, it gives way to the keys beside it."""
    own = values.get("eval")
    if not isinstance(own, dict) or "protocol" not in own:
        return values
    path = find_yaml(str(own["protocol"]), [bundled("configs") / "protocols"], "protocol", beside)
    stated = read_yaml(path, lambda key, typed: is_text(f"eval.{key}", typed) or is_text(f"eval.loop.{key}", typed))
    file = validate(ProtocolFile, {"name": path.stem} | stated, f"{path}: ")
    length = file.length or ([len(file.out)] if isinstance(file.out, list) else EvalSettings().length)
    given: dict[str, Any] = {
        "action": file.action,
        "length": length,
        "loop": file.model_dump(include=set(LoopSettings.model_fields)),
    }
    given |= file.model_dump(include={"replay", "revisit"})
    given |= file.model_dump(include={"context", "episodes"}, exclude_none=True)
    return values | {"eval": merge(given, {key: value for key, value in own.items() if key != "protocol"})}


def find_yaml(name: str, shelves: Sequence[Path], what: str, beside: Path = Path()) -> Path:
    """The user's file `name`, or else the shipped one of that name, in any letter case."""
    if (own := beside / Path(name).expanduser()).is_file():
        return own
    shipped = {found: shelf / f"{found}.yaml" for shelf in shelves for found in yaml_names(shelf)}
    for found, path in shipped.items():
        if found.lower() == name.lower().removesuffix(".yaml"):
            return path
    raise UserError(f"{name} is neither a file nor a shipped {what}. {suggest(name, shipped)}")


def find_recipe(name: str) -> Path:
    return find_yaml(name, [bundled("recipes")], "recipe")


def upgraded(stored: dict[str, Any]) -> dict[str, Any]:
    """A run's settings, as any release stored them. Version 0.1 did not name the rule of its split."""
    kept = {key: value for key, value in flatten(stored).items() if key not in RETIRED}
    return merge({"data": {"split_version": 1}}, nest(kept))


def read_recipe(path: Path, parents: tuple[Path, ...] = ()) -> dict[str, Any]:
    """The file's settings, laid over those of the files that it `extends`.

    The `out` of a run's own config.yaml is the folder that it lies in now, since runs get moved and copied.
    """
    if path.resolve() in parents:
        raise UserError(f"{path} extends itself. Remove it from `extends` in {parents[-1]}.")
    own = with_protocol(nest(read_yaml(path, is_text)), path.parent)
    check_format(path, own.pop("format", FORMAT), FORMAT)
    if path.name == CONFIG and path.with_name(MARKER).is_file():
        was = Path(str(own.get("out"))).expanduser()
        if was.resolve() != path.parent.resolve():
            own["out"] = str(path.parent.resolve())
        own = upgraded(own)
    names = own.pop("extends", None) or []
    values: dict[str, Any] = {}
    for name in names if isinstance(names, list) else [names]:
        fragment = find_yaml(str(name), [bundled("recipes"), bundled("configs")], "fragment", path.parent)
        values = merge(values, read_recipe(fragment, (*parents, path.resolve())))
    return merge(values, own)


def default_out(recipe: str) -> str:
    name = Path(recipe).stem if Path(recipe).is_file() else recipe.lower().removesuffix(".yaml")
    return f"runs/{name.replace('/', '-')}"


def resolve_recipe(recipe: str, overrides: Sequence[str]) -> Config:
    values = read_recipe(find_recipe(recipe))
    config = validate(Config, merge(values, parse_overrides(overrides)))
    config.out = config.out or default_out(recipe)
    return config


def with_absolute_paths(config: Config) -> Config:
    """A copy that means the same from any working folder. Names and hub references stay as they are."""
    config = config.model_copy(deep=True)
    for key, location in locations().items():
        *way, name = key.split(".")
        section: Any = config
        for part in way:
            section = getattr(section, part, None)
        value, exists = getattr(section, name, None), Path.is_file if location.file_only else Path.exists
        if isinstance(value, str) and not value.startswith(SCHEME) and exists(Path(value).expanduser()):
            setattr(section, name, os.path.normpath(Path(value).expanduser().absolute()))
    return config


def validate(schema: type[Schema], values: dict[str, Any], origin: str = "") -> Schema:
    """Build `schema`, or name every setting that does not fit it."""
    declare(flatten(values))
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        keys = [*settings_of(schema), *(["eval.protocol"] if schema is Config else [])]
        problems: dict[str, str] = {}
        for detail in error.errors():
            problems.setdefault(*_explain(dict(detail), keys))  # a union reports each of its members
        raise UserError(*(origin + problem for problem in problems.values())) from None


def _explain(detail: dict[str, Any], keys: list[str]) -> tuple[str, str]:
    key = ".".join(map(str, detail["loc"]))
    if detail["type"] == "extra_forbidden":
        typed = next(iter(flatten({key: detail["input"]})))
        misplaced = [known for known in keys if f".{known.lower()}".endswith(f".{typed.lower()}")]
        is_open = key.count(".") == 1 and (key.startswith("methods.") or isinstance(detail["input"], dict))
        hint = f" {NEEDS_PLUG_IN}." if is_open else ""
        return key, f"{typed} is not a setting. {suggest(min(misplaced, key=len, default=typed), keys)}{hint}"
    while "." in key and key not in keys:  # drop list indices and the names of union members
        key = key.rpartition(".")[0]
    if detail["type"] == "value_error":
        return key, f"{key + ': ' if key else ''}{detail['ctx']['error']}."
    if detail["type"] == "missing":
        return key, f"{key} is missing. Add it."
    if detail["type"] == "model_type":
        inner = next(known for known in keys if known.startswith(f"{key}."))
        return key, f"{key} is a section, but got {detail['input']!r}. Set a key in it, such as {inner}."
    if detail["type"] == "less_than_equal":
        return key, f"{key}: got {detail['input']!r}, which is over the limit of {detail['ctx']['le']:,}. Lower it."
    if detail["type"] == "too_long":
        count, most = detail["ctx"]["actual_length"], detail["ctx"]["max_length"]
        return key, f"{key}: got {count} values, which is over the limit of {most}. Give fewer."
    wanted = detail["msg"].removeprefix("Input ")
    return key, f"{key}: got {detail['input']!r}, but it {wanted[0].lower()}{wanted[1:]}. Change that value."
