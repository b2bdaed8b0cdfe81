"""The processes that share a piece of work, and how they wait for each other."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import distributed


@dataclass(frozen=True)
class Ranks:
    """`gather` gives each of the ranks every rank's value, in order."""

    rank: int = 0
    size: int = 1
    gather: Callable[[Any], list[Any]] = lambda value: [value]


def wait_for_all() -> None:
    """A barrier without a time limit. One rank's share of a scoring may outlast the limit of a collective by hours.

    A rank that dies is the launcher's affair, which then ends the others.
    """
    if not distributed.is_initialized():
        return
    store, size, pause = distributed.group.WORLD.get_group_store(), distributed.get_world_size(), 0.001  # type: ignore[union-attr]
    everyone = -(-store.add("stabletrain/arrivals", 1) // size) * size
    while store.add("stabletrain/arrivals", 0) < everyone:
        time.sleep(pause := min(1.0, 1.2 * pause))
