"""The methods, and attaching them to a model. A new one is a file with a class under `@register_method`."""

from stabletrain.config.methods import MethodSettings
from stabletrain.methods import coherence, drift, inverse_prediction, long_context, refinement, reverse_augmentation  # noqa: F401
from stabletrain.methods.base import METHODS, Method
from stabletrain.methods.memory import method  # noqa: F401
from stabletrain.models.base import PLUG_INS, WorldModel
from stabletrain.models.capabilities import Guided, require
from stabletrain.utils.code_fingerprints import code_fingerprint
from stabletrain.utils.errors import UserError


def attached(model: WorldModel) -> dict[str, Method]:
    return {name: module for name, module in model.extensions.items() if isinstance(module, Method)}


def _plug_ins(model: WorldModel) -> dict[str, type]:
    parts = {"the backbone": type(model)} | {f"methods.{name}": type(m) for name, m in attached(model).items()}
    return {part: kind for part, kind in parts.items() if not kind.__module__.startswith("stabletrain.")}


def plug_in_code(model: WorldModel) -> dict[str, str]:
    """A fingerprint of the code of each of its parts that is the user's own."""
    return {part: code for part, kind in _plug_ins(model).items() if (code := code_fingerprint(kind))}


def set_methods(model: WorldModel, settings: MethodSettings, seed: int = 0) -> None:
    """Make `settings` the model's methods. Weights that one of them has already learned are kept.

    A method that has changed the network stays unless it is `false`.
    """
    before = attached(model)
    model.extensions.clear()
    for name in type(settings).model_fields:  # their order is that of the weights in an optimizer's saved state
        kind = METHODS[name]
        if (own := getattr(settings, name, None)) is not None:
            kind = kind.kind_for(own)
            for capability in (*kind.needs, *[Guided] * kind.follows):
                require(model, capability, f"methods.{name}")
            new = model.extensions[name] = kind(model, own, seed)
            if name in before and type(before[name]) is not kind:
                raise UserError(
                    f"methods.{name}: the checkpoint has another design of it, whose weights do not carry over. Use "
                    f"the checkpoint's own settings ({before[name].settings}), or start from a model without it."
                )
            if name in before:
                new.take_over(before[name])
        elif name in before and name in settings.taken_off:
            before[name].detach(model)
        elif name in before and kind.changes_network:
            model.extensions[name] = before[name]
    model.register_to_config(methods={name: m.settings.model_dump() for name, m in attached(model).items()})
    plug_ins = {part: kind.__module__ for part, kind in _plug_ins(model).items()}
    if plug_ins or PLUG_INS in model.config:
        model.register_to_config(**{PLUG_INS: plug_ins})


def reset_method_actions(model: WorldModel, seed: int) -> list[str]:
    """After the model's actions have changed. Names the methods' weights that start afresh."""
    fresh = []
    for name, old in attached(model).items():
        new = model.extensions[name] = type(old)(model, old.settings, seed)
        new.load_state_dict({k: v for k, v in old.state_dict().items() if k not in old.by_action}, strict=False)
        fresh += [f"extensions.{name}.{key}" for key in old.by_action]
    return fresh
