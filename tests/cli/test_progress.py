"""What a command says while it works, where its output is a file."""

import re
import threading
from pathlib import Path

from stabletrain.loading import opening
from stabletrain.training.module import FineTuner
from stabletrain.utils import terminal


def test_each_long_wait_is_named_and_each_path_exists(cli, recipe, monkeypatch):
    spoke, say = threading.Condition(), terminal.say

    def listening(line):
        with spoke:
            say(line)
            spoke.notify_all()

    def slowed(work):
        def slow(*arguments):
            with spoke, monkeypatch.context() as patch:
                patch.setattr(terminal, "LINE_SECONDS", 0.05)
                assert spoke.wait(60)
            return work(*arguments)

        return slow

    monkeypatch.setattr(terminal, "FIRST_LINE_SECONDS", 0.05)
    monkeypatch.setattr(terminal, "say", listening)
    monkeypatch.setattr(opening, "read_checkpoint", slowed(opening.read_checkpoint))
    monkeypatch.setattr(FineTuner, "training_step", slowed(FineTuner.training_step))
    said = cli("train", recipe, "train.steps=2", "eval.every=0", "wandb.mode=offline", "out=run").out
    assert re.search(r"^Loading the model… 0:00:\d\d so far$", said, re.M)
    assert re.search(r"^Training: 1/2", said, re.M)
    paths = re.findall(r"\S*run/\S+", said)
    assert len(paths) >= 3
    assert all(Path(path).exists() for path in paths)


def test_a_bar_that_a_file_does_not_show_still_counts():
    with terminal.progress_bar(transient=True) as bar:
        counts = [bar.tasks[0].completed for _ in bar.track(range(3))]
    assert counts == [0, 1, 2]
