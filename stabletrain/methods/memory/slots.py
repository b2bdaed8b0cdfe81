"""A fixed number of places for earlier frames, in each row of a batch."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor


def view_distances(places: Tensor, ahead: Tensor) -> Tensor:
    """(B,S,S): how unlike the views from `places` are, whose directions `ahead` are scaled by the focal length."""
    marks = torch.cat([places, ahead], dim=2)
    return torch.cdist(marks, marks, compute_mode="donot_use_mm_for_euclid_dist")


class Slots(ABC):
    def __init__(self, rows: int, size: int, device: torch.device) -> None:
        self.size, self.count, self.rows = size, 0, torch.arange(rows, device=device)
        self.present = torch.zeros(rows, size, dtype=torch.bool, device=device)
        self.generated = torch.zeros_like(self.present)
        self.times = torch.zeros(rows, size, device=device)

    @abstractmethod
    def _worth(self, now: Tensor) -> Tensor:
        """(B,S), above 0: what each slot's frame is worth to a camera at the place `now` (B,3)."""

    def _write(self, places: Tensor, present: Tensor, generated: Tensor, *more: tuple[Tensor, Tensor]) -> Tensor:
        """Take in T frames for each row, oldest first, and give their slots (B,T).

        `more` pairs a store (B,S,…) with its new values (B,T,…). Once all slots are taken, the least worth goes.
        """
        rows, count = present.shape
        times = torch.arange(self.count, self.count + count, device=present.device).expand(rows, -1)
        pairs, replaced = [*more, (self.present, present), (self.generated, generated), (self.times, times)], []
        if free := max(0, min(count, self.size - self.count)):
            for store, new in pairs:
                store[:, self.count : self.count + free] = new[:, :free]
        for t in range(free, count):
            replaced.append(torch.where(self.present, self._worth(places[:, t]), -1).argmin(dim=1, keepdim=True))
            for store, new in pairs:
                store[self.rows[:, None], replaced[-1]] = new[:, t, None].to(store.dtype)
        self.count += count
        return torch.cat([times[:, :free], *replaced], dim=1) if replaced else times
