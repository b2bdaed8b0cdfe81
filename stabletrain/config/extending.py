"""Adding settings to a section after it is defined. Backbones and plug-ins bring theirs this way."""

import copy
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from pydantic import Field
from pydantic.fields import FieldInfo

from stabletrain.config.fields import Fact, Section, Switch
from stabletrain.config.keys import section_of
from stabletrain.utils.errors import UserError


def _sections(below: type[Section] = Section) -> Iterator[type[Section]]:
    for section in below.__subclasses__():
        yield section
        yield from _sections(section)


def _rebuild(section: type[Section]) -> None:
    """It, and every section that holds it."""
    section.model_rebuild(force=True)
    for holder in set(_sections()):
        held = [field for field in holder.model_fields.values() if section_of(field.annotation) is section]
        for field in held:
            field.default = None if field.default is None else section()
        if held:
            _rebuild(holder)


def add_keys(section: type[Section], part: type[Section]) -> None:
    """The settings of `part` become settings of `section`."""
    section.model_fields.update({name: copy.copy(field) for name, field in part.model_fields.items()})
    _rebuild(section)


def add_section(
    section: type[Section], name: str, settings: type[Section], switched: bool = False, facts: Sequence[Fact] = ()
) -> None:
    """`settings` become the section `name` inside `section`. A `switched` one is off until it is set or `true`.

    While it is at its default it is left out of stored settings, so that a run that does not use a plug-in opens
    without it.
    """
    if not (isinstance(settings, type) and issubclass(settings, Section)):
        raise UserError(f"The settings of {name} must be a subclass of stabletrain.Settings.")
    if required := [key for key, field in settings.model_fields.items() if field.is_required()]:
        raise UserError(f"The settings of {name} need a default for {', '.join(required)}. Give each one.")
    if name in section.model_fields or hasattr(section, name):
        raise UserError(f"{name} is already a setting. Register the plug-in under another name.")
    annotation: Any = Annotated[settings | None, Switch] if switched else settings  # type: ignore[valid-type]
    default: Any = Field(
        default=None if switched else settings(), description=settings.__doc__, json_schema_extra={"plug-in": True}
    )
    section.model_fields[name] = FieldInfo.from_annotated_attribute(annotation, default)
    section.model_fields[name].metadata += facts
    _rebuild(section)
