"""DIAMOND's network F. Module names are upstream's, so that its checkpoints load strictly."""

import math
from collections.abc import Sequence
from contextlib import nullcontext

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

GROUP_SIZE = 32
HEAD_SIZE = 8


def norm_groups(channels: int) -> int:
    return max(1, channels // GROUP_SIZE)


def _conv(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1)


class FourierFeatures(nn.Module):
    weight: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.randn(1, width // 2))

    def forward(self, value: Tensor) -> Tensor:
        phase = 2 * math.pi * value[:, None] * self.weight
        return torch.cat([phase.cos(), phase.sin()], dim=1)


class Norm(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(norm_groups(channels), channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(x)


class ModulatedNorm(nn.Module):
    def __init__(self, channels: int, cond_channels: int) -> None:
        super().__init__()
        self.linear = nn.Linear(cond_channels, 2 * channels)

    def forward(self, x: Tensor, cond: Tensor) -> Tensor:
        scale, shift = self.linear(cond)[:, :, None, None].chunk(2, dim=1)
        # CUDA's autocast would cast to float32 and back, though its kernels add in float32 anyway.
        with torch.autocast("cuda", enabled=False) if x.is_cuda else nullcontext():
            return F.group_norm(x, norm_groups(x.shape[1])) * (1 + scale) + shift

    def activated(self, x: Tensor, cond: Tensor) -> Tensor:
        """The same with SiLU. Without gradients it makes one tensor in place of three, which keeps it in the cache."""
        if torch.is_grad_enabled():
            return F.silu(self(x, cond))
        scale, shift = self.linear(cond).chunk(2, dim=1)
        y = F.group_norm(x, norm_groups(x.shape[1]))
        return F.silu(torch.addcmul(shift[..., None, None], y, scale[..., None, None] + 1, out=y), inplace=True)


class Attention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.heads = max(1, channels // HEAD_SIZE)
        self.norm = Norm(channels)
        self.qkv_proj = nn.Conv2d(channels, 3 * channels, 1)
        self.out_proj = nn.Conv2d(channels, channels, 1)
        for parameter in self.out_proj.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        z = self.norm(x)
        q, k, v = rearrange(self.qkv_proj(z), "b (qkv n d) h w -> qkv b n (h w) d", qkv=3, n=self.heads)
        mixed = rearrange(F.scaled_dot_product_attention(q, k, v), "b n (h w) d -> b (n d) h w", h=x.shape[2])
        return z + self.out_proj(mixed)  # the residual is the normalised input; trained weights rely on it


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, cond_channels: int, attention: bool) -> None:
        super().__init__()
        self.proj = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else nn.Identity()
        self.norm1 = ModulatedNorm(inputs, cond_channels)
        self.conv1 = _conv(inputs, outputs)
        self.norm2 = ModulatedNorm(outputs, cond_channels)
        self.conv2 = _conv(outputs, outputs)
        self.attn = Attention(outputs) if attention else nn.Identity()
        nn.init.zeros_(self.conv2.weight)

    def forward(self, x: Tensor, cond: Tensor) -> Tensor:
        y = self.conv1(self.norm1.activated(x, cond))
        y = self.conv2(self.norm2.activated(y, cond))
        return self.attn(y.add_(self.proj(x)))


class Stage(nn.Module):
    def __init__(self, widths: Sequence[tuple[int, int]], cond_channels: int, attention: bool) -> None:
        super().__init__()
        self.resblocks = nn.ModuleList(ResidualBlock(*pair, cond_channels, attention) for pair in widths)

    def forward(self, x: Tensor, cond: Tensor, skips: list[Tensor] | None = None) -> list[Tensor]:
        """The input, then each block's output. Each block takes one of `skips` off their end."""
        outputs = [x]
        for block in self.resblocks:
            x = block(x if skips is None else torch.cat([x, skips.pop()], dim=1), cond)
            outputs.append(x)
        return outputs


class Downsample(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = _conv(channels, channels, stride=2)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x)


class Upsample(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = _conv(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(F.interpolate(x, scale_factor=2.0, mode="nearest"))


class UNet(nn.Module):
    def __init__(
        self, cond_channels: int, channels: Sequence[int], depths: Sequence[int], attention: Sequence[bool]
    ) -> None:
        super().__init__()
        down, up = [], []
        for above, width, depth, attend in zip([channels[0], *channels[:-1]], channels, depths, attention, strict=True):
            down.append(Stage([(above, width)] + [(width, width)] * (depth - 1), cond_channels, attend))
            up.append(Stage([(2 * width, width)] * depth + [(width + above, above)], cond_channels, attend))
        self.d_blocks = nn.ModuleList(down)
        self.u_blocks = nn.ModuleList(reversed(up))
        self.mid_blocks = Stage([(channels[-1], channels[-1])] * 2, cond_channels, attention=True)
        self.downsamples = nn.ModuleList([nn.Identity(), *map(Downsample, channels[:-1])])
        self.upsamples = nn.ModuleList([nn.Identity(), *map(Upsample, reversed(channels[:-1]))])

    def padded(self, x: Tensor) -> Tensor:
        """With zeros below and to the right, so that every level can halve it."""
        multiple = 2 ** (len(self.d_blocks) - 1)
        return F.pad(x, (0, -x.shape[3] % multiple, 0, -x.shape[2] % multiple))

    def forward(self, x: Tensor, cond: Tensor) -> Tensor:
        height, width = x.shape[2:]
        x = self.padded(x)
        skips: list[Tensor] = []
        for downsample, stage in zip(self.downsamples, self.d_blocks, strict=True):
            skips += stage(downsample(x), cond)
            x = skips[-1]
        x = self.mid_blocks(x, cond)[-1]
        for upsample, stage in zip(self.upsamples, self.u_blocks, strict=True):
            x = stage(upsample(x), cond, skips)[-1]
        return x[:, :, :height, :width]


class Network(nn.Module):
    """`context_frames` is upstream's n, and for the upsampler includes the enlarged small frame."""

    def __init__(
        self,
        context_frames: int,
        num_actions: int | None,
        cond_channels: int,
        channels: Sequence[int],
        depths: Sequence[int],
        attention: Sequence[bool],
        context_noise_embedding: bool,
    ) -> None:
        super().__init__()
        self.context_frames = context_frames
        self.noise_emb = FourierFeatures(cond_channels)
        self.noise_cond_emb = FourierFeatures(cond_channels) if context_noise_embedding else None
        if num_actions is not None:
            self.act_emb = nn.Sequential(nn.Embedding(num_actions, cond_channels // context_frames))
        self.cond_proj = nn.Sequential(
            nn.Linear(cond_channels, cond_channels), nn.SiLU(), nn.Linear(cond_channels, cond_channels)
        )
        self.conv_in = _conv(3 * (context_frames + 1), channels[0])
        self.unet = UNet(cond_channels, channels, depths, attention)
        self.norm_out = Norm(channels[0])
        self.conv_out = _conv(channels[0], 3)
        nn.init.zeros_(self.conv_out.weight)
        self.older_frames: nn.Conv2d | None = None
        self.older_actions: nn.Linear | None = None

    @torch.no_grad()
    def favour_newest_frame(self) -> None:
        """For new weights: start from the newest context frame, which says the most, and without the noise."""
        self.conv_in.weight[:, :-6] *= 0.2
        self.conv_in.weight[:, -3:] = 0

    def add_older_inputs(self, count: int) -> None:
        """Take `count` more frames and actions, before the trained ones, through weights that start at 0."""
        width, device = 2 * self.noise_emb.weight.shape[1], self.conv_in.weight.device
        self.older_frames = nn.Conv2d(3 * count, self.conv_in.out_channels, 3, 1, 1, bias=False, device=device)
        self.older_actions = nn.Linear(count * width // self.context_frames, width, bias=False, device=device)
        nn.init.zeros_(self.older_frames.weight)
        nn.init.zeros_(self.older_actions.weight)

    def forward(self, x: Tensor, c_noise: Tensor, context: Tensor, c_context: Tensor, actions: Tensor | None) -> Tensor:
        """x (B,3,H,W); context (B,3n,H,W) and embedded actions (B,n,D), both oldest first."""
        return self.output_and_features(x, c_noise, context, c_context, actions)[0]

    def output_and_features(
        self, x: Tensor, c_noise: Tensor, context: Tensor, c_context: Tensor, actions: Tensor | None, *inputs: Tensor
    ) -> tuple[Tensor, Tensor]:
        features = self.features(x, c_noise, context, c_context, actions, inputs)
        return self.conv_out(features).float(), features

    def features(
        self,
        x: Tensor,
        c_noise: Tensor,
        context: Tensor,
        c_context: Tensor,
        actions: Tensor | None,
        inputs: Sequence[Tensor] = (),
    ) -> Tensor:
        """What the last convolution sees, with `inputs` added to the first one's output."""
        n = self.context_frames
        cond = self.noise_emb(c_noise)
        if self.noise_cond_emb is not None:
            cond = cond + self.noise_cond_emb(c_context)
        if actions is not None:
            cond = cond + actions[:, -n:].flatten(1)
            if self.older_actions is not None:
                cond = cond + self.older_actions(actions[:, :-n].flatten(1))
        planes = torch.cat([context[:, -3 * n :], x], dim=1)
        x = self.conv_in(planes.contiguous(memory_format=torch.channels_last))
        if self.older_frames is not None:
            x = x + self.older_frames(context[:, : -3 * n].contiguous(memory_format=torch.channels_last))
        return F.silu(self.norm_out(self.unet(sum(inputs, x), self.cond_proj(cond))))
