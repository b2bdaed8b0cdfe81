"""The training run behind a model or a result, and which runs differ only in their seed."""

from pathlib import Path
from typing import Any

from stabletrain.config.facts import is_incidental
from stabletrain.config.resolve import CONFIG, flatten
from stabletrain.evaluation.record import Lineage
from stabletrain.evaluation.result import Result
from stabletrain.storage.run_folders import launch_settings, read_marker
from stabletrain.utils.files import digest

_DRAWN_BY_SEED = ("model.new", "model.afresh", "model.upsampler.new")


def _is_run(folder: Path) -> bool:
    marker = read_marker(folder)
    return marker is not None and marker["command"] == "train" and (folder / CONFIG).is_file()


def run_of(reference: str) -> Path | None:
    """The run folder that `reference` names, or whose `model/`, `checkpoints/best/` or step file it names."""
    path = Path(reference).expanduser()
    of_run = path.is_dir() or path.absolute().match("checkpoints/step-*.ckpt")
    return next(filter(_is_run, [path, *path.absolute().parents[:2]] if of_run else []), None)


def _decisive_settings(folder: Path) -> dict[str, Any]:
    settings = flatten(launch_settings(folder))
    return {key: value for key, value in settings.items() if value is not None and not is_incidental(key)}


def _run_lineage(run: Path, *more: str) -> Lineage:
    """The fingerprints tell apart two checkpoints or datasets that lay at one path."""
    settings, fingerprints = _decisive_settings(run), (read_marker(run) or {}).get("fingerprints", {})
    # "model" covers the weights that the seed has drawn. "base" and "description" cover the rest without them.
    drawn = any(value and key.startswith(_DRAWN_BY_SEED) for key, value in settings.items())
    is_known = "base" in fingerprints or "model.checkpoint" not in settings
    for key in ["model"] if drawn and is_known else ["base", "description"]:
        fingerprints.pop(key, None)
    seed = settings.pop("seed", 0)
    return {"settings": digest([settings, fingerprints, *more]), "seed": seed}


def weights_lineage(reference: str) -> Lineage | None:
    """Of the weights that `reference` names. `model/` goes by its step, since its run may be unfinished."""
    if (run := run_of(reference)) is None:
        return None
    part = Path(reference).expanduser().absolute().relative_to(run.absolute())
    if part in (Path(), Path("model")):
        part = max(run.glob("checkpoints/step-*.ckpt"), default=run / "model").relative_to(run)
    return _run_lineage(run, part.as_posix())


def result_lineage(folder: Path, result: Result) -> Lineage | None:
    """Of the `result` in a run's folder, or in that of a run's evaluation. For any other, None."""
    if _is_run(folder):
        return _run_lineage(folder)
    if (trained := result.record.get("lineage")) is None or not (folder / CONFIG).is_file():
        return None
    own = {key: value for key, value in _decisive_settings(folder).items() if key not in ("seed", "model.checkpoint")}
    return {"settings": digest([trained["settings"], own, result.record.get("plug_ins", {})]), "seed": trained["seed"]}
