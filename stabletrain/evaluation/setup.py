"""The one way from settings to an evaluator, for training, for `stabletrain evaluate` and for Python.

It has two steps. `find_inputs` is quick, and names every mistake at once. `Inputs.open` may convert or record data.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from stabletrain.config.actions import ActionSpace
from stabletrain.config.data import DataSettings
from stabletrain.config.evaluation import EvalSettings
from stabletrain.config.recording import Recording
from stabletrain.config.schema import Config
from stabletrain.data.dataset import Dataset, find_data, open_dataset
from stabletrain.data.store import EpisodeStore, Source
from stabletrain.evaluation.evaluator import Evaluator
from stabletrain.evaluation.measures.distances import Distances, load_distances
from stabletrain.evaluation.protocols.actions import Route
from stabletrain.evaluation.protocols.loopnav.protocol import LoopNav
from stabletrain.evaluation.sources.rollouts import Model
from stabletrain.metrics.distance import Distance
from stabletrain.models.base import WorldModel
from stabletrain.utils.errors import Problems
from stabletrain.utils.pixels import UNFITTED
from stabletrain.utils.terminal import doing


@dataclass
class Setup:
    """A model, with the data and distances that it is scored by."""

    model: Model
    dataset: Dataset
    settings: EvalSettings
    distances: dict[str, Distance]
    loopnav: LoopNav | None

    @doing("Choosing the starts to score")
    def evaluator(self, split: str) -> Evaluator:
        """For the `validation` or the `test` episodes."""
        return Evaluator(self.model, self.dataset, split, self.settings, self.distances)


@dataclass
class Inputs:
    """Data that is recognised but not yet read, and the loaded distances."""

    data_settings: DataSettings
    settings: EvalSettings
    data: EpisodeStore | Source | Recording
    distances: dict[str, Distance]

    def open(self, model: Model, on_demand: bool = True) -> Setup:
        """Scoring uses few episodes, so by default each is converted only when it is first used."""
        data, settings, factor = self.data_settings, self.settings, model.upsampling_factor
        loopnav = LoopNav(data, settings, model) if settings.loopnav and isinstance(model, WorldModel) else None
        dataset = open_dataset(
            self.data, data, model.frame_size, model.action_space, on_demand=on_demand, upsampling_factor=factor
        )
        return Setup(model, dataset, settings, self.distances, loopnav)


def check_protocol(space: ActionSpace, settings: EvalSettings) -> None:
    """Refuse a loop that these actions cannot form, before any data is converted. Recorded play takes any."""
    if not (settings.replay or settings.revisit):
        Route(space, settings)


def find_inputs(
    config: Config,
    space: ActionSpace | None,
    frame_size: Sequence[int] | None,
    problems: Problems,
    distances: Distances | None = None,
    scored: bool = True,
) -> Inputs:
    """Check the protocol, find the data and load the distances. Mistakes are raised with the caller's `problems`.

    `space` and `frame_size` are the model's, or None where they are not known. `distances` are the user's own
    functions. A run that is not `scored` needs only its data.
    """
    with problems.noted():
        if scored and space:
            check_protocol(space, config.eval)
    with problems.noted():
        data = find_data(config.data, frame_size or UNFITTED)
    with problems.noted():
        loaded = load_distances(config.eval, distances) if scored else {}
    problems.check()
    return Inputs(config.data, config.eval, data, loaded)
