"""Guiding a network that draws pixels with remembered pictures, which it lets through as far as it trusts them."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from stabletrain.geometry.projection import apart
from stabletrain.methods.latent_guidance import GAIN, Views, blended
from stabletrain.models.extension import Guidance
from stabletrain.utils.devices import constant

HIDDEN = 16
CONTRAST = 4  # brings a difference between two pictures up to the size of the other planes


def _gap(one: Tensor, other: Tensor, known: Tensor) -> Tensor:
    """(…,1,H,W): how far two pictures' colours differ, where they are `known`."""
    total = apart(one, other).sum(dim=-3, keepdim=True)
    return constant(0, total.device).addcmul(total, known, value=CONTRAST / 3)


class PixelGuide(nn.Module):
    """From `Views` to a `Guidance`, which changes nothing until it is trained.

    The pictures and their hints are added to the network's first features. Its estimate then moves towards each
    layer's picture, as far as a gate opens that is read from its last features, from the hints, and from how well the
    picture agrees with that estimate. A later layer has the last word.
    """

    def __init__(self, channels: int, layers: int, hints: int, gated: bool, seed: int) -> None:
        super().__init__()
        planes, self.gated = layers * (4 + hints) + 1, gated
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.judge = nn.Sequential(nn.Conv2d(planes, HIDDEN, 3, padding=1), nn.SiLU())
        self.to_inputs = nn.Conv2d(planes + HIDDEN, channels, 1, bias=False)
        self.from_planes = nn.Conv2d(planes + HIDDEN, layers, 1, bias=False)
        self.from_features = nn.Conv2d(channels, layers, 1)
        self.from_gaps = nn.Conv2d(layers, layers, 3, padding=1, bias=False)
        for layer in (self.to_inputs, self.from_planes, self.from_features, self.from_gaps):
            for weight in layer.parameters():
                nn.init.zeros_(weight)

    def forward(
        self, views: Views, show: Callable[[Tensor], None] | None = None, widest: Tensor | None = None
    ) -> Guidance:
        """`show` is given the gates, (B,layers,1,H,W), whenever they are applied. They are scaled by `widest`."""
        pictures, known = views.pictures, views.known
        scale = (known if widest is None else widest) if self.gated else 0
        change = _gap(pictures[:, 0], pictures[:, -1], known[:, 0])  # all layers know the same pixels
        planes = (torch.cat([pictures, known, views.hints], dim=2) * known).flatten(1, 2)
        planes = torch.cat([planes.movedim(1, -1), change.movedim(1, -1)], dim=-1).movedim(-1, 1)  # channels last
        planes = torch.cat([planes, self.judge(planes)], dim=1)
        prior = self.from_planes(planes)

        def amend(estimate: Tensor, features: Tensor) -> Tensor:
            gaps = _gap(pictures, estimate.detach()[:, None], known)[:, :, 0]
            logits = self.from_features(features.to(prior.dtype)) + self.from_gaps(gaps) + prior
            gates = (GAIN * logits.float()).tanh()[:, :, None] * scale
            if show:
                show(gates)
            return blended(estimate, pictures, gates, range(gates.shape[1]))

        return Guidance(self.to_inputs(planes), amend)
