"""A model as the user asks for it: read or new, with their actions, frame size and sampler."""

import os
from typing import Any

import torch

from stabletrain.config.actions import ActionSpace
from stabletrain.config.model import LATENT_KEYS, ModelSettings
from stabletrain.config.resolve import validate
from stabletrain.config.schema import Config
from stabletrain.loading.building import Loaded
from stabletrain.loading.partial import from_anywhere, read_checkpoint
from stabletrain.methods import reset_method_actions
from stabletrain.models.base import WorldModel
from stabletrain.models.capabilities import NewActions, require
from stabletrain.models.codecs.latent_model import LatentModel
from stabletrain.models.partial_weights import Start
from stabletrain.models.registry import model_from_scratch
from stabletrain.utils.errors import UserError
from stabletrain.utils.pixels import size_text
from stabletrain.utils.terminal import doing, say
from stabletrain.utils.torch_files import tensors_sha256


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


@doing("Loading the model")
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
            loaded.start = Start.of(loaded.model, from_anywhere(settings.checkpoint), loaded.partial)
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
