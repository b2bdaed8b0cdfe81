"""Scoring from Python: `stabletrain.evaluate`, for our models and for anyone's."""

import os
from collections.abc import Mapping
from typing import Any

from stabletrain.config.actions import ActionSpace
from stabletrain.config.resolve import nest, validate, with_protocol
from stabletrain.config.schema import Config
from stabletrain.data.dataset import frame_size_of
from stabletrain.evaluation.evaluator import Evaluator
from stabletrain.evaluation.measures.distances import Distances
from stabletrain.evaluation.result import Result
from stabletrain.evaluation.setup import find_inputs
from stabletrain.evaluation.sources.external_model import ForeignModel
from stabletrain.evaluation.sources.rollouts import Model
from stabletrain.models.base import WorldModel
from stabletrain.utils.errors import Problems, UserError

Data = str | os.PathLike[str] | Mapping[str, Any]


def data_section(data: Data | None) -> dict[str, Any]:
    return dict(data) if isinstance(data, Mapping) else {"path": data and os.fspath(data)}


def python_config(
    data: Data | None, actions: str | None, distances: Distances | None, settings: dict[str, Any]
) -> Config:
    """`settings` are the keys of `eval`, and `data` is a path or the keys of `data`."""
    section = data_section(data) | ({"actions": os.fspath(actions)} if actions else {})
    if isinstance(distances, str):
        raise UserError(f"distances is a list, as in distances=[{distances!r}].")
    if names := [name for name in distances or [] if isinstance(name, str) and not isinstance(distances, Mapping)]:
        settings = settings | {"distances": names}
    plain = {key: os.fspath(value) if isinstance(value, os.PathLike) else value for key, value in settings.items()}
    return validate(Config, with_protocol(nest({"data": section, "eval": plain})))


def prepare(model: Any, config: Config, distances: Distances | None, split: str) -> tuple[Model, Evaluator]:
    if config.eval.loopnav:
        raise UserError("LoopNav's protocol is for the commands. Leave loopnav= out.")
    space = ActionSpace.named(config.data.actions) if config.data.actions else getattr(model, "action_space", None)
    if not isinstance(space, ActionSpace):
        raise UserError("Name the model's action space, as in actions='csgo', or give a YAML file of your own.")
    if isinstance(model, WorldModel):
        model.require_actions()
    size = getattr(model, "frame_size", None)
    inputs = find_inputs(config, space, size, Problems(), distances)
    if not isinstance(model, WorldModel):
        model = ForeignModel(model, space, size or frame_size_of(inputs.data))
    elif space.model_dump() != model.action_space.model_dump():
        raise UserError(f"The model's actions are {model.action_space.name}. Leave actions= out.")
    return model, inputs.open(model).evaluator(split)


def evaluate(
    model: Any, data: Data, *, actions: str | None = None, distances: Distances | None = None, **settings: Any
) -> Result:
    """Measure a world model's stability on held-out episodes, as `stabletrain evaluate` does.

        result = stabletrain.evaluate(stabletrain.load("runs/memory"), "data/doom", protocol="strafe")
        print(result.scores["ws_lpips"]["mean"], result.flags)

    Args:
        model: One of ours, or any object whose `rollout(frames, actions)` takes (B,T,3,H,W) uint8 frames and the
            T-1+k actions from the first of them on, and returns the k new frames.
        data: The path of a dataset, or a dict of the `data.*` settings.
        actions: The name or YAML file of the model's action space. Our own models know theirs.
        distances: Names, such as `"lpips"`, or functions that take two batches of frames (B,3,H,W) in [-1, 1] and
            give one value per pair. Each gives a score of its own.
        **settings: The `eval.*` settings without their prefix, such as `episodes=128`.

    Returns:
        The scores, with their intervals, flags and videos. Nothing is written until it is saved.
    """
    model, evaluator = prepare(model, python_config(data, actions, distances, settings), distances, "test")
    result = evaluator.score(model)
    assert result is not None
    result.add_notes(*evaluator.dataset.notes)
    return result
