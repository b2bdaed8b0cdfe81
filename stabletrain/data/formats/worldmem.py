"""WorldMem's Minecraft episodes (Xiao et al.): a video, beside an `.npz` of MineDojo's actions and of poses.

Row t of the actions leads into frame t.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from stabletrain.config.actions import ActionSpace
from stabletrain.config.data import DataSettings
from stabletrain.data.formats.file_lists import DAMAGED, found_within, npz_episodes, reading, stamp
from stabletrain.data.formats.fitting import as_given, in_steps, stretched
from stabletrain.data.importing.videos import read_frames
from stabletrain.data.store import Episode, Preview, Source, split_facts
from stabletrain.utils.errors import UserError

SETTLING = 100  # frames at the start, which the authors never use, as their quality is low
LEVEL, DEGREES = 12, 15  # the camera's bin of no turn, and the size of a bin
_BINS = (3, 3, 4, 25, 25, 8, 244, 36)
_BUTTONS = {0: ("forward", "back"), 1: ("left", "right"), 2: ("jump", "sneak", "sprint"), 5: ("use", "drop", "attack")}
_CRAFT, _EQUIP, _PLACE, _DESTROY = range(4, 8)  # the other values of column 5. Column 7 gives their slot
_SPLITS = {"training": "train", "train": "train", "validation": "validation", "test": "test"}


def _is_episode(path: Path) -> bool:
    with suppress(UserError), reading(path), np.load(path, allow_pickle=False) as file:
        return "poses" in file and "video" not in file and file["actions"].ndim == 2
    return False


def _arrays(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The actions and poses of the frames after `SETTLING`. Some files lack the first frame's pose."""
    with reading(path, DAMAGED), np.load(path, allow_pickle=False) as file:
        actions, poses = file["actions"], file["poses"].astype(float)
    if actions.shape[1:] != (8,) or poses.shape not in ((len(actions), 5), (len(actions) - 1, 5)):
        raise UserError(
            f"{path} has actions {actions.shape} and poses {poses.shape}, and WorldMem's are (T,8) and (T,5). "
            "Move it away."
        )
    if not all(np.isin(column, range(count)).all() for column, count in zip(actions.T, _BINS, strict=True)):
        raise UserError(f"{path} has actions that are none of MineDojo's. Move it away.")
    if len(actions) < SETTLING + 2:
        raise UserError(f"{path} has {len(actions)} frames, and the first {SETTLING} are never used. Move it away.")
    return actions[SETTLING:].astype(int), poses[SETTLING - len(actions) :]


def _vectors(actions: np.ndarray, space: ActionSpace, path: Path) -> np.ndarray:
    values = {
        name: actions[:, column] == code for column, names in _BUTTONS.items() for code, name in enumerate(names, 1)
    }
    takes_item, slot = np.isin(actions[:, 5], (_EQUIP, _PLACE)), actions[:, 7]
    if np.isin(actions[:, 5], (_CRAFT, _DESTROY)).any() or (slot[takes_item] > 8).any():
        raise UserError(f"{path} crafts, destroys or unpacks an item, for which there is no key. Move it away.")
    values["use"] |= actions[:, 5] == _PLACE
    values |= {f"hotbar_{number + 1}": takes_item & (slot == number) for number in range(9)}
    values["camera_pitch"], values["camera_yaw"] = (actions[:, 3:5].T - LEVEL) * DEGREES
    return in_steps(np.column_stack([values.get(name, np.zeros(len(actions))) for name in space.names]), space)


def _read(path: Path, facts: dict[str, Any], space: ActionSpace, size: Sequence[int]) -> Episode:
    (actions, poses), video = _arrays(path), path.with_suffix(".mp4")
    if not video.is_file():
        raise UserError(f"{video.name} is not beside {path}. Restore that, or move it away.")
    frames = stretched(islice(read_frames(video), SETTLING, None), size)
    if len(frames) != len(actions):
        raise UserError(f"{video} does not have the {SETTLING + len(actions)} frames of {path.name}. Copy both again.")
    x, y, z, pitch, yaw = poses.T  # Minecraft's y is up, and its yaw grows to the right from the z axis
    ours = np.column_stack([-z, -x, y, (360 - yaw) % 360 - 180, pitch])
    return Episode(frames=frames, actions=_vectors(actions[1:], space, path), poses=ours, **facts)


def _length(path: Path) -> int:
    return len(_arrays(path)[0])


def find(path: Path, frame_size: Sequence[int], settings: DataSettings) -> Source | None:
    some = islice(found_within(path, "*.npz", 5), 8) if path.is_dir() else [path] * (path.suffix == ".npz")
    if not any(map(_is_episode, some)):
        return None
    files = npz_episodes(path)
    names = [file.relative_to(path.parent).with_suffix("").parts for file in files]
    splits = [next((_SPLITS[part] for part in reversed(name) if part in _SPLITS), "train") for name in names]
    has_split = set(splits) != {"train"}
    space, readers, previews = as_given(ActionSpace.named("worldmem"), settings.actions, may_rename=False), {}, {}
    for file, parts, split in zip(files, names, splits, strict=True):
        facts = {"name": "/".join(parts[1:] or parts), **split_facts(split if has_split else None)}
        key = stamp(*filter(Path.is_file, [file, file.with_suffix(".mp4")]))
        readers[key] = partial(_read, file, facts, space, frame_size)
        previews[key] = Preview(facts, partial(_length, file))
    details = {"action_space": space.declaration()}
    identity = [str(path), list(frame_size), has_split, details]
    return Source("worldmem", identity, readers, details, previews=previews, compressed=True)
