"""Videos as other programs write them: animations, the truth beside the model's frames, and context before them."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from support import scores, write_mp4

import stabletrain

SCORE = ["eval.distances=mse", "out=o"]
PLACES = [8, 10, 12, 14, 12, 10, 8]


def views(number, places=PLACES):
    """(T,3,16,24), of a wall that slides."""
    noise = ndimage.gaussian_filter(np.random.default_rng(number).normal(size=(16, 60)), 1.5)
    wall = (120 + 40 * noise / noise.std()).clip(0, 220).astype(np.uint8)
    return np.stack([[wall[:, x : x + 24]] * 3 for x in places])


def brightening(video, after=1):
    return video + 4 * (np.arange(1, len(video) + 1) - after).clip(0, 8).astype(np.uint8)[:, None, None, None]


def ws(videos, turn=3):
    a, b, c = (np.stack(videos)[:, t].astype(float) for t in (0, turn, -1))
    ac, ab, cb = (((x - y) ** 2).mean((1, 2, 3)) for x, y in ((a, c), (a, b), (c, b)))
    return pytest.approx((2 * ac / (ab + cb)).mean(), rel=1e-4)


def saved(folder, videos):
    Path(folder).mkdir()
    for number, video in enumerate(videos):
        np.save(Path(folder, f"{number}.npy"), video)
    return folder


def test_animated_webp_files_are_loops(cli, reference):
    cli("score", reference / "inputs/animated_webp/loops", *SCORE)
    record = scores("o")
    assert (record["scores"]["ws_mse"]["n"], record["protocol"]["lengths"]) == (3, [4])
    assert record["scores"]["ws_mse"]["mean"] == pytest.approx(1.133, abs=1e-3)
    assert record["flags"] == []


def test_the_truth_beside_the_loop_is_refused_until_a_half_is_named(cli, reference):
    words = ["score", reference / "inputs/side_by_side/loops", *SCORE]
    said = cli(*words, status=2).err
    assert "two halves" in said
    assert "eval.videos.panel=right" in said
    cli(*words, "eval.videos.panel=right")
    assert scores("o")["scores"]["ws_mse"]["mean"] == pytest.approx(0.949, abs=1e-3)


def test_context_frames_are_refused_until_they_are_counted(cli, reference):
    folder = reference / "inputs/replay_with_context"
    words = ["score", folder / "drawn", *SCORE, "--truth", folder / "recorded", "eval.protocol=replay"]
    assert "eval.videos.real_frames=8" in cli(*words, status=2).err
    cli(*words, "eval.videos.real_frames=8")
    assert scores("o")["scores"]["replay_mse"]["mean"] == pytest.approx(0.161, abs=1e-3)
    assert scores("o")["protocol"]["lengths"] == [8]


@pytest.mark.parametrize("suffix", ["gif", "png", "apng", "webp"])
def test_an_animations_held_frames_count_as_often_as_they_last(tmp_path, suffix):
    videos = [views(number, [8, 10, 12, 12, 12, 10, 9]) for number in range(2)]
    for number, video in enumerate(videos):
        first, *others = (Image.fromarray(frame[0]) for frame in video)
        first.save(tmp_path / f"{number}.{suffix}", save_all=True, append_images=others, duration=50, lossless=True)
    result = stabletrain.score(tmp_path, distances=["mse"])
    assert np.array_equal(result.videos[1], videos[1])


@pytest.mark.parametrize(
    ("axis", "order", "gap", "border", "panel"),
    [
        (2, "tg", 0, 0, "bottom"),
        (3, "gt", 0, 0, "left"),
        (3, "tg", 3, 0, "right"),
        (2, "gt", 2, 2, "top"),
        (3, "tgt", 0, 0, "middle"),
    ],
)
def test_any_panel_is_found_and_the_other_is_its_truth(tmp_path, axis, order, gap, border, panel):
    def joined(number):
        parts = [views(number) if kind == "t" else brightening(views(number)) for kind in order]
        band = np.full_like(parts[0], 255).take(range(gap), axis)
        whole = np.concatenate([piece for part in parts for piece in (band, part)][1:], axis)
        return np.pad(whole, [(0, 0), (0, 0), (border, border), (border, border)], constant_values=255)

    folder = saved(tmp_path / "loops", map(joined, range(2)))
    with pytest.raises(stabletrain.UserError, match=f"eval.videos.panel={panel}"):
        stabletrain.score(folder, distances=["mse"])
    result = stabletrain.score(folder, truth=folder, distances=["mse"], videos={"panel": panel})
    assert result.scores["ws_mse"]["mean"] == ws([brightening(views(number)) for number in range(2)])
    assert result.paths["far_end_mse"]["mean"] == pytest.approx((12 / 127.5) ** 2, rel=1e-4)


def test_a_picture_that_repeats_itself_can_be_scored_whole(tmp_path):
    videos = [np.tile(brightening(views(number)), 2) for number in range(2)]
    result = stabletrain.score(saved(tmp_path / "loops", videos), distances=["mse"], videos={"panel": "whole"})
    assert result.scores["ws_mse"]["mean"] == ws(videos)


def test_context_before_a_loop_is_left_out(cli):
    true = [views(number, [0, 4, *PLACES]) for number in range(2)]
    drawn = [brightening(video, after=3) for video in true]
    words = ["score", saved("loops", drawn), *SCORE, "--truth", saved("true", true)]
    assert "eval.videos.real_frames=3" in cli(*words, status=2).err
    cli(*words, "eval.videos.real_frames=3")
    assert scores("o")["scores"]["ws_mse"]["mean"] == ws([video[2:] for video in drawn])


def test_part_of_a_replays_context_is_found_too(tmp_path):
    true = [views(number, range(0, 24, 2)) for number in range(2)]
    folder = saved(tmp_path / "drawn", [brightening(video[4:], after=4) for video in true])
    with pytest.raises(stabletrain.UserError, match="real_frames=4"):
        stabletrain.score(folder, truth=saved(tmp_path / "true", true), distances=["mse"], protocol="replay")


def test_no_file_is_passed_over_but_notes_and_thumbnails(cli):
    write_mp4(Path("loops/a.mp4"), views(0))
    Path("loops/a.json").write_text("{}")
    np.savez("loops/b.npz", views(1))
    for name in ("a.jpg", "frozen.webp"):
        Image.fromarray(views(0)[0, 0]).save(f"loops/{name}")
    said = cli("score", "loops", *SCORE, status=2).err
    assert [name for name in ("a.jpg", "a.json", "b.npz", "frozen.webp") if name in said] == ["b.npz", "frozen.webp"]
