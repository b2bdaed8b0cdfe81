"""What a backbone may offer beyond `WorldModel`'s core. Each class is one capability, and names what needs it.

A backbone has a capability if it inherits from the class.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeGuard, TypeVar

from torch import Tensor, nn

from stabletrain.config.actions import ActionSpace
from stabletrain.config.model import ModelSettings
from stabletrain.models.batches import Prediction, Seed
from stabletrain.utils.errors import UserError
from stabletrain.utils.randomness import Noise


class ActionTable(ABC):
    """For inverse prediction. `predict` must pass its embedded actions through `hooked_actions`."""

    @property
    @abstractmethod
    def action_table(self) -> Tensor:
        """The action embedding, (A, D)."""


class LongerContext(ABC):
    """For long context."""

    @abstractmethod
    def extend_context(self, length: int) -> None:
        """See `length` frames from now on, with the output unchanged until the model is trained."""


class RestorableContext(ABC):
    """For taking long context off a checkpoint."""

    @abstractmethod
    def restore_context(self) -> None:
        """Undo `extend_context`."""


class Guided(ABC):
    """For memory. The network applies each `Guidance` that it is given."""

    @property
    @abstractmethod
    def feature_channels(self) -> int:
        """The width of the first layer's output, and of the last one's input."""


class Revising:
    """For refinement. Its `World` draws through `steering.draw`, with a sampler that can start from a given frame."""


class Steerable:
    """For a method's `denoise`. Its sampler gets each estimate through `given.steer`, where that is set."""


class AnyContext:
    """For `choose_context` and `alter_context`. A latent backbone that draws one frame at a time just inherits it."""


class HiddenKernels(ABC):
    """For the Muon optimizer."""

    @abstractmethod
    def hidden_kernels(self) -> list[nn.Parameter]:
        """The weights that suit Muon: those of inner layers."""


class NewActions(ABC):
    """For `model.afresh=actions`."""

    @abstractmethod
    def reset_actions(self, space: ActionSpace) -> list[str]:
        """Take another action space, and name the weights that start afresh. They draw on torch's generator."""


class NewAutoencoder(ABC):
    """For `stabletrain autoencoder`."""

    @abstractmethod
    def new_autoencoder(self, settings: ModelSettings) -> Any:
        """A module with random weights that reconstructs frames (N,3,H,W), for the model that `settings.new` describes.

        Its `standardise(frames)` gives their latents a deviation of 1, and its `save(path)` writes the codec's file.
        """


class Upsampling(ABC):
    """For a second network that enlarges frames. `upsampling_factor` says whether a given checkpoint has one."""

    @abstractmethod
    def upsample(self, frames: Tensor, previous: Tensor, seed: Seed = 0) -> Tensor:
        """Enlarge generated `frames` (B,k,3,h,w) that follow the full-size frame `previous`. All uint8."""


class GuidedUpsampler(ABC):
    """For memory at full size. `upsample` and `predict_upsampled` then also take `guides`, a list of `Enlarging`."""

    @property
    @abstractmethod
    def upsampler_channels(self) -> int:
        """As `feature_channels`, for the upsampler."""


class TrainableUpsampler(ABC):
    """For `train.parts`."""

    @abstractmethod
    def select_parts(self, parts: Sequence[str]) -> None:
        """Train these of `dynamics` and `upsampler`, and freeze the other."""

    @abstractmethod
    def predict_upsampled(self, small: Tensor, full: Tensor, noise: Noise, unroll: bool) -> Prediction:
        """As `predict`. `full` (B,k+1,3,H,W) is the frame before the k `small` ones, and then those at full size."""


class UpstreamFiles(ABC):
    """For exporting to the format of the backbone's own code."""

    @property
    @abstractmethod
    def upstream_format(self) -> str:
        """What `stabletrain export --format` calls it."""

    @abstractmethod
    def export_upstream(self, path: Path) -> list[Path]:
        """Write the files and list them, or refuse with the reason."""


Capability = TypeVar("Capability")


def provides(model: nn.Module, capability: type[Capability]) -> TypeGuard[Capability]:
    return isinstance(model, capability)


def require(model: Any, capability: type[Capability], setting: str) -> Capability:
    """`model`, as one with the capability that `setting` needs; or an error that says what it lacks."""
    if not isinstance(model, capability):
        members = ", ".join(name for name in vars(capability) if not name.startswith("_"))
        raise UserError(
            f"{setting}: {type(model).__name__} does not provide for it, as it does not inherit the capability "
            f"{capability.__name__}{f' ({members})' if members else ''}. Leave that setting out."
        )
    return model


def select_parts(model: nn.Module, parts: Sequence[str]) -> None:
    """Train `train.parts`. A backbone without an upsampler has only the one."""
    if "upsampler" in parts or provides(model, TrainableUpsampler):
        require(model, TrainableUpsampler, "train.parts").select_parts(parts)
