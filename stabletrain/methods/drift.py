"""Against drift: long rollouts are judged by a critic, on the features of a frozen ResNet-18.

A long rollout has left the recording, so regressing it to the recorded frames teaches the mean picture, and the
model fades. The critic only asks whether a frame could be real. This is Self Forcing's adversarial form (Huang et
al., 2025), with a projected discriminator (Sauer et al., 2021). No score of ours uses ResNet-18.

The critic sees one frame at a time, so it would be content with a single good frame that ignores every action. A second
loss therefore asks each frame to move from the one before as the recording does at that step.
"""

import math
from itertools import pairwise
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from stabletrain.config.methods import DriftSettings
from stabletrain.config.schedules import value_at
from stabletrain.data.windows import Clips
from stabletrain.fitting.overlay import overlay_of
from stabletrain.methods.base import Critic, LongStreams, Method, register_method
from stabletrain.methods.following import following_loss
from stabletrain.methods.judges import Heads, Shapes, sketch
from stabletrain.methods.variety import variety_loss
from stabletrain.metrics.dino import DEVIATION, MEAN
from stabletrain.utils.devices import constant
from stabletrain.utils.errors import UserError, summary
from stabletrain.utils.randomness import Noise

SMALLEST_SIDE = 60  # smaller frames are enlarged, so that the third stage still has a few rows
JUDGING = 0.02  # the critic's own loss is scaled down, so that it does not use up the clipped gradient's norm
ANCHORED = 0.5  # the share of the verdict's weight for frames that the recording holds too
JITTER = 0.06  # of a frame's side


def _weights(name: str) -> dict[str, Tensor]:
    from huggingface_hub import hf_hub_download

    local = Path(name).expanduser()
    return load_file(local if local.suffix.lower() == ".safetensors" else hf_hub_download(name, "model.safetensors"))


def _resnet_stages(name: str) -> nn.ModuleList:
    from torch.nn.utils.fusion import fuse_conv_bn_eval
    from torchvision.models import resnet18

    with torch.device("meta"):
        net = resnet18().eval()
    try:
        net.load_state_dict(_weights(name), assign=True)
    except Exception as error:  # the hub client, its HTTP library and the file reader all raise their own
        raise UserError(
            f"methods.drift.features: {name} cannot be downloaded, or read as a ResNet-18: {summary(error)}. Give a "
            "local copy of timm/resnet18.a1_in1k's model.safetensors."
        ) from error
    # Each batch norm is folded into the convolution before it, so that training mode cannot disturb its statistics.
    for module in list(net.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(module.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(module, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(module, norm_name, nn.Identity())
    first = nn.Sequential(net.conv1, net.relu, net.maxpool, net.layer1)
    return nn.ModuleList([first, net.layer2, net.layer3]).requires_grad_(False)


def _jittered(frames: Tensor, draws: Tensor) -> Tensor:
    """Enlarged, and shifted and zoomed a little by `draws` (B,3) in [0, 1).

    On a fixed grid, the ResNet's strides would print a checkerboard into the gradient, and so into the frames.
    """
    zoom, shift = 1 - 2 * JITTER * draws[:, :1], 2 * JITTER * (2 * draws[:, 1:] - 1)
    affine = torch.cat([torch.diag_embed(zoom.expand(-1, 2)), shift[:, :, None]], dim=2)
    factor = math.ceil(SMALLEST_SIDE / min(frames.shape[2:]))
    grid = F.affine_grid(affine, [len(frames), 3, *(factor * side for side in frames.shape[2:])], align_corners=False)
    return F.grid_sample(frames, grid, padding_mode="reflection", align_corners=False)


def _contest(judge: nn.Module, drawn: list[Tensor], true: list[Tensor], weight: float) -> Tensor:
    """Both sides learn from one backward pass, since each term reaches only its own side's weights."""
    judging = judge(true, True) + judge([part.detach() for part in drawn], False)
    frozen = {name: tensor.detach() for name, tensor in judge.named_parameters()}
    return weight * functional_call(judge, frozen, (drawn, True)) + JUDGING * judging


def _distance(drawn: Tensor, true: Tensor) -> Tensor:
    """Between the directions of two stages' features, as a mean over their patches, (B,)."""
    gap = F.normalize(drawn, dim=1, eps=1e-3) - F.normalize(true, dim=1, eps=1e-3)
    return gap.square().sum(dim=1).mean(dim=(1, 2))


class FeatureCritic(Critic):
    def __init__(self, settings: DriftSettings, seed: int, overlay: Tensor | None = None) -> None:
        super().__init__()
        self.overlay: Tensor | None
        self.register_buffer("overlay", overlay, persistent=False)
        self.settings, self.stages = settings, _resnet_stages(settings.features)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.heads = Heads()
            self.shapes = Shapes() if settings.shapes else None

    def _features(self, frames: Tensor, draws: Tensor) -> list[Tensor]:
        mean, deviation = (constant(values, frames.device)[:, None, None] for values in (MEAN, DEVIATION))
        x = ((_jittered(frames, draws) + 1) / 2 - mean) / deviation
        features = [x.contiguous(memory_format=torch.channels_last)]
        for stage in self.stages:
            features.append(stage(features[-1]))
        return features

    def _judged(self, estimates: Tensor, real: Tensor, noise: Noise, weight: float, likeness: float = 0) -> Tensor:
        rows, count = estimates.shape[:2]
        draws, pair = noise.uniform(count, 3).flatten(0, 1), (estimates.flatten(0, 1), real.flatten(0, 1))
        drawn, true = (self._features(frames, draws) for frames in pair)
        loss = _contest(self.heads, drawn, true, weight)
        if self.shapes:
            loss = loss + _contest(self.shapes, [sketch(pair[0])], [sketch(pair[1])], weight * self.settings.shapes)
        if likeness:
            loss = loss + likeness * sum(map(_distance, drawn[1:], true[1:]))
        return loss.view(rows, count).mean(dim=1)

    def forward(self, estimates: Tensor, real: Tensor, noise: Noise, step: int) -> Tensor:
        return self._judged(estimates, real, noise, value_at(self.settings.weight, step))

    def anchored(self, estimates: Tensor, targets: Tensor, noise: Noise, step: int) -> Tensor | float:
        if not (likeness := value_at(self.settings.likeness, step)):
            return 0.0
        return self._judged(estimates, targets, noise, ANCHORED * value_at(self.settings.weight, step), likeness)

    def penalty(self, estimates: Tensor, previous: Tensor, real: Tensor, real_previous: Tensor, step: int) -> Tensor:
        drawn, seen, true, true_before = (x.flatten(0, 1).float() for x in (estimates, previous, real, real_previous))
        with torch.autocast(estimates.device.type, enabled=False):  # alignment solves linear systems
            loss = following_loss(drawn, seen, true, true_before, self.overlay)
        loss = value_at(self.settings.following, step) * loss
        if variety := value_at(self.settings.variety, step):
            loss = loss + variety * variety_loss(drawn, true, self.overlay)
        return loss.view(estimates.shape[:2]).mean(dim=1)


@register_method("drift", DriftSettings)
class Drift(Method):
    def long_streams(self) -> LongStreams:
        return LongStreams(self.settings.share, self.settings.length, self.settings.anchored)

    def critic(self, seed: int, clips: Clips) -> Critic:
        return FeatureCritic(self.settings, seed, overlay_of(clips.store, clips.episodes.tolist()))
