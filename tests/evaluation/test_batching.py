"""Videos are measured together, in calls whose size changes no number."""

import pytest
import torch
from torch.profiler import profile

import stabletrain
from stabletrain.evaluation.api import prepare, python_config
from stabletrain.evaluation.measures import batching


@pytest.fixture(params=["turn", "replay"])
def measure(request, doom, monkeypatch):
    """From so many of eight drawn videos, and the pixels in a call, to what is measured on them."""
    settings = {"protocol": request.param, "episodes": 8, "length": 4, "context": 4}
    settings |= {"replay": {"drift": 0}} if request.param == "replay" else {}
    config = python_config(doom, None, ["mse"], settings)
    model, evaluator = prepare(stabletrain.load("doom-small"), config, None, "test")
    trials = [evaluator.scoring.trial(number, 4) for number in range(8)]
    for trial in trials:
        trial.video = torch.cat([trial.video, model.rollout(trial.video[None], trial.loop.actions[None])[0]])

    def measured(count, pixels):
        monkeypatch.setattr(batching, "CPU_PIXELS", pixels)
        return evaluator.scoring.measure_trials(trials[:count], torch.device("cpu"))

    return measured


def test_a_video_is_measured_alike_in_any_company_and_in_calls_of_any_size(measure):
    for together, apart in zip(measure(8, batching.GPU_PIXELS), measure(7, 1), strict=False):
        assert together.values == pytest.approx(apart.values, abs=1e-4)
        assert together.signs == pytest.approx(apart.signs, abs=1e-3, nan_ok=True)


def test_eight_videos_need_no_more_alignments_than_one(measure):
    def solves(count):
        with profile() as recorded:
            measure(count, batching.GPU_PIXELS)
        return sum(event.name == "aten::linalg_solve_ex" for event in recorded.events())

    measure(8, batching.GPU_PIXELS), measure(1, batching.GPU_PIXELS)  # the true motion is measured only once
    assert 0 < solves(8) == solves(1)
