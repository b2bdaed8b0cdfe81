"""Training from Python: `stabletrain.train` runs a recipe, and `components` serves one's own Trainer."""

import json
import os
import signal
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from stabletrain.config.resolve import flatten, resolve_recipe, with_absolute_paths
from stabletrain.config.schema import Config
from stabletrain.config.sweep import is_sweep
from stabletrain.evaluation.result import SCORES, Result
from stabletrain.loading import load
from stabletrain.models.base import WorldModel
from stabletrain.training import run
from stabletrain.training.callbacks.world_stability import WorldStability
from stabletrain.training.datamodule import TrainingData
from stabletrain.training.isolation import isolated
from stabletrain.training.launch import Launch, current_ranks
from stabletrain.training.module import FineTuner
from stabletrain.training.prepare import prepare
from stabletrain.utils.errors import RunError, UserError
from stabletrain.utils.subcommand import run_command


@dataclass
class Run:
    """A finished run. Its parts are read from its folder, `out`, when they are first asked for."""

    out: Path

    @cached_property
    def model(self) -> WorldModel:
        """The trained model, as `stabletrain.load` gives it."""
        return load(self.out)

    @cached_property
    def result(self) -> Result | None:
        """Its scoring on the test loops, with flags and videos. None if the run was not scored."""
        return Result.read(self.out) if (self.out / SCORES).exists() else None

    @property
    def scores(self) -> dict[str, Any]:
        """The test scores by name, such as `scores["ws_lpips"]["mean"]`. Empty if the run was not scored."""
        return dict(self.result.scores) if self.result else {}

    @cached_property
    def curves(self) -> dict[str, dict[str, list[float | None]]]:
        """For each of `train`, `validation` and `test` that has rows, equally long columns, such as `step`."""
        lines = (self.out / "metrics.jsonl").read_text(encoding="utf-8").splitlines()
        kinds: dict[str, list[dict[str, Any]]] = {}
        for row in map(json.loads, lines):
            del row["format"]
            kinds.setdefault(row.pop("kind"), []).append(row)
        return {
            kind: {name: [row.get(name) for row in rows] for name in dict.fromkeys(key for row in rows for key in row)}
            for kind, rows in kinds.items()
        }


class Components(NamedTuple):
    """What a Lightning `Trainer` needs to run a recipe."""

    module: FineTuner
    data: TrainingData
    callback: WorldStability | None
    """Scores the validation loops. None with `eval.every=0`."""


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):  # a NumPy or torch number
        return value.tolist()
    raise UserError(f"A setting cannot be a {type(value).__name__}. Give numbers, text, paths, lists and dicts.")


def _words(settings: dict[str, Any]) -> list[str]:
    """The settings as they would be typed, so that they mean exactly what they mean to the command."""
    if isinstance(settings.get("data"), str | os.PathLike):
        settings = settings | {"data": {"path": settings["data"]}}
    words = [
        f"{key}={json.dumps(value, default=_plain, ensure_ascii=False)}"
        for key, value in flatten(settings).items()
        if key != "out"
    ]
    return words if settings.get("out") is None else [*words, f"out={settings['out']}"]


def _resolve(recipe: str, words: list[str]) -> Config:
    if is_sweep(recipe):
        raise UserError(f"{recipe} is a sweep of several runs. Run `stabletrain sweep {recipe}`, or name a single run.")
    return resolve_recipe(recipe, words)


def train(recipe: str | os.PathLike[str], **settings: Any) -> Run:
    """Run a shipped recipe or a YAML file, as `stabletrain train` does, or resume the run that is in `out`.

    `settings` are laid over the recipe's, with a dict for each section:

        run = stabletrain.train("quickstart", out="runs/short", train={"steps": 50}, methods={"memory": True})

    `data` may be just a path. With `train.devices` above 1 the ranks are processes of their own, so the calling script
    is not run again. Under torchrun or srun, every rank calls this. A mistake raises `UserError`. Ctrl-C saves a
    checkpoint, and then raises `KeyboardInterrupt`.
    """
    recipe, words = os.fspath(recipe), _words(settings)
    config = _resolve(recipe, words)
    try:
        with isolated():
            launch = Launch.detect(config.train)
            if launch.launcher == "self" and launch.ranks > 1:
                run_command(["train", recipe, *words])
            else:
                run.train(config)
                current_ranks().gather(None)  # the first rank may still be writing
    except RunError as error:
        if error.status == 128 + signal.SIGINT:
            raise KeyboardInterrupt(str(error)) from None
        raise
    except SystemExit as stop:  # which Lightning makes of a second Ctrl-C
        raise stop.__context__ if isinstance(stop.__context__, KeyboardInterrupt) else stop from None
    return Run(Path(config.out or "").expanduser().resolve())


def components(recipe: str | os.PathLike[str], **settings: Any) -> Components:
    """Build a recipe's LightningModule, LightningDataModule and callback. The arguments are those of `train`.

        module, data, callback = components("quickstart", train={"steps": 50})
        lightning.Trainer(callbacks=[callback]).fit(module, data)

    Nothing is written to `out`: devices, logging and checkpoints are the Trainer's affair.
    """
    config = with_absolute_paths(_resolve(os.fspath(recipe), _words(settings)))
    if config.train.strategy == "fsdp":
        raise UserError("train.strategy=fsdp needs stabletrain's own Trainer. Use stabletrain.train, or unset it.")
    unscored = config.model_copy(update={"eval": config.eval.model_copy(update={"every": 0, "loopnav": None})})
    with isolated():
        module = prepare(unscored, None).module
    own = config.eval.model_dump(exclude={"loopnav"})
    callback = WorldStability(config.data.model_dump(), **own) if config.eval.every else None
    return Components(module, module.datamodule(), callback)
