"""The baseline: DIAMOND's network written plainly, in float32 and eager mode, with channels first."""

import copy
from functools import partial

import torch
from torch.nn import functional as F

from stabletrain.models.diamond.model import DiamondModel
from stabletrain.models.diamond.network import Attention


def _modulated(norm, x, cond):
    scale, shift = norm.linear(cond)[:, :, None, None].chunk(2, dim=1)
    return F.silu(F.group_norm(x, max(1, x.shape[1] // 32)) * (1 + scale) + shift)


def _attention(layer, x):
    x = layer.norm.norm(x)
    q, k, v = layer.qkv_proj(x).view(len(x), 3, layer.heads, -1, x.shape[2] * x.shape[3]).mT.unbind(1)
    mixed = (q @ k.mT / q.shape[-1] ** 0.5).softmax(dim=-1) @ v
    return x + layer.out_proj(mixed.mT.reshape(x.shape))


def _block(block, x, cond):
    y = block.conv1(_modulated(block.norm1, x, cond))
    y = block.conv2(_modulated(block.norm2, y, cond)) + block.proj(x)
    return _attention(block.attn, y) if isinstance(block.attn, Attention) else y


def _network(net, _, x, c_noise, context, c_context, actions):
    cond = net.noise_emb(c_noise) + (net.noise_cond_emb(c_context) if net.noise_cond_emb else 0)
    cond, unet = net.cond_proj(cond if actions is None else cond + actions.flatten(1)), net.unet
    height, width = x.shape[2:]
    multiple = 2 ** (len(unet.d_blocks) - 1)
    x, skips = F.pad(net.conv_in(torch.cat([context, x], dim=1)), (0, -width % multiple, 0, -height % multiple)), []
    for down, stage in zip(unet.downsamples, unet.d_blocks, strict=True):
        skips.append(x := down(x))
        for block in stage.resblocks:
            skips.append(x := _block(block, x, cond))
    for block in unet.mid_blocks.resblocks:
        x = _block(block, x, cond)
    for up, stage in zip(unet.upsamples, unet.u_blocks, strict=True):
        x = up(x)
        for block in stage.resblocks:
            x = _block(block, torch.cat([x, skips.pop()], dim=1), cond)
    return net.conv_out(F.silu(net.norm_out.norm(x[:, :, :height, :width]))), None


def plain_copy(model: DiamondModel) -> DiamondModel:
    """The same weights, loss and sampler."""
    plain = copy.deepcopy(model).to(memory_format=torch.contiguous_format)
    plain.denoiser.runner = partial(_network, plain.denoiser.inner_model)
    return plain
