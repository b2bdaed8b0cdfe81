"""Means with 95% intervals: by the jackknife over recordings, and widened for the spread between training seeds."""

from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np
from scipy import special


class Score(TypedDict, total=False):
    """A mean with its interval. The points of a curve have only those two, and other scores `n` and `undefined` too."""

    mean: float | None
    ci95: list[float] | None
    n: int
    undefined: int
    """How many of the `n` values do not exist."""
    flag: str
    """Why this score, unlike the others of its result, is in doubt."""
    discrepancy: "Score"
    dynamics: "Score"
    overlap: "Score"
    curve: list["Score"]
    """The value at each step."""
    share: float | None
    """Of the pixels, for a score of one region."""
    clips: int
    """How many it is the mean of, for a score of one kind of clip."""
    direction_only: bool
    real_against_real: float
    """What a distance between distributions gives for two sets of real clips."""
    frames: int
    real_clip_stride: int
    """The length of FVD's clips, and how far apart the real ones begin."""


def jackknife(mean: float, without: np.ndarray, sizes: np.ndarray) -> list[float]:
    """A 95% interval around `mean`, from its value `without` each of two or more groups, which have these `sizes`.

    It is Student's, with the jackknife's standard error. Unequal groups count as fewer (Kish, 1965). Student's interval
    is too short on the side of a long tail, so that side gets twice the skewness term of its Edgeworth expansion
    (Hall, 1992), since few groups understate the skewness.
    """
    pulls, count = mean - without, len(without)
    if not (squares := np.square(pulls).sum()):
        return [mean, mean]
    t = special.stdtrit(max(1, sizes.sum() ** 2 / np.square(sizes).sum() - 1), 0.975)
    lean = np.power(pulls / np.sqrt(squares), 3).sum() * (2 * min(t, 3) ** 2 + 1) / 3
    error = np.sqrt(squares * (count - 1) / count)
    return [float(mean - error * (t + max(0, -lean))), float(mean + error * (t + max(0, lean)))]


def estimate(values: Sequence[float | None], groups: Sequence[Any]) -> Score:
    """`mean`, `ci95`, `n` and `undefined`. None and NaN are undefined: counted, and left out of the mean.

    `groups` names each value's recording. Values of one recording are alike, so one recording gives no interval.
    """
    numbers = np.array(values, dtype=np.float64)
    defined = np.isfinite(numbers)
    result: Score = {"mean": None, "ci95": None, "n": len(numbers), "undefined": int((~defined).sum())}
    if not defined.any():
        return result
    result["mean"] = mean = float(numbers[defined].mean())
    _, member = np.unique(np.array(groups)[defined], return_inverse=True)
    sums, sizes = np.bincount(member, numbers[defined]), np.bincount(member)
    if len(sums) > 1:
        result["ci95"] = jackknife(mean, (sums.sum() - sums) / (sizes.sum() - sizes), sizes)
    return result


def floored(score: Score, name: str = "") -> Score:
    """With an interval that stops at 0, which no score but SSIM, KID and a gain can go below."""
    if (
        name.partition("_")[0] not in ("ssim", "kid", "gain")
        and score["ci95"]
        and (score["mean"] or 0) >= 0 > score["ci95"][0]
    ):
        score["ci95"] = [0.0, score["ci95"][1]]
    return score


def seed_margin(means: Sequence[float]) -> float:
    """Half the width of Student's 95% interval for the mean over seeds. One seed shows no spread, and gives 0."""
    count = len(means)
    return float(special.stdtrit(count - 1, 0.975) * np.sqrt(np.var(means, ddof=1) / count)) if count > 1 else 0.0


def over_seeds(mean: float, over_loops: Sequence[Score], margins: Sequence[float]) -> list[float] | None:
    """A 95% interval around `mean` that covers loops and seeds, or None if the loops give none.

    The loops' margin is the root mean square of those of `over_loops`, on each side, and `margins` are the seeds'.
    They add in quadrature, each with its own quantile (Banerjee, 1961), which holds for as few as two seeds. What
    varies with both loop and seed is counted in both margins, so the interval errs on the wide side.
    """
    if any(score["mean"] is None or not score["ci95"] for score in over_loops):
        return None
    sides = np.array([score["ci95"] for score in over_loops]) - np.array([[score["mean"]] for score in over_loops])
    below, above = np.sqrt(np.square(sides).mean(axis=0) + np.square(margins).sum())
    return [mean - float(below), mean + float(above)]


def defined_mean(values: np.ndarray, axis: int) -> np.ndarray:
    """The mean of the finite values along `axis`, and NaN where there are none."""
    return np.ma.masked_invalid(values).mean(axis=axis).filled(np.nan)
