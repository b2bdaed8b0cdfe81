"""One model on a walk: what it draws, how like the marked view that is, and what its memory recalled."""

from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

from stabletrain.models.base import WorldModel
from stabletrain.models.enlarging import Enlarger
from stabletrain.models.extension import Recollection
from stabletrain.play.starts import Opening
from stabletrain.report.pictures import data_url
from stabletrain.utils.pixels import to_uint8

BRIGHTEST_DIFFERENCE = 48  # of 255; the picture of the difference has one scale for all models and steps
LEAST_CHANGE = 2.0  # of 255; a model whose view changed less than this has had nothing to remember
VERDICTS = {"close": 0.25, "partly": 0.6}  # the most that each leaves of the largest difference on the way
FADED = 0.5  # of the marked view's contrast, or of the plainest real frame's
CURVE_POINTS = 120


def frame_url(frame: np.ndarray) -> str:
    """A PNG of a frame (3,H,W), or of one with a fourth channel for its opacity."""
    return data_url(Image.fromarray(frame.transpose(1, 2, 0)))


def _contrast(frame: np.ndarray) -> float:
    """How far a typical pixel is from the typical colour. Medians leave out a HUD, which stays sharp in any smear."""
    return float(np.median(np.abs(frame - np.median(frame, axis=(1, 2), keepdims=True)).mean(axis=0)))


def _map_url(shares: np.ndarray, middle: str, brightest: str) -> str:
    """A PNG of `shares` (H,W), from black at 0 to the `brightest` colour at 1."""
    grey = Image.fromarray((shares.clip(0, 1) * 255).round().astype(np.uint8))
    return data_url(ImageOps.colorize(grey, "black", brightest, middle))


def _recalled(recollection: Recollection) -> dict[str, Any]:
    known, trust = recollection.known[0].cpu().numpy(), recollection.trust[0].float().cpu().numpy()
    colours = to_uint8(recollection.picture[0].float()).cpu().numpy()
    return {
        "picture": frame_url(np.concatenate([colours, known[None].astype(np.uint8) * 255])),
        "known": float(known.mean()),
        "trust_map": _map_url(trust, "#12805f", "#a8ffdc"),
        "trust": float(trust.mean()),
    }


class Viewer:
    """Differences are taken before any upsampler, so that models with one and without compare."""

    def __init__(self, model: WorldModel, opening: Opening, full_size: np.ndarray | None) -> None:
        """With `full_size`, the last real frames at the upsampler's size, it shows the upsampler's pictures."""
        self.model, self.seed, self.world = model, opening.seed, opening.begin(model)
        self.frame: np.ndarray = opening.frames[-1]
        self.picture: np.ndarray = self.frame if full_size is None else full_size[-1]
        self._enlarger = None if full_size is None else Enlarger(model, self.world, torch.from_numpy(full_size[None]))
        self._steps, self._plainest = 0, min(map(_contrast, opening.frames))
        self._told: dict[int, Recollection] = {}  # by frame, since a backbone may draw ahead
        self.recalls = any(follower.watch(self._told.__setitem__) for follower in self.world.followers)
        self.recollection: Recollection | None = None
        self.mark()

    def mark(self) -> None:
        """Compare with the present view from now on."""
        self.marked_frame, self.marked_picture = self.frame, self.picture
        self.differences = [0.0]

    def step(self, action: np.ndarray) -> None:
        """Draw the frame that the action vector leads to."""
        drawn = self.world.step(action[None])
        self.frame = drawn[0].cpu().numpy()
        if self._enlarger:
            drawn = self._enlarger(drawn[:, None], self.seed + self._steps)[:, 0]
        self.picture = drawn[0].cpu().numpy()
        self.differences.append(float(self._gaps().mean()))
        self.recollection = self._told.get(self._steps)
        self._steps += 1
        for number in [number for number in self._told if number < self._steps]:
            del self._told[number]

    def _gaps(self) -> np.ndarray:
        """(H,W): how far each pixel's colours are from the marked frame's, from 0 to 255."""
        return np.abs(self.frame.astype(np.float32) - self.marked_frame).mean(axis=0)

    def _verdict(self) -> str:
        """A view is like the mark only if it is more so than one flat colour would be."""
        marked = _contrast(self.marked_frame)
        if _contrast(self.frame) + LEAST_CHANGE < FADED * max(marked, self._plainest):
            return "faded"
        if (largest := max(self.differences)) < LEAST_CHANGE:
            return "still"
        if np.median(self._gaps()) > marked + LEAST_CHANGE:
            return "lost"
        return next((name for name, most in VERDICTS.items() if self.differences[-1] <= most * largest), "lost")

    def shown(self, is_back: bool) -> dict[str, Any]:
        """This model's part of the page. There is a verdict only once the player `is_back` at the mark."""
        count = len(self.differences)
        points = np.linspace(0, count - 1, min(count, CURVE_POINTS)).round().astype(int)
        return {
            "picture": frame_url(self.picture),
            "difference": self.differences[-1],
            "difference_map": _map_url(self._gaps() / BRIGHTEST_DIFFERENCE, "#d1452b", "#fff3b0"),
            "largest": max(self.differences),
            "curve": [round(self.differences[point], 2) for point in points],
            "verdict": self._verdict() if is_back else None,
            "recalled": _recalled(self.recollection) if self.recollection else None,
        }
