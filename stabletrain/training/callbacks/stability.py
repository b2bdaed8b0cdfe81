"""The World Stability callback: a curve on validation loops, and test scores before and after."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from stabletrain.evaluation.evaluator import Evaluator
from stabletrain.evaluation.result import FORMAT, Result
from stabletrain.loading import read_checkpoint, save_model
from stabletrain.methods import attached
from stabletrain.models.base import WorldModel
from stabletrain.report.text import score_line
from stabletrain.training.callbacks.logging import Journal
from stabletrain.training.callbacks.steps import StepCallback
from stabletrain.training.held_out import held_out_loss
from stabletrain.training.launch import current_ranks, write_on_first_rank
from stabletrain.training.module import FineTuner
from stabletrain.utils.errors import RunError, UserError
from stabletrain.utils.files import read_json
from stabletrain.utils.terminal import say

BEST = "checkpoints/best"


def result_folder(out: Path, split: str, step: int) -> Path:
    return out / f"evaluations/{split}-{step:07d}"


def read_best(out: Path) -> dict[str, Any] | None:
    """The step and validation score of the best model. It lies with those weights, so the two always agree."""
    return read_json(out / BEST / "best.json") if (out / BEST / "best.json").exists() else None


class StabilityCallback(StepCallback):
    """It draws from no shared random stream and changes no weight, so training is the same without it.

    It follows the callback that saves. A scoring that is interrupted is made up for on resuming.
    """

    def __init__(
        self, validation: Evaluator, test: Evaluator, out: Path, journal: Journal, stop: Callable[[], bool]
    ) -> None:
        self.validation, self.test, self.out, self.journal, self.stop = validation, test, out, journal, stop

    def after_step(self, module: FineTuner) -> None:
        step, last = module.step, module.step == module.settings.steps
        if not last and step % self.validation.settings.every:
            return
        module.require_finite_weights()
        model = module.merged_model()
        self._score(self.validation, module, model, step)
        if step == 0 or last:
            self._score(self.test, module, model, step)
        if last and (best := read_best(self.out)) and 0 < best["step"] < step:
            base = module.partial.base.reference if module.partial else None
            model = module.placed(read_checkpoint(str(self.out / BEST), base=base, insist=False).model)
            self._score(self.test, module, model, best["step"])

    at_start = after_step

    def _score(self, evaluator: Evaluator, module: FineTuner, model: WorldModel, step: int) -> None:
        split = evaluator.split
        if self.journal.has(split, step):
            return
        try:
            result = evaluator.score_resumably(model, current_ranks(), self.stop, is_base=step == 0)
        except UserError as error:
            raise RunError(f"Scoring failed at step {step}, so the run has stopped. {error}") from error
        if result is None:
            return
        result.set_step(step)
        for method in attached(model).values():
            result.add_findings(method.findings(model))

        def write() -> None:
            if split == "validation":
                self._keep_if_best(module, result, step)
            else:
                result.save(result_folder(self.out, split, step))

        write_on_first_rank(f"the scores of step {step}", write)
        numbers = result.numbers() | {"frames_per_second": 1 / result.record["cost"]["seconds_per_frame"]}
        if split == "validation":
            numbers["held_out_loss"] = held_out_loss(module, model, evaluator.footage.episodes, len(evaluator.starts))
        self.journal.add(split, step, numbers, result)
        say(f"Step {step}, {split}: {score_line(result)}")

    def _keep_if_best(self, module: FineTuner, result: Result, step: int) -> None:
        """A flagged result is never the best. Nor does a mean beat one that leaves out fewer undefined loops."""
        name = result.headlines[0]
        score, best = result.scores[name], read_best(self.out)
        to_beat = (best["undefined"], best["mean"]) if best and best.get("checked") else (math.inf, math.inf)
        if not result.flags and (score["undefined"], score["mean"]) < to_beat:
            note = {
                "format": FORMAT,
                "step": step,
                "checked": True,
                "score": name,
                "mean": score["mean"],
                "undefined": score["undefined"],
            }
            notes = {"best.json": json.dumps(note)}
            save_model(module.world_model, self.out / BEST, notes, partial=module.partial, in_run=True)
