"""What a distance between frames is."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar, Self, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stabletrain.config.evaluation import DISTANCE_NAMES, EvalSettings
from stabletrain.config.extending import add_section
from stabletrain.config.fields import Section
from stabletrain.utils.code_fingerprints import code_fingerprint
from stabletrain.utils.errors import UserError
from stabletrain.utils.plugins import claim
from stabletrain.utils.torch_files import all_tensors, tensors_sha256

Columns = dict[str, Tensor]


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Afterwards each part is back in its own mode, since some may be frozen."""
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for part, was_training in modes.items():
            part.training = was_training


class Distance(nn.Module):
    """Called on two batches of frames (B,3,H,W) in [-1, 1], it gives one value per pair."""

    quick: ClassVar[bool] = False
    """Whether it is also taken at every step of a loop."""
    overlay: Tensor | None = None
    """The pixels that are fixed to the screen, for a distance that aligns views. A scoring sets it."""

    @classmethod
    def from_settings(cls, settings: EvalSettings, name: str) -> Self:
        """How the distance that is registered as `name` is built: with its own settings, if it has any."""
        own = getattr(settings, name, None)
        return cls(own) if isinstance(own, Section) else cls()

    def variants(self, a: Tensor, b: Tensor, c: Tensor) -> dict[str, Columns]:
        """`ac`, `ab`, `cb` and perhaps `overlap`, by a suffix to the distance's name. Its own has none."""
        return {"": dict(zip(("ac", "ab", "cb"), self.triangle(a, b, c), strict=True))}

    def triangle(self, a: Tensor, b: Tensor, c: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """d(a,c), d(a,b) and d(c,b)."""
        return self(a, c), self(a, b), self(c, b)

    @property
    def code(self) -> str | None:
        """A fingerprint of its code, if that is the user's own."""
        return code_fingerprint(type(self))

    def describe(self) -> dict[str, Any]:
        """Every choice that changes its values. By default: its class, its `settings` and its weights."""
        return self._described(type(self))

    def _described(self, named: Any) -> dict[str, Any]:
        own, state = getattr(self, "settings", None), all_tensors(self)
        return (
            {"function": f"{named.__module__}.{named.__qualname__}"}
            | ({"settings": own.model_dump()} if isinstance(own, Section) else {})
            | ({"weights_sha256": tensors_sha256(state)} if state else {})
        )


class Function(Distance):
    """A user's own function or module."""

    def __init__(self, function: Callable[..., Any], settings: Section | None = None) -> None:
        """`settings`, if there are any, are its third argument."""
        super().__init__()
        self.function, self.settings = function, settings

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        with evaluating(self):  # dropout or batch norm would make it depend on chance and on the batch
            values = torch.as_tensor(self.function(x, y, *([self.settings] if self.settings else []))).flatten().to(x)
        if len(values) != len(x):
            raise UserError(f"The distance gave {len(values)} values for {len(x)} pairs. It must give one each.")
        return values

    @property
    def code(self) -> str | None:
        return code_fingerprint(self.function)

    def describe(self) -> dict[str, Any]:
        return self._described(self.function if hasattr(self.function, "__qualname__") else type(self.function))


class OverlapDistance(Distance):
    """Compares only what both views show. Where that is too little, it is undefined, and never 0."""

    def __init__(self, min_overlap: float) -> None:
        super().__init__()
        self.min_overlap = min_overlap

    def one_way(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """The distance as seen from `x`, and the share of the picture that it covers."""
        raise NotImplementedError

    def _both_ways(self, x: Tensor, y: Tensor) -> Columns:
        (there, seen), (back, seen_back) = self.one_way(x, y), self.one_way(y, x)
        overlap = torch.minimum(seen, seen_back)
        value = torch.where((overlap >= self.min_overlap) & (overlap > 0), (there + back) / 2, torch.nan)
        return {"value": value, "overlap": overlap, "one_way": there, "one_way_overlap": seen}

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return self._both_ways(x, y)["value"]

    def _forms(self) -> dict[str, tuple[str, str]]:
        return {"": ("value", "overlap")}

    def variants(self, a: Tensor, b: Tensor, c: Tensor) -> dict[str, Columns]:
        sides = {"ac": self._both_ways(a, c), "ab": self._both_ways(a, b), "cb": self._both_ways(c, b)}
        return {
            suffix: {name: side[value] for name, side in sides.items()}
            | {"overlap": torch.stack([side[overlap] for side in sides.values()]).amin(dim=0)}
            for suffix, (value, overlap) in self._forms().items()
        }


DISTANCES: dict[str, Callable[[EvalSettings], Distance]] = {}
Measure = TypeVar("Measure", bound=Callable[..., Any])


def register_distance(name: str, settings: type[Section] | None = None) -> Callable[[Measure], Measure]:
    """A decorator for a function of two batches of frames, or a `Distance`, which `eval.distances` can then name.

    `settings` become `eval.NAME.*`. A function gets them as its third argument, and a class when it is built.
    """

    def register(measure: Measure) -> Measure:
        claim(DISTANCES, name, "distance")
        if name not in DISTANCE_NAMES:  # the bundled ones are declared, to be checked without torch
            if settings:
                add_section(EvalSettings, name, settings)
            DISTANCE_NAMES.append(name)
        if isinstance(measure, type) and issubclass(measure, Distance):
            DISTANCES[name] = partial(measure.from_settings, name=name)
        else:
            DISTANCES[name] = lambda chosen: Function(measure, getattr(chosen, name) if settings else None)
        return measure

    return register


def enlarge(frames: Tensor, smallest_side: int) -> Tensor:
    """Enlarge bilinearly by the smallest whole factor that gives a metric the size it needs."""
    factor = math.ceil(smallest_side / min(frames.shape[2:]))
    return F.interpolate(frames, scale_factor=factor, mode="bilinear") if factor > 1 else frames
