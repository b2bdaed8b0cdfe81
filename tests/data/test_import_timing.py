"""Each frame gets the action of its own time, and nothing in a folder is passed over."""

# ruff: noqa: F811

import json
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from test_recordings import log, run, video  # noqa: F401

from stabletrain.data.importing import folders
from stabletrain.data.store import EpisodeStore

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def given(cli, reference):
    """Imports a folder of the optional files. Gives the store, or the refusal."""

    def imported(name, *settings, actions=None, status=0):
        folder = reference / "inputs" / name
        words = [f"actions={actions or folder / 'actions.yaml'}", "frame_size=[30,56]", "out=store", *settings]
        outcome = cli("import", folder / "clips", *words, status=status)
        return outcome.err if status else EpisodeStore(Path("store"))

    return imported


def column(reference, name, title):
    return np.genfromtxt(reference / f"inputs/{name}/clips/walk.csv", delimiter=",", names=True)[title]


def test_given_pictures_named_by_time(given, reference):
    files = sorted((reference / "inputs/time_named_pictures/clips/walk").iterdir(), key=lambda path: float(path.stem))
    pictures = np.stack([Image.open(path) for path in files]).transpose(0, 3, 1, 2)
    assert np.array_equal(given("time_named_pictures").frames(0), pictures)


def test_given_missing_picture(given, reference):
    store = given("missing_picture")
    assert store.lengths.tolist() == [12, 11]
    assert np.array_equal(store.actions(1)[:, 1] * 4, column(reference, "missing_picture", "turn")[13:])


def test_given_gif_with_held_frames(given):
    store = given("gif_held_frames")
    assert store.lengths.tolist() == [30]
    assert np.flatnonzero(~store.actions(0).any(axis=1)).tolist() == [10, 11, 12, 13, 14]
    assert np.flatnonzero(~np.diff(store.frames(0), axis=0).any(axis=(1, 2, 3))).tolist() == [10, 11, 12, 13, 14]


@pytest.mark.parametrize("name", ["remuxed_twins", "unlisted_videos"])
def test_given_recordings_are_each_stored_once(given, name):
    stored = [(entry["name"], entry["length"]) for entry in given(name).index]
    assert stored == [("first", 20), ("second", 20), ("third", 20)]


def test_given_hdr(given):
    assert "is HDR (PQ), and would look washed out. Import it with tone_map=true" in given("hdr_recording", status=2)
    assert given("hdr_recording", "tone_map=true").frames(0)[0, :, 3, 3].tolist() == pytest.approx([200, 30, 30], abs=6)


def test_given_dip_in_the_frame_rate(given, reference):
    store = given("frame_rate_dip")
    assert store.lengths.tolist() == [21, 20]
    assert np.array_equal(store.actions(1)[:, 1] * 4, column(reference, "frame_rate_dip", "turn")[40:59])


def test_given_key_events(given):
    held = [np.flatnonzero(steps).tolist() for steps in given("key_events").actions(0).T]
    assert held == [[*range(12), *range(33, 39)], [*range(6, 18)], [*range(24, 30)]]


def test_given_empty_logs(given):
    refusal = given("vpt_empty_files", actions="vpt", status=2)
    assert "b_empty.jsonl is empty" in refusal
    assert "skip_bad=true" in refusal
    store = given("vpt_empty_files", "skip_bad=true", actions="vpt")
    assert [(entry["name"], entry["length"]) for entry in store.index] == [("a_whole", 20), ("c_null", 19)]
    assert "row 1 of c_null.jsonl is null" in store.index[1]["notes"][0]


def picture(beat):
    return Image.new("RGB", (8, 8), (4 * beat,) * 3)


def album(beats, name):
    Path("clips/walk").mkdir(parents=True)
    for beat in beats:
        picture(beat).save(f"clips/walk/{name(beat)}.png")


NAMES = {
    "counted": lambda beat: f"frame_{beat}",
    "from one": lambda beat: f"{beat + 1:04}",
    "by two": lambda beat: 2 * beat,
    "seconds": lambda beat: f"{9.7 + beat / 20:g}",
    "with a unit": lambda beat: f"cam0_t{0.8 + beat / 20:g}s",
    "milliseconds": lambda beat: 950 + round(beat * 1000 / 30),
    "nanoseconds": lambda beat: 1_403_636_579_763_555_584 + beat * 50_000_000,
    "with labels": lambda beat: f"{beat}_{['go', 'stop'][beat % 2]}",
    "after a dot": lambda beat: f"take1.{beat + 1}",
    "time of day": lambda beat: f"2024-05-01_12-{(1195 + beat) // 1200:02}-{(59.75 + beat / 20) % 60:06.3f}",
}


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("rows", ["due", "left"])
def test_missing_pictures_shift_no_action(run, name, rows):
    album(left := [0, 1, 2, 3, 6, 7, 8, 9, 10, 11], NAMES[name])
    turns = range(12) if rows == "due" else left
    log(go=[0] * len(turns), turn=turns)
    assert run()[:2] == ([left[:4], left[4:]], {"go": [[0] * 3, [0] * 5], "turn": [left[:3], left[4:-1]]})


@pytest.mark.parametrize("other", ["cover", "1_depth"])
def test_a_picture_that_is_no_frame_is_refused(run, other):
    album(range(3), str)
    picture(9).save(f"clips/walk/{other}.png")
    log(go=[0] * 3, turn=range(3))
    assert f"{other}.png" in run(status=2)


@pytest.mark.parametrize("beats", [[0, 1, 2, 3, 4, 5], [0, 1, 2, 4, 5, 6]])
def test_timestamps_tell_whether_a_missing_picture_has_a_row(run, beats):
    album([0, 1, 2, 4, 5, 6], str)
    log(time=np.array(beats) / 20, go=[0] * 6, turn=beats)
    assert run()[1]["turn"] == [[0, 1], [4, 5]]


def test_pictures_are_matched_by_the_column_frame(run):
    album([4, 6, 8, 12, 14], str)
    log(frame=range(20), go=[0] * 20, turn=range(20))
    assert run()[1]["turn"] == [[4 + 5, 6 + 7], [12 + 13]]
    log(frame=[4, 6, 8, 12, 14], go=[0] * 5, turn=range(5))
    assert run()[1]["turn"] == [[0, 1], [3]]


def test_a_missing_first_picture_is_not_taken_for_counting_from_one(run):
    album([1, 2, 3], str)
    log(frame=range(3), go=[0] * 3, turn=range(3))
    assert 'set align=time, and otherwise "ignore=[frame]"' in run(status=2)
    assert run("align=time")[1]["turn"] == [[1, 2]]
    assert run("ignore=[frame]")[1]["turn"] == [[0, 1]]


@pytest.mark.parametrize("unit", [1, 1000])
def test_pictures_and_a_log_on_one_clock(run, unit):
    album(range(3, 11), lambda beat: f"{(1_700_000_000 + beat / 20) * unit:.{2 * (unit == 1)}f}")
    log(time=1_700_000_000 + np.arange(8) / 20, go=[0] * 8, turn=range(8))
    assert run()[:2] == ([[3, 4, 5, 6, 7, 8]], {"go": [[0] * 5], "turn": [[3, 4, 5, 6, 7]]})


@pytest.mark.parametrize(("suffix", "step"), [("gif", 50), ("gif", 1000 / 30), ("webp", 40), ("png", 50)])
def test_an_animations_merged_frames_are_steps(run, suffix, step):
    beats = [0, 1, *[2] * 14, 3, 4, 4, 5, 5, 5]
    Path("clips").mkdir()
    first, *rest = map(picture, beats)
    first.save(f"clips/walk.{suffix}", save_all=True, append_images=rest, duration=step, lossless=True)
    log(go=[0] * len(beats), turn=range(len(beats)))
    assert run()[:2] == ([beats], {"go": [[0] * 21], "turn": [[*range(21)]]})


def test_a_pause_at_a_gifs_end_is_no_step(run):
    Path("clips").mkdir()
    picture(0).save("clips/walk.gif", save_all=True, append_images=[*map(picture, [1, 2])], duration=[50, 100, 2000])
    log(go=[0] * 4, turn=range(4))
    assert run()[0] == [[0, 1, 1, 2]]


def timed_video(ticks, path="clips/walk.mp4"):
    """In 600ths of a second. A frame's brightness counts the twentieths that have passed."""
    Path("clips").mkdir(exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("h264", rate=600, options={"qp": "0"})
        stream.height = stream.width = 16
        for tick in ticks:
            frame = av.VideoFrame.from_ndarray(np.full((16, 16, 3), 4 * (tick // 30), np.uint8), format="rgb24")
            frame.pts, frame.time_base = tick, Fraction(1, 600)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


@pytest.mark.parametrize("slow", [36, 40, 50, 60, 75])
@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_a_dip_in_the_frame_rate_shifts_no_action(run, slow, suffix):
    end = 600 + np.lcm(slow, 30) * (600 // np.lcm(slow, 30))
    timed_video([*range(0, 600, 30), *range(600, end, slow), *range(end, 1800, 30)], f"clips/walk.{suffix}")
    log(go=[0] * 60, turn=range(60))
    beats, actions, _ = run()
    assert actions["turn"][-1][-15:] == pytest.approx(beats[-1][-16:-1], abs=0.1)


@pytest.mark.parametrize(("first", "last"), [(300, 1500), (1200, 1800)])
def test_a_dip_that_is_long_or_comes_last(run, first, last):
    timed_video([*range(0, first, 30), *range(first, last, 60), *range(last, 1800, 30)])
    log(go=[0] * 60, turn=range(60))
    beats, actions, _ = run()
    assert actions["turn"][-1][-5:] == beats[-1][-6:-1]


def test_counts_that_agree_by_chance_are_not_believed(run):
    timed_video([*range(0, 300, 30), *range(300, 600, 60), *range(600, 900, 30)])
    log(time=np.arange(25) * 0.0666, go=[0] * 25, turn=range(25))
    assert "set align=time, and otherwise align=rows" in run(status=2)


@pytest.mark.parametrize(
    ("header", "press", "release"),
    [
        ("time,key,type", "go,keydown", "go,keyup"),
        ("time,key,action", "go,Pressed", "go,Released"),
        ("time,event,button", "down,go", "up,go"),
        ("time,action,pressed", "go,True", "go,False"),
    ],
)
def test_presses_and_releases(run, header, press, release):
    video(range(10))
    rows = [f"0.1,{press}", f"0.2,{release}", f"0.31,{press}", f"0.31,{release}", f"0.4,{press}"]
    Path("clips/walk.csv").write_text("\n".join([header, *rows]))
    assert run()[:2] == ([[*range(10)]], {"go": [[0, 0, 1, 1, 0, 0, 1, 0, 1]], "turn": [[0] * 9]})


def test_keys_may_be_called_up_and_down(run):
    video(range(7))
    Path("clips/walk.csv").write_text("time,key,state\n0.05,up,down\n0.15,down,down\n0.15,up,up\n0.25,down,up\n")
    actions = run(space="kind: discrete\nnames: [none, up, down]\nidle: [none]")[1]
    assert (actions["up"], actions["down"]) == ([[0, 1, 1, 0, 0, 0]], [[0, 0, 0, 1, 1, 0]])


def test_a_flag_beside_each_steps_action_is_no_release(run):
    video(range(5))
    log(time=np.arange(5) / 20, action=["go"] * 5, turn=[0] * 5, state=[0, 0, 1, 0, 0])
    assert run()[1]["go"] == [[1, 1, 1, 1]]


def test_events_with_movements_and_a_clock_of_their_own(run):
    video(range(5))
    rows = [{"event": "move", "turn": 2}, {"event": "release", "key": "go"}, {"event": "move", "turn": 5}]
    rows += [{"event": "press", "key": "go"}]
    times = [900.01, 900.05, 900.06, 900.15]
    lines = [json.dumps(row | {"time": time}) for row, time in zip(rows, times, strict=True)]
    Path("clips/walk.jsonl").write_text("\n".join(lines))
    assert "log_offset=" in run(status=2)
    assert run("log_offset=-0.01")[1] == {"go": [[1, 0, 0, 1]], "turn": [[2, 5, 0, 0]]}


@pytest.mark.parametrize(("suffix", "codec"), [("ts", "h264"), ("mpg", "mpeg2video"), ("wmv", "wmv2"), ("3gp", "h264")])
def test_other_containers(run, suffix, codec):
    video(range(0, 6), 25, f"clips/walk.{suffix}", codec)
    log(go=[0] * 6, turn=range(6))
    assert run()[1]["turn"] == [[0, 1, 2, 3, 4]]


def test_a_table_without_a_readable_clip_is_named(run):
    video(range(2))
    for name in ("walk", "other"):
        log(name, go=[0], turn=[1])
    Path("clips/other.bik").write_bytes(b"BIK")
    Path("clips/notes.txt").write_text("Recorded on Monday.")
    assert "other.csv holds actions, but no clip has its name, and other.bik" in run(status=2)
    assert "skipped 1" in run("skip_bad=true")[2]
    assert "skipped 0" in run("ignore=[other.csv]")[2]


def test_clips_of_one_name_must_be_twins(run):
    video([0, 1])
    video([0, 2], path="clips/walk.mkv")
    log(go=[0], turn=[1])
    assert "share a name, but their frames differ" in run(status=2)


def test_hlg_is_refused_until_it_is_tone_mapped(run):
    """BT.2408 puts a grey card of 18% at a signal of 38%, which is 26 of white's 203 cd/m², or 100 in sRGB."""
    Path("clips").mkdir()
    with av.open("clips/walk.mp4", "w") as container:
        stream = container.add_stream("h264", rate=20, options={"x264-params": "transfer=arib-std-b67"})
        stream.height = stream.width = 16
        for _ in range(2):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((16, 16, 3), 97, np.uint8), format="rgb24")))
        container.mux(stream.encode())
    log(go=[0], turn=[0])
    assert "HDR (HLG)" in run(status=2)
    run("tone_map=true")
    assert EpisodeStore(Path("store")).frames(0).mean() == pytest.approx(100, abs=4)


@pytest.mark.parametrize("null", [b"null", b'{"keyboard": null, "mouse": null}'])
def test_vpts_null_rows_are_gaps_and_typed_text_is_no_fault(cli, null):
    video(range(7))
    row = b'{"keyboard": {"keys": [], "chars": "\xe9"}, "mouse": {"dx": %d, "dy": 0, "buttons": []}}'
    Path("clips/walk.jsonl").write_bytes(b"\n".join(null if t == 3 else row % (100 * t) for t in range(7)))
    cli("import", "clips", "actions=vpt", "out=store")
    store = EpisodeStore(Path("store"))
    assert [store.actions(e)[:, 16].round().tolist() for e in range(len(store))] == [[0, 3, 6], [12, 15]]


def test_importing_again_mends_what_an_earlier_reader_misread(cli, monkeypatch):
    album([0, 1, 2], NAMES["seconds"])
    np.save("clips/walk.npy", [0, 1])
    with monkeypatch.context() as earlier:
        earlier.setattr(folders, "READER_VERSION", 2)
        earlier.setattr("stabletrain.data.importing.videos.pictures_in", lambda at: (sorted(at.iterdir())[::-1], None))
        cli("import", "clips", "actions=dmlab", "out=store")
    cli("import", "clips", "actions=dmlab", "out=store")
    assert EpisodeStore(Path("store")).frames(0)[:, 0, 0, 0].tolist() == [0, 4, 8]
