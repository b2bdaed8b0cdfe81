"""LCL: a longer context. The newest frames keep their trained weights; older ones start at zero."""

from stabletrain.config.methods import LongContextSettings
from stabletrain.methods.base import Method, register_method
from stabletrain.models.base import WorldModel
from stabletrain.models.capabilities import LongerContext, RestorableContext, provides
from stabletrain.utils.errors import UserError


@register_method("long_context", LongContextSettings)
class LongContext(Method):
    needs = (LongerContext,)
    used_at_inference = True
    changes_network = True
    in_weights = True

    def __init__(self, model: WorldModel, settings: LongContextSettings, seed: int) -> None:
        super().__init__(model, settings, seed)
        model.extend_context(settings.length)

    def detach(self, model: WorldModel) -> None:
        if not provides(model, RestorableContext):
            raise UserError(
                "methods.long_context=false: this checkpoint does not record its earlier context, so that cannot be "
                "restored. Start from the checkpoint before it, or keep it with methods.long_context=null."
            )
        model.restore_context()
