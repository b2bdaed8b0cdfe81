"""The recipe new-game: from an environment to a comparison, and how it is sized."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from support import same_weights, scores, weights

from stabletrain.config.sweep import plan_sweep
from stabletrain.config.yaml_files import read_yaml
from stabletrain.sweep.sizing import sized_sweep

RECORD = ["record", "env=games:Room-v0", "out=store", "episodes=6", "length=30", "hold_out=2"]
SMALL = [
    *("model.new.channels=[8,8]", "model.new.cond_channels=16", "train.batch_size=2", "train.accelerator=cpu"),
    *("eval.episodes=3", "eval.validation_episodes=1", "eval.length=3", "eval.context=4", "eval.distances=mse"),
    *("methods.memory.scene.steps=2", "wandb.mode=disabled"),
]


@pytest.fixture(autouse=True)
def short_trials(monkeypatch):
    monkeypatch.setattr("stabletrain.data.recording.gym_recorder.TRIAL_STEPS", 1)


def test_two_commands_lead_from_a_game_to_its_comparison(cli, points_in_this_process):
    cli(*RECORD, "poses=games:camera", "check_poses=false")
    command, out = ["train", "new-game", "data.path=store", "minutes=0.001", *SMALL], Path("runs/new-game")
    assert "Base is too weak for stability to mean anything" in cli(*command).out
    assert "too weak for stability" in (out / "report.html").read_text()
    methods = {run: list(scores(out / run)["model"]["methods"]) for run in ("Base", "Control", "Memory")}
    assert methods == {"Base": [], "Control": [], "Memory": ["memory"]}
    protocol = scores(out / "Memory")["protocol"]
    assert (protocol["outward_action"], protocol["resolution"]) == (["anticlockwise"], [24, 40])

    before, sizes = weights(out / "Memory"), (out / "sizes.yaml").read_text()
    assert "was sized for 0.001" in cli(*command, "minutes=5", status=2).err
    assert "Timing a few steps" not in cli(*command).out
    assert same_weights(weights(out / "Memory"), before)
    assert (out / "sizes.yaml").read_text() == sizes


@pytest.fixture
def sized(cli, monkeypatch):
    """On a device where a step takes a millisecond for each channel of the first level, and thrice that with memory."""

    def cost(config, out):
        return SimpleNamespace(step_seconds=config.model.new.channels[0] / 1000 * (3 if config.methods.memory else 1))

    cli(*RECORD)
    monkeypatch.setattr("stabletrain.sweep.sizing.training_cost", cost)
    return lambda *words: sized_sweep(lambda sizes: plan_sweep("new-game", ["data.path=store", *words], sizes))


def test_more_time_buys_a_larger_model_and_every_fine_tune_takes_as_many_steps(sized):
    for minutes, width, base_steps, steps in ((2, 16, 4500, 562), (8, 32, 9000, 1125), (64, 64, 36_000, 4500)):
        sweep = sized(f"minutes={minutes}", f"out=in-{minutes}")
        assert (sweep.pretraining.model.new.channels[0], sweep.pretraining.train.steps) == (width, base_steps)
        assert [point.training.train.steps for point in sweep.points[1:]] == pytest.approx([steps, steps], abs=1)


def test_typed_sizes_win_and_the_schedule_follows_them(sized):
    sweep = sized("minutes=8", "sweep.pretrain.train.steps=90", "train.steps=7", "model.new.channels=[8,8]")
    assert (sweep.pretraining.train.steps, sweep.points[-1].training.train.steps) == (90, 7)
    assert sweep.pretraining.model.new.channels == [8, 8]
    assert sweep.pretraining.train.pool.max_length == [[30, 1], [60, 16]]
    assert read_yaml(Path("runs/new-game/sizes.yaml"))["model"]["frame_size"] == [24, 40]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["new-game"], "data.path is not set"),
        (["new-game", "minutes=0"], "minutes: got 0"),
        (["new-game", "model.checkpoint=doom-small"], "trains its own"),
        (["new-game", "sweep.slurm=true"], "measured on this machine"),
        (["doom/table1", "minutes=5"], "go together"),
    ],
)
def test_what_it_cannot_do_is_refused_at_once(cli, words, cause):
    assert cause in cli("train", *words, status=2).err
