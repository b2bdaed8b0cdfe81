"""The methods, and attaching them to a model. A new one is a file with a class under `@register_method`."""

from stabletrain.config.methods import MethodSettings
from stabletrain.data.windows import Lookback, Rewinding
from stabletrain.methods import (  # noqa: F401
    anchor_frame,
    coherence,
    drift,
    error_recycling,
    history_guidance,
    inverse_prediction,
    long_context,
    refinement,
    reverse_augmentation,
)
from stabletrain.methods.base import METHODS, Critic, LongStreams, Method, register_method
from stabletrain.methods.memory import method  # noqa: F401
from stabletrain.models.base import PLUG_INS, WorldModel
from stabletrain.models.capabilities import ActionTable, AnyContext, Guided, Revising, Steerable, require
from stabletrain.utils.code_fingerprints import code_fingerprint
from stabletrain.utils.errors import UserError

__all__ = ["Critic", "LongStreams", "Lookback", "Method", "Rewinding", "register_method"]
_HOOKS_NEED = {
    "alter_context": AnyContext,
    "choose_context": AnyContext,
    "denoise": Steerable,
    "embed_actions": ActionTable,
    "follow": Guided,
    "revise": Revising,
}


def attached(model: WorldModel) -> dict[str, Method]:
    return {name: module for name, module in model.extensions.items() if isinstance(module, Method)}


def _plug_ins(model: WorldModel) -> dict[str, type]:
    parts = {"the backbone": type(model)} | {f"methods.{name}": type(m) for name, m in attached(model).items()}
    return {part: kind for part, kind in parts.items() if not kind.__module__.startswith("stabletrain.")}


def plug_in_code(model: WorldModel) -> dict[str, str]:
    """A fingerprint of the code of each of its parts that is the user's own."""
    return {part: code for part, kind in _plug_ins(model).items() if (code := code_fingerprint(kind))}


def require_weights_used(model: WorldModel) -> None:
    """After a backward pass. A plug-in's weight that it did not reach would be scored as if it had learned."""
    for name in (name for name in attached(model) if f"methods.{name}" in _plug_ins(model)):
        weights = model.extensions[name].named_parameters()
        if idle := [key for key, weight in weights if weight.requires_grad and weight.grad is None]:
            raise UserError(
                f"methods.{name}: its weight {idle[0]} takes no part in training. Use it in a hook that training "
                "calls, in every step, or make it a buffer."
            )


def _require_support(model: WorldModel, kind: type[Method], setting: str) -> None:
    """Refuse a method with a hook that would never run."""
    for capability in (*kind.needs, *(needed for hook, needed in _HOOKS_NEED.items() if kind.has(hook))):
        require(model, capability, setting)
    for one, other in (("observe", "update"), ("update", "observe")):
        if kind.has(one) and not kind.has(other):
            raise UserError(f"{setting} has `{one}`, which does nothing without `{other}`. Add that.")
    if kind.follows and not kind.has("follow"):
        raise UserError(f"{setting} says that it `follows`, and has no `follow`. Add that.")
    if kind.has("choose_context") and model.chooser:
        raise UserError(f"{setting} chooses the context, as another method already does. Turn one off.")


def set_methods(model: WorldModel, settings: MethodSettings, seed: int = 0) -> None:
    """Make `settings` the model's methods. Weights that one of them has already learned are kept.

    A method that has changed the network stays unless it is `false`.
    """
    before = attached(model)
    model.extensions.clear()
    for name in type(settings).model_fields:  # their order is that of the weights in an optimizer's saved state
        kind = METHODS[name]
        if (own := getattr(settings, name, None)) is not None:
            _require_support(model, kind, f"methods.{name}")
            new = model.extensions[name] = kind(model, own, seed)
            if name in before:
                new.take_over(before[name])
        elif name in before and name in settings.taken_off:
            before[name].detach(model)
        elif name in before and kind.changes_network:
            _require_support(model, type(before[name]), f"methods.{name}")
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
