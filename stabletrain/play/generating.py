"""`stabletrain generate`: a video of an open-ended rollout, for one model or several side by side."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from stabletrain.config.actions import ActionSpace
from stabletrain.config.schema import Config
from stabletrain.data.dataset import find_data, open_dataset
from stabletrain.data.full_size import FullSize
from stabletrain.data.recording.simulator import gives_poses
from stabletrain.evaluation.protocols.replay.drift import recorded_steps
from stabletrain.evaluation.protocols.starts import choose_starts
from stabletrain.models.base import WorldModel
from stabletrain.models.enlarging import Enlarger, full_frames_wanted
from stabletrain.play.models import open_side_by_side
from stabletrain.report.pictures import side_by_side, write_frames
from stabletrain.storage.outputs import writable
from stabletrain.utils.errors import UserError, summary
from stabletrain.utils.files import replacing
from stabletrain.utils.pixels import shrink
from stabletrain.utils.terminal import progress_bar, say

USUAL_STEPS, MOST_STEPS = 256, 100_000
CHUNK = 32  # frames that are held at a time


@dataclass
class Beginning:
    frames: np.ndarray
    """(T,3,H,W): the real ones."""
    between: np.ndarray
    poses: np.ndarray | None
    shown: list[Tensor]
    """For each model, the last real frames that it needs at the size that it draws, (·,3,H,W)."""
    onwards: np.ndarray | None = None
    """The actions that were recorded next."""


def listed_actions(text: str, space: ActionSpace) -> np.ndarray:
    """From steps such as `w*10, w mouse_x_-60*5, idle`."""
    vectors, counts = [], []
    for step in filter(None, map(str.strip, text.split(","))):
        names, star, count = (part.strip() for part in step.partition("*"))
        if star and not (count.isdecimal() and len(count) < 10 and int(count)):
            raise UserError(f"--actions: {step} has no count after its *. Write it as in w*10.")
        spelt = {name.lower(): name for name in space.names}
        words = [spelt.get(word.lower(), word) for word in names.split() if word.lower() != "idle" or "idle" in spelt]
        try:
            vectors.append(space.vector(words))
        except UserError as error:
            raise UserError(f"--actions: {error}") from error
        counts.append(int(count or 1))
    if not 0 < sum(counts) <= MOST_STEPS:
        raise UserError(f"--actions: list from 1 to {MOST_STEPS:,} steps, as in 'w*10, w mouse_x_-60*5, idle'.")
    return np.repeat(vectors, counts, axis=0)


def _factor(model: WorldModel, config: Config) -> int:
    return 1 if config.eval.resolution == "dynamics" else model.upsampling_factor or 1


def _from_picture(path: Path, models: list[WorldModel], config: Config) -> Beginning:
    try:
        with Image.open(path) as image:
            picture = torch.tensor(np.array(ImageOps.exif_transpose(image).convert("RGB"))).movedim(2, 0)
    except (OSError, Image.DecompressionBombError) as error:
        raise UserError(f"--picture: {path} cannot be read: {summary(error)}. Give a PNG or a JPEG.") from error
    size, space = models[0].frame_size, models[0].action_space
    shown = [shrink(picture[None], [side * _factor(model, config) for side in size]) for model in models]
    return Beginning(shrink(picture, size)[None].numpy(), np.zeros((0, space.size), np.float32), None, shown)


def _from_data(models: list[WorldModel], config: Config, steps: int) -> Beginning:
    size, space = models[0].frame_size, models[0].action_space
    dataset = open_dataset(find_data(config.data, size), config.data, size, space, on_demand=True)
    store, episodes = dataset.store, dataset.held_out("test")
    start = choose_starts(store, episodes, config.eval.model_copy(update={"episodes": 1}), at_rest=False)[0][0]
    otherwise = "draw the small frames with eval.resolution=dynamics"
    sizes = [(FullSize(dataset, _factor(m, config), otherwise), full_frames_wanted(m, start.context)) for m in models]
    shown = [full.ending_at(start.episode, start.position, count) for full, count in sizes]
    onwards = [store.actions(episode)[t] for episode, t in recorded_steps(store, episodes, start, steps)]
    return Beginning(
        np.array(store.frames(start.episode)[start.frames]),
        space.encode(store.actions(start.episode)[start.actions]),
        np.array(store.poses(start.episode))[start.frames] if gives_poses(store) else None,
        [torch.from_numpy(frames) for frames in shown],
        space.encode(np.stack(onwards)) if onwards else None,
    )


def _frames(model: WorldModel, begin: Beginning, real: Tensor, actions: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """The last of the `real` frames, and those that follow it."""
    world = model.start(
        begin.frames[None], begin.between[None], seed, None if begin.poses is None else begin.poses[None]
    )
    enlarger = Enlarger(model, world, real[None]) if real.shape[1:] != begin.frames.shape[1:] else None
    yield real[-1].numpy()
    for number, chunk in enumerate(model.encode_actions(actions[None], leading=2).split(CHUNK, dim=1)):
        drawn = world.run(chunk)
        yield from (enlarger(drawn, seed + number) if enlarger else drawn)[0].cpu().numpy()


def generate(
    references: list[str],
    overrides: dict[str, Any],
    to: Path,
    steps: int | None,
    listed: str | None,
    picture: Path | None,
) -> None:
    """A list of actions that is shorter than `steps` is repeated."""
    if to.suffix.lower() != ".mp4":
        raise UserError(f"--to: {to} is not an .mp4 file. Name one, such as rollout.mp4.")
    to = writable(to, "--to")
    if picture and not listed:
        raise UserError("--picture has no recorded actions. List some, as in --actions 'w*10, mouse_x_-60*16'.")
    with ExitStack() as stack:
        named, config = open_side_by_side(references, overrides, stack)
        models = list(named.values())
        actions = listed_actions(listed, models[0].action_space) if listed is not None else None
        steps = steps or (USUAL_STEPS if actions is None else len(actions))
        begin = _from_picture(picture, models, config) if picture else _from_data(models, config, steps)
        if (actions := begin.onwards if actions is None else actions) is None:
            raise UserError("The data records no actions. List some, as in --actions 'w*10, mouse_x_-60*16'.")
        actions = np.array(list(itertools.islice(itertools.cycle(actions), steps)))
        runs = [_frames(m, begin, real, actions, config.eval.seed) for m, real in zip(models, begin.shown, strict=True)]
        pictures = (
            side_by_side(dict(zip(named, frames, strict=True)), step)
            for step, frames in enumerate(zip(*runs, strict=True))
        )
        with replacing(to) as partial, progress_bar(transient=True) as bar:
            write_frames(bar.track(pictures, steps + 1, description="Generating"), partial)
    say(f"Wrote {to}: {steps} steps after {len(begin.frames)} real frame(s).")
