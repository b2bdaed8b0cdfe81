"""KID (Bińkowski et al., 2018): how far apart two distributions of features are. It is 0 for the same one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stabletrain.metrics.intervals import Score, jackknife


def cubic_kernel(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return (x.astype(np.float64) @ y.astype(np.float64).T / x.shape[1] + 1) ** 3


def _between_clips(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """(n,n): the mean kernel between the frames of each two clips."""
    kernel = cubic_kernel(x.reshape(-1, x.shape[2]), y.reshape(-1, y.shape[2]))
    return kernel.reshape(*x.shape[:2], *y.shape[:2]).mean(axis=(1, 3))


def kid(x: np.ndarray, y: np.ndarray, groups: Sequence[Any] | None = None) -> Score:
    """`mean` and `ci95` for the features (n, frames, D) of n ≥ 3 clips on each side. `groups` names their recordings.

    Clips of one recording are alike, and so are clip i of `x` and clip i of `y` if they share their start. Such pairs
    are left out, which makes the estimate unbiased: it may fall below 0. An interval takes three recordings. With
    only one, the pairs are its different clips.
    """
    n, across = len(x), _between_clips(x, y)
    member = np.arange(n) if groups is None else np.unique(np.array(groups), return_inverse=True)[1]
    apart = member[:, None] != member if member.any() else ~np.eye(n, dtype=bool)
    terms = (_between_clips(x, x) + _between_clips(y, y) - across - across.T) * apart
    mean, interval = float(terms.sum() / apart.sum()), None
    if member.max() >= 2:
        sums, pairs = (np.bincount(member, rows.sum(axis=1)) for rows in (terms, apart))
        interval = jackknife(mean, (sums.sum() - 2 * sums) / (pairs.sum() - 2 * pairs), np.bincount(member))
    return {"mean": mean, "ci95": interval, "n": n, "undefined": 0}
