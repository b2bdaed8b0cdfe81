"""The matrices between a camera's pixels and the world, in few operations, since tracking needs them in every round.

A camera's orientation is made of the sines and cosines of four angles, each at most once in a product. It is therefore
a sum of *waves*: sines of the angles' sums and differences, which are all computed at once.
"""

import math
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from stabletrain.utils.devices import floats, kept_per_device

_ORDERS = np.array(list(product((-1, 0, 1), repeat=4)))  # how each angle counts in each wave
_PHASE = math.pi / 4  # so that two opposite waves span a sine and a cosine


def _orientation(angles: np.ndarray) -> np.ndarray:
    """(4,4), from the world's axes to right, down and forward, times the cosine of the shear."""
    (sin_yaw, sin_pitch, sin_roll, sin_shear), (cos_yaw, cos_pitch, cos_roll, cos_shear) = (
        np.sin(angles),
        np.cos(angles),
    )
    turn = [[sin_yaw, -cos_yaw, 0], [0, 0, -1], [cos_yaw, sin_yaw, 0]]
    tilt = [[1, 0, 0], [0, cos_pitch, -sin_pitch], [0, sin_pitch, cos_pitch]]
    roll = [[cos_roll, sin_roll, 0], [-sin_roll, cos_roll, 0], [0, 0, 1]]
    matrix = cos_shear * np.eye(4)
    matrix[1, 2] = -sin_shear
    matrix[:3, :3] = matrix[:3, :3] @ roll @ tilt @ turn
    return matrix


@kept_per_device
def _tables(device: torch.device) -> list[Tensor]:
    """A pose's terms are the 16 entries of the matrix that undoes its place, and then the waves' angles."""
    samples = _ORDERS * math.tau / 3  # as many as there are waves, so they fix the amplitudes exactly
    amplitudes = np.linalg.solve(np.sin(samples @ _ORDERS.T + _PHASE), [_orientation(one).ravel() for one in samples])
    rates, by_shear = np.zeros((2, 6, 16 + len(_ORDERS)))
    rates[[0, 1, 2], [3, 7, 11]] = -1
    rates[3:, 16:], by_shear[4, 16:] = np.radians(_ORDERS.T[:3]), np.radians(_ORDERS[:, 3] - _ORDERS[:, 1])
    constants = [*np.eye(4).ravel(), *[_PHASE] * len(_ORDERS)]
    return [floats(table, device) for table in (rates, by_shear, constants, amplitudes.reshape(-1, 4, 4))]


class Optics(NamedTuple):
    rates: Tensor
    constants: Tensor
    amplitudes: Tensor

    @classmethod
    def of(cls, focal: Tensor, shear: Tensor) -> "Optics":
        """`focal` is in half widths and half heights. `shear` is the share of the pitch that shifts the picture."""
        rates, by_shear, constants, amplitudes = _tables(focal.device)
        lens = F.pad(focal, (0, 2), value=1)[:, None]
        return cls(rates.addcmul(by_shear, shear), constants, (lens * amplitudes).flatten(1))

    def projections(self, poses: Tensor) -> Tensor:
        """(...,4,4), from the world to the pixels of full `poses` (...,6). Each is right up to a positive factor."""
        terms = torch.addmm(self.constants, poses.reshape(-1, 6), self.rates)
        orientation = (terms[:, 16:].sin() @ self.amplitudes).view(-1, 4, 4)
        return orientation.bmm(terms[:, :16].unflatten(1, (4, 4))).view(*poses.shape[:-1], 4, 4)

    def views(self, poses: Tensor) -> Tensor:
        """(...,4,4), from their pixels to the world."""
        projections = self.projections(poses)
        return torch.linalg.inv_ex(projections / projections[..., 3:, 3:]).inverse
