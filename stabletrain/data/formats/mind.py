"""MIND (Ye et al.): clips from Unreal Engine, each a folder with `video.mp4` and `action.json`.

A key's code is 0 for none, and 1 or 2 for its two ways, as the authors' scoring reads it. Their README differs.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stabletrain.config.actions import ActionSpace
from stabletrain.data.formats.file_lists import found_within, natural, reading, stamp
from stabletrain.data.formats.fitting import stretched
from stabletrain.data.importing.videos import read_frames
from stabletrain.data.store import Episode, Preview, Source, split_facts
from stabletrain.utils.errors import UserError
from stabletrain.utils.files import read_json
from stabletrain.utils.terminal import say

LOG, VIDEO = "action.json", "video.mp4"
KEYS = ("ws", "ad", "ud", "lr")  # in the order of the names in mind.yaml
MAX_BYTES = 64 << 20
OTHER_SPEEDS = "action_space_test"


@dataclass
class Log:
    codes: np.ndarray
    """(T,4)"""
    poses: np.ndarray
    mark: int | None
    """The first frame to be predicted."""

    @classmethod
    def read(cls, path: Path) -> "Log":
        with reading(path, "is missing, or no log of MIND's"):
            if path.stat().st_size > MAX_BYTES:
                raise UserError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB. Check the file.")
            content = read_json(path)
            rows, mark = content["data"], content.get("mark_time")
            eye = "camera" if "camera_pos" in rows[0] else "actor"
            codes = np.array([[row[key] for key in KEYS] for row in rows], float)
            times = [float(row["time"]) for row in rows] + [float(content.get("total_time", len(rows)))]
            raw = np.array([[row[f"{eye}_{part}"][a] for part in ("pos", "rpy") for a in "xyz"] for row in rows], float)
        if times != list(range(len(rows) + 1)):
            raise UserError(f"{path}: its {len(rows)} rows do not count from time 0 up to total_time. Copy it again.")
        if not np.isin(codes, (0, 1, 2)).all():
            raise UserError(f"{path}: {', '.join(KEYS)} must each be the number 0, 1 or 2. Correct it.")
        if mark is not None and mark not in range(len(rows) + 1):
            raise UserError(f"{path}: mark_time is {mark!r}, and no number of one of its frames. Correct it.")
        # Unreal counts in centimetres. Its y and its yaw grow to the right, and its pitch upwards.
        poses = raw[:, [0, 1, 2, 5, 4, 3]] * [0.01, -0.01, 0.01, -1, -1, 1] + 0.0
        return cls(codes, poses, int(mark) if mark and mark < len(rows) else None)

    def actions(self) -> np.ndarray:
        """(T-1,8). The authors' scoring has a row's keys lead out of its frame, but the format does not say.

        So they lead into it where that agrees better with when the poses turn, and when they begin to move.
        """
        turns = ((np.diff(self.poses[:, 3:5], axis=0) + 180) % 360 - 180).round(2) != 0
        moves = np.diff(self.poses[:, :2], axis=0).round(4).any(axis=1)

        def misfit(own: np.ndarray) -> int:
            begun = np.diff(np.stack([own[:, :2].any(axis=1), moves]).astype(int), prepend=0) > 0
            return int(((own[:, [3, 2]] != 0) != turns).sum() + (begun[0] != begun[1]).sum())

        codes = min(self.codes[:-1], self.codes[1:], key=misfit)
        return (codes[..., None] == (1, 2)).reshape(len(codes), 2 * len(KEYS))


def _read(clip: Path, facts: dict[str, Any], size: Sequence[int]) -> Episode:
    log, frames = Log.read(clip / LOG), stretched(read_frames(clip / VIDEO), size)
    if len(frames) != len(log.codes):
        raise UserError(f"{clip / VIDEO} has {len(frames)} frames for {len(log.codes)} rows of {LOG}. Copy both again.")
    return Episode(frames=frames, actions=log.actions(), poses=log.poses, **facts)


def _clips(path: Path) -> list[Path]:
    """Those at other speeds are a test of their own, and are read only where there are no others."""
    logs, videos = ({file.parent for file in found_within(path, name, 5)} for name in (LOG, VIDEO))
    clips = sorted(logs | videos, key=natural) if logs & videos else []
    usual = [clip for clip in clips if clip.parent.name != OTHER_SPEEDS]
    if 0 < len(usual) < len(clips):
        say(f"MIND's {OTHER_SPEEDS} is left out, as its keys move at other speeds. To use it, give that folder.")
    return usual or clips


def find(path: Path, frame_size: Sequence[int]) -> Source | None:
    clips = _clips(path)
    training = [clip for clip in clips if clip.parent.name not in ("mem_test", OTHER_SPEEDS)]
    # MIND has no validation clips, and its test must not pick the best checkpoint.
    splits = (
        dict.fromkeys(clips, "test") | dict.fromkeys(training, "train") | dict.fromkeys(training[1::10], "validation")
    )
    readers, previews, marks = {}, {}, {}
    for clip, split in splits.items():
        name = clip.relative_to(path).as_posix() if clip != path else clip.name
        own = split_facts(split if clips != training else None)
        key = stamp(*filter(Path.is_file, [clip / LOG, clip / VIDEO]), member=f"{name} {own}")
        readers[key], previews[key] = (
            partial(_read, clip, {"name": name, **own}, frame_size),
            Preview({"name": name, **own}),
        )
        with suppress(UserError):  # a bad clip is named when its turn comes
            log = Log.read(clip / LOG)
            marks[name], previews[key].length = log.mark, partial(len, log.codes)
    details = {"action_space": ActionSpace.named("mind").declaration(), "marks": marks}
    return Source("mind", [str(path), list(frame_size)], readers, details, previews=previews) if clips else None
