"""Weights & Biases. Nothing that goes wrong here ends or holds up a run: `metrics.jsonl` has every number."""

import os
import shlex
import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from stabletrain.config.schema import Config
from stabletrain.evaluation.result import Result
from stabletrain.training.callbacks.wandb.ledger import NUMBER, Key, Ledger
from stabletrain.training.callbacks.wandb.media import read_media, write_media
from stabletrain.utils.errors import summary
from stabletrain.utils.local_paths import without_folders
from stabletrain.utils.terminal import say

Row = dict[str, Any]
STEP = "trainer/global_step"  # W&B's own step counts rows


def _patience(phase: str) -> float:
    """The seconds to wait for W&B's server. As in W&B, a finish timeout of 0 means no limit."""
    return float(os.environ.get(f"WANDB_{phase}_TIMEOUT", 60))


class Dashboard:
    """It does nothing until it is opened, which only the first rank does.

    Rows are handed over by a thread, since videos take time to encode, and logging a table online waits for the server.
    """

    def __init__(self, config: Config, out: Path, run_id: str) -> None:
        self.config, self.out, self.run_id = config, out, run_id
        self.offline = config.wandb.mode == "offline"
        self._run: Any = None
        self._ledger: Ledger
        self._sent: set[Key] = set()  # by earlier launches
        self._handed: list[Key] = []  # by this one
        self._queue: SimpleQueue[Row | None] = SimpleQueue()
        self._sender = threading.Thread(target=self._send_queued, daemon=True)
        self._given_up = False

    @contextmanager
    def _guarded(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._given_up:
                say(f"W&B could not {what}: {summary(error)}. Training goes on; metrics.jsonl has every number.")

    def open(self, written: Sequence[Row] = ()) -> None:
        """Start or continue the W&B run. `written` are the rows that earlier launches wrote to `metrics.jsonl`."""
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
            keys = [(row["kind"], row["step"]) for row in written]
            ledger = self._ledger = Ledger(self.out / "wandb", self.run_id, keys, not self.offline)
            ledger.save()
            for folder in ledger.set_aside_unclosed():
                say(f"A killed launch left its W&B folder incomplete. It is now {folder}; its rows are logged again.")
            self._run = wandb.init(
                dir=self.out.absolute(),
                id=self.run_id,
                mode="offline" if self.offline else "online",
                resume="allow",  # offline, this makes `wandb sync` append to the run
                project=settings.project,
                entity=settings.entity,
                group=settings.group,
                name=settings.name or self.out.absolute().name,
                config=without_folders(self.config.model_dump()),
                allow_val_change=True,
                settings=wandb.Settings(
                    console="off",
                    # These would send the command line, the working folder and the places of Python and of packages.
                    x_disable_meta=True,
                    x_save_requirements=False,
                    disable_git=True,
                    save_code=False,
                    init_timeout=_patience("INIT"),
                    finish_timeout=_patience("FINISH"),
                    finish_timeout_raises=True,
                ),
            )
            self._run.define_metric("*", step_metric=STEP)
            if not self.offline:
                self._run.define_metric(NUMBER, hidden=True)
                ledger.keep_delivered(dict(self._run.summary))
                say(f"W&B: {self._run.url}")
            self._sent = {*ledger.offline, *ledger.online}
            self._sender.start()

    def _media_folder(self, kind: str, step: int) -> Path:
        return self.out.absolute() / f"wandb/outbox/{kind}-{step}"

    def log(self, row: Row, result: Result | None = None) -> None:
        """Queue a row, unless W&B has it from an earlier launch. `result` adds its videos and tables."""
        if not self._sender.is_alive() or (row["kind"], row["step"]) in self._sent:
            return
        if result:
            with self._guarded("make the videos and tables"):
                write_media(result, self._media_folder(row["kind"], row["step"]))
        self._queue.put(row)

    def _send_queued(self) -> None:
        while (row := self._queue.get()) and not self._given_up:
            key = row["kind"], row["step"]
            numbers = {name: value for name, value in row.items() if name not in ("format", "kind", "step")}
            with self._guarded(f"log the videos and tables of step {row['step']}"):
                if media := read_media(self._media_folder(*key)):
                    self._hand_over(key, numbers | media)
                    continue
            with self._guarded(f"log step {row['step']}"):
                self._hand_over(key, numbers)

    def _hand_over(self, key: Key, values: dict[str, Any]) -> None:
        (kind, step), ledger = key, self._ledger
        entry = {STEP: step} | {f"{kind}/{name}": value for name, value in values.items() if value is not None}
        if self.offline:  # left alone, W&B's own step would start again in each folder
            self._run.log(entry, step=len(self._sent) + len(self._handed), commit=True)
        elif not self._given_up:
            ledger.online.append(key)  # first, so that the server never has a row that the ledger lacks
            try:
                ledger.save()
                self._run.log(entry | {NUMBER: len(ledger.online) - 1})
            except Exception:
                ledger.online.pop()
                raise
        self._handed.append(key)

    def __enter__(self) -> None:
        pass

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self._run is None:
            return
        if self._sender.is_alive():
            self._queue.put(None)
            self._sender.join(None if self.offline else _patience("FINISH") or None)
        self._given_up = self._sender.is_alive()
        try:
            self._run.finish(exit_code=int(failure is not None))
            if self._given_up:
                raise TimeoutError("the server did not answer")
            self._settle()
        except Exception as error:
            say(f"W&B could not finish: {summary(error)}. Repeat the command later to log what it missed.")
        if folders := self._ledger.offline_folders():
            say(f"To upload to W&B: wandb sync {shlex.join(map(str, folders))}")

    def _settle(self) -> None:
        """W&B has finished, so it has all that it was handed."""
        if self.offline:
            self._ledger.closed.append(Path(self._run.sync_dir).name)
            self._ledger.offline += self._handed
        self._ledger.save()
        for key in self._ledger.offline + ([] if self.offline else self._ledger.online):
            shutil.rmtree(self._media_folder(*key), ignore_errors=True)
