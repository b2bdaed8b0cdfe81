"""Where the shipped recipes, configs and model are, and where derived data is cached."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
BUNDLED_MODELS = {"doom-small": "doom", "doom-arena": "arena", "doom-mazes": "mazes"}  # and configs/data


def bundled(folder: str) -> Path:
    """`recipes`, `configs` or `checkpoints`: inside the package in a wheel, beside it in a checkout."""
    installed = _PACKAGE / "bundled"
    return (installed if installed.is_dir() else _PACKAGE.parent) / folder


def yaml_names(folder: Path) -> list[str]:
    """The YAML files below `folder` as users name them, such as `doom/irp`."""
    return sorted(path.relative_to(folder).with_suffix("").as_posix() for path in folder.rglob("*.yaml"))


def cache_folder() -> Path:
    if chosen := os.environ.get("STABLETRAIN_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "stabletrain"


def bundled_model(reference: str) -> Path | None:
    """The shipped model that `doom-small` or `checkpoints/doom-small` names, unless it is a path."""
    if (name := reference.removeprefix("checkpoints/")) in BUNDLED_MODELS and not Path(reference).exists():
        return bundled("checkpoints") / name
    return None
