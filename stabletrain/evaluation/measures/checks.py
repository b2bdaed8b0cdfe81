"""The checks that say when a WS score means nothing: did the model follow its actions, and did it collapse?

The limits were set on faulty models in one Doom map, and the tests hold them to another.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stabletrain.evaluation.measures.batching import by_frame
from stabletrain.geometry.stillness import differs
from stabletrain.metrics.intervals import Score, estimate

TRACKED = 0.5  # two frames that match less than this, once aligned, do not show one scene
SURELY_TRACKED = 0.8  # noise on a plain picture does not match so well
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
    "teleport": 0.3,
    "no_way_out": 0.2,
    "glitch": 0.25,
    "contrast": 0.5,
    "saturation": 0.5,
    "blurred": 0.5,
    "noisy": 2.0,
    "colour_shift": 0.25,
}
LOOKS = ("contrast", "detail", "sharpness", "saturation")
QUARTERS = 4
UNSTEADY = 0.5  # the spread of an action's motion, between quartiles and over its median, at which its size is unknown
_FLOOR = 0.004  # half a grey level, so that a plain real wall does not make a ratio explode
SAME_VIEW, OTHER_VIEW = 0.005, 0.03  # by `view_gap`
SAME_PLACE, SAME_BEARING = 8, 3  # map units and degrees
LEGS = {"out": "on the way out", "back": "on the way back"}
Signs = dict[str, float]


def look(frames: Tensor) -> Tensor:
    """For each frame (T,3,H,W): the logarithms of `LOOKS`, then its mean red, green and blue.

    Sharpness multiplies each step between pixels by the one beside it, so that edges count and grain cancels.
    """
    grey = frames.mean(dim=1)
    contrast = grey.std(dim=(1, 2))
    down, across = grey.diff(dim=1), grey.diff(dim=2)
    detail = down.abs().mean((1, 2)) + across.abs().mean((1, 2))
    edges = (down[:, :, 1:] * down[:, :, :-1]).mean((1, 2)) + (across[:, 1:] * across[:, :-1]).mean((1, 2))
    saturation = (frames - grey[:, None]).abs().mean((1, 2, 3))
    logs = (torch.stack([contrast, detail, edges.clamp(min=0).sqrt(), saturation], dim=1) + _FLOOR).log()
    return torch.cat([logs, frames.mean((2, 3))], dim=1)


def looks(videos: Tensor) -> np.ndarray:
    """(V,T,7): the `look` of each frame of `videos` (V,T,3,H,W)."""
    return by_frame(look, videos).numpy()


def look_signs(generated: np.ndarray, real: np.ndarray, turn: int, tag: str = "") -> Signs:
    """Both are from `look`. A fault in b, in c or in one quarter of the loop must not hide behind the rest."""
    gaps = generated - real
    parts = [*(part.mean(axis=0) for part in np.array_split(gaps, min(QUARTERS, len(gaps)))), gaps[turn - 1], gaps[-1]]
    names = (*LOOKS, "red", "green", "blue")
    return {
        f"{name} {tag}{n}": float(gap) for n, part in enumerate(parts) for name, gap in zip(names, part, strict=True)
    }


def is_unsteady(steps: np.ndarray) -> bool:
    """A turn moves the picture alike wherever it is. A walk's motion depends on depth and momentum."""
    low, middle, high = np.quantile(np.linalg.norm(steps[:, :3], axis=1), [0.25, 0.5, 0.75])
    return bool(high - low > UNSTEADY * max(middle, MOVING))


def _speed(seen: np.ndarray, real: np.ndarray) -> float:
    """All the motion along the real one, as a share of that: 1 is right, and negative is the wrong way."""
    size = np.linalg.norm(real[:, :3], axis=1)
    along = (seen[:, :3] * real[:, :3]).sum(axis=1) / size
    return float(along.clip(-2.5 * size, 2.5 * size).sum() / size.sum()) if len(size) else np.nan


def speed_signs(seen: np.ndarray, real: np.ndarray, legs: Mapping[str, np.ndarray]) -> Signs:
    """Both are (S,5) from `step_motion`; `real` is NaN where nothing is known. `legs` mark parts of the steps."""
    telling = (np.linalg.norm(real[:, :3], axis=1) >= MOVING) & (real[:, 3] >= TRACKED)
    tracked = seen[:, 3] >= TRACKED
    signs = {"continuity": float(tracked[telling].mean()) if telling.any() else np.nan}
    for name, leg in legs.items():
        signs[f"speed_{name}"] = _speed(seen[leg & telling & tracked], real[leg & telling & tracked])
        if leg.any():
            signs |= {f"change_{name}": float(seen[leg, 4].mean()), f"real change_{name}": float(real[leg, 4].mean())}
    return signs


def motion_signs(seen: np.ndarray, real: np.ndarray, turn: int) -> Signs:
    """For a loop. A glitch is how much worse b or c matches its neighbours than other frames do, beyond the real."""
    outward = np.arange(len(seen)) < turn
    signs = speed_signs(seen, real, {"out": outward, "back": ~outward})
    worse = np.nan_to_num(real[:, 3], nan=1) - seen[:, 3]
    for name, t, near in (("b", turn - 1, slice(max(0, turn - 4), turn + 4)), ("c", -1, slice(-4, None))):
        signs[f"glitch {name}"] = float(worse[t] - np.median(worse[near]))
    return signs


def is_pasted(from_first: np.ndarray, seen: np.ndarray, real: np.ndarray, turn: int, rough: bool) -> bool:
    """Whether the way back came near frame a by other means than moving there. `from_first` is each frame's MSE.

    A cut closes much of the gap in a step that no motion explains. A dissolve arrives standing still.
    """
    before, after = from_first[turn:-1], from_first[turn + 1 :]
    seen, real, gap = seen[turn:], real[turn:], np.median(from_first[1:])
    closing = (after < np.minimum(0.5 * before, 0.25 * gap)) & (before > 0.15 * gap) & ~(real[:, 3] < TRACKED)
    if (closing & (seen[:, 3] < TRACKED)).any():
        return True
    last = np.flatnonzero((np.linalg.norm(real[:, :3], axis=1) >= 3 * MOVING) & (real[:, 3] >= TRACKED))[-2:]
    return not rough and bool(after[-1] < 0.25 * gap and abs(_speed(seen[last], real[last])) < 0.3)


def is_home_early(from_first: np.ndarray, turn: int, retraced: int) -> bool:
    """Whether frame a is back, and stays, from the middle of the way back, where the way out was far from it.

    This needs no motion, so it also finds a paste after a way out that cannot be followed.
    """
    half = retraced // 2
    return bool(half > 1 and from_first[turn + half :].max() < 0.01 * from_first[retraced - half])


def view_gap(one: Tensor, other: Tensor) -> float:
    """From a frame (3,H,W) in [-1, 1], or the furthest of several, to another.

    It is a median, so that a creature that has moved does not make another view.
    """
    return float((one - other).abs().mean(dim=-3).flatten(-2).median(dim=-1).values.max())


def _same_pose(poses: np.ndarray, t: int) -> bool:
    gap = poses[t] - poses[0]
    return bool(np.linalg.norm(gap[:3]) <= SAME_PLACE and np.abs((gap[3:] + 180) % 360 - 180).max() <= SAME_BEARING)


def travels(steps: np.ndarray) -> bool:
    """Whether these steps surely take the camera further than it could tremble."""
    way = (steps[:, :3] * (steps[:, 3:4] >= SURELY_TRACKED)).cumsum(axis=0)
    return bool(np.linalg.norm(way, axis=1).max() >= 5 * MOVING)


def is_fixed(steps: np.ndarray) -> bool:
    """Whether the camera stands still in nearly all of these steps, from `step_motion`."""
    return bool((np.linalg.norm(steps[:, :3], axis=1) < MOVING).mean() >= 0.75)


def teleports(frames: Tensor, truth: Tensor, poses: np.ndarray | None, fixed: bool) -> float:
    """1 if `frames` leave their first view and end at it, though the true ones end elsewhere. NaN if those do not.

    Under a `fixed` camera, the view is where the things in it are.
    """
    away = view_gap(truth[-1], truth[0])
    if fixed and poses is None and away < OTHER_VIEW and differs(truth[:1], truth[-1:]):
        elsewhere = differs(frames[:1].expand_as(frames), frames)
        return float(elsewhere.any() and not elsewhere[-1])
    if away < OTHER_VIEW or (poses is not None and _same_pose(poses, -1)):
        return np.nan
    left = view_gap(frames, frames[0]) >= OTHER_VIEW
    return float(left and view_gap(frames[-1], frames[0]) < 0.25 * away)


def has_no_way_out(frames: Tensor, turn: int, poses: np.ndarray | None, fixed: bool) -> bool:
    """Whether b is a again, so that WS divides by next to nothing. `frames` are the true ones, where known."""
    if poses is not None:
        return _same_pose(poses, turn)
    return view_gap(frames[turn], frames[0]) < SAME_VIEW and not (fixed and differs(frames[:1], frames[[turn]]))


def summarise(signs: Sequence[Signs]) -> dict[str, Score]:
    """Each check's mean over all loops. A look is a geometric mean ratio to real frames, in its worst part.

    They have no intervals, which would be unsound for a rare share, or for the worst of several parts.
    """
    groups = [0] * len(signs)

    def of(name: str) -> Any:
        return estimate([loop[name] for loop in signs], groups)

    def worst(*names: str) -> Any:
        keys = [key for key in signs[0] if key.partition(" ")[0] in names]
        return of(max(keys, key=lambda key: abs(np.mean([loop[key] for loop in signs]))))

    speeds = [name for name in signs[0] if name.startswith("speed_")]
    shares = [name for name in ("continuity", "pasted", "teleport", "no_way_out") if name in signs[0]]
    measures = {name: of(name) for name in (*speeds, *shares)}
    for name in speeds if "rough" in signs[0] and of("rough")["mean"] > 0.5 else ():
        measures[name]["direction_only"] = True
    for name in (name for name in signs[0] if name.startswith("change_")):
        real = np.mean([loop[f"real {name}"] for loop in signs]) or 1.0  # a still truth excuses no still picture
        measures[name] = estimate([loop[name] / real for loop in signs], groups)
    for name in LOOKS:
        score = worst(name)
        measures[name] = score | {"mean": float(np.exp(score["mean"]))}
    measures["colour_shift"] = worst("red", "green", "blue")
    if "glitch b" in signs[0]:
        measures["glitch"] = max((of("glitch b"), of("glitch c")), key=lambda score: score["mean"])
    return measures


def _speed_flags(measures: Mapping[str, Mapping[str, Any]], legs: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for leg, where in legs.items():
        speed, change = (measures.get(f"{kind}_{leg}", {}).get("mean") for kind in ("speed", "change"))
        if speed is not None and abs(speed) < LIMITS["still"]:
            yield "still", f"the picture hardly moves {where} ({speed:.2f} of the real motion)"
        elif change is not None and change < LIMITS["still"]:
            yield "still", f"the picture stands still {where} (something moves in {change:.0%} of the steps it should)"
        elif speed is None:
            continue
        elif speed < 0:
            yield "wrong_way", f"the picture moves the wrong way {where} ({speed:.2f} of the real motion)"
        elif "direction_only" not in measures[f"speed_{leg}"] and not LIMITS["slow"] <= speed <= LIMITS["fast"]:
            yield "wrong_speed", f"the picture moves at {speed:.2f} of the real speed {where}"


def _motion_flags(measures: Mapping[str, Mapping[str, Any]], legs: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    def over(name: str) -> float | None:
        mean = measures[name]["mean"] if name in measures else None
        return mean if mean and mean > LIMITS[name] else None

    continuity = measures["continuity"]["mean"]
    if incoherent := continuity is not None and continuity < LIMITS["continuity"]:
        yield "incoherent", f"only {continuity:.0%} of its frames follow from the frame before"
    else:
        yield from _speed_flags(measures, legs)
    if share := over("pasted"):
        yield "pasted", f"{share:.0%} of its loops jump or dissolve to their first frame"
    elif not incoherent and (glitch := over("glitch")):
        yield "glitch", f"b or c matches the frame before it {glitch:.2f} less well than its neighbours do"
    if share := over("teleport"):
        away = measures["teleport"]["n"] - measures["teleport"]["undefined"]
        if share * away > 1.5:  # one may be chance
            yield "teleport", f"it is back at the start in {share:.0%} of the {away} runs that truly end elsewhere"
    if share := over("no_way_out"):
        yield "no_way_out", f"in {share:.0%} of the loops the turning point is the start, so WS measures nothing"


def _look_flags(mean: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if mean["contrast"] < LIMITS["contrast"]:
        yield "flat", f"contrast falls to {mean['contrast']:.2f} of the real frames'"
    elif mean["detail"] < LIMITS["blurred"]:
        yield "blurred", f"detail falls to {mean['detail']:.2f} of the real frames'"
    elif mean["sharpness"] < LIMITS["blurred"] and mean["detail"] <= LIMITS["noisy"]:
        yield "blurred", f"sharpness falls to {mean['sharpness']:.2f} of the real frames'"
    if mean["detail"] > LIMITS["noisy"]:
        yield "noisy", f"detail rises to {mean['detail']:.2f} times the real frames'"
    if not LIMITS["saturation"] <= mean["saturation"] <= 1 / LIMITS["saturation"]:
        yield "off_colour", f"saturation goes to {mean['saturation']:.2f} of the real frames'"
    elif abs(mean["colour_shift"]) > LIMITS["colour_shift"]:
        yield "off_colour", f"a mean colour drifts by {mean['colour_shift']:+.2f}, on a scale from -1 to 1"


def is_undefined(score: Mapping[str, Any]) -> bool:
    return score["undefined"] > LIMITS["undefined"] * score["n"]


def flags(
    measures: Mapping[str, Mapping[str, Any]], headline: Mapping[str, Any] | None, legs: Mapping[str, str] = LEGS
) -> list[tuple[str, str]]:
    """The name and reason of each check that fails. `legs` says where each speed was measured."""
    found = [*_motion_flags(measures, legs), *_look_flags({name: one["mean"] for name, one in measures.items()})]
    if headline and is_undefined(headline):
        found.append(("undefined", f"{headline['undefined']} of {headline['n']} loops have no WS"))
    return found


def not_made(measures: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """The checks that apply to these videos and could not be made. `measures` are those of one length."""
    speeds = [score for name, score in measures.items() if name.startswith("speed_")]
    unknown = [score["mean"] is None for score in speeds]
    blind = bool(speeds) and all(unknown)
    missing = {
        "whether the picture moves at all": blind and not any(name.startswith("change_") for name in measures),
        "the direction and speed of motion": any(unknown),
        "the speed of motion": not any(unknown) and any("direction_only" in score for score in speeds),
        "whether each frame follows from the one before": measures.get("continuity", {}).get("mean", 1) is None,
        "cuts to the first frame": blind and "pasted" in measures,
    }
    return [check for check, is_missing in missing.items() if is_missing]
