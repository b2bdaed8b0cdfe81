"""The one scoring loop: its sharing among ranks, batches, progress, stopping and failures."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from itertools import groupby
from typing import Generic, TypeVar

import torch
from torch import Tensor

from stabletrain.utils.errors import Problems
from stabletrain.utils.ranks import Ranks
from stabletrain.utils.terminal import progress_bar

Clip = TypeVar("Clip")
Outcome = TypeVar("Outcome")


class Stopped(Exception):
    """Raised on every rank, once `Job.stop` has come true on any."""


@dataclass(frozen=True)
class Job:
    """Where a scoring runs, and whether it should end early."""

    device: torch.device
    ranks: Ranks = field(default_factory=Ranks)
    stop: Callable[[], bool] = lambda: False


class Source(ABC, Generic[Clip]):
    """Draws the video of each clip."""

    name: str
    """For the progress bar, as in *Scoring test loops*."""
    batch_size: int

    @abstractmethod
    def draw(self, clips: Sequence[Clip]) -> Sequence[Tensor]:
        """Each is (T,3,H,W) uint8."""

    def active(self) -> AbstractContextManager[None]:
        """Around all the calls of `draw` in one run."""
        return nullcontext()


@dataclass
class OneByOne(Source[Clip]):
    """Videos that a function gives, such as those read from files or made of real frames."""

    name: str
    video: Callable[[Clip], Tensor]
    batch_size: int = 1

    def draw(self, clips: Sequence[Clip]) -> list[Tensor]:
        return [self.video(clip) for clip in clips]


class Protocol(ABC, Generic[Clip, Outcome]):
    """A fixed list of clips, and what is measured on their videos."""

    unit: str
    """What it calls its clips."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def measure(self, indices: Sequence[int], source: Source[Clip], device: torch.device) -> list[Outcome]:
        """Have `source` draw the clips at these `indices`, and measure each. Outcomes are sent between ranks."""

    def kind(self, index: int) -> tuple[int, ...]:
        """Only clips of one kind share a batch."""
        return ()

    def thin(self, outcomes: dict[int, Outcome]) -> None:
        """Drop from the outcomes so far whatever is too large to keep for all."""
        return


def _batches(protocol: Protocol, indices: range, size: int) -> Iterator[list[int]]:
    for _, alike in groupby(sorted(indices, key=protocol.kind), key=protocol.kind):
        group = list(alike)
        yield from (group[first : first + size] for first in range(0, len(group), size))


@torch.no_grad()
def run(protocol: Protocol[Clip, Outcome], source: Source[Clip], job: Job) -> list[Outcome]:
    """The outcome of each clip, in order. Every rank must call this, and each gets them all.

    A `UserError` on one rank is raised on all, so that none is left waiting.
    """
    own: dict[int, Outcome] = {}
    share, problems, stopped = range(job.ranks.rank, len(protocol), job.ranks.size), Problems(), False
    with problems.noted(), source.active(), progress_bar(transient=True) as bar:
        task = bar.add_task(f"Scoring {source.name} {protocol.unit}", total=len(share))
        for batch in _batches(protocol, share, source.batch_size):
            own.update(zip(batch, protocol.measure(batch, source, job.device), strict=True))
            protocol.thin(own)
            bar.advance(task, len(batch))
            if stopped := job.stop():
                break
    shares, failures, stops = zip(*job.ranks.gather(({} if stopped else own, problems.found, stopped)), strict=True)
    problems.found = [failure for found in failures for failure in found]
    problems.check()
    if any(stops):
        raise Stopped
    outcomes = {index: outcome for one in shares for index, outcome in one.items()}
    protocol.thin(outcomes)
    return [outcomes[index] for index in range(len(protocol))]
