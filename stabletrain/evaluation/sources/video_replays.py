"""The replay score of clips that are given as videos."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch

from stabletrain.config.schema import Config
from stabletrain.evaluation.measures.per_loop import Trial
from stabletrain.evaluation.measures.references import scored_rows
from stabletrain.evaluation.paired import differ, thumbnail
from stabletrain.evaluation.protocols.actions import Loop
from stabletrain.evaluation.protocols.replay.evaluator import REPEATED, repeated
from stabletrain.evaluation.protocols.replay.per_clip import Clip, ReplayMeasurer, ReplayScoring
from stabletrain.evaluation.protocols.replay.regions import BY_ALIGNMENT, Regions, regions_by_alignment
from stabletrain.evaluation.result import Result
from stabletrain.evaluation.sources.video_files import origin_of
from stabletrain.evaluation.sources.video_layout import Videos
from stabletrain.geometry.overlay import MOST_FRAMES, find_overlay
from stabletrain.metrics.distance import Distance
from stabletrain.utils.devices import scoring_device
from stabletrain.utils.errors import UserError
from stabletrain.utils.files import digest
from stabletrain.utils.ranks import Ranks


def score_replays(folder: Path, clips: Videos, true: Videos, config: Config, distances: dict[str, Distance]) -> Result:
    """A video is its last real frame and k new ones. Its true one is all the given frames, and k recorded ones."""
    if not true or not config.eval.replay:
        raise UserError("A replay is compared with the recording. Add --truth FOLDER, with a video of each name.")
    names, window = list(clips), config.eval.replay.window
    (frames, _, *size), recorded = clips[names[0]].read().shape, len(true[names[0]].read())
    given, length, origins, sample = recorded - frames + 1, frames - 1, [], []
    for name in names:
        real, first = true[name].read(), clips[name].first()
        if differ(thumbnail(first), thumbnail(real[given - 1])):
            raise UserError(
                f"{clips[name].path} does not begin with frame {given} of {true[name].path}, the last real one. Put "
                "that frame first, and let both videos end at the same step."
            )
        origins.append(origin_of(name, first))
        sample.append(real[:: max(1, recorded * len(names) // MOST_FRAMES)].clone())
    overlay, route = find_overlay(torch.cat(sample)), Loop(np.zeros((length, 0)), length, 0)

    @cache
    def regions(number: int) -> Regions:
        return regions_by_alignment(true[names[number]].read().numpy(), given, window, overlay)

    def blank(number: int, length: int) -> Clip:
        real = true[names[number]].read()[given - 1 :]
        return Clip(number, real[:1], route, real, regions=regions(number))

    def trials(numbers: Sequence[int], length: int) -> Iterator[list[Trial]]:
        return ([replace(blank(number, length), video=clips[names[number]].read())] for number in numbers)

    scoring = ReplayScoring(ReplayMeasurer(distances, None, None, overlay), origins, [length])
    device = scoring_device(config.train.accelerator)
    tally = scoring.run("Scoring videos", trials, device, Ranks())
    assert tally is not None
    protocol = {"split": "given", "episodes": len(names), "starts": digest(names), "resolution": size, "context": given}
    protocol |= scoring.describe() | {"replay": {"window": window, "regions": BY_ALIGNMENT, "drift": None}}
    record = scoring.record(tally, protocol, {"videos": str(folder)}, route, config.eval.loop)
    record["references"] = scored_rows(scoring, {REPEATED: repeated}, blank, device, Ranks(), lambda: False) or {}
    record["notes"].append("Videos hold no actions, so there are no long runs, and no row of turned frames.")
    kept = {number: blank(number, length).truth.numpy() for number in tally.videos}
    return Result(record, tally.videos, recorded=kept, previews=tally.previews)
