"""Finding the generated frames in videos that also show real ones: beside them, or before them."""

from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from stabletrain.config.evaluation import VideoSettings
from stabletrain.evaluation.sources.video_files import Videos, common_shape
from stabletrain.geometry.overlay import Box
from stabletrain.metrics.pixel import mse
from stabletrain.utils.errors import UserError
from stabletrain.utils.pixels import size_text, to_float

SAMPLED = 9  # videos by which the layout of all is judged
PLACES = (("top", "middle", "bottom"), ("left", "middle", "right"))
WIDEST_GAP = 32  # pixels between two panels
ALIKE = 0.85  # the correlation of two panels that show one frame, with compression and captions
JUMP = 5  # a model's squared error grows by at most 4 in a step, if it moves at the wrong speed from the start


@dataclass(frozen=True)
class Panels:
    """`count` equal parts of a frame's rows (`axis` 0) or columns, and the `gap` between them or also around them."""

    axis: int
    count: int
    side: int
    gap: int = 0
    border: int = 0

    def boxes(self) -> dict[str, Box]:
        across = slice(self.border, -self.border or None)
        starts = [self.border + n * (self.side + self.gap) for n in range(self.count)]
        names = PLACES[self.axis][:: 1 if self.count == 3 else 2]
        along = {name: slice(start, start + self.side) for name, start in zip(names, starts, strict=True)}
        return {name: (across, part) if self.axis else (part, across) for name, part in along.items()}


def _likeness(firsts: Tensor, panels: Panels) -> float:
    """Of the first two panels of the `firsts` (N,H,W). What is the same all along, such as a horizon, is left out."""
    one, other = (firsts[:, *box] for box in islice(panels.boxes().values(), 2))
    one, other = ((part - part.mean(dim=1 + panels.axis, keepdim=True)).flatten(1) for part in (one, other))
    return float(torch.cosine_similarity(one, other).median())


def _is_plain(firsts: Tensor, panels: Panels) -> bool:
    """Whether the first gap is a band of one colour. Its middle is judged, as compression smears its edges."""
    line = firsts.select(1 + panels.axis, panels.border + panels.side + panels.gap // 2)
    return not panels.gap or bool(line.std() < 0.1)


def find_panels(videos: Videos) -> Panels | None:
    """The truth and a model's frames begin with the same real frame, so the first frame shows it twice."""
    firsts = torch.stack([to_float(video.first()).mean(dim=0) for video in islice(videos.values(), SAMPLED)])
    layouts = [
        Panels(axis, count, room // count, gap, border)
        for axis, whole in enumerate(firsts.shape[1:])
        for count in (2, 3)
        for gap in range(min(WIDEST_GAP, whole // 8, min(firsts.shape[1:]) // 4) + 1)
        for border in {0, gap}
        if (room := whole - (count - 1) * gap - 2 * border) % count == 0 and room >= 8 * count
    ]
    varies = firsts - firsts.mean(dim=0)  # without captions, and without a game's board, which may repeat itself
    varies = varies if varies.abs().max() > 0.1 else firsts
    likeness = {panels: _likeness(varies, panels) for panels in layouts if _is_plain(firsts, panels)}
    return max((panels for panels in likeness if likeness[panels] >= ALIKE), key=likeness.__getitem__, default=None)


def _of_panel(clips: Videos, true: Videos, panel: str | None) -> tuple[Videos, Videos]:
    """If the true videos have the same panels, another of them is the truth."""
    example, panels = next(iter(clips.values())), None if panel == "whole" else find_panels(clips)
    if panel == "whole" or not (panel or panels):
        return clips, true
    size = example.first().shape[1:]
    if panels is None:
        axis = int(panel not in PLACES[0][::2])
        panels = Panels(axis, 2, size[axis] // 2)
    if panel not in (boxes := panels.boxes()):
        parts = "two halves" if panels.count == 2 else "three parts"
        choices = " or ".join(f"eval.videos.panel={name}" for name in boxes)
        raise UserError(
            f"The videos, such as {example.path}, show {parts} that begin with the same frame, as when the truth is "
            f"beside the generated frames. Name the generated one with {choices}, or set eval.videos.panel=whole if "
            "they are one picture."
        )
    own = boxes.pop(panel)
    if true and next(iter(true.values())).first().shape[1:] == size:
        true = {name: replace(video, box=next(iter(boxes.values()))) for name, video in true.items()}
    clips = {name: replace(video, box=own) for name, video in clips.items()}
    if find_panels(clips):
        raise UserError(f"The videos, such as {example.path}, show over three panels. Crop them to the generated one.")
    return clips, true


def _real_frames(clips: Videos, true: Videos, is_replay: bool) -> int:
    """How many frames the videos begin with that are the true ones, but for compression."""
    curves = []
    for name in islice(clips, SAMPLED):
        drawn = clips[name].read()
        real = true[name].read()[-len(drawn) :]
        pairs = (zip(drawn, real, strict=True), ((real[0], x) for x in real), ((real[-1], x) for x in real))
        curves.append([[float(mse(to_float(x[None]), to_float(y[None]))) for x, y in own] for own in pairs])
    error, from_first, from_last = np.median(curves, axis=0)
    for count in range(2, len(error)):
        closes = is_replay or (count < len(error) - 1 and JUMP * from_last[count - 1] < from_last[0])
        if closes and JUMP * error[:count].max() < min(error[count], from_first[count - 1]):
            return count
    return 1


def generated_part(clips: Videos, true: Videos, settings: VideoSettings, is_replay: bool) -> tuple[Videos, Videos]:
    """The videos from their last real frame on, and their true ones, which end with them."""
    frames, true_frames = common_shape(clips.values())[0], common_shape(true.values())[0] if true else 0
    clips, true = _of_panel(clips, true, settings.panel)
    example = next(iter(clips.values()))
    size, true_size = (next(iter(own.values())).first().shape[1:] for own in (clips, true or clips))
    if (skipped := (settings.real_frames or 1) - 1) > frames - 3:
        raise UserError(f"eval.videos.real_frames leaves under 2 generated frames of the {frames}. Lower it.")
    if true and (size != true_size or true_frames < frames - skipped):
        raise UserError(
            f"The videos have {frames} frames of {size_text(size)}, and the true ones {true_frames} of "
            f"{size_text(true_size)}. Give true videos of the same size, and at least as long. If the videos begin "
            "with several real frames, set eval.videos.real_frames to their number."
        )
    if true and not settings.real_frames and (count := _real_frames(clips, true, is_replay)) > 1:
        raise UserError(
            f"The videos, such as {example.path}, begin with {count} frames that repeat the recording. If the model "
            f"was given those, set eval.videos.real_frames={count}. If it drew all but the first, set that to 1."
        )
    if true and not is_replay:  # a loop's truth is as long as the loop, or as its video
        if true_frames not in (frames, frames - skipped):
            raise UserError(f"The videos have {frames} frames, and the true ones {true_frames}. Make them alike.")
        true = {name: replace(video, skipped=true_frames - frames + skipped) for name, video in true.items()}
    return {name: replace(video, skipped=skipped) for name, video in clips.items()}, true
