"""Refusing a wrong setting or a mistyped path at once, before the ten seconds that torch takes to import."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from stabletrain.config.resolve import flatten, parse_overrides, validate
from stabletrain.config.schema import Config
from stabletrain.utils.errors import Problems, UserError
from stabletrain.utils.hub import require_exists
from stabletrain.utils.resources import bundled_model


def read_settings(words: list[str] | None) -> tuple[dict[str, Any], Config]:
    """What was typed, and the defaults with that laid over them."""
    overrides = parse_overrides(words or [])
    return overrides, validate(Config, overrides)


def models_and_settings(words: list[str]) -> tuple[list[str], dict[str, Any]]:
    models = [word for word in words if "=" not in word or Path(word).exists()]
    overrides, config = read_settings([word for word in words if word not in models])
    check_paths(config, models)
    return models, overrides


def require_only(overrides: dict[str, Any], applies: Callable[[str], bool], reason: str) -> None:
    """Refuse the typed settings that would do nothing."""
    if unused := [key for key in flatten(overrides) if not applies(key)]:
        raise UserError(f"{', '.join(unused)}: {reason}. Leave it out.")


def check_video_settings(overrides: dict[str, Any], config: Config, truth: Path | None) -> None:
    """Those of `stabletrain score`, which draws nothing."""
    applies = ("out", "data.", "eval.", "train.accelerator")
    idle = [f"eval.{k}" for k in ("episodes", "every", "seed", "resolution", "precision", "graphs", "loopnav.context")]
    config.eval.require_fit_for_videos()
    if "eval.context" in flatten(overrides):
        raise UserError("eval.context: for the real frames that each video begins with, set eval.videos.real_frames.")
    require_only(overrides, lambda k: k.startswith(applies) and k not in idle, "`score` takes the videos as they are")
    if truth and config.eval.loopnav:
        raise UserError("--truth: LoopNav's true videos are those of data.path. Leave it out.")
    if config.eval.loopnav and config.eval.videos.model_dump(exclude_defaults=True):
        raise UserError("eval.videos: LoopNav's videos hold only the generated way back. Leave it out.")


def check_paths(
    config: Config | None = None, models: Iterable[str] = (), local: Mapping[str, Path | None] = {}
) -> None:
    """`models` may also be bundled or on the Hub. `local` paths go by their names in the command."""
    problems, data = Problems(), config and config.data.path
    references = [("model.checkpoint", model) for model in models if not bundled_model(model)]
    for setting, reference in [*references, *([("data.path", data)] if data else [])]:
        with problems.noted():
            require_exists(reference, setting)
    if data and (folder := Path(data).expanduser()).is_dir() and not any(folder.iterdir()):
        problems.found.append(f"data.path: {data} is empty. Give a folder of episodes.")
    weights = config and config.eval.every and "lpips" in config.eval.distances and config.eval.lpips.weights
    for name, path in {**local, "eval.lpips.weights": Path(weights) if weights else None}.items():
        if path and not path.expanduser().exists():
            problems.found.append(f"{name}: {path} does not exist. Check the path.")
    problems.check()


def check_run(config: Config, out: Path) -> None:
    """A run that has begun no longer needs its checkpoint."""
    is_begun = any(out.glob("checkpoints/step-*.ckpt"))
    check_paths(config, [] if is_begun else filter(None, [config.model.checkpoint]))
