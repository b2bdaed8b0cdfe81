"""Diffusion Forcing (Chen et al., 2024), in its recurrent and its temporal-attention variant."""
