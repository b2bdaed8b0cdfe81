"""What a method is: settings, perhaps some weights, and the hooks it overrides."""

from typing import Any, ClassVar

from stabletrain.actions import ActionSpace
from stabletrain.data.windows import Rewinding
from stabletrain.models.base import Extension, WorldModel


class Method(Extension):
    """Building one attaches it to `model`. It keeps no reference, so that the model can own it."""

    needs_training: ClassVar[bool] = True
    used_at_inference: ClassVar[bool] = False
    changes_network: ClassVar[bool] = False
    """If so, it stays with a checkpoint whether or not a recipe names it."""

    def __init__(self, model: WorldModel, settings: Any, seed: int) -> None:
        super().__init__()
        self.settings = settings

    def rewinding(self, space: ActionSpace) -> Rewinding | None:
        """How this method turns training windows around, if it does."""
        return None
