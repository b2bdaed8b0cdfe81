"""Refusing a mistyped path at once, before the ten seconds that torch takes to import."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from stabletrain.config.schema import Config
from stabletrain.utils.errors import Problems
from stabletrain.utils.hub import require_exists
from stabletrain.utils.resources import bundled_model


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
