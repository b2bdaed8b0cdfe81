"""Whether a command may continue the run that is already in `out`."""

import os
from pathlib import Path
from typing import Any

from stabletrain.config.facts import is_incidental, locations
from stabletrain.config.methods import MethodSettings
from stabletrain.config.resolve import CONFIG, differences, validate
from stabletrain.config.schema import Config
from stabletrain.evaluation.measures.distances import load_distances
from stabletrain.metrics.met3r import Met3r
from stabletrain.storage.run_folders import launch_settings
from stabletrain.utils.errors import UserError
from stabletrain.utils.files import digest
from stabletrain.utils.torch_files import tensors_sha256


def _movable() -> dict[str, str]:
    """The settings whose paths may move, each with the fingerprint by which what it holds is compared."""
    return {key: location.holds for key, location in locations().items() if location.holds}


def stored_config(out: Path) -> Config:
    return validate(Config, launch_settings(out), f"{out / CONFIG}: ")


def same_checkpoint(old: Config, new: Config) -> bool:
    """Whether both name one checkpoint, which need not exist any more."""
    was, now = (os.path.normpath(Path(c.model.checkpoint or "").expanduser().absolute()) for c in (old, new))
    return was == now


def _refusal(out: Path, changes: list[str]) -> UserError:
    return UserError(
        f"out: {out} holds a run with other settings, and resuming would mix the two:",
        *(f"  {change}" for change in changes),
        "Nothing was overwritten. Undo the change to resume, or choose a new folder with out=FOLDER.",
        f"If the recipe itself has changed, go on with: stabletrain train {out / CONFIG}",
    )


def methods_as_begun(old: MethodSettings, new: MethodSettings) -> MethodSettings:
    """`null` and `false` differ only in what a run takes over from its checkpoint, and that has happened."""
    was, now = old.model_dump(), new.model_dump()
    off = (name for name in was | now if was.get(name) in (None, False) and now.get(name) in (None, False))
    return validate(MethodSettings, now | {name: was.get(name) for name in off})


def check_settings(out: Path, old: Config, new: Config) -> None:
    def allowed(key: str, was: Any, now: Any) -> bool:
        if key.startswith("eval.loopnav"):  # it is scored anew at the end
            return True
        if key == "train.steps":
            return now > was
        if key == "eval.every":  # a curve may get denser, but step 0 cannot be scored afterwards
            return bool(was) == bool(now)
        return key in _movable() or is_incidental(key)

    changed = differences(old.model_dump(), new.model_dump())
    if changes := [f"{key}: was {was}, now {now}" for key, (was, now) in changed.items() if not allowed(key, was, now)]:
        raise _refusal(out, changes)


def _earlier_distances(config: Config) -> str:
    """The distances' fingerprint in runs that hashed MEt3R's state dict, which holds none of its weights."""
    described = {}
    for name, distance in load_distances(config.eval).items():
        described[name] = distance.describe()
        if isinstance(distance, Met3r):
            described[name]["weights_sha256"] = tensors_sha256(distance.network.state_dict())
    return digest(described)


def check_contents(out: Path, old: Config, new: Config, was: dict[str, str], now: dict[str, str]) -> None:
    """Compare fingerprints of the checkpoint, the data and the metric weights with those of the first launch."""
    moved = differences(old.model_dump(), new.model_dump())
    changes = []
    for name in (name for name in now if was.get(name, now[name]) != now[name] and name not in ("base", "description")):
        if name == "distances" and "met3r" in new.eval.distances and was[name] == _earlier_distances(new):
            continue
        keys = [key for key, held in _movable().items() if held == name]
        named = [f"{key}: was {moved[key][0]}, now {moved[key][1]}" for key in keys if key in moved]
        changed = f"{' or '.join(keys)}: the content has changed" if keys else f"{name}: the plug-in's code has changed"
        changes += named or [changed]
    if changes:
        raise _refusal(out, changes)
