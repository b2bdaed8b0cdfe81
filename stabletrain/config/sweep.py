"""Expanding a recipe and `key=a,b,c` words into the points of a sweep."""

import itertools
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stabletrain.config.commands import MAX_POINTS, SlurmSettings, SweepRecipe
from stabletrain.config.facts import facts_of
from stabletrain.config.fields import Fact
from stabletrain.config.resolve import (
    default_out,
    find_recipe,
    flatten,
    merge,
    nest,
    parse_overrides,
    read_recipe,
    split_override,
    validate,
)
from stabletrain.config.schema import Config
from stabletrain.config.text_settings import QUOTED, is_text, parse_value
from stabletrain.utils.errors import Problems, UserError
from stabletrain.utils.local_paths import short_names

VARIANT = "method"
PRETRAINED = "pretrained"  # the folder of the run that `sweep.pretrain` describes
QUEUED = 32  # SLURM jobs at a time, by default


@dataclass
class Point:
    name: str
    """Also its folder, below the sweep's. Of a swept path, it has only the end."""
    values: dict[str, Any]
    """The swept keys."""
    trained_in: str | None
    """The folder of its training run, which is its own unless sampling is swept. None for the base model."""
    training: Config
    scoring: dict[str, Any]
    """What `evaluate` is told, where the point is not the training run itself."""


@dataclass
class Sweep:
    out: str
    points: list[Point]
    paper: str | None
    parallel: int = 1
    slurm: SlurmSettings | None = None
    pretraining: Config | None = None
    """The run that makes the checkpoint of every point."""
    minutes: float | None = None


def split_values(text: str) -> list[str]:
    """Only commas outside brackets and quotes separate values. An apostrophe within a word opens no quote."""
    parts, depth = [""], 0
    for token in re.findall(rf"(?<!\w)(?:{QUOTED})|.", text, re.DOTALL):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == "," and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return parts


def _typed_values(key: str, text: str) -> list[str]:
    """A path that exists is one value, commas and all: a sweep's own folders have such names."""
    with suppress(OSError):  # a long list is too long for a file's name
        if key == "out" or key.startswith("sweep.slurm.") or (is_text(key, text) and Path(text).expanduser().exists()):
            return [text]
    return [value.strip() for value in split_values(text)]


def _is_sampling(key: str, common: dict[str, Any]) -> bool:
    """Whether points that differ in `key` can share a training run."""
    if key.startswith("model.sampler") and flatten(common).get("train.pool.whole_sampler"):
        return False
    if key in ("model.sampler.sigma_max", "model.sampler.preset") and flatten(common).get("train.pool.sampled"):
        return False  # such streams are trained at the sampler's σ_max
    return Fact.SAMPLING_ONLY in facts_of(key)


def _shapes_scores(key: str) -> bool:
    """Whether `key` says what the checkpoint is or how it draws, so that the untrained Base needs it too."""
    return key.startswith("model.") and Fact.TRAINING_ONLY not in facts_of(key)


def _name(values: dict[str, Any], keys: Sequence[str]) -> str:
    """Such as `length=16,seed=1`: keys are shortened to their last part where that is unambiguous."""
    ends = [key.rpartition(".")[2] for key in keys]
    words = []
    for key, value in values.items():
        end = key.rpartition(".")[2]
        text = str(value).lower() if isinstance(value, bool) else "null" if value is None else str(value)
        words.append(text if key == VARIANT else f"{end if ends.count(end) == 1 else key}={text}")
    return re.sub(r"[^\w.,=+-]+", "_", ",".join(words)).strip(".")[-150:]


def _combinations(grid: dict[str, list[Any]]) -> list[dict[str, Any]]:
    rows = list(itertools.islice(itertools.product(*grid.values()), MAX_POINTS + 1))
    return [dict(zip(grid, row, strict=True)) for row in rows]


def is_sweep(recipe: str) -> bool:
    return "sweep" in read_recipe(find_recipe(recipe))


def _check_grid(grid: dict[str, Any], switched: set[str]) -> None:
    if not grid:
        raise UserError("Nothing is swept. Give a key several values, as in methods.long_context.length=4,8,16.")
    for key, values in grid.items():
        if not isinstance(values, list) or not values:
            raise UserError(f"sweep.grid: {key} needs a list of values, such as [4, 8].")
        if key.partition(".")[0] in ("eval", "data"):
            raise UserError(
                f"{key} cannot be swept: it changes the protocol, so the scores would not compare. For a "
                "list, use brackets, as in eval.length=[8,16]."
            )
        if method := next((name for name in switched if key.startswith(f"methods.{name}.")), None):
            raise UserError(f"{key} cannot be swept while methods.{method} is switched on and off. Give one value.")


def _after_pretraining(common: dict[str, Any], own: dict[str, Any], out: str) -> tuple[Config, dict[str, Any]]:
    """The run from random weights, and the settings of the points that go on from it."""
    if flatten(common).get("model.checkpoint"):
        raise UserError("model.checkpoint: this recipe trains its own. Leave it out, or choose another recipe.")
    first = merge(merge({"model": {"new": {}}}, common | {"methods": {}}), nest(own))
    start = {"model": {"new": None, "checkpoint": str(Path(out, PRETRAINED))}}
    return validate(Config, merge(first, {"eval": {"every": 0}})), merge(common, start)


def plan_sweep(recipe: str, words: Sequence[str], sizes: dict[str, Any] | None = None) -> Sweep:
    """Every point is checked here, so that a wrong value shows before the first one trains.

    `sizes` are settings that the recipe and the words are laid over.
    """
    swept = {key: _typed_values(key, text) for key, text in map(split_override, words)}
    swept = {key: texts for key, texts in swept.items() if len(texts) > 1}
    fixed = parse_overrides([word for word in words if split_override(word)[0] not in swept])
    shipped = merge(sizes or {}, read_recipe(find_recipe(recipe)))
    sections = ({key: own.pop(key) for key in SweepRecipe.model_fields if key in own} for own in (shipped, fixed))
    stated = merge(*sections)
    extras = validate(SweepRecipe, stated | {"sweep": stated.get("sweep") or {}})
    settings, pretraining = extras.sweep, None
    validate(Config, merge(shipped, fixed))
    grid = {VARIANT: list(settings.variants)} if settings.variants else {}
    grid |= {key: values for key, values in flatten(settings.grid).items() if key not in flatten(fixed)}
    grid |= {key: [parse_value(key, text) for text in texts] for key, texts in swept.items()}
    # A typed setting of a method that only some points use tunes it there, and turns it on nowhere else.
    varied = [key for variant in settings.variants.values() for key in flatten(variant)]
    varied += [key for key in grid if key.count(".") == 1]
    switched = {key.split(".")[1] for key in varied if key.startswith("methods.")}
    tuning = {name: fixed["methods"].pop(name) for name in switched & fixed.get("methods", {}).keys()}
    _check_grid(grid, switched)
    common = merge(shipped, fixed)
    out = str(common.get("out") or default_out(recipe) + "-sweep" * (settings.pretrain is None))
    if settings.pretrain is not None:
        pretraining, common = _after_pretraining(common, settings.pretrain, out)
    sampling = {key: values for key, values in grid.items() if _is_sampling(key, common)}
    trainings = _combinations({key: values for key, values in grid.items() if key not in sampling})
    if len(trainings) * len(samplings := _combinations(sampling)) > MAX_POINTS:
        raise UserError(f"The sweep has over the limit of {MAX_POINTS} points. Sweep fewer values.")

    def configured(values: dict[str, Any]) -> Config:
        own = {key: value for key, value in values.items() if key != VARIANT}
        whole = merge(merge(common, settings.variants.get(values.get(VARIANT, ""), {})), nest(own))
        methods = validate(Config, whole).methods
        return validate(
            Config, merge(whole, {"methods": {n: t for n, t in tuning.items() if getattr(methods, n, None)}})
        )

    def scoring(values: dict[str, Any]) -> dict[str, Any]:
        config = configured(values)
        whole = config.model_dump()
        model = nest({key: value for key, value in flatten(whole["model"]).items() if _shapes_scores(f"model.{key}")})
        del model["checkpoint"]
        named = sorted({*whole["methods"], *config.methods.model_fields_set})
        methods = {name: whole["methods"].get(name) or None for name in named if _is_sampling(f"methods.{name}", {})}
        train = {"accelerator": config.train.accelerator}
        return {"model": model, "methods": methods, "train": train, "data": whole["data"], "eval": whole["eval"]}

    of_base = {key: values for key, values in grid.items() if key not in sampling and _shapes_scores(key)}
    bases = _combinations(of_base) if settings.base else []
    points, problems, keys = [], Problems(), list(grid)
    paths = {key: values for key, values in grid.items() if all(isinstance(value, str) for value in values)}
    ends = {key: dict(zip(values, short_names(values), strict=True)) for key, values in paths.items()}

    def named(values: dict[str, Any]) -> str:
        """Version 0.1 put whole paths into the names, and its folders keep them."""
        whole = _name(values, keys)
        if whole and any(Path(out, below, whole).expanduser().exists() for below in ("", "training")):
            return whole
        return _name(
            {key: ends[key].get(value, value) if key in ends else value for key, value in values.items()}, keys
        )

    for how in samplings:
        for base in bases:
            with problems.noted():
                values = {VARIANT: "Base", **base, **how}
                points.append(Point(named(values), values, None, configured(base | how), scoring(base | how)))
        for what in trainings:
            with problems.noted():
                name = named(what | how)
                folder = f"training/{named(what) or 'run'}" if sampling else name
                points.append(Point(name, what | how, folder, configured(what), scoring(what | how)))
    problems.check()
    if len({point.name.lower() for point in points}) < len(points):
        raise UserError("Two points of the sweep have the same name. Give each value once.")
    if any(point.training.eval.every == 0 for point in points):
        raise UserError("eval.every=0 leaves a sweep with nothing to compare. Set it above 0.")
    parallel = settings.parallel or (QUEUED if settings.slurm else 1)
    return Sweep(out, points, settings.paper, min(parallel, len(points)), settings.slurm, pretraining, extras.minutes)
