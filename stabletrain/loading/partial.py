"""Making a partly trained model whole again, from its own tensors and its base."""

import functools
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from stabletrain.config.resolve import validate
from stabletrain.loading.building import Loaded, build_model
from stabletrain.loading.reading import read_model
from stabletrain.models import kept, partial_weights
from stabletrain.models.partial_weights import Partial, exported_tensors, named_tensors, unadapted_name
from stabletrain.models.weights import assign_weights
from stabletrain.utils.errors import UserError
from stabletrain.utils.files import check_format
from stabletrain.utils.hub import SCHEME
from stabletrain.utils.torch_files import tensors_sha256

EARLIER = "checkpoints/earlier"  # in a run, the models that it had before it trained on under this release


def from_anywhere(reference: str) -> str:
    """The same checkpoint from any working folder. Bundled names and hub references stay as they are."""
    path = Path(reference).expanduser()
    return os.path.normpath(path.absolute()) if path.exists() and not reference.startswith(SCHEME) else reference


def _base_tensors(reference: str, partial: Partial) -> tuple[dict[str, Tensor], Collection[str]]:
    """Those in `reference`, if it is the base or a kept copy, and the names of its other parts among them."""

    def refuse(*_: Any) -> Loaded:
        raise UserError(f"{reference} is only a part of a model itself.")

    if kept.is_kept_base(file := Path(reference).expanduser(), partial):
        return kept.read_kept_base(file)
    model = read_model(reference, "model.base", False, refuse).model
    tensors, wanted = named_tensors(model), partial.base.sha256
    # Earlier releases hashed the tensors that only training uses, too.
    if (found := tensors_sha256(exported_tensors(model))) != wanted and tensors_sha256(tensors) != wanted:
        raise UserError(f"{reference} holds other weights (sha256 {found[:16]}).")
    return tensors, model.other_parts.keys()


def _read_base(partial: Partial, origin: Path, places: Sequence[str]) -> tuple[dict[str, Tensor], Collection[str]]:
    """As `_base_tensors`, from the first of `places` that has them. `partial` then names that place."""
    if not partial.inherited:
        return {}, ()
    problems = []
    for place in places:
        try:
            found = _base_tensors(place, partial)
        except UserError as error:
            problems.append(str(error))
        else:
            partial.base.reference = from_anywhere(place)
            return found
    raise UserError(
        f"{origin} holds only what was trained, and needs its base (sha256 {partial.base.sha256[:16]}).",
        *problems[:2],
        "Say where that lies now, with model.base=PATH; in export, --base PATH; in Python, load(..., base=PATH).",
    )


def _with_earlier_steps(reference: str) -> list[str]:
    """A run that has trained on may still have the weights that it had then."""
    run = kept.run_holding(Path(reference).expanduser()) if Path(reference).expanduser().exists() else None
    earlier = [*run.glob(f"{EARLIER}/*"), *run.glob("checkpoints/best"), *run.glob("checkpoints/*.ckpt")] if run else []
    return [reference, *map(str, earlier)]


def build_partial(
    config: dict[str, Any], own: Mapping[str, Tensor], origin: Path, base: str | None = None, insist: bool = False
) -> Loaded:
    """The model that a partial config describes, from its `own` tensors and its base. Adapters are not merged.

    `base` is where that lies now. The run's own copy comes first, unless the caller must `insist` on `base`.
    """
    check_format(origin, config.get("format"), partial_weights.FORMAT)
    partial = validate(Partial, config["partial"], f"{origin}: partial.")
    copy = None if base and insist else kept.kept_base(origin)
    places = [*([str(copy)] if copy else []), *_with_earlier_steps(base or partial.base.reference)]
    (whole, others), inherited = _read_base(partial, origin, places), set(partial.inherited)
    tensors = {name: tensor for name, tensor in whole.items() if name in inherited and name not in others}
    below = tuple(f"{layer}.lora_" for layer in partial.lora.layers) if partial.lora else ()
    tensors |= {name: tensor for name, tensor in own.items() if not name.startswith(below)}
    model = build_model(config.get("whole", {}), tensors, origin)
    model.other_parts = {name: whole[name] for name in others if name in inherited}
    if lora := partial.lora:
        from stabletrain.models.lora import adaptable_layers, add_adapters

        if unknown := set(lora.layers) - set(adaptable_layers(model)):
            raise UserError(f"{origin} has a damaged config: {min(unknown)} takes no adapter. Restore it.")
        add_adapters(model, lora.layers, lora.rank, lora.alpha)
        known = tensors | dict(own)
        assign_weights(
            model, {name: known[n] for name in model.state_dict() if (n := unadapted_name(name)) in known}, origin
        )
    return Loaded(model, f"The rest is from {partial.base.reference}.", partial=partial)


def read_checkpoint(reference: str, with_moments: bool = False, base: str | None = None, insist: bool = True) -> Loaded:
    """Whatever holds a model: one of our folders or step files, or a backbone's own file or run folder.

    The model is always whole, with any adapters merged. `base` and `insist` are as in `build_partial`.
    """
    complete = functools.partial(build_partial, base=base, insist=insist)
    loaded = read_model(reference, "model.checkpoint", with_moments, complete)
    if loaded.partial and loaded.partial.lora:
        from stabletrain.models.lora import merged

        loaded.model = merged(loaded.model)
    return loaded
