"""From poses to the matrices that take their pixels to the world, in six operations. Tracking needs them often."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from stabletrain.utils.devices import floats, kept_per_device

# The terms of `_factors` begin as these multiples of a pose's six numbers, plus a phase.
_DEGREE = math.pi / 180
_SOURCES = (0, 0, 1, 2, 3, 3, 4, 4, 5, 5, 4)
_RATES = (0, 1, 1, 1, *[_DEGREE] * 6, 0)
_RATES_BY_SHEAR = (0, 0, 0, 0, 0, 0, -_DEGREE, -_DEGREE, 0, 0, _DEGREE)
_PHASES = (1, 0, 0, 0, *[0, math.pi / 2] * 3, 0)


def _factors(*terms: float) -> list[Any]:
    """A view is turn @ tilt @ roll @ shear. Each is linear in the place, the sines and cosines, and a tangent."""
    one, x, y, z, sin_yaw, cos_yaw, sin_pitch, cos_pitch, sin_roll, cos_roll, tan_shear = terms
    last = [0, 0, 0, one]
    turn = [[sin_yaw, 0, cos_yaw, x], [-cos_yaw, 0, sin_yaw, y], [0, -one, 0, z], last]
    tilt = [[one, 0, 0, 0], [0, cos_pitch, sin_pitch, 0], [0, -sin_pitch, cos_pitch, 0], last]
    roll = [[cos_roll, -sin_roll, 0, 0], [sin_roll, cos_roll, 0, 0], [0, 0, one, 0], last]
    shear = [[one, 0, 0, 0], [0, one, tan_shear, 0], [0, 0, one, 0], last]
    return [turn, roll, tilt, shear]  # so that the first half, times the second, pairs the neighbours


@kept_per_device
def _tables(device: torch.device) -> list[Tensor]:
    factors = np.stack([_factors(*unit) for unit in np.eye(len(_SOURCES))], axis=1)
    sources = np.eye(6)[:, _SOURCES]
    return [floats(table, device) for table in (sources * _RATES, sources * _RATES_BY_SHEAR, _PHASES, factors)]


class Optics(NamedTuple):
    rates: Tensor
    phases: Tensor
    factors: Tensor

    @classmethod
    def of(cls, focal: Tensor, shear: Tensor) -> "Optics":
        """`focal` is in half widths and half heights. `shear` is the share of the pitch that shifts the picture."""
        rates, by_shear, phases, factors = _tables(focal.device)
        lens = factors[3:] / torch.nn.functional.pad(focal, (0, 2), value=1)
        return cls(rates.addcmul(by_shear, shear), phases, torch.cat([factors[:3], lens]).flatten(2))

    def views(self, poses: Tensor) -> Tensor:
        """(...,4,4), from full `poses` (...,6)."""
        terms = torch.addmm(self.phases, poses.reshape(-1, 6), self.rates)
        terms[:, 4:10].sin_()
        terms[:, 10].tan_()
        first, second = terms.expand(4, -1, -1).bmm(self.factors).view(2, -1, 4, 4)
        return torch.bmm(*first.bmm(second).chunk(2)).view(*poses.shape[:-1], 4, 4)
