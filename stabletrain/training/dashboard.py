"""Weights & Biases. Nothing that goes wrong here ends a run: `metrics.jsonl` has every number."""

import os
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stabletrain.config.schema import Config
from stabletrain.errors import summary
from stabletrain.evaluation.result import Result
from stabletrain.report.pictures import write_video
from stabletrain.report.plots import similarity_figure
from stabletrain.terminal import say
from stabletrain.training.wandb_file import read_history

Row = dict[str, Any]
STEP = "trainer/global_step"  # W&B's own step starts again in each offline folder


class Dashboard:
    """It does nothing until it is opened, which only the first rank does."""

    def __init__(self, config: Config, out: Path, run_id: str) -> None:
        self.config, self.out, self.run_id = config, out, run_id
        self.offline = config.wandb.mode == "offline"
        self._run: Any = None
        self._sent: set[tuple[str, int]] = set()

    @contextmanager
    def _guarded(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            say(f"W&B could not {what}: {summary(error)}. Training goes on; metrics.jsonl has every number.")

    def open(self) -> None:
        settings = self.config.wandb
        if settings.mode == "disabled":
            return
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        os.environ.setdefault("WANDB_SILENT", "true")
        with self._guarded("start"):
            import wandb

            if not self.offline and not wandb.login(prompt=False, verify=False):
                self.offline = True
                say("W&B has no API key, so this run is logged offline. `wandb login` sets one.")
            for path in self.out.glob(f"wandb/*run-*/run-{self.run_id}.wandb"):
                for row in read_history(path):
                    self._sent |= {(key.partition("/")[0], row.get(STEP, -1)) for key in row}
            self._run = wandb.init(
                dir=self.out.absolute(),
                id=self.run_id,
                mode="offline" if self.offline else "online",
                resume=None if self.offline else "allow",
                project=settings.project,
                entity=settings.entity,
                group=settings.group,
                name=settings.name or self.out.absolute().name,
                config=self.config.model_dump(),
                allow_val_change=True,
                settings=wandb.Settings(console="off", init_timeout=60),
            )
            self._run.define_metric("*", step_metric=STEP)
            if not self.offline:
                say(f"W&B: {self._run.url}")

    def log(self, row: Row, result: Result | None = None) -> None:
        kind, step = row["kind"], row["step"]
        if self._run is None or (kind, step) in self._sent:
            return
        values = {key: value for key, value in row.items() if key not in ("format", "kind", "step")}
        with self._guarded(f"log step {step}"), tempfile.TemporaryDirectory() as scratch:
            if result:
                with self._guarded("make the videos and tables"):
                    values |= _media(result, Path(scratch))
            self._run.log({STEP: step} | {f"{kind}/{key}": v for key, v in values.items() if v is not None})

    def __enter__(self) -> None:
        pass

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self._run is None:
            return
        with self._guarded("finish"):
            self._run.finish(exit_code=int(failure is not None))
        if folders := sorted(self.out.glob(f"wandb/offline-run-*-{self.run_id}")):
            say(f"To upload to W&B: wandb sync {shlex.join(map(str, folders))}")


def _media(result: Result, scratch: Path) -> dict[str, Any]:
    import wandb

    videos = []
    for number, frames in result.videos.items():
        write_video(frames, scratch / f"{number}.mp4")  # given an array, W&B would need moviepy
        caption = f"loop {number}{', among the worst' if number in result.record['worst'] else ''}"
        videos.append(wandb.Video(str(scratch / f"{number}.mp4"), format="mp4", caption=caption))
    columns = {name: result.values(name) for name in result.scores if name != "fvd"}
    rows = [
        [number, loop["episode"], loop["position"], *(values[number] for values in columns.values())]
        for number, loop in enumerate(result.record["loops"])
    ]
    media = {"loops": videos, "episodes": wandb.Table(["loop", "episode", "position", *columns], rows)}
    flags = [[flag["name"], flag["length"], flag["reason"]] for flag in result.flags]
    media["flags"] = wandb.Table(["flag", "length", "reason"], flags)
    if similarity := result.record.get("inverse_similarity"):
        similarity_figure(**similarity).savefig(scratch / "figure7.png")
        media["inverse_similarity"] = wandb.Image(str(scratch / "figure7.png"))
    return media
