"""Running a model's upsampler behind a rollout, with any memory that it has at full size."""

from typing import Any

from torch import Tensor

from stabletrain.models.base import Array, World, WorldModel
from stabletrain.models.batches import Seed
from stabletrain.models.nan_check import checking_once
from stabletrain.utils.pixels import to_float


def full_frames_wanted(model: WorldModel, count: int) -> int:
    """How many of `count` real frames its upsampler needs at full size: all if it remembers, and else the last."""
    return count if any(hook.for_upsampler for hook in model.hooks()) else 1


class Enlarger:
    """Call it with every frame that `world` draws, once and in order. It must be made before the world's first step."""

    def __init__(self, model: WorldModel, world: World, real: Tensor) -> None:
        """`real` (B,·,3,H,W) uint8 are the `full_frames_wanted` of those that the world began from."""
        self.model: Any = model
        self.previous, frames = real[:, -1], to_float(real.to(model.device))
        guides = [guide for follower in world.followers if (guide := follower.enlarging(frames))]
        self._guides = {"guides": guides} if guides else {}

    def __call__(self, frames: Tensor, seed: Seed = 0) -> Tensor:
        """The next `frames` (B,k,3,h,w), at full size. Both are uint8."""
        enlarged = self.model.upsample(frames, self.previous, seed, **self._guides)
        self.previous = enlarged[:, -1]
        return enlarged


def enlarged_rollout(
    model: WorldModel, frames: Array, full: Tensor, actions: Array, seed: Seed = 0, poses: Array | None = None
) -> Tensor:
    """`model.rollout`, through the upsampler. `full` is as for `Enlarger`."""
    if not any(hook.for_upsampler for hook in model.hooks()):
        return model.upsample(model.rollout(frames, actions, seed, poses), full[:, -1], seed)
    vectors, past = model.encode_actions(actions, leading=2), frames.shape[1] - 1
    world = model.start(frames, vectors[:, :past], seed, poses)
    enlarger = Enlarger(model, world, full)
    with checking_once():
        drawn = world.run(vectors[:, past:])
    return enlarger(drawn, seed).to(full.device)
