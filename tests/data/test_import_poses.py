"""Poses keep their own time, and their convention is right or refused. The pictures are those of `room`."""

# ruff: noqa: F811

import os
import pickle
import re
import shlex
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import room
from PIL import Image
from scipy.spatial.transform import Rotation
from test_import_timing import album, given  # noqa: F401
from test_recordings import log, run, video  # noqa: F401

from stabletrain.data.store import EpisodeStore

FIRST = [-1, -1, 1.5, 20, 0]
NAMES = ["x", "y", "z", "yaw", "pitch"]


def stored(episode=0):
    return EpisodeStore(Path("store")).poses(episode)


def test_given_poses_on_their_own_clock(given):
    poses = given("pose_clock").poses(0)
    assert (len(poses), poses[0, 3], poses[-1, 3]) == (35, 16, 172)


@pytest.mark.parametrize(
    ("name", "cause", "setting"),
    [
        ("pose_opengl", "camera's axes", "pose_camera=opengl"),
        ("pose_radians", "in radians", "pose_angles=radians"),
        ("pose_file_unread", "groundtruth.txt seems to hold poses", "poses=groundtruth.txt"),
    ],
)
def test_given_poses_are_refused_with_their_setting(given, name, cause, setting):
    assert re.search(f"{cause}.*{setting}", given(name, status=2))
    poses = given(name, setting).poses(0)
    assert poses[0] == pytest.approx([*FIRST, 0][: poses.shape[1]], abs=0.01)
    assert poses[-1, 3] == pytest.approx(172, abs=0.01)


def test_given_vpt_poses(given):
    poses = given("vpt_poses", actions="vpt").poses(0)
    assert poses[0].tolist() == [-1, -1, 64, 20, 0]
    assert poses[-1, 3] == 76


def test_given_nwm_trajectories(cli, reference):
    data = reference / "inputs/nwm_trajectories/data"
    assert "3 episodes (nwm) of 30×56, with poses" in cli("inspect", data).out
    cli("import", data, "actions=nwm", "out=store")
    assert EpisodeStore(Path("store")).lengths.tolist() == [12] * 3
    assert stored()[[0, -1], 3] == pytest.approx([20, 52])


@cache
def walk():
    """It turns, looks up and down, and goes forward and sideways."""
    steps = [(0, 0, 5, 0)] * 4 + [(0.09, 0, 0, 0)] * 7 + [(0, 0, 0, 3)] * 4 + [(0, 0.08, 0, 0)] * 6
    steps += [(0, 0, 0, -3)] * 4 + [(0.06, 0, 6, 0)] * 6 + [(-0.08, 0, 0, 0)] * 5
    poses = [np.array([-0.6, -0.7, 0.1, 10, 0])]
    for ahead, left, turn, tilt in steps:
        move = complex(ahead, left) * np.exp(1j * np.radians(poses[-1][3]))
        poses.append(poses[-1] + [move.real, move.imag, 0, turn, tilt])
    return np.array(poses), [((room.view(pose)[0].permute(1, 2, 0) + 1) * 127.5).byte().numpy() for pose in poses]


@pytest.fixture
def poses(cli):
    Path("clips/walk").mkdir(parents=True)
    for t, pixels in enumerate(walk()[1]):
        Image.fromarray(pixels).save(f"clips/walk/{t}.png")
    log(go=[0] * t, turn=[0] * t)
    return walk()[0]


def matrices(poses):
    return np.array([room.matrix(pose) for pose in poses])


def quaternions(each):
    return np.hstack([each[:, :3, 3], Rotation.from_matrix(each[:, :3, :3]).as_quat()])


Y_UP = np.array([[1, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
OPENGL = np.diag([1, -1, -1, 1])
ROS = np.array([[0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
CONVENTIONS = {
    "radians": lambda p: np.hstack([p[:, :3], np.radians(p[:, 3:])]),
    "yaw to the right": lambda p: p * [1, 1, 1, -1, 1],
    "pitch upwards": lambda p: p * [1, 1, 1, 1, -1],
    "left-handed": lambda p: p * [1, -1, 1, -1, -1],
    "y up": lambda p: p[:, [0, 2, 1, 3, 4]] * [1, 1, -1, 1, 1],
    "yaw from y": lambda p: p[:, [1, 0, 2, 3, 4]] * [-1, 1, 1, 1, 1],
    "to the camera": lambda p: np.linalg.inv(matrices(p)),
    "OpenGL with y up": lambda p: Y_UP @ matrices(p) @ OPENGL,
    "Unity": lambda p: np.diag([1, 1, -1, 1]) @ Y_UP @ matrices(p) @ np.diag([1, -1, 1, 1]),
    "ROS": lambda p: quaternions(matrices(p) @ ROS),
    "w first": lambda p: quaternions(matrices(p))[:, [0, 1, 2, 6, 3, 4, 5]],
}


@pytest.mark.parametrize("name", CONVENTIONS)
def test_the_setting_that_a_refusal_names_gives_the_true_poses(run, poses, name):
    np.save("clips/walk.poses.npy", CONVENTIONS[name](poses))
    advice = re.search(r"Set (.*?)(?: \(|, and try again)", run("skip_bad=true", status=2))[1]
    run(*shlex.split(advice))
    assert stored()[:, :5] == pytest.approx(poses, abs=1e-3)


def test_poses_of_other_frames_are_refused(run, poses):
    np.save("clips/walk.poses.npy", poses[:1] + np.random.default_rng(0).normal(size=poses.shape) * [0, 0, 0, 1, 0])
    assert "in any usual convention" in run(status=2)
    assert "with poses" in run("check_poses=false")[2]
    assert "without poses" in run("poses=none")[2]


@pytest.mark.parametrize(
    ("name", "header", "mark", "numbers"),
    [
        ("walk.txt", "", " ", lambda p: np.c_[np.arange(len(p)) / 20, quaternions(matrices(p))]),
        ("walk_camera.txt", "", " ", lambda p: matrices(p)[:, :3].reshape(-1, 12)),
        (
            "walk/odometry.csv",
            "qw,qx,qy,qz,px,py,pz",
            ",",
            lambda p: quaternions(matrices(p))[:, [6, 3, 4, 5, 0, 1, 2]],
        ),
        ("poses/walk.tsv", "x\ty\tz\tyaw\tpitch", "\t", lambda p: p),
    ],
)
def test_a_file_of_poses_under_any_name_is_read_or_refused(run, poses, name, header, mark, numbers):
    (path := Path("clips", name)).parent.mkdir(exist_ok=True)
    np.savetxt(path, numbers(poses), delimiter=mark, header=header)
    said = run(re.search(r'"(poses=.*?)"', run(status=2))[1])[2]
    assert "not checked" not in said
    assert stored()[:, :5] == pytest.approx(poses, abs=1e-3)


def log_poses(beats, **clock):
    log("walk.poses", **clock, **dict.fromkeys(NAMES, beats))


def beats_and_poses(run, *settings):
    beats = run(*settings)[0]
    return beats, [stored(episode)[:, 0].round(2).tolist() for episode in range(len(beats))]


@pytest.mark.parametrize("seed", range(8))
def test_poses_at_any_rate_and_start_meet_their_frames(run, seed):
    rng = np.random.default_rng(seed)
    video([beat for beat in range(24) if beat not in (9, 10)])
    log(time=500 + np.arange(24) / 20, go=[0] * 24, turn=[0] * 24)
    step = rng.choice([0.2, 0.5, 1, 2])
    times = np.arange(rng.integers(-4, 5), rng.integers(18, 28), step)
    log_poses(times.round(1), time_ms=(500_000 + 50 * times).round())
    beats, found = beats_and_poses(run)
    assert found == beats
    assert np.concatenate(beats).tolist() == [
        b for b in range(24) if times[0] <= b <= times[-1] + 1e-6 and b not in (9, 10)
    ]


@pytest.mark.parametrize("clock", ["time", "frame"])
def test_a_gap_in_the_poses_cuts_the_clip(run, clock):
    video(range(10))
    log(go=[0] * 10, turn=range(10))
    beats = np.array([0, 1, 2, 3, 7, 8, 9])
    log_poses(beats, **{clock: beats / 20 if clock == "time" else beats})
    assert beats_and_poses(run) == ([[0, 1, 2, 3], [7, 8, 9]],) * 2


def test_radians_are_refused_even_where_the_frames_cannot_be_aligned(run):
    video(range(10))
    log(go=[0] * 10, turn=range(10))
    log_poses(np.arange(10) * np.pi / 10)
    assert "Set pose_angles=radians" in run(status=2)
    assert "convention is not checked" in run("pose_angles=radians")[2]


def test_poses_that_may_be_late_or_on_another_clock_need_an_offset(run):
    video(range(10))
    log(go=[0] * 10, turn=range(10))
    log_poses(range(3, 13), time=np.arange(3, 13) / 20)
    assert "pose_offset=0 if they begin together, or -0.15 if they share a clock" in run(status=2)
    assert beats_and_poses(run, "pose_offset=-0.15") == ([[*range(3, 10)]],) * 2


def trajectory(content, protocol=4):
    album([0, 1, 3, 4], str)
    Path("clips/walk/traj_data.pkl").write_bytes(pickle.dumps(content, protocol))


@pytest.mark.parametrize(("protocol", "dtype"), [(2, "f8"), (5, ">f4"), (5, "f4"), (4, object)])
def test_nwms_pickles(cli, protocol, dtype):
    position = np.array([[np.float64(1), np.float64(t / 2)] for t in range(5)], dtype, order="F")
    trajectory({"position": position, "yaw": np.full((5, 1), np.pi / 2, dtype)}, protocol)
    cli("import", "clips", "actions=nwm", "out=store")
    assert stored(1) == pytest.approx(np.array([[1, 1.5, 0, 90, 0], [1, 2, 0, 90, 0]]))
    assert EpisodeStore(Path("store")).actions(1).tolist() == [[2, 0, 0]]


class Folder:
    def __reduce__(self):
        return os.mkdir, ("made",)


def test_nothing_in_a_pickle_runs(cli):
    trajectory({"position": Folder(), "yaw": []})
    assert "mkdir is not allowed" in cli("import", "clips", "actions=nwm", "out=store", status=2).err
    assert not Path("made").exists()
