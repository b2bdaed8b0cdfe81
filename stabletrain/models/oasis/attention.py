"""What both of Oasis's networks are made of: attention with rotary positions, and the MLP."""

import math
from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stabletrain.models.attention import attention


def spatial_frequencies(count: int, highest: float) -> Tensor:
    return torch.linspace(1, highest, count) * math.pi


def grid_angles(frequencies: Tensor, rows: int, columns: int) -> Tensor:
    """(rows·columns, 2n): for each token, n angles by its row and then n by its column. Both run from -1 to 1."""
    down, across = (torch.linspace(-1, 1, side, device=frequencies.device) for side in (rows, columns))
    places = torch.stack(torch.meshgrid(down, across, indexing="ij"), dim=-1)
    return (places[..., None] * frequencies.float()).reshape(rows * columns, -1)


def rotation(angles: Tensor, head_width: int) -> Tensor:
    """(2, L, head_width/2): the cosines and sines of `angles` (L, ·). Pairs of channels beyond them do not turn."""
    padded = F.pad(angles, (0, head_width // 2 - angles.shape[1]))
    return torch.stack([padded.cos(), padded.sin()])


def _rotated(x: Tensor, turn: Tensor) -> Tensor:
    """Neighbouring channels of x (…, L, head_width) pair up."""
    (a, b), (cos, sin) = x.unflatten(-1, (-1, 2)).unbind(-1), turn
    return torch.stack([a * cos - b * sin, b * cos + a * sin], dim=-1).flatten(-2).to(x.dtype)


def split_heads(fused: Tensor, heads: int, turn: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Queries, keys and values (N, heads, L, d) from their fused projection (N, L, 3·heads·d)."""
    q, k, v = fused.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    return _rotated(q, turn), _rotated(k, turn), v


def attend(q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Tensor:
    """(N, L, heads·d)."""
    if q.is_cpu and q.itemsize == 2:  # on short sequences, the CPU's half-precision kernel is 3 times slower
        with torch.autocast("cpu", enabled=False):
            return attend(q.float(), k.float(), v.float(), causal).to(q.dtype)
    return attention(q, k, v, causal)


def mlp(width: int, approximate: str) -> nn.Module:
    return nn.Sequential(
        OrderedDict(fc1=nn.Linear(width, 4 * width), act=nn.GELU(approximate), fc2=nn.Linear(4 * width, width))
    )


def initialise(network: nn.Module) -> None:
    """Xavier-uniform weights, a convolution counting as a matrix, and biases of zero."""
    for layer in network.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            nn.init.xavier_uniform_(layer.weight.data.flatten(1))
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
