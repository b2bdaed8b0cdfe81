"""The scoring loop, with a protocol of its own and threads as ranks."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from stabletrain import UserError
from stabletrain.evaluation.run import Job, OneByOne, Protocol, Stopped, run
from stabletrain.utils.ranks import Ranks


class Squares(Protocol):
    unit = "numbers"

    def __init__(self, count):
        self.count, self.batches = count, []

    def __len__(self):
        return self.count

    def kind(self, index):
        return (index % 3,)

    def measure(self, indices, source, device):
        self.batches.append(indices)
        return [int(video) ** 2 for video in source.draw(indices)]


def on_ranks(size, protocol, video=torch.tensor, stop=lambda rank: False):
    """Each rank's future."""
    values, barrier = [None] * size, threading.Barrier(size, timeout=60)

    def work(rank):
        def gather(value):
            values[rank] = value
            barrier.wait()
            return values

        job = Job(torch.device("cpu"), Ranks(rank, size, gather), lambda: stop(rank))
        return run(protocol, OneByOne("test", video, 2), job)

    with ThreadPoolExecutor(size) as pool:
        return [pool.submit(work, rank) for rank in range(size)]


@pytest.mark.parametrize(("count", "size"), [(11, 1), (11, 2), (2, 4)])
def test_each_clip_is_measured_once_beside_its_own_kind_and_every_rank_gets_all(count, size):
    futures = on_ranks(size, protocol := Squares(count))
    assert [future.result() for future in futures] == [[n * n for n in range(count)]] * size
    assert sorted(n for batch in protocol.batches for n in batch) == list(range(count))
    assert all(len(batch) <= 2 for batch in protocol.batches)
    assert all(len({n % 3 for n in batch}) == 1 for batch in protocol.batches)


def test_one_ranks_failure_is_raised_on_all():
    def video(number):
        if number == 3:
            raise UserError("Clip 3 is bad.")
        return torch.tensor(number)

    assert [str(future.exception()) for future in on_ranks(2, Squares(6), video)] == ["Clip 3 is bad."] * 2


def test_one_ranks_stop_ends_all():
    futures = on_ranks(2, Squares(6), stop=lambda rank: rank == 1)
    assert [type(future.exception()) for future in futures] == [Stopped] * 2
