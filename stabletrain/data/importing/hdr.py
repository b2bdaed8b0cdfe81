"""From HDR video (ITU-R BT.2100) to sRGB. HDR's reference white becomes nearly white, and highlights roll off."""

from typing import Any

import numpy as np

CURVES = {16: "PQ", 18: "HLG"}  # by their codes in ITU-T H.273
WHITE = 203  # cd/m²
KNEE = 0.8  # of that; darker colours keep their light
_BT2020 = 9
_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32)


def _pq_light(signal: np.ndarray) -> np.ndarray:
    root = signal ** (32 / 2523)
    return 10_000 * (np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)) ** (8192 / 1305)


def _hlg_light(signal: np.ndarray) -> np.ndarray:
    """On a display of 1,000 cd/m²."""
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return 1000 * scene * (scene @ np.array([[0.2627], [0.6780], [0.0593]], np.float32)) ** 0.2


def tone_mapped(frame: Any) -> np.ndarray:
    """(H,W,3) uint8, from one of PyAV's frames."""
    signal = frame.to_ndarray(format="rgb48le").astype(np.float32) / 65535
    light = (_pq_light if CURVES[frame.color_trc] == "PQ" else _hlg_light)(signal) / WHITE
    if frame.color_primaries == _BT2020:
        light = np.maximum(light @ _TO_BT709.T, 0)
    peak = np.maximum(light.max(axis=2, keepdims=True), KNEE)
    light *= (KNEE + (1 - KNEE) * np.tanh((peak - KNEE) / (1 - KNEE))) / peak
    encoded = np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return (255 * encoded).round().astype(np.uint8)
