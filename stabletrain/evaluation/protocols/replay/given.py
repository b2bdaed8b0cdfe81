"""Replays that are given as videos."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from stabletrain.config.evaluation import EvalSettings
from stabletrain.evaluation.paired import differ, thumbnail
from stabletrain.evaluation.protocols.actions import Loop
from stabletrain.evaluation.protocols.base import Trial
from stabletrain.evaluation.protocols.replay.measuring import Replays
from stabletrain.evaluation.sources.video_files import Videos, describe_videos, origin_of
from stabletrain.geometry.overlay import MOST_FRAMES, find_overlay
from stabletrain.metrics.distance import Distance
from stabletrain.utils.errors import UserError


class GivenReplays(Replays):
    """A video is its last real frame and k new ones. Its true one is all the given frames, and k recorded ones."""

    def __init__(self, clips: Videos, true: Videos, settings: EvalSettings, distances: dict[str, Distance]) -> None:
        if not true or not settings.replay:
            raise UserError("A replay is compared with the recording. Add --truth FOLDER, with a video of each name.")
        self.true = list(true.values())
        (frames, _, *size), recorded = next(iter(clips.values())).read().shape, len(self.true[0].read())
        self.given = given = recorded - frames + 1
        origins, sample = [], []
        for name in clips:
            real, first = true[name].read(), clips[name].first()
            if differ(thumbnail(first), thumbnail(real[given - 1])):
                raise UserError(
                    f"{clips[name].path} does not begin with frame {given} of {true[name].path}, the last real one. "
                    "Put that frame first, and let both videos end at the same step."
                )
            origins.append(origin_of(name, first))
            sample.append(real[:: max(1, recorded * len(clips) // MOST_FRAMES)].clone())
        overlay = find_overlay(torch.cat(sample))
        super().__init__(settings.model_copy(update={"length": [frames - 1]}), distances, origins, overlay)
        self._own = describe_videos(clips, size) | {"context": given, "replay": {"drift": None}}

    def trial(self, number: int, length: int) -> Trial:
        real = self.true[number].read()[self.given - 1 :]
        return Trial(number, real[:1], Loop(np.zeros((length, 0)), length, 0), real)

    def given_frames(self, number: int) -> Tensor:
        return self.true[number].read()[: self.given]

    def describe(self) -> dict[str, Any]:
        return self._own | super().describe()
