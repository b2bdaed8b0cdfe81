"""LoopNav's protocol: the way out is context, and the way back is generated and compared with the true video."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from stabletrain import __version__
from stabletrain.config.schema import Config
from stabletrain.data.loopnav.clips import Clip, clip_name, find_clips
from stabletrain.data.loopnav.records import Records
from stabletrain.data.masks import Masks, read_masks
from stabletrain.data.videos import find_clips as find_videos
from stabletrain.data.videos import read_frames
from stabletrain.errors import Problems, UserError
from stabletrain.evaluation.result import FORMAT
from stabletrain.evaluation.scoring import Ranks
from stabletrain.files import digest, read_json
from stabletrain.metrics import sgcs
from stabletrain.metrics.distance import evaluating
from stabletrain.metrics.fvd import I3d, frechet_distance
from stabletrain.metrics.intervals import estimate
from stabletrain.metrics.lpips import Lpips
from stabletrain.metrics.pixel import ssim
from stabletrain.metrics.segmenters import Ade20k, Sam3, Segmenter, Taught
from stabletrain.models.base import WorldModel
from stabletrain.pixels import shrink, to_float
from stabletrain.randomness import generator
from stabletrain.tensor_files import tensors_sha256
from stabletrain.terminal import progress_bar

FVD_FRAMES = 14  # the last of each way back; the shortest TURN has 15
EXAMPLES = 96  # frames that teach the `taught` segmenter
METRICS = ("sgcs", "lpips", "ssim")
Predict = Callable[[Clip, Records, Tensor], Tensor]
"""From a clip and its frames before the return point, to those that follow."""


def _area(frames: Tensor, size: Sequence[int]) -> Tensor:
    same = tuple(frames.shape[2:]) == tuple(size)
    return (
        frames
        if same
        else torch.cat([F.interpolate(f[None].float(), size, mode="area").round().byte() for f in frames])
    )


def _sized(masks: Masks, size: Sequence[int]) -> Masks:
    return [(name, _area(torch.from_numpy(mask)[None, None].byte(), size)[0, 0].bool().numpy()) for name, mask in masks]


def _chosen(clips: list[Clip], benchmark: str | None) -> list[Clip]:
    if benchmark is None:
        return [clip for clip in clips if clip.split == "test"]
    try:
        names = [clip_name(sample["source_video"]) for sample in read_json(Path(benchmark).expanduser())["samples"]]
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"eval.loopnav.benchmark: {benchmark} lacks samples[].source_video. Give minecraft.json."
        ) from error
    by_name = {clip.name: clip for clip in clips}
    if missing := [name for name in names if name not in by_name]:
        raise UserError(f"{len(missing)} clips of {benchmark} are not in data.path, such as {missing[0]}. Add them.")
    return [by_name[name] for name in dict.fromkeys(names)]


def _examples(clips: list[Clip], masks: Path, size: Sequence[int] | None) -> Iterator[tuple[Tensor, Masks]]:
    training = [clip for clip in clips if clip.split == "train" and (masks / f"{clip.name}.npz").is_file()]
    if not training:
        raise UserError(f"The taught segmenter needs masks of training clips in {masks}. Set eval.loopnav.true_masks.")
    rng = generator("examples")
    for index in rng.permutation(len(training))[: EXAMPLES // 4]:
        known, clip = read_masks(masks / f"{training[index].name}.npz")[0], training[index]
        picks = set(rng.permutation(list(known))[:4].tolist())
        for t, frame in islice(enumerate(clip.frames(clip.records())), max(picks, default=-1) + 1):
            if t in picks:
                yield _area(torch.tensor(frame)[None], size or frame.shape[1:])[0], known[t]


def _summary(rows: list[dict[str, Any]], features: list[Any]) -> dict[str, Any]:
    """Intervals resample locations, where there are enough."""
    locations = [row["clip"].split("/")[1] for row in rows]
    summary: dict[str, Any] = {key: sum(row[key] for row in rows) for key in ("frames", "empty_frames")}
    for name in METRICS:
        if name in rows[0]:
            values = [row[name] for row in rows]
            summary[name] = estimate(values, locations) | {"deviation": float(np.std(values))}
    if len(pairs := np.array([pair for pair in features if pair is not None])) >= 4:
        true, generated, half = pairs[:, 0], pairs[:, 1], len(pairs) // 2
        halves = frechet_distance(true[:half], true[half:])
        summary["fvd"] = {"mean": frechet_distance(true, generated), "n": len(pairs), "real_halves": halves}
    return summary


class LoopNav:
    """Whatever could stop a scoring is refused on construction. `size` is that of the frames to be scored."""

    def __init__(self, config: Config, size: Sequence[int] | None, for_videos: bool = False) -> None:
        assert config.eval.loopnav
        self.config, self.settings, root = config, config.eval.loopnav, Path(config.data.path or "").expanduser()
        settings, every = self.settings, find_clips(root) if config.data.path else []
        self.clips = _chosen(every, settings.benchmark)
        self.notes: list[str] = []
        if not self.clips:
            raise UserError("eval.loopnav: data.path holds none of LoopNav's test clips. Give the downloaded folder.")
        if config.data.action_shift or config.data.mirror:
            raise UserError("eval.loopnav takes the recorded actions. Unset data.action_shift and data.mirror.")
        self._check_records()
        self.true_masks = Path(settings.true_masks).expanduser() if settings.true_masks else root / "masks"
        self.segmenter: Segmenter | None = None
        if settings.segmenter == "masks":
            if not for_videos or not settings.masks:
                raise UserError("eval.loopnav.segmenter=masks is for `stabletrain score`, with eval.loopnav.masks set.")
        elif settings.segmenter == "taught":
            self.segmenter = Taught(config.eval.dino, _examples(every, self.true_masks, size))
        else:
            self.segmenter = (Sam3 if settings.segmenter == "sam3" else Ade20k)(settings)
        self.lpips = Lpips(config.eval.lpips) if "lpips" in config.eval.distances else None
        self.i3d = I3d(config.eval.fvd) if config.eval.fvd else None

    def _check_records(self) -> None:
        problems, usable = Problems(), []
        for clip in self.clips:
            with problems.noted():
                if doubt := clip.records().return_point(clip.task)[1]:
                    self.notes.append(doubt)
                usable.append(clip)
        if not self.config.data.skip_bad or not usable:
            problems.check()
        self.clips, self._unusable = usable, problems.found

    def _masks(self, clip: Clip, true: Tensor, generated: Tensor, first: int, offset: int) -> tuple[list[Any], str]:
        """`first` is the true video's first aligned frame, and `offset` the generated one's."""
        times, size = range(0, len(true), sgcs.EVERY), true.shape[2:]
        if segmenter := self.segmenter:
            return [(segmenter(true[t]), segmenter(generated[t])) for t in times], segmenter.name
        folders = self.true_masks, Path(self.settings.masks or "").expanduser()
        (real, name), (made, other) = (read_masks(folder / f"{clip.name}.npz") for folder in folders)
        if name != other:
            raise UserError(f"{clip.name}: the true masks are by {name}, and the others by {other}. Use one segmenter.")
        pairs = [(_sized(real.get(first + t, []), size), _sized(made.get(offset + t, []), size)) for t in times]
        return pairs, f"ready-made masks by {name}"

    def _measure(self, clip: Clip, predict: Predict, device: torch.device) -> tuple[dict[str, Any], Any]:
        records = clip.records()
        frames, turn = torch.from_numpy(np.stack(list(clip.frames(records)))), records.return_point(clip.task)[0]
        generated = predict(clip, records, frames[:turn])
        count, size = min(len(frames) - turn, len(generated)), list(map(min, frames.shape[2:], generated.shape[2:]))
        first, offset = (len(frames) - count, len(generated) - count) if clip.task == "ABCA" else (turn, 0)
        true, made = (
            _area(video[at : at + count], size).to(device) for video, at in ((frames, first), (generated, offset))
        )
        pairs, segmenter = self._masks(clip, true, made, first, offset)
        score, empty = sgcs.clip_score(pairs)
        row = {"clip": clip.name, "group": clip.group, "segmenter": segmenter, "size": size, "sgcs": score}
        row |= {"frames": len(pairs), "empty_frames": empty, "missing_frames": len(frames) - turn - count}
        for name, metric in (("lpips", self.lpips), ("ssim", ssim)):
            if metric:
                parts = zip(true.split(16), made.split(16), strict=True)
                row[name] = torch.cat([metric(to_float(x), to_float(y)) for x, y in parts]).mean().item()
        if self.i3d is None or count < FVD_FRAMES:
            return row, None
        return row, [self.i3d.features(video[-FVD_FRAMES:], device) for video in (true, made)]

    @torch.no_grad()
    def _score(self, predict: Predict, model: dict[str, Any], device: torch.device, ranks: Ranks) -> dict[str, Any]:
        for network in filter(None, (self.segmenter, self.lpips)):
            network.to(device)
        problems, own = Problems(), []
        with progress_bar(transient=True) as bar:
            for clip in bar.track(self.clips[ranks.rank :: ranks.size], description="Scoring LoopNav clips"):
                with problems.noted():
                    own.append(self._measure(clip, predict, device))
                if problems.found and not self.config.data.skip_bad:
                    break
        shares, order = ranks.gather((own, problems.found)), {clip.name: n for n, clip in enumerate(self.clips)}
        measured = sorted((one for share, _ in shares for one in share), key=lambda one: order[one[0]["clip"]])
        problems.found = [*self._unusable, *(problem for _, found in shares for problem in found)]
        if not self.config.data.skip_bad or not measured:
            problems.check()
        return self._record(measured, model, problems.found)

    def _record(self, measured: list[Any], model: dict[str, Any], skipped: list[str]) -> dict[str, Any]:
        rows, notes = [row for row, _ in measured], list(self.notes)
        if len(names := {row.pop("segmenter") for row in rows}) > 1:
            raise UserError(f"The masks come from several segmenters: {', '.join(sorted(names))}. Use one.")
        if skipped:
            notes.append(f"{len(skipped)} clip(s) were skipped, such as: {skipped[0]}")
        if short := sum(row["missing_frames"] > 0 for row in rows):
            notes.append(f"{short} video(s) are shorter than their way back, which is scored only as far as they go.")
        groups = {
            group: _summary(*map(list, zip(*(one for one in measured if one[0]["group"] == group), strict=True)))
            for group in dict.fromkeys(row["group"] for row in rows)
        }
        protocol = {
            "segmenter": self.segmenter.describe() if self.segmenter else {"name": names.pop()},
            "clips": digest(sorted(row["clip"] for row in rows)),
            "benchmark": self.settings.benchmark,
            "stale_actions": self.config.data.stale_actions,
            "lpips": self.lpips and self.lpips.describe(),
            "fvd": self.i3d and self.i3d.describe() | {"frames": FVD_FRAMES},
        }
        return {
            "format": FORMAT,
            "stabletrain": __version__,
            "protocol": protocol,
            "published_segmenter": bool(self.segmenter and self.segmenter.is_published),
            "model": model,
            "groups": groups,
            "clips": rows,
            "skipped": skipped,
            "notes": notes,
        }

    def score_model(self, model: WorldModel, ranks: Ranks | None = None) -> dict[str, Any]:
        """Every rank must call this."""
        settings, factor = self.config.eval, model.upsampling_factor

        def predict(clip: Clip, records: Records, seen: Tensor) -> Tensor:
            first = max(0, len(seen) - (self.settings.context or len(seen)))
            real = torch.stack([shrink(frame, model.frame_size) for frame in seen[first:]])
            actions, poses = records.actions(self.config.data.stale_actions)[first:], records.poses()[first : len(seen)]
            seed = int(generator(settings.seed, "loopnav", clip.name).integers(2**31))
            frames = model.rollout(real[None], actions[None], seed, poses[None])
            if factor and settings.resolution != "dynamics":
                frames = model.upsample(frames, shrink(seen[-1:], [side * factor for side in model.frame_size]), seed)
            return frames[0]

        described = model.describe() | {"weights_sha256": tensors_sha256(model.state_dict()), "seed": settings.seed}
        described |= {"real_frames": self.settings.context or "all", "precision": settings.precision}
        with evaluating(model), model.runner.sampling(settings.precision == "bf16", settings.graphs):
            return self._score(predict, described, model.device, ranks or Ranks())

    def score_videos(self, folder: Path, device: torch.device) -> dict[str, Any]:
        """Each video is named as its clip, and begins at the return point."""
        videos = {clip_name(path.as_posix()): path for path in find_videos(folder)} if folder.is_dir() else {}
        missing = [clip.name for clip in self.clips if clip.name not in videos]
        if missing and not self.config.data.skip_bad:
            raise UserError(
                f"{folder} has no video for {len(missing)} of the {len(self.clips)} clips, such as {missing[0]}. Name "
                "each as its clip, choose clips with eval.loopnav.benchmark, or set data.skip_bad=true."
            )

        def predict(clip: Clip, records: Records, seen: Tensor) -> Tensor:
            if not (frames := list(read_frames(videos[clip.name])) if clip.name in videos else []):
                raise UserError(f"{folder} has no frames for {clip.name}.")
            return torch.from_numpy(np.stack(frames))

        return self._score(predict, {"videos": str(folder)}, device, Ranks())
