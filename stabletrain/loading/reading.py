"""Finding out what a path or a Hub reference holds, and reading the model in it."""

import posixpath
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath

from torch import Tensor

from stabletrain.config.resolve import MARKER
from stabletrain.loading.building import Loaded, build_model
from stabletrain.loading.saving import OTHER_PARTS
from stabletrain.models import kept, partial_weights
from stabletrain.models.backbone import BACKBONES
from stabletrain.models.diffusers_folders import (
    CONFIG,
    STEM,
    has_weights,
    locate_weights,
    read_weights,
    saved_class,
    saved_config,
)
from stabletrain.models.licences import BUNDLED, CARD, LICENCE, card_beside, inherit_licence
from stabletrain.models.registry import checkpoint_file, checkpoints_in, from_upstream
from stabletrain.models.step_files import is_step_file, scored_weights
from stabletrain.utils.errors import UserError
from stabletrain.utils.hub import DATASETS, hub_repository, locate
from stabletrain.utils.resources import bundled_model
from stabletrain.utils.torch_files import read_safetensors, read_torch_file

PIPELINE = "model_index.json"
_DATA = (".hdf5", ".h5", ".tar", ".npz")
_RECORDINGS = (*_DATA, ".jsonl", ".mp4", ".mkv", ".avi", ".mov", ".webm")


def _hub_patterns(inner: PurePosixPath) -> list[str]:
    """A file and what may lie beside it, or all that a folder's model needs but the weights that its config names."""
    names = [CONFIG, OTHER_PARTS, kept.BASE, f"{kept.AUTOENCODER}/*", "config/*", "checkpoints/state.pt", CARD, MARKER]
    names += [f"model/{CONFIG}", f"model/{OTHER_PARTS}", *(name for own in BACKBONES for name in own.hub_files)]
    names += [f"../{inner.stem}.{suffix}" for suffix in ("yaml", "md", f"{kept.AUTOENCODER}/*")]
    names += [f"../{name}" for name in (CONFIG, OTHER_PARTS) if inner.suffix]
    above = [str(parent / name) for parent in inner.parents for name in ("config/*", CARD)]
    return [str(inner), *(posixpath.normpath(inner / name) for name in names), *above]


def _cards(path: Path) -> list[Path]:
    """Where the card of the model in `path` may lie, the nearest first."""
    path = path.absolute()
    own = [path / CARD] if path.is_dir() else [card_beside(path), path.parent / CARD]
    roots = [up for up in path.parents if up.parent.name == "snapshots" or (up / PIPELINE).is_file()]
    return [*own, *(root / CARD for root in roots)]


def is_model(reference: str) -> bool:
    """As against data. A hub reference is taken for a model, unless it names a dataset."""
    path = Path(reference).expanduser()
    if reference.startswith(DATASETS):
        return False
    if bundled_model(reference) or not path.is_dir():
        if path.suffix.lower() == ".tar" and zipfile.is_zipfile(path):  # checkpoint.pth.tar is a habit, and no tar
            return True
        return path.suffix.lower() not in _DATA
    if any(path.glob(f"*/{STEM}*")) or any(backbone.file_in_run(path) for backbone in BACKBONES):
        return True
    if any((path / name).is_file() for name in (CONFIG, f"model/{CONFIG}", PIPELINE)):
        return True
    files = checkpoints_in(path)
    return bool(files) and not any(file.suffix.lower() in _RECORDINGS for file in {*path.iterdir()} - {*files})


def _require_no_moments(path: Path, with_moments: bool) -> None:
    if with_moments:
        raise UserError(f"train.continue_moments: {path} is no state.pt, and has none to take over. Unset it.")


def _saved_folder(path: Path) -> Path | None:
    """The folder with our config.json that `path` names. One that diffusers has saved for another class is refused."""
    for folder in (path, path / "model", path.parent if path.name.startswith((CONFIG, STEM)) else path):
        config = saved_config(folder)
        if config.keys() & {"format", "action_space"}:
            return folder
    if path.is_dir() and (
        other := saved_class(path) or saved_class(path / "transformer") or saved_class(path / "unet")
    ):
        step = "Give it as model.autoencoder, and the transformer as the model"
        raise UserError(
            f"{path} holds a {other} that stabletrain did not save and has no backbone for. "
            f"{step if other.startswith('Autoencoder') else 'Name a model of a supported backbone'}."
        )
    return None


def _read_path(path: Path, reference: str, setting: str, with_moments: bool, complete: Callable[..., Loaded]) -> Loaded:
    for backbone in BACKBONES if path.is_dir() else ():
        if found := backbone.read_folder(path, reference):
            _require_no_moments(path, with_moments)
            return Loaded(*found)
    tensors: Mapping[str, Tensor]
    if folder := _saved_folder(path):
        _require_no_moments(path, with_moments)
        if path.is_dir() and not has_weights(folder) and hub_repository(reference):
            locate_weights(reference.rstrip("/") + "/model" * (folder != path), setting)
        path, config, tensors = folder, saved_config(folder), read_weights(folder)
        others = read_safetensors(folder / OTHER_PARTS) if (folder / OTHER_PARTS).exists() else {}
        origin = f"Settings from {folder / CONFIG}."
    else:
        path = checkpoint_file(path)
        content = read_torch_file(path, "a checkpoint")
        if not is_step_file(content):
            loaded = Loaded(*from_upstream(content, path, with_moments))
            kept.find_autoencoder(loaded.model, path)
            inherit_licence(loaded.model, _cards(path))
            return loaded
        _require_no_moments(path, with_moments)
        tensors, origin = scored_weights(content, path)
        config, others = content["model"], content["other_parts"]
    if partial_weights.is_partial(config):
        loaded = complete(config, tensors, path)
        return replace(loaded, origin=f"{origin} {loaded.origin}", source=path)
    model = build_model(config, tensors, path)
    model.other_parts = others
    return Loaded(model, origin, source=path)


def read_model(reference: str, setting: str, with_moments: bool, complete: Callable[..., Loaded]) -> Loaded:
    """`complete(config, tensors, path)` builds the model where the file holds only a part of one."""
    if PurePosixPath(reference).name in (CONFIG, PIPELINE) or reference.endswith(".index.json"):
        reference = posixpath.dirname(reference) or "."
    path = (bundled := bundled_model(reference)) or locate(reference, setting, _hub_patterns)
    loaded = _read_path(path, reference, setting, with_moments, complete)
    if bundled:
        loaded.model.register_to_config(**{LICENCE: BUNDLED})
    elif path.is_dir() or loaded.source:
        inherit_licence(loaded.model, _cards(loaded.source or path))
    return loaded
