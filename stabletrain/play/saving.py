"""A walk as files: a video for a slide, and its loop for `eval.protocol`."""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from stabletrain.config.yaml_files import dump_yaml
from stabletrain.play.trail import Trail
from stabletrain.report.pictures import side_by_side, write_frames
from stabletrain.storage.outputs import writable
from stabletrain.utils.files import replacing, write_text

SLIDE_WIDTH = 1280  # pixels, at least, of all models together
LONGEST_NAME = 40  # characters that fit above a picture, beside the step


def _captions(names: Sequence[str]) -> list[str]:
    """A long path keeps its end, unless only its beginning tells the models apart."""
    ends = [name if len(name) <= LONGEST_NAME else f"…{name[1 - LONGEST_NAME :]}" for name in names]
    return ends if len(set(ends)) == len(ends) else list(names)


def _slides(names: Sequence[str], pictures: Sequence[Sequence[np.ndarray]]) -> Iterator[np.ndarray]:
    captions = _captions(names)
    for step, row in enumerate(pictures):
        # `side_by_side` at least doubles them again.
        factor = math.ceil(SLIDE_WIDTH / (2 * len(row) * max(picture.shape[2] for picture in row)))
        enlarged = (picture.repeat(factor, axis=1).repeat(factor, axis=2) for picture in row)
        yield side_by_side(dict(zip(captions, enlarged, strict=True)), step)


def save_walk(folder: Path, names: Sequence[str], pictures: Sequence[Sequence[np.ndarray]], trail: Trail) -> str:
    """Write `walk-N.mp4`, and `walk-N.yaml` if the `trail` has a protocol, for the first free N. Says what it wrote.

    `pictures` has, for each step, a picture (3,H,W) from each of the models that `names` lists.
    """
    folder = writable(folder, "out", lambda place: True)  # it only ever adds files
    paths = (folder / f"walk-{number}.mp4" for number in itertools.count(1))
    video = next(path for path in paths if not path.exists() and not path.with_suffix(".yaml").exists())
    with replacing(video) as partial:
        write_frames(_slides(names, pictures), partial)
    if (protocol := trail.protocol()) is None:
        return f"Saved the video as {video} with no protocol, which needs steps with inverses since the mark."
    part = f"from the view of step {trail.left_at} straight to that of step {trail.turned_at}, and back"
    write_text(file := video.with_suffix(".yaml"), f"# Of {video.name}: {part}.\n{dump_yaml(protocol)}")
    return f"Saved all {len(pictures) - 1} steps as {video} and the last loop, {part}, as eval.protocol={file}"
