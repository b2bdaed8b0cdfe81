"""Guiding a latent backbone with pictures. A latent cell is too coarse to warp, so warped pixels are encoded."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from stabletrain.models.codecs.latent_model import LatentModel
from stabletrain.models.extension import Guidance

GAIN = 12  # of the gates, so that so few weights learn within a short fine-tune, at the backbone's rate


class Views(NamedTuple):
    """What a method expects one frame to look like, in several layers. An earlier layer has the last word."""

    pictures: Tensor
    """(B, layers, 3, H, W) in [-1, 1]. Where a layer knows nothing, it should still look like a frame."""
    known: Tensor
    """(B, layers, 1, H, W) bool."""
    hints: Tensor
    """(B, layers, hints, H, W): anything that tells how far to trust each pixel."""


def fill_gaps(pictures: Tensor, known: Tensor) -> Tensor:
    """`pictures` (N,3,H,W), in which each pixel that is not `known` (N,1,H,W) takes the colour of those nearest to it.

    An autoencoder mixes the pixels of a cell, so a gap of any fixed colour would come back as a seam.
    """
    if max(pictures.shape[-2:]) == 1:
        return pictures * known
    total, share = (F.avg_pool2d(own, 2, ceil_mode=True) for own in (pictures * known, known.to(pictures.dtype)))
    coarse = fill_gaps(total / share.clamp(min=1e-6), share > 0)
    return torch.where(known, pictures, F.interpolate(coarse, scale_factor=2)[..., : known.shape[2], : known.shape[3]])


def blended(estimate: Tensor, pictures: Tensor, gates: Tensor, order: Iterable[int]) -> Tensor:
    """`estimate`, moved towards each layer of `pictures` in turn, as far as that layer's gate is open."""
    for layer in order:
        estimate = estimate.to(gates.dtype).lerp(pictures[:, layer].to(gates.dtype), gates[:, layer])
    return estimate


class LatentGuide(nn.Module):
    """From `Views` to a `Guidance` in latents, which changes nothing until it is trained.

    The encoded pictures and their hints are added to the backbone's first tokens. Each cell of its estimate then moves
    towards each layer's latent, as far as a gate opens that is read from its last tokens and from the hints.
    """

    def __init__(self, model: LatentModel, layers: int, hints: int, gated: bool = True) -> None:
        super().__init__()
        self.layers, self.patch, self.gated = layers, model.patch, gated
        self.holder = model.codec_holder
        planes, cells = layers * (1 + hints) * model.codec.stride, model.patch**2
        self.to_inputs = nn.Linear(
            (layers * model.latent_channels + planes) * cells, model.feature_channels, bias=False
        )
        self.from_features = nn.Linear(model.feature_channels, layers * cells)
        self.from_planes = nn.Linear(planes, layers, bias=False)
        for weight in self.parameters():
            nn.init.zeros_(weight)

    def forward(self, views: Sequence[Views], show: Callable[[Tensor], None] | None = None) -> Guidance:
        """For the latent frame whose `codec.stride` frames these are. No gradient passes through the autoencoder.

        `show` is given the gates at the pictures' size, (B, layers, 1, H, W), whenever they are applied.
        """
        clips = torch.stack([view.pictures for view in views], dim=2).flatten(0, 1).clamp(-1, 1)
        if len(views) > 1:  # a causal codec gives a clip's first frame a latent of its own
            clips = torch.cat([clips[:, :1], clips], dim=1)
        codec = self.holder.codec
        latents = codec.mean(codec.encode(clips)[:, -1:])
        latents = rearrange(latents, "(b l) 1 c h w -> b l c h w", l=self.layers)
        pixels = torch.stack([torch.cat([view.known, view.hints * view.known], dim=2) for view in views], dim=2)
        grid = (latents.shape[-2], latents.shape[-1])
        planes = F.adaptive_avg_pool2d(pixels.flatten(1, 3), grid).unflatten(1, pixels.shape[1:4])
        coverage, planes = planes[:, :, :, :1].mean(dim=2), planes.flatten(1, 3)
        tokens = F.pixel_unshuffle(torch.cat([(latents * (coverage > 0)).flatten(1, 2), planes], dim=1), self.patch)
        prior = self.from_planes(planes.movedim(1, -1)).movedim(-1, 1)

        def amend(estimate: Tensor, features: Tensor) -> Tensor:
            read = self.from_features(features.movedim(1, -1).to(prior.dtype)).movedim(-1, 1)
            gates = (GAIN * (F.pixel_shuffle(read, self.patch) + prior).float()).tanh()[:, :, None]
            gates = gates * coverage * self.gated
            if show:
                show(F.interpolate(gates[:, :, 0], clips.shape[-2:])[:, :, None])
            return blended(estimate, latents, gates, reversed(range(self.layers)))

        return Guidance(self.to_inputs(tokens.movedim(1, -1)).movedim(-1, 1), amend)
