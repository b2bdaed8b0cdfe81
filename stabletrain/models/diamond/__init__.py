"""DIAMOND (Alonso et al., 2024): the Atari and CS:GO variants and the CS:GO upsampler."""
