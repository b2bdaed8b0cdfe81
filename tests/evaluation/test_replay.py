"""The replay score, on a panorama whose answers are known."""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import ndimage
from support import CSGO, LEFT, RIGHT, finish, launch, rows, scores, store_of

import stabletrain
from stabletrain.data.store import Episode
from stabletrain.evaluation.protocols.recorded import best_shifts
from stabletrain.metrics.kid import kid

HEIGHT, WIDTH, STRIDE, GIVEN, STEPS = 24, 48, 4, 12, 18
PLACES = STRIDE * np.r_[np.arange(GIVEN), GIVEN - 2 - np.arange(STEPS)] + 40  # right, then back and further left
SETTINGS = {"protocol": "replay", "length": STEPS, "context": GIVEN, "episodes": 3, "replay": {"drift": 0}}


def panorama(number):
    noise = ndimage.gaussian_filter(np.random.default_rng(number).normal(size=(3, HEIGHT, 160)), (0, 1.5, 1.5))
    return (110 + 35 * noise / noise.std()).clip(0, 220).astype(np.uint8)


def views(number, places=PLACES):
    return np.stack([panorama(number)[..., x : x + WIDTH] for x in places])


@pytest.fixture(scope="module")
def panning(tmp_path_factory):
    actions = np.stack([LEFT if step < 0 else RIGHT for step in np.diff(PLACES)])
    episodes = [Episode(str(n), views(n), actions, held_out=True) for n in range(6)]
    return store_of(tmp_path_factory.mktemp("replay") / "store", episodes).folder


class Painter:
    """It knows each panorama, draws it `offset` pixels off, and brightens what no real frame has shown."""

    def __init__(self, offset=0, brighter=0):
        self.offset, self.brighter = offset, brighter

    def draw(self, number):
        wall = panorama(number)
        wall[..., : PLACES[0]] += self.brighter
        return np.stack([wall[..., x + self.offset :][..., :WIDTH] for x in PLACES[GIVEN:]])

    def rollout(self, frames, actions):
        number = next(n for n in range(6) if (views(n)[:GIVEN] == frames[0].numpy()).all())
        assert actions.shape[1] == len(PLACES) - 1
        assert (actions[0, GIVEN - 1 :].numpy() == LEFT).all()
        return torch.tensor(self.draw(number))[None]


def replayed(model, folder, **settings):
    return stabletrain.evaluate(model, folder, actions="csgo", distances=["mse"], **SETTINGS | settings)


def test_the_error_at_each_step_is_that_of_the_wrong_columns(panning):
    result = replayed(Painter(brighter=30), panning)
    columns = PLACES[GIVEN:, None] + np.arange(WIDTH)  # of the panorama, at each step
    never = columns < PLACES[0]
    gap = (30 / 127.5) ** 2
    assert result.scores["replay_mse"]["mean"] == pytest.approx(gap * never.mean(), rel=1e-4)
    assert [p["mean"] for p in result.paths["replay_mse"]["curve"]] == pytest.approx(gap * never.mean(axis=1), abs=1e-6)
    assert result.scores["misalignment"]["mean"] == 0
    numbers = [int(loop["episode"]) for loop in result.record["loops"]]
    frozen = np.mean([((views(n)[GIVEN:] / 127.5 - views(n)[GIVEN - 1] / 127.5) ** 2).mean() for n in numbers])
    assert 0.7 * frozen < result.references["Last frame repeated"].scores["replay_mse"]["mean"] <= frozen


def test_a_small_shift_is_forgiven_and_reported_and_a_large_one_is_not(panning):
    near, far = (replayed(Painter(offset), panning) for offset in (2, 6))
    edges = []
    for loop in near.record["loops"]:  # the two columns for which nothing moves in stay as they were drawn
        number = int(loop["episode"])
        errors = (Painter(2).draw(number) / 127.5 - views(number)[GIVEN:] / 127.5) ** 2
        edges.append(errors[..., :2].sum() / errors.size)
    assert near.values("replay_mse") == pytest.approx(edges, rel=1e-4)
    assert near.scores["misalignment"]["mean"] == pytest.approx(2 / WIDTH)
    assert far.scores["replay_mse"]["mean"] > 20 * np.mean(edges)
    assert max(far.values("misalignment")) <= 0.05


@pytest.mark.parametrize("seed", range(3))
def test_large_frames_find_their_shift_too(seed):
    rng = np.random.default_rng(seed)
    wall = torch.tensor(ndimage.gaussian_filter(rng.normal(size=(3, 120, 200)), (0, 4, 4)), dtype=torch.float32)
    shifts = torch.tensor(rng.integers(-5, 6, size=(4, 2)))
    drawn = torch.stack([wall[:, 10 + y :, 10 + x :][:, :90, :168] for y, x in shifts])
    found = best_shifts(drawn, wall[:, 10:100, 10:178].expand_as(drawn), torch.zeros(90, 168, dtype=torch.bool))
    assert torch.equal(found, shifts)


def test_kid_is_the_sum_over_pairs_from_different_clips():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(5, 2, 3)), rng.normal(size=(5, 4, 3)) + 0.5

    def mean_kernel(one, other):
        pairs = itertools.permutations(range(5), 2)
        return np.mean([(u @ v / 3 + 1) ** 3 for i, j in pairs for u in one[i] for v in other[j]])

    assert kid(x, y)["mean"] == pytest.approx(mean_kernel(x, x) + mean_kernel(y, y) - 2 * mean_kernel(x, y))
    alike = [kid(*(rng.normal(size=(2, 16, 1, 8)) + 0.2 * rng.normal(size=(2, 16, 6, 8)))) for _ in range(200)]
    assert abs(np.mean([one["mean"] for one in alike])) < 0.05
    assert np.mean([one["ci95"][0] <= 0 <= one["ci95"][1] for one in alike]) > 0.9


def test_a_frozen_frame_does_well_on_kid_and_is_flagged_and_a_fading_one_does_badly(doom):
    class Frozen:
        def __init__(self, contrast):
            self.contrast = contrast

        def rollout(self, frames, actions):
            last = frames[:, -1:].float().expand(-1, actions.shape[1] - frames.shape[1] + 1, -1, -1, -1)
            return last.mean((3, 4), keepdim=True).lerp(last, self.contrast).byte()

    settings = {"length": 4, "episodes": 5, "dino": {"size": 28}, "replay": {"drift": 120}}  # longer than an episode
    frozen, faded = (replayed(Frozen(contrast), doom, **settings) for contrast in (1.0, 0.02))
    assert faded.scores["kid"]["ci95"][0] > frozen.scores["kid"]["mean"]  # three recordings give wide intervals
    reasons = [flag["reason"] for flag in frozen.flags if flag["name"] == "still" and flag["length"] == 120]
    assert len(reasons) == 4
    assert "quarter 4" in reasons[3]
    assert frozen.record["drift"]["steps"][-1] == 120
    assert frozen.record["drift"]["change"] == pytest.approx([0] * 4, abs=0.01)
    assert len(frozen.record["drift"]["real_curve"]) == 16


@pytest.mark.plots
def test_it_runs_in_training_on_any_ranks_and_batch_size_and_in_compare(cli, recipe):
    words = ["train", recipe, "eval.protocol=replay", "eval.length=6", "eval.replay.drift=8", "eval.dino.size=14"]
    words += ["eval.replay.drift_episodes=3", "train.steps=3"]
    assert "Replay MSE" in cli(*words, "out=one", "wandb.mode=offline").out
    finish(launch(*words, "out=two", "train.devices=2", "eval.batch_size=1"))
    one, two = (json.loads(Path(run, "evaluations/test-0000000/scores.json").read_text()) for run in ("one", "two"))
    assert one["protocol"] == two["protocol"]
    assert one["scores"].keys() >= {"replay_mse", "misalignment", "kid"}
    for name, score in one["scores"].items():
        assert score["mean"] == pytest.approx(two["scores"][name]["mean"], rel=0.01), name
    assert [row["step"] for row in rows("one", "validation") if "kid" in row and "replay_mse" in row] == [0, 3]
    assert "Replay MSE" in cli("compare", "one", "two", "out=table").out
    assert all(title in Path("table/report.html").read_text() for title in ("Against the horizon", "Drift", "Recorded"))
    cli("evaluate", "one", "eval.protocol=turn", "eval.length=2", "out=loops")
    assert "different protocols" in cli("compare", "one", "loops", status=2).err


def test_a_run_that_was_stored_with_regional_scores_is_shown_compared_and_trained_on(cli, recipe):
    words = ["eval.protocol=replay", "eval.length=2", "eval.replay.drift=0", "train.steps=1"]
    cli("train", recipe, *words, "out=new")
    shutil.copytree("new", "old")
    for path in Path("old").rglob("scores.json"):
        record = json.loads(path.read_text())
        record["protocol"]["replay"] |= {"window": 4, "regions": "aligned recorded frames"}
        record["scores"]["seen_mse"] = record["scores"]["replay_mse"] | {"share": 0.1}
        for loop in record["loops"]:
            loop["values"]["2"]["seen_mse"] = loop["values"]["2"]["replay_mse"]
        path.write_text(json.dumps(record))
    marker, config = Path("old/run.json"), Path("old/config.yaml")
    marker.write_text(marker.read_text().replace('"drift_episodes"', '"window": 4, "drift_episodes"'))
    config.write_text(config.read_text().replace("    drift_episodes", "    window: 4\n    drift_episodes"))
    assert "window: 4" in config.read_text()
    assert "Seen before, MSE" in cli("compare", "old", "out=alone").out
    assert "Replay MSE" in cli("compare", "old", "new", "out=both").out
    cli("train", config, "train.steps=2")
    assert rows("old", "validation")[-1]["step"] == 2
    assert "is not a setting" in cli("train", recipe, *words, "eval.replay.window=4", status=2).err


def test_the_change_in_long_runs_is_a_share_of_the_recordings(tmp_path):
    class Blinking:
        def rollout(self, frames, actions):
            steps = torch.arange(1, actions.shape[1] - frames.shape[1] + 2)
            return frames[:, -1:] + (5 * (steps % 2)).byte()[:, None, None, None]

    rng, blinks = np.random.default_rng(0), (20 * (np.arange(40) % 2)).astype(np.uint8)[:, None, None, None]
    pictures = rng.integers(200, size=(6, 3, 16, 16), dtype=np.uint8)
    store_of(
        tmp_path / "data", [Episode(str(n), one + blinks, np.stack([LEFT] * 39)) for n, one in enumerate(pictures)]
    )
    settings = {"context": 4, "length": 4, "episodes": 3, "dino": {"size": 14}, "replay": {"drift": 8}}
    result = replayed(Blinking(), {"path": str(tmp_path / "data"), "test_split": "all"}, **settings)
    assert result.record["drift"]["change"] == pytest.approx([0.25] * 4)


def test_it_picks_the_best_checkpoint(cli, doom):
    words = [f"data.path={doom}", "eval.protocol=replay", "eval.length=2", "eval.replay.drift=0", "eval.distances=mse"]
    words += ["train.steps=1", "train.batch_size=1", "eval.episodes=2", "wandb.mode=disabled", "out=run"]
    cli("train", "doom/control", *words)
    best, curve = json.loads(Path("run/checkpoints/best/best.json").read_text()), rows("run", "validation")
    assert (best["score"], best["mean"]) == ("replay_mse", min(row["replay_mse"] for row in curve))


def test_another_programs_videos_score_as_its_rollout_does(cli, panning):
    painter = Painter(1, 30)
    result = replayed(painter, panning)
    for number in (int(loop["episode"]) for loop in result.record["loops"]):
        drawn = np.concatenate([views(number)[GIVEN - 1 : GIVEN], painter.draw(number)])
        for folder, video in (("drawn", drawn), ("true", views(number))):
            Path(folder).mkdir(exist_ok=True)
            np.save(f"{folder}/{number}.npy", video.transpose(0, 2, 3, 1))
    words = ["score", "drawn", "eval.protocol=replay", "eval.distances=mse", "out=o"]
    assert "Add --truth" in cli(*words, status=2).err
    cli(*words, "--truth", "true")
    assert {k: v["mean"] for k, v in scores("o")["scores"].items()} == pytest.approx(
        {k: v["mean"] for k, v in result.scores.items()}, rel=1e-3
    )


def test_what_a_replay_cannot_do_is_refused(panning):
    with pytest.raises(stabletrain.UserError, match="Lower those"):
        replayed(Painter(), panning, length=40)
    with pytest.raises(stabletrain.UserError, match="follows the recorded actions"):
        replayed(Painter(), panning, action=CSGO.loop)


@pytest.mark.parametrize(("length", "steps"), [(2, [1, 2]), (3, [1, 2, 3]), (4, [1, 2, 3, 4]), (10, [2, 5, 7, 10])])
def test_a_costly_distance_is_the_mean_over_at_most_four_steps(panning, length, steps):
    def grey_levels(x, y):
        return (x - y).abs().mean((1, 2, 3)) * 127.5

    class Brightening:
        """At step t it draws the truth, t grey levels brighter."""

        def rollout(self, frames, actions):
            clips = (views(number)[start:] for number in range(6) for start in range(STEPS))
            truth = next(clip[GIVEN:] for clip in clips if np.array_equal(clip[:GIVEN], frames[0]))
            return torch.tensor(np.stack([truth[t] + t + 1 for t in range(length)]))[None]

    settings = SETTINGS | {"length": length}
    result = stabletrain.evaluate(Brightening(), panning, actions="csgo", distances=[grey_levels], **settings)
    assert result.scores["replay_grey_levels"]["mean"] == pytest.approx(np.mean(steps), abs=1e-3)
