"""What the protocols on recorded play share: forgiving a small shift, the checks, and still pictures to beat."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stabletrain.evaluation.measures import checks
from stabletrain.evaluation.protocols.actions import Loop
from stabletrain.evaluation.protocols.base import Makers, Scoring, Trial
from stabletrain.evaluation.protocols.footage import Footage
from stabletrain.evaluation.protocols.starts import Start
from stabletrain.evaluation.result import Result
from stabletrain.evaluation.run import Job, Source
from stabletrain.geometry.overlay import resized
from stabletrain.metrics.pixel import mse
from stabletrain.utils.pixels import shrink, to_float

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

    @abstractmethod
    def given_frames(self, number: int) -> Tensor:
        """(C,3,H,W) uint8: the real frames that a clip begins from, at the size that is scored."""

    def aligned(self, frames: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
        """`frames` after their best shifts, and the length (T,) of each shift in frame widths."""
        size = frames.shape[2:]
        fixed = torch.zeros(size, dtype=torch.bool) if self.overlay is None else resized(self.overlay, size)
        shifts = best_shifts(frames, truth, fixed.to(frames.device), self.reach)
        return shifted(frames, shifts, fixed.to(frames.device)), shifts.float().norm(dim=1) / size[1]

    def signs(self, clip: Trial, video: Tensor) -> checks.Signs:
        small, steps = shrink(video, clip.truth.shape[2:]), len(video) - 1
        seen, real = self.motion(clip, small), self.motion(clip, clip.truth.to(video.device))
        frames, truth = to_float(video), to_float(clip.recorded.to(video.device))
        signs = checks.speed_signs(seen, real, parts_of(steps, list(HALVES)))
        signs["teleport"] = checks.teleports(frames, truth, None, checks.is_fixed(real))
        return signs | checks.look_signs(checks.look(frames[1:]), checks.look(truth[1:]), steps)

    def references(self) -> Makers:
        def mean(clip: Trial) -> Tensor:
            return self.given_frames(clip.number).float().mean(dim=0)

        return {
            REPEATED: lambda clip: clip.video.expand_as(clip.recorded),
            MEAN_FRAME: held_still(mean),
            ONE_COLOUR: held_still(lambda clip: mean(clip).mean(dim=(1, 2), keepdim=True)),
        }

    def judge(self, result: Result) -> None:
        stills = {name: row.scores[self.headline]["mean"] for name, row in result.references.items() if name in STILLS}
        own, known = result.scores[self.headline]["mean"], [(mean, name) for name, mean in stills.items() if mean]
        if own is not None and known and own >= (best := min(known))[0]:
            result.add_flag("still_wins", f"its error is {own:.3g}, and that of “{best[1]}” is {best[0]:.3g}")

    def result(self, source: Source[Trial], job: Job, split: str, model: dict[str, Any]) -> Result:
        result = super().result(source, job, split, model)
        result.recorded = {number: self.trial(number, self.lengths[0]).recorded.numpy() for number in result.videos}
        return result
