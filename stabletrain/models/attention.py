"""Attention on any number of sequences. Along time, a video network has one for every place in every clip."""

import torch
from torch import Tensor
from torch.nn import functional as F

MOST_SEQUENCES = 65_535  # CUDA's fused kernels lay the batch along a grid axis, which holds no more


def attention(q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Tensor:
    """From (N, heads, L, d) to (N, L, heads·d)."""
    parts = zip(*(x.split(MOST_SEQUENCES) for x in (q, k, v)), strict=True)
    results = [F.scaled_dot_product_attention(q, k, v, is_causal=causal).transpose(1, 2) for q, k, v in parts]
    return (torch.cat(results) if len(results) > 1 else results[0]).flatten(2)
