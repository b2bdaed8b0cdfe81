"""The choice between the two kinds of scoring: loops, and the replay of recorded play."""

from stabletrain.config.actions import ActionSpace
from stabletrain.config.evaluation import EvalSettings
from stabletrain.data.dataset import Dataset
from stabletrain.evaluation.evaluator import BaseEvaluator, Evaluator
from stabletrain.evaluation.protocols.actions import Route
from stabletrain.evaluation.protocols.replay.evaluator import ReplayEvaluator
from stabletrain.evaluation.sources.rollouts import Model
from stabletrain.metrics.distance import Distance


def check_protocol(space: ActionSpace, settings: EvalSettings) -> None:
    """Refuse a loop that these actions cannot form, before any data is converted. A replay takes any actions."""
    if not settings.replay:
        Route(space, settings)


def build_evaluator(
    model: Model,
    dataset: Dataset,
    split: str,
    settings: EvalSettings,
    distances: dict[str, Distance],
    references: bool | None = None,
) -> BaseEvaluator:
    return (ReplayEvaluator if settings.replay else Evaluator)(model, dataset, split, settings, distances, references)
