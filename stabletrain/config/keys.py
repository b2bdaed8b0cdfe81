"""The settings of a schema under their dotted keys, such as `train.pool.streams`."""

from typing import Any, get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo


def section_of(annotation: Any) -> type[BaseModel] | None:
    """The section that a field holds, if it holds one."""
    for candidate in (annotation, *get_args(annotation)):
        if isinstance(candidate, type) and issubclass(candidate, BaseModel):
            return candidate
    return None


def settings_of(schema: type[BaseModel], prefix: str = "") -> dict[str, FieldInfo]:
    """Each setting and section, at any depth."""
    found = {}
    for name, field in schema.model_fields.items():
        found[prefix + name] = field
        if section := section_of(field.annotation):
            found |= settings_of(section, f"{prefix}{name}.")
    return found


def fields_along(schema: type[BaseModel], key: str) -> list[FieldInfo]:
    """The sections that lead to `key`, and then its own field. The list ends early if there is no such setting."""
    name, _, rest = key.partition(".")
    if (field := schema.model_fields.get(name)) is None:
        return []
    section = section_of(field.annotation)
    return [field, *(fields_along(section, rest) if section else [])]
