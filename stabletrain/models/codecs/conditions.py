"""What a latent backbone is given to draw from, and how it applies the methods' guidance."""

from dataclasses import dataclass

import torch
from torch import Tensor

from stabletrain.models.extension import Denoiser
from stabletrain.models.steering import Guides, Steer


@dataclass
class Conditions:
    """All that k new latent frames are drawn from. With the n of the context, they stand for L frames."""

    context: Tensor
    """(B, n, C, h, w) latents, oldest first."""
    own: Tensor
    """(B, n) bool, in training: the model drew this latent frame itself, so it is no truth to learn."""
    actions: Tensor
    """(B, L-1, A). Action t leads from frame t to frame t+1, so each latent frame but the first has `stride`."""
    inverse: Tensor
    """(B, L-1) bool, in training: the step undoes its action, rather than takes it."""
    embedded: Tensor
    """(B, L-1, D): `embed(actions)`, except that inverse prediction has replaced the `inverse` steps."""
    guides: Guides
    """For each new latent frame, the guidance of each follower. Without memory, each is empty."""
    before: Tensor | None = None
    """(B, 1, A): the action that led to the first context frame. It is None or zeros where that begins the clip."""
    steer: Steer | None = None
    """Set in a rollout, for a `Steerable` backbone, if a method has a `denoise`."""

    def steered(self, estimate: Denoiser, z: Tensor, signal: float, level: float) -> Tensor:
        """The methods' estimate for `z` (B,C,h,w), which is `signal` times a frame at the noise `level`.

        `estimate` is the backbone's own, from such a `z`, a context and its level.
        """
        assert self.steer
        return self.steer(
            lambda noisy, *context: estimate(signal * noisy, *context), z / signal, self.context, 0, level
        )

    def guided_inputs(self) -> Tensor | None:
        """What to add to the first layer's tokens of the new frames: (B, k, F, h/patch, w/patch), or None."""
        if not any(self.guides):
            return None
        return torch.stack([torch.stack([one.inputs for one in own]).sum(dim=0) for own in self.guides], dim=1)

    def amended(self, estimates: Tensor, features: Tensor) -> Tensor:
        """Better `estimates` (B,k,C,h,w) of the new frames' clean latents.

        `features` (B, k, F, h/patch, w/patch) are their tokens before the last layer, normalised.
        """
        frames = list(estimates.unbind(1))
        for t, own in enumerate(self.guides):
            for guidance in own:
                frames[t] = guidance.amend(frames[t], features[:, t])
        return torch.stack(frames, dim=1)
