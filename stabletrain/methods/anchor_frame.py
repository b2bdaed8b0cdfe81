"""An anchor frame, the attention sink of streaming video models: the first frame never leaves the context."""

from pydantic import Field

from stabletrain import Method, Settings, UserError, WorldModel, register_method


class AnchorFrameSettings(Settings):
    """Keep the rollout's first real frame in the oldest place of the context."""

    reach: int = Field(default=32, ge=1, le=1024)
    """In training, the anchor lies up to so many frames before the usual context."""


@register_method("anchor_frame", AnchorFrameSettings)
class AnchorFrame(Method):
    changes_network = True  # the weights learn what the oldest place holds, so it stays with them

    def __init__(self, model: WorldModel, settings: AnchorFrameSettings, seed: int) -> None:
        super().__init__(model, settings, seed)
        if model.context_length < 2:
            raise UserError("methods.anchor_frame needs a context of two frames or more. Add methods.long_context.")
        self.history = settings.reach

    def choose_context(self, seen: int, length: int) -> list[int]:
        return [0, *range(seen - length + 1, seen)]
