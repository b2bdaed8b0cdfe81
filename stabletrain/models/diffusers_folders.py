"""A network as diffusers saves it: a folder with its config.json, and its weights in one file or in shards."""

import re
from collections.abc import Collection
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from torch import Tensor

from stabletrain.utils.errors import UserError, summary
from stabletrain.utils.files import read_json, write_json
from stabletrain.utils.hub import locate
from stabletrain.utils.lfs import require_not_lfs_pointer
from stabletrain.utils.torch_files import read_safetensors, write_safetensors

CONFIG = "config.json"
STEM = "diffusion_pytorch_model"
WEIGHTS = f"{STEM}.safetensors"
_SHARD = r"-\d+-of-(\d+)"
_PREFERRED = ("", "fp32", "ema", "fp16", "bf16")  # of diffusers' variants, the most exact first


def saved_config(folder: Path) -> dict[str, Any]:
    """The content of its config.json, if it has one."""
    if not (file := folder / CONFIG).is_file():
        return {}
    require_not_lfs_pointer(file)
    return read_json(file)


def saved_class(folder: Path) -> str | None:
    """The name of the class that was saved in `folder`, if any was."""
    return saved_config(folder).get("_class_name")


def _variants(folder: Path) -> dict[str, list[Path]]:
    """The files of each set of weights that has all its shards, by the variant in their names, such as fp16."""
    found: dict[tuple[str, int], list[Path]] = {}
    for file in sorted(folder.glob(f"{STEM}*.safetensors"), reverse=True):  # shards come last, and win, as in diffusers
        shard, variant = re.search(_SHARD, file.name), re.sub(_SHARD, "", file.stem).removeprefix(STEM)
        found.setdefault((variant.lstrip("."), int(shard[1]) if shard else 1), []).append(file)
    return {variant: files for (variant, count), files in found.items() if len(files) == count}


def _weight_files(folder: Path) -> tuple[str, list[Path]]:
    variants = _variants(folder)
    if usable := [name for name in _PREFERRED if name in variants] or [name for name in variants if len(variants) == 1]:
        return usable[0], variants[usable[0]]
    if variants:
        raise UserError(f"{folder} holds the variants {' and '.join(variants)}. Name a copy with only one of them.")
    if any(folder.glob(f"{STEM}*.bin")):
        raise UserError(
            f"{folder} has its weights as a pickle, {STEM}.bin. Open it with diffusers' from_pretrained, and write it "
            "again with save_pretrained, which gives safetensors."
        )
    lacking = "some of its shards are" if any(folder.glob(f"{STEM}*.safetensors")) else f"{WEIGHTS} is"
    raise UserError(f"{folder} is not whole: {lacking} missing. Copy it again.")


def read_weights(folder: Path) -> dict[str, Tensor]:
    return {name: tensor for file in _weight_files(folder)[1] for name, tensor in read_safetensors(file).items()}


def _with_config(names: list[str], inner: PurePosixPath) -> list[str]:
    return [str(inner / name) for name in (CONFIG, f"{STEM}*.json", *names)]


def locate_weights(reference: str, setting: str) -> Path:
    """The folder that `reference` names. From the Hub it gets its config, and a variant only for want of plain ones."""
    plain = [WEIGHTS, f"{STEM}-*[0-9].safetensors"]
    for names in (plain, *([f"{STEM}*{variant}*.safetensors"] for variant in (*_PREFERRED[1:], ""))):
        if has_weights(folder := locate(reference, setting, partial(_with_config, names))):
            break
    return folder


def has_weights(folder: Path) -> bool:
    return bool(_variants(folder))


def read_network(kind: Any, folder: Path, setting: str) -> Any:
    """The network of the class `kind` in `folder`, in float32. Errors name `setting`.

    `from_pretrained` alone only warns of weights that it leaves uninitialised, and of those that it drops.
    """
    if saved_class(folder) != kind.__name__:
        raise UserError(
            f"{setting}: {folder} holds no {kind.__name__}. Name a folder in diffusers' layout, with its {CONFIG} and "
            "weights."
        )
    variant, files = _weight_files(folder)
    for file in files:
        require_not_lfs_pointer(file)
    try:
        network, report = kind.from_pretrained(
            folder, variant=variant or None, use_safetensors=True, output_loading_info=True
        )
    except Exception as error:  # diffusers and safetensors raise their own types
        raise UserError(
            f"{setting}: {folder} cannot be read: {summary(error)}. It needs whole safetensors files. Copy it again."
        ) from error
    unread = {name for name, weight in network.named_parameters() if weight.is_meta}  # an index listed them in vain
    for misfit, keys in (("missing", {*report["missing_keys"], *unread}), ("unexpected", report["unexpected_keys"])):
        if keys:
            raise UserError(
                f"{setting}: {folder} is no plain {kind.__name__}: {len(keys)} tensor(s) are {misfit}, such as "
                f"{min(keys)}. Use a whole checkpoint of the unchanged architecture."
            )
    return network.float()


def write_network(network: Any, folder: Path, without: Collection[str] = ()) -> None:
    """Unlike `save_pretrained`, this does not record the path that `network` was read from."""
    config = {key: value for key, value in network.config.items() if not key.startswith("_")}
    write_json(folder / CONFIG, {"_class_name": type(network).__name__, **config})
    write_safetensors({name: t for name, t in network.state_dict().items() if name not in without}, folder / WEIGHTS)
