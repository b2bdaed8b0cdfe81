"""What the protocols on recorded play share: forgiving a small shift, the checks, and still pictures to beat."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stabletrain.evaluation.measures import checks
from stabletrain.evaluation.measures.batching import by_frame
from stabletrain.evaluation.protocols.actions import Loop
from stabletrain.evaluation.protocols.base import Makers, Measured, Scoring, Trial, stacked
from stabletrain.evaluation.protocols.footage import Footage
from stabletrain.evaluation.protocols.starts import Start
from stabletrain.evaluation.result import Result
from stabletrain.evaluation.run import Job, Source
from stabletrain.geometry.overlay import resized
from stabletrain.metrics.pixel import mse
from stabletrain.utils.pixels import to_float

REACH = 0.05  # the largest shift that is forgiven, in frame widths
REPEATED, MEAN_FRAME, ONE_COLOUR = STILLS = "Last frame repeated", "Mean frame", "One colour"
HALVES = {"early": "in the first half", "late": "in the second half"}


def shifted(frames: Tensor, shifts: Tensor, fixed: Tensor) -> Tensor:
    """`frames` (T,3,H,W), each moved down and right by its whole pixels in `shifts` (T,2).

    The `fixed` pixels (H,W) stay, and so do those for which only such a pixel, or nothing, would move in.
    """
    height, width = fixed.shape
    rows = torch.arange(height, device=frames.device)[:, None] - shifts[:, :1, None]
    columns = torch.arange(width, device=frames.device) - shifts[:, 1:, None]
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    source = (rows * width + columns).clamp(0, height * width - 1)
    moved = frames.flatten(2).gather(2, source.flatten(1)[:, None].expand(-1, 3, -1)).view_as(frames)
    return torch.where((inside & ~fixed & ~fixed.flatten()[source])[:, None], moved, frames)


def best_shifts(frames: Tensor, truth: Tensor, fixed: Tensor, reach: float = REACH) -> Tensor:
    """(T,2): the shift within `reach` with the least squared error. Large frames are searched coarse to fine."""
    reach, best = reach * frames.shape[3] + 1e-6, frames.new_zeros(len(frames), 2, dtype=torch.long)
    least, stride = mse(frames, truth), 3 ** max(0, math.ceil(math.log(reach / 2.5, 3)))
    span = int(reach // stride)
    while stride:
        centre = best
        for step in sorted(itertools.product(range(-span, span + 1), repeat=2), key=lambda s: math.hypot(*s))[1:]:
            trial = centre + stride * centre.new_tensor(step)
            if (allowed := trial.float().norm(dim=1) <= reach).any():
                error = torch.where(allowed, mse(shifted(frames, trial, fixed), truth), torch.inf)
                best, least = torch.where((error < least)[:, None], trial, best), torch.minimum(error, least)
        stride, span = stride // 3, 2
    return best


def parts_of(steps: int, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Masks that cut so many steps into equal parts."""
    return {name: np.arange(steps) * len(names) // steps == part for part, name in enumerate(names)}


def recorded_trial(footage: Footage, start: Start, length: int) -> Trial:
    """The trial that takes the `length` recorded actions after `start`."""
    episode, first = start.episode, start.position
    truth = torch.tensor(footage.store.frames(episode)[first : first + length + 1])
    full = footage.frames(episode, first, length + 1) if footage.factor > 1 else None
    route = Loop(footage.actions(episode, first, length), length, 0)
    return Trial(start.number, footage.frames(episode, first), route, truth, None, full)


def held_still(picture: Callable[[Trial], Tensor]) -> Callable[[Trial], Tensor]:
    """Makes the video that shows a clip's `picture` (3,H,W) after its real first frame."""
    return lambda clip: torch.cat([clip.video, picture(clip).round().byte().expand_as(clip.recorded[1:])])


class RecordedPlay(Scoring):
    """A trial's `truth` is the last given frame and the recorded ones after it. Its `loop` has no way back."""

    unit, legs, reach = "clips", HALVES, REACH
    footage: Footage
    """Where the clips are from, unless they are given as videos."""

    def trial(self, number: int, length: int) -> Trial:
        return recorded_trial(self.footage, self.starts[number], length)

    def given_frames(self, number: int) -> Tensor:
        """(C,3,H,W) uint8: the real frames that a clip begins from, at the size that is scored."""
        start = self.starts[number]
        return self.footage.frames(start.episode, start.frames.start, start.context)

    def errors(
        self, measures: Mapping[str, Callable[..., Tensor]], videos: Tensor, truths: Tensor
    ) -> dict[str, Tensor]:
        """(V,T) each: the `measures` of each frame after its best shift, and as `misalignment` that in frame widths."""
        size = videos.shape[3:]
        fixed = torch.zeros(size, dtype=torch.bool) if self.overlay is None else resized(self.overlay, size)
        fixed = fixed.to(videos.device)

        def columns(frames: Tensor, truth: Tensor) -> Tensor:
            moved = shifted(frames, shifts := best_shifts(frames, truth, fixed, self.reach), fixed)
            lengths = shifts.float().norm(dim=1) / size[1]
            return torch.stack([*(measure(moved, truth) for measure in measures.values()), lengths], dim=1)

        return dict(zip([*measures, "misalignment"], by_frame(columns, videos, truths).unbind(2), strict=True))

    @abstractmethod
    def compare(self, trials: Sequence[Trial], videos: Tensor, recorded: Tensor) -> list[Measured]:
        """Their values and curves, from the frames (V,k,3,H,W) after the given ones."""

    def measure_trials(self, trials: Sequence[Trial], device: torch.device) -> list[Measured]:
        videos, small, truths = stacked(trials, device)
        recorded = truths if trials[0].full_truth is None else torch.stack([t.recorded for t in trials]).to(device)
        measured, steps = self.compare(trials, videos[:, 1:], recorded[:, 1:]), videos.shape[1] - 1
        seen, real = self.motions(trials, small, truths)
        drawn_looks, true_looks = checks.looks(videos[:, 1:]), checks.looks(recorded[:, 1:])
        for row, one in enumerate(measured):
            one.signs = checks.speed_signs(seen[row], real[row], parts_of(steps, list(HALVES)))
            pair = to_float(videos[row]), to_float(recorded[row])
            one.signs["teleport"] = checks.teleports(*pair, None, checks.is_fixed(real[row]))
            one.signs |= checks.look_signs(drawn_looks[row], true_looks[row], steps)
        return measured

    def references(self) -> Makers:
        def mean(clip: Trial) -> Tensor:
            return self.given_frames(clip.number).float().mean(dim=0)

        return {
            REPEATED: lambda clip: clip.video.expand_as(clip.recorded),
            MEAN_FRAME: held_still(mean),
            ONE_COLOUR: held_still(lambda clip: mean(clip).mean(dim=(1, 2), keepdim=True)),
        }

    @staticmethod
    def judge(result: Result) -> None:
        score = result.headlines[0]
        stills = {name: row.scores[score]["mean"] for name, row in result.references.items() if name in STILLS}
        own, known = result.scores[score]["mean"], [(mean, name) for name, mean in stills.items() if mean]
        if own is not None and known and own >= (best := min(known))[0]:
            result.add_flag("still_wins", f"its error is {own:.3g}, and that of “{best[1]}” is {best[0]:.3g}")

    def result(self, source: Source[Trial], job: Job, split: str, model: dict[str, Any]) -> Result:
        result = super().result(source, job, split, model)
        result.recorded = {number: self.trial(number, self.lengths[0]).recorded.numpy() for number in result.videos}
        return result
