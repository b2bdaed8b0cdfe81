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
from stabletrain.geometry.overlay import overlay_of
from stabletrain.methods.base import Critic, LongStreams, Method, register_method
from stabletrain.methods.following import following_loss
from stabletrain.metrics.dino import DEVIATION, MEAN
from stabletrain.utils.errors import UserError, summary
from stabletrain.utils.randomness import Noise

STAGES = (64, 128, 256)  # the channels of the ResNet's first three stages
WIDTH = 64  # of the critic's heads
LAYOUT = (12, 4, 7)  # the channels, rows and columns in which the critic sees a whole frame
SMALLEST_SIDE = 60  # smaller frames are enlarged, so that the third stage still has a few rows
JUDGING = 0.02  # the critic's own loss is scaled down, so that it does not use up the clipped gradient's norm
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


def _with_places(stage: Tensor) -> Tensor:
    """Two more channels, with each patch's row and column: a floor belongs at the bottom."""
    rows, columns = (torch.linspace(-1, 1, side).to(stage) for side in stage.shape[2:])
    places = torch.stack(torch.meshgrid(rows, columns, indexing="ij"))
    return torch.cat([stage, places.expand(len(stage), -1, -1, -1)], dim=1)


class Heads(nn.Module):
    """A verdict on each patch of each stage, one on the frame's layout, and one on its means. Positive is real."""

    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.ModuleList(
            nn.Sequential(nn.Conv2d(channels + 2, WIDTH, 3, padding=1), nn.LeakyReLU(0.2), nn.Conv2d(WIDTH, 1, 1))
            for channels in STAGES
        )
        self.squeeze = nn.Conv2d(STAGES[-1] + 3, LAYOUT[0], 1)
        self.layout, self.means = (
            nn.Sequential(nn.Linear(inputs, WIDTH), nn.LeakyReLU(0.2), nn.Linear(WIDTH, 1))
            for inputs in (math.prod(LAYOUT), sum(STAGES))
        )

    def forward(self, features: list[Tensor], real: bool) -> Tensor:
        """The logistic loss (B,) of calling these frames `real`, or not. `features` are the pixels, then the stages."""
        pixels, *stages = features
        coarse = torch.cat([F.interpolate(x, LAYOUT[1:], mode="area") for x in (pixels, stages[-1])], dim=1)
        verdicts = [head(_with_places(stage)) for head, stage in zip(self.patches, stages, strict=True)]
        verdicts.append(self.layout(self.squeeze(coarse).flatten(1)))
        verdicts.append(self.means(torch.cat([stage.mean(dim=(2, 3)) for stage in stages], dim=1)))
        return torch.stack([F.softplus(-v if real else v).flatten(1).mean(dim=1) for v in verdicts]).sum(dim=0)


class FeatureCritic(Critic):
    def __init__(self, settings: DriftSettings, seed: int, overlay: Tensor | None = None) -> None:
        super().__init__()
        self.overlay: Tensor | None
        self.register_buffer("overlay", overlay, persistent=False)
        self.settings, self.stages = settings, _resnet_stages(settings.features)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.heads = Heads()

    def _features(self, frames: Tensor, draws: Tensor) -> list[Tensor]:
        mean, deviation = (frames.new_tensor(values)[:, None, None] for values in (MEAN, DEVIATION))
        x = ((_jittered(frames, draws) + 1) / 2 - mean) / deviation
        features = [x.contiguous(memory_format=torch.channels_last)]
        for stage in self.stages:
            features.append(stage(features[-1]))
        return features

    def forward(self, estimates: Tensor, real: Tensor, noise: Noise, step: int) -> Tensor:
        """Both sides learn from one backward pass, since each term reaches only its own side's weights."""
        rows, count = estimates.shape[:2]
        draws = noise.uniform(count, 3).flatten(0, 1)
        drawn, true = (self._features(frames.flatten(0, 1), draws) for frames in (estimates, real))
        judging = self.heads(true, True) + self.heads([stage.detach() for stage in drawn], False)
        frozen = {name: weight.detach() for name, weight in self.heads.named_parameters()}
        fooling = functional_call(self.heads, frozen, (drawn, True))
        weight = value_at(self.settings.weight, step)
        return (weight * fooling + JUDGING * judging).view(rows, count).mean(dim=1)

    def penalty(self, estimates: Tensor, previous: Tensor, real: Tensor, real_previous: Tensor, step: int) -> Tensor:
        drawn, seen, true, true_before = (x.flatten(0, 1).float() for x in (estimates, previous, real, real_previous))
        with torch.autocast(estimates.device.type, enabled=False):  # alignment solves linear systems
            loss = following_loss(drawn, seen, true, true_before, self.overlay)
        return value_at(self.settings.following, step) * loss.view(estimates.shape[:2]).mean(dim=1)


@register_method("drift", DriftSettings)
class Drift(Method):
    def long_streams(self) -> LongStreams:
        return LongStreams(self.settings.share, self.settings.length, self.settings.anchored)

    def critic(self, seed: int, clips: Clips) -> Critic:
        return FeatureCritic(self.settings, seed, overlay_of(clips.store, clips.episodes.tolist()))
