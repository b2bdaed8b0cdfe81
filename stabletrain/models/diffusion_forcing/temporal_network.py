"""The network of the `main` variant: a U-Net on each token, with attention along time.

Module names are upstream's. Its kernels have a time axis of length 1, which ours leave out. Inside, tokens are
(B·T,C,H,W), and `count` is T.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from stabletrain.models.diffusion_forcing.layers import angles, conv, holder, mix, modulate, split_heads


class PositionEmbedding(nn.ModuleList):
    def __init__(self, width: int, outputs: int) -> None:
        layers = holder(linear_1=nn.Linear(width, 4 * width), linear_2=nn.Linear(4 * width, outputs))
        super().__init__([nn.Identity(), layers])
        self.half_width = width // 2

    def forward(self, positions: Tensor) -> Tensor:
        phase = angles(positions, self.half_width, self.half_width)
        first, second = self[1].children()
        return second(F.silu(first(torch.cat([phase.cos(), phase.sin()], dim=-1))))


class Rotary(nn.Module):
    freqs: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("freqs", angles(torch.ones(()), size // 2, size // 2))

    def forward(self, y: Tensor) -> Tensor:
        theta = torch.arange(y.shape[-2], device=y.device)[:, None] * self.freqs
        (even, odd), cos, sin = y.unflatten(-1, (-1, 2)).unbind(-1), theta.cos(), theta.sin()
        return torch.stack([even * cos - odd * sin, odd * cos + even * sin], dim=-1).flatten(-2).to(y.dtype)


class ClipNorm(nn.GroupNorm):
    """Its statistics span all the tokens of a clip, so the network is not truly causal."""

    def __init__(self, channels: int) -> None:
        super().__init__(8, channels, eps=1e-6)

    def forward(self, x: Tensor, count: int = 1) -> Tensor:
        normed = super().forward(rearrange(x, "(b t) c h w -> b c (t h) w", t=count))
        return rearrange(normed, "b c (t h) w -> (b t) c h w", t=count)


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, embedding: int | None) -> None:
        super().__init__()
        self.in_layers = nn.ModuleList([ClipNorm(inputs), nn.Identity(), conv(inputs, outputs)])
        self.out_layers = nn.ModuleList([ClipNorm(outputs), nn.Identity(), conv(outputs, outputs)])
        self.emb_layers = nn.Sequential(nn.SiLU(), nn.Linear(embedding, 2 * outputs)) if embedding else None
        self.skip_conv = conv(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, x: Tensor, e: Tensor, count: int) -> Tensor:
        y = self.out_layers[0](self.in_layers[2](F.silu(self.in_layers[0](x, count))), count)
        y = y if self.emb_layers is None else modulate(y, self.emb_layers(e))
        return self.out_layers[2](F.silu(y)) + self.skip_conv(x)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, size: int, linear: bool, causal: bool, rotary: bool) -> None:
        super().__init__()
        self.heads, self.linear, self.causal = heads, linear, causal
        self.norm = nn.LayerNorm(width)
        self.attn = holder(to_qkv=nn.Linear(width, 3 * heads * size, bias=False), to_out=nn.Linear(heads * size, width))
        if rotary:
            self.attn["rotary_emb"] = Rotary(size)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = split_heads(self.attn["to_qkv"](self.norm(x)), self.heads)
        if "rotary_emb" in self.attn:
            q, k = map(self.attn["rotary_emb"], (q, k))
        return x + self.attn["to_out"](mix(q, k, v, self.linear, self.causal))


class Spatial(nn.Module):
    def __init__(self, width: int, heads: int, size: int, linear: bool) -> None:
        super().__init__()
        self.wrapper = holder(module=Attention(width, heads, size, linear, causal=False, rotary=False))

    def forward(self, x: Tensor, e: Tensor, count: int) -> Tensor:
        mixed = self.wrapper["module"](rearrange(x, "b c h w -> b (h w) c"))
        return rearrange(mixed, "b (h w) c -> b c h w", h=x.shape[2])


class Temporal(nn.Module):
    def __init__(self, width: int, heads: int, size: int, causal: bool, rotary: bool) -> None:
        super().__init__()
        parts = holder(attn_block=Attention(width, heads, size, False, causal, rotary))
        if not rotary:
            parts["time_pos_embedding"] = PositionEmbedding(width, width)
        self.wrapper: Any = holder(module=parts)

    def forward(self, x: Tensor, e: Tensor, count: int) -> Tensor:
        parts, y = self.wrapper["module"], rearrange(x, "(b t) c h w -> (b h w) t c", t=count)
        if "time_pos_embedding" in parts:
            y = y + parts["time_pos_embedding"](torch.arange(count, device=x.device))
        y = rearrange(parts["attn_block"](y), "(b h w) t c -> (b t) h w c", h=x.shape[2], w=x.shape[3])
        return y.movedim(-1, 1)


class Resample(nn.Module):
    def __init__(self, width: int, up: bool) -> None:
        super().__init__()
        self.up, self.conv = up, conv(width, width, stride=1 if up else 2)

    def forward(self, x: Tensor, e: Tensor, count: int) -> Tensor:
        return self.conv(F.interpolate(x, scale_factor=2.0) if self.up else x)


class Chain(nn.ModuleDict):
    """Blocks in turn, numbered by their place. None leaves its place empty."""

    def __init__(self, *blocks: nn.Module | None) -> None:
        super().__init__({str(place): block for place, block in enumerate(blocks) if block is not None})

    def forward(self, x: Tensor, e: Tensor, count: int) -> Tensor:
        for block in self.values():
            x = block(x, e, count)
        return x


class TemporalUNet(nn.Module):
    def __init__(
        self,
        channels: int,
        width: int,
        factors: Sequence[int],
        attention: Sequence[bool],
        heads: int,
        head_size: int,
        stem_attention: bool,
        rotary: bool,
        linear: bool,
        causal: bool,
        conditions: int,
    ) -> None:
        super().__init__()
        widths, e = [width * factor for factor in (1, *factors)], 4 * width

        def temporal(own: int) -> Temporal:
            return Temporal(own, heads, head_size, causal, rotary)

        def level(inputs: int, own: int, i: int) -> list[nn.Module | None]:
            blocks: list[nn.Module | None] = [Residual(inputs, own, e), Residual(own, own, e)]
            if not attention[i]:
                return [*blocks, None, None]
            return [*blocks, Spatial(own, heads, head_size, linear and i < len(factors) - 1), temporal(own)]

        self.noise_level_pos_embedding = PositionEmbedding(width, e)
        if rotary:
            self.rotary_time_pos_embedding = Rotary(head_size)  # stored by upstream, beside each block's copy
        if conditions:  # ours: upstream has no such input
            self.external_cond_mlp = nn.Sequential(nn.Linear(conditions, 2 * width), nn.GELU(), nn.Linear(2 * width, e))
        self.init_conv = conv(channels, width, 7)
        self.init_temporal_attn = temporal(width) if stem_attention else Chain()
        self.down_blocks: Any = nn.ModuleList()
        self.up_blocks = nn.ModuleList()
        for i, (above, own) in enumerate(pairwise(widths)):
            down = Resample(own, up=False) if i < len(factors) - 1 else Chain()
            self.down_blocks.append(nn.ModuleList([Chain(*level(above, own, i)), down]))
            self.up_blocks.insert(0, Chain(*level(2 * own, above, i), Resample(above, up=True) if i else None))
        last = widths[-1]
        self.mid_block = Chain(
            Residual(last, last, e), Spatial(last, heads, head_size, False), temporal(last), Residual(last, last, e)
        )
        self.out = nn.ModuleList([Residual(2 * width, width, None), conv(width, channels, 1)])

    def embed(self, levels: Tensor, condition: Tensor | None) -> Tensor:
        """`condition` has been through the first layer of `external_cond_mlp`."""
        e = self.noise_level_pos_embedding(levels)
        return e if condition is None else e + self.external_cond_mlp[1:](condition)

    def forward(self, tokens: Tensor, e: Tensor, inputs: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The outputs and the last features, (B,T,·,H,W). `inputs` are added to the first convolution's output."""
        rows, count = tokens.shape[:2]
        x, e = self.init_conv(tokens.flatten(0, 1).contiguous(memory_format=torch.channels_last)), e.flatten(0, 1)
        x = stem = self.init_temporal_attn(x if inputs is None else x + inputs.flatten(0, 1), e, count)
        skips = []
        for blocks, down in self.down_blocks:
            skips.append(blocks(x, e, count))
            x = down(skips[-1], e, count)
        x = self.mid_block(x, e, count)
        for blocks in self.up_blocks:
            x = blocks(torch.cat([x, skips.pop()], dim=1), e, count)
        features = self.out[0](torch.cat([x, stem], dim=1), e, count)
        return self.out[1](features).unflatten(0, (rows, count)), features.unflatten(0, (rows, count))
