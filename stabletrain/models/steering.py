"""The one loop by which methods steer any backbone, in training and in rollouts: guide, sample, revise, remember."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce

from torch import Tensor

from stabletrain.models.extension import Denoiser, Extension, Follower, Guidance
from stabletrain.utils.randomness import Noise

Guides = Sequence[Sequence[Guidance]]
"""For each frame, the guidance of each follower."""
Resample = Callable[[Tensor, float], Tensor]
"""From noised frames and their σ, frames sampled again under the same conditions."""
Sample = Callable[[Guides], tuple[Tensor, Resample | None]]
"""Draws frames (B,k,3,H,W), and says how they could be sampled again, stacked as (B,3k,H,W), if they can."""
Steer = Callable[[Denoiser, Tensor, Tensor, float, float], Tensor]
"""A sampler calls it in place of a `Denoiser`: with that, its three arguments, and the level of the noisy frame."""


def steer(hooks: Iterable[Extension], noise: Noise) -> Steer | None:
    """Through the `denoise` of each method that has one. A later method's wraps an earlier one's."""
    steering = [hook for hook in hooks if hook.has("denoise")]

    def steered(denoiser: Denoiser, noisy: Tensor, context: Tensor, context_level: float, level: float) -> Tensor:
        def around(inner: Denoiser, hook: Extension) -> Denoiser:
            return lambda x, frames, told: hook.denoise(inner, x, frames, told, level, noise)

        return reduce(around, steering, denoiser)(noisy, context, context_level)

    return steered if steering else None


def altered(hooks: Iterable[Extension], context: Tensor, noise: Noise) -> Tensor:
    """Through the `alter_context` of each method that has one."""
    for hook in (hook for hook in hooks if hook.has("alter_context")):
        context = hook.alter_context(context, noise.branch("context"))
    return context


def guide(followers: Sequence[Follower], actions: Tensor) -> Guides:
    """For the frames that `actions` (B,k,A) lead to."""
    return [[follower.guide(action) for follower in followers] for action in actions.unbind(1)]


def draw(
    followers: Sequence[Follower], hooks: Iterable[Extension], actions: Tensor, sample: Sample, noise: Noise
) -> Tensor:
    """The frames (B,k,3,H,W) that `actions` lead to: guided, sampled, and revised with draws from `noise`.

    Call `remember` once they are final. A backbone that draws ahead may first draw them again, for other actions.
    """
    frames, resample = sample(guide(followers, actions))
    if resample is None:
        return frames
    stacked = frames.flatten(1, 2)
    for extension in hooks:
        stacked = extension.revise(stacked, resample, noise)
    return stacked.unflatten(1, (-1, 3))


def remember(followers: Sequence[Follower], frames: Tensor, generated: bool) -> None:
    """Show the followers `frames` (B,k,3,H,W), as they will be context from now on."""
    for frame in frames.unbind(1):
        for follower in followers:
            follower.see(frame, generated)
