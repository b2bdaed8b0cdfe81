"""Actions that are the motion between poses, and the central view of a frame."""

import math

import numpy as np
import pytest
import torch
from PIL import Image
from support import random_frames

from stabletrain.config.actions import ActionSpace
from stabletrain.data.formats.loopnav.records import Records
from stabletrain.data.motion import motion_actions
from stabletrain.geometry.framing import central_view
from stabletrain.geometry.planar import places_along, seen_from, steps_between


def test_steps_retrace_their_places_and_their_negatives_lead_home():
    places = torch.from_numpy(np.random.default_rng(0).normal(scale=4, size=(20, 9, 3)))
    steps = steps_between(places)
    origin = torch.zeros(3)
    torch.testing.assert_close(seen_from(origin, places_along(steps)), seen_from(places[:, :1], places))
    assert places_along(torch.cat([steps, -steps.flip(1)], dim=1))[:, -1].abs().max() < 1e-9


@pytest.mark.parametrize("yaw", [0, 0.7, -2.5, 9])
def test_walking_forward_in_minecraft_is_forward_unless_the_authors_axes_are_asked_for(yaw):
    still = {"x": 3, "y": 64, "z": -8, "yaw": yaw, "pitch": 0}
    walked = still | {"x": 3 - math.sin(yaw), "z": -8 - math.cos(yaw)}
    poses = Records("clip", [still, walked, walked | {"yaw": yaw + math.radians(10) - math.tau}]).poses()
    assert motion_actions(poses, ActionSpace.named("nwm")) == pytest.approx(np.array([[4, 0, 0], [0, 0, 2]]), abs=1e-5)
    theirs = motion_actions(poses, ActionSpace.named("nwm-loopnav"), "loopnav")
    assert theirs[0] == pytest.approx([-math.sin(2 * yaw), -math.cos(2 * yaw), 0], abs=1e-5)


@pytest.mark.parametrize(("size", "box"), [((36, 64), (8, 0, 56, 36)), ((64, 48), (0, 14, 48, 50))])
def test_the_central_view_is_pillows(size, box):
    frame = random_frames(3, *size)
    expected = Image.fromarray(frame.transpose(1, 2, 0)).crop(box).resize((16, 16), Image.BILINEAR)
    ours = central_view(torch.tensor(frame), (16, 16)).permute(1, 2, 0)
    assert np.abs(ours.numpy().astype(int) - np.array(expected)).max() <= 1
