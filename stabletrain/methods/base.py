"""What a method is: settings, perhaps some weights, and the hooks it overrides."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor, nn

from stabletrain.config.actions import ActionSpace
from stabletrain.config.extending import add_section
from stabletrain.config.fields import Section
from stabletrain.config.keys import section_of
from stabletrain.config.methods import MethodSettings
from stabletrain.data.store import EpisodeStore
from stabletrain.data.windows import Clips, Lookback, Rewinding
from stabletrain.models.base import WorldModel
from stabletrain.models.batches import Prediction, Windows
from stabletrain.models.extension import Extension
from stabletrain.utils.devices import CPU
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
    """A change to how a model trains or draws. Override the hooks that you need.

    Building one attaches it to `model`. It keeps no reference, so that the model can own it. Its parameters and buffers
    are saved and resumed with the model's.
    """

    _declares_hooks = True
    needs: ClassVar[tuple[type, ...]] = ()
    """The `capabilities` that a backbone must have for it, beside those that its hooks imply."""
    needs_training: ClassVar[bool] = True
    """If not, `evaluate` may turn it on."""
    used_at_inference: ClassVar[bool] = False
    """Whether exports keep it. A hook that acts in rollouts sets this."""
    reads_pixels: ClassVar[bool] = False
    """Whether a latent backbone's batches must have their pixels too. A hook that is given them sets this."""
    changes_network: ClassVar[bool] = False
    """If so, it stays with a checkpoint unless a recipe sets it to `false`."""
    in_weights: ClassVar[bool] = False
    """Whether its whole effect lies in the backbone's own weights, so that upstream's sampler keeps it."""
    history: int = 32
    """The most frames that a training window offers to `choose_context`, beyond the context's length."""
    by_action: tuple[str, ...] = ()
    """Its weights that have a row for each action."""
    calibration_device: torch.device = CPU
    """Where `calibrate` may do heavy work. The method's own tensors are on the CPU until training begins."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        implied = {
            "used_at_inference": cls.has("follow", "revise", "denoise", "choose_context", "alter_context"),
            "reads_pixels": cls.has("penalty", "alter_batch", "loss", "observe"),
        }
        for name in (name for name, is_implied in implied.items() if is_implied and name not in vars(cls)):
            setattr(cls, name, True)

    def __init__(self, model: WorldModel, settings: Any, seed: int) -> None:
        super().__init__()
        self.settings = settings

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

    def alter_batch(self, batch: Windows, noise: Noise) -> Windows:
        """Change each training batch before the model sees it, as with `batch.with_context`."""
        return batch

    def loss(self, batch: Windows, prediction: Prediction) -> dict[str, Tensor]:
        """Further terms by name, each with a value for each row, or their mean. They are added up, and logged."""
        return {}

    def observe(self, batch: Windows, prediction: Prediction) -> Tensor:
        """Anything (B, …) about each row of a training batch, for `update`."""
        raise NotImplementedError

    def update(self, observed: Tensor) -> None:
        """After each step, change the method's own buffers. `observed` has the whole step's rows, on every rank."""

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
