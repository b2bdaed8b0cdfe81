"""What the two networks share."""

import torch
from einops import rearrange
from torch import Tensor, nn

from stabletrain.models.attention import attention


def conv(inputs: int, outputs: int, side: int = 3, stride: int = 1, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=bias)


def holder(**parts: nn.Module) -> nn.ModuleDict:
    """Modules under upstream's names."""
    return nn.ModuleDict(parts)


def angles(positions: Tensor, count: int, divisor: int) -> Tensor:
    return positions[..., None] * 10000 ** (-torch.arange(count, device=positions.device) / divisor)


def split_heads(qkv: Tensor, heads: int) -> tuple[Tensor, ...]:
    return rearrange(qkv, "b n (qkv h d) -> qkv b h n d", qkv=3, h=heads).unbind(0)


def mix(q: Tensor, k: Tensor, v: Tensor, linear: bool, causal: bool = False) -> Tensor:
    """Attention on (B, heads, positions, d), with its heads joined."""
    if not linear:
        return attention(q, k, v, causal)
    mixed = q.softmax(dim=-1) @ (k.softmax(dim=-2).mT @ v * q.shape[-1] ** -0.5)
    return rearrange(mixed, "b h n d -> b n (h d)")


def modulate(x: Tensor, modulation: Tensor) -> Tensor:
    scale, shift = modulation[:, :, None, None].chunk(2, dim=1)
    return torch.addcmul(shift, x, 1 + scale)
