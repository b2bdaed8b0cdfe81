"""Everything that is measured on one loop's video, whichever model made it."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stabletrain.config.evaluation import EvalSettings
from stabletrain.evaluation import cache
from stabletrain.evaluation.measures import checks
from stabletrain.evaluation.measures.real_motion import FIRST_PERSON, TypicalMotion, step_motion
from stabletrain.evaluation.protocols.actions import Loop
from stabletrain.geometry.stillness import leaves_first
from stabletrain.metrics.distance import DISTANCES, Distance, Function
from stabletrain.metrics.fvd import I3d
from stabletrain.metrics.met3r import Met3r
from stabletrain.metrics.pixel import Mse, mse, psnr, ssim
from stabletrain.metrics.stability import stability
from stabletrain.utils.devices import full_precision
from stabletrain.utils.errors import Problems, UserError
from stabletrain.utils.pixels import shrink, to_float

CLOSURE = {"mse": mse, "psnr": psnr, "ssim": ssim}  # between the first frame and the last
PAIRS_AT_A_TIME = 32
Distances = Sequence[str | Callable[[Tensor, Tensor], Any]] | Mapping[str, Callable[[Tensor, Tensor], Any]]


@dataclass
class Trial:
    number: int
    video: Tensor
    """(S+1,3,H,W) uint8, from the real frame a to c."""
    loop: Loop
    truth: Tensor
    """The true frames from a on, as far as they are known, at the data's size."""
    poses: np.ndarray | None = None
    full_truth: Tensor | None = None
    """The same at the size that is scored, where that is larger and they are known."""


@dataclass
class Measured:
    values: dict[str, float | None]
    curves: dict[str, list[float]] = field(default_factory=dict)
    signs: checks.Signs = field(default_factory=dict)
    clip_features: np.ndarray | None = None


def _packed(batch: Sequence[Measured]) -> cache.Arrays:
    text = json.dumps([[one.values, one.curves, one.signs] for one in batch], default=float)
    features = {str(row): one.clip_features for row, one in enumerate(batch) if one.clip_features is not None}
    return {"numbers": np.frombuffer(text.encode(), np.uint8), **features}


def _unpacked(arrays: cache.Arrays) -> list[Measured]:
    rows = enumerate(json.loads(arrays["numbers"].tobytes()))
    return [Measured(values, curves, signs, arrays.get(str(row))) for row, (values, curves, signs) in rows]


def _by_name(wanted: Distances) -> list[tuple[str, Any]]:
    if not isinstance(wanted, Mapping):
        return [
            (one.lower() if isinstance(one, str) else getattr(one, "__name__", type(one).__name__), one)
            for one in wanted
        ]
    if not all(map(callable, wanted.values())):
        raise UserError("A dict of distances names functions of your own. Give built-in names in a list.")
    return list(wanted.items())


def load_distances(settings: EvalSettings, wanted: Distances | None = None) -> dict[str, Distance]:
    """Those of `eval.distances`; or `wanted`, which may hold the user's own functions."""
    problems = Problems()
    distances: dict[str, Distance] = {}
    for name, distance in _by_name(wanted or settings.distances):
        with problems.noted():
            if name in distances or (callable(distance) and (name in DISTANCES or not name.isidentifier())):
                raise UserError(f"{name} cannot name a distance of your own. Give a name, as in {{'mine': function}}.")
            distances[name] = Function(distance) if callable(distance) else DISTANCES[name](settings)
    problems.check()
    return distances


def plain(value: float) -> float | None:
    return value if math.isfinite(value) else None


class Measurer:
    def __init__(
        self,
        distances: dict[str, Distance],
        typical: TypicalMotion | None,
        i3d: I3d | None,
        overlay: Tensor | None = None,
        first_person: bool = False,
    ) -> None:
        """`overlay` marks the pixels that are fixed to the screen. In the `first_person`, a loop moves the camera."""
        self.first_person = typical.space.name in FIRST_PERSON if typical else first_person
        self.distances, self.typical, self.i3d, self.overlay = distances, typical, i3d, overlay
        self.along = {name: distance for name, distance in distances.items() if distance.quick} or {"mse": Mse()}
        self._true_motion: dict[tuple[int, int], np.ndarray] = {}
        self.caches = cache.is_on() and all(
            cache.is_known_code(one) and not isinstance(one, Function | Met3r) for one in distances.values()
        )
        """Whether a batch that any run has measured before is read from the cache. MEt3R's code is the user's."""

    @cached_property
    def _described(self) -> list[Any]:
        distances = {name: distance.describe() for name, distance in self.distances.items()}
        return [type(self).__name__, distances, self.i3d and self.i3d.describe(), self.first_person]

    def _typical(self, trial: Trial) -> np.ndarray | None:
        """The recorded motion of those of its actions that have no true frames."""
        unknown = trial.loop.actions[len(trial.truth) - 1 :]
        return self.typical(unknown) if self.typical and len(unknown) else None

    def _ends(self, trials: Sequence[Trial], device: torch.device) -> list[dict[str, float]]:
        frames = torch.stack([trial.video[[0, trial.loop.turn, -1]] for trial in trials])
        a, b, c = to_float(frames.to(device)).unbind(1)
        columns = {name: metric(a, c) for name, metric in CLOSURE.items()}
        for base, distance in self.distances.items():
            for suffix, sides in distance.variants(a, b, c).items():
                ac, ab, cb, name = sides["ac"], sides["ab"], sides["cb"], base + suffix
                columns |= {f"ws_{name}": stability(ac, ab, cb), f"discrepancy_{name}": ac}
                columns[f"dynamics_{name}"] = (ab + cb) / 2
                if "overlap" in sides:
                    columns[f"overlap_{name}"] = sides["overlap"]
        return [dict(zip(columns, row, strict=True)) for row in torch.stack(list(columns.values()), dim=1).tolist()]

    def _curves(self, kind: str, x: Tensor, y: Tensor) -> dict[str, list[float]]:
        pairs = list(zip(x.split(PAIRS_AT_A_TIME), y.split(PAIRS_AT_A_TIME), strict=True))
        if torch.equal(x, y):
            return {f"{kind}_{name}": [0.0] * len(x) for name in self.along}
        return {
            f"{kind}_{name}": torch.cat([distance(to_float(p), to_float(q)) for p, q in pairs]).tolist()
            for name, distance in self.along.items()
        }

    def _motion(self, frames: Tensor, turn: int) -> np.ndarray:
        """No step counts as moving anything if the picture has got nowhere by frame `turn`."""
        steps = step_motion(frames[:-1], frames[1:], self.overlay)
        steps[:, 4] *= checks.travels(steps[:turn]) or leaves_first(to_float(frames[: turn + 1]))
        return steps

    def _truth_motion(self, trial: Trial, device: torch.device) -> np.ndarray:
        if (key := (trial.number, len(trial.truth))) not in self._true_motion:
            self._true_motion[key] = self._motion(trial.truth.to(device), trial.loop.turn)
        return self._true_motion[key]

    def _seen_motion(self, trial: Trial, small: Tensor) -> np.ndarray:
        is_true = torch.equal(small, trial.truth.to(small.device))
        return self._truth_motion(trial, small.device) if is_true else self._motion(small, trial.loop.turn)

    def _real_motion(self, trial: Trial, seen: np.ndarray, device: torch.device) -> tuple[np.ndarray, bool]:
        """From true frames, or else from the action's recorded steps; and whether only its direction is known.

        A step back that has neither is expected to undo its step out, so that with no real data at all the video's
        own way out is the measure. Any other such step, but for a rest, is expected to move something.
        """
        loop, known, rough = trial.loop, len(trial.truth) - 1, False
        real = np.full((len(seen), 5), np.nan)
        if known:
            real[:known] = self._truth_motion(trial, device)
        if (typical := self._typical(trial)) is not None:
            real[known:], rough = typical[:, :5], bool((typical[:, 5] == 1).any())
        n = loop.retraced
        out, back = np.where(np.isnan(real[:n]), seen[:n], real[:n]), real[loop.turn : loop.turn + n]
        if np.isnan(back).any():
            back[:] = np.where(np.isnan(back), out[::-1] * [-1, -1, -1, 1, 1], back)
            rough = rough or loop.turn > n or checks.is_unsteady(out)
        acts = np.arange(len(real)) % loop.turn < (n or loop.turn)
        real[:, 4] = np.where(np.isnan(real[:, 4]), np.maximum(acts, seen[:, 4]), real[:, 4])
        return real, rough

    def _signs(self, trial: Trial, video: Tensor, small: Tensor, truth: Tensor) -> checks.Signs:
        frames, turn = to_float(small), trial.loop.turn
        seen = self._seen_motion(trial, small)
        real, rough = self._real_motion(trial, seen, small.device)
        signs = checks.motion_signs(seen, real, turn) | {"rough": float(rough)}
        if is_unknown := np.isnan(real[:turn, :4]).all():  # a camera that the actions move must at least move
            moved = (np.linalg.norm(seen[:turn, :3], axis=1) >= checks.MOVING).any()
            signs["speed_out"] = 0.0 if self.first_person and not moved else np.nan
            signs["continuity"] = float((seen[:, 3] >= checks.TRACKED).mean())
        from_first, true = mse(frames, frames[0]).cpu().numpy(), to_float(truth)
        early = checks.is_home_early(from_first, turn, trial.loop.retraced)
        signs["pasted"] = float(early or checks.is_pasted(from_first, seen, real, turn, rough))
        fixed = checks.is_fixed((seen if is_unknown else real)[:turn])
        signs["teleport"] = checks.teleports(frames, true, trial.poses, fixed) if len(truth) == len(small) else np.nan
        # Without true frames, a picture that never moves is the model's fault, and not the loop's.
        telling = len(truth) > turn or max(checks.view_gap(f, frames[0]) for f in frames[:turn]) >= checks.OTHER_VIEW
        signs["no_way_out"] = float(
            telling and checks.has_no_way_out(true if len(truth) > turn else frames, turn, trial.poses, fixed)
        )
        if video.shape != small.shape:
            looks = checks.look(to_float(video))
            signs |= checks.look_signs(looks[1:], looks[:1], turn, "upsampled ")
        real_look = checks.look(to_float(truth[1:] if len(truth) == len(small) else truth[:1]))
        return signs | checks.look_signs(checks.look(frames[1:]), real_look, turn)

    def _one(self, trial: Trial, values: dict[str, float], device: torch.device) -> Measured:
        video, truth, loop = trial.video.to(device), trial.truth.to(device), trial.loop
        small = shrink(video, truth.shape[2:])
        curves: dict[str, list[float]] = {}
        if loop.retraced:
            curves |= self._curves("way_back", video[loop.turn + 1 :], video[loop.partners(trial.poses).tolist()])
        if len(truth) > 1:
            curves |= self._curves("truth", small[1 : len(truth)], truth[1:])
        values |= {name: float(np.mean(curve)) for name, curve in curves.items()}
        if len(truth) > loop.turn:
            values |= {f"far_end_{name}": curves[f"truth_{name}"][loop.turn - 1] for name in self.along}
        if len(truth) == len(video) > 2:
            values |= {f"before_last_{name}": curves[f"truth_{name}"][-2] for name in self.along}
        features = self.i3d.features(video, device) if self.i3d else None
        return Measured(
            {k: plain(v) for k, v in values.items()}, curves, self._signs(trial, video, small, truth), features
        )

    @torch.no_grad()
    def __call__(self, trials: Sequence[Trial], device: torch.device) -> list[Measured]:
        for distance in self.distances.values():
            distance.to(device).overlay = self.overlay
        with torch.autocast(device.type, enabled=False), full_precision():
            if not self.caches:
                return self._measure(trials, device)
            inputs = [self._described, self.overlay, list(trials), [self._typical(trial) for trial in trials]]
            return _unpacked(
                cache.remembered("measures", inputs, device, lambda: _packed(self._measure(trials, device)))
            )

    def _measure(self, trials: Sequence[Trial], device: torch.device) -> list[Measured]:
        ends = self._ends(trials, device)
        return [self._one(trial, values, device) for trial, values in zip(trials, ends, strict=True)]
