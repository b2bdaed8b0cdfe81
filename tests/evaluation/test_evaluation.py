"""The evaluator, on a world whose answers are known."""

import numpy as np
import pytest
import torch
from support import CSGO, LEFT, RIGHT, SIZE, make_store, random_frames, store_of, tiny_model

from stabletrain.config.evaluation import EvalSettings
from stabletrain.data.dataset import Dataset
from stabletrain.data.splits import split
from stabletrain.data.store import Episode
from stabletrain.evaluation.evaluator import Evaluator
from stabletrain.evaluation.measures.distances import load_distances
from stabletrain.evaluation.protocols.starts import choose_starts


def score(store, model, **settings):
    settings = EvalSettings(**{"distances": ["mse"], "episodes": 12, "context": 8, "length": 3} | settings)
    return Evaluator(model, Dataset(store, split(store, 0.5)), "test", settings, load_distances(settings)).score(model)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return make_store(tmp_path_factory.mktemp("evaluation") / "store")


def scrolling(right):
    """A model that scrolls its last real frame by a pixel for LEFT, and by `right` pixels for RIGHT."""
    model, seen = tiny_model(), []

    def rollout(frames, actions, seed):
        seen.append((frames.numpy(), actions))
        shifts = np.cumsum([1 if (a == LEFT).all() else right for a in actions[0, frames.shape[1] - 1 :]])
        return torch.stack([frames[:, -1].roll(int(shift), -1) for shift in shifts], dim=1)

    model.rollout = rollout
    return model, seen


def test_a_model_gets_real_context_then_n_steps_out_and_back(store):
    model, seen = scrolling(right=-1)
    result = score(store, model, length=[3, 2])
    assert result.scores["ws_mse"]["mean"] == 0
    assert result.scores["ws_mse"]["dynamics"]["mean"] > 0.1
    loop, (frames, actions) = result.record["loops"][0], seen[0]
    episode, end = int(loop["episode"].rpartition("-")[2]), loop["position"]
    assert (frames[0] == store.frames(episode)[end - 7 : end + 1]).all()
    assert (actions[0] == [*store.actions(episode)[end - 7 : end], *[LEFT] * 3, *[RIGHT] * 3]).all()
    assert seen[1][1].shape[1] == 7 + 4
    assert list(result.record["by_length"]) == ["3", "2"]


def test_a_model_that_sticks_at_the_turn_scores_two(store):
    assert score(store, scrolling(right=0)[0]).scores["ws_mse"]["mean"] == pytest.approx(2)


def test_a_frozen_model_is_undefined(store):
    result = score(store, scrolling(right=0)[0], action="w")
    assert [result.scores["ws_mse"][key] for key in ("mean", "n", "undefined")] == [None, 12, 12]


def test_batch_size_changes_no_score_and_the_worst_loops_are_kept(store):
    one, many = (score(store, tiny_model(), batch_size=size) for size in (1, 5))
    assert one.values("ws_mse") == pytest.approx(many.values("ws_mse"), rel=0.01)
    assert one.record["worst"] == np.argsort(one.values("ws_mse"))[::-1][:4].tolist()
    assert set(one.videos) == {0, 1, 2, 3, *one.record["worst"]}
    assert score(store, tiny_model(), seed=1).record["protocol"]["starts"] != one.record["protocol"]["starts"]


def test_starts_are_spread_over_episodes_and_at_rest_where_poses_tell(tmp_path):
    poses = np.zeros((20, 5))
    poses[:, 0] = np.minimum(np.arange(20), 14)  # it stops at frame 14
    episodes = [Episode(str(n), random_frames(20, 3, *SIZE), np.stack([CSGO.vector()] * 19), poses) for n in range(3)]
    starts, _ = choose_starts(store_of(tmp_path / "store", episodes), [0, 2], EvalSettings(episodes=10, context=4))
    assert sorted((s.episode, s.position) for s in starts) == [(e, p) for e in (0, 2) for p in range(15, 20)]
