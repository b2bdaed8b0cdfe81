"""The evaluator cannot be fooled. Its limits were set on the first map, and are held to on the second."""

import fakes
import numpy as np
import pytest
import torch
from support import store_of

import stabletrain
from stabletrain.data.store import Episode, EpisodeStore
from stabletrain.evaluation.api import prepare, python_config
from stabletrain.evaluation.measures.real_motion import step_motion
from stabletrain.evaluation.sources.external_model import ForeignModel
from stabletrain.report.checks import check_table

EXPECTED = {
    "perfect": set(),
    "forgets": set(),
    "frozen": {"still", "undefined"},
    "frozen with noise": {"still"},
    "pure noise": {"incoherent", "noisy", "off_colour"},
    "fades to one colour": {"flat"},
    "blurs": {"blurred"},
    "turns the wrong way": {"wrong_way"},
    "turns at half speed": {"wrong_speed"},
    "moves anyhow, then pastes": {"wrong_way", "pasted"},
    "forgets, then pastes": {"pasted"},
    "forgets, then dissolves": {"pasted"},
    "forgets, with noise at b": {"glitch", "noisy", "off_colour"},
    "forgets, and blends a into c": {"glitch"},
    "stalls halfway": {"wrong_speed"},
}


@pytest.fixture(autouse=True, scope="module")
def aligned_once():
    """Aligning is most of the cost here, and the fakes share most of their pairs of frames."""
    known = {}

    def remembered(before, after, overlay=None):
        shape, before, after = before.shape[:2], before.flatten(0, 1), after.flatten(0, 1)
        keys = [hash(x.numpy().tobytes() + y.numpy().tobytes()) for x, y in zip(before, after, strict=True)]
        if new := [row for row, key in enumerate(keys) if key not in known]:
            known.update(zip((keys[row] for row in new), step_motion(before[new], after[new], overlay), strict=True))
        return np.stack([known[key] for key in keys]).reshape(*shape, -1)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("stabletrain.evaluation.protocols.base.step_motion", remembered)
        yield


def names(result):
    return {flag["name"] for flag in result.flags}


@pytest.mark.parametrize("level", ["my_way_home", "health_gathering_supreme"])
def test_each_fault_is_flagged_for_its_own_reason(level):
    data = {"record": {"map": level, "episodes": 26, "length": 2, "seed": 4}, "test_split": 0.99}
    config = python_config(data, "csgo", ["mse"], {"episodes": 12, "context": 1})
    _, evaluator = prepare(fakes.Replay([], []), config, None, "test")
    results = {
        name: evaluator.score(ForeignModel(fakes.Replay(videos, evaluator.starts), evaluator.footage.space, (30, 56)))
        for name, videos in fakes.make(fakes.simulate(evaluator.dataset.store, evaluator.starts)).items()
    }
    found = {name: names(result) for name, result in results.items()}
    found["fades to one colour"].discard("off_colour")  # true or not, as the map's colours have it
    found["forgets, then dissolves"].discard("wrong_speed")
    assert found == EXPECTED

    ws = {name: result.scores["ws_mse"]["mean"] for name, result in (results | results["perfect"].references).items()}
    assert ws["perfect"] == pytest.approx(ws["Simulator"])
    assert ws["perfect"] < 0.05
    assert ws["forgets"] == pytest.approx(1, abs=0.3)
    assert ws["Unrelated frames"] == pytest.approx(1, abs=0.3)
    assert ws["frozen"] is None
    assert ws["forgets, then pastes"] == ws["First frame pasted"] == 0
    references = results["perfect"].references
    assert not references["Simulator"].flags
    assert "pasted" in names(references["First frame pasted"])

    perfect, pasting = results["perfect"].paths, results["forgets, then pastes"].paths
    assert perfect["truth_mse"]["mean"] == 0
    assert perfect["way_back_mse"]["mean"] < 0.1 * pasting["way_back_mse"]["mean"]
    curve = [point["mean"] for point in pasting["way_back_mse"]["curve"]]
    assert len(curve) == fakes.N
    assert curve[-1] == 0
    assert curve[-2] > 2 * curve[0]


@pytest.fixture(scope="module")
def unsimulated(arena, tmp_path_factory):
    """The arena's frames and actions, as anyone's recording. Its poses only say where the player is at rest."""
    store, folder = EpisodeStore(arena), tmp_path_factory.mktemp("unsimulated") / "store"
    episodes = range(len(store))
    store_of(
        folder, [Episode(store.index[e]["name"], store.frames(e), store.actions(e), store.poses(e)) for e in episodes]
    )
    return folder


def evaluator_on(folder, **settings):
    config = python_config({"path": str(folder), "test_split": 0.99}, "csgo", ["mse"], {"episodes": 12} | settings)
    return prepare(fakes.Replay([], []), config, None, "test")[1]


def scored(evaluator, videos):
    model = fakes.Replay(videos, evaluator.starts) if isinstance(videos, torch.Tensor) else videos
    return evaluator.score(ForeignModel(model, evaluator.footage.space, (30, 56)))


def test_the_same_faults_are_flagged_in_the_arena_with_and_without_the_simulator(arena, unsimulated):
    evaluators = [evaluator_on(folder, context=1, episodes=10) for folder in (arena, unsimulated)]
    assert evaluators[0].starts == evaluators[1].starts
    models = fakes.make(fakes.simulate(EpisodeStore(arena), evaluators[0].starts))
    for evaluator in evaluators:
        results = {name: scored(evaluator, videos) for name, videos in models.items()}
        found = {name: names(result) for name, result in results.items()}
        for name, expected in EXPECTED.items():
            assert found[name] >= expected - {"off_colour"}, name
            assert bool(found[name]) == bool(expected), name
        assert "pasted" in names(results["perfect"].references["First frame pasted"])


def test_coming_home_through_a_wall_is_a_teleport_and_turning_alone_stands_still(arena):
    evaluator = evaluator_on(arena, context=1, protocol="wall", length=12)
    true = torch.stack([evaluator.scoring.trial(start.number, 12).truth for start in evaluator.starts]).float()
    retracing = torch.cat([true[:, :13], true[:, :12].flip(1)], dim=1)
    assert not names(scored(evaluator, true)) & {"teleport", "still", "pasted"}
    result = scored(evaluator, retracing)
    assert "teleport" in names(result)
    assert result.scores["ws_mse"]["mean"] == 0
    assert "still" in names(scored(evaluator, fakes.Turning()))


@pytest.mark.parametrize("simulated", [True, False])
def test_in_a_replay_the_true_frames_beat_every_fake(arena, unsimulated, simulated):
    settings = {"context": 24, "protocol": "replay", "length": 24, "replay": {"drift": 0}, "episodes": 6}
    evaluator = evaluator_on(arena if simulated else unsimulated, **settings)
    store = evaluator.dataset.store
    true = torch.tensor(np.stack([store.frames(s.episode)[s.position :][:25] for s in evaluator.starts])).float()
    models = {
        "true": true,
        "teleports": fakes.teleporting(true),
        "turns": fakes.Turning(),
        "frozen": true[:, :1].expand_as(true),
        "backwards": torch.cat([true[:, :1], true[:, 1:].flip(1)], dim=1),
        "fades": true.lerp(true.mean((1, 3, 4), keepdim=True), torch.linspace(0, 1, 25)[:, None, None, None]),
    }
    results = {name: scored(evaluator, model) for name, model in models.items()}
    results |= results["true"].references
    error = {name: result.scores["replay_mse"]["mean"] for name, result in results.items()}
    assert error.pop("true") == 0
    assert not results["true"].flags
    assert min(error.values()) > 1e-3
    assert "teleport" in names(results["teleports"])
    assert "teleport" not in names(results["turns"])
    assert "still" in names(results["frozen"])
    assert "flat" in names(results["fades"])
    assert results["backwards"].flags
    assert error["frozen"] == error["Last frame repeated"]
    assert error["Real frames turned"] < error["frozen"]
    assert ("Simulator, exact bins" in results) == simulated
    if simulated:
        assert error["Simulator, exact bins"] < 0.5 * min(error["turns"], error["Real frames turned"])


def test_a_loop_whose_turning_point_is_its_start_is_flagged(doom):
    class Circling:
        def rollout(self, frames, actions):
            return torch.stack([frames[:, -1].roll(7 * min(t, 16 - t), -1) for t in range(1, 17)], dim=1)

    result = stabletrain.evaluate(
        stabletrain.load("doom-small"), doom, distances=["mse"], episodes=3, action="mouse_x_-1000", length=18
    )
    assert "no_way_out" in names(result.references["Simulator"])
    assert "no_way_out" in names(result)
    episodes = EpisodeStore(doom)
    plain = store_of(
        doom.parent / "plain", [Episode(str(e), episodes.frames(e), episodes.actions(e)) for e in range(6)]
    )
    result = stabletrain.evaluate(Circling(), plain.folder, actions="csgo", distances=["mse"], episodes=3, length=8)
    assert "no_way_out" in names(result)


def test_the_check_for_teleports_does_not_apply_where_every_true_loop_ends_at_home(doom):
    evaluator = evaluator_on(doom, context=1, length=8)
    true = torch.stack([evaluator.scoring.trial(start.number, 8).truth for start in evaluator.starts]).float()
    assert ["Teleport", "does not apply"] in check_table({"model": scored(evaluator, true)})[0]
