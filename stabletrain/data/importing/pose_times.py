"""Which pose belongs to which frame. A table of poses has its own clock, and may begin and end when it likes."""

import numpy as np

from stabletrain.data.importing.tables import Table
from stabletrain.data.importing.timeline import NEAR, ROW_GAP, STALL, Alignment, Timeline, nearest, overlap, usual_step
from stabletrain.data.importing.timestamps import check_order, frame_numbers, require_rising, row_times, time_column
from stabletrain.utils.errors import UserError


def places_among(poses: np.ndarray, frames: np.ndarray, step: float | None = None) -> np.ndarray:
    """For the time of each of `frames`, a position among the times of `poses`. NaN outside them, and in their gaps."""
    steps = usual_step(poses) if step is None else step, usual_step(frames)
    places = np.interp(frames, poses, np.arange(len(poses)), np.nan, np.nan)
    waits = np.diff(poses, append=np.inf)[np.nan_to_num(places).astype(int)]
    places[waits > ROW_GAP * max(steps)] = np.nan
    closest = nearest(poses, frames)
    return np.where(np.abs(poses[closest] - frames) <= NEAR * min(steps), closest, places)


def _on_clock(timeline: Timeline, clock: np.ndarray) -> np.ndarray:
    """Each frame's time, on a clock that gives each row of actions one."""
    inside = timeline.frames.clip(timeline.starts[0], timeline.starts[-1])
    beyond = (timeline.frames - inside) * usual_step(clock) / usual_step(timeline.starts)
    return np.interp(inside, timeline.starts, clock) + beyond


def _by_time(placed: Table, times: np.ndarray, clip: Alignment, timeline: Timeline) -> np.ndarray | None:
    """None where the times add nothing to a pose for each frame."""
    logged = None if timeline.logged is None else _on_clock(timeline, timeline.logged)
    own = logged if clip.shown is None else clip.origin + clip.shown
    if (offset := clip.command.pose_offset) is not None:
        if own is None:
            raise UserError(f"pose_offset needs frames that have times, and {clip.clip} has none. Leave it out.")
        return places_among(times - times[0] - offset, own - own[0])
    if logged is not None and overlap(times, logged):
        return places_among(times, logged)
    if own is None:
        return None
    step, is_shared = usual_step(own), overlap(times, own)
    begins_with_it = not is_shared or abs(times[0] - own[0]) <= max(NEAR * step, 1e-3)
    as_long = abs(np.ptp(times) - np.ptp(own)) <= 2 * max(step, usual_step(times))
    if len(times) == clip.count and begins_with_it and np.diff(own).max() < ROW_GAP * step:
        if np.diff(times).max() < STALL * usual_step(times):
            return None
    elif is_shared and (begins_with_it or clip.origin or not as_long):
        return places_among(times, own)
    elif as_long and not is_shared:
        return places_among(times - times[0], own - own[0])
    shared = f", or {own[0] - times[0]:g} if they share a clock" * (not begins_with_it)
    raise UserError(
        f"{placed.path} runs from {times[0]:.2f} to {times[-1]:.2f} s and {clip.clip} from {own[0]:.2f} to "
        f"{own[-1]:.2f} s, so it is unclear how they lie. Give the seconds from the first pose to the first frame: "
        f"pose_offset=0 if they begin together{shared}. align=rows pairs pose t with frame t."
    )


def _by_number(numbers: np.ndarray, clip: Alignment, timeline: Timeline) -> np.ndarray | None:
    """None where the numbers may just count the rows."""
    counted = frame_numbers(clip.table)
    if counted is not None and overlap(numbers, frames := _on_clock(timeline, counted)):
        return places_among(numbers, frames)
    frames = np.arange(clip.count) if clip.numbers is None else clip.numbers
    is_plain = len(numbers) == clip.count and np.ptp(np.diff(numbers)) == np.ptp(np.diff(frames)) == 0
    return places_among(numbers, frames) if overlap(numbers, frames) and not is_plain else None


def pose_places(placed: Table, clip: Alignment, timeline: Timeline) -> np.ndarray:
    """For each frame, a position among the rows of `placed`, or NaN if it has no pose."""
    count, rows, places = len(placed.rows), len(timeline.starts), None
    if count > 1 and clip.command.align != "rows":
        if column := time_column(placed, ()):
            times = row_times(placed, column, clip.seconds)
            require_rising(placed, column, times)
            places = _by_time(placed, times, clip, timeline) if np.median(np.diff(times)) else None
        elif clip.command.pose_offset is not None:
            raise UserError(f"pose_offset needs a timestamp column, which {placed.path} lacks. Leave it out.")
        if places is None and (numbers := frame_numbers(placed)) is not None:
            places = _by_number(numbers, clip, timeline)
    if places is not None:
        return places
    check_order(placed)
    is_by_time = not np.array_equal(timeline.frames, np.arange(clip.count))
    if is_by_time and count == rows == clip.count and clip.command.align != "time":
        raise UserError(
            f"{placed.path} may have a pose for each frame or for each action. Add a column frame or timestamp."
        )
    if is_by_time and (count == rows or count == rows + 1 != clip.count):
        return places_among(np.append(timeline.starts, timeline.ends[-1])[:count], timeline.frames)
    if count != clip.count:
        raise UserError(f"{placed.path} has {count} poses for {clip.count} frames. Give one for each, or timestamps.")
    return np.arange(count, dtype=float)


def poses_at(places: np.ndarray, poses: np.ndarray) -> np.ndarray:
    """Between the two rows around each place, with yaw and any roll going the short way round."""
    before = places.astype(int)
    change = poses[np.ceil(places).astype(int)] - poses[before]
    change[:, 3::2] = (change[:, 3::2] + 180) % 360 - 180
    return poses[before] + (places - before)[:, None] * change
