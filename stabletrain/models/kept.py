"""A model's own copies of what it takes from elsewhere: the rest of a partly trained one, and a local autoencoder.

Both are written from memory, since the run that they came from may have trained on in the meantime. A run keeps one
copy for all its checkpoints. A model outside any run has them in its own folder, or beside its file.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import Tensor

from stabletrain.config.resolve import MARKER
from stabletrain.models.base import WorldModel
from stabletrain.models.codecs.latent_model import LatentModel
from stabletrain.models.partial_weights import Partial, named_tensors
from stabletrain.utils.errors import UserError
from stabletrain.utils.files import check_format, replacing
from stabletrain.utils.hub import hub_repository
from stabletrain.utils.resources import bundled_model
from stabletrain.utils.torch_files import read_safetensors, tensors_sha256, write_safetensors

BASE, AUTOENCODER = "base.safetensors", "autoencoder"
FORMAT = 1  # of the former


def run_holding(path: Path) -> Path | None:
    """The run folder that `path` is, or whose model, best model or step file it is."""
    path = path.resolve()
    return next((folder for folder in (path, *path.parents[:2]) if (folder / MARKER).is_file()), None)


def _places(origin: Path, name: str) -> Iterator[Path]:
    """The copies called `name` that may be those of the model in `origin`."""
    own = origin / name if origin.is_dir() else beside_file(origin, name)
    return filter(Path.exists, [own, *([run / name] if (run := run_holding(origin)) else [])])


def beside_file(file: Path, name: str = AUTOENCODER) -> Path:
    return file.with_name(f"{file.stem}.{name}")


def _header(file: Path) -> dict[str, str]:
    with suppress(SafetensorError, OSError), safe_open(file, "pt") as opened:
        return opened.metadata() or {}
    return {}


def is_kept_base(file: Path, partial: Partial) -> bool:
    return _header(file).get("base") == partial.base.sha256


def kept_base(origin: Path) -> Path | None:
    return next(_places(origin, BASE), None)


def read_kept_base(file: Path) -> tuple[dict[str, Tensor], list[str]]:
    """Its tensors, and the names of those that are the model's other parts."""
    header, tensors = _header(file), read_safetensors(file)
    check_format(file, int(header["format"]), FORMAT)
    if tensors_sha256(tensors) != header["sha256"]:
        raise UserError(f"{file} is damaged: its checksum does not match. Copy it again.")
    return tensors, json.loads(header["other_parts"])


def base_to_keep(model: WorldModel, partial: Partial | None) -> dict[str, Tensor]:
    """The inherited tensors, if the base is gone or lies in a run: ours, or any trainer's `checkpoints` folder."""
    if partial is None or bundled_model(reference := partial.base.reference) or hub_repository(reference):
        return {}
    path = Path(reference)
    in_a_run = run_holding(path) or "checkpoints" in path.parts[-3:] or (path / "checkpoints").is_dir()
    inherited = set(partial.inherited if in_a_run or not path.exists() or path.name == BASE else ())
    return {name: tensor for name, tensor in named_tensors(model).items() if name in inherited}


def keep_base(model: WorldModel, partial: Partial | None, folder: Path) -> None:
    if partial and (tensors := base_to_keep(model, partial)) and not is_kept_base(folder / BASE, partial):
        header = {"format": str(FORMAT), "base": partial.base.sha256, "sha256": tensors_sha256(tensors)}
        header["other_parts"] = json.dumps(sorted(model.other_parts.keys() & tensors.keys()))
        with replacing(folder / BASE) as new:
            write_safetensors(tensors, new, header)


def has_local_autoencoder(model: WorldModel) -> bool:
    codec = model.codec if isinstance(model, LatentModel) else None
    return bool(codec and (codec.kept or (codec.reference and not hub_repository(codec.reference))))


def keep_autoencoder(model: WorldModel, folder: Path) -> None:
    """Write it as `folder`, unless it is on the Hub, is there already, or has never been opened."""
    if (
        isinstance(model, LatentModel)
        and model.codec.sha256
        and has_local_autoencoder(model)
        and not any(folder.glob("*"))
    ):
        with replacing(folder) as new:
            new.mkdir()
            model.codec.save(new)


def find_autoencoder(model: WorldModel, origin: Path) -> None:
    """Let the model that was read from `origin` use the copy that was written with it."""
    if isinstance(model, LatentModel) and model.codec.sha256:
        model.codec.kept = next((place.absolute() for place in _places(origin, AUTOENCODER)), None)
