"""Loading the distances that a scoring names, and those that are the user's own functions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor

from stabletrain.config.evaluation import EvalSettings
from stabletrain.metrics import stability  # noqa: F401  # it registers the bundled distances
from stabletrain.metrics.distance import DISTANCES, Distance, Function
from stabletrain.utils.errors import Problems, UserError
from stabletrain.utils.terminal import doing

Distances = Sequence[str | Callable[[Tensor, Tensor], Any]] | Mapping[str, Callable[[Tensor, Tensor], Any]]


def _by_name(wanted: Distances) -> list[tuple[str, Any]]:
    if not isinstance(wanted, Mapping):
        return [
            (one.lower() if isinstance(one, str) else getattr(one, "__name__", type(one).__name__), one)
            for one in wanted
        ]
    if not all(map(callable, wanted.values())):
        raise UserError("A dict of distances names functions of your own. Give built-in names in a list.")
    return list(wanted.items())


@doing("Loading the distances")
def load_distances(settings: EvalSettings, wanted: Distances | None = None) -> dict[str, Distance]:
    """Those of `eval.distances`; or `wanted`, which may hold the user's own functions."""
    problems = Problems()
    distances: dict[str, Distance] = {}
    for name, distance in _by_name(wanted or settings.distances):
        with problems.noted():
            if name in distances or (callable(distance) and (name in DISTANCES or not name.isidentifier())):
                raise UserError(f"{name} cannot name a distance of your own. Give a name, as in {{'mine': function}}.")
            distances[name] = Function(distance) if callable(distance) else DISTANCES[name](settings)
    problems.check()
    return distances
