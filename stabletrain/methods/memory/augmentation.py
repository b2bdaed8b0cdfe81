"""The faults that training adds to what memory is given, so that the network learns how far to trust it."""

from dataclasses import replace

import torch
from torch.nn import functional as F

from stabletrain.config.methods import MemorySettings
from stabletrain.geometry.camera import Camera
from stabletrain.models.extension import Past
from stabletrain.utils.randomness import Noise

JITTER_DEGREES, JITTER_DEPTHS = 1.0, 0.03
NEWEST = 4  # frames


def roughen(past: Past, settings: MemorySettings, camera: Camera, noise: Noise) -> Past:
    """In some rows, drop the memory, change part of it, misalign it, or pass real frames off as generated."""
    return _roughen(past, settings, camera.depth.item(), noise)


def roughen_scene(past: Past, settings: MemorySettings, noise: Noise) -> Past:
    """The same for poses in scene depths. The newest frames stay as they are, as they do in a rollout."""
    rough, count = _roughen(past, settings, 1, noise), past.frames.shape[1]
    assert past.poses is not None
    assert rough.poses is not None
    first = max(0, count - NEWEST)
    frames = torch.cat([rough.frames[:, :first], past.frames[:, first:]], dim=1)
    return replace(rough, frames=frames, poses=torch.cat([rough.poses[:, :first], past.poses[:, first:]], dim=1))


def _roughen(past: Past, settings: MemorySettings, depth: float, noise: Noise) -> Past:
    assert past.poses is not None
    count, width = past.frames.shape[1], past.frames.shape[-1]
    drop, stale, misalign, disguise, left, recent = noise.uniform(6)[:, :, None].unbind(1)
    columns = torch.arange(width, device=noise.device) / width
    changed = (stale < settings.stale) & ((columns - left).abs() < 0.15)  # as if something there had moved
    frames = torch.where(changed[:, None, None, None], past.frames.flip(-1), past.frames)
    scale = torch.tensor([JITTER_DEPTHS * depth] * 2 + [0, JITTER_DEGREES, 0], device=noise.device)
    jitter = noise.normal(1, 5) * scale * (misalign < settings.misaligned)[:, :, None]
    jitter = F.pad(jitter, (0, past.poses.shape[2] - 5))
    poses = torch.cat([past.poses[:, :count] + jitter, past.poses[:, count:]], dim=1)
    # A generated frame is never the true one, so the loss alone would not teach the model to keep to its own.
    disguised = (disguise < settings.disguised) & (torch.arange(count, device=noise.device) >= recent * count)
    present = past.present & (drop >= settings.dropped)
    return replace(past, frames=frames, poses=poses, present=present, generated=past.generated | disguised)
