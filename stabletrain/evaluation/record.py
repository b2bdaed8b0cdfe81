"""The types of scores.json. They are plain dictionaries, so the file is read and written as it is.

A loop length is a key as text, as JSON requires. What is not required is missing from some kinds of scoring, or from
the files of earlier releases.
"""

from typing import Any, NotRequired, TypedDict

from stabletrain.metrics.intervals import Score

Scores = dict[str, Score]
"""By name, such as `ws_lpips`."""


class Flag(TypedDict):
    """A check that failed."""

    name: str
    length: int
    reason: str


class Summary(TypedDict):
    """The sums over loops. A reference row has nothing else."""

    scores: Scores
    """At the headline length, which is the first."""
    by_length: dict[str, Scores]
    paths: NotRequired[dict[str, Scores]]
    checks: NotRequired[dict[str, Scores]]
    flags: NotRequired[list[Flag]]


class Origin(TypedDict):
    """Where a loop starts."""

    episode: str
    position: int | str
    """The frame's number or, for a video file, its name."""
    recording: NotRequired[str]
    """What the intervals count once. Unset: the episode."""
    thumbnail: NotRequired[list[int]]


class LoopValues(Origin):
    values: dict[str, dict[str, float | None]]
    """By length, then by score."""


class LoopShape(TypedDict):
    name: str | None
    out: int
    back: int


class Cost(TypedDict, total=False):
    seconds_per_frame: float
    training_seconds: float
    device: str
    hardware: str | None
    precision: str
    matmul_precision: str
    ranks: int


class LongRuns(TypedDict):
    """KID at each of `steps` of a replay's long runs, for the model and for the recorded frames."""

    steps: list[int]
    curve: list[Score]
    real_curve: list[Score]
    change: NotRequired[list[float | None]]
    """In each quarter: the picture's mean absolute change at a step, over the recording's."""
    checks: Scores


class Milestone(TypedDict):
    """The test scores of another step of the same run."""

    step: int
    scores: Scores
    flags: list[Flag] | None
    """None if they were not checked."""


class Lineage(TypedDict):
    """Results with equal `settings` differ in nothing but the `seed` of their training."""

    settings: str
    """A digest."""
    seed: int


class Record(Summary):
    """Any further keys are the findings of the model's methods."""

    format: int
    stabletrain: str
    libraries: NotRequired[dict[str, str]]
    protocol: dict[str, Any]
    """Whatever must match for two scores to compare. Each protocol and each distance adds its own keys."""
    model: dict[str, Any]
    """The model's description of itself: context, sampler and methods."""
    plug_ins: NotRequired[dict[str, str]]
    """A fingerprint of the code of each part that is the user's own, such as `methods.mine` or `eval.l1`."""
    limits: NotRequired[dict[str, float]]
    loop: NotRequired[LoopShape]
    notes: list[str]
    worst: list[int]
    loops: list[LoopValues]
    cost: Cost
    references: NotRequired[dict[str, Summary]]
    drift: NotRequired[LongRuns]
    step: NotRequired[int]
    validation_flags: NotRequired[list[str]]
    """The names of those that the same weights raised on the validation episodes."""
    before: NotRequired[Milestone]
    best: NotRequired[Milestone]
    lineage: NotRequired[Lineage]
    """Of the training run that `stabletrain evaluate` was given."""
