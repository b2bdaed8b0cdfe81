"""`stabletrain train` and `evaluate`, from the command to the files."""

from pathlib import Path

import numpy as np
import pytest
import torch
from support import (
    LEFT,
    SIZE,
    VECTORS,
    random_frames,
    rows,
    same_weights,
    scores,
    weights,
    write_diamond_episode,
    write_hdf5,
)
from wandb_files import read_history

import stabletrain

ALL_METHODS = [
    "methods.long_context.length=6",
    "methods.reverse_augmentation=true",
    "methods.inverse_prediction=true",
    "methods.refinement=true",
    "methods.memory.scene=false",
    "methods.memory.history=5",
    "methods.coherence=true",
]


@pytest.mark.plots
def test_a_run_learns_and_leaves_a_whole_folder(cli, recipe, monkeypatch):
    monkeypatch.setattr("stabletrain.evaluation.measures.checks.flags", lambda *_: [])  # so tiny a model fails them all
    said = cli(
        "train", recipe, "out=run", "train.steps=40", "eval.every=15", "train.lr=5e-3", "train.save_every=10"
    ).out
    losses = [row["loss"] for row in rows("run", "train")]
    assert np.mean(losses[-5:]) < 0.85 * np.mean(losses[:5])
    assert [row["lr"] for row in rows("run", "train")[:2]] == [2.5e-3, 5e-3]
    curve = {row["step"]: row["ws_mse"] for row in rows("run", "validation")}
    assert list(curve) == [0, 15, 30, 40]
    record = scores("run")
    assert record["best"]["step"] == min(curve, key=curve.get)
    assert record["scores"]["ws_mse"]["n"] == 7
    assert record["protocol"]["split"] == "test"
    assert sorted(p.name for p in Path("run/checkpoints").iterdir()) == [
        "best",
        *(f"step-00000{n}0.ckpt" for n in (2, 3, 4)),
    ]
    assert "Before" in said
    assert "After" in said
    assert "run/report.html" in said

    cli("evaluate", "run", "out=again")
    cli("evaluate", "run/checkpoints/best", "out=best")
    assert scores("again")["protocol"] == record["protocol"]
    assert scores("again")["scores"] == record["scores"]
    assert scores("best")["scores"] == record["best"]["scores"]


def test_the_saved_config_repeats_the_run_and_scoring_changes_no_weight(cli, recipe):
    cli("train", recipe, "out=on", "train.ema=0.9", "train.contexts=pool", *ALL_METHODS)
    cli("train", "on/config.yaml", "out=off", "eval.every=0")
    cli("train", "on/config.yaml", "out=reseeded", "eval.every=0", "seed=1")
    assert same_weights(weights("on"), weights("off"))
    assert not same_weights(weights("on"), weights("reseeded"))
    assert not Path("off/scores.json").exists()
    assert Path("off/report.html").exists()


@pytest.mark.plots
def test_methods_combine_train_and_export(cli, recipe):
    cli("train", recipe, "out=run", "train.targets=2", *ALL_METHODS)
    trained = weights("run")
    assert all(
        trained[key].any() for key in trained if any(w in key for w in ("older", "table", "memory.to_", "memory.from_"))
    )
    assert "long context" in cli("export", "run", "--format", "diamond", "--to", "agent.pt", status=2).err
    assert not Path("agent.pt").exists()
    cli("export", "run", "--format", "diffusers", "--to", "export")
    run, export = stabletrain.load("run"), stabletrain.load("export")
    assert list(export.extensions) == ["long_context", "refinement", "memory"]
    assert len(run.extensions) == 6
    frames, actions = random_frames(1, 6, 3, *SIZE), np.tile(LEFT, (1, 8, 1))
    assert torch.equal(run.rollout(frames, actions), export.rollout(frames, actions))


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_accumulation_changes_nothing_but_rounding(cli, recipe, world, optimizer):
    for out, limit in (("whole", 4), ("split", 1)):
        cli(
            "train",
            recipe,
            f"out={out}",
            f"train.max_device_batch={limit}",
            f"train.optimizer={optimizer}",
            "eval.every=0",
        )
    start, whole, split = (torch.cat([t.flatten() for t in weights(run).values()]) for run in (world, "whole", "split"))
    assert (whole - split).norm() < 0.01 * (whole - start).norm()
    assert [r["loss"] for r in rows("split", "train")] == pytest.approx(
        [r["loss"] for r in rows("whole", "train")], rel=1e-4
    )


def test_the_model_is_the_average_of_the_weights(cli, recipe, world):
    cli(
        "train",
        recipe,
        "out=run",
        "train.steps=2",
        "train.save_every=1",
        "train.ema=0.15",
        "train.warmup_steps=0",
        "eval.every=0",
    )
    key = "denoiser.inner_model.conv_out.bias"
    w0, w1, w2 = (torch.load(path)["weights"][key] for path in sorted(Path("run/checkpoints").glob("*.ckpt")))
    torch.testing.assert_close(weights("run")[key], 0.15 * (0.1 * w0 + 0.9 * w1) + 0.85 * w2)


@pytest.mark.parametrize(
    "setting",
    [
        "train.precision=bf16-mixed",
        "train.contexts=real",
        "train.padding=repeat",
        "train.sharpness=true",
        "model.noise.context=false",
    ],
)
def test_each_option_takes_effect(cli, recipe, finished, setting):
    common = ["eval.every=0", "train.steps=2", "train.targets=2", "train.batch_size=8"]
    finished("plain", *common)
    cli("train", recipe, *common, "out=changed", setting)
    assert not same_weights(weights("plain"), weights("changed"))
    assert all(tensor.isfinite().all() and tensor.dtype == torch.float32 for tensor in weights("changed").values())


def test_atari_from_a_state_file_with_and_without_a_loop(cli):
    for number, place in enumerate(["train/0.pt", "train/1.pt", "test/0.pt"]):
        write_diamond_episode(Path("data", place), random_frames(9, 3, 64, 64, seed=number), np.arange(9) % 6)
    common = [
        f"model.checkpoint={VECTORS / 'atari-run'}",
        "data.path=data",
        "train.steps=2",
        "train.batch_size=2",
        "wandb.mode=disabled",
    ]
    said = cli("train", "atari/irp", *common, "out=unnamed", "train.continue_moments=true").out
    assert "Training runs without WS" in said
    assert not rows("unnamed", "validation")
    steps = {
        state["step"].item()
        for state in torch.load("unnamed/checkpoints/step-0000002.ckpt")["optimizer"]["state"].values()
    }
    assert steps == {2, 3}  # the inverse table is new; the rest had taken one step upstream
    cli("export", "unnamed", "--format", "diamond", "--to", "agent.pt")
    exported, original = torch.load("agent.pt"), torch.load(VECTORS / "atari-tiny.pt")
    assert exported.keys() == original.keys()
    assert {key.partition(".")[0] for key in original if not torch.equal(original[key], exported[key])} == {"denoiser"}

    pong = ["data.actions=atari/Pong", "eval.distances=mse", "eval.episodes=2", "eval.length=1"]
    said = cli("train", "atari/control", *common, *pong, "out=pong").out
    assert scores("pong")["protocol"]["outward_action"] == ["LEFT"]
    assert "share the only one" in said


def test_the_upsampler_stays_frozen_and_its_frames_are_scored(cli, recipe):
    for number in range(4):
        write_hdf5(Path(f"data/{number}.hdf5"), random_frames(6, 3, 60, 80, seed=number), [LEFT] * 6)
    settings = [f"model.checkpoint={VECTORS / 'csgo-tiny.pt'}", "model.frame_size=[12,16]", "data.path=data"]
    cli("train", recipe, *settings, "out=run", "train.steps=2", "eval.episodes=2", "eval.length=1")
    original, trained = torch.load(VECTORS / "csgo-tiny.pt"), weights("run")
    assert {key.partition(".")[0] for key in original if not torch.equal(original[key], trained[key])} == {"denoiser"}
    assert scores("run")["protocol"]["resolution"] == [60, 80]
    loop = scores("run")["loops"][0]
    first = random_frames(6, 3, 60, 80, seed=int(loop["episode"][0]))[loop["position"]]
    assert (np.load("run/loops.npz")["0"][0] == first).all()
    cli("evaluate", "run", "eval.resolution=dynamics", "out=small")
    assert scores("small")["protocol"]["resolution"] == [12, 16]


def test_spawn_folders_are_padded_and_the_result_says_so(cli, recipe):
    for number in range(3):
        Path(f"spawn/{number}").mkdir(parents=True)
        np.save(f"spawn/{number}/low_res.npy", random_frames(4, 3, *SIZE, seed=number))
        np.save(f"spawn/{number}/act.npy", np.stack([LEFT] * 4))
    cli("train", recipe, "out=run", "methods.long_context.length=6", "train.steps=1")
    said = cli("evaluate", "run", "data.path=spawn", "eval.episodes=3", "out=scored").out
    assert "3 of 3 starts" in said
    assert "repeating their first frame" in scores("scored")["notes"][0]
    assert not any("padded" in note for note in scores("run")["notes"])


def test_evaluate_switches_sampling_but_not_training_methods(cli, recipe):
    cli("train", recipe, "out=run", "methods.refinement=true", "train.steps=1")
    cli("evaluate", "run", "out=plain", "methods.refinement=false", "model.sampler.preset=quality")
    assert scores("plain")["model"]["methods"] == {}
    assert scores("plain")["model"]["sampler"]["steps"] == 3
    assert scores("plain")["protocol"] == scores("run")["protocol"]
    assert scores("plain")["scores"] != scores("run")["scores"]
    assert "FLAG trained_on" in cli("evaluate", "run", "data.test_split=0.9", "out=resplit").out
    assert "needs training" in cli("evaluate", "run", "methods.long_context=true", status=2).err
    assert "results of `stabletrain train`" in cli("evaluate", "run", "out=run", status=2).err


def test_the_shared_doom_agent_scores_as_measured_elsewhere(cli, reference):
    lpips = f"eval.lpips.weights={reference / 'vectors/lpips/alexnet-features.safetensors'}"
    cli(
        "evaluate",
        reference / "doom/agent.pt",
        f"data.path={reference / 'doom/spawn'}",
        lpips,
        "eval.distances=lpips",
        "eval.episodes=16",
        "out=out",
    )
    low, high = scores("out")["scores"]["ws_lpips"]["ci95"]
    assert low < 1.49 + 0.07
    assert high > 1.49 - 0.07
    assert high - low < 0.5


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["float32", "bf16-mixed", "fp16-mixed"])
def test_a_gpu_trains_scores_and_resumes(cli, recipe, precision):
    settings = [recipe, "train.contexts=pool", "train.ema=0.9", *ALL_METHODS]
    cli("train", *settings, "out=cpu")
    for steps in (3, 6):
        cli(
            "train",
            *settings,
            "out=gpu",
            "train.accelerator=cuda",
            f"train.precision={precision}",
            f"train.steps={steps}",
        )
    assert scores("gpu")["cost"]["device"] == "cuda"
    assert rows("gpu", "train")[0]["loss"] == pytest.approx(rows("cpu", "train")[0]["loss"], rel=0.05)


def test_a_flagged_model_is_never_the_best_and_says_so_everywhere(cli, recipe):
    said = cli("train", recipe, "out=run", "wandb.mode=offline").out
    flag = scores("run")["flags"][0]["name"]
    assert f"FLAG {flag}" in said
    assert "no best checkpoint" in said
    assert not Path("run/checkpoints/best").exists()
    assert "best" not in scores("run")
    assert {row["flagged"] for row in rows("run", "validation")} == {1}
    history = read_history(next(Path("run/wandb").glob("*/run-*.wandb")))
    assert [row["validation/flagged"] for row in history if "validation/flagged" in row] == [1, 1, 1]
    assert all(flag in path.read_text() for path in Path("run/wandb").glob("*/files/media/table/test/flags*"))
    cli("compare", "run", "out=table")
    assert all(flag in Path(f"table/table1.{kind}").read_text() for kind in ("md", "csv", "tex"))
