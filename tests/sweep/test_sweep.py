import csv
import json
from pathlib import Path

import pytest
from support import finish, launch, scores, wait_for

from stabletrain import UserError
from stabletrain.config.sweep import plan_sweep
from stabletrain.report.comparison import Entry, write_comparison


def table(folder):
    return {row["run"]: row for row in csv.DictReader(Path(folder, "table1.csv").read_text().splitlines())}


def test_only_commas_outside_brackets_make_a_grid():
    plan = plan_sweep(
        "doom/lcl", ["methods.long_context.length=4,8", "seed=0,1", "eval.distances=[dino,mse]", "out=a,b"]
    )
    assert [point.name for point in plan.points] == [f"length={n},seed={s}" for n in (4, 8) for s in (0, 1)]
    last = plan.points[-1].training
    assert (last.seed, last.methods.long_context.length, last.eval.distances, plan.out) == (
        1,
        8,
        ["dino", "mse"],
        "a,b",
    )


def test_table1_trains_each_method_once():
    points = plan_sweep("csgo/table1", []).points
    assert len(points) == 8
    assert {point.trained_in for point in points} == {None, "training/Control", "training/LCL", "training/IRP"}
    assert [bool(point.scoring["methods"]["refinement"]) for point in points] == [False] * 4 + [True] * 4


def test_a_methods_setting_reaches_only_the_rows_that_use_it():
    typed = ["methods.refinement.sigma=0.3", "methods.inverse_prediction.share=0.5", "methods.long_context.length=8"]
    points = plan_sweep("csgo/table1", typed).points
    assert [point.scoring["methods"]["refinement"] for point in points] == [None] * 4 + [{"sigma": 0.3}] * 4
    assert [point.training.methods.model_dump(exclude_none=True) for point in points[1:4]] == [
        {},
        {"long_context": {"length": 8}},
        {"inverse_prediction": {"share": 0.5, "init": "zeros"}},
    ]


def test_the_base_is_scored_once_with_each_sampler():
    points = plan_sweep("doom/irp", ["model.sampler.steps=1,2", "sweep.base=true"]).points
    assert [point.scoring["model"]["sampler"]["steps"] for point in points if not point.trained_in] == [1, 2]


def test_sigma_max_is_trained_where_streams_are_sampled():
    for recipe, runs in (("doom/irp", 2), ("csgo/irp", 1)):
        assert len({point.trained_in for point in plan_sweep(recipe, ["model.sampler.sigma_max=5,9"]).points}) == runs


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["seed=1"], "Nothing is swept"),
        (["train.lr=1e-4,-1"], "train.lr: got -1"),
        (["eval.length=4,8"], "changes the protocol"),
        (["data.path=a,b"], "changes the protocol"),
        (["methods.refinement=true,false", "methods.refinement.sigma=1,2"], "switched on and off"),
        (["seed=1,1"], "same name"),
        (
            [f"{key}={','.join(map(str, range(1, 200)))}" for key in ("seed", "train.steps", "train.batch_size")],
            "limit",
        ),
    ],
)
def test_a_bad_sweep_is_refused_before_it_starts(words, cause):
    with pytest.raises(UserError, match=cause):
        plan_sweep("doom/irp", words)


@pytest.mark.plots
def test_a_sweep_survives_a_failed_point_and_an_interruption(cli, recipe):
    command = [
        "sweep",
        recipe,
        "methods.long_context.length=4,2,6",
        "out=grid",
        "wandb.mode=offline",
        "train.steps=20",
        "eval.every=20",
        "eval.episodes=2",
    ]
    process = launch(*command)
    wait_for(Path("grid/length=4/model").exists, process)
    process.terminate()
    assert "sweep was interrupted" in finish(process, 143)
    output = finish(launch(*command), status=1)
    assert "Resuming from step" in output
    assert "length=2 failed with exit status 2" in output
    assert list(table("grid")) == ["length=4", "length=6"]
    assert float(table("grid")["length=6"]["ws_mse"]) == scores("grid/length=6")["scores"]["ws_mse"]["mean"]
    assert Path("grid/against-methods.long_context.length.png").exists()
    assert "length=2 failed" in Path("grid/report.html").read_text()
    assert all("group: grid" in Path(f"grid/length={n}/config.yaml").read_text() for n in (4, 6))


@pytest.mark.parametrize("devices", [1, 2])
def test_a_killed_sweeps_point_saves_and_stops(cli, recipe, devices):
    endless = ["train.steps=1000000", "eval.every=1000000", "eval.episodes=1", f"train.devices={devices}"]
    process = launch("sweep", recipe, "seed=0,1", "out=grid", *endless)
    wait_for(Path("grid/seed=0/model").exists, process)
    process.kill()
    assert "SIGTERM: saved at step" in finish(process, -9)  # it returns once the point has closed the pipe
    assert not Path("grid/seed=1").exists()


@pytest.mark.plots
def test_a_sweep_pools_its_seeds(cli, recipe, points_in_this_process):
    cli("sweep", recipe, "seed=0,1", "train.lr=0.001,0.01", "train.steps=1", "eval.episodes=2", "out=grid")
    means = [[scores(f"grid/seed={s},lr={lr}")["scores"]["ws_mse"]["mean"] for s in (0, 1)] for lr in (0.001, 0.01)]
    assert list(table("grid")) == ["lr=0.001 (2 seeds)", "lr=0.01 (2 seeds)"]
    last = table("grid")["lr=0.01 (2 seeds)"]
    assert float(last["ws_mse_diff"]) == pytest.approx((sum(means[1]) - sum(means[0])) / 2)
    assert [path.name for path in Path("grid").glob("against-*.pdf")] == ["against-train.lr.pdf"]


@pytest.mark.plots
def test_points_that_differ_in_sampling_share_a_run(cli, recipe, points_in_this_process):
    sweep = {
        "base": True,
        "paper": "csgo",
        "variants": {"IRP": {"methods.inverse_prediction": True}},
        "grid": {"methods.refinement": [False, True]},
    }
    Path("table.yaml").write_text(json.dumps({"extends": str(recipe), "eval": {"length": [2, 1]}, "sweep": sweep}))
    cli("train", "table.yaml", "out=grid")
    assert [path.parent.name for path in Path("grid").rglob("metrics.jsonl")] == ["IRP"]
    trained, means = (scores("grid/training/IRP"), {name: float(row["ws_mse"]) for name, row in table("grid").items()})
    assert means["Base,refinement=false"] == trained["before"]["scores"]["ws_mse"]["mean"]
    assert means["IRP,refinement=false"] == trained["scores"]["ws_mse"]["mean"] != means["IRP,refinement=true"]
    assert len(means) == 4
    assert Path("grid/figure5.pdf").exists()
    assert "0.7451" not in Path("grid/table1.md").read_text()  # the paper's value, of other loops in another game
    entry = Entry.read(Path("grid/Base,refinement=false"), "Base")
    entry.result.record["protocol"] |= {"resolution": [150, 280], "lengths": [16]}
    entry.result.record = json.loads(json.dumps(entry.result.record).replace('"2":', '"16":'))
    write_comparison(Path("alike"), [entry], "csgo")
    assert "0.7451" in Path("alike/table1.md").read_text()
