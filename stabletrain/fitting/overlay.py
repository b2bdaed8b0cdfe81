"""What is fixed to the screen in a store's episodes."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from stabletrain.data.store import EpisodeStore
from stabletrain.geometry.overlay import MOST_FRAMES, find_overlay

MOST_EPISODES = 16


def sampled_frames(store: EpisodeStore, episodes: Sequence[int]) -> Tensor:
    """Frames spread evenly over the first of `episodes`."""
    ends = store.lengths[list(episodes[:MOST_EPISODES])].cumsum()
    places = np.unique(np.linspace(0, ends[-1] - 1, MOST_FRAMES).round().astype(int))
    which = np.searchsorted(ends, places, side="right")
    frames = [store.frames(episodes[i])[place - ends[i]] for i, place in zip(which, places, strict=True)]
    return torch.from_numpy(np.stack(frames))


def overlay_of(store: EpisodeStore, episodes: Sequence[int]) -> Tensor | None:
    return find_overlay(sampled_frames(store, episodes))
