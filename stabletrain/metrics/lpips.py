"""LPIPS (Zhang et al., 2018), with its backbone loaded strictly: a random one gives plausible numbers."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from stabletrain.config.evaluation import LpipsSettings
from stabletrain.metrics.distance import Distance, enlarge, register_distance
from stabletrain.utils.errors import UserError, summary
from stabletrain.utils.torch_files import read_torch_file, tensors_sha256

# Torchvision's name for each backbone, and the smallest side that it accepts.
_BACKBONES = {"alex": ("alexnet", 31), "vgg": ("vgg16", 16), "squeeze": ("squeezenet1_1", 17)}


def _download(net: str) -> Mapping[str, Tensor]:
    from torchvision.models import get_model_weights

    weights = get_model_weights(_BACKBONES[net][0])["IMAGENET1K_V1"]
    try:
        return weights.get_state_dict(check_hash=True, weights_only=True)
    except (OSError, RuntimeError) as error:
        raise UserError(
            f"The LPIPS backbone cannot be downloaded from {weights.url}: {summary(error)}. Get that file "
            "elsewhere and set eval.lpips.weights=FILE, or leave LPIPS out with 'eval.distances=[dino,mse]'."
        ) from error


def _read(path: Path) -> Any:
    if not path.is_file():
        raise UserError(f"eval.lpips.weights: {path} is not a file. Give torchvision's weights for the backbone.")
    if path.suffix.lower() != ".safetensors":
        return read_torch_file(path, "eval.lpips.weights")
    try:
        return load_file(path)
    except SafetensorError as error:
        raise UserError(f"eval.lpips.weights: {path} is damaged: {summary(error)}. Copy it again.") from error


@register_distance("lpips")
class Lpips(Distance):
    quick = True

    def __init__(self, settings: LpipsSettings | None = None) -> None:
        super().__init__()
        self.settings = settings = settings or LpipsSettings()
        tensors = _read(Path(settings.weights).expanduser()) if settings.weights else _download(settings.net)
        import lpips

        with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
            self.network = lpips.LPIPS(net=settings.net, version="0.1", pnet_rand=True, verbose=False)
        backbone = {}
        for key, wanted in self.network.net.state_dict().items():
            name = f"features.{key.partition('.')[2]}"  # lpips calls it slice<k>.<the same>
            found = tensors.get(name) if isinstance(tensors, Mapping) else None
            if not isinstance(found, Tensor) or found.shape != wanted.shape:
                raise UserError(
                    f"eval.lpips.weights: {settings.weights} is not torchvision's {_BACKBONES[settings.net][0]}: "
                    f"it has no {name} of shape {tuple(wanted.shape)}. Give that, or set eval.lpips.net."
                )
            backbone[key] = found
        self.network.net.load_state_dict(backbone)
        self.eval().requires_grad_(False)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        side = _BACKBONES[self.settings.net][1]
        return self.network(enlarge(x, side), enlarge(y, side)).flatten()

    def describe(self) -> dict[str, Any]:
        return {
            "net": self.settings.net,
            "version": "0.1",
            "small_frames": "enlarged bilinearly by the smallest whole factor that fits",
            "weights_sha256": tensors_sha256(self.network.net.state_dict()),
        }
