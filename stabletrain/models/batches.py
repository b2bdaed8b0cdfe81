"""What a backbone is given in training, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from stabletrain.models.extension import Past

Seed = int | Sequence[int]


@dataclass(frozen=True)
class Windows:
    """A training batch: B clips of L frames, of which the first `known` are context, and the other k the targets."""

    frames: Tensor
    """(B, L, 3, H, W) in [-1, 1]. H and W are 0 where there are `codes`, and nothing needs the pixels."""
    actions: Tensor
    """(B, L-1, A). Action t leads from frame t to frame t+1."""
    inverse: Tensor
    """(B, L-1) bool: the step undoes its action, rather than takes it."""
    sampled: Tensor | None = None
    """(B,) bool: start from what the sampler starts from, in place of the noised target."""
    past: Past | None = None
    """For a method that looks further back than the context."""
    adrift: Tensor | None = None
    """(B,) bool: the context has left the recording, so that the targets are no longer what should follow it.

    Such a row is also `sampled`. Its errors are ignored, and its estimates must not be made from its targets."""
    sampler_step: float | None = None
    """If set, `sampled` rows run the whole sampler, and are estimated at the step this far along it, in [0, 1)."""
    codes: Tensor | None = None
    """(B, L, ·, h, w): the frames as a latent backbone's codec encodes them, if that is already known."""
    own: Tensor | None = None
    """(B, context_length) bool: the context frames that the model drew itself."""
    before: Tensor | None = None
    """(B, 1, A): the action that led to the first frame, or zeros where none is known."""
    channels: int = 3
    """C: those of a frame or, with `codes`, of a latent, with which a code begins."""
    known: int = 0
    """It is above `context_length` only where a method chooses the context. 0 stands for `context_length`."""
    seen: Sequence[int] | None = None
    """Where a method chooses the context: for each row, how many of the newest known frames it chooses from."""
    release: Callable[[Tensor], None] | None = None
    """If set, a `FrameModel` gives it the errors (B,) of each target but the last, and then drops their graph."""

    def _split(self) -> tuple[Tensor, int]:
        states = self.frames if self.codes is None else self.codes
        return states, 1 + (self.known - 1) * (states.shape[1] - 1) // self.actions.shape[1]

    @property
    def context(self) -> Tensor:
        """(B,n,C,h,w): the known frames as the backbone takes them, which is as pixels or as latents."""
        states, count = self._split()
        return states[:, :count, : self.channels]

    @property
    def targets(self) -> Tensor:
        """The frames to be predicted, in the same form."""
        states, count = self._split()
        return states[:, count:, : self.channels]

    def with_context(self, context: Tensor) -> "Windows":
        """The same batch with another `context`."""
        states, count = self._split()
        states = states.clone()
        states[:, :count, : self.channels] = context
        return replace(self, frames=states) if self.codes is None else replace(self, codes=states)


@dataclass
class Prediction:
    """What a backbone makes of the k targets of each window."""

    errors: Tensor
    """(B, ·): the backbone's own loss is their mean."""
    estimates: Tensor
    """(B, k, 3, H, W): the denoised targets, with gradients."""
    frames: Tensor
    """The same as the sampler would emit them, without gradients. Under `unroll`, what later targets saw instead."""
    levels: Tensor | None = None
    """(B, k): each target's noise, as a ratio σ to its signal. None if the backbone does not tell it."""

    @property
    def denoised(self) -> Tensor:
        """The estimates in the form of `Windows.targets`. For a latent backbone, this needs no decoding."""
        return self.estimates

    @property
    def codes(self) -> Tensor:
        """`frames` as the backbone will take them in a later context."""
        return self.frames
