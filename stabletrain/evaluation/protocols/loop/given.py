"""Loops that are given as videos."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from stabletrain.config.actions import ActionSpace
from stabletrain.config.data import DataSettings
from stabletrain.config.evaluation import EvalSettings
from stabletrain.data.dataset import Dataset, find_data, frame_size_of, open_dataset
from stabletrain.evaluation.measures.real_motion import FIRST_PERSON, RealClips, TypicalMotion
from stabletrain.evaluation.paired import differ, thumbnail
from stabletrain.evaluation.protocols.actions import Route
from stabletrain.evaluation.protocols.base import Trial
from stabletrain.evaluation.protocols.footage import Footage
from stabletrain.evaluation.protocols.loop.measuring import TRUE_VIDEOS, Loops
from stabletrain.evaluation.sources.video_files import Videos, describe_videos, origin_of
from stabletrain.fitting.overlay import overlay_of
from stabletrain.geometry.overlay import MOST_FRAMES, find_overlay
from stabletrain.geometry.stillness import on_one_background
from stabletrain.metrics.distance import Distance
from stabletrain.utils.errors import UserError
from stabletrain.utils.pixels import is_enlargement, size_text, to_float


def _length(route: Route, settings: EvalSettings, frames: int, example: Path) -> int:
    """N, from the number of frames. A protocol that closes at one length only keeps its own."""
    loop, asked = settings.loop, settings.length[0]
    if route.is_recorded:
        raise UserError("Videos do not hold their recorded actions. Use eval.protocol=turn, which mirrors any way out.")
    if len(settings.length) > 1:
        raise UserError("The videos have one length, so give eval.length one value, or leave it out.")
    typed = loop.name is None and "length" in settings.model_fields_set
    fixed = typed or loop.back != "inverse" or isinstance(loop.out, list)
    length = asked if fixed else max(1, (frames - 1) // 2 - loop.rest)
    if (wanted := len(route.loop(length).actions) + 1) != frames:
        raise UserError(
            f"{example} has {frames} frames, but a loop with N = {length} has {wanted}: the real first frame, then one "
            "for each action. Put the real frame first, or set eval.length, eval.protocol or eval.videos.real_frames."
        )
    return length


def _real_data(data: DataSettings, for_fvd: bool, size: Sequence[int], space: ActionSpace) -> Dataset | None:
    if data.path is None and data.record is None:
        if for_fvd:
            raise UserError("FVD needs real clips. Add data.path=FOLDER, or set eval.fvd=false.")
        return None
    found = find_data(data, size)
    own = frame_size_of(found)
    if tuple(own) != tuple(size) and (for_fvd or not is_enlargement(size, own)):
        raise UserError(
            f"The videos are {size_text(size)}, but data.path is {size_text(own)}. Give data of their size."
        )
    return open_dataset(found, data, own, space)


class GivenLoops(Loops):
    """Each video is a real frame and one loop from it. `true` is empty, or has each loop's true video."""

    true_name = TRUE_VIDEOS

    def __init__(
        self, clips: Videos, true: Videos, data: DataSettings, settings: EvalSettings, distances: dict[str, Distance]
    ) -> None:
        space, self.videos, self.true = ActionSpace.named(data.actions or "csgo"), [*clips.values()], [*true.values()]
        route, (frames, _, *size) = Route(space, settings), self.videos[0].read().shape
        length = _length(route, settings, frames, self.videos[0].path)
        self.loop, dataset = route.loop(length), _real_data(data, bool(settings.fvd), size, space)
        self._first = lru_cache(64)(lambda number: self.videos[number].first())
        self._own = describe_videos(clips, size) | route.describe() | {"data": dataset and dataset.fingerprint}
        for number, real in enumerate(self.true):
            if differ(thumbnail(self._first(number)), thumbnail(real.first())):
                raise UserError(
                    f"{real.path} begins with another frame than {self.videos[number].path}. Give that loop's truth."
                )
        firsts = torch.stack([self._first(number) for number in range(min(len(clips), MOST_FRAMES))])
        overlay = overlay_of(dataset.store, range(len(dataset.store))) if dataset else find_overlay(firsts)
        origins = [origin_of(name, self._first(number)) for number, name in enumerate(clips)]
        typical = TypicalMotion(dataset.store, space, overlay) if dataset else None
        # Without data, CS:GO's actions are only the default, so the first frames must show unlike views too.
        first_person = space.name in FIRST_PERSON and bool(
            dataset or not on_one_background(to_float(firsts[:16])).all()
        )
        super().__init__(
            settings.model_copy(update={"length": [length]}), distances, origins, overlay, typical, first_person
        )
        if dataset and self.i3d:
            self.real_clips[length] = RealClips(Footage(dataset, dataset.splits.test, space), frames, len(clips))

    def first_frame(self, number: int) -> Tensor:
        return self._first(number)[None]

    def trial(self, number: int, length: int) -> Trial:
        first = self.first_frame(number)
        return Trial(number, first, self.loop, self.true[number].read() if self.true else first)

    def describe(self) -> dict[str, Any]:
        return self._own | super().describe()
