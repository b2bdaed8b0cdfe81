"""Reading upstream's Oasis files, which are bare state dicts, and building a new model."""

import re
from pathlib import Path
from typing import Any

import torch
from accelerate import init_empty_weights
from torch import Tensor

from stabletrain.config.actions import ActionSpace
from stabletrain.config.fields import Count, Section, Size, Text
from stabletrain.config.model import ModelSettings
from stabletrain.config.resolve import validate
from stabletrain.config.yaml_files import read_yaml
from stabletrain.models.backbone import register_backbone
from stabletrain.models.oasis.actions import input_names, translation
from stabletrain.models.oasis.autoencoder import RELEASED_HEADS, RELEASED_WIDTH, check_heads
from stabletrain.models.oasis.export import FORMAT, FREQUENCIES
from stabletrain.models.oasis.model import NARROWEST_HEAD, OasisModel
from stabletrain.models.oasis.options import TITLE, NewOasis, OasisOwn
from stabletrain.models.weights import assign_weights, depth_of, unwrapped
from stabletrain.utils.errors import UserError
from stabletrain.utils.files import check_format

RELEASED_SIZE = [360, 640]
RELEASED_REPOSITORY = "Etched/oasis-500m"
TRANSFORMER, AUTOENCODER = "oasis500m", "vit-l-20"  # the released files' names
_SHAPING = {"x_embedder.proj.weight": 4, "external_cond.weight": 2, "blocks.0.s_attn.to_qkv.weight": 2}  # their ranks


class _Autoencoder(Section):
    reference: Text | None = None
    sha256: Text | None = None
    channels: Count
    heads: Count | None = None
    likely_heads: Count | None = None


class _Beside(OasisOwn):
    """What `export` writes beside a file."""

    frame_size: Size
    action_space: ActionSpace
    autoencoder: _Autoencoder
    steps: Count


def _named(folder: Path, stem: str) -> Path | None:
    return next((file for suffix in (".safetensors", ".pt") if (file := folder / f"{stem}{suffix}").is_file()), None)


def recognise(content: Any) -> dict[str, Tensor] | None:
    tensors = unwrapped(content)
    return tensors if all(name in tensors and tensors[name].ndim == rank for name, rank in _SHAPING.items()) else None


def with_our_names(tensors: dict[str, Tensor], path: Path) -> dict[str, Tensor]:
    """Each vector of rotary frequencies under one name, whichever of its many the file has."""
    ours = {inner: name for name, inner in FREQUENCIES.items()}
    renamed: dict[str, Tensor] = {}
    for key, tensor in tensors.items():
        name = ours.get(re.sub(r"^blocks\.\d+\.", "", key), key)
        if (other := renamed.setdefault(name, tensor)) is not tensor and not torch.equal(other, tensor):
            raise UserError(f"{path} holds two versions of {name}, one as {key}. Upstream's blocks all share one.")
    return renamed


def shape_of(tensors: dict[str, Tensor]) -> dict[str, int]:
    """The arguments of `Transformer`. Without rotary frequencies, `heads` is a guess."""
    width, channels, patch, _ = tensors["x_embedder.proj.weight"].shape
    in_time = tensors.get("temporal_rotary_emb.freqs")
    guess = RELEASED_HEADS if width == RELEASED_WIDTH else 1
    heads = guess if in_time is None else max(1, width // max(1, 2 * in_time.numel()))
    shape = {"width": width, "depth": depth_of(tensors, "blocks"), "heads": heads, "patch": patch, "channels": channels}
    return shape | {"actions": tensors["external_cond.weight"].shape[1]}


def _presets(path: Path, network: dict[str, int]) -> dict[str, Any]:
    """The released model's settings, with the autoencoder that lies beside `path` or in its repository."""
    size, beside = network["actions"], _named(path.parent, AUTOENCODER)
    from_hub = f"models--{RELEASED_REPOSITORY.replace('/', '--')}" in path.parts
    reference = f"hf://{RELEASED_REPOSITORY}/{AUTOENCODER}.safetensors" if from_hub else beside and str(beside)
    space = ActionSpace.named("vpt") if size == len(input_names()) else ActionSpace.anonymous(size, "multi_hot")
    autoencoder = {"reference": reference, "channels": network["channels"]}
    return {"frame_size": RELEASED_SIZE, "action_space": space.model_dump(), "autoencoder": autoencoder}


def _written_beside(path: Path) -> dict[str, Any] | None:
    if not (file := path.with_suffix(".yaml")).is_file() or "oasis" not in (content := read_yaml(file)):
        return None
    check_format(file, content.get("format"), FORMAT)
    return validate(_Beside, content["oasis"], f"{file}: oasis.").model_dump(
        exclude_none=True, exclude={"autoencoder_heads"}
    )


def from_checkpoint(found: dict[str, Tensor], path: Path) -> tuple[OasisModel, str]:
    tensors = with_our_names(found, path)
    network, stored = shape_of(tensors), _written_beside(path)
    with init_empty_weights():
        model = OasisModel(network=network, **stored or _presets(path, network))
    model.frame_size_is_assumed = stored is None
    model.heads_are_assumed = "temporal_rotary_emb.freqs" not in tensors and network["width"] != RELEASED_WIDTH
    assign_weights(model.dit, dict(model.dit.named_buffers()) | tensors, path)
    if stored:
        return model, f"Settings from {path.with_suffix('.yaml')}."
    return model, "Its file has no settings, so those not given are the released model's: 360×640, a window of 32."


def new_model(settings: ModelSettings, space: ActionSpace | None, seed: int) -> OasisModel:
    assert settings.new is not None
    shape, space = NewOasis.within(settings.new).oasis, space or ActionSpace.named("vpt")
    heads = settings.heads or max(1, shape.width * RELEASED_HEADS // RELEASED_WIDTH)
    check_heads("model.heads", heads, shape.width, NARROWEST_HEAD)
    network = {"width": shape.width, "depth": shape.depth, "heads": heads, "patch": shape.patch}
    network |= {"channels": shape.latent_channels, "actions": len(input_names()) if translation(space) else space.size}
    window, autoencoder = settings.new.context_length + 1, {"channels": shape.latent_channels}
    return OasisModel(RELEASED_SIZE, space.model_dump(), network, autoencoder, window)


register_backbone(
    "oasis",
    title=TITLE,
    new=new_model,
    file_in_run=lambda folder: _named(folder, TRANSFORMER),
    hub_files=(f"{TRANSFORMER}.safetensors", f"{TRANSFORMER}.yaml", f"{TRANSFORMER}.autoencoder/*"),
    recognise=recognise,
    build=from_checkpoint,
)(OasisModel)
