"""The endless sequence of training samples, and which rank takes which.

Sample i is place i mod B of step i // B, for a global batch of B. It depends on (seed, i) alone, so the
number of ranks, accumulation and resuming change nothing.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.utils.data import Dataset, DistributedSampler

from stabletrain.config.schedules import value_at
from stabletrain.config.training import TrainSettings
from stabletrain.data.windows import Clip, Clips
from stabletrain.methods.base import LongStreams
from stabletrain.utils.errors import UserError
from stabletrain.utils.randomness import generator

FullFrames = Callable[[int, int], np.ndarray]
"""From an episode and a position in it, the frame at the upsampler's size."""


def even_batch(share: int, most: int) -> int:
    """The largest batch of at `most` windows into which a rank's `share` divides."""
    return max(size for size in range(1, min(share, most) + 1) if share % size == 0)


@dataclass(frozen=True)
class BatchPlan:
    """How a global batch is spread over ranks and accumulation."""

    ranks: int
    device_batch: int
    accumulation: int

    @classmethod
    def of(cls, train: TrainSettings, ranks: int) -> "BatchPlan":
        share, left = divmod(train.batch_size, ranks)
        if left:
            raise UserError(
                f"train.batch_size={train.batch_size} is global, and does not divide among {ranks} devices. "
                f"Use a multiple of {ranks}, such as {(share + 1) * ranks}."
            )
        size = even_batch(share, train.speed.max_device_batch)
        return cls(ranks, size, share // size)

    @classmethod
    def accumulating(cls, train: TrainSettings, ranks: int, accumulation: int) -> "BatchPlan":
        """The plan under a Trainer that has been told how many batches to accumulate."""
        usual = cls.of(train, ranks)
        size, left = divmod(train.batch_size // ranks, accumulation)
        if left or size > train.speed.max_device_batch:
            raise UserError(
                f"train.batch_size={train.batch_size} on {ranks} device(s) does not make {accumulation} equal "
                f"batch(es) of at most train.max_device_batch={train.speed.max_device_batch}. Give the Trainer "
                f"accumulate_grad_batches={usual.accumulation}."
            )
        return cls(ranks, size, accumulation)

    def places(self, rank: int) -> range:
        share = self.device_batch * self.accumulation
        return range(rank * share, (rank + 1) * share)


class SampleIndices(DistributedSampler[int]):
    """One rank's samples, in one endless epoch. Its class tells Lightning not to split them among the ranks again."""

    def __init__(self, batch_size: int, places: range, first_step: int) -> None:
        self.batch_size, self.places, self.first_step = batch_size, places, first_step

    def __len__(self) -> int:
        raise TypeError("The samples are endless.")

    def __iter__(self) -> Iterator[int]:
        return (step * self.batch_size + p for step in itertools.count(self.first_step) for p in self.places)


class WindowSamples(Dataset[dict[str, Any]]):
    """Each sample is a clip of its own. With `full`, it also has its targets at full size, and frames before them."""

    def __init__(self, clips: Clips, train: TrainSettings, seed: int, full: FullFrames | None = None) -> None:
        self.clips, self.train, self.seed, self.full = clips, train, seed, full

    def _window(self, clip: Clip, start: int) -> dict[str, Any]:
        window = self.clips.window(clip, start, self.train.targets)
        if self.full:
            positions = self.clips.trail(clip)[: start + self.clips.past + self.train.targets]
            positions = positions[-(self.clips.full_past + self.train.targets) :]
            window["full"] = np.stack([self.full(clip.episode, int(position)) for position in positions.clip(0)])
        return window

    def __getitem__(self, index: int) -> dict[str, Any]:
        clip = self.clips.draw(generator(self.seed, "window", index), self.train.targets)
        return self._window(clip, 0) | {"index": index}


class StreamSamples(WindowSamples):
    """Each sample is the next `train.targets` frames of a longer clip, a stream. A place visits its streams in turn.

    `age` says how many frames of its stream the model has generated. Those frames are in `Streams`.
    """

    def __init__(
        self,
        clips: Clips,
        train: TrainSettings,
        seed: int,
        full: FullFrames | None = None,
        long: LongStreams | None = None,
    ) -> None:
        super().__init__(clips, train, seed, full)
        self.long = long
        self._last_born: dict[tuple[int, int], int] = {}  # only a shortcut: births follow from the seed

    def _length(self, born: int, place: int) -> int:
        """How many samples the stream lasts."""
        is_long = self.long and self.long.takes(place)
        if not is_long and self.train.contexts != "pool":  # beside the long streams, each window stands alone
            return 1
        frames = self.long.length if self.long and is_long else round(value_at(self.train.pool.max_length, born))
        limit = max(1, min(frames, self.clips.most_targets) // self.train.targets)
        return int(generator(self.seed, "stream length", born, place).integers(limit)) + 1

    def __getitem__(self, index: int) -> dict[str, Any]:
        step, place = divmod(index, self.train.batch_size)
        pool, streams, targets = self.train.pool, self.train.pool.streams, self.train.targets
        slot = step % streams
        born = self._last_born.get((place, slot), slot)
        born = slot if born > step else born
        while step >= born + (length := self._length(born, place)) * streams:
            born += length * streams
        self._last_born[place, slot] = born
        age = (step - born) // streams * targets
        clip = self.clips.draw(generator(self.seed, "stream", born, place), length * targets)
        sampled = generator(self.seed, "sampled", born, place).random() < value_at(pool.sampled, born)
        sample = self._window(clip, age) | {"index": index, "age": age, "sampled": sampled}
        if self.long:
            is_long = self.long.takes(place)
            sample |= {
                "sampled": is_long or (sampled and self.train.contexts == "pool"),
                "adrift": is_long and age >= self.long.anchored,
            }
        return sample
