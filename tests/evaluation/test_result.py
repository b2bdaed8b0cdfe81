"""What is stored in scores.json is what its types say, and others change it through `Result`."""

import pytest
from support import ROOT, scores

from stabletrain import UserError
from stabletrain.evaluation.record import Record
from stabletrain.evaluation.result import Result

OLD_RUN = ROOT / "tests/fixtures/format1/run"


def test_every_stored_key_has_a_type(finished):
    for record in (scores(OLD_RUN), scores(finished("run"))):
        assert Record.__required_keys__ <= record.keys() <= Record.__annotations__.keys() | {"inverse_similarity"}


def test_the_stored_similarity_of_an_earlier_release_is_read_as_a_heat_map():
    old, (key, new) = scores(OLD_RUN)["inverse_similarity"], *Result.read(OLD_RUN).heat_maps.items()
    assert key == "inverse_similarity"
    assert (new["rows"], new["columns"], new["values"]) == (old["actions"], old["actions"], old["cosines"])


def test_changes_reach_the_file(tmp_path):
    result, first = Result.read(OLD_RUN), Result.read(OLD_RUN / "evaluations/test-0000000")
    result.add_notes("One.")
    result.add_flag("still", "it hardly moves")
    result.add_findings({"mine": [1]})
    result.set_step(9)
    result.set_milestone("best", 3, first)
    result.set_training_seconds(2.5)
    with pytest.raises(UserError, match="would replace scores"):
        result.add_findings({"scores": {}})
    result.save(tmp_path)
    old = Result.read(OLD_RUN).record
    assert scores(tmp_path) == old | {
        "notes": [*old["notes"], "One."],
        "flags": [{"name": "still", "length": 2, "reason": "it hardly moves"}],
        "mine": [1],
        "step": 9,
        "best": {"step": 3, "scores": first.scores, "flags": None},
        "cost": old["cost"] | {"training_seconds": 2.5},
    }
