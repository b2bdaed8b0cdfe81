"""The network of the `rnn` variant: a 2-D U-Net on a token and a state. Module names are upstream's."""

from itertools import pairwise
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from stabletrain.models.diffusion_forcing.layers import angles, conv, holder, mix, modulate, split_heads

HEADS, HEAD_SIZE, LEARNED_POSITIONS = 4, 32, 4


class LevelFeatures(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.half_width = width // 2

    def forward(self, levels: Tensor) -> Tensor:
        phase = angles(levels, self.half_width, self.half_width - 1)
        return torch.cat([phase.sin(), phase.cos()], dim=-1)


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, embedding: int) -> None:
        super().__init__()
        self.mlp = nn.Sequential(nn.SiLU(), nn.Linear(embedding, 2 * outputs))
        self.block1 = holder(proj=conv(inputs, outputs), norm=nn.GroupNorm(8, outputs))
        self.block2 = holder(proj=conv(outputs, outputs), norm=nn.GroupNorm(8, outputs))
        self.res_conv = conv(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, x: Tensor, e: Tensor) -> Tensor:
        y = F.silu(modulate(self.block1["norm"](self.block1["proj"](x)), self.mlp(e)))
        return F.silu(self.block2["norm"](self.block2["proj"](y))) + self.res_conv(x)


class RmsNorm(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.g = nn.Parameter(torch.ones(1, channels, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return x * x.square().sum(dim=1, keepdim=True).clamp(min=1e-24).rsqrt() * (self.g * x.shape[1] ** 0.5)


class Attention(nn.Module):
    def __init__(self, channels: int, linear: bool) -> None:
        super().__init__()
        self.linear, hidden = linear, HEADS * HEAD_SIZE
        self.norm = RmsNorm(channels)
        sides = (HEAD_SIZE, LEARNED_POSITIONS) if linear else (LEARNED_POSITIONS, HEAD_SIZE)
        self.mem_kv = nn.Parameter(torch.randn(2, HEADS, *sides))
        self.to_qkv = conv(channels, 3 * hidden, 1, bias=False)
        out = conv(hidden, channels, 1)
        self.to_out: Any = nn.Sequential(out, RmsNorm(channels)) if linear else out

    def _linear(self, y: Tensor) -> Tensor:
        """Q̃(K̃ᵀV)/√d and the output layer, multiplied in an order that makes no V and no joined heads per pixel."""
        (to_q, to_k, to_v), (keys, values), out = self.to_qkv.weight.flatten(1).chunk(3), self.mem_kv, self.to_out[0]
        k = to_k @ y.mT
        k = torch.cat([keys.flatten(0, 1).to(k).expand(len(y), -1, -1), k], dim=2).softmax(dim=2)
        learned, own = k.split([LEARNED_POSITIONS, y.shape[1]], dim=2)
        heads = (HEADS, HEAD_SIZE)
        mixed = (own @ y).unflatten(1, heads) @ to_v.unflatten(0, heads).mT + learned.unflatten(1, heads) @ values.mT
        mixed = mixed @ out.weight.flatten(1).T.unflatten(0, heads) * HEAD_SIZE**-0.5
        return (y @ to_q.T).unflatten(2, heads).softmax(dim=3).flatten(2) @ mixed.flatten(1, 2) + out.bias

    def forward(self, x: Tensor) -> Tensor:
        if self.linear:
            mixed = self._linear(rearrange(self.norm(x), "b c h w -> b (h w) c"))
            return x + self.to_out[1](rearrange(mixed, "b (h w) c -> b c h w", h=x.shape[2]))
        q, k, v = split_heads(rearrange(self.to_qkv(self.norm(x)), "b c h w -> b (h w) c"), HEADS)
        keys, values = self.mem_kv.to(k)[:, None].expand(-1, len(x), -1, -1, -1)
        mixed = mix(q, torch.cat([keys, k], dim=2), torch.cat([values, v], dim=2), linear=False)
        return x + self.to_out(rearrange(mixed, "b (h w) c -> b c h w", h=x.shape[2]))


def _level(inputs: int, outputs: int, embedding: int, deepest: bool, resample: nn.Module) -> nn.ModuleList:
    blocks = [Residual(inputs, outputs, embedding) for _ in range(2)]
    return nn.ModuleList([*blocks, Attention(outputs, linear=not deepest), resample])


class RecurrentUNet(nn.Module):
    def __init__(self, channels: int, width: int, state_channels: int, gru: bool, conditions: int) -> None:
        """`channels` are a token's, and `conditions` the width of its joined action rows."""
        super().__init__()
        widths, e = [width * factor for factor in (1, 1, 2, 4, 8)], width * (6 if conditions else 4)
        self.init_conv = conv(state_channels + channels, width, 7)
        self.time_mlp = nn.Sequential(
            LevelFeatures(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, 4 * width)
        )
        if conditions:
            self.external_cond_mlp = nn.Sequential(
                nn.Linear(conditions, 2 * width), nn.GELU(), nn.Linear(2 * width, 2 * width)
            )
        self.downs: Any = nn.ModuleList()
        self.ups: Any = nn.ModuleList()
        for i, (own, below) in enumerate(pairwise(widths)):
            down = nn.Sequential(nn.PixelUnshuffle(2), conv(4 * own, below, 1)) if i < 3 else conv(own, below)
            up = nn.Sequential(nn.Upsample(scale_factor=2), conv(below, own)) if i else conv(below, own)
            self.downs.append(_level(own, own, e, i == 3, down))
            self.ups.insert(0, _level(below + own, below, e, i == 3, up))
        self.mid_block1, self.mid_block2 = (Residual(widths[-1], widths[-1], e) for _ in range(2))
        self.mid_attn = Attention(widths[-1], linear=False)
        self.final_res_block = Residual(2 * width, width, e)
        self.final_conv = conv(width, state_channels, 1)
        gates = (state_channels, 3 * state_channels)
        self.gru = holder(x2h=conv(*gates), h2h=conv(*gates)) if gru else None
        shortcut = [conv(state_channels, channels, 1, bias=False)] if state_channels != channels else []
        read = holder(
            conv1=conv(state_channels, channels, bias=False),
            conv2=conv(channels, channels, bias=False),
            shortcut=nn.Sequential(*shortcut),
        )
        self.x_from_z: Any = nn.ModuleList([read, conv(channels, channels, 1)])

    def embed(self, levels: Tensor, condition: Tensor | None) -> Tensor:
        """`condition` has been through the first layer of `external_cond_mlp`."""
        e = self.time_mlp(levels)
        return e if condition is None else torch.cat([e, self.external_cond_mlp[1:](condition)], dim=-1)

    def forward(self, x: Tensor, e: Tensor, z: Tensor, inputs: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """The output, the new state and the last features. `inputs` are added to the stem's output."""
        stem = self.init_conv(torch.cat([z, x], dim=1).contiguous(memory_format=torch.channels_last))
        x = stem = stem if inputs is None else stem + inputs
        skips = []
        for first, second, attention, down in self.downs:
            skips.append(x := first(x, e))
            skips.append(x := attention(second(x, e)))
            x = down(x)
        x = self.mid_block2(self.mid_attn(self.mid_block1(x, e)), e)
        for first, second, attention, up in self.ups:
            x = first(torch.cat([x, skips.pop()], dim=1), e)
            x = up(attention(second(torch.cat([x, skips.pop()], dim=1), e)))
        features = self.final_res_block(torch.cat([x, stem], dim=1), e)
        state = self.final_conv(features)
        if self.gru is not None:
            (x1, x2, x3), (h1, h2, h3) = self.gru["x2h"](state).chunk(3, dim=1), self.gru["h2h"](z).chunk(3, dim=1)
            keep = (x2 + h2).sigmoid()
            state = keep * z + (1 - keep) * (x3 + (x1 + h1).sigmoid() * h3).tanh()
        read, out = self.x_from_z
        return out((read["conv2"](read["conv1"](state).relu()) + read["shortcut"](state)).relu()), state, features

    @torch.no_grad()
    def open_read_out(self) -> None:
        """For a new network. The read-out has one ReLU for each output, and loses a colour if one starts shut."""
        read, out = self.x_from_z
        channels = out.out_channels
        read["conv2"].weight.zero_()
        for layer in read["shortcut"]:
            nn.init.dirac_(layer.weight)
        nn.init.dirac_(out.weight).mul_(2)
        self.final_conv.weight[:channels] *= 0.1
        self.final_conv.bias.data[:channels], out.bias[:] = 2, -4  # type: ignore[union-attr]
        self.init_conv.weight[:, :channels] = 0
