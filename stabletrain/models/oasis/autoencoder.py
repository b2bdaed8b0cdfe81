"""Oasis's autoencoder, a vision transformer that takes each frame alone: the network, its file, and its codec."""

from pathlib import Path
from typing import Any

import torch
from accelerate import init_empty_weights
from einops import rearrange
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional as F

from stabletrain.models.codecs.codec import Codec
from stabletrain.models.foreign_files import inner_network
from stabletrain.models.oasis.attention import (
    attend,
    grid_angles,
    initialise,
    mlp,
    rotation,
    spatial_frequencies,
    split_heads,
)
from stabletrain.models.weights import assign_weights, depth_of
from stabletrain.utils.errors import UserError
from stabletrain.utils.hub import locate
from stabletrain.utils.torch_files import read_torch_file

SCALE = 0.07843137255  # from the encoder's mean to a latent, whatever the patch
EPSILON = 1e-6  # of every LayerNorm
RELEASED_WIDTH, RELEASED_HEADS = 1024, 16  # of both networks
FILE = "autoencoder.safetensors"
TELLTALES = ("patch_embed.proj.weight", "post_quant_conv.weight")


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width, EPSILON), nn.LayerNorm(width, EPSILON)
        self.attn = nn.ModuleDict({"qkv": nn.Linear(width, 3 * width), "proj": nn.Linear(width, width)})
        self.mlp = mlp(width, "none")

    def forward(self, x: Tensor, heads: int, turn: Tensor) -> Tensor:
        x = x + self.attn["proj"](attend(*split_heads(self.attn["qkv"](self.norm1(x)), heads, turn)))
        return x + self.mlp(self.norm2(x))


class Autoencoder(nn.Module):
    """Between frames (N,3,H,W) in [-1, 1] and scaled latents (N,C,H/patch,W/patch)."""

    def __init__(
        self, width: int, heads: int, encoder_depth: int, decoder_depth: int, patch: int, channels: int
    ) -> None:
        super().__init__()
        self.heads, self.patch, self.channels = heads, patch, channels
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(3, width, patch, patch)})
        self.encoder = nn.ModuleList(Block(width) for _ in range(encoder_depth))
        self.decoder = nn.ModuleList(Block(width) for _ in range(decoder_depth))
        self.enc_norm, self.dec_norm = nn.LayerNorm(width, EPSILON), nn.LayerNorm(width, EPSILON)
        self.quant_conv, self.post_quant_conv = nn.Linear(width, 2 * channels), nn.Linear(channels, width)
        self.predictor = nn.Linear(width, 3 * patch**2)
        initialise(self)

    def _through(self, blocks: nn.ModuleList, grid: Tensor) -> Tensor:
        """From and to tokens (N,h,w,E)."""
        rows, columns, d = *grid.shape[1:3], grid.shape[3] // self.heads
        frequencies = spatial_frequencies(d // 8, rows * columns / 2).to(grid.device)
        x, turn = grid.flatten(1, 2), rotation(grid_angles(frequencies, rows, columns), d)
        for block in blocks:
            x = block(x, self.heads, turn)
        return x.view(grid.shape)

    def encode(self, frames: Tensor) -> Tensor:
        """The posterior's mean. Its log-variance, the other half of `quant_conv`'s outputs, is never used."""
        tokens = self._through(self.encoder, self.patch_embed["proj"](frames).movedim(1, -1))
        return SCALE * self.quant_conv(self.enc_norm(tokens))[..., : self.channels].movedim(-1, 1)

    def decode(self, latents: Tensor) -> Tensor:
        tokens = self._through(self.decoder, self.post_quant_conv(latents.movedim(1, -1) / SCALE))
        return F.pixel_shuffle(rearrange(self.predictor(self.dec_norm(tokens)), "n h w c -> n c h w"), self.patch)

    def forward(self, frames: Tensor) -> Tensor:
        return self.decode(self.encode(frames))

    @torch.no_grad()
    def standardise(self, frames: Tensor) -> None:
        """Give the latents of `frames` mean 0 and deviation 1, as diffusion expects. No reconstruction changes."""
        means = self.encode(frames) / SCALE
        centre = means.mean(dim=(0, 2, 3))
        factor = 1 / (SCALE * (means - centre[:, None, None]).std())
        self.quant_conv.weight[: self.channels] *= factor
        self.quant_conv.bias[: self.channels].sub_(centre).mul_(factor)
        self.post_quant_conv.bias.add_(self.post_quant_conv.weight @ centre)
        self.post_quant_conv.weight /= factor

    def save(self, path: Path) -> None:
        """In upstream's layout. The header also says how many heads there are, which upstream's does not."""
        save_file({name: own.contiguous() for name, own in self.state_dict().items()}, path, {"heads": str(self.heads)})


def check_heads(setting: str, heads: int, width: int, narrowest: int) -> None:
    """A head's channels rotate in pairs, and the `narrowest` head has room for one frequency along each axis."""
    possible = [count for count in range(1, width // narrowest + 1) if width % (2 * count) == 0]
    if heads not in possible:
        raise UserError(
            f"{setting}: {heads} heads do not fit a width of {width}. Give the number that it was trained with; "
            f"possible are {', '.join(map(str, possible))}."
        )


def shape_of(tensors: dict[str, Tensor]) -> dict[str, int]:
    """The arguments of `Autoencoder`, but for `heads`."""
    width, _, patch, _ = tensors["patch_embed.proj.weight"].shape
    depths = {f"{half}_depth": depth_of(tensors, half) for half in ("encoder", "decoder")}
    return {"width": width, "patch": patch, "channels": tensors["post_quant_conv.weight"].shape[1], **depths}


def _is_autoencoder(tensors: dict[str, Tensor]) -> bool:
    return [tensors[name].ndim for name in TELLTALES if name in tensors] == [4, 2]


def _recorded_heads(path: Path) -> int | None:
    try:
        with safe_open(path, "pt") as file:
            return int((file.metadata() or {})["heads"])
    except (SafetensorError, KeyError, ValueError):  # a .pt file, or one of upstream's
        return None


class OasisCodec(Codec):
    """Its options are `channels`, which the transformer takes; `heads`; and `likely_heads`, for want of those."""

    def _heads(self, path: Path, width: int) -> int:
        given, recorded, setting = self.options.get("heads"), _recorded_heads(path), "model.oasis.autoencoder_heads"
        if given and recorded and given != recorded:
            raise UserError(f"{setting} is {given}, but {path} was trained with {recorded}. Set it to that.")
        likely = RELEASED_HEADS if width == RELEASED_WIDTH else self.options.get("likely_heads")
        if not (heads := given or recorded or likely):
            raise UserError(
                f"{path} is not of the released width, and its tensors do not tell its number of attention heads. A "
                f"wrong one would give wrong pictures and no error. Set {setting}."
            )
        check_heads(setting, heads, width, narrowest=8)
        return heads

    def _open(self, reference: str) -> nn.Module:
        path = locate(reference, "model.autoencoder", lambda inner: [str(inner)])
        path = path / FILE if path.is_dir() else path
        content = read_torch_file(path, "an autoencoder (model.autoencoder)") if path.is_file() else {}
        if not (found := inner_network(content, _is_autoencoder, path)):
            raise UserError(
                f"model.autoencoder: {reference} holds no autoencoder of Oasis's kind. Name vit-l-20.safetensors, or "
                "the out of a finished `stabletrain autoencoder`."
            )
        shape = shape_of(tensors := found[1])
        if shape["channels"] != self.options["channels"]:
            raise UserError(
                f"model.autoencoder: {path} has latents of {shape['channels']} channels, and the model takes "
                f"{self.options['channels']}. Name the autoencoder that it was trained with."
            )
        heads = self._heads(path, shape["width"])
        with init_empty_weights():
            network = Autoencoder(heads=heads, **shape)
        assign_weights(network, tensors, path)
        self.options = {"channels": shape["channels"], "heads": heads}
        return network

    def save(self, folder: Path) -> None:
        network: Any = self.open()
        network.save(folder / FILE)

    def _encode(self, network: Any, frames: Tensor) -> Tensor:
        return network.encode(frames)

    def _decode(self, network: Any, latents: Tensor) -> Tensor:
        return network.decode(latents)

    @property
    def cell(self) -> int:
        network: Any = self.open()
        return network.patch
