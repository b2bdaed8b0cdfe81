"""MSE, PSNR and SSIM, on pixels in [-1, 1] as in the paper's Table 1."""

from typing import Any

from torch import Tensor

from stabletrain.metrics.distance import Distance, enlarge, register_distance

RANGE = 2.0
ROUNDING_MSE = (RANGE / 255) ** 2 / 12
SSIM_WINDOW = 11


def mse(x: Tensor, y: Tensor) -> Tensor:
    return (x - y).square().mean(dim=(-3, -2, -1))


def psnr(x: Tensor, y: Tensor) -> Tensor:
    """Capped at 58.9 dB, the error of rounding to 8 bits, so that equal frames keep a mean finite."""
    return 10 * (RANGE**2 / mse(x, y).clamp(min=ROUNDING_MSE)).log10()


def ssim(x: Tensor, y: Tensor) -> Tensor:
    from torchmetrics.functional.image import structural_similarity_index_measure as measure

    values = measure(enlarge(x, SSIM_WINDOW), enlarge(y, SSIM_WINDOW), data_range=RANGE, reduction="none")
    assert isinstance(values, Tensor)
    return values.reshape(len(x))


@register_distance("mse")
class Mse(Distance):
    quick = True

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return mse(x, y)

    def describe(self) -> dict[str, Any]:
        return {"pixels": "[-1, 1]"}
