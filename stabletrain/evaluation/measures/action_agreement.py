"""Whether recorded actions agree with the motion in their frames: in time, and in direction."""

import fnmatch
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stabletrain.config.actions import ActionSpace
from stabletrain.evaluation.measures.checks import MOVING, TRACKED

SHIFTS = (0, -1, 1, -2, 2)
FEWEST_STEPS = 12
EXPLAINED, BETTER = 0.15, 1.5  # a shift must explain this share of the changes in motion, and so many times more
# For the picture's motion right, down and outwards: what causes it, and the usual names of such actions.
_CAUSES = [
    ("right", "left", r"a|mouse_x_-\d+|((turn|move|strafe|look|step)[_ ]?)?left"),
    ("down", "up", r"mouse_y_-\d+|look[_ ]?up"),
    ("outwards", "forward", r"w|(move[_ ]?)?forward"),
]


@dataclass
class Stretch:
    actions: np.ndarray
    """(S,A)."""
    motion: np.ndarray
    """(S,5), from `step_motion`."""


def paired(stretches: Sequence[Stretch], shift: int, changes: bool) -> tuple[np.ndarray, np.ndarray]:
    """Action t + `shift` beside the motion of step t, or how both differ from the step before."""
    pairs = []
    for stretch in stretches:
        motion = np.where(stretch.motion[:, 3:4] >= TRACKED, stretch.motion[:, :3], np.nan)
        steps = np.arange(max(SHIFTS), len(motion) - max(SHIFTS))
        both = np.concatenate([stretch.actions[steps + shift], motion[steps]], axis=1)
        pairs.append(np.diff(both, axis=0) if changes else both)
    rows = np.concatenate(pairs)
    rows = rows[np.isfinite(rows).all(axis=1)]
    return rows[:, :-3], rows[:, -3:]


def explained(stretches: Sequence[Stretch], shift: int) -> float | None:
    """Adjusted R². It goes by changes, since an action that is held fits equally well under any shift."""
    x, y = paired(stretches, shift, changes=True)
    if (x != 0).any(axis=1).sum() < FEWEST_STEPS or np.abs(y).max() < MOVING:
        return None
    fit, _, rank, _ = np.linalg.lstsq(x, y, rcond=None)
    return float(1 - np.square(y - x @ fit).sum() / np.square(y).sum() * len(x) / max(1, len(x) - rank))


def best_shift(fits: dict[int, float | None]) -> int:
    known = {shift: fit for shift, fit in fits.items() if fit is not None}
    best = max(known, key=known.__getitem__, default=0)
    return best if best and known[best] > max(EXPLAINED, BETTER * known.get(0, 0)) else 0


def typical_motion(stretches: Sequence[Stretch], shift: int) -> list[np.ndarray | None]:
    """For each entry of the action vector, the median motion where it is set; for an axis, where it is positive."""
    x, y = paired(stretches, shift, changes=False)
    return [np.median(y[c != 0] * np.sign(c[c != 0, None]), axis=0) if (c != 0).sum() >= 5 else None for c in x.T]


def _families(space: ActionSpace, axis: int) -> dict[str, list[str]]:
    """The actions that should move the picture one way, by the `data.mirror` entry that would swap them."""
    declared = [name.removeprefix("-") for name in space.leftwards] if axis == 0 else []
    families: dict[str, list[str]] = {}
    for name, inverse in zip(space.names, space.inverse_index, strict=True):
        if inverse >= 0 and (name in declared if declared else re.fullmatch(_CAUSES[axis][2], name.lower())):
            pattern = f"{name.rpartition('_')[0]}_*"
            whole = any(name in group and group == fnmatch.filter(space.names, pattern) for group in space.exclusive)
            families.setdefault(pattern if whole else name, []).append(name)
    return families


def mirrored(stretches: Sequence[Stretch], shift: int, space: ActionSpace) -> tuple[dict[str, str], list[str]]:
    """The families that move the picture the wrong way, each with a sentence; and those that move it the right way."""
    x, y = paired(stretches, shift, changes=False)
    wrong, right = {}, []
    for axis, (way, cause, _) in enumerate(_CAUSES):
        families, both = _families(space, axis), x - space.invert(x)
        signs = {
            family: np.sign(
                sum(both[:, space.names.index(n)] * (-1 if f"-{n}" in space.leftwards else 1) for n in names)
            )
            for family, names in families.items()
        }
        for family, sign in signs.items():
            alone = (sign != 0) & (sum(np.abs(other) for other in signs.values()) == 1)
            along = (sign * y[:, axis])[alone & (np.abs(y[:, axis]) >= MOVING / 2)]
            if len(along) >= FEWEST_STEPS and (along < 0).mean() > 0.75:
                wrong[family] = (
                    f"going {cause} should move the picture {way}, but under {family} it moves the other way in "
                    f"{(along < 0).mean():.0%} of {len(along)} steps"
                )
            elif len(along) >= FEWEST_STEPS and (along > 0).mean() > 0.75:
                right.append(family)
    return wrong, right
