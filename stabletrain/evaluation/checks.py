"""The checks that say when a WS score means nothing: did the model follow its actions, and did it collapse?

The limits were set on faulty models in one Doom map, and the tests hold them to another.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stabletrain.metrics.intervals import estimate

TRACKED = 0.5  # two frames that match less than this, once aligned, do not show one scene
MOVING = 0.01  # frame widths in a step; below it, the direction of motion is noise
LIMITS: dict[str, float] = {
    "tracked": TRACKED,
    "moving": MOVING,
    "undefined": 0.1,
    "still": 0.2,
    "slow": 0.7,
    "fast": 1.4,
    "continuity": 0.6,
    "pasted": 0.2,
    "contrast": 0.5,
    "saturation": 0.5,
    "blurred": 0.5,
    "noisy": 2.0,
    "colour_shift": 0.25,
}
LOOKS = ("contrast", "detail", "saturation")
QUARTERS = 4
_FLOOR = 0.004  # half a grey level, so that a plain real wall does not make a ratio explode
Signs = dict[str, float]


def look(frames: Tensor) -> np.ndarray:
    """For each frame (T,3,H,W): the logarithms of `LOOKS`, then its mean red, green and blue."""
    grey = frames.mean(dim=1)
    contrast = grey.std(dim=(1, 2))
    detail = grey.diff(dim=1).abs().mean((1, 2)) + grey.diff(dim=2).abs().mean((1, 2))
    saturation = (frames - grey[:, None]).abs().mean((1, 2, 3))
    logs = (torch.stack([contrast, detail, saturation], dim=1) + _FLOOR).log()
    return torch.cat([logs, frames.mean((2, 3))], dim=1).cpu().numpy()


def look_signs(generated: np.ndarray, real: np.ndarray) -> Signs:
    """Both are from `look`. A fault in one quarter of the loop must not hide behind the other three."""
    quarters = [part.mean(axis=0) for part in np.array_split(generated - real, min(QUARTERS, len(generated)))]
    names = (*LOOKS, "red", "green", "blue")
    return {f"{name} {q}": float(gap) for q, gaps in enumerate(quarters) for name, gap in zip(names, gaps, strict=True)}


def motion_signs(seen: np.ndarray, real: np.ndarray, turn: int) -> Signs:
    """Both are (S,4) from `step_motion`; `real` is NaN where nothing is known.

    Speed is the motion along the real one, as a share of it: 1 is right, and negative is the wrong way.
    """
    size = np.linalg.norm(real[:, :3], axis=1)
    telling, tracked = (size >= MOVING) & (real[:, 3] >= TRACKED), seen[:, 3] >= TRACKED
    speed = (seen[:, :3] * real[:, :3]).sum(axis=1) / np.maximum(size, MOVING) ** 2
    outward = np.arange(len(seen)) < turn
    signs = {"continuity": float(tracked[telling].mean()) if telling.any() else np.nan}
    for name, leg in (("speed_out", outward), ("speed_back", ~outward)):
        steps = speed[leg & telling & tracked]
        signs[name] = float(np.median(steps)) if len(steps) else np.nan
    return signs


def is_pasted(from_first: np.ndarray, seen: np.ndarray, real: np.ndarray, turn: int) -> bool:
    """Whether the way back came near frame a by other means than moving there. `from_first` is each frame's MSE.

    Between two frames of a true return, motion explains most of the change. So this looks for a step that closes
    much of the gap, and is a cut or, as in a dissolve, stands still where the real view moves.
    """
    before, after = from_first[turn:-1], from_first[turn + 1 :]
    seen, real, gap = seen[turn:], real[turn:], np.median(from_first[1:])
    closing = (after < np.minimum(0.5 * before, 0.25 * gap)) & (before > 0.15 * gap) & ~(real[:, 3] < TRACKED)
    size = np.linalg.norm(real[:, :3], axis=1)
    miss = np.minimum(*(np.linalg.norm(seen[:, :3] - sign * real[:, :3], axis=1) for sign in (1, -1)))
    astray = (size >= 3 * MOVING) & (miss > 0.75 * size)  # moving the wrong way has a flag of its own
    return bool((closing & ((seen[:, 3] < TRACKED) | astray)).any())


def summarise(signs: Sequence[Signs], groups: Sequence[Any]) -> dict[str, dict[str, Any]]:
    """Each check's measure over all loops. A look is a geometric mean ratio to real frames, in its worst quarter."""

    def of(name: str) -> dict[str, Any]:
        return estimate([loop[name] for loop in signs], groups)

    def worst(*names: str) -> dict[str, Any]:
        keys = [key for key in signs[0] if key.partition(" ")[0] in names]
        return of(max(keys, key=lambda key: abs(np.mean([loop[key] for loop in signs]))))

    measures = {name: of(name) for name in ("speed_out", "speed_back", "continuity", "pasted")}
    for name in LOOKS:
        score = worst(name)
        measures[name] = score | {
            "mean": float(np.exp(score["mean"])),
            "ci95": score["ci95"] and np.exp(score["ci95"]).tolist(),
        }
    return measures | {"colour_shift": worst("red", "green", "blue")}


def _motion_flags(mean: Mapping[str, float | None]) -> Iterator[tuple[str, str]]:
    if (continuity := mean["continuity"]) is not None and continuity < LIMITS["continuity"]:
        yield "incoherent", f"only {continuity:.0%} of its frames follow from the frame before"
        return
    for leg in ("out", "back"):
        if (speed := mean[f"speed_{leg}"]) is None:
            continue
        if abs(speed) < LIMITS["still"]:
            yield "still", f"the picture hardly moves on the way {leg} ({speed:.2f} of the real motion)"
        elif speed < 0:
            yield "wrong_way", f"the picture moves the wrong way on the way {leg} ({speed:.2f} of the real motion)"
        elif not LIMITS["slow"] <= speed <= LIMITS["fast"]:
            yield "wrong_speed", f"the picture moves at {speed:.2f} of the real speed on the way {leg}"
    if (pasted := mean["pasted"] or 0) > LIMITS["pasted"]:
        yield "pasted", f"{pasted:.0%} of its loops jump or dissolve to their first frame"


def _look_flags(mean: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if mean["contrast"] < LIMITS["contrast"]:
        yield "flat", f"contrast falls to {mean['contrast']:.2f} of the real frames'"
    elif mean["detail"] < LIMITS["blurred"]:
        yield "blurred", f"detail falls to {mean['detail']:.2f} of the real frames'"
    if mean["detail"] > LIMITS["noisy"]:
        yield "noisy", f"detail rises to {mean['detail']:.2f} times the real frames'"
    if not LIMITS["saturation"] <= mean["saturation"] <= 1 / LIMITS["saturation"]:
        yield "off_colour", f"saturation goes to {mean['saturation']:.2f} of the real frames'"
    elif abs(mean["colour_shift"]) > LIMITS["colour_shift"]:
        yield "off_colour", f"a mean colour drifts by {mean['colour_shift']:+.2f}, on a scale from -1 to 1"


def flags(measures: Mapping[str, Mapping[str, Any]], headline: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The name and reason of each check that fails."""
    mean = {name: measure["mean"] for name, measure in measures.items()}
    found = [*_motion_flags(mean), *_look_flags(mean)]
    if headline["undefined"] > LIMITS["undefined"] * headline["n"]:
        found.append(("undefined", f"{headline['undefined']} of {headline['n']} loops have no WS"))
    return found
