"""The runs behind docs/results.md, and what each is scored on."""

import torch
from work import Course, Run, Scoring

from stabletrain.config.methods import MethodSettings
from stabletrain.methods import set_methods
from stabletrain.models.base import WorldModel


def _course(name: str, *words: str) -> Course:
    usual = ("eval.episodes=32", "eval.distances=[lpips,mse]", "eval.resolution=dynamics")
    return Course(name, "arena/control", (*usual, *words))


TURN = _course("turn", "eval.episodes=64")
TURN_8 = _course("turn-8", "eval.episodes=64", "eval.length=8")
REPLAY = _course("replay", "eval.protocol=replay", "eval.replay.drift=0")
LONG = _course("long", "eval.protocol=replay")  # the same clips, and then the long runs
FROM_FOUR = _course("from-four", "eval.context=4")
UPSAMPLED = _course("upsampled", "eval.context=4", "eval.resolution=upsampled")
OFF_PATH = _course("off-path", "eval.protocol=off-path")
WALL = _course("wall", "eval.protocol=wall")

CONTROL, MEMORY, UPSAMPLER = ("arena/control",), ("arena/memory",), ("arena/memory-upsampler",)
LCL, IRP = "methods.long_context.length=16", "methods.inverse_prediction=true"
METHODS = {
    "Base": [],
    "No drift": [(*CONTROL, "methods.drift=false")],
    "Control": [CONTROL],
    "LCL": [(*CONTROL, LCL)],
    "DA": [(*CONTROL, "methods.reverse_augmentation=true")],
    "IRP": [(*CONTROL, IRP)],
    "LCL+IRP": [(*CONTROL, LCL, IRP)],
    "Memory": [MEMORY, UPSAMPLER],
}
NOISED = "Noised contexts"
BASELINES = {
    "Control": [CONTROL],
    "Error recycling": [(*CONTROL, "methods.error_recycling=true")],
    "Anchor frame": [(*CONTROL, "methods.anchor_frame=true")],
    NOISED: [(*CONTROL, "model.noise.context=true", "model.sampler.s_cond=0.03")],
}
WITH_LONG_RUNS, REFINED, SEEDED = ("Base", "No drift", "Control", "Memory"), ("Control", "LCL", "IRP"), (1, 2)
RETRAINED = {
    "Flat memory, without a scene": ("methods.memory.scene=false",),
    "No gates": ("methods.memory.gate=false",),
    "A frozen backbone": ("train.trainable=methods", "train.lr=1.5e-3", "methods.drift=false"),
}


def refined(model: WorldModel) -> None:
    set_methods(model, MethodSettings(**model.config["methods"] | {"refinement": True}))


def guided(model: WorldModel) -> None:
    set_methods(model, MethodSettings(**model.config["methods"] | {"history_guidance": True}))


def no_tracking(model: WorldModel) -> None:
    """No tracking"""
    scene = model.extensions["memory"].scene
    scene.spread, scene.measured_steps = torch.zeros_like, lambda before, after, reading, expected, spread: expected


def no_depth(model: WorldModel) -> None:
    """One depth for all"""
    layer = model.extensions["memory"].scene.network.to_maps
    layer.weight[0] = layer.bias[0] = 0


def no_moving(model: WorldModel) -> None:
    """Nothing is thought to move"""
    layer = model.extensions["memory"].scene.network.to_maps
    layer.weight[1], layer.bias[1] = 0, -20


def no_overlay(model: WorldModel) -> None:
    """The HUD is taken for the world"""
    model.extensions["memory"].scene.overlay.zero_()


def no_obstacles(model: WorldModel) -> None:
    """No obstacles"""
    scene = model.extensions["memory"].scene
    for tensor in (scene.clearance, *scene.obstacles.layers[-1].buffers()):
        tensor.zero_()


TAKEN_OUT = (no_tracking, no_depth, no_moving, no_overlay, no_obstacles)


def replay_of(name: str) -> Course:
    return LONG if name in WITH_LONG_RUNS else REPLAY


def _scorings(name: str) -> list[Scoring]:
    scorings = [Scoring(course, references=name == "Base") for course in (TURN, replay_of(name))]
    if name in REFINED:
        scorings += [Scoring(TURN, refined), Scoring(TURN_8), Scoring(TURN_8, refined)]
    if name in ("Control", "Memory"):
        scorings += [Scoring(course, references=name == "Control") for course in (UPSAMPLED, OFF_PATH, WALL)]
    if name == "Memory":
        scorings += [Scoring(FROM_FOUR)]
        scorings += [Scoring(FROM_FOUR, change) for change in TAKEN_OUT]
    return scorings


def runs() -> list[Run]:
    """The longest come first."""
    table = [Run(name, stages, _scorings(name)) for name, stages in METHODS.items()]
    parts = [Run(name, [(*MEMORY, *own)], [Scoring(FROM_FOUR)]) for name, own in RETRAINED.items()]
    seeds = [
        Run(f"{name}, seed {seed}", [(*recipe, f"seed={seed}")], [Scoring(TURN), Scoring(REPLAY)])
        for name, recipe in (("Memory", MEMORY), ("Control", CONTROL))
        for seed in SEEDED
    ]
    baselines = [
        Run(f"Baselines, {name}", stages, [Scoring(course, own) for course in (TURN, REPLAY) for own in changes])
        for name, stages in BASELINES.items()
        for changes in [(None, guided) if name == NOISED else (None,)]
    ]
    return sorted([*table, *parts, *seeds, *baselines], key=lambda run: -len(run.scorings))
