"""LoopNav's protocol: the way out is context, and the way back is generated and compared with the true video."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from stabletrain import __version__
from stabletrain.config.actions import ActionSpace
from stabletrain.config.data import DataSettings
from stabletrain.config.evaluation import EvalSettings
from stabletrain.data.formats.file_lists import stamp
from stabletrain.data.formats.loopnav.benchmark import by_clip, listed_clips
from stabletrain.data.formats.loopnav.clips import Clip, find_clips
from stabletrain.data.formats.loopnav.records import Records
from stabletrain.data.importing.videos import find_clips as find_videos
from stabletrain.data.importing.videos import read_frames
from stabletrain.data.motion import motion_actions, require_planar
from stabletrain.evaluation.cache import Arrays, drawing_identity, resuming
from stabletrain.evaluation.protocols.loopnav.masks import mask_source
from stabletrain.evaluation.result import FORMAT
from stabletrain.evaluation.run import Job, OneByOne, Protocol, Source, run
from stabletrain.evaluation.sources.rollouts import described, sampling, scored_factor
from stabletrain.geometry.framing import central_view
from stabletrain.metrics import sgcs
from stabletrain.metrics.fvd import I3d, frechet_distance
from stabletrain.metrics.intervals import estimate, floored
from stabletrain.metrics.lpips import Lpips
from stabletrain.metrics.pixel import ssim
from stabletrain.models.base import WorldModel
from stabletrain.models.enlarging import enlarged_rollout, full_frames_wanted
from stabletrain.utils.devices import full_precision
from stabletrain.utils.errors import Problems, UserError
from stabletrain.utils.files import digest
from stabletrain.utils.pixels import shrink, size_text, to_float
from stabletrain.utils.randomness import generator
from stabletrain.utils.ranks import Ranks

FVD_FRAMES = 14  # the last of each way back; the shortest TURN has 15
METRICS = ("sgcs", "lpips", "ssim")
Row = dict[str, Any]
"""What is measured on one clip."""


class WayOut(NamedTuple):
    """A source draws the frames that follow these."""

    clip: Clip
    records: Records
    frames: Tensor
    """Those before the return point."""


class _ModelFailure(UserError):
    """`data.skip_bad` must not leave out the clips on which a model does worst."""


def _length_notes(rows: list[Row]) -> Iterator[str]:
    rule = "TURN and ABA are aligned at the start, and ABCA at the end"
    for key, how in (("missing_frames", "shorter"), ("extra_frames", "longer")):
        if odd := [row["clip"] for row in rows if row[key]]:
            yield f"{len(odd)} video(s) are {how} than their way back, such as {odd[0]}. {rule}."


def _summary(rows: list[Row]) -> dict[str, Any]:
    """The clips of one location are alike, so it counts once in an interval."""
    locations = [row["clip"].split("/")[1] for row in rows]
    summary: dict[str, Any] = {key: sum(row[key] for row in rows) for key in ("frames", "empty_frames")}
    for name in METRICS:
        if name in rows[0]:
            values = [row[name] for row in rows]
            summary[name] = floored(estimate(values, locations), name) | {"deviation": float(np.std(values))}
    if len(pairs := np.array([row["features"] for row in rows if "features" in row])) >= 4:
        true, generated = pairs[:, 0], pairs[:, 1]
        halves = frechet_distance(true[::2], true[1::2])  # clips are in the order of their biomes
        summary["fvd"] = {"mean": frechet_distance(true, generated), "n": len(pairs), "real_halves": halves}
    return summary


class LoopNav(Protocol[WayOut, Row | str]):
    """A clip's outcome is its row, or why it was skipped. `subject` is a model, or a folder of videos.

    Whatever could stop a scoring is refused on construction.
    """

    unit = "clips"

    def __init__(self, data: DataSettings, settings: EvalSettings, subject: WorldModel | Path) -> None:
        assert settings.loopnav
        self.data, self.settings, self.own = data, settings, settings.loopnav
        folder, benchmark = Path(data.path or "").expanduser(), self.own.benchmark
        every = find_clips(folder) if data.path else []
        self.clips = [c for c in every if c.split == "test"] if benchmark is None else listed_clips(every, benchmark)
        self.notes: list[str] = []
        self.videos: dict[str, Path] = {}
        if not self.clips:
            raise UserError("eval.loopnav: data.path holds none of LoopNav's test clips. Give the downloaded folder.")
        if data.action_shift or data.mirror or data.test_split:
            raise UserError(
                "eval.loopnav takes the recorded actions and the data's own split. Unset data.action_shift, "
                "data.mirror and data.test_split."
            )
        if seen := sum(clip.split == "train" for clip in self.clips):
            self.notes.append(f"{seen} clip(s) of the benchmark are in the training split.")
        self._check_records()
        if isinstance(subject, Path):
            size = self._open_videos(subject)
        else:
            size = [side * scored_factor(subject, settings) for side in subject.frame_size]
            self.notes += self._faults()
            if data.motion:
                require_planar(subject.action_space)
        self.masks = mask_source(self.own, settings.dino, folder, every, size, isinstance(subject, Path))
        self.lpips = Lpips(settings.lpips) if "lpips" in settings.distances else None
        self.i3d = I3d(settings.fvd) if settings.fvd else None

    def __len__(self) -> int:
        return len(self.clips)

    def _open_videos(self, folder: Path) -> list[int]:
        """Gives the size of the first."""
        self.folder, self.videos = folder, by_clip(find_videos(folder) if folder.is_dir() else [])
        missing = [clip.name for clip in self.clips if clip.name not in self.videos]
        if missing and (not self.data.skip_bad or len(missing) == len(self.clips)):
            raise UserError(
                f"{folder} has no video for {len(missing)} of the {len(self.clips)} clips, such as {missing[0]}. Name "
                "each as its clip, choose clips with eval.loopnav.benchmark, or set data.skip_bad=true."
            )
        problems = Problems()
        for clip in (clip for clip in self.clips if clip.name in self.videos):
            with problems.noted():
                return list(self._read_video(clip).shape[2:])
        raise UserError(*problems.found)

    def _read_video(self, clip: Clip) -> Tensor:
        if not (frames := list(read_frames(self.videos[clip.name])) if clip.name in self.videos else []):
            raise UserError(f"{self.folder} has no frames for {clip.name}.")
        return torch.from_numpy(np.stack(frames))

    def _check_records(self) -> None:
        problems, usable = Problems(), []
        for clip in self.clips:
            with problems.noted():
                if doubt := clip.records().return_point(clip.task)[1]:
                    self.notes.append(doubt)
                usable.append(clip)
        if not self.data.skip_bad or not usable:
            problems.check()
        self.clips, self._unusable = usable, problems.found

    def _measure(self, clip: Clip, source: Source[WayOut], device: torch.device) -> Row:
        records = clip.records()
        frames, turn = torch.from_numpy(np.stack(list(clip.frames(records)))), records.return_point(clip.task)[0]
        (generated,) = source.draw([WayOut(clip, records, frames[:turn])])
        if len(generated) == len(frames) and clip.task != "ABCA":
            raise UserError(f"The video of {clip.name} is as long as the whole clip. Cut its first {turn} frames.")
        count, size = min(len(frames) - turn, len(generated)), list(map(min, frames.shape[2:], generated.shape[2:]))
        firsts = (len(frames) - count, len(generated) - count) if clip.task == "ABCA" else (turn, 0)
        videos = [video[at : at + count].to(device) for video, at in zip((frames, generated), firsts, strict=True)]
        row: Row = {"clip": clip.name, "group": clip.group, "size": size, "return_point": turn}
        row |= {"missing_frames": len(frames) - turn - count, "extra_frames": len(generated) - count}
        with full_precision():
            pairs, row["segmenter"] = self.masks.pairs(clip, videos, firsts, size)
            (row["sgcs"], row["empty_frames"]), row["frames"] = sgcs.clip_score(pairs), len(pairs)
            true, made = (torch.stack([shrink(frame, size) for frame in video]) for video in videos)
            for name, metric in (("lpips", self.lpips and self.lpips.to(device)), ("ssim", ssim)):
                if metric:
                    parts = zip(true.split(16), made.split(16), strict=True)
                    row[name] = torch.cat([metric(to_float(x), to_float(y)) for x, y in parts]).mean().item()
            if self.i3d and count >= FVD_FRAMES:
                row["features"] = [self.i3d.features(video[-FVD_FRAMES:], device).tolist() for video in (true, made)]
        return row

    def _outcome(self, clip: Clip, source: Source[WayOut], device: torch.device) -> Row | str:
        def measure() -> Arrays:
            return {"row": np.array(json.dumps(self._measure(clip, source, device)))}

        videos = [video, *sorted(video.glob("*"))] if (video := self.videos.get(clip.name)) else []
        try:
            files = [*(file.path for file in clip.files.values()), *self.masks.files_of(clip), *videos]
            return json.loads(
                self._progress.get([stamp(*files, member=clip.name), clip.listing], measure)["row"].item()
            )
        except UserError as error:
            if isinstance(error, _ModelFailure) or not self.data.skip_bad:
                raise
            return str(error)

    def measure(self, indices: Sequence[int], source: Source[WayOut], device: torch.device) -> list[Row | str]:
        return [self._outcome(self.clips[index], source, device) for index in indices]

    def _score(self, source: Source[WayOut], job: Job, model: dict[str, Any], identity: Any) -> dict[str, Any]:
        """`identity` is all that decides what `source` draws."""
        metrics = [self.masks.described, *(metric and metric.describe() for metric in (self.lpips, self.i3d))]
        with resuming([identity, self.data.model_dump(), self.settings.model_dump(), metrics], job.device) as progress:
            self._progress = progress
            outcomes = run(self, source, job)
        skipped = [outcome for outcome in outcomes if isinstance(outcome, str)]
        if not (rows := [outcome for outcome in outcomes if isinstance(outcome, dict)]):
            raise UserError(*dict.fromkeys(skipped))
        return self._record(rows, model, self._unusable + skipped)

    def _record(self, rows: list[Row], model: dict[str, Any], skipped: list[str]) -> dict[str, Any]:
        notes, segmenters = [*self.notes, *_length_notes(rows)], [row.pop("segmenter") for row in rows]
        if len(names := {segmenter["name"] for segmenter in segmenters}) > 1:
            raise UserError(f"The masks come from several segmenters: {', '.join(sorted(names))}. Use one.")
        if skipped:
            notes.append(f"{len(skipped)} clip(s) were skipped, such as: {skipped[0]}")
        groups = {
            group: _summary([row for row in rows if row["group"] == group])
            for group in dict.fromkeys(row["group"] for row in rows)
        }
        protocol = {
            "segmenter": segmenters[0],
            "sizes": sorted({size_text(row["size"]) for row in rows}),
            "clips": digest(sorted(row["clip"] for row in rows)),
            "benchmark": self.own.benchmark,
            "stale_actions": self.data.stale_actions,
            "lpips": self.lpips and self.lpips.describe(),
            "fvd": self.i3d and self.i3d.describe() | {"frames": FVD_FRAMES},
        }
        return {
            "format": FORMAT,
            "stabletrain": __version__,
            "protocol": protocol,
            "published_segmenter": self.masks.is_published,
            "model": model,
            "groups": groups,
            "clips": [{key: row[key] for key in row if key != "features"} for row in rows],
            "skipped": skipped,
            "notes": notes,
        }

    def _actions(self, records: Records, space: ActionSpace) -> np.ndarray:
        data = self.data
        if data.motion:
            return motion_actions(records.poses(), space, data.motion)
        return records.actions(data.stale_actions)

    def _faults(self) -> list[str]:
        """Those of the authors' baselines that the settings ask a model to be scored with."""
        data = self.data
        faults = {
            "Motion was taken on axes that do not fit the yaw (data.motion=loopnav).": data.motion == "loopnav",
            "Central crops were drawn, and compared with whole frames (data.central_crop).": data.central_crop,
            "Red and blue were swapped (eval.loopnav.swapped_colours).": self.own.swapped_colours,
        }
        return [note for note, taken in faults.items() if taken]

    def score_model(self, model: WorldModel, ranks: Ranks | None = None) -> dict[str, Any]:
        """Every rank must call this."""
        settings, factor = self.settings, scored_factor(model, self.settings)
        fit = central_view if self.data.central_crop else shrink

        def predict(way_out: WayOut) -> Tensor:
            clip, records, seen = way_out
            first = max(0, len(seen) - (self.own.context or len(seen)))
            if self.own.swapped_colours and clip.task != "TURN":
                seen = seen.flip(1)
            real = torch.stack([fit(frame, model.frame_size) for frame in seen[first:]])
            actions, poses = self._actions(records, model.action_space)[first:], records.poses()[first : len(seen)]
            seed = int(generator(settings.seed, "loopnav", clip.name).integers(2**31))
            large = fit(seen[-full_frames_wanted(model, len(real)) :], [side * factor for side in model.frame_size])
            try:
                if factor > 1:
                    frames = enlarged_rollout(model, real[None], large[None], actions[None], seed, poses[None])[0]
                else:
                    frames = model.rollout(real[None], actions[None], seed, poses[None])[0]
            except UserError as error:
                raise _ModelFailure(f"{clip.name}: {error}") from error
            return frames.flip(1) if self.own.swapped_colours else frames

        own = {"seed": settings.seed, "real_frames": self.own.context or "all", "precision": settings.precision}
        job = Job(model.device, ranks or Ranks())
        with sampling(model, settings):
            return self._score(OneByOne("LoopNav", predict), job, described(model) | own, drawing_identity(model))

    def score_videos(self, device: torch.device) -> dict[str, Any]:
        """Each video is named as its clip, and begins at the return point."""
        source = OneByOne[WayOut]("LoopNav", lambda way_out: self._read_video(way_out.clip))
        return self._score(source, Job(device), {"videos": str(self.folder)}, None)
