"""Everything that is measured on a loop's video, whatever drew it, and the rows to read that against."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stabletrain.config.evaluation import EvalSettings
from stabletrain.evaluation.measures import checks
from stabletrain.evaluation.measures.batching import by_frame
from stabletrain.evaluation.measures.real_motion import RealClips, TypicalMotion
from stabletrain.evaluation.protocols.base import Makers, Measured, Scoring, Trial, plain, stacked
from stabletrain.evaluation.record import Origin, Scores
from stabletrain.evaluation.result import PARTS
from stabletrain.metrics.distance import Distance
from stabletrain.metrics.fvd import I3d
from stabletrain.metrics.met3r import UNGUARDED
from stabletrain.metrics.pixel import mse, psnr, ssim
from stabletrain.metrics.stability import stability
from stabletrain.utils.pixels import to_float
from stabletrain.utils.randomness import generator

CLOSURE = {"mse": mse, "psnr": psnr, "ssim": ssim}  # between the first frame and the last
SIMULATOR, TRUE_VIDEOS, UNRELATED, PASTED = "Simulator", "True videos", "Unrelated frames", "First frame pasted"
_UNGUARDED = "MEt3R as published: one way, and 0 where two views share nothing. Read it with its overlap"


class Loops(Scoring):
    unit, prefix, legs = "loops", "ws_", checks.LEGS
    true_name: str
    """Of the reference row of the true frames."""

    def __init__(
        self,
        settings: EvalSettings,
        distances: dict[str, Distance],
        origins: list[Origin],
        overlay: Tensor | None,
        typical: TypicalMotion | None,
        first_person: bool,
    ) -> None:
        """In the `first_person`, a loop moves the camera."""
        super().__init__(settings, distances, origins, overlay)
        self.typical, self.first_person = typical, first_person
        self.i3d = I3d(settings.fvd) if settings.fvd else None
        self.real_clips: dict[int, RealClips] = {}  # for FVD, by length

    @abstractmethod
    def first_frame(self, number: int) -> Tensor:
        """(1,3,H,W)."""

    def describe(self) -> dict[str, Any]:
        fvd = {"fvd": self.i3d.describe()} if self.i3d else {}
        return super().describe() | {"average": "mean of each loop's ratio"} | fvd

    def expectations(self, trials: Sequence[Trial]) -> Any:
        return [self.first_person, *map(self._typical, trials)]

    def _typical(self, trial: Trial) -> np.ndarray | None:
        """The recorded motion of those of its actions that have no true frames."""
        unknown = trial.loop.actions[len(trial.truth) - 1 :]
        return self.typical(unknown) if self.typical and len(unknown) else None

    def _ends(self, frames: Tensor) -> list[dict[str, float]]:
        a, b, c = to_float(frames).unbind(1)
        columns = {name: metric(a, c) for name, metric in CLOSURE.items()}
        for base, distance in self.distances.items():
            for suffix, sides in distance.variants(a, b, c).items():
                ac, ab, cb, name = sides["ac"], sides["ab"], sides["cb"], base + suffix
                columns |= {f"ws_{name}": stability(ac, ab, cb), f"discrepancy_{name}": ac}
                columns[f"dynamics_{name}"] = (ab + cb) / 2
                if "overlap" in sides:
                    columns[f"overlap_{name}"] = sides["overlap"]
        return [dict(zip(columns, row, strict=True)) for row in torch.stack(list(columns.values()), dim=1).tolist()]

    def _curves(self, kind: str, x: Tensor, y: Tensor) -> dict[str, list[list[float]]]:
        """For each video, the distance at each step."""
        is_same = torch.equal(x, y)
        return {
            f"{kind}_{name}": (torch.zeros(x.shape[:2]) if is_same else by_frame(distance, x, y)).tolist()
            for name, distance in self.along.items()
        }

    def _real_motion(self, trial: Trial, seen: np.ndarray, true: np.ndarray) -> tuple[np.ndarray, bool]:
        """From true frames, or else from the action's recorded steps; and whether only its direction is known.

        A step back that has neither is expected to undo its step out, so that with no real data at all the video's
        own way out is the measure. Any other such step, but for a rest, is expected to move something.
        """
        loop, known, rough = trial.loop, len(true), False
        real = np.full((len(seen), 5), np.nan)
        real[:known] = true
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

    def _motion_signs(
        self, trial: Trial, small: Tensor, truth: Tensor, seen: np.ndarray, true_motion: np.ndarray
    ) -> checks.Signs:
        frames, turn = to_float(small), trial.loop.turn
        real, rough = self._real_motion(trial, seen, true_motion)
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
        telling = len(truth) > turn or checks.view_gap(frames[:turn], frames[0]) >= checks.OTHER_VIEW
        signs["no_way_out"] = float(
            telling and checks.has_no_way_out(true if len(truth) > turn else frames, turn, trial.poses, fixed)
        )
        return signs

    def _signs(self, trials: Sequence[Trial], videos: Tensor, small: Tensor, truths: Tensor) -> list[checks.Signs]:
        turn, each = trials[0].loop.turn, zip(trials, small, truths, *self.motions(trials, small, truths), strict=True)
        signs = [self._motion_signs(*own) for own in each]
        if videos.shape != small.shape:
            for own, looks in zip(signs, checks.looks(videos), strict=True):
                own |= checks.look_signs(looks[1:], looks[:1], turn, "upsampled ")
        real = checks.looks(truths[:, 1:] if truths.shape == small.shape else truths[:, :1])
        pairs = zip(signs, checks.looks(small[:, 1:]), real, strict=True)
        return [own | checks.look_signs(drawn, true, turn) for own, drawn, true in pairs]

    def measure_trials(self, trials: Sequence[Trial], device: torch.device) -> list[Measured]:
        (videos, small, truths), turn = stacked(trials, device), trials[0].loop.turn
        known, paths = truths.shape[1], dict[str, list[list[float]]]()
        if trials[0].loop.retraced:
            partners = [video[t.loop.partners(t.poses).tolist()] for t, video in zip(trials, videos, strict=True)]
            paths |= self._curves("way_back", videos[:, turn + 1 :], torch.stack(partners))
        if known > 1:
            paths |= self._curves("truth", small[:, 1:known], truths[:, 1:])
        measured, ends = [], self._ends(videos[:, [0, turn, -1]])
        for row, signs in enumerate(self._signs(trials, videos, small, truths)):
            curves = {name: path[row] for name, path in paths.items()}
            values = ends[row] | {name: float(np.mean(curve)) for name, curve in curves.items()}
            if known > turn:
                values |= {f"far_end_{name}": curves[f"truth_{name}"][turn - 1] for name in self.along}
            if known == videos.shape[1] > 2:
                values |= {f"before_last_{name}": curves[f"truth_{name}"][-2] for name in self.along}
            features = self.i3d.features(videos[row], device).tolist() if self.i3d else None
            measured.append(Measured({k: plain(v) for k, v in values.items()}, curves, signs, features))
        return measured

    def scores(self, measured: list[Measured], length: int, device: torch.device) -> tuple[Scores, Scores]:
        scores, names = {}, measured[0].values
        for name in (name.removeprefix("ws_") for name in names if name.startswith("ws_")):
            score = scores[f"ws_{name}"] = self.estimate(measured, f"ws_{name}")
            for part in (part for part in PARTS if f"{part}_{name}" in names):
                score[part] = self.estimate(measured, f"{part}_{name}")
            if name.endswith(UNGUARDED):
                score["flag"] = _UNGUARDED
            elif f"ws_{name}" != self.headline and checks.is_undefined(score):
                score["flag"] = "many loops have no value, and they may be the worst"
        if self.i3d:
            scores["fvd"] = self.real_clips[length].score(
                self.i3d, np.array([one.features for one in measured]), device
            )
        scores |= {name: self.estimate(measured, name) for name in CLOSURE}
        along = [name for name in names if name.startswith(("way_back_", "truth_", "far_end_", "before_last_"))]
        return scores, {name: self.path(measured, name) for name in along}

    def _unrelated(self, trial: Trial) -> Tensor:
        """The first frames of loops from other recordings, where there are any."""
        others = [n for n, group in enumerate(self.groups) if group != self.groups[trial.number]]
        others = others or [n for n in range(len(self.groups)) if n != trial.number]
        order = generator("unrelated", trial.number).permutation(others).tolist()
        count = len(trial.loop.actions)
        picks = [order[(step - trial.loop.turn) % len(order)] for step in range(count - 1)] + [order[0]]
        picks[trial.loop.turn - 1] = order[-1]
        return torch.cat([trial.video, *map(self.first_frame, picks)])

    def references(self) -> Makers:
        """What the truth, no memory, and a cheat would get on the same loops."""
        sample = self.trial(0, self.lengths[0])
        is_known = sample.can_be_shown_by(sample.recorded)

        def pasted(trial: Trial) -> Tensor:
            video = trial.recorded.clone() if is_known else self._unrelated(trial)
            video[trial.loop.turn + 1 :] = video[0]
            return video

        makers: Makers = {self.true_name: lambda trial: trial.recorded} if is_known else {}
        makers |= {UNRELATED: self._unrelated} if len(self.groups) > 2 else {}
        return makers | ({PASTED: pasted} if makers else {})
