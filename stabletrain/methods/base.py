"""What a method is: settings, perhaps some weights, and the hooks it overrides."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from torch import Tensor, nn

from stabletrain.config.actions import ActionSpace
from stabletrain.config.extending import add_section
from stabletrain.config.fields import Section
from stabletrain.config.keys import section_of
from stabletrain.config.methods import MethodSettings
from stabletrain.data.store import EpisodeStore
from stabletrain.data.windows import Clips, Lookback, Rewinding
from stabletrain.models.base import WorldModel
from stabletrain.models.extension import Extension
from stabletrain.utils.plugins import claim
from stabletrain.utils.randomness import Noise


@dataclass(frozen=True)
class LongStreams:
    """A `share` of the batch runs streams of up to `length` frames, which are adrift after the first `anchored`."""

    share: float
    length: int
    anchored: int

    def takes(self, place: int) -> bool:
        """Whether this place in the global batch runs them. Such places are spread evenly, so ranks work alike."""
        return math.ceil((place + 1) * self.share) > math.ceil(place * self.share)


class NoSettings(Section):
    pass


class Critic(nn.Module, ABC):
    """A loss that learns. It is training state: checkpoints hold its trained weights, and the model does not."""

    @abstractmethod
    def forward(self, estimates: Tensor, real: Tensor, noise: Noise, step: int) -> Tensor:
        """One loss for each of B rows that are adrift. `estimates` and unrelated `real` frames are (B,k,3,H,W)."""

    def penalty(
        self, estimates: Tensor, previous: Tensor, real: Tensor, real_previous: Tensor, step: int
    ) -> Tensor | float:
        """A further loss for each of those rows, (B,). `previous` and `real_previous` are the frames a step earlier."""
        return 0.0

    def anchored(self, estimates: Tensor, targets: Tensor, noise: Noise, step: int) -> Tensor | float:
        """A loss for each of the other rows, (B,), whose `targets` are what their estimates should be."""
        return 0.0


class Method(Extension):
    """Building one attaches it to `model`. It keeps no reference, so that the model can own it."""

    needs: ClassVar[tuple[type, ...]] = ()
    """The `capabilities` that a backbone must have for it."""
    needs_training: ClassVar[bool] = True
    used_at_inference: ClassVar[bool] = False
    changes_network: ClassVar[bool] = False
    """If so, it stays with a checkpoint unless a recipe sets it to `false`."""
    in_weights: ClassVar[bool] = False
    """Whether its whole effect lies in the backbone's own weights, so that upstream's sampler keeps it."""
    by_action: ClassVar[tuple[str, ...]] = ()
    """Its weights that have a row for each action."""

    def __init__(self, model: WorldModel, settings: Any, seed: int) -> None:
        super().__init__()
        self.settings = settings

    @classmethod
    def kind_for(cls, settings: Any) -> type["Method"]:
        """The class that is built for these settings, where a method has more than one design."""
        return cls

    def take_over(self, earlier: "Method") -> None:
        """Keep what a checkpoint's instance of this class has learned."""
        self.load_state_dict(earlier.state_dict())

    def detach(self, model: WorldModel) -> None:
        """Undo what building it did to `model`."""

    def rewinding(self, space: ActionSpace) -> Rewinding | None:
        """How this method turns training windows around, if it does."""
        return None

    def calibrate(self, store: EpisodeStore, episodes: Sequence[int], space: ActionSpace) -> str | None:
        """Learn from the training episodes what is needed before the first step, and say what was found."""
        return None

    def lookback(self, store: EpisodeStore, space: ActionSpace, context: int) -> Lookback | None:
        """What this method needs from before each training window, if anything."""
        return None

    def long_streams(self) -> LongStreams | None:
        """The streams that this method adds to the pool, if any."""
        return None

    def critic(self, seed: int, clips: Clips) -> Critic | None:
        """A new critic, for the rows of those streams that are adrift. `clips` are the training data."""
        return None

    def findings(self, model: WorldModel) -> dict[str, Any]:
        """What it has learned, as entries for the record of each scoring in training."""
        return {}

    @property
    def penalises(self) -> bool:
        """Whether it has a `penalty`, for which a latent backbone must decode its estimates with gradients."""
        return type(self).penalty is not Method.penalty

    def penalty(self, estimates: Tensor, previous: Tensor, targets: Tensor, true_previous: Tensor) -> Tensor | float:
        """A further loss. All are (B,3,H,W); `previous` is the frame before each target, as the model saw it."""
        return 0.0


METHODS: dict[str, type[Method]] = {}
Kind = TypeVar("Kind", bound=type[Method])


def register_method(name: str, settings: type[Section] | None = None) -> Callable[[Kind], Kind]:
    """A decorator for a `Method`, which `methods.NAME=true` then turns on.

    `settings` is a subclass of `stabletrain.Settings`. Its fields become `methods.NAME.*`, and the method finds
    their values in `self.settings`.
    """

    def register(kind: Kind) -> Kind:
        claim(METHODS, name, "method")
        declared = MethodSettings.model_fields.get(name)  # as a bundled method's are, to be checked without torch
        if not (declared and section_of(declared.annotation) is settings):
            add_section(MethodSettings, name, settings or NoSettings, switched=True)
        METHODS[name] = kind
        return kind

    return register
