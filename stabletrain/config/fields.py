"""The kinds of value that settings have, and the base of every section of them."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto
from typing import Annotated, Any, Literal, Self, cast, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_serializer,
)

MAX_COUNT = 10**12  # settings that decide what is allocated have lower limits, so that a typo cannot hang a run
NEEDS_PLUG_IN = "If it is a plug-in's, install that, or run `stabletrain --import MODULE …`"
MAX_SIDE = 4096  # of a frame, in pixels


class Fact(Enum):
    """What is true of a setting, as in `Annotated[Count, Fact.INCIDENTAL]`. A section's holds for all that is in it."""

    INCIDENTAL = auto()
    """It changes speed, logging or where things lie, and no result. A run resumes with another value."""
    SAMPLING_ONLY = auto()
    """It changes how a model draws, and not how it learns. Points of a sweep that differ in it share a training run."""
    TRAINING_ONLY = auto()
    """It says how a model is begun or learns, so it is not passed on when a sweep scores a model."""


@dataclass(frozen=True)
class Location:
    """The fact that a setting may be a local path. It is stored as an absolute one."""

    holds: str | None = None
    """The fingerprint of what lies there. With one, a run resumes from another path that has the same content."""
    file_only: bool = False
    """A folder of that name is not meant."""


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _switch(value: Any) -> Any:
    """`true` turns a section on with its defaults, and `false` turns it off."""
    return ({} if value else None) if isinstance(value, bool) else value


def _as_text(value: Any) -> Any:
    """A folder may well be called 7."""
    return str(value) if type(value) is int else value


def _choices(annotation: Any) -> list[Any]:
    inner = get_args(annotation)
    return list(inner) if get_origin(annotation) is Literal else [choice for part in inner for choice in _choices(part)]


def one_of(choices: Collection[str]) -> AfterValidator:
    """For a choice among names to which plug-ins may add, in any letter case."""

    def check(name: str) -> str:
        if name.lower() not in choices:
            raise ValueError(f"got {name!r}, but it should be one of {', '.join(choices)}. {NEEDS_PLUG_IN}")
        return name.lower()

    return AfterValidator(check)


def schedule_values(schedule: Any) -> list[float]:
    return [value for _, value in schedule] if isinstance(schedule, list) else [schedule]


def _check_schedule(schedule: Any) -> Any:
    if isinstance(schedule, list):
        steps = [point[0] for point in schedule if len(point) == 2]
        if not steps or len(steps) < len(schedule) or steps != sorted(set(steps)):
            raise ValueError("a schedule is [step, value] pairs with rising steps, as in [[0, 1], [500, 24]]")
    if min(schedule_values(schedule)) < 0:
        raise ValueError("it cannot be negative")
    return schedule


Count = Annotated[int, Field(ge=1, le=MAX_COUNT)]
DenoisingSteps = Annotated[int, Field(ge=1, le=10_000)]
Whole = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Size = Annotated[list[Annotated[int, Field(ge=1, le=MAX_SIDE)]], Field(min_length=2, max_length=2)]
Text = Annotated[str, BeforeValidator(_as_text), Field(min_length=1)]
Switch = BeforeValidator(_switch)
OneOrMore = BeforeValidator(_as_list)
Names = Annotated[list[Text], OneOrMore]
Schedule = float | list[list[float]]  # a constant, or [step, value] points joined by straight lines
Scheduled = Annotated[Schedule, AfterValidator(_check_schedule)]


class Section(BaseModel):
    """Typed settings. Give each a default, and a docstring below it. Unknown keys and wrong types are refused."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @classmethod
    def within(cls, section: "Section") -> Self:
        """These settings, out of the section that they were added to."""
        return cast(Self, cls.model_construct(**{name: getattr(section, name) for name in cls.model_fields}))

    @field_validator("*", mode="before")
    @classmethod
    def _choice_in_any_case(cls, value: Any, info: ValidationInfo) -> Any:
        """`AdamW` and `LPIPS` are how people write them."""
        if isinstance(value, list):
            return [cls._choice_in_any_case(item, info) for item in value]
        choices = _choices(cls.model_fields[info.field_name or ""].annotation)
        return value.lower() if isinstance(value, str) and value.lower() in choices else value


Settings = Section  # its public name


class OpenSection(Section):
    """A section to which plug-ins add their own."""

    def _stored(self, values: dict[str, Any]) -> dict[str, Any]:
        fields = type(self).model_fields
        added = {name: field.default for name, field in fields.items() if field.json_schema_extra}
        idle = {name for name, default in added.items() if getattr(self, name, default) == default}
        return {name: value for name, value in values.items() if name not in idle}

    @model_serializer(mode="wrap")
    def _without_idle_plug_ins(self, dump: Any) -> dict[str, Any]:
        return self._stored(dump(self))
