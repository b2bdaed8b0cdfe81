"""One recording, with its tables of actions and poses, as episodes."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch

from stabletrain.config.commands import ImportCommand, PoseConvention
from stabletrain.data.importing.action_tables import ActionReader
from stabletrain.data.importing.camera_files import places_by_name, with_kittis_world
from stabletrain.data.importing.pictures import pictures_in, repeats
from stabletrain.data.importing.pose_conventions import check_convention, converted
from stabletrain.data.importing.pose_tables import NWM_FILE, pose_columns, poses_in, read_poses
from stabletrain.data.importing.pose_times import places_among, pose_places, poses_at
from stabletrain.data.importing.resampling import Resampler
from stabletrain.data.importing.tables import Table
from stabletrain.data.importing.timeline import Alignment, Timeline, usual_step
from stabletrain.data.importing.timestamps import time_column
from stabletrain.data.importing.videos import durations, read_timed_frames
from stabletrain.data.motion import motion_actions
from stabletrain.data.store import Episode
from stabletrain.geometry.planar import is_planar
from stabletrain.utils.errors import UserError
from stabletrain.utils.pixels import shrink, size_text

LARGEST_KEPT = 320  # a side; no backbone here trains on larger frames, and their store would be huge


@dataclass
class Recording:
    name: str
    clips: list[Path]
    """Several, where it is there in several containers."""
    actions: list[Path] = field(default_factory=list)
    poses: list[Path] = field(default_factory=list)
    """The tables that its name claims. More than one of a kind is an error."""
    held_out: bool | None = None


def require_keepable(clip: Path, own: Sequence[int], size: Sequence[int] | None) -> None:
    if size is None and max(own) > LARGEST_KEPT:
        raise UserError(f"{clip} is {size_text(own)}. Set frame_size=[H,W] to the model's size.")


def _frames(
    clip: Path, command: ImportCommand, scratch: Path | None, counts: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray | None]:
    """The frames, each as often as `counts` say, and the seconds from the first to each, where the clip has times.

    They are spooled through a file, so that a long video takes no more memory than a short one.
    """
    shape, times, size = None, [], command.frame_size
    with tempfile.TemporaryFile(dir=scratch) as file:
        for number, (time, frame) in enumerate(read_timed_frames(clip, command.tone_map)):
            require_keepable(clip, frame.shape[1:], size)
            small = shrink(torch.tensor(frame), size).numpy() if size else frame
            file.writelines([small.tobytes()] * (1 if counts is None else counts[number]))
            shape = small.shape
            times.append(time)
        if shape is None:
            raise UserError(f"{clip} holds no frames. Write it again, or move it away.")
        file.flush()
        frames = np.memmap(file, np.uint8, "r+").reshape(-1, *shape)
    shown = np.sort(np.array(times, float))  # AVI gives them in the order of decoding, and None becomes NaN
    return frames, shown - shown[0] if (np.diff(shown) > 0).all() else None


def _held(clip: Path, lasting: np.ndarray, table: Table, command: ImportCommand) -> np.ndarray:
    """How many steps each frame of an animation lasts. The table tells merged frames from a pause or a slow one."""

    def fits(counts: np.ndarray) -> bool:
        return len(table.rows) in (counts.sum() - 1, counts.sum()) and not table.of_events

    readings, once = repeats(lasting)[: 1 if command.align == "time" else None], np.ones(len(lasting), int)
    if command.align == "rows" and fits(once):
        return once
    for group in (readings, [np.append(counts[:-1], 1) for counts in readings], [once]):
        if fitting := list({counts.tobytes(): counts for counts in group if fits(counts)}.values()):
            if len(fitting) > 1:
                raise UserError(
                    f"{clip} holds some frames for several steps, and a GIF's times are too coarse to tell how many. "
                    f"Save it as a video or as pictures or, if a step is exactly {lasting.min():g} ms, set align=time."
                )
            return fitting[0]
    return readings[0]


def _gathered(frames: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """`frames[chosen]` without a copy in memory: they are moved together, over the frames between them."""
    for place, frame in enumerate(chosen, chosen[0]):
        if place != frame:
            frames[place] = frames[frame]
    return frames[chosen[0] : chosen[0] + len(chosen)]


def _poses(
    own: list[Path], frames: np.ndarray, clip: Alignment, timeline: Timeline, reader: ActionReader
) -> tuple[np.ndarray, np.ndarray] | None:
    """From the clip's `own` table, or else that of its actions; and each frame's position among them, or NaN."""
    table, command = clip.table, clip.command
    if own:
        placed = read_poses(own[0], clip.count)
        raw, named = poses_in(placed), places_by_name(placed, clip.clip)
        places = pose_places(placed, clip, timeline) if named is None else named
        table.notes += placed.notes
    elif command.poses != "none" and pose_columns(table, reader.names):
        whole = np.delete(np.arange(len(table.rows)), table.nulls)
        placed = replace(table, rows=[table.rows[number] for number in whole])
        raw = poses_in(placed, reader.names)
        places = places_among(timeline.starts[whole], timeline.frames, usual_step(timeline.starts))
    else:
        return None
    if lacking := timeline.keep(np.isfinite(places)):
        table.notes.append(f"{lacking} of its frames have no pose, and are left out.")
    if not timeline.pieces:
        raise UserError(
            f"{placed.path} has poses for no two frames in a row of {clip.clip}. Mend it, or set poses=none."
        )
    convention = with_kittis_world(placed, PoseConvention.within(command))
    is_known = (placed.is_vpt or placed.path.name == NWM_FILE) and convention == PoseConvention()
    if command.check_poses and not is_known:
        table.notes += check_convention(placed.path, raw, places, frames, convention)
    return converted(raw, convention), places


def _actions_table(recording: Recording, reader: ActionReader, frames: int) -> Table:
    """A recording with only poses gets idle rows, which take their motion from the poses later."""
    if recording.actions:
        return reader.table(recording.actions[0], frames)
    path, idle = recording.poses[0], dict.fromkeys(reader.names, 0)
    if path.name != NWM_FILE:
        note = "The actions are the poses' motion on the ground, without climbing, tilting or rolling."
        return Table(path, [(line, dict(idle)) for line in range(1, frames)], notes=[note])
    table = read_poses(path)
    return replace(table, rows=[(line, idle | {"frame": cells["frame"]}) for line, cells in table.rows])


def read_recording(
    recording: Recording, reader: ActionReader, command: ImportCommand, scratch: Path | None = None
) -> list[Episode]:
    """An episode for each stretch between its gaps."""
    clip, name = recording.clips[0], recording.name
    for found in (recording.actions, recording.poses):
        if len(found) > 1:
            raise UserError(f"{found[0]} and {found[1]} both belong to {clip.name}. Move one away.")
    if not (recording.actions or (recording.poses and is_planar(reader.space))):
        step = "Put a .csv, .jsonl or .npy of its name beside it"
        step += ", or set actions=nwm to take them from its poses" * bool(recording.poses)
        raise UserError(f"{clip} has no actions. {step}; or move it away.")
    frames, shown = _frames(clip, command, scratch)
    for twin in recording.clips[1:]:
        other, _ = _frames(twin, command, scratch)
        if other.shape != frames.shape or not all(map(np.array_equal, other, frames)):
            raise UserError(f"{clip} and {twin} share a name, but their frames differ. Rename one, or move it away.")
    table = _actions_table(recording, reader, len(frames))
    if (lasting := durations(clip)) is not None and (counts := _held(clip, lasting, table, command)).max() > 1:
        frames, _ = _frames(clip, command, scratch, counts)
        shown = np.append(0, np.repeat(lasting / counts, counts)[:-1].cumsum()) / 1000
    numbers = pictures_in(clip)[1] if clip.is_dir() else None
    alignment = Alignment(clip, len(frames), shown, numbers, table, time_column(table, reader.names), command)
    timeline = alignment.timeline()
    resampler, episodes = Resampler(reader.space, timeline, reader.vectors(table)), []
    poses = _poses(recording.poses, frames, alignment, timeline, reader)
    for number, chosen in enumerate(timeline.pieces, 1):
        actions = resampler.actions(timeline.frames[chosen])
        episode = Episode(name, _gathered(frames, chosen), actions, held_out=recording.held_out)
        if poses:
            episode.poses = poses_at(poses[1][chosen], poses[0])
            episode.actions = actions if recording.actions else motion_actions(episode.poses, reader.space).round(5)
        if len(timeline.pieces) > 1:
            episode.name, episode.recording = f"{name}#{number}", name
        episodes.append(episode)
    episodes[0].notes = [*timeline.notes, *table.notes]
    return episodes
