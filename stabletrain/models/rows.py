"""A batch of rollouts in which rows begin anew on their own, and the others go on exactly as they would have.

A `World` and its followers count frames for all their rows at once. So the rows that begin together stay together,
as a *cohort*, and a row that leaves one is still computed there, unseen, until the cohort's last row has left.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from stabletrain.models.base import World, WorldModel
from stabletrain.models.extension import Follower, Guidance
from stabletrain.models.frame_by_frame import FrameWorld
from stabletrain.utils.devices import send
from stabletrain.utils.randomness import Noise

Member = TypeVar("Member")


class _Cohorts(Generic[Member]):
    def __init__(self, count: int, device: torch.device) -> None:
        self.count, self.device = count, device
        self.members: list[tuple[Member, Tensor]] = []
        """Each with the rows that it began with, oldest first."""
        self._live: list[set[int]] = []

    def add(self, member: Member, rows: Sequence[int]) -> None:
        self.members.append((member, send(torch.tensor(rows), self.device)))
        live = [*(own.difference(rows) for own in self._live), set(rows)]
        self.members = [pair for pair, own in zip(self.members, live, strict=True) if own]
        self._live = list(filter(None, live))

    def joined(self, parts: Sequence[Tensor]) -> Tensor:
        """From a part for each member. Each row comes from the newest that has it."""
        layout = torch.channels_last if parts[0].ndim == 4 and parts[0].stride(1) == 1 else torch.contiguous_format
        shape = (self.count, *parts[0].shape[1:])
        whole = torch.empty(shape, dtype=parts[0].dtype, device=self.device, memory_format=layout)
        for (_, rows), part in zip(self.members, parts, strict=True):
            whole[rows] = part
        return whole

    def gathered(self, work: Callable[..., Tensor], *batches: Tensor) -> Tensor:
        return self.joined([work(member, *(batch[rows] for batch in batches)) for member, rows in self.members])


class Rows(World):
    """Begin every row before the first step."""

    @abstractmethod
    def begin(self, rows: Sequence[int], world: World) -> None:
        """Go on in these rows with those of `world`, which is fresh from `model.start`."""


class _SeparateWorlds(Rows):
    """For any backbone. Its network is called once for each cohort."""

    def __init__(self, model: WorldModel, count: int) -> None:
        self.model, self.worlds = model, _Cohorts[World](count, model.device)

    def begin(self, rows: Sequence[int], world: World) -> None:
        self.worlds.add(world, rows)

    def step(self, action: Any) -> Tensor:
        actions = self.model.step_actions(action, self.worlds.count)
        return self.worlds.gathered(lambda world, own: world.step(own), actions)


class _Followers(_Cohorts[Follower], Follower):
    def guide(self, action: Tensor) -> Guidance:
        guides = {id(follower): follower.guide(action[rows]) for follower, rows in self.members}

        def amend(estimate: Tensor, features: Tensor) -> Tensor:
            return self.gathered(lambda follower, *own: guides[id(follower)].amend(*own), estimate, features)

        return Guidance(self.joined([guide.inputs for guide in guides.values()]), amend)

    def see(self, frame: Tensor, generated: bool) -> None:
        for follower, rows in self.members:
            follower.see(frame[rows], generated)


class _OneWorld(FrameWorld, Rows):
    """A sliding context can be replaced row by row, so the network draws all rows at once. Only memory has cohorts."""

    def __init__(self, like: FrameWorld, count: int) -> None:
        self.model, device = like.model, like.model.device
        self.frames = [frame.new_zeros(count, *frame.shape[1:]) for frame in like.frames]
        self.actions = [action.new_zeros(count, *action.shape[1:]) for action in like.actions]
        self.noise = Noise([()] * count, device)
        self.followers = self._cohorts = [_Followers(count, device) for _ in like.followers]

    def begin(self, rows: Sequence[int], world: World) -> None:
        assert isinstance(world, FrameWorld)
        index = send(torch.tensor(rows), self.model.device)
        self.frames, self.actions = (
            [old.index_copy(0, index, new) for old, new in zip(*pair, strict=True)]
            for pair in ((self.frames, world.frames), (self.actions, world.actions))
        )
        self.noise.put(rows, world.noise)
        for cohorts, follower in zip(self._cohorts, world.followers, strict=True):
            cohorts.add(follower, rows)


def rows_like(model: WorldModel, world: World, count: int) -> Rows:
    """So many rows for worlds of this kind."""
    return _OneWorld(world, count) if type(world) is FrameWorld and not model.chooser else _SeparateWorlds(model, count)
