"""NWM's autoencoder: Stable Diffusion's, which is diffusers' `AutoencoderKL`."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from stabletrain.models.codecs.codec import Codec
from stabletrain.models.diffusers_folders import locate_weights, read_network, write_network
from stabletrain.utils.errors import UserError
from stabletrain.utils.hub import SCHEME
from stabletrain.utils.randomness import Noise

REPOSITORY = f"{SCHEME}stabilityai/sd-vae-ft-ema"
CELL, CHANNELS = 8, 4
SCALE = 0.18215  # gives latents a deviation of about 1


class StableDiffusionCodec(Codec):
    """A code is the posterior's mean and then its deviation, both scaled. NWM samples from it, also at inference."""

    def __init__(
        self, reference: str = REPOSITORY, sha256: str | None = None, cell: int = CELL, channels: int = CHANNELS
    ) -> None:
        super().__init__(reference, sha256, cell=cell, channels=channels)

    @property
    def cell(self) -> int:
        return self.options["cell"]

    def _open(self, reference: str) -> nn.Module:
        from diffusers import AutoencoderKL

        network = read_network(AutoencoderKL, locate_weights(reference, "model.autoencoder"), "model.autoencoder")
        found = {"cell": 2 ** (len(network.config.block_out_channels) - 1), "channels": network.config.latent_channels}
        if found != self.options:
            raise UserError(
                f"model.autoencoder: {reference} makes {found['channels']} channels of every {found['cell']} pixels "
                f"a side, but this model takes {self.options['channels']} of every {self.cell}. Name {REPOSITORY}, "
                "or a folder with a copy of it."
            )
        return network

    def save(self, folder: Path) -> None:
        write_network(self.open(), folder)

    def _encode(self, network: Any, frames: Tensor) -> Tensor:
        posterior = network.encode(frames).latent_dist
        return SCALE * torch.cat([posterior.mean, posterior.std], dim=1)

    def draw(self, codes: Tensor, noise: Noise) -> Tensor:
        mean, deviation = codes.chunk(2, dim=2)
        return mean + deviation * noise.normal(*mean.shape[1:])

    def _decode(self, network: Any, latents: Tensor) -> Tensor:
        return network.decode(latents / SCALE).sample
