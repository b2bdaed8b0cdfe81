"""A codec: the frozen autoencoder between a backbone's latents and everything else, which sees pixels."""

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from stabletrain.utils.errors import UserError
from stabletrain.utils.hub import is_reachable
from stabletrain.utils.pixels import size_text
from stabletrain.utils.randomness import Noise
from stabletrain.utils.torch_files import tensors_sha256

PIXELS_AT_ONCE = 1 << 20  # bounds the activations of one call: 4 frames of 360×640, or 20 of 224×224


def require_multiple(size: Sequence[int], multiple: int) -> None:
    if any(side % multiple for side in size):
        nearest = [max(1, round(side / multiple)) * multiple for side in size]
        raise UserError(
            f"model.frame_size: this model and its autoencoder take frames whose sides are multiples of {multiple}, "
            f"and not {size_text(size)}. Set model.frame_size={nearest}, with data of that size."
        )


class _NoNoise(Noise):
    def normal(self, *shape: int) -> Tensor:
        return torch.zeros(len(self.keys), *shape, device=self.device)


class Codec(ABC):
    """An autoencoder that a model refers to and does not hold.

    It is no `nn.Module`, so checkpoints, the weight average, the optimizer and sharding never see it. Its network is
    opened on first use, follows its inputs to their device, and runs in its own precision whatever the autocast.

    `encode` gives *codes*, which depend on the frames alone and so can be cached. `draw` makes *latents* of them,
    which is what the backbone and `decode` take. For most codecs the two are the same.
    """

    stride: ClassVar[int] = 1
    """Frames to a latent frame. Above 1 it is causal in time: 1 + stride·k frames give 1 + k latent frames."""

    def __init__(self, reference: str | None = None, sha256: str | None = None, **options: Any) -> None:
        """`reference` is a path or a hub reference. Weights that do not have the hash `sha256` are refused.

        `options` are whatever else decides the codes. They must be plain values, since they are saved with the model.
        """
        if reference and (local := Path(reference).expanduser()).exists():
            reference = os.path.normpath(local.absolute())
        self.reference, self.sha256, self.options = reference, sha256, options
        self.kept: Path | None = None  # a folder that `save` wrote with the model, which comes before `reference`
        self._network: nn.Module | None = None

    @abstractmethod
    def _open(self, reference: str) -> nn.Module:
        """Read the network, or raise a `UserError` that names model.autoencoder."""

    @abstractmethod
    def _encode(self, network: Any, frames: Tensor) -> Tensor:
        """From frames (N,3,H,W) to codes (N,·,h,w). A causal codec gets clips (N,T,3,H,W), and gives (N,t,·,h,w)."""

    @abstractmethod
    def _decode(self, network: Any, latents: Tensor) -> Tensor:
        """From latents to frames, shaped as in `_encode`. It must let gradients through, and need not clamp."""

    @property
    @abstractmethod
    def cell(self) -> int:
        """The side of the square of pixels that one latent cell stands for."""

    def draw(self, codes: Tensor, noise: Noise) -> Tensor:
        """The latents (B,t,C,h,w) for `codes`. Override it to sample a posterior whose moments the codes hold."""
        return codes

    def mean(self, codes: Tensor) -> Tensor:
        """What `draw` gives without noise."""
        return self.draw(codes, _NoNoise([()] * len(codes), codes.device))

    def __deepcopy__(self, memo: dict[int, Any]) -> "Codec":
        return self

    def _use(self, reference: str) -> nn.Module:
        # The first use may come in the middle of a step, which must not notice.
        with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
            network = self._open(reference).eval().requires_grad_(False)
        found = tensors_sha256(network.state_dict())
        if self.sha256 not in (None, found):
            raise UserError(
                f"model.autoencoder: {reference} (sha256 {found[:16]}) is not the autoencoder that this model "
                f"was trained with (sha256 {str(self.sha256)[:16]}). Name that one."
            )
        self._network, self._source, self.sha256 = network, Path(reference), found
        return network

    def open(self) -> nn.Module:
        """The network, which is read on the first call. From then on `sha256` is known."""
        if self._network is not None:
            return self._network
        if self.kept:
            alone = list(self.kept.glob("*"))
            copy = str(alone[0] if len(alone) == 1 else self.kept)
            if not (self.reference and is_reachable(self.reference)):
                return self._use(copy)
            with suppress(UserError):  # a damaged copy gives way to the original, which has the same hash
                return self._use(copy)
        if self.reference is None:
            raise UserError(
                "This model draws latents, and needs its autoencoder to see or show pixels. Say where that lies, "
                "with model.autoencoder=PATH; in Python, load(..., autoencoder=PATH)."
            )
        return self._use(self.reference)

    def save(self, folder: Path) -> None:
        """Fill an empty `folder`. `_open` will be given the one thing in it, or the folder if there are several."""
        self.open()
        copy: Callable[[Path, Path], Any] = shutil.copytree if self._source.is_dir() else shutil.copyfile
        copy(self._source, folder / self._source.name)

    def stored(self) -> dict[str, Any]:
        """The arguments that build it again."""
        return {"reference": self.reference, "sha256": self.sha256, **self.options}

    def identity(self) -> dict[str, Any]:
        """All that decides its codes, wherever its file lies."""
        if self.sha256 is None:
            self.open()
        return {"kind": type(self).__name__, "sha256": self.sha256, **self.options}

    def check_size(self, size: Sequence[int], patch: int = 1) -> None:
        """Refuse frames that do not divide into tokens of `patch`×`patch` latent cells."""
        require_multiple(size, self.cell * patch)

    def _run(self, function: Callable[[Any, Tensor], Tensor], clips: Tensor, pixels: int) -> Tensor:
        """`function` on `clips` (B,T,…), a few at a time. Each of the T stands for about so many `pixels`."""
        network = self.open()
        weight = next(network.parameters())
        if weight.device != clips.device:
            with torch.inference_mode(False):
                network.to(clips.device)
        items, each = (clips.flatten(0, 1), pixels) if self.stride == 1 else (clips, pixels * clips.shape[1])
        with torch.autocast(clips.device.type, enabled=False):
            parts = [function(network, part.to(weight.dtype)) for part in items.split(max(1, PIXELS_AT_ONCE // each))]
        result = torch.cat(parts).float()
        return result.unflatten(0, clips.shape[:2]) if self.stride == 1 else result

    @torch.no_grad()
    def encode(self, frames: Tensor) -> Tensor:
        """The codes (B,t,·,h,w) of clips (B,T,3,H,W) in [-1, 1], in float32 and without gradients."""
        self.check_size(frames.shape[-2:])
        return self._run(self._encode, frames, frames.shape[-2:].numel())

    def decode(self, latents: Tensor, after: Tensor | None = None) -> Tensor:
        """The frames (B,T,3,H,W) of `latents` (B,t,C,h,w), unclamped. Gradients reach `latents` if they ask for any.

        `after` are the latent frames before them, from the start of the clip, which a causal codec has to read too.
        """
        pixels = latents.shape[-2:].numel() * self.cell**2 * self.stride
        if self.stride == 1 or after is None:
            return self._run(self._decode, latents, pixels)
        return self._run(self._decode, torch.cat([after, latents], dim=1), pixels)[:, -self.stride * latents.shape[1] :]

    def reconstruct(self, frames: Tensor) -> Tensor:
        """Clips (B,T,3,H,W) of any length, encoded and decoded again: the best that a model could show of them."""
        count = frames.shape[1]
        whole = frames[:, torch.arange(count + (1 - count) % self.stride).clamp(max=count - 1)]
        return self.decode(self.mean(self.encode(whole)))[:, :count]
