"""Adding up actions, against a walk in plain Python."""

import math

import numpy as np
import pytest
import torch

from stabletrain.geometry.camera import Camera

STEPS = [[0.3, 0.1, 0, 0, 0], [0, 0, 0.05, 47, 0], [0.1, 0, 0, 0, 35], [0, 0, 0, -11, -50]]


def walk(ids, momentum):
    place, move, height, rise, yaw, pitch = 0j, 0j, 0, 0, 0, 0
    yield [0] * 5
    for forward, left, up, turn, tilt in (STEPS[i] for i in ids):
        yaw, pitch = (yaw + turn) % 360, min(90, max(-90, pitch + tilt))
        move = momentum * move + complex(forward, left) * math.e ** (1j * math.radians(yaw))
        rise = momentum * rise + up
        place, height = place + move, height + rise
        yield [place.real, place.imag, height, yaw, pitch]


@pytest.mark.parametrize(("count", "momentum"), [(0, 0), (1, 0.5), (77, 0), (77, 0.8)])
def test_both_ways_of_adding_up_follow_momentum_and_the_limits_of_pitch(count, momentum):
    camera, ids = Camera(4), np.random.default_rng(0).integers(4, size=count)
    camera.steps[:], camera.momentum[...] = torch.tensor(STEPS), momentum
    expected, actions = np.array(list(walk(ids, momentum))), torch.eye(4)[ids]
    assert count < 2 or {-90, 90} <= set(expected[:, 4])
    assert camera.add_up(actions[None])[0].numpy() == pytest.approx(expected, abs=1e-4)
    assert camera.add_up_quickly(actions).numpy() == pytest.approx(expected, abs=1e-4)
