"""What a Diffusion Forcing checkpoint's tensors do not say, under upstream's names."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from stabletrain.config.fields import Count, NonNegative, Positive, Share


class Hyperparameters(BaseModel):
    """The defaults are those that all published recipes share."""

    n_frames: Count
    context_frames: Count
    frame_skip: Count
    cum_snr_decay: Share
    """Per frame of the recording, as it is configured."""
    objective: Literal["pred_v", "pred_x0", "pred_noise"] = "pred_v"
    use_snr: bool = True
    use_fused_snr: bool = True
    """The recurrent variant calls it use_cum_snr."""
    clip_noise: Positive = 6.0
    sampling_timesteps: Count = 100
    ddim_sampling_eta: Share = 0.0
    chunk_size: Count = 1
    uncertainty_scale: NonNegative = 1.0
    scheduling_matrix: Literal["autoregressive", "pyramid", "full_sequence"] = "autoregressive"
    stabilization_level: int = Field(default=15, ge=1)


def published(variant: str, width: int, stack: int) -> dict[str, Any]:
    """The settings of the published recipe, DMLab's or Minecraft's, that is nearest to a network."""
    minecraft = width >= 64
    if variant == "main":
        own = {"n_frames": (10 if minecraft else 16) * stack, "context_frames": 2 * stack, "frame_skip": 2}
        return own | {"cum_snr_decay": 0.96, "resolution": 128 if minecraft else 64}
    own = {"n_frames": 9 * stack, "context_frames": stack, "frame_skip": 1}
    return own | {"cum_snr_decay": 0.96 if minecraft else 0.8, "resolution": 128 if minecraft else 64}
