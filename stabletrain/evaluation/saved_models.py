"""Scoring a saved model outside training. Under `accelerate launch`, the loops are split over the ranks."""

from pathlib import Path, PurePosixPath
from typing import Any

import torch
from accelerate import PartialState
from accelerate.utils import gather_object

from stabletrain.config.methods import MethodSettings
from stabletrain.config.resolve import CONFIG, flatten, merge, read_recipe, validate, with_absolute_paths
from stabletrain.config.schema import Config
from stabletrain.evaluation.result import Result
from stabletrain.evaluation.runs import run_of, weights_lineage
from stabletrain.evaluation.setup import find_inputs
from stabletrain.loading import Loaded, open_model
from stabletrain.methods import METHODS, set_methods
from stabletrain.utils.devices import channels_last, scoring_device
from stabletrain.utils.errors import Problems, UserError
from stabletrain.utils.files import digest
from stabletrain.utils.ranks import Ranks, wait_for_all
from stabletrain.utils.resources import BUNDLED_MODELS, bundled, bundled_model

_RELEASED = "eloialonso/diamond/csgo/"


def usual_settings(reference: str) -> dict[str, Any]:
    """A run is scored as it was in training, a bundled model in its own world, and the released one on its spawns."""
    path = Path(reference).expanduser()
    if run := run_of(reference):
        return {key: value for key, value in read_recipe(run / CONFIG).items() if key in ("data", "eval")}
    for name, world in BUNDLED_MODELS.items():
        if (bundled_model(reference) or path).resolve() == (bundled("checkpoints") / name).resolve():
            return read_recipe(bundled("configs") / f"data/{world}.yaml")
    if reference.removeprefix("hf://").startswith(_RELEASED):
        return {"data": {"path": f"hf://{_RELEASED}spawn"}}
    return {}


def _for_other_data(usual: dict[str, Any], given: dict[str, Any]) -> None:
    """Both are `data` sections. What mended the run's data may harm other data, or be needed by a moved copy."""
    if given.get("record") and "path" not in given:
        usual["path"] = None
    elif given.get("path", usual.get("path")) == usual.get("path"):
        return
    if key := next((key for key in ("action_shift", "mirror") if usual.get(key) and key not in given), None):
        raise UserError(
            f"The run mended its data with data.{key}={usual[key]}. Give data.{key} for this data too: that value, or "
            f"{'[]' if key == 'mirror' else 0} if it needs none. `stabletrain inspect` says which."
        )


def evaluation_config(reference: str, overrides: dict[str, Any]) -> Config:
    usual = usual_settings(reference)
    if isinstance(overrides.get("data"), dict):
        _for_other_data(usual.get("data", {}), overrides["data"])
    config = validate(Config, merge(merge(usual, overrides), {"model": {"checkpoint": reference}}))
    if unused := [key for key in flatten(overrides) if key.startswith("train.") and key != "train.accelerator"]:
        raise UserError(
            f"{', '.join(unused)}: `evaluate` does not train. Leave it out; for several devices, use "
            "`accelerate launch -m stabletrain evaluate`."
        )
    if config.model.afresh:
        raise UserError("model.afresh leaves weights untrained, so it is for `stabletrain train`. Leave it out.")
    if "seed" in overrides and "eval.seed" not in flatten(overrides):  # the only seed that matters here
        config.eval.seed = config.seed
    config = with_absolute_paths(config)
    if config.out is None:
        name = PurePosixPath(config.model.checkpoint or "").stem
        config.out = f"runs/evaluate-{name}-{digest(config.model_dump())[:6]}"
    return config


def open_for_sampling(config: Config) -> Loaded:
    """The model keeps its own methods, but for those that the user names."""
    loaded, settings = open_model(config), config.methods
    model = loaded.model
    named = {name: (own := getattr(settings, name)) and own.model_dump() for name in settings.model_fields_set}
    named |= dict.fromkeys(settings.taken_off, False)
    saved = model.config["methods"]
    changed = [name for name in named if named[name] is not False and named[name] != saved.get(name)]
    if untrained := [name for name in changed if METHODS[name].needs_training]:
        raise UserError(
            f"methods.{untrained[0]} needs training, so here it can only be turned off. Use `stabletrain train`. A "
            "plug-in that needs none says so by `needs_training = False`."
        )
    set_methods(
        model, validate(MethodSettings, saved | {name: named[name] for name in (*changed, *settings.taken_off)})
    )
    return loaded


def _gather(value: Any) -> list[Any]:
    wait_for_all()
    return gather_object([value])


def score_saved_model(config: Config) -> Result:
    """Every rank must call this."""
    problems, model = Problems(), None
    with problems.noted():
        cuda = scoring_device(config.train.accelerator).type == "cuda"
    with problems.noted():
        loaded = open_for_sampling(config)
        model = loaded.model
    inputs = find_inputs(config, model.action_space if model else None, model.frame_size if model else None, problems)
    assert model is not None
    lineage = weights_lineage(config.model.checkpoint or "")
    setup = inputs.open(model)
    evaluator = setup.evaluator("test")
    state = PartialState(cpu=not cuda)
    if cuda:
        torch.set_float32_matmul_precision("high")  # as in training
    ranks = Ranks(state.process_index, state.num_processes, _gather)
    result = evaluator.score_resumably(channels_last(model.to(state.device)), ranks)
    assert result is not None
    if setup.loopnav:
        result.loopnav = setup.loopnav.score_model(model, ranks)
    state.destroy_process_group()
    result.set_source(loaded.origin, lineage, loaded.sha256)
    result.add_notes(*setup.dataset.notes)
    return result
