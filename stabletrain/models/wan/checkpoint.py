"""Reading a Wan pipeline of diffusers, or its transformer alone: a folder or a file, in that layout or in Wan's own."""

import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from accelerate import init_empty_weights
from torch import Tensor

from stabletrain.config.actions import ActionSpace
from stabletrain.models.backbone import register_backbone
from stabletrain.models.diffusers_folders import (
    CONFIG,
    locate_weights,
    read_network,
    read_weights,
    saved_class,
    saved_config,
)
from stabletrain.models.wan.autoencoder import cell_of
from stabletrain.models.wan.model import WanModel
from stabletrain.models.wan.native import diffusers_name, network_of
from stabletrain.models.wan.options import TITLE
from stabletrain.models.weights import assign_weights, unwrapped
from stabletrain.utils.errors import UserError
from stabletrain.utils.files import read_json
from stabletrain.utils.hub import SCHEME

TRANSFORMER = "WanTransformer3DModel"
SCHEDULER = "scheduler/scheduler_config.json"
PRESET_SIZE = [480, 832]
CELLS = {16: 8, 48: 16}  # by latent channels: the autoencoders of Wan 2.1, and of Wan 2.2's 5B model
SECOND = ("transformer_2", "low_noise_model", "high_noise_model")  # in diffusers' layout, and in Wan's own
_SMALL = (SCHEDULER, *(f"{part}/{CONFIG}" for part in ("transformer", "vae", *SECOND)))
HUB_FILES = (*_SMALL, *(f"../{name}" for name in _SMALL))
_EXAMPLE = f"{SCHEME}Wan-AI/Wan2.1-T2V-1.3B-Diffusers"


def _is_transformer(config: Mapping[str, Any]) -> bool:
    """Wan's own class has the name of ours."""
    return config.get("_class_name") == TRANSFORMER or {"dim", "num_heads", "ffn_dim"} <= config.keys()


def _require_supported(config: Mapping[str, Any], pipeline: Path) -> None:
    patch, channels = config.get("patch_size", [1, 2, 2]), config.get("in_channels", config.get("in_dim", 16))
    if any((pipeline / part / CONFIG).is_file() for part in SECOND):
        cause = "has two transformers, for high and for low noise"
    elif config.get("image_dim") or config.get("out_channels", config.get("out_dim", 16)) not in (None, channels):
        cause = "is an image-to-video model, which takes more than latents and a prompt"
    elif patch[0] != 1 or patch[1] != patch[2]:
        cause = f"has tokens of {list(patch)} latent cells, which are not squares within one frame"
    else:
        return
    raise UserError(
        f"model.checkpoint: {pipeline} {cause}. Use a text-to-video model with one transformer, such as {_EXAMPLE}."
    )


def _autoencoder(pipeline: Path, on_hub: str | None, channels: int) -> dict[str, Any]:
    """The arguments of `WanCodec`, for the autoencoder that lies beside the transformer."""
    is_here = saved_class(pipeline / "vae") == "AutoencoderKLWan"
    reference = f"{on_hub}/vae" if on_hub else str(pipeline / "vae") if is_here else None
    cell = cell_of(read_json(pipeline / "vae" / CONFIG)) if is_here else CELLS.get(channels, 8)
    return {"reference": reference, "cell": cell, "channels": channels}


def _shift(pipeline: Path) -> float | None:
    """Diffusers' schedulers have two names for it."""
    stored = read_json(pipeline / SCHEDULER) if (pipeline / SCHEDULER).is_file() else {}
    return stored.get("flow_shift") or stored.get("shift")


def _video_model(
    network: dict[str, Any], tensors: Mapping[str, Tensor], origin: Path, pipeline: Path, on_hub: str | None = None
) -> tuple[WanModel, str]:
    """Its autoencoder is not opened."""
    autoencoder = _autoencoder(pipeline, on_hub, network["in_channels"])
    with init_empty_weights():
        model = WanModel(PRESET_SIZE, ActionSpace.anonymous(1, "discrete").model_dump(), network, autoencoder)
    assign_weights(model.transformer, tensors, origin)
    model.frame_size_is_assumed = True
    if shift := _shift(pipeline):
        model.register_to_config(shift=float(shift))
    whose = "its scheduler's" if shift else "the preset"
    told = f"A video model from {origin}, with {whose} shift of {model.config['shift']:g}."
    lacking = f" No vae/ of diffusers lies beside it, so give one, as in model.autoencoder={_EXAMPLE}/vae."
    return model, told + lacking * (autoencoder["reference"] is None)


def recognise(content: Any) -> dict[str, Tensor] | None:
    tensors = unwrapped(content)
    marks = ("time_projection.1.weight", "condition_embedder.time_proj.weight")
    return tensors if "patch_embedding.weight" in tensors and any(mark in tensors for mark in marks) else None


def from_tensors(found: Mapping[str, Tensor], origin: Path) -> tuple[WanModel, str]:
    """`origin` is their file or their folder."""
    folder = (origin if origin.is_dir() else origin.parent).absolute()
    tensors, config = {diffusers_name(name): tensor for name, tensor in found.items()}, saved_config(folder)
    network = network_of(tensors, config if _is_transformer(config) else {}, origin)
    pipeline = folder.parent if _is_transformer(config) else folder
    _require_supported(network, pipeline)
    return _video_model(network, tensors, origin, pipeline)


def read_pipeline(folder: Path, reference: str) -> tuple[WanModel, str] | None:
    """The video model in `folder`, which the user called `reference`. From the Hub, only small files are there yet."""
    places = (folder / "transformer", folder, *(folder / part for part in SECOND))
    if (own := next((place for place in places if _is_transformer(saved_config(place))), None)) is None:
        return None
    from diffusers import WanTransformer3DModel

    pipeline, on_hub = own.absolute().parent, None
    _require_supported(saved_config(own), pipeline)  # before minutes of downloading and reading
    if reference.startswith(SCHEME) or not Path(reference).expanduser().exists():
        named = posixpath.normpath(f"{reference.removeprefix(SCHEME)}/{own.relative_to(folder)}")
        locate_weights(SCHEME + named, "model.checkpoint")
        on_hub = SCHEME + posixpath.dirname(named) if named.count("/") > 1 else None  # else nothing lies beside it
    if saved_class(own) != TRANSFORMER:
        return from_tensors(read_weights(own), own)
    stored = read_network(WanTransformer3DModel, own, "model.checkpoint")
    network = {key: value for key, value in stored.config.items() if not key.startswith("_")}
    return _video_model(network, stored.state_dict(), own, pipeline, on_hub)


register_backbone(
    "wan", title=TITLE, read_folder=read_pipeline, hub_files=HUB_FILES, recognise=recognise, build=from_tensors
)(WanModel)
