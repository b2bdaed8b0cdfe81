"""Wan's autoencoder, diffusers' `AutoencoderKLWan`. It is causal in time, and makes one latent frame of four frames."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from stabletrain.models.codecs.codec import Codec
from stabletrain.models.diffusers_folders import locate_weights, read_network, write_network
from stabletrain.models.wan.options import STRIDE
from stabletrain.utils.errors import UserError

SETTING = "model.autoencoder"


def cell_of(config: Mapping[str, Any]) -> int:
    """The side, in pixels, of a latent cell of the autoencoder that has this config."""
    return 2 ** (len(config["dim_mult"]) - 1) * (config.get("patch_size") or 1)


class WanCodec(Codec):
    """A latent is the posterior's mean, standardised by channel, as in diffusers' pipelines."""

    stride = STRIDE

    def __init__(
        self, reference: str | None = None, sha256: str | None = None, cell: int = 8, channels: int = 16
    ) -> None:
        super().__init__(reference, sha256, cell=cell, channels=channels)

    @property
    def cell(self) -> int:
        return self.options["cell"]

    def _open(self, reference: str) -> nn.Module:
        from diffusers import AutoencoderKLWan

        network = read_network(AutoencoderKLWan, locate_weights(reference, SETTING), SETTING)
        found = (network.config.z_dim, 2 ** sum(network.config.temperal_downsample), cell_of(network.config))
        if found != (wanted := (self.options["channels"], STRIDE, self.cell)):
            made, taken = (
                f"{count} channels of every {frames}×{cell}×{cell} pixels" for count, frames, cell in (found, wanted)
            )
            raise UserError(
                f"{SETTING}: {reference} makes {made}, but this model takes {taken}. Name the vae folder of the "
                "pipeline that the model came from."
            )
        # As buffers, they are part of the hash that the model records.
        for name, key in (("mean", "latents_mean"), ("deviation", "latents_std")):
            network.register_buffer(name, torch.tensor(network.config[key], dtype=torch.float32)[:, None, None])
        return network

    def save(self, folder: Path) -> None:
        write_network(self.open(), folder, without=("mean", "deviation"))

    def _encode(self, network: Any, frames: Tensor) -> Tensor:
        latents = network.encode(frames.transpose(1, 2)).latent_dist.mode().transpose(1, 2)
        return (latents - network.mean) / network.deviation

    def _decode(self, network: Any, latents: Tensor) -> Tensor:
        return network.decode((latents * network.deviation + network.mean).transpose(1, 2)).sample.transpose(1, 2)
