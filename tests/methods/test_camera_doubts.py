"""Memory trains with a camera that follows the frames, or not at all. Bars around the picture are left out."""

import math
import re

import numpy as np
import pytest
import torch
from support import CSGO, LEFT, RIGHT, store_of
from torch.nn import functional as F

from stabletrain.data.store import Episode, EpisodeStore
from stabletrain.fitting.camera import fit_camera
from stabletrain.geometry.camera import Camera

DOOM_FOV, DOOM_TURN = 2 * math.degrees(math.atan(4 / 3)), 6
QUICK = ["train.steps=1", "train.batch_size=1", "eval.every=0", "data.test_split=0.3", "out=run"]
FLAT, SCENE = "methods.memory.scene=false", "methods.memory.scene.steps=2"


def sliding(folder, shift, poses=None, actions=(LEFT, RIGHT)):
    """A flat wall that the two actions slide by `shift` pixels."""
    wall = F.interpolate(torch.rand(1, 3, 6, 10, generator=torch.Generator().manual_seed(0)), (12, 24), mode="bilinear")
    frames = np.stack([(255 * wall[0, :, :, 4 - t % 2 * shift :][..., :16]).byte().numpy() for t in range(9)])
    episodes = [Episode(str(n), frames // 2 + 20 * n, np.stack(actions * 4), poses) for n in range(6)]
    return store_of(folder / "store", episodes)


@pytest.mark.parametrize(
    ("given", "setting", "fault"),
    [
        ({"shift": 0}, FLAT, "no action moves the picture"),
        ({"shift": 0}, SCENE, "no motion was found for mouse_x_-60"),
        ({"shift": 2, "poses": np.zeros((9, 5))}, FLAT, "no motion was found for mouse_x_-60"),
        ({"shift": 2, "actions": (CSGO.vector(["a"]), CSGO.vector(["d"]))}, FLAT, "in 0 step(s)"),
    ],
)
def test_a_camera_that_would_not_follow_the_loop_is_refused(cli, recipe, tmp_path, given, setting, fault):
    data = f"data.path={sliding(tmp_path, **given).folder}"
    assert fault in cli("train", recipe, data, setting, *QUICK, status=2).err


@pytest.mark.parametrize("poses", [None, np.array([[0, t % 2, 0, 0, 0] for t in range(9)], float)])
def test_a_picture_that_slides_is_a_step_aside(tmp_path, poses):
    fit = fit_camera(Camera(CSGO.size), sliding(tmp_path, 2, poses), [0], CSGO, True, 60)
    assert "moves without turning" in fit.text
    assert fit.faults == []


def padded(doom, folder, rows, columns):
    store, bars = EpisodeStore(doom), ((0, 0), (0, 0), rows, columns)
    episodes = [
        Episode(str(e), np.pad(store.frames(e)[:60], bars, constant_values=16), store.actions(e)[:59]) for e in range(6)
    ]
    return f"data.path={store_of(folder / 'store', episodes).folder}"


@pytest.mark.parametrize(("rows", "columns", "setting"), [((13, 13), (0, 0), SCENE), ((1, 1), (24, 24), FLAT)])
def test_wide_bars_are_left_out_of_the_fit(cli, recipe, doom, tmp_path, rows, columns, setting):
    size = f"model.frame_size=[{30 + sum(rows)},{56 + sum(columns)}]"
    words = [padded(doom, tmp_path, rows, columns), size, setting, "methods.memory.history=2"]
    said = " ".join(cli("train", recipe, *words, *QUICK).out.split())
    found = re.search(r"field of view is ([\d.]+)°, and mouse_x_-60 turns ([\d.]+)° left", said)
    assert [float(number) for number in found.groups()] == pytest.approx([DOOM_FOV, DOOM_TURN], rel=0.06)


@pytest.mark.parametrize("setting", [FLAT, SCENE])
def test_a_bar_on_one_side_is_refused(cli, recipe, doom, tmp_path, setting):
    words = [padded(doom, tmp_path, (0, 26), (0, 0)), "model.frame_size=[56,56]", setting]
    assert "rows 0 to 29" in cli("train", recipe, *words, *QUICK, status=2).err
