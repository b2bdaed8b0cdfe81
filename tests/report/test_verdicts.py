"""A verdict claims no more than the paired interval and the checks support."""

import numpy as np
import pytest
from support import ROOT

from stabletrain.evaluation.measures import checks
from stabletrain.evaluation.pooled import pool
from stabletrain.evaluation.result import Result
from stabletrain.metrics.intervals import estimate
from stabletrain.report import meanings
from stabletrain.report.curves import Curve, Plot, colours
from stabletrain.report.verdict import comparison_verdict, evaluation_verdict, run_verdict, training_verdict

SPREAD = np.random.default_rng(0).uniform(0.8, 1.4, 20)


def result(ws, discrepancy=None, flag=None):
    columns = {"ws_mse": list(ws), "discrepancy_mse": list(ws if discrepancy is None else discrepancy)}
    loops = [{"episode": n, "values": {"2": {k: v[n] for k, v in columns.items()}}} for n in range(len(ws))]
    record = {"protocol": {"lengths": [2]}, "loops": loops, "notes": [], "cost": {}, "flags": []}
    made = Result(record | {"scores": {"ws_mse": estimate(list(ws), range(len(ws)))}}, {})
    if flag:
        made.add_flag(flag, "a reason")
    return made


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        (result(SPREAD), result(SPREAD / 10), "Fine-tuning helped"),
        (result(SPREAD, flag="blurred"), result(SPREAD / 10), "Fine-tuning helped"),
        (result(SPREAD), result(SPREAD * 0, flag="pasted"), "No gain can be claimed"),
        (result(SPREAD), result(SPREAD[::-1]), "no clear difference"),
        (result(SPREAD), result(SPREAD + 0.1), "made the score worse"),
        (
            result(SPREAD),
            result(SPREAD + 0.1, flag="flat"),
            "made the score worse, and the fine-tuned model is flagged",
        ),
        (result(SPREAD), result(SPREAD, flag="flat"), "the model is worse"),
        (result(SPREAD * 0, flag="pasted"), result(SPREAD), "got worse"),
        (result(SPREAD[:3]), result(SPREAD[:3] / 10), "too early"),
        (result(SPREAD), result(SPREAD - 0.05), "not clearly better than no memory"),
        (result(SPREAD), result(SPREAD / 10, discrepancy=SPREAD), "mixed"),
    ],
)
def test_did_it_help(before, after, words):
    verdict = training_verdict(before, after)
    assert words in verdict.sentence
    assert (verdict.tone == "good") == (words == "Fine-tuning helped")


def test_equal_models_are_seldom_told_apart():
    rng = np.random.default_rng(1)
    pairs = (map(result, rng.gamma(4, 0.05, 16) + rng.gamma(2, 0.05, (2, 16))) for _ in range(200))
    assert np.mean([training_verdict(*pair).tone == "good" for pair in pairs]) <= 0.04


def test_neither_a_cheat_nor_a_lucky_seed_is_best():
    runs = {"base": result(SPREAD), "cheat": result(SPREAD * 0, flag="pasted"), "memory": result(SPREAD / 10)}
    assert comparison_verdict(runs).sentence.startswith("memory is best")
    assert "face value" in evaluation_verdict("cheat", runs["cheat"]).sentence
    base, lucky = ({n: result(SPREAD / 2 + s) for n, s in enumerate(own)} for own in ([0, 0, 0], [-0.3, 0.05, -0.1]))
    single = comparison_verdict({"base": base[0], "lucky": lucky[0]})
    assert single.tone == "good"
    assert "Other training seeds may differ" in single.evidence
    assert "no clear winner" in comparison_verdict({"base": pool(base), "lucky": pool(lucky)}).sentence


def test_a_leader_that_was_flagged_in_validation_is_in_doubt():
    runs = {"base": result(SPREAD), "memory": result(SPREAD / 10)}
    runs["memory"].set_validation({"flagged": 1.0, "flag_flat": 1.0})
    verdict = comparison_verdict(runs)
    assert verdict.tone == "unsure"
    assert verdict.sentence.endswith("On the validation loops memory is flagged (flat).")


def test_scores_from_before_the_checks_get_no_praise():
    folders = sorted((ROOT / "tests/fixtures/format1/run/evaluations").iterdir())
    assert run_verdict({folder.name: Result.read(folder) for folder in folders}).tone != "good"
    unchecked = result(SPREAD / 10)
    del unchecked.record["flags"]
    assert "no check says" in training_verdict(result(SPREAD), unchecked).sentence


def test_every_flag_that_the_checks_raise_has_a_meaning():
    rng, raised = np.random.default_rng(0), set()
    names = ["speed_out", "speed_back", "continuity", "pasted", "teleport", "no_way_out", "glitch", "colour_shift"]
    for _ in range(300):
        measures = {name: {"mean": rng.uniform(-1, 3), "n": 9, "undefined": 0} for name in (*names, *checks.LOOKS)}
        raised |= {name for name, _ in checks.flags(measures, {"n": 9, "undefined": 9})}
    assert raised | {"trained_on", "still_wins"} == meanings.FLAGS.keys()


def test_references_do_not_flatten_curves_and_colours_do_not_repeat():
    def curve(height):
        return Curve([1, 2], [{"mean": height / 2}, {"mean": height}])

    panels = {"one": {"a": curve(0.01), "b": curve(0.02), "far": curve(5)}, "two": {"b": curve(1)}}
    one, two = Plot(panels, "step", ["far"]).figure().axes
    assert one.get_ylim()[1] < 0.03
    assert one.texts[0].get_text() == "↑ far reaches 5"
    assert one.lines[1].get_color() == two.lines[0].get_color() != one.lines[0].get_color()
    assert all(len(set(colours(range(count)).values())) == count for count in range(1, 65))


@pytest.mark.parametrize(
    ("ws", "tone", "words"),
    [
        (SPREAD / 10, "good", "comes back closer"),
        (SPREAD, "unsure", "no clear sign"),
        (SPREAD[:3] / 10, "unsure", "too early"),
    ],
)
def test_one_model_is_held_against_having_no_memory(ws, tone, words):
    verdict = evaluation_verdict("mine", result(ws))
    assert verdict.tone == tone
    assert words in verdict.sentence


def test_the_best_run_must_also_beat_no_memory_and_have_been_checked():
    assert "not clearly better" in comparison_verdict({"a": result(SPREAD + 0.1), "b": result(SPREAD)}).sentence
    runs = {"base": result(SPREAD), "memory": result(SPREAD / 10)}
    del runs["memory"].record["flags"]
    assert comparison_verdict(runs).tone == "unsure"
    assert "No check" in evaluation_verdict("memory", runs["memory"]).sentence
