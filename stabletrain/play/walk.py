"""One walk through several models at once: stepping, marking a view, returning to it, and saving."""

import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stabletrain.config.evaluation import MAX_STEPS
from stabletrain.models.base import WorldModel
from stabletrain.models.enlarging import full_frames_wanted
from stabletrain.play.keys import key_map, offered_keys, pressed_names
from stabletrain.play.models import AGAIN
from stabletrain.play.saving import save_walk
from stabletrain.play.starts import Opening, Starts
from stabletrain.play.trail import Step, Trail
from stabletrain.play.viewer import Viewer, frame_url
from stabletrain.play.words import action_words, model_words
from stabletrain.utils.errors import UserError
from stabletrain.utils.pixels import size_text

CANDIDATE_STARTS = 8


class Walk:
    """Each public method is one of the server's routes, and gives what the page should show.

    The start is the first mark. With `upsample`, a model that has an upsampler shows that one's pictures.
    """

    def __init__(
        self, models: Mapping[str, WorldModel], starts: Starts, out: Path, seed: int, upsample: bool = True
    ) -> None:
        self.models, self.starts, self.out, self.seed, self.upsample = models, starts, out, seed - 1, upsample
        self.space = next(iter(models.values())).action_space
        self.keys, self._recorded = key_map(self.space), starts.recorded_actions(self.space)
        self._identity, self._marks = uuid.uuid4().hex, 0
        self.saved: list[str] = []
        """What each save wrote, in words."""
        self.restart()

    def restart(self) -> dict[str, Any]:
        """Begin a new walk from another real frame."""
        self.seed += 1
        longest = max(self.models.values(), key=lambda model: model.context_length)
        opening = self.starts.opening(longest, self.seed, among=CANDIDATE_STARTS)
        self.viewers, self._about = zip(*(self._begin(name, opening) for name in self.models), strict=True)
        self.frames: list[Sequence[np.ndarray]] = [[viewer.picture for viewer in self.viewers]]
        self.actions: list[np.ndarray] = []
        self.trail = Trail(self.space)
        for action in opening.sliding_actions:
            self.trail.add([name for name in self.space.label(action) if name not in self.space.idle])
        self._come_to_rest()
        self._saved = len(self.actions)
        return self.mark()

    def _begin(self, name: str, opening: Opening) -> tuple[Viewer, dict[str, Any]]:
        """A model at the start, and what the page says of it."""
        model, full_size, note = self.models[name], None, ""
        if self.upsample and model.upsampling_factor:
            count = full_frames_wanted(model, len(opening.frames))
            full_size = self.starts.full_size(opening, model.upsampling_factor, count)
            note = (
                " Its upsampler is not shown, since the data has no frames of its size to start from."
                if full_size is None
                else f" Its upsampler enlarges {size_text(model.frame_size)} to {size_text(full_size.shape[2:])}."
            )
        viewer = Viewer(model, opening, full_size)
        words = model_words(name.removesuffix(AGAIN), model, viewer.recalls)
        return viewer, {"words": words + note, "recalls": viewer.recalls}

    def pulse(self) -> dict[str, Any]:
        """Just enough for a page to tell whether what it shows is out of date."""
        return {"walk": self._identity, "mark": self._marks, "steps": len(self.actions)}

    def _shown(self, message: str = "") -> dict[str, Any]:
        trail, away = self.trail, self.trail.away
        is_back = trail.has_left and not away and not trail.sliding
        return self.pulse() | {
            "frames": [frame_url(viewer.frame) for viewer in self.viewers],
            "views": [viewer.shown(is_back) for viewer in self.viewers],
            "away": away,
            "sliding": trail.sliding,
            "is_back": is_back,
            "obstacle": trail.obstacle and action_words(self.space, trail.obstacle),
            "caveats": trail.caveats,
            "unsaved": len(self.actions) - self._saved,
            "message": message,
            "saved": self.saved,
        }

    def look(self) -> dict[str, Any]:
        """All that the page shows, with what changes only at a mark."""
        keys = offered_keys(self.space, self._recorded)
        words = {key: " + ".join(action_words(self.space, name) for name in names) for key, names in keys.items()}
        return self._shown() | {
            "names": list(self.models),
            "about": self._about,
            "marked": [frame_url(viewer.marked_frame) for viewer in self.viewers],
            "marked_pictures": [frame_url(viewer.marked_picture) for viewer in self.viewers],
            "keys": keys,
            "key_words": words,
            "keys_are_recorded": self._recorded is not None,
        }

    def mark(self) -> dict[str, Any]:
        """Come to rest and mark the view there, since no return ends at a view that was marked in a slide."""
        self._come_to_rest()
        self.trail, self._marks = Trail(self.space, len(self.actions)), self._marks + 1
        for viewer in self.viewers:
            viewer.mark()
        return self.look()

    def _take(self, step: Step) -> None:
        if len(self.actions) >= MAX_STEPS // 2:
            raise UserError(f"A walk has at most {MAX_STEPS // 2:,} steps. Save it, and start anew.")
        action = self.space.vector(step)
        for viewer in self.viewers:
            viewer.step(action)
        self.frames.append([viewer.picture for viewer in self.viewers])
        self.actions.append(action)
        self.trail.add([name for name in step if name not in self.space.idle])

    def _come_to_rest(self) -> None:
        while self.trail.sliding:
            self._take([])

    def step(self, held: Sequence[str]) -> dict[str, Any]:
        """One step with these keys held. With none, it is an idle step, if the action space has one."""
        names = pressed_names(self.space, self.keys, held)
        if names or self.space.kind != "discrete" or self.space.idle:
            self._take(names)
        return self._shown()

    def retrace(self) -> dict[str, Any]:
        """One step towards the mark, by the inverse action. The models draw it like any other."""
        if name := self.trail.obstacle:
            raise UserError(f"There is no way back, since {name} has no inverse. Walk back yourself, or mark anew.")
        if self.trail.away:
            self._take(self.trail.step_back())
        return self._shown()

    def back(self) -> dict[str, Any]:
        """As `retrace`, but the last step also comes to rest, for a caller that takes no idle steps of its own."""
        if (shown := self.retrace())["away"]:
            return shown
        self._come_to_rest()
        return self._shown("Back at the mark.")

    def save(self) -> dict[str, Any]:
        """Write the whole walk as a video, and the last loop from the mark as a protocol."""
        if not self.actions:
            raise UserError("There is nothing to save yet. Walk a little first.")
        self.saved.append(save_walk(self.out, list(self.models), self.frames, self.trail))
        self._saved = len(self.actions)
        return self._shown()
