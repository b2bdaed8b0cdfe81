"""Videos and logs as recorders write them."""

import json
import re
import shutil
import struct
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import room
from PIL import Image
from support import ROOT, random_frames, write_mp4

from stabletrain import UserError
from stabletrain.config.actions import ActionSpace
from stabletrain.config.data import DataSettings
from stabletrain.data.dataset import open_dataset
from stabletrain.data.importing.videos import read_frames
from stabletrain.data.store import EpisodeStore
from stabletrain.data.windows import Clips

SAMPLES = ROOT / "tests/fixtures/recordings"
SPACE = "kind: multi_hot\nnames: [go, turn]\naxes: {turn: 1}"


def sample(cli, name):
    folder = SAMPLES / name
    said = cli("import", folder / "clips", f"actions={folder}/actions.yaml", "out=store").out
    return EpisodeStore(Path("store")), said


def video(beats, rate=20, path="clips/walk.mp4", codec="h264", **options):
    """A frame at each of the `beats`, whose brightness is four times that number."""
    Path(path).parent.mkdir(exist_ok=True)
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream(codec, rate=rate, options={"qp": "0"} if codec == "h264" else {})
        stream.height = stream.width = 16
        for beat in beats:
            frame = av.VideoFrame.from_ndarray(np.full((16, 16, 3), 4 * beat, np.uint8), format="rgb24")
            frame.pts, frame.time_base = beat, Fraction(1, rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def log(name="walk", **columns):
    rows = zip(*columns.values(), strict=True)
    Path(f"clips/{name}.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in [columns, *rows]))


@pytest.fixture
def run(cli):
    """Imports `clips`. Gives each episode's beats, each one's actions by name, and what was said."""

    def imported(*settings, space=SPACE, status=0):
        Path("mine.yaml").write_text(space)
        shutil.rmtree("store", ignore_errors=True)
        outcome = cli("import", "clips", "actions=mine.yaml", "out=store", *settings, status=status)
        if status:
            return outcome.err
        store, names = EpisodeStore(Path("store")), ActionSpace.named("mine.yaml").names
        beats = [(store.frames(e).mean((1, 2, 3)) / 4).round().astype(int).tolist() for e in range(len(store))]
        actions = {n: [store.actions(e)[:, i].tolist() for e in range(len(store))] for i, n in enumerate(names)}
        return beats, actions, outcome.out

    return imported


def test_rotated_videos_are_stored_upright(cli):
    store, _ = sample(cli, "rotated")
    assert store.frame_size == (60, 112)
    assert np.abs(store.frames(0) - store.frames(1).astype(float)).mean() < 5
    said = cli("inspect", "store").out
    assert "Direction fits for turn" in said
    assert "WARNING" not in said


@pytest.mark.parametrize(
    ("matrix", "shown"),
    [
        ((0, 1, -1, 0), lambda frame: np.rot90(frame, -1, (1, 2))),  # an upright phone's
        ((-1, 0, 0, 1), lambda frame: frame[:, :, ::-1]),
        ((0, 1, 1, 0), lambda frame: frame.swapaxes(1, 2)),
    ],
)
def test_a_tag_may_also_mirror(tmp_path, matrix, shown):
    write_mp4(path := tmp_path / "a.mp4", random_frames(1, 3, 16, 32))
    plain, content = next(read_frames(path)), bytearray(path.read_bytes())
    a, b, c, d = (value << 16 for value in matrix)
    struct.pack_into(">5i", content, content.index(b"tkhd") + 44, a, b, 0, c, d)
    path.write_bytes(content)
    assert np.array_equal(next(read_frames(path)), shown(plain))


def test_a_photograph_is_turned_as_its_exif_says(tmp_path):
    pixels, exif = random_frames(2, 4, 3), Image.Exif()
    exif[0x0112] = 6  # shown a quarter turn clockwise
    Image.fromarray(pixels).save(tmp_path / "0.png", exif=exif)
    assert np.array_equal(next(read_frames(tmp_path)), np.rot90(pixels, -1).transpose(2, 0, 1))


def test_a_video_that_an_edit_list_trims_is_whole(cli):
    assert sample(cli, "trimmed_mp4")[0].lengths.tolist() == [50]


def test_colours_follow_the_videos_own_matrix(cli):
    assert np.abs(sample(cli, "bt709")[0].frames(0).mean((0, 2, 3)) - [30, 200, 30]).max() <= 3


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", {}), ("a.mov", {"movflags": "faststart"}), ("a.mkv", {}), ("a.avi", {})]
)
def test_only_a_file_that_is_cut_short_is_called_truncated(tmp_path, name, options):
    video([0, 1, 2, 7, 8, 9], path=str(path := tmp_path / name), codec="mpeg4", **options)
    assert len(list(read_frames(path))) == 6
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(UserError, match=r"truncated, and lacks at least 20 bytes"):
        list(read_frames(path))


def test_a_streamed_avi_is_not_believed_when_it_declares_a_billion_frames(run):
    video(range(3), path="clips/walk.avi", codec="mpeg4")
    content = bytearray(Path("clips/walk.avi").read_bytes())
    struct.pack_into("<I", content, content.index(b"strh") + 40, 1 << 30)
    Path("clips/walk.avi").write_bytes(content)
    log(go=[0, 0], turn=[1, 2])
    assert "needs about 4.7 kB" in run()[2]  # three frames of 768 bytes and two values, and their spool


def test_no_training_window_spans_dropped_frames(cli):
    store, said = sample(cli, "dropped_frames")
    turns = np.loadtxt(SAMPLES / "dropped_frames/clips/walk.csv", delimiter=",", skiprows=1)[:, 1] / 2
    assert "0.5 s after frame 19" in said
    assert store.lengths.tolist() == [20, 115]
    assert store.actions(0)[:, 0].tolist() == [*turns[:19]]
    assert store.actions(1)[:, 0].tolist() == [*turns[35:149]]
    video([*range(6), *range(9, 16)])
    log(timestamp=np.arange(16) / 20, go=[0] * 16, turn=range(16))
    Path("mine.yaml").write_text(SPACE)
    cli("import", "clips", "actions=mine.yaml", "out=counted")
    clips = Clips(EpisodeStore(Path("counted")), [0, 1], ActionSpace.named("mine.yaml"), 1)
    windows = [clips.window(clips.draw(np.random.default_rng(seed), 2), 0, 2) for seed in range(60)]
    seen = {(*(w["frames"].mean((1, 2, 3)) / 4).round(), *w["actions"][:, 1]) for w in windows}
    assert seen == {(t, t + 1, t + 2, t, t + 1) for t in [*range(4), *range(9, 14)]}


def test_the_pieces_of_a_recording_are_held_out_together(run):
    for first, name in zip((0, 10, 20), "abc", strict=True):
        video([first + beat for beat in (0, 1, 2, 6, 7, 8)], path=f"clips/{name}.mp4")
        log(name, go=[0] * 9, turn=range(9))
    assert run()[1]["turn"] == [[0, 1], [6, 7]] * 3
    store, space = EpisodeStore(Path("store")), ActionSpace.named("mine.yaml")
    splits = open_dataset(store, DataSettings(test_split=0.5), (16, 16), space).splits
    assert sorted([splits.train, splits.validation, splits.test]) == [[0, 1], [2, 3], [4, 5]]
    Path("list.txt").write_text("b.mp4")
    assert open_dataset(store, DataSettings(test_split="list.txt"), (16, 16), space).splits.test == [2, 3]


def test_one_lost_frame_or_row_does_not_shift_the_rest(run):
    video([0, 1, 2, 4, 5, 6])
    log(go=[0] * 6, turn=range(6))
    assert "align=time, and otherwise align=rows" in run(status=2)
    assert run("align=time")[1]["turn"] == [[0, 1], [4, 5]]
    assert run("align=rows")[1]["turn"] == [[0, 1, 2, 3, 4]]
    log(time=np.arange(6) / 20, go=[0] * 6, turn=range(6))
    assert run()[1]["turn"] == [[0, 1], [4, 5]]
    video(range(8))
    log(time=np.array([0, 1, 2, 4, 5, 6, 7]) / 20, go=[0] * 7, turn=[0, 1, 2, 4, 5, 6, 7])
    beats, actions, _ = run()
    assert beats == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert actions["turn"] == [[0, 1, 2], [4, 5, 6]]


def test_a_stalled_recorder_is_a_gap_but_jitter_is_not(run):
    video(range(8))
    log(time=[0, 0.06, 0.09, 0.16, 1.2, 1.24, 1.31, 1.35], go=[0] * 8, turn=range(8))
    beats, actions, said = run()
    assert beats == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert actions["turn"] == [[0, 1, 2], [4, 5, 6]]
    assert "frame 3" in said


def test_a_slower_log_takes_a_frame_for_each_row(cli):
    store, _ = sample(cli, "other_rate")
    turns = np.loadtxt(SAMPLES / "other_rate/clips/walk.csv", delimiter=",", skiprows=1)[:-1, 1] / 2
    assert np.array_equal(store.frames(0), list(read_frames(SAMPLES / "other_rate/clips/walk.mp4"))[::3])
    assert store.actions(0)[:, 0].tolist() == turns.tolist()


@pytest.mark.parametrize(
    ("column", "written"),
    [
        ("timestamp", lambda t: f"{t:.2f}"),
        ("time", lambda t: 1_700_000_000_000 + round(t * 1000)),
        ("Time (us)", lambda t: round(t * 1e6)),
        ("timestamp", lambda t: f"2024-05-01 12:00:{7 + t:06.3f}"),
        ("elapsed", lambda t: f"0 days 00:00:{t:09.6f}"),
    ],
)
def test_a_faster_log_adds_up_axes_and_holds_buttons(run, column, written):
    video(range(5))
    log(**{column: [written(row / 100) for row in range(25)]}, go=[row == 7 for row in range(25)], turn=range(25))
    assert run()[:2] == ([[0, 1, 2, 3, 4]], {"go": [[0, 1, 0, 0]], "turn": [[10, 35, 60, 85]]})


def test_a_row_that_straddles_two_steps_is_shared_and_an_event_is_not(run):
    video(range(5))
    log(time=np.arange(7) / 30, go=[0] * 7, turn=[2, 4, 8, 16, 32, 64, 0])
    assert run()[1]["turn"] == [pytest.approx([4, 10, 32, 80])]
    log(time=[0, 0.01, 0.04, 0.16, 0.165, 0.24], go=[0, 0, 1, 0, 0, 0], turn=[1, 2, 4, 8, 16, 32])
    assert run()[1] == {"go": [[1, 1, 1, 1]], "turn": [[7, 0, 0, 24]]}


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("setting", ["stride=4", "rate=5"])
def test_a_chosen_stride_or_rate(run, setting, timed):
    video(range(10))
    rows = np.arange(0, 10, 0.5 if timed else 1)
    poses = {"x": rows, "y": 0 * rows, "z": 0 * rows, "yaw": 10 * rows, "pitch": 0 * rows}
    log(**({"time": rows / 20} if timed else {}), go=rows == 5, turn=np.diff(rows, append=10), **poses)
    assert run(setting)[:2] == ([[0, 4, 8]], {"go": [[0, 1]], "turn": [[4, 4]]})
    assert EpisodeStore(Path("store")).poses(0)[:, [0, 3]].tolist() == [[0, 0], [4, 40], [8, 80]]


def test_a_lower_rate_bridges_a_dropped_frame_and_a_higher_one_is_refused(run):
    video([0, 1, 2, 4, 5, 6])
    log(time=np.arange(7) / 20, go=[0] * 7, turn=range(7))
    assert run("rate=10")[:2] == ([[0, 2, 4, 6]], {"go": [[0, 0, 0]], "turn": [[1, 5, 9]]})
    assert "above the 20 frames a second" in run("rate=30", status=2)
    assert "keep one" in run("rate=10", "stride=2", status=2)


def test_a_step_takes_the_longest_of_actions_that_exclude_each_other(run):
    video(range(10))
    log(action=["none", "none", "left", "left", "right", "right", "none", "none", "none"])
    _, actions, said = run("stride=3", space="kind: discrete\nnames: [none, left, right]\nidle: [none]")
    assert actions == {"none": [[0, 0, 1]], "left": [[1, 0, 0]], "right": [[0, 1, 0]]}
    assert "held longest" in said


def test_a_log_that_lasts_longer_than_its_video_needs_an_offset(run):
    video(range(4))
    log(time=50 + np.arange(40) / 20, go=[0] * 40, turn=range(40))
    assert re.search(r"lasts 0\.20 s and .* 2\.00 s.*log_offset=0", run(status=2))
    assert run("log_offset=0")[1]["turn"] == [[0, 1, 2]]
    assert run("log_offset=1.5")[1]["turn"] == [[30, 31, 32]]
    log(time=[0, 0.1, 0.05, 0.15], go=[0] * 4, turn=range(4))
    assert "row 4: time goes back" in run(status=2)


def test_a_nested_log_is_read_by_dotted_names_and_lists_of_keys(cli):
    store, said = sample(cli, "vpt_log")
    lines = [json.loads(line) for line in (SAMPLES / "vpt_log/clips/walk.jsonl").read_text().splitlines()[:-1]]
    assert store.actions(0).tolist() == [[len(line["keyboard"]["keys"]), line["mouse"]["dx"] / 2] for line in lines]
    assert "are not read: tick, mouse.dy" in said


def test_vpts_recordings(cli):
    def line(keys=(), buttons=(), new=(), dx=0.0, dy=0.0, hotbar=2, menu=False):
        mouse = {"dx": dx, "dy": dy, "buttons": buttons, "newButtons": new}
        keyboard = {"keys": [f"key.keyboard.{key}" for key in keys]}
        return json.dumps({"mouse": mouse, "keyboard": keyboard, "hotbar": hotbar, "isGuiOpen": menu, "milli": 7})

    steps = [
        (line(buttons=[0], new=[0]), {}),  # attack is stuck
        (line(["w", "left.shift", "f3"], [0, 1], [1], dx=100, dy=-20), {11: 1, 18: 1, 22: 1, 16: 15, 15: -3}),
        (line(["a", "space", "left.control"], [0], [0], hotbar=4), {13: 1, 17: 1, 19: 1, 21: 1, 6: 1}),
        (line(["e", "9", "q", "f"], [2], dx=50, hotbar=4, menu=True), {0: 1, 10: 1, 24: 1, 20: 1, 23: 1}),
        (line(["escape", "s", "d"], hotbar=4), {1: 1, 12: 1, 14: 1}),
    ]
    video(range(6))
    Path("clips/walk.jsonl").write_text("\n".join(text for text, _ in steps))
    cli("import", "clips", "actions=vpt", "out=store")
    space = ActionSpace.named("vpt")
    degrees = EpisodeStore(Path("store")).actions(0) * [space.units.get(name, 1) for name in space.names]
    assert degrees == pytest.approx(np.array([[taken.get(i, 0) for i in range(25)] for _, taken in steps]))


def test_poses_without_a_pitch_are_level(run):
    video(range(3))
    log(go=[1, 1], turn=[0, 0], x=[1, 5], y=[2, 6], z=[3, 7], yaw=[4, 8], roll=["", ""])
    said = run()[2]
    assert "no pitch, which is taken to be 0" in said
    assert "1 of its frames have no pose" in said
    assert EpisodeStore(Path("store")).poses(0).tolist() == [[1, 2, 3, 4, 0], [5, 6, 7, 8, 0]]


@pytest.mark.parametrize("form", ["columns", "json", "numpy", "flat", "transposed"])
def test_poses_with_a_roll_may_be_columns_or_matrices(run, form):
    poses = np.array([[1, 2, 3, 40, -10, 25], [5, 6, 7, -170, 30, -5]])
    matrices = [room.matrix(pose).T if form == "transposed" else room.matrix(pose) for pose in poses]
    cells = {"json": lambda m: str(m.tolist()), "flat": lambda m: str(m.flatten().tolist())}.get(form, str)
    video(range(2))
    log(go=[1], turn=[0])
    own = dict(zip(["x", "y", "z", "yaw", "pitch", "roll"], poses.T, strict=True))
    log("walk.poses", **(own if form == "columns" else {"pose": [f'"{cells(matrix)}"' for matrix in matrices]}))
    if form == "transposed":
        assert "may be transposed" in run(status=2)
    else:
        run()
        assert np.allclose(EpisodeStore(Path("store")).poses(0), poses, atol=1e-3)


def test_an_unknown_name_is_refused_until_it_is_ignored(run):
    video(range(2))
    Path("clips/walk.jsonl").write_text('{"action": {"go": 1, "jump": 1, "turn": 3}}')
    advice = re.search(r'"(ignore=.*?)"', run(status=2))[1]
    assert run(advice)[1] == {"go": [[1]], "turn": [[3]]}


def test_a_huge_table_beside_a_short_clip_is_refused_unread(run):
    video(range(2))
    with Path("clips/walk.csv").open("wb") as file:
        file.truncate(61 << 20)
    assert "61.0 MiB for a clip of 2 frames" in run(status=2)
    Path("clips/walk.csv").write_text("action" + "\n" * 1_000_001)
    assert "limit of 1,000,000" in run(status=2)
