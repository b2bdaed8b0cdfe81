"""How far a training clip comes back to an earlier view, which is where memory has something to learn."""

import numpy as np
import torch

from stabletrain.geometry.camera import Camera


def revisiting(camera: Camera, context: int, poses: np.ndarray, targets: int) -> float:
    """How much nearer the last `targets` poses are to some frame before their context than to its first frame."""
    every = torch.from_numpy(poses)
    apart, times = camera.apart(every[-targets:, None], every), torch.arange(len(poses))
    oldest = times[-targets:, None] - context
    nearest = torch.where(times <= oldest, apart, torch.inf).amin(dim=1)
    return (apart.gather(1, oldest)[:, 0] - nearest).mean().item()
