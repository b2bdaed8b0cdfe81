"""A base for backbones that draw latents. It runs the loops and serves the methods, so they need not."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor

from stabletrain.config.model import ModelSettings
from stabletrain.config.training import TrainSettings
from stabletrain.models.base import World, WorldModel, checked_frames
from stabletrain.models.batches import Prediction, Windows
from stabletrain.models.capabilities import ActionTable, Guided, Revising
from stabletrain.models.codecs.codec import Codec
from stabletrain.models.codecs.conditions import Conditions
from stabletrain.models.codecs.latent_training import predict_latents
from stabletrain.models.codecs.latent_world import LatentWorld
from stabletrain.utils.errors import UserError
from stabletrain.utils.hub import is_reachable
from stabletrain.utils.randomness import Noise


@dataclass
class CodecHolder:
    """Lets a method follow changes of a model's codec, without a reference to the model that owns the method."""

    codec: Codec


class LatentModel(WorldModel, ActionTable, Guided, Revising):
    """A world model over a codec's latents. Its config also holds `autoencoder`, which is `codec.stored()`.

    A subclass sets `self.codec` in `__init__`, and has `context_length`, `action_table`, `feature_channels`,
    `latent_channels`, `patch`, `learn` and `sample`. Lengths count frames, so that with a causal codec
    `context_length` is 1 more than a multiple of `codec.stride`.
    """

    codec_holder: CodecHolder
    pads_context: ClassVar[bool] = False
    """Whether a rollout needs a full context. Otherwise it begins with the frames that it is given, and grows."""

    @property
    @abstractmethod
    def latent_channels(self) -> int:
        """C, of latents (B,T,C,h,w)."""

    @property
    @abstractmethod
    def patch(self) -> int:
        """The side of the square of latent cells that one token stands for."""

    @abstractmethod
    def learn(self, targets: Tensor, given: Conditions, noise: Noise) -> tuple[Tensor, ...]:
        """Noise and denoise `targets` (B,k,C,h,w), each of which follows the context and the targets before it.

        Gives errors (B,·) whose mean is the loss, estimates of the targets with gradients, and perhaps their noise
        levels σ (B,k).
        """

    @abstractmethod
    def sample(self, given: Any, noise: Noise, start: tuple[Tensor, float] | None = None) -> Tensor:
        """The next latent frame (B,C,h,w). `given` is what `prepare` made.

        Refinement gives a `start`: a latent frame plus σ times standard noise, and that σ.
        """

    def prepare(self, given: Conditions) -> Any:
        """Override it for work that a frame's sampler steps share, such as the context's keys and values."""
        return given

    def embed(self, actions: Tensor) -> Tensor:
        """From vectors (B,n,A) to (B,n,D)."""
        return actions @ self.action_table

    @property
    def codec(self) -> Codec:
        return self.codec_holder.codec

    @codec.setter
    def codec(self, codec: Codec) -> None:
        self.__dict__.setdefault("codec_holder", CodecHolder(codec)).codec = codec
        self.register_to_config(autoencoder=codec.stored())

    @property
    def reencodes(self) -> bool:
        """Whether a drawn frame becomes context by way of its pixels, rather than as the latent that was drawn.

        A causal codec needs that, since its clips begin with a latent of another kind. So does one that has a `draw`.
        """
        return self.codec.stride > 1 or type(self.codec).draw is not Codec.draw

    def change_codec(self, **changes: Any) -> None:
        """Replace some of `codec.stored()`, such as its `reference`.

        The model's own copy stays in use, unless the reference is to another place that exists.
        """
        old, new = self.codec, type(self.codec)(**self.codec.stored() | changes)
        if new.reference == old.reference or not is_reachable(str(new.reference)):
            new.kept = old.kept
        self.codec = new

    @property
    def encodes_frames_alone(self) -> bool:
        return self.codec.stride == 1

    def pin(self, settings: ModelSettings) -> None:
        self.change_codec(reference=settings.autoencoder or self.codec.reference)
        self.pin_codec()

    def pin_codec(self) -> None:
        """Open the autoencoder, check that it fits, and record its hash, so that no other is taken for it later."""
        self.codec.open()
        self.check_frame_size(self.frame_size)
        self.register_to_config(autoencoder=self.codec.stored())

    def check_frame_size(self, size: Sequence[int]) -> None:
        self.codec.check_size(size, self.patch)

    def encode(self, frames: Tensor) -> Tensor:
        """The codes of clips (B,T,3,H,W) in [-1, 1]."""
        self.check_frame_size(frames.shape[-2:])
        return self.codec.encode(frames)

    def to_pixels(self, frames: Tensor) -> Tensor:
        """Decoded frames as uint8."""
        return checked_frames(frames)

    def configure(self, settings: ModelSettings) -> None:
        """A subclass that overrides it must call it."""
        if settings.autoencoder:
            self.change_codec(reference=settings.autoencoder)

    def check_training(self, train: TrainSettings) -> None:
        if missing := -train.targets % self.codec.stride:
            raise UserError(
                f"This model draws {self.codec.stride} frames at a time, so train.targets must be a multiple of that. "
                f"Set it to {train.targets + missing}."
            )

    def frames_needed(self, count: int) -> int:
        """One more than the context if there are that many, for the sake of the action that leads into it."""
        if count > self.context_length:
            return self.context_length + 1
        whole = count + (1 - count) % self.codec.stride
        return self.context_length if self.pads_context else whole

    def describe(self) -> dict[str, Any]:
        """The autoencoder's hash is None until it has been opened, unless the model was trained with it here."""
        return super().describe() | {"autoencoder": {"sha256": self.codec.sha256, **self.codec.options}}

    def predict(self, windows: Windows, noise: Noise, unroll: bool) -> Prediction:
        return predict_latents(self, windows, noise, unroll)

    def _start(self, frames: Tensor, actions: Tensor, noise: Noise) -> World:
        return LatentWorld(self, frames, actions, noise)
