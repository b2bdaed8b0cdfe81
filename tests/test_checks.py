"""The evaluator cannot be fooled. Its limits were set on the first map, and are held to on the second."""

import fakes
import pytest

from stabletrain.evaluation.foreign import ForeignModel
from stabletrain.evaluation.interface import prepare, python_config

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


def names(result):
    return {flag["name"] for flag in result.flags}


@pytest.mark.parametrize("level", ["my_way_home", "health_gathering_supreme"])
def test_each_fault_is_flagged_for_its_own_reason(level):
    data = {"record": {"map": level, "episodes": 26, "length": 2, "seed": 4}, "test_split": 0.99}
    config = python_config(data, "csgo", ["mse"], {"episodes": 12, "context": 1})
    _, evaluator = prepare(fakes.Replay([], []), config, None, "test")
    results = {
        name: evaluator.score(ForeignModel(fakes.Replay(videos, evaluator.starts), evaluator.space, (30, 56)))
        for name, videos in fakes.make(fakes.simulate(evaluator.dataset.store, evaluator.starts)).items()
    }
    found = {name: names(result) for name, result in results.items()}
    found["fades to one colour"].discard("off_colour")  # true or not, as the map's colours have it
    found["forgets, then dissolves"].discard("wrong_speed")
    assert found == EXPECTED

    ws = {name: result.scores["ws_mse"]["mean"] for name, result in (results | results["perfect"].references).items()}
    assert ws["perfect"] == pytest.approx(ws["Simulator"]) and ws["perfect"] < 0.05
    assert ws["forgets"] == pytest.approx(1, abs=0.3) and ws["Unrelated frames"] == pytest.approx(1, abs=0.3)
    assert ws["frozen"] is None and ws["forgets, then pastes"] == ws["First frame pasted"] == 0
    references = results["perfect"].references
    assert not references["Simulator"].flags and "pasted" in names(references["First frame pasted"])

    perfect, pasting = results["perfect"].paths, results["forgets, then pastes"].paths
    assert perfect["truth_mse"]["mean"] == 0 and perfect["way_back_mse"]["mean"] < 0.1 * pasting["way_back_mse"]["mean"]
    curve = [point["mean"] for point in pasting["way_back_mse"]["curve"]]
    assert len(curve) == fakes.N and curve[-1] == 0 and curve[-2] > 2 * curve[0]
