"""Bringing a data set's frames to a model's size, and its continuous actions to steps."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import torch

from stabletrain.config.actions import ActionSpace
from stabletrain.data.importing.recordings import LARGEST_KEPT
from stabletrain.utils.errors import UserError
from stabletrain.utils.pixels import UNFITTED, shrink, size_text
from stabletrain.utils.terminal import say

MEASURED = 64  # the first episodes, which give the steps: adding more later must not change them


@cache
def _target(own: tuple[int, ...], size: tuple[int, ...]) -> tuple[int, ...]:
    if size != UNFITTED:
        return size if own[0] >= size[0] and own[1] >= size[1] else own  # too small ones are refused later
    if (factor := -(-max(own) // LARGEST_KEPT)) == 1:
        return own
    small = tuple(round(side / factor) for side in own)  # one of MIND's clips would take tens of gigabytes
    say(f"No model gives a frame size, so frames of {size_text(own)} are read at {size_text(small)}.")
    return small


def stretched(frames: Iterable[np.ndarray], size: Sequence[int]) -> np.ndarray:
    """(T,3,H,W) from frames (3,h,w), which are shrunk to `size` whatever their proportions."""
    small = [shrink(torch.tensor(frame), _target(frame.shape[1:], tuple(size))).numpy() for frame in frames]
    return np.array(small, np.uint8)


def chosen_camera(cameras: Sequence[str], wanted: str | None, where: object) -> str:
    """`data.camera` is a camera's name, or the last part of it."""
    if not cameras:
        raise UserError(f"{where} holds no pictures, and a world model needs them. Give a data set with a camera.")
    named = [name for name in cameras if name == wanted] or [n for n in cameras if wanted in (None, n.split(".")[-1])]
    if len(named) != 1:
        problem = f"has no one camera called {wanted}" if wanted else "has several cameras"
        raise UserError(f"{where} {problem}. Set data.camera to one of {', '.join(cameras)}.")
    return named[0]


def usual_steps(episodes: Sequence[Any], values_of: Callable[[Any], np.ndarray], size: int) -> list[float]:
    """For each of `size` columns, the size that 95% of its values other than 0 stay within."""
    values = [np.zeros((0, size))]
    for episode in episodes[:MEASURED]:
        with suppress(UserError):  # a bad episode is named when its turn comes
            values.append(values_of(episode))
    sizes = (np.abs(column[np.isfinite(column) & (column != 0)]) for column in np.vstack(values).T)
    return [float(f"{np.quantile(own, 0.95):.2g}") if own.size else 1.0 for own in sizes]


def as_given(own: ActionSpace, given: str | None, may_rename: bool) -> ActionSpace:
    """The space of `data.actions` if it is the data's `own` with other steps, or where allowed with other names."""

    def form(space: ActionSpace) -> object:
        return space.kind, [name in space.units for name in space.names], may_rename or space.names

    space = ActionSpace.named(given) if given else own
    return space if form(space) == form(own) else own


def in_steps(values: np.ndarray, space: ActionSpace) -> np.ndarray:
    return values / [space.units.get(name, 1) for name in space.names]
