"""A textured room with a partition, drawn by casting rays. It shares no code with stabletrain's geometry."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation

FOCAL, SIZE = 0.9, (24, 40)
LOWER, UPPER = np.array([-1.6, -1.3, -0.6]), np.array([1.5, 1.4, 0.7])
PARTITION = 0.6  # it stands across x, where y is above 0
_WAVES = np.random.default_rng(0).normal(size=(3, 8, 4)) * [4, 4, 4, 3]


def matrix(pose):
    """From camera to world. At no angles the camera looks along x, with y to its left and z up."""
    level = np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])
    turn = Rotation.from_euler("ZYX", np.pad(pose, (0, 6 - len(pose)))[3:], degrees=True).as_matrix() @ level
    return np.block([[turn, np.array(pose[:3])[:, None]], [np.zeros((1, 3)), np.ones((1, 1))]])


def view(pose, factor=1, partition=False):
    """The picture (3,H,W) in [-1, 1], and its inverse depth (1,H,W)."""
    height, width = (side * factor for side in SIZE)
    y, x = np.meshgrid(*((np.arange(n) + 0.5 - n / 2) / (width / 2) for n in (height, width)), indexing="ij")
    rays, origin = np.stack([x / FOCAL, y / FOCAL, np.ones_like(x)], axis=-1) @ matrix(pose)[:3, :3].T, pose[:3]
    rays[rays == 0] = 1e-12
    depth = ((np.where(rays > 0, UPPER, LOWER) - origin) / rays).min(axis=-1)
    if partition:
        to_it = (PARTITION - origin[0]) / rays[..., 0]
        depth = np.where((to_it > 0) & (origin[1] + to_it * rays[..., 1] > 0), np.minimum(to_it, depth), depth)
    points = origin + depth[..., None] * rays
    colours = np.sin(points @ _WAVES[:, None, :, :3].swapaxes(2, 3) + _WAVES[:, None, None, :, 3]).sum(axis=-1) / 6
    return torch.tensor(colours, dtype=torch.float32).clamp(-1, 1), torch.tensor(1 / depth[None], dtype=torch.float32)
