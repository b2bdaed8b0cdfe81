"""The reference row that a latent backbone's scores come with."""

import numpy as np
import pytest
import torch
from support import random_frames, store_of
from tiny_oasis import tiny

import stabletrain
from stabletrain.data.store import Episode


def test_it_is_the_error_of_reconstruction_and_needs_the_true_frames(tmp_path):
    model, frames = tiny(tmp_path), random_frames(2, 3, 8, 8)
    actions = np.stack([model.action_space.vector(["forward"])] * 11)
    store_of(
        tmp_path / "data", [Episode(str(n), np.tile(frames, (6, 1, 1, 1)), actions, held_out=True) for n in range(4)]
    )
    settings = {"episodes": 2, "length": 2, "context": 4, "distances": ["mse"]}
    replay = stabletrain.evaluate(model, tmp_path / "data", replay={"drift": 0}, **settings)
    true = torch.from_numpy(frames) / 127.5 - 1
    shown = model.codec.open()(true).clamp(-1, 1)
    row = replay.references[name := f"Autoencoder {model.codec.sha256[:6]} alone"]
    assert row.scores["replay_mse"]["mean"] == pytest.approx((shown - true).square().mean().item(), rel=0.01)
    assert name not in stabletrain.evaluate(model, tmp_path / "data", **settings).references
