"""From the rows of a table to the steps of an episode, where a step is not just one row."""

import numpy as np

from stabletrain.config.actions import ActionSpace
from stabletrain.data.importing.timeline import Timeline

MOMENT = 1e-6  # how long a row lasts that shares its time with the next
MIXED = "Some steps span actions that exclude each other. Each takes the one that was held longest, idle aside."


class Resampler:
    """Axes and amounts add up over a step. A button is held if it is held at any time in it."""

    def __init__(self, space: ActionSpace, timeline: Timeline, vectors: np.ndarray) -> None:
        self.timeline, self.vectors = timeline, vectors
        self.starts, self.ends = timeline.starts, np.maximum(timeline.ends, timeline.starts + MOMENT)
        self.continuous = np.array([name in space.units for name in space.names])
        self.idle = np.array([name in space.idle for name in space.names])
        groups = [space.names] if space.kind == "discrete" else space.exclusive
        self.groups = [np.array([space.names.index(name) for name in group]) for group in groups]

    def _merged(self, rows: slice, start: float, stop: float) -> np.ndarray:
        starts, ends, vectors = self.starts[rows], self.ends[rows], self.vectors[rows]
        overlaps = np.minimum(ends, stop) - np.maximum(starts, start)
        shares = starts >= start if self.timeline.of_events else overlaps / (ends - starts)
        held = overlaps @ vectors
        merged = np.where(self.continuous, shares @ vectors.astype(float), held > 0)
        for group in self.groups:
            if merged[group].sum() > 1:
                active = held[group] * ~self.idle[group]
                merged[group] = np.arange(len(group)) == active.argmax()
                if np.count_nonzero(active) > 1 and MIXED not in self.timeline.notes:
                    self.timeline.notes.append(MIXED)
        return merged

    def actions(self, times: np.ndarray) -> np.ndarray:
        """(T-1, A): those of the steps between `times`."""
        firsts = np.searchsorted(self.ends, times[:-1], "right").clip(max=len(self.ends) - 1)
        stops = np.searchsorted(self.starts, times[1:])
        actions = self.vectors[firsts]
        is_a_row = (stops - firsts == 1) & (self.starts[firsts] == times[:-1]) & (self.ends[firsts] == times[1:])
        for step in np.flatnonzero(~is_a_row):
            actions[step] = self._merged(slice(firsts[step], stops[step]), times[step], times[step + 1])
        return actions
