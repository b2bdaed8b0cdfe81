"""The `methods` section. The bundled methods' settings are here, so that they are checked before torch is imported."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr, model_serializer, model_validator

from stabletrain.config.fields import (
    Fact,
    Location,
    OpenSection,
    Positive,
    Scheduled,
    Section,
    Share,
    Switch,
    Text,
    Whole,
)


class LongContextSettings(Section):
    length: Annotated[int, Field(ge=1, le=1024)] = 16
    """Context frames, at least the checkpoint's."""


class ReverseAugmentationSettings(Section):
    share: Annotated[float, Field(gt=0, le=1)] = 0.3
    """Share of training windows that turn around and rewind by inverse actions."""


class InversePredictionSettings(Section):
    share: Annotated[float, Field(gt=0, le=1)] = 0.3
    """Share of training windows that turn around and rewind through the inverse table."""
    init: Literal["zeros", "copy", "random"] = "zeros"
    """The inverse table's start. `copy` gives each action its own ordinary row, never its opposite's."""


class RefinementSettings(Section):
    sigma: Positive = 0.1
    """Deviation of the noise added to a sampled frame, on pixels in [-1, 1]."""


class SceneSettings(Section):
    steps: Annotated[int, Field(ge=0, le=1_000_000)] = 2500
    """Steps in which depth and motion are learned, before training. 0 keeps what the checkpoint has learned."""
    width: Annotated[int, Field(ge=8, le=512)] = 64
    """Wider frames are shrunk to this for depth and tracking. Pictures are still recalled at their own size."""
    upsampler: bool = True
    """Give the checkpoint's upsampler a memory too, at full size. It learns when `train.parts` names the upsampler."""
    renew: bool = True
    """Draw anew, in place of copying, what a walk has stretched of the model's own frames. Not for latent models."""

    @model_serializer(mode="wrap")
    def _as_first_stored(self, dump: Any) -> dict[str, Any]:
        """A model is recognised by its description, so that of a scene without `renew` must stay as it is."""
        return {name: value for name, value in dump(self).items() if name != "renew" or value}


_ALWAYS_STORED = {
    *("size", "poses", "fov", "gate", "warp", "history"),
    *("revisits", "dropped", "stale", "misaligned", "disguised"),
}


class MemorySettings(Section):
    scene: Annotated[SceneSettings | None, Switch] = SceneSettings()
    """Track the camera, learn depth and find the HUD. With `false`, poses are added up, and frames are flat."""
    size: Annotated[int, Field(ge=2, le=1024)] = 96
    """Frames in the bank. Once it is full, each new frame replaces the one most like an older one."""
    poses: Literal["auto", "actions"] = "auto"
    """`auto` takes the data's poses where it has them. `actions` leaves them out, and adds up or tracks them."""
    fov: Annotated[float, Field(ge=10, le=170)] | None = None
    """The horizontal field of view in degrees. Unset: fit it to the frames."""
    gate: bool = True
    """Let remembered pixels through to the output, as far as the network's gate opens."""
    warp: bool = True
    """In flat memory, allow for walking by the depth that the network predicts. Otherwise pixels are only turned."""
    history: Annotated[int, Field(ge=1, le=1024)] = 40
    """Frames before the context that a training window remembers."""
    revisits: Share = 0.5
    """Share of training clips that are chosen, each from eight, for coming back to an earlier view."""
    dropped: Share = 0.1
    """Share of training windows with no memory."""
    stale: Share = 0.05
    """Share in which part of every remembered frame is wrong, as if something had moved."""
    misaligned: Share = 0.1
    """Share in which the remembered poses are off by about a degree, and a little in place."""
    disguised: Share = 0.25
    """Share in which the newer real frames are marked as generated."""

    @model_validator(mode="before")
    @classmethod
    def _as_stored(cls, values: Any) -> Any:
        """A stored model or run lists every setting of its memory, except a `scene` or a `renew` that is off."""
        if not isinstance(values, dict) or not values.keys() >= _ALWAYS_STORED:
            return values
        scene = values.get("scene")
        return values | {"scene": {"renew": False} | scene if isinstance(scene, dict) else scene}

    @model_serializer(mode="wrap")
    def _without_unset_scene(self, dump: Any) -> dict[str, Any]:
        """A model is recognised by its description, so that of a flat memory must stay as it is."""
        return {name: value for name, value in dump(self).items() if name != "scene" or value is not None}

    @model_validator(mode="after")
    def _scenes_have_depth(self) -> Self:
        if self.scene and not self.warp:
            raise ValueError("warp=false is for flat memory. Add methods.memory.scene=false")
        return self


class CoherenceSettings(Section):
    weight: Positive = 4.0
    """Weight of the mean change between frames that exceeds the true change."""


class DriftSettings(Section):
    share: Annotated[float, Field(gt=0, le=1)] = 0.5
    """Share of the batch that runs long streams. The rest trains as `train.contexts` says."""
    length: Annotated[int, Field(ge=2, le=10_000)] = 96
    """Most frames that a long stream generates."""
    anchored: Whole = 4
    """Frames at its start that are held to the recording. Later ones only have to look real."""
    weight: Scheduled = 0.02
    """Weight of the critic's verdict. May be a schedule."""
    following: Scheduled = 0.5
    """Weight of the loss that makes those later frames move as the recorded ones do. May be a schedule."""
    variety: Scheduled = 0.0
    """Weight of the loss on later frames that are more nearly one colour than the recorded ones. May be a schedule."""
    likeness: Scheduled = 0.0
    """Weight of the distance in the critic's features from the recorded frame. Above 0, every frame is judged."""
    shapes: Annotated[float, Field(ge=0, le=100)] = 0.0
    """Weight of a second critic, which sees the pixels, as a multiple of `weight`."""
    features: Annotated[Text, Fact.INCIDENTAL, Location()] = "timm/resnet18.a1_in1k"  # the checkpoint holds its hash
    """The frozen ResNet-18 that the critic looks through: a hub name, or a local `.safetensors` file."""


class MethodSettings(OpenSection):
    """A method is None whether it is unset or `false`. Only `false` takes it off a checkpoint that has it."""

    _off: frozenset[str] = PrivateAttr(frozenset())

    long_context: Annotated[LongContextSettings | None, Switch] = None
    """LCL."""
    reverse_augmentation: Annotated[ReverseAugmentationSettings | None, Switch] = None
    """DA."""
    inverse_prediction: Annotated[InversePredictionSettings | None, Switch] = None
    """IRP."""
    refinement: Annotated[RefinementSettings | None, Switch, Fact.SAMPLING_ONLY] = None
    """Refinement sampling."""
    memory: Annotated[MemorySettings | None, Switch] = None
    """A bank of earlier frames, retrieved by pose."""
    coherence: Annotated[CoherenceSettings | None, Switch] = None
    """The temporal-coherence loss."""
    drift: Annotated[DriftSettings | None, Switch] = None
    """A critic on long rollouts, which keeps them looking like the real world."""

    @property
    def taken_off(self) -> frozenset[str]:
        """The methods that are `false`."""
        return self._off

    @model_validator(mode="wrap")
    @classmethod
    def _note_false(cls, values: Any, build: Any) -> Self:
        settings = build(values)
        if isinstance(values, dict):
            settings._off = frozenset(name for name, value in values.items() if value is False)
        return settings

    def _stored(self, values: dict[str, Any]) -> dict[str, Any]:
        if values.get("memory"):  # so that a config.yaml still means flat memory once other keys are edited out
            values["memory"] = {"scene": None} | values["memory"]
        return super()._stored(values) | {name: False for name in values if name in self._off}

    @model_validator(mode="after")
    def _shares_fit(self) -> Self:
        if sum(m.share for m in (self.reverse_augmentation, self.inverse_prediction) if m) > 1 + 1e-9:
            raise ValueError("the shares of reverse_augmentation and inverse_prediction add up to over 1")
        return self
