"""The points at which a method can change what a backbone computes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from stabletrain.utils.errors import UserError
from stabletrain.utils.randomness import Noise


@dataclass
class Past:
    """All that came before the first new frame, oldest first. It may reach further back than the context."""

    frames: Tensor
    """(B, T, 3, H, W) in [-1, 1]."""
    present: Tensor
    """(B, T) bool: false for padding."""
    generated: Tensor
    """(B, T) bool."""
    poses: Tensor | None
    """(B, T, 5), or (B, T, 6) with the roll. In training a `lookback` gives them, through the targets too."""
    actions: Tensor | None = None
    """(B, T-1, A), in a rollout."""


@dataclass
class Guidance:
    """What a method gives the network for one frame."""

    inputs: Tensor
    """(B, C, H, W), added to the output of its first layer."""
    amend: Callable[[Tensor, Tensor], Tensor]
    """From its estimate of the frame and its last features (B, C, H, W), a better estimate."""


@dataclass
class Recollection:
    """What a method recalled for one frame, and how far the model relied on it. It is for showing to a person."""

    picture: Tensor
    """(B, 3, H, W) in [-1, 1]: the new view, as far as it is remembered."""
    known: Tensor
    """(B, H, W) bool: where anything is remembered."""
    trust: Tensor
    """(B, H, W), from 0 to 1: the share of each pixel that was copied from memory."""


Watcher = Callable[[int, Recollection], None]
"""Takes a frame's number, which is 0 for the first after the `Past`, and what was recalled for it."""


class Enlarging(ABC):
    """A method's state beside an upsampler. Each frame of its rollout is guided and then seen, once and in order."""

    @abstractmethod
    def guide(self, small: Tensor) -> Guidance:
        """For enlarging the next frame that was drawn, `small` (B, 3, h, w)."""

    @abstractmethod
    def see(self, frame: Tensor) -> None:
        """That frame, enlarged."""


class Follower(ABC):
    """A method's state in one batch of rollouts or training windows. Each frame is guided, then seen; several
    may be guided before the first of them is seen."""

    @abstractmethod
    def guide(self, action: Tensor) -> Guidance:
        """For the frame that `action` (B, A) leads to."""

    def guide_latent(self, actions: Tensor) -> Guidance:
        """For the latent frame that `actions` (B, stride, A) lead to. Its frames are then seen one by one, as pixels.

        The estimate is a latent, and the inputs and features lie on the backbone's grid of tokens.
        """
        raise UserError(f"{type(self).__name__} has no `guide_latent`, which a latent backbone needs. Add it.")

    @abstractmethod
    def see(self, frame: Tensor, generated: bool) -> None:
        """That frame, as it will be context from now on."""

    def retract(self) -> None:
        """Forget the frames that were guided and not yet seen, since they will be drawn for other actions."""
        raise UserError(f"{type(self).__name__} has no `retract`, which a backbone that draws ahead needs. Add it.")

    def enlarging(self, frames: Tensor) -> Enlarging | None:
        """Its part beside the upsampler, if it has one. `frames` are those of the `Past`, at full size."""
        return None

    def watch(self, watcher: Watcher) -> bool:
        """Tell `watcher` from now on what is recalled, and say whether this follower recalls anything.

        It may be told of a frame several times, as that is denoised or drawn again. The last time counts.
        """
        return False


class Replayable(Follower):
    """A follower that can do its part of a frame as a function of tensors, so that one graph holds the whole frame."""

    @abstractmethod
    def whole_frame(self) -> tuple[Any, ...]:
        """A function that changes nothing, and its first arguments. The others are the action, and a function from a
        `Guidance` to the frame. It gives the frame, and the `outcome` for `take`."""

    @abstractmethod
    def take(self, frame: Tensor, outcome: Any) -> None:
        """In place of `guide` and `see`."""


Denoiser = Callable[[Tensor, Tensor, float], Tensor]
"""From a noisy frame (B,C,h,w), its context (B,n,C,h,w) and the context's noise level, the clean frame's estimate.

On every backbone, a frame at the level σ is the clean one plus σ times standard noise, and a clean context has the
level 0. Frames are pixels in [-1, 1], or latents.
"""


class Extension(nn.Module):
    """By default it changes nothing."""

    _declares_hooks = True  # and so has only their defaults
    follows: ClassVar[bool] = False
    """Whether it has a `follow`. Defining one sets this."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.follows = cls.follows or cls.has("follow")

    @classmethod
    def has(cls, *hooks: str) -> bool:
        """Whether it overrides any of these."""
        own = (vars(kind) for kind in cls.__mro__ if issubclass(kind, Extension))
        return any(hook in members for members in own for hook in hooks if "_declares_hooks" not in members)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *arguments: Any) -> None:
        """A buffer may have grown in training, so it takes the stored size."""
        for name, buffer in list(self.named_buffers(recurse=False)):
            if (stored := state_dict.get(prefix + name)) is not None and stored.shape != buffer.shape:
                setattr(self, name, buffer.new_empty(stored.shape))
        super()._load_from_state_dict(state_dict, prefix, *arguments)

    @property
    def for_upsampler(self) -> nn.Module | None:
        """Those of its weights that guide the upsampler, and so train with that."""
        return None

    def embed_actions(self, embedded: Tensor, actions: Tensor, inverse: Tensor) -> Tensor:
        """In training, replace the embeddings (B, n, D) of `actions` (B, n, A)."""
        return embedded

    def choose_context(self, seen: int, length: int) -> Sequence[int]:
        """Which `length` of the `seen` frames so far are the context, in training and in rollouts.

        It is asked only once there are more than `length`. Count from 0, in order, and end on the newest, `seen - 1`.
        """
        return range(seen - length, seen)

    def alter_context(self, context: Tensor, noise: Noise) -> Tensor:
        """Replace the context (B,n,C,h,w), oldest first, once for each frame that is learned or drawn.

        The change is not stored, so the next frame's context is again made of the frames as they were.
        """
        return context

    def denoise(
        self, denoiser: Denoiser, noisy: Tensor, context: Tensor, context_level: float, level: float, noise: Noise
    ) -> Tensor:
        """Replace each estimate (B,C,h,w) that the sampler of a rollout asks for. `level` is the σ of `noisy`.

        `context_level` is the σ that the network is told its context has. Telling it adds no noise.
        """
        return denoiser(noisy, context, context_level)

    def revise(self, frame: Tensor, resample: Callable[[Tensor, float], Tensor], noise: Noise) -> Tensor:
        """Replace a sampled frame. `resample(x, σ)` runs the sampler from x at level σ, conditions alike."""
        return frame

    def follow(self, past: Past, noise: Noise | None = None) -> Follower:
        """Begin to guide the frames after `past`. Only training gives `noise`."""
        raise NotImplementedError
