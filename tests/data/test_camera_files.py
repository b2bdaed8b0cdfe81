"""Poses in the files and layouts of NeRF, RealEstate10K, KITTI and TUM. The pictures are those of `room`."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import write_mp4
from test_import_poses import OPENGL, matrices, quaternions, stored, walk

from stabletrain.data.store import EpisodeStore

IMPORT = ("import", "clips", "actions=nwm", "out=store")
Y_DOWN = np.array([[0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
TIMES = 33_366_700 + np.arange(37) * 100_100 // 3  # microseconds, at 29.97 frames a second


def pictures(folder, names):
    Path(folder).mkdir(parents=True)
    for name, pixels in zip(names, walk()[1], strict=False):
        Image.fromarray(pixels).save(f"{folder}/{name}.png")


def nerf(form="images/frame_{:05d}.png", without=()):
    """In no order, as COLMAP leaves them."""
    pictures("clips/room/images", [f"frame_{t + 1:05d}" for t in range(37)])
    each = matrices(walk()[0]) @ OPENGL
    order = [t for t in np.random.default_rng(0).permutation(37) if t not in without]
    frames = [{"file_path": form.format(t + 1), "transform_matrix": each[t].tolist()} for t in order]
    Path("clips/room/transforms.json").write_text(json.dumps({"fl_x": 28, "frames": frames}))


def realestate(times=TIMES):
    each = np.linalg.inv(Y_DOWN @ matrices(walk()[0]))[:, :3].reshape(-1, 12)
    rows = np.c_[times, np.tile([0.5, 0.9, 0.5, 0.5, 0, 0], (37, 1)), each]
    np.savetxt("clips/0a.txt", rows, ["%d"] + ["%.9f"] * 18, header="https://example.com/watch?v=a", comments="")


@pytest.mark.parametrize("form", ["images/frame_{:05d}.png", "./images/frame_{:05d}", ".\\images\\frame_{:05d}.png"])
def test_nerfs_poses_meet_their_pictures_by_name(cli, form):
    nerf(form, without=(0, 1))
    pictures("clips/room/images_2", ["frame_00001", "frame_00002"])
    assert "not checked" not in cli(*IMPORT).out
    assert stored()[:, :5] == pytest.approx(walk()[0][2:], abs=1e-3)
    assert EpisodeStore(Path("store")).actions(0)[1:3] == pytest.approx(np.array([[0, 0, 1], [0.36, 0, 0]]), abs=1e-3)


@pytest.mark.parametrize("clip", ["named by time", "counted", "video"])
def test_realestates_poses(cli, clip):
    if clip == "video":
        write_mp4(Path("clips/0a.mp4"), np.array(walk()[1]).transpose(0, 3, 1, 2))
    else:
        pictures("clips/0a", range(37) if clip == "counted" else TIMES)
    realestate({"video": np.arange(37) * 50_000, "counted": TIMES - TIMES[0]}.get(clip, TIMES))
    assert "not checked" not in cli(*IMPORT).out
    assert stored()[:, :5] == pytest.approx(walk()[0], abs=1e-3)


def test_kittis_world_is_its_first_camera(cli):
    for camera in ("image_0", "image_2"):
        pictures(f"clips/sequences/00/{camera}", [f"{t:06d}" for t in range(37)])
    np.savetxt("clips/sequences/00/times.txt", np.arange(37) / 10)
    Path("clips/poses").mkdir()
    each = matrices(poses := walk()[0])
    np.savetxt("clips/poses/00.txt", (np.linalg.inv(each[0]) @ each)[:, :3].reshape(-1, 12), "%e")
    assert "Imported 1 episodes" in cli(*IMPORT).out
    moved = (poses[:, :2] - poses[0, :2]) @ [1, 1j] * np.exp(-1j * np.radians(poses[0, 3]))
    expected = np.c_[moved.real, moved.imag, poses[:, 2:] - poses[0, 2:]]
    assert stored()[:, :5] == pytest.approx(expected, abs=1e-3)


def test_tums_poses_run_on_the_clock_in_the_pictures_names(cli):
    times = 1305031102.175304 + np.arange(37) / 30
    names = [f"{time:.6f}" for time in times]
    for kind in ("rgb", "depth"):
        pictures(f"clips/desk/{kind}", names)
        Path(f"clips/desk/{kind}.txt").write_text(
            "# timestamp filename\n" + "".join(f"{n} {kind}/{n}.png\n" for n in names)
        )
    steps = np.arange(-9, 120) * 0.3 + 0.1  # a hundred a second, from before the first frame
    poses = np.stack([np.interp(steps, np.arange(37), column) for column in walk()[0].T], axis=1)
    rows = np.c_[times[0] + steps / 30, quaternions(matrices(poses))]
    np.savetxt(
        "clips/desk/groundtruth.txt", rows, "%.4f", header="ground truth trajectory\ntimestamp tx ty tz qx qy qz qw"
    )
    assert "Imported 1 episodes" in cli(*IMPORT).out
    assert stored()[:, :3] == pytest.approx(walk()[0][:36, :3], abs=0.02)
    assert stored()[:, 3:5] == pytest.approx(walk()[0][:36, 3:], abs=0.6)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("frame_00002", "frame_00001", "second pose of the picture frame_00001"),
        ("frame_", "other_", "has poses for no two frames"),
        ("transform_matrix", "matrix", "does not list frames with a file_path and a transform_matrix"),
    ],
)
def test_a_wrong_transforms_file_is_refused(cli, old, new, cause):
    nerf()
    (path := Path("clips/room/transforms.json")).write_text(path.read_text().replace(old, new))
    assert cause in cli(*IMPORT, status=2).err


def test_a_truncated_realestate_file_is_refused(cli):
    pictures("clips/0a", TIMES)
    realestate()
    (path := Path("clips/0a.txt")).write_text(path.read_text()[:-30])
    assert "row 38: it has 17 numbers" in cli(*IMPORT, status=2).err
