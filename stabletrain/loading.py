"""Loading and saving models: a backbone with the methods that its config names, whole or on top of its base."""

import functools
import json
import os
import posixpath
import zipfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

import torch
from accelerate import init_empty_weights
from torch import Tensor

from stabletrain.config.actions import ActionSpace
from stabletrain.config.methods import MethodSettings
from stabletrain.config.model import LATENT_KEYS, ModelSettings
from stabletrain.config.resolve import MARKER, validate
from stabletrain.config.schema import Config
from stabletrain.methods import METHODS, reset_method_actions, set_methods
from stabletrain.models import kept, partial_weights
from stabletrain.models.backbone import BACKBONES
from stabletrain.models.base import FORMAT, PLUG_INS, TRAINED_ON, Moments, WorldModel
from stabletrain.models.capabilities import NewActions, require
from stabletrain.models.codecs.latent_model import LatentModel
from stabletrain.models.diffusers_folders import (
    CONFIG,
    STEM,
    WEIGHTS,
    has_weights,
    locate_weights,
    read_weights,
    saved_class,
    saved_config,
)
from stabletrain.models.licences import BUNDLED, CARD, LICENCE, card_beside, inherit_licence
from stabletrain.models.partial_weights import Partial, Start, exported_tensors, named_tensors, unadapted_name
from stabletrain.models.registry import checkpoint_file, checkpoints_in, from_upstream, model_from_scratch
from stabletrain.models.step_files import is_step_file, scored_weights
from stabletrain.models.weights import assign_weights
from stabletrain.utils.errors import UserError, summary
from stabletrain.utils.files import check_format, replacing, write_json
from stabletrain.utils.hub import DATASETS, SCHEME, hub_repository, locate
from stabletrain.utils.pixels import size_text
from stabletrain.utils.plugins import import_installed
from stabletrain.utils.resources import bundled_model
from stabletrain.utils.terminal import say
from stabletrain.utils.torch_files import read_safetensors, read_torch_file, tensors_sha256, write_safetensors

PIPELINE = "model_index.json"
SHARD_SIZE = "5GB"
EARLIER = "checkpoints/earlier"  # in a run, the models that it had before it trained on under this release
_DATA = (".hdf5", ".h5", ".tar", ".npz")
_RECORDINGS = (*_DATA, ".jsonl", ".mp4", ".mkv", ".avi", ".mov", ".webm")
OTHER_PARTS = "other_parts.safetensors"


@dataclass
class Loaded:
    model: WorldModel
    origin: str
    """Where the settings came from that weights do not hold."""
    moments: Moments = field(default_factory=dict)
    partial: Partial | None = None
    """If the file holds only a part of the model, how it was made whole."""
    start: Start | None = None
    """If it was opened for training only a part, what its tensors were in the checkpoint."""
    source: Path | None = None
    """The model's folder or the step file, if it is one of ours."""
    sha256: str | None = None
    """If it was opened from `model.checkpoint`, the hash of its tensors before any setting changed them."""


def model_config(model: WorldModel) -> dict[str, Any]:
    """The content of config.json."""
    return json.loads(model.to_json_string())


def _require_plug_ins(config: dict[str, Any], origin: Path) -> None:
    """A saved model names the modules that its parts came from. It is the user who imports them."""
    import_installed()
    present = {f"methods.{name}" for name in METHODS}
    if any(backbone.model.__name__ == config.get("_class_name") for backbone in BACKBONES):
        present.add("the backbone")
    if missing := {part: module for part, module in config.get(PLUG_INS, {}).items() if part not in present}:
        raise UserError(
            *(
                f"{origin} needs the plug-in {module} for {part}. Install it, or run `stabletrain --import {module} …`."
                for part, module in missing.items()
            )
        )


def build_model(config: dict[str, Any], tensors: Mapping[str, Tensor], origin: Path) -> WorldModel:
    """The model that a saved config describes, with exactly these weights."""
    _require_plug_ins(config, origin)
    classes = {backbone.model.__name__: backbone.model for backbone in BACKBONES}
    if config.get("_class_name") not in classes:
        raise UserError(f"{origin} holds a model that stabletrain did not save. Check the path.")
    check_format(origin, config.get("format"), FORMAT)
    arguments = {key: value for key, value in config.items() if not key.startswith("_")}
    try:
        with init_empty_weights():
            model = classes[config["_class_name"]](**arguments)
            set_methods(model, validate(MethodSettings, model.config["methods"], f"{origin}: methods."))
    except (KeyError, TypeError) as error:
        raise UserError(f"{origin} has a damaged config: {summary(error)}. Restore it.") from error
    if TRAINED_ON in config:
        model.note_training(str(config[TRAINED_ON]).split())
    if LICENCE in config:
        model.register_to_config(**{LICENCE: config[LICENCE]})
    assign_weights(model, tensors, origin)
    kept.find_autoencoder(model, origin)
    return model


def _from_anywhere(reference: str) -> str:
    """The same checkpoint from any working folder. Bundled names and hub references stay as they are."""
    path = Path(reference).expanduser()
    return os.path.normpath(path.absolute()) if path.exists() and not reference.startswith(SCHEME) else reference


def _base_tensors(reference: str, partial: Partial) -> tuple[dict[str, Tensor], Collection[str]]:
    """Those in `reference`, if it is the base or a kept copy, and the names of its other parts among them."""

    def refuse(*_: Any) -> Loaded:
        raise UserError(f"{reference} is only a part of a model itself.")

    if kept.is_kept_base(file := Path(reference).expanduser(), partial):
        return kept.read_kept_base(file)
    model = _read(reference, "model.base", False, refuse).model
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
            partial.base.reference = _from_anywhere(place)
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


def save_model(
    model: WorldModel,
    folder: Path,
    notes: Mapping[str, str] | None = None,
    *,
    partial: Partial | None = None,
    beside: Mapping[str, Mapping[str, Tensor]] | None = None,
    in_run: bool = False,
) -> None:
    """Write a diffusers folder, in place of any that is there. `notes` and `beside` are files of text and tensors.

    With `partial`, it holds only the tensors that the base lacks, and only stabletrain can read it. It gets its own
    copies of what it needs from elsewhere, unless it lies `in_run`, which has those.
    """
    with replacing(folder) as new:
        if not in_run:
            kept.keep_base(model, partial, new)
            kept.keep_autoencoder(model, new / kept.AUTOENCODER)
        if partial:
            write_json(new / CONFIG, partial.describe(model_config(model)))
            write_safetensors(partial.own_tensors(model), new / WEIGHTS)
        else:
            model.save_pretrained(new, max_shard_size=SHARD_SIZE)
            if model.other_parts:
                write_safetensors(model.other_parts, new / OTHER_PARTS)
        for name, tensors in (beside or {}).items():
            write_safetensors(tensors, new / name)
        for name, text in (notes or {}).items():
            (new / name).write_text(text, encoding="utf-8")
        is_sharded = not (new / WEIGHTS).exists()
    if is_sharded:  # an earlier release wrote one file, whatever its size
        (folder / WEIGHTS).unlink(missing_ok=True)


def _hub_patterns(inner: PurePosixPath) -> list[str]:
    """A file and what may lie beside it, or all that a folder's model needs but the weights that its config names."""
    names = [CONFIG, OTHER_PARTS, kept.BASE, f"{kept.AUTOENCODER}/*", "config/*", "checkpoints/state.pt", CARD, MARKER]
    names += [f"model/{CONFIG}", f"model/{OTHER_PARTS}", *(name for own in BACKBONES for name in own.hub_files)]
    names += [f"../{inner.stem}.{suffix}" for suffix in ("yaml", "md", f"{kept.AUTOENCODER}/*")]
    names += [f"../{name}" for name in (CONFIG, OTHER_PARTS) if inner.suffix]
    above = [str(parent / name) for parent in inner.parents for name in ("config/*", CARD)]
    return [str(inner), *(posixpath.normpath(inner / name) for name in names), *above]


def _cards(path: Path) -> list[Path]:
    """Where the card of the model in `path` may lie, the nearest first."""
    path = path.absolute()
    own = [path / CARD] if path.is_dir() else [card_beside(path), path.parent / CARD]
    roots = [up for up in path.parents if up.parent.name == "snapshots" or (up / PIPELINE).is_file()]
    return [*own, *(root / CARD for root in roots)]


def is_model(reference: str) -> bool:
    """As against data. A hub reference is taken for a model, unless it names a dataset."""
    path = Path(reference).expanduser()
    if reference.startswith(DATASETS):
        return False
    if bundled_model(reference) or not path.is_dir():
        if path.suffix.lower() == ".tar" and zipfile.is_zipfile(path):  # checkpoint.pth.tar is a habit, and no tar
            return True
        return path.suffix.lower() not in _DATA
    if any(path.glob(f"*/{STEM}*")) or any(backbone.file_in_run(path) for backbone in BACKBONES):
        return True
    if any((path / name).is_file() for name in (CONFIG, f"model/{CONFIG}", PIPELINE)):
        return True
    files = checkpoints_in(path)
    return bool(files) and not any(file.suffix.lower() in _RECORDINGS for file in {*path.iterdir()} - {*files})


def _require_no_moments(path: Path, with_moments: bool) -> None:
    if with_moments:
        raise UserError(f"train.continue_moments: {path} is no state.pt, and has none to take over. Unset it.")


def _saved_folder(path: Path) -> Path | None:
    """The folder with our config.json that `path` names. One that diffusers has saved for another class is refused."""
    for folder in (path, path / "model", path.parent if path.name.startswith((CONFIG, STEM)) else path):
        config = saved_config(folder)
        if config.keys() & {"format", "action_space"}:
            return folder
    if path.is_dir() and (
        other := saved_class(path) or saved_class(path / "transformer") or saved_class(path / "unet")
    ):
        step = "Give it as model.autoencoder, and the transformer as the model"
        raise UserError(
            f"{path} holds a {other} that stabletrain did not save and has no backbone for. "
            f"{step if other.startswith('Autoencoder') else 'Name a model of a supported backbone'}."
        )
    return None


def _read_path(path: Path, reference: str, setting: str, with_moments: bool, complete: Callable[..., Loaded]) -> Loaded:
    for backbone in BACKBONES if path.is_dir() else ():
        if found := backbone.read_folder(path, reference):
            _require_no_moments(path, with_moments)
            return Loaded(*found)
    tensors: Mapping[str, Tensor]
    if folder := _saved_folder(path):
        _require_no_moments(path, with_moments)
        if path.is_dir() and not has_weights(folder) and hub_repository(reference):
            locate_weights(reference.rstrip("/") + "/model" * (folder != path), setting)
        path, config, tensors = folder, saved_config(folder), read_weights(folder)
        others = read_safetensors(folder / OTHER_PARTS) if (folder / OTHER_PARTS).exists() else {}
        origin = f"Settings from {folder / CONFIG}."
    else:
        path = checkpoint_file(path)
        content = read_torch_file(path, "a checkpoint")
        if not is_step_file(content):
            loaded = Loaded(*from_upstream(content, path, with_moments))
            kept.find_autoencoder(loaded.model, path)
            inherit_licence(loaded.model, _cards(path))
            return loaded
        _require_no_moments(path, with_moments)
        tensors, origin = scored_weights(content, path)
        config, others = content["model"], content["other_parts"]
    if partial_weights.is_partial(config):
        loaded = complete(config, tensors, path)
        return replace(loaded, origin=f"{origin} {loaded.origin}", source=path)
    model = build_model(config, tensors, path)
    model.other_parts = others
    return Loaded(model, origin, source=path)


def _read(reference: str, setting: str, with_moments: bool, complete: Callable[..., Loaded]) -> Loaded:
    """`complete(config, tensors, path)` builds the model where the file holds only a part of one."""
    if PurePosixPath(reference).name in (CONFIG, PIPELINE) or reference.endswith(".index.json"):
        reference = posixpath.dirname(reference) or "."
    path = (bundled := bundled_model(reference)) or locate(reference, setting, _hub_patterns)
    loaded = _read_path(path, reference, setting, with_moments, complete)
    if bundled:
        loaded.model.register_to_config(**{LICENCE: BUNDLED})
    elif path.is_dir() or loaded.source:
        inherit_licence(loaded.model, _cards(loaded.source or path))
    return loaded


def read_checkpoint(reference: str, with_moments: bool = False, base: str | None = None, insist: bool = True) -> Loaded:
    """Whatever holds a model: one of our folders or step files, or a backbone's own file or run folder.

    The model is always whole, with any adapters merged. `base` and `insist` are as in `build_partial`.
    """
    complete = functools.partial(build_partial, base=base, insist=insist)
    loaded = _read(reference, "model.checkpoint", with_moments, complete)
    if loaded.partial and loaded.partial.lora:
        from stabletrain.models.lora import merged

        loaded.model = merged(loaded.model)
    return loaded


def _adapt(model: WorldModel, config: Config, space: ActionSpace | None) -> list[str]:
    """Give the model the user's actions and frame size, and name the weights that start afresh for them."""
    settings, fresh = config.model, []
    for name, key, value in (
        ("actions", "data.actions", space),
        ("frame_size", "model.frame_size", settings.frame_size),
    ):
        if name in settings.afresh and not value:
            raise UserError(f"model.afresh names {name}, but {key} is not set. Set it to the new one.")
    if space and "actions" in settings.afresh:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(config.seed)
            fresh += require(model, NewActions, "model.afresh").reset_actions(space) + reset_method_actions(
                model, config.seed
            )
    elif space:
        model.take_actions(space)
    if settings.frame_size and (lost := model.resize(settings.frame_size)):
        if "frame_size" not in settings.afresh:
            raise UserError(
                f"model.frame_size: {', '.join(lost)} is tied to the checkpoint's own size. To let it start afresh in "
                "a fine-tune, add frame_size to model.afresh."
            )
        fresh += lost
    return fresh


def _configure(model: WorldModel, settings: ModelSettings) -> None:
    if not isinstance(model, LatentModel) and (key := next(filter(settings.__getattribute__, LATENT_KEYS), None)):
        raise UserError(f"model.{key}: only a latent backbone has this, and not {type(model).__name__}. Unset it.")
    model.configure(settings)


def open_model(config: Config, with_moments: bool = False) -> Loaded:
    """The model that `config.model` names, with the user's frame size, actions, sampler and noise."""
    settings = config.model
    space = ActionSpace.named(config.data.actions) if config.data.actions else None
    if settings.checkpoint and settings.new:
        raise UserError("model.checkpoint and model.new are both set. Set one of them to null.")
    if settings.new:
        if with_moments:
            raise UserError("train.continue_moments: a new model has no moments. Unset it.")
        if config.train.is_partial:
            raise UserError("train.trainable and train.lora would freeze model.new's random weights. Unset them.")
        loaded = Loaded(model_from_scratch(settings, space, config.seed), "New weights.")
    elif settings.checkpoint:
        loaded = read_checkpoint(settings.checkpoint, with_moments, settings.base)
        loaded.sha256 = tensors_sha256(loaded.model.state_dict())
        if config.train.is_partial:
            loaded.start = Start.of(loaded.model, _from_anywhere(settings.checkpoint), loaded.partial)
    else:
        raise UserError("model.checkpoint is not set. Add model.checkpoint=PATH to the command.")
    model = loaded.model
    if fresh := _adapt(model, config, space):
        loaded.origin += f" These weights start afresh: {', '.join(fresh)}."
    _configure(model, settings)
    model.require_actions()
    say(
        f"Model: {settings.checkpoint or 'new'} ({model.describe()['backbone']}, "
        f"{model.num_parameters() / 1e6:.2f} M parameters, {size_text(model.frame_size)}, "
        f"{model.action_space.size} actions). {loaded.origin}"
    )
    return loaded


def load(
    reference: str | os.PathLike[str],
    *,
    base: str | os.PathLike[str] | None = None,
    verbose: bool = False,
    **settings: Any,
) -> WorldModel:
    """Load an agent file, a `state.pt`, a `.ckpt`, a run folder, an export, `hf://owner/repo/path` or `doom-small`.

    A run's own `step-N.ckpt` gives the model as it was at that step. The model is on the CPU, in evaluation mode.
    A partly trained one comes whole, with LoRA merged; `base` says where its base lies, if that has moved.
    `verbose` prints where its settings came from, which for upstream's files may be a preset.
    `settings` are `sampler`, `noise` and the backbone's own, as in the `model` section. For a latent backbone they
    include what its tensors cannot tell: `heads`, `frame_size` and `autoencoder`, which is opened only once needed.
    A mistake raises `UserError`.
    """
    loaded = read_checkpoint(os.fspath(reference), base=None if base is None else os.fspath(base))
    refused = {"checkpoint", "new", "afresh"} | (set() if isinstance(loaded.model, LatentModel) else {"frame_size"})
    if others := settings.keys() & refused:
        raise UserError(f"load takes sampler, noise and a backbone's own settings, not {', '.join(sorted(others))}.")
    checked = validate(ModelSettings, settings)
    if checked.frame_size and (lost := loaded.model.resize(checked.frame_size)):
        raise UserError(f"frame_size: {', '.join(lost)} is tied to the checkpoint's own size. Leave it out.")
    _configure(loaded.model, checked)
    if verbose:
        say(f"{os.fspath(reference)}: {loaded.origin}")
    return loaded.model.eval()
