"""The masks that SGCS compares: found by a segmenter, or read from files."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from stabletrain.config.evaluation import DinoSettings, LoopNavSettings
from stabletrain.data.formats.loopnav.benchmark import by_clip
from stabletrain.data.formats.loopnav.clips import Clip
from stabletrain.data.formats.masks import Masks, read_masks
from stabletrain.metrics import sgcs
from stabletrain.metrics.segmenters import Ade20k, Sam3, Segmenter, Taught
from stabletrain.utils.errors import UserError
from stabletrain.utils.hub import pretrained_source
from stabletrain.utils.randomness import generator

EXAMPLES = 96  # frames that teach the `taught` segmenter
Pairs = list[tuple[Masks, Masks]]


def _area(frame: Tensor, size: Sequence[int]) -> Tensor:
    """LoopNav's own resize, of a frame (C,H,W)."""
    return F.interpolate(frame[None].float(), tuple(size), mode="area")[0].round().byte()


def _examples(clips: list[Clip], masks: Path, size: Sequence[int]) -> Iterator[tuple[Tensor, Masks]]:
    training = [clip for clip in clips if clip.split == "train" and (masks / f"{clip.name}.npz").is_file()]
    if not training:
        raise UserError(f"The taught segmenter needs masks of training clips in {masks}. Set eval.loopnav.true_masks.")
    rng = generator("examples")
    for index in rng.permutation(len(training))[: EXAMPLES // 4]:
        known, clip = read_masks(masks / f"{training[index].name}.npz")[0], training[index]
        picks = set(rng.permutation(list(known))[:4].tolist())
        for t, frame in islice(enumerate(clip.frames(clip.records())), max(picks, default=-1) + 1):
            if t in picks:
                yield _area(torch.tensor(frame), list(map(min, size, frame.shape[1:]))), known[t]


class Segmented:
    def __init__(self, segmenter: Segmenter) -> None:
        self.segmenter, self.is_published = segmenter, segmenter.is_published
        self.described = segmenter.describe()

    def files_of(self, clip: Clip) -> list[Path]:
        return []

    def pairs(
        self, clip: Clip, videos: Sequence[Tensor], firsts: Sequence[int], size: Sequence[int]
    ) -> tuple[Pairs, dict[str, Any]]:
        """Those of the aligned true and generated `videos`, and what made them. `firsts` say where they were cut."""
        segmenter = self.segmenter.to(videos[0].device)
        true, made = ([segmenter(_area(frame, size)) for frame in video[:: sgcs.EVERY]] for video in videos)
        return list(zip(true, made, strict=True)), self.described


def _stored(path: Path, times: range, size: Sequence[int]) -> tuple[list[Masks], str]:
    frames, name = read_masks(path)
    if frames and not frames.keys() & set(times):
        raise UserError(f"{path} has masks, but of none of the frames that SGCS takes: {list(times[:3])} and so on.")
    return [
        [(kind, _area(torch.from_numpy(mask)[None], size)[0].bool().numpy()) for kind, mask in frames.get(t, [])]
        for t in times
    ], name


class ReadyMade:
    is_published, described = False, None

    def __init__(self, true: Path, generated: Path) -> None:
        self.folders = true, generated
        self.files = [by_clip(folder.glob("*/*/*/[!.]*.npz")) for folder in self.folders]

    def files_of(self, clip: Clip) -> list[Path]:
        return [files[clip.name] for files in self.files if clip.name in files]

    def pairs(
        self, clip: Clip, videos: Sequence[Tensor], firsts: Sequence[int], size: Sequence[int]
    ) -> tuple[Pairs, dict[str, Any]]:
        paths = (
            files.get(clip.name, folder / f"{clip.name}.npz")
            for files, folder in zip(self.files, self.folders, strict=True)
        )
        (true, name), (made, other) = (
            _stored(path, range(first, first + len(videos[0]), sgcs.EVERY), size)
            for path, first in zip(paths, firsts, strict=True)
        )
        if name != other:
            raise UserError(f"{clip.name}: the true masks are by {name}, and the others by {other}. Use one segmenter.")
        return list(zip(true, made, strict=True)), {"name": f"ready-made masks by {name}"}


def mask_source(
    settings: LoopNavSettings, dino: DinoSettings, data: Path, clips: list[Clip], size: Sequence[int], for_videos: bool
) -> Segmented | ReadyMade:
    """`clips` are all those in the folder `data`, and `size` is that of the generated frames."""
    true = Path(settings.true_masks).expanduser() if settings.true_masks else data / "masks"
    if settings.segmenter == "masks":
        if not for_videos or not settings.masks:
            raise UserError("eval.loopnav.segmenter=masks is for `stabletrain score`, with eval.loopnav.masks set.")
        return ReadyMade(true, Path(settings.masks).expanduser())
    if settings.segmenter == "taught":
        return Segmented(Taught(dino, _examples(clips, true, size)))
    if settings.model:
        settings = settings.model_copy(update={"model": pretrained_source(settings.model, "eval.loopnav.model")})
    return Segmented((Sam3 if settings.segmenter == "sam3" else Ade20k)(settings))
