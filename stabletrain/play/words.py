"""What actions and models are, in plain words."""

import re
from pathlib import Path

from stabletrain.config.actions import ActionSpace
from stabletrain.config.resolve import CONFIG, flatten, read_recipe
from stabletrain.evaluation.runs import run_of
from stabletrain.models.base import WorldModel
from stabletrain.utils.resources import bundled_model

# By a pattern for the action's name. An axis that is taken backwards has a minus before it.
_WALKS = {
    "w|forward|up": "Walk forward",
    "s|back|backward|down": "Walk back",
    "a|left": "Step left",
    "d|right": "Step right",
}
_TURNS = {
    r"mouse_x_-\d+|yaw_([6-9]|10)|-camera_yaw": "Turn left",
    r"mouse_x_\+\d+|yaw_[0-4]|camera_yaw": "Turn right",
    r"mouse_y_-\d+|pitch_([6-9]|10)|-camera_pitch": "Look up",
    r"mouse_y_\+\d+|pitch_[0-4]|camera_pitch": "Look down",
}
_OTHERS = {"space": "Jump", "ctrl": "Crouch", "shift": "Sneak", "r": "Reload", "left_click": "Fire"}


def _look_up(table: dict[str, str], name: str) -> str | None:
    return next((words for pattern, words in table.items() if re.fullmatch(pattern, name)), None)


def is_turn(space: ActionSpace, name: str) -> bool:
    """Whether the action points the camera and leaves the player in place. The loop's action is taken to do so."""
    looped = {*space.loop, *(name for pair in space.opposites if set(pair) & set(space.loop) for name in pair)}
    of_loop = name.lstrip("-") in {own.lstrip("-") for own in looped}
    return bool(_look_up(_TURNS, name)) or (of_loop and (name in ("left", "right") or not is_walk(name)))


def is_walk(name: str) -> bool:
    """Whether the name alone says that the action takes the player elsewhere."""
    return bool(_look_up(_WALKS, name))


def action_words(space: ActionSpace, name: str) -> str:
    """Such as "Turn left" for `mouse_x_-60`. A name that is not known here is only spelt out."""
    if name in ("left", "right") and is_turn(space, name):
        return f"Turn {name}"
    return _look_up(_WALKS | _TURNS | _OTHERS, name) or name.replace("_", " ").capitalize()


def _origin(reference: str) -> str:
    if bundled_model(reference):
        return "Comes with stabletrain."
    if (run := run_of(reference)) is None:
        return "A saved model."
    base = flatten(read_recipe(run / CONFIG)).get("model.checkpoint")
    return f"Fine-tuned from {Path(base).name}." if base else "Trained from scratch."


def model_words(reference: str, model: WorldModel, recalls: bool) -> str:
    """Where the model is from, and what it has to go by in drawing a frame."""
    memory = "also recalls earlier views" if recalls else "has no memory method"
    names = ", ".join(model.config["methods"]).replace("_", " ")
    methods = f" Methods: {names}." if names else ""
    return f"{_origin(reference)} Its context is {model.context_length} frames, and it {memory}.{methods}"
