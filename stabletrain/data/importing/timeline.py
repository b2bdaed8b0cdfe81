"""Which frames of a clip become steps, and which rows of its table lie between them.

A row lasts from its own time to the next row's. Where frames or rows are missing the clip is cut, so that no episode,
and so no training window, spans a gap.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from stabletrain.config.commands import ImportCommand
from stabletrain.data.importing.tables import MAX_ROWS, Table
from stabletrain.data.importing.timestamps import check_order, frame_numbers, likely_unit, require_rising, row_times
from stabletrain.utils.errors import UserError

FRAME_GAP = 1.5  # usual intervals between two frames, beyond which one is missing
ROW_GAP = 1.75  # the same for a log, whose clock jitters more
STALL = 2.5  # and for a log that has a row for each frame, so that none of its rows can be missing
NEAR = 0.25  # of an interval: two times that differ by less are the same
USUAL_RATE = 20  # only for telling the unit of the timestamps beside pictures


@dataclass
class Timeline:
    starts: np.ndarray
    ends: np.ndarray
    """Of each row. In seconds, or in frames where there is a row for each."""
    frames: np.ndarray
    """The time of each frame on that clock."""
    pieces: list[np.ndarray]
    """For each unbroken stretch, the numbers of its frames."""
    of_events: bool = False
    """The rows come at no steady rate, so a movement belongs to the moment of its row."""
    notes: list[str] = field(default_factory=list)
    logged: np.ndarray | None = None
    """When each row begins by the table's own timestamps, in seconds."""

    def keep(self, frames: np.ndarray) -> int:
        """Leave out the frames that are not marked, cut the pieces there, and count those frames."""
        lost = sum(int((~frames[piece]).sum()) for piece in self.pieces)
        parts = (part for piece in self.pieces for part in np.split(piece, np.flatnonzero(np.diff(frames[piece])) + 1))
        self.pieces = [part for part in parts if len(part) > 1 and frames[part[0]]]
        return lost

    def cut_at(self, rows: list[int]) -> None:
        """Leave out the steps that touch one of these rows."""
        parts = []
        for piece in self.pieces:
            begun = np.searchsorted(self.starts[rows], self.frames[piece[1:]])
            ended = np.searchsorted(self.ends[rows], self.frames[piece[:-1]], "right")
            parts += np.split(piece, np.flatnonzero(begun > ended) + 1)
        self.pieces = [part for part in parts if len(part) > 1]


@dataclass
class _Marks:
    """The moments between which steps lead."""

    times: np.ndarray
    frames: np.ndarray
    joined: np.ndarray
    """Whether a step leads from each to the next."""
    step: float

    def only(self, kept: np.ndarray) -> "_Marks":
        places = np.flatnonzero(kept)
        joined = (np.diff(places) == 1) & self.joined[places[:-1]]
        return replace(self, times=self.times[places], frames=self.frames[places], joined=joined)


def _period(times: np.ndarray) -> float:
    return float(np.median(np.diff(times)))


def usual_step(times: np.ndarray) -> float:
    """Between times that differ. 1 if none do."""
    waits = np.diff(times)
    return float(np.median(waits[waits > 0])) if (waits > 0).any() else 1.0


def overlap(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether two series of times run side by side at all, as they do on one clock."""
    return bool(max(one[0], other[0]) < min(one[-1], other[-1]))


def _due(clip: Path, shown: np.ndarray, rows: int) -> np.ndarray:
    """The times at which frames were due at the usual rate. A slow last frame may last for several `rows`."""
    waits, usual = np.diff(shown), _period(shown)
    quick = np.quantile(waits, 0.2, method="lower")
    if quick < 0.85 * usual and np.sum(np.abs(waits - quick) <= 0.07 * quick) >= max(5, len(waits) / 5):
        usual = quick  # most of it is slow
    period = waits[np.abs(waits - usual) <= 0.07 * usual].mean() if usual in waits else usual  # times are rounded
    if shown[-1] > MAX_ROWS * period:
        raise UserError(f"{clip} has a gap of {waits.max() / period:.0f} frames. Cut it up there, or set align=rows.")
    beats = np.append(0, np.where(waits > FRAME_GAP * period, (waits / period).round(), 1).cumsum())
    if np.abs(beats - shown / period).max() <= 0.5:  # whole frames were dropped, if any
        due = np.interp(np.arange(beats[-1] + 1), beats, shown)
    else:
        due = np.arange(round(shown[-1] / period) + 1) * period
    beyond = rows - len(due) if rows - len(due) < round(waits[-2:].min() / period) else 0
    return np.append(due, due[-1] + period * np.arange(1, beyond + 1))


def nearest(among: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The position in the sorted `among` that is nearest to each of `times`."""
    return np.searchsorted((among[1:] + among[:-1]) / 2, times)


def _every_frame(shown: np.ndarray) -> _Marks:
    return _Marks(shown, np.arange(len(shown)), np.diff(shown) <= FRAME_GAP * _period(shown), _period(shown))


def _nearest_frames(shown: np.ndarray, times: np.ndarray, step: float, notes: list[str]) -> _Marks:
    """A dropped frame breaks nothing, as long as every mark has a frame near it."""
    frames = nearest(shown, times)
    off = np.abs(shown[frames] - times)
    is_near = off <= max(0.55 * _period(shown), NEAR * step)
    if (most := off[is_near].max(initial=0)) > 0.1 * step:
        notes.append(f"The video's rate is no multiple of the steps', so frames are up to {most * 1e3:.0f} ms off.")
    is_new = ~(is_near & np.append(False, is_near[:-1] & (np.diff(frames) == 0)))
    return _Marks(times[is_new], frames[is_new], np.ones(is_new.sum(), bool), step).only(is_near[is_new])


def _at_rate(clip: Path, shown: np.ndarray, first: float, rate: float, notes: list[str]) -> _Marks:
    if rate * _period(shown) > 1.05:
        raise UserError(f"rate={rate:g} is above the {1 / _period(shown):.3g} frames a second of {clip}. Lower it.")
    if (steps := int((shown[-1] - first) * rate + NEAR)) > 100 * len(shown):
        raise UserError(f"{clip} has {len(shown)} frames in {shown[-1]:.0f} s, too few for rate={rate:g}. Cut it up.")
    return _nearest_frames(shown, first + np.arange(steps + 1) / rate, 1 / rate, notes)


def _cut(marks: _Marks, stride: int, notes: list[str], in_seconds: bool) -> list[np.ndarray]:
    """The positions among `marks` of each piece that has a step."""
    breaks = np.flatnonzero(~marks.joined)
    if breaks.size:
        missing = np.diff(marks.times)[breaks] - marks.step
        gaps = [
            f"{max(lost, marks.step):.3g} s " * in_seconds + f"after frame {frame}"
            for lost, frame in zip(missing, marks.frames[breaks[:5]], strict=False)
        ]
        more = f" and {len(breaks) - 5} more" if len(breaks) > 5 else ""
        notes.append(
            f"It is cut into episodes at its gaps: {', '.join(gaps)}{more}. A lower rate= bridges short gaps, and "
            "align=rows keeps a clip whole that has a row for each frame."
        )
    pieces = (piece[::stride] for piece in np.split(np.arange(len(marks.times)), breaks + 1))
    return [piece for piece in pieces if len(piece) > 1]


@dataclass
class Alignment:
    """Lays out the timeline of one clip."""

    clip: Path
    count: int
    """Of its frames."""
    shown: np.ndarray | None
    """The seconds from its first frame to each, if it has such times."""
    numbers: np.ndarray | None
    """Those in the names of its pictures, which are times or count frames."""
    table: Table
    column: str | None
    """The table's timestamps."""
    command: ImportCommand
    origin: float = 0
    """The second of its first frame, where its pictures' names give one."""
    notes: list[str] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        """How long it lasts, if only as a guess."""
        return self.count / USUAL_RATE if self.shown is None else self.shown[-1]

    def timeline(self) -> Timeline:
        if self.count < 2:
            raise UserError(f"{self.clip} has one frame, and an episode needs two. Move it away.")
        align = self.command.align if self.command.log_offset is None else "time"
        per_frame = len(self.table.rows) in (self.count - 1, self.count) and not self.table.of_events
        logged = self._logged(needed=not per_frame or align == "time") if align != "rows" else None
        self._read_times_in_names(logged)
        shown = self.shown
        if self.command.log_offset is not None and (logged is None or shown is None):
            raise UserError(f"log_offset needs a video and a timestamp column, which {self.clip} lacks. Leave it out.")
        if self.table.of_events and (logged is None or shown is None):
            raise UserError(
                f"{self.table.path} lists presses and releases, so {self.clip} needs times too. Give a video, or "
                "pictures that are named by their seconds, and leave align=rows out."
            )
        if align != "rows" and self.numbers is not None:
            timeline = self._by_numbers(self.numbers, logged, per_frame)
        elif align == "rows" or shown is None:
            timeline = self._by_rows(logged)
        elif logged is None:
            timeline = self._without_timestamps(shown, per_frame)
        elif per_frame and align == "auto" and self._pairs_in_order(shown, logged):
            timeline = self._by_rows(logged)
        else:
            starts = self._on_the_videos_clock(shown, logged)
            if self.table.of_events:  # nothing happened before the first
                early = max(starts[0], 0)
                starts[0], logged[0] = starts[0] - early, logged[0] - early
            timeline = self._by_time(shown, starts)
        timeline.logged = logged
        timeline.cut_at(self.table.nulls)
        if not timeline.pieces:
            raise UserError(
                f"{self.clip} gives no step: none leads from one frame to another, with a row between them. "
                "Lower stride, change rate, or move it away.",
                *self.notes,
            )
        return timeline

    def _read_times_in_names(self, logged: np.ndarray | None) -> None:
        """Fractions are times. So are whole numbers that lie far apart, if they fit the log or tell a date."""
        if (numbers := self.numbers) is None:
            return
        since = (numbers - numbers[0]).astype(float)
        seconds = self.seconds if logged is None else float(np.ptp(logged)) or self.seconds
        unit = 1.0 if logged is None and numbers.dtype.kind == "f" else likely_unit(since, seconds)
        as_long = logged is not None and (2 / 3 < since[-1] * unit / seconds < 1.5 or overlap(numbers * unit, logged))
        if numbers.dtype.kind == "f" or (_period(since) >= 8 and (as_long or numbers[0] > 1e9)):
            self.shown, self.origin, self.numbers = since * unit, numbers[0] * unit, None

    def _by_numbers(self, numbers: np.ndarray, logged: np.ndarray | None, per_frame: bool) -> Timeline:
        """Pictures are matched with the column `frame`, or else taken to be due at even steps of their numbers."""
        rows, since = frame_numbers(self.table), (numbers - numbers[0]).astype(float)
        due, is_auto = _due(self.clip, since, len(self.table.rows)), self.command.align == "auto"
        if rows is not None and overlap(rows, numbers) and len(self.table.rows) in (len(due) - 1, len(due)):
            if _period(rows) != _period(since):  # it only counts the rows
                rows = None
            elif rows[0] != numbers[0] and is_auto:
                raise UserError(
                    f"The pictures of {self.clip} begin at {numbers[0]}, and the column frame of {self.table.path} at "
                    f'{rows[0]:.0f}. If it names the pictures, set align=time, and otherwise "ignore=[frame]".'
                )
        if rows is not None and per_frame and np.array_equal(rows, numbers[: len(rows)]):
            return self._by_rows(logged, since, is_ordered=True)
        if rows is None or not overlap(rows, numbers):
            if self._has_a_row_for_each(since, due, per_frame, logged):
                return self._by_rows(logged, since)
            starts = due[: len(self.table.rows)]
        else:
            starts = rows - numbers[0]
        self._require_a_clock(logged, self.command.rate)
        unit = 1.0 if logged is None else np.ptp(logged) / np.ptp(starts)
        return self._by_time(since * unit, starts * unit, in_seconds=logged is not None)

    def _require_a_clock(self, clock: np.ndarray | None, needed: object) -> None:
        if clock is None and needed:
            raise UserError(f"{self.clip} has no times to go by. Add a timestamp column, or use stride= alone.")

    def _logged(self, needed: bool) -> np.ndarray | None:
        """The rows' times. A table with a row for each frame does without, if they are unreadable or too coarse."""
        if self.column is None or len(self.table.rows) < 2:
            return None
        try:
            times = row_times(self.table, self.column, self.seconds)
            is_coarse = np.median(np.diff(np.sort(times))) == 0 and len(np.unique(times)) < self.count
            if is_coarse and not self.table.of_events:
                raise UserError(f"{self.table.path}: {self.column} is too coarse to tell rows apart. Log finer times.")
        except UserError:
            if needed:
                raise
            self.notes.append(f"The column {self.column} holds no usable times, so rows are taken in their order.")
            return None
        require_rising(self.table, self.column, times)
        return times

    def _lost_one(self, shown: np.ndarray, logged: np.ndarray) -> bool:
        """Whether the counts only agree by chance: both keep the video's beat, but skip different beats."""
        period = _period(shown)
        beats, shown_beats = (np.diff(times) / period for times in (logged, shown))
        if np.abs(beats - beats.round()).max() > NEAR or logged[-1] - logged[0] > shown[-1] + NEAR * period:
            return False
        return bool(beats.round().min() > 0 and (beats.round() != shown_beats.round()[: len(beats)]).any())

    def _pairs_in_order(self, shown: np.ndarray, logged: np.ndarray) -> bool:
        """For a row for each frame. An even video may be written at a rate that its recorder did not keep."""
        rows, period = len(logged), _period(shown)
        if self.origin and overlap(logged, self.origin + shown) and logged[0]:
            return bool(np.abs(logged - self.origin - shown[:rows]).max() < period)
        if self._lost_one(shown, logged):
            return False
        apart = np.abs(logged - logged[0] - shown[:rows]).max()
        if apart > FRAME_GAP * period and np.diff(shown).max() > FRAME_GAP * period:
            raise UserError(
                f"{self.table.path} has a row for each frame of {self.clip}, but their times differ by up to "
                f"{apart:.3g} s. If the times are right, set align=time, and otherwise align=rows."
            )
        return True

    def _require_rows_for(self, frames: int, is_ordered: bool = False) -> None:
        table, rows = self.table, len(self.table.rows)
        if rows not in (frames - 1, frames):
            dropped = f", and dropped {frames - self.count} more" if frames > self.count else ""
            by_time = ", or a timestamp column to align them by" if self.shown is not None and not self.column else ""
            raise UserError(
                f"{self.clip} has {self.count} frames{dropped}, but {table.path} has {rows} rows of actions, the last "
                f"in row {table.rows[-1][0] if rows else 0}. Give {frames - 1} or {frames}{by_time}; row t leads from "
                "frame t to the next."
            )
        if table.gaps == 1 and rows == frames - 1:
            raise UserError(f"{table.path} has an empty row, which may or may not be a step. Fill it in, or remove it.")
        if not is_ordered:
            check_order(table)

    def _has_a_row_for_each(
        self, shown: np.ndarray, due: np.ndarray, per_frame: bool, logged: np.ndarray | None = None
    ) -> bool:
        """If frames were dropped, the table has a row either for each that is left, or for each that was `due`."""
        is_auto, waits = self.command.align == "auto", np.diff(shown)
        if waits.max() <= FRAME_GAP * _period(shown) and per_frame:
            return True
        if len(due) > self.count and per_frame and len(self.table.rows) == len(due) - 1 and is_auto:
            if logged is not None:
                return bool(np.diff(logged)[min(int(waits.argmax()), len(logged) - 2)] > FRAME_GAP * _period(logged))
            raise UserError(
                f"{self.clip} dropped a frame after frame {waits.argmax()}, and {self.table.path} may or may not have "
                "a row for it. If it has, set align=time, and otherwise align=rows."
            )
        if len(due) == self.count or (per_frame and is_auto):
            return True
        self._require_rows_for(len(due))
        return False

    def _without_timestamps(self, shown: np.ndarray, per_frame: bool) -> Timeline:
        if self._has_a_row_for_each(shown, due := _due(self.clip, shown, len(self.table.rows)), per_frame):
            return self._by_rows(None)
        return self._by_time(shown, due[: len(self.table.rows)])

    def _by_rows(
        self, logged: np.ndarray | None, numbers: np.ndarray | None = None, is_ordered: bool = False
    ) -> Timeline:
        """Pictures are missing where their `numbers` skip."""
        self._require_rows_for(self.count, is_ordered)
        rows, shown, command = len(self.table.rows), self.shown, self.command
        if logged is not None:
            logged = np.append(logged, logged[-1] + _period(logged))[: self.count] - logged[0]
        clock = logged if shown is None else shown
        if shown is not None and command.align == "rows":
            clock = np.arange(self.count) * _period(shown)
        self._require_a_clock(clock, command.rate or (command.align == "time" and numbers is None))
        if clock is not None and command.rate:
            marks = _at_rate(self.clip, clock, 0, command.rate, self.notes)
        else:
            marks = _every_frame(np.arange(self.count, dtype=float) if clock is None else clock)
            marks.joined |= shown is None
            if numbers is not None:
                marks.joined &= _every_frame(numbers).joined
        if logged is not None and _period(logged) > 0:  # a recorder that stalled, and wrote an even video all the same
            step, waits = _period(logged), np.diff(logged[marks.frames])
            stalled = waits > (np.diff(marks.frames) * FRAME_GAP + STALL - FRAME_GAP) * step
            if (stalled & marks.joined).any():
                marks = _Marks(logged[marks.frames], marks.frames, marks.joined & ~stalled, float(np.median(waits)))
        pieces = [marks.frames[p] for p in _cut(marks, command.stride, self.notes, clock is not None)]
        times = np.arange(self.count + 1.0)
        return Timeline(times[:rows], times[1 : rows + 1], times[:-1], pieces, notes=self.notes)

    def _on_the_videos_clock(self, shown: np.ndarray, logged: np.ndarray) -> np.ndarray:
        """The log's clock is either the video's, or another on which the video begins at the first row."""
        if self.command.log_offset is not None:
            return logged - logged[0] - self.command.log_offset
        if self.origin and overlap(logged, self.origin + shown):
            return logged - self.origin
        if self.table.of_events:
            if logged[0] < -1 or logged[-1] > 1.1 * shown[-1] + 1:
                raise UserError(
                    f"The events of {self.table.path} are not timed from the start of {self.clip}. Give the seconds "
                    "from the first event to the first frame, as in log_offset=-1.5 if the video began earlier."
                )
            return logged.copy()
        step, seconds = max(_period(shown), _period(logged)), shown[-1] + _period(shown)
        end = logged[-1] + _period(logged)
        is_own = abs(logged[0]) > NEAR * step and abs(end - logged[0] - seconds) <= abs(end - seconds)
        if abs(end - logged[0] * is_own - seconds) > max(3 * _period(shown), min(3 * step, 1), min(seconds / 10, 1)):
            raise UserError(
                f"{self.clip} lasts {seconds:.2f} s and {self.table.path} {end - logged[0]:.2f} s, so it is unclear "
                "how they lie. Give the seconds from the first row to the first frame: log_offset=0 if they begin "
                "together."
            )
        if is_own:
            self.notes.append("The log has a clock of its own. Its first row is taken to be at the first frame.")
        return logged - logged[0] * is_own

    def _by_time(self, shown: np.ndarray, starts: np.ndarray, in_seconds: bool = True) -> Timeline:
        waits, rate = np.diff(starts), self.command.rate
        period = float(np.median(waits[waits > 0])) if waits.any() else _period(shown)
        is_steady = np.mean(np.abs(waits - period) <= period / 2) >= 0.8 and not self.table.of_events
        near = NEAR * min(period, _period(shown)) if is_steady else 1e-3
        if rate:
            first = shown[min(int(np.searchsorted(shown, starts[0] - near)), len(shown) - 1)]
            marks = _at_rate(self.clip, shown, first, rate, self.notes)
        elif is_steady and period > 1.1 * _period(shown):
            marks = _nearest_frames(shown, starts, period, self.notes)
        else:
            marks = _every_frame(shown)
        ends = np.append(starts[1:], starts[-1] + (period if is_steady else marks.step))
        if self.table.of_events:  # nor after the last
            ends[-1] = max(ends[-1], shown[-1] + marks.step)
        holes = np.flatnonzero(is_steady & (waits > ROW_GAP * period) & (waits - period > marks.step / 2))
        ends[holes] = starts[holes] + period
        edges = np.append(starts, ends[-1])
        closest = edges[nearest(edges, marks.times)]
        marks.times = np.where(np.abs(closest - marks.times) <= near, closest, marks.times)
        in_hole = np.searchsorted(ends[holes] + near, marks.times) > np.searchsorted(
            starts[holes + 1], marks.times, "right"
        )
        marks = marks.only((marks.times >= starts[0]) & (marks.times <= ends[-1]) & ~in_hole)
        marks.joined &= np.diff(np.searchsorted(starts[holes + 1], marks.times, "right")) == 0
        if len(marks.times) and (outside := shown[-1] - np.ptp(marks.times)) > 2 * marks.step:
            self.notes.append(f"The log does not cover {outside / shown[-1]:.0%} of the clip, which is left out.")
        pieces = [marks.frames[p] for p in _cut(marks, self.command.stride, self.notes, in_seconds)]
        times = shown.copy()
        times[marks.frames] = marks.times
        return Timeline(starts, ends, times, pieces, not is_steady, self.notes)
