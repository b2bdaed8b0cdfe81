"""Whether the fast settings change a score, or a whole run."""

import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from work import DEVICE, GPU, Size

import stabletrain
from stabletrain.evaluation.paired import difference
from stabletrain.report.text import score_text
from stabletrain.training.api import Run

STEPS = 1000 if GPU else 100  # a GPU compiles only for a long run, and a CPU may have to emulate bfloat16


def _run(out: Path, seed: int, is_fast: bool) -> Run:
    train = {"precision": "bf16-mixed"} if is_fast else {"precision": "float32", "compile": False}
    drawing = {"precision": "bf16"} if is_fast else {"graphs": False}
    with redirect_stdout(None):
        return stabletrain.train(
            "doom/control",
            out=out,
            seed=seed,
            data={"record": {"episodes": 96, "length": 64, "hold_out": 2}},
            train={"steps": STEPS, "log_every": STEPS // 10, **train},
            eval={"every": STEPS, "episodes": 32, "validation_episodes": 2, "length": 8, "distances": "mse", **drawing},
            wandb={"mode": "disabled"},
        )


def fast_sampling(size: Size) -> None:
    """The bundled model's WS in bfloat16, with graphs on a GPU, against plain float32 on the same loops."""
    model, data = stabletrain.load("doom-small").to(DEVICE), {"record": {"episodes": 64, "length": 64, "hold_out": 2}}
    exact, fast = (
        stabletrain.evaluate(model, data, distances=["mse"], precision=precision, graphs=precision == "bf16")
        for precision in ("float32", "bf16")
    )
    score, change = exact.scores["ws_mse"], difference(fast, exact, "ws_mse")
    print(f"WS-MSE {score_text(score)}; the fast path changes it by {score_text(change, signed=True)}", flush=True)
    if abs(change["mean"]) >= (score["ci95"][1] - score["ci95"][0]) / 2:
        raise SystemExit("The fast path changes WS by more than its interval.")


def fast_path(size: Size) -> None:
    """`doom/control` trained and scored in bfloat16, and on a GPU compiled and with graphs, against plain float32."""
    with tempfile.TemporaryDirectory() as name:
        plain, gaps = _run(Path(name, "plain"), 0, False), []
        for title, seed, is_fast in (("The fast path", 0, True), ("Another seed", 1, False)):
            run = _run(Path(name, title), seed, is_fast)
            loss = np.abs(np.divide(run.curves["train"]["loss"], plain.curves["train"]["loss"]) - 1).mean()
            ws = difference(run.result, plain.result, "ws_mse")
            print(f"{title} changes the loss curve by {loss:.1%}, and WS-MSE by {score_text(ws, signed=True)}")
            gaps.append((loss, abs(ws["mean"])))
    if np.greater(*gaps).any():
        raise SystemExit("The fast path changes this run by more than another seed does.")
