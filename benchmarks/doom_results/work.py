"""Training and scoring one run. Whatever is finished is left as it is."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from filelock import FileLock, Timeout
from walks import walk

import stabletrain
from stabletrain.config.resolve import resolve_recipe
from stabletrain.data.dataset import find_data, open_dataset
from stabletrain.evaluation.evaluator import Evaluator
from stabletrain.evaluation.measures.distances import load_distances
from stabletrain.evaluation.result import SCORES, Result
from stabletrain.models.base import WorldModel
from stabletrain.report.text import score_line
from stabletrain.storage.run_folders import REPORT
from stabletrain.training.run import train
from stabletrain.utils.files import write_json

BASE = "doom-mazes"
Words = tuple[str, ...]
Change = Callable[[WorldModel], None]


@dataclass(frozen=True)
class Course:
    """What a model is scored on: the data and `eval` section of a recipe, under these settings."""

    name: str
    recipe: str
    words: Words


@dataclass(frozen=True)
class Scoring:
    course: Course
    change: Change | None = None
    """What is done to the trained model first."""
    references: bool = False


@dataclass
class Run:
    """Called, it does all of its work."""

    name: str
    training: Words
    """A recipe and its settings. With none, it is the bundled model."""
    scorings: Sequence[Scoring]
    walks: Course | None = None
    """If it is measured after walks too, the course that gives their data."""

    def __call__(self, out: Path, words: Words) -> None:
        trained = run_folder(out, self.name) if self.training else BASE
        if self.training and not Path(trained, REPORT).exists():
            recipe, *own = self.training
            train(resolve_recipe(recipe, [*own, *words, f"out={trained}", "eval.every=0", "wandb.mode=disabled"]))
        for scoring in self.scorings:
            if not ((target := score_folder(out, self.name, scoring.course, scoring.change)) / SCORES).exists():
                result = evaluator(scoring.course, words, scoring.references).score(load(trained, scoring.change))
                result.save(target)
                print(f"{self.name}, {target.name}: {score_line(result)}", flush=True)
        if self.walks and not walks_file(out, self.name).exists():
            write_json(walks_file(out, self.name), walk(load(trained), evaluator(self.walks, words, False)))


def run_folder(out: Path, name: str) -> Path:
    return out / "runs" / re.sub(r"\W+", "-", name.lower())


def score_folder(out: Path, name: str, course: Course, change: Change | None = None) -> Path:
    return out / "scores" / run_folder(out, name).name / (course.name + (f"-{change.__name__}" if change else ""))


def walks_file(out: Path, name: str) -> Path:
    return out / "scores" / run_folder(out, name).name / "walks.json"


def read(out: Path, name: str, course: Course, change: Change | None = None) -> Result:
    return Result.read(score_folder(out, name, course, change))


def load(reference: Path | str, change: Change | None = None) -> WorldModel:
    model = stabletrain.load(reference)
    if change:
        change(model)
    return model.to("cuda" if torch.cuda.is_available() else "cpu", memory_format=torch.channels_last)


@cache
def evaluator(course: Course, words: Words, references: bool) -> Evaluator:
    config = resolve_recipe(course.recipe, [*course.words, *words])
    base = stabletrain.load(config.model.checkpoint)
    dataset = open_dataset(find_data(config.data, base.frame_size), config.data, base.frame_size, base.action_space)
    return Evaluator(base, dataset, "test", config.eval, load_distances(config.eval), references)


def finish(run: Run, out: Path, words: Words) -> None:
    """Unless another process is at it."""
    (out / "locks").mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(out / "locks" / run_folder(out, run.name).name, timeout=0).acquire()
    except Timeout:
        return
    with lock:
        run(out, words)
