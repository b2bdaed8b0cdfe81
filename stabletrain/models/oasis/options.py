"""Oasis's part of the `model` settings. It imports no torch, so that they are checked at once."""

from typing import Annotated, Literal

from pydantic import Field

from stabletrain.config.fields import Section
from stabletrain.config.model import Options, add_options

TITLE = "Oasis"
Width = Annotated[int, Field(ge=8, le=8192)]
Depth = Annotated[int, Field(ge=1, le=128)]
Small = Annotated[int, Field(ge=1, le=256)]


class AutoencoderShape(Section):
    width: Width = 1024
    """Channels of a token."""
    heads: Small = 16
    """Attention heads."""
    encoder_depth: Depth = 6
    """Blocks of the encoder."""
    decoder_depth: Depth = 12
    """Blocks of the decoder."""
    patch: Small = 20
    """Pixels along the side of a latent cell."""


class OasisShape(Section):
    width: Width = 1024
    """Channels of a token. The defaults are the released model's."""
    depth: Depth = 16
    """Blocks, each with attention in space and in time."""
    patch: Small = 2
    """Latent cells along the side of a token."""
    latent_channels: Small = 16
    """Channels of a latent cell."""
    autoencoder: AutoencoderShape = AutoencoderShape()
    """What `stabletrain autoencoder` builds."""


class NewOasis(Section):
    oasis: OasisShape = OasisShape()


class OasisOwn(Section):
    window: Annotated[int, Field(ge=2, le=1024)] | None = None
    """Frames that the network sees, the new one included. Unset: the checkpoint's, or 32."""
    autoencoder_heads: Small | None = None
    """Attention heads of the autoencoder. Unset: its file's, 16 at the released width, or else `model.heads`."""
    camera: Literal["degrees", "loopnav"] | None = None
    """`loopnav` passes turns on in radians and mirrored, as LoopNav's baseline did. Unset: the checkpoint's."""
    rounding: Literal["exact", "upstream"] | None = None
    """`upstream` truncates pixels, and computes noise levels in float32. Unset: the checkpoint's, or `exact`."""


class OasisSettings(Section):
    oasis: OasisOwn = OasisOwn()


add_options(Options(TITLE, {"oasis": lambda architecture: None}, NewOasis, model=OasisSettings))
