"""World Stability of loops that are given as videos."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor

from stabletrain.config.actions import ActionSpace
from stabletrain.config.schema import Config
from stabletrain.data.dataset import Dataset, find_data, frame_size_of, open_dataset
from stabletrain.evaluation.measures.aggregate import Scoring
from stabletrain.evaluation.measures.per_loop import Measurer, Trial
from stabletrain.evaluation.measures.real_motion import FIRST_PERSON, RealClips, TypicalMotion
from stabletrain.evaluation.measures.references import reference_rows
from stabletrain.evaluation.paired import differ, thumbnail
from stabletrain.evaluation.protocols.actions import Route
from stabletrain.evaluation.result import Result
from stabletrain.evaluation.sources.video_files import origin_of
from stabletrain.evaluation.sources.video_layout import Videos
from stabletrain.fitting.overlay import overlay_of
from stabletrain.geometry.overlay import MOST_FRAMES, find_overlay
from stabletrain.geometry.stillness import on_one_background
from stabletrain.metrics.distance import Distance
from stabletrain.metrics.fvd import I3d
from stabletrain.utils.devices import scoring_device
from stabletrain.utils.errors import UserError
from stabletrain.utils.files import digest
from stabletrain.utils.pixels import is_enlargement, size_text, to_float
from stabletrain.utils.ranks import Ranks


def _length(route: Route, config: Config, frames: int, example: Path) -> int:
    """N, from the number of frames. A protocol that closes at one length only keeps its own."""
    loop, asked = config.eval.loop, config.eval.length[0]
    if route.is_recorded:
        raise UserError("Videos do not hold their recorded actions. Use eval.protocol=turn, which mirrors any way out.")
    if len(config.eval.length) > 1:
        raise UserError("The videos have one length, so give eval.length one value, or leave it out.")
    typed = loop.name is None and "length" in config.eval.model_fields_set
    fixed = typed or loop.back != "inverse" or isinstance(loop.out, list)
    length = asked if fixed else max(1, (frames - 1) // 2 - loop.rest)
    if (wanted := len(route.loop(length).actions) + 1) != frames:
        raise UserError(
            f"{example} has {frames} frames, but a loop with N = {length} has {wanted}: the real first frame, then one "
            "for each action. Put the real frame first, or set eval.length, eval.protocol or eval.videos.real_frames."
        )
    return length


def _real_data(config: Config, size: Sequence[int], space: ActionSpace) -> Dataset | None:
    if config.data.path is None and config.data.record is None:
        if config.eval.fvd:
            raise UserError("FVD needs real clips. Add data.path=FOLDER, or set eval.fvd=false.")
        return None
    found = find_data(config.data, size)
    own = frame_size_of(found)
    if tuple(own) != tuple(size) and (config.eval.fvd or not is_enlargement(size, own)):
        raise UserError(
            f"The videos are {size_text(size)}, but data.path is {size_text(own)}. Give data of their size."
        )
    return open_dataset(found, config.data, own, space)


def score_loops(folder: Path, clips: Videos, true: Videos, config: Config, distances: dict[str, Distance]) -> Result:
    """Each video is a real frame and one loop from it. `true` is empty, or has each loop's true video."""
    settings, space = config.eval, ActionSpace.named(config.data.actions or "csgo")
    i3d = I3d(settings.fvd) if settings.fvd else None
    route, names, videos = Route(space, settings), list(clips), list(clips.values())
    frames, _, *size = videos[0].read().shape
    length = _length(route, config, frames, videos[0].path)
    loop, dataset = route.loop(length), _real_data(config, size, space)

    @lru_cache(64)
    def first_frame(number: int) -> Tensor:
        return videos[number].first()

    def blank(number: int, length: int) -> Trial:
        first = first_frame(number)[None]
        return Trial(number, first, loop, true[names[number]].read() if true else first)

    def trials(numbers: Sequence[int], length: int) -> Iterator[list[Trial]]:
        return ([replace(blank(number, length), video=videos[number].read())] for number in numbers)

    for number, name in enumerate(names if true else []):
        if differ(thumbnail(first_frame(number)), thumbnail(true[name].first())):
            raise UserError(
                f"{true[name].path} begins with another frame than {clips[name].path}. Give that loop's truth."
            )
    firsts = [first_frame(number) for number in range(min(len(names), MOST_FRAMES))]
    overlay = overlay_of(dataset.store, range(len(dataset.store))) if dataset else find_overlay(torch.stack(firsts))
    origins = [origin_of(name, first_frame(number)) for number, name in enumerate(names)]
    typical = TypicalMotion(dataset.store, space, overlay) if dataset else None
    # CS:GO's actions are only the default, so the first frames must show unlike views too.
    first_person = space.name in FIRST_PERSON and not on_one_background(to_float(torch.stack(firsts[:16]))).all()
    scoring = Scoring(Measurer(distances, typical, i3d, overlay, first_person), origins, [length])
    if dataset and i3d:
        store = dataset.store
        real = RealClips(store, dataset.splits.test, lambda e, t: torch.tensor(store.frames(e)[t]), frames, len(names))
        scoring.real_clips[length] = real
    device = scoring_device(config.train.accelerator)
    tally = scoring.run("Scoring videos", trials, device, Ranks())
    assert tally is not None
    protocol = {"split": "given", "episodes": len(names), "starts": digest(names), "resolution": size}
    protocol |= route.describe() | scoring.describe() | {"data": dataset and dataset.fingerprint}
    record = scoring.record(tally, protocol, {"videos": str(folder)}, loop, settings.loop)
    record["references"] = reference_rows(scoring, blank, first_frame, device, Ranks(), true_name="True videos") or {}
    return Result(record, tally.videos, previews=tally.previews)
