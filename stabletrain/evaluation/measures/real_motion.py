"""What real data says that a loop should be like: how its actions move the picture, and what clips look like."""

from itertools import islice

import numpy as np
import torch
from torch import Tensor

from stabletrain.config.actions import ActionSpace
from stabletrain.data.store import EpisodeStore
from stabletrain.evaluation.measures.checks import TRACKED, is_unsteady
from stabletrain.evaluation.protocols.footage import Footage
from stabletrain.geometry.alignment import align_steps, motion
from stabletrain.geometry.stillness import differs
from stabletrain.metrics.fvd import FEWEST_FRAMES, I3d, frechet_distance
from stabletrain.metrics.intervals import Score
from stabletrain.utils.errors import UserError
from stabletrain.utils.pixels import to_float
from stabletrain.utils.randomness import generator

MOST_STEPS, FEWEST_STEPS = 64, 5  # real steps behind an action's typical motion
STEPS_PER_EPISODE = 8
SEARCHED_EPISODES = 256  # so that a rare action does not make a scoring read all the data
FIRST_PERSON = {"csgo", "dmlab", "loopnav", "minecraft", "nwm", "nwm-loopnav", "vpt"}  # their loops move the camera


def step_motion(before: Tensor, after: Tensor, overlay: Tensor | None = None) -> np.ndarray:
    """For pairs of frames, (…,S,5): the motion right, down and outwards, how well they match, and 1 if anything moved.

    A camera has moved, however slowly, if following it removes most of the mismatch.
    """
    before, after = to_float(before), to_float(after)
    found = align_steps(before, after, overlay=overlay)
    moved = (2 * (1 - found.match) < 1 - found.unmoved_match) | differs(before.flatten(0, -4), after.flatten(0, -4))
    steps = torch.cat([motion(found.homography), found.match[:, None], moved[:, None]], dim=1)
    return steps.unflatten(0, before.shape[:-3]).cpu().numpy()


class TypicalMotion:
    """The median motion of the recorded steps that took a given action; a continuous one, within a quarter step."""

    def __init__(self, store: EpisodeStore, space: ActionSpace, overlay: Tensor | None = None) -> None:
        self.store, self.space, self.overlay = store, space, overlay
        self._known: dict[bytes, np.ndarray] = {}

    def _measure(self, action: np.ndarray) -> np.ndarray:
        store = self.store
        taken = (
            (episode, t)
            for episode in range(min(len(store), SEARCHED_EPISODES))
            for t in np.flatnonzero(np.abs(self.space.encode(store.actions(episode)) - action).max(1) <= 0.25)[
                :STEPS_PER_EPISODE
            ]
        )
        pairs = [store.frames(episode)[t : t + 2] for episode, t in islice(taken, MOST_STEPS)]
        if len(pairs) < FEWEST_STEPS:
            return np.full(6, np.nan)
        before, after = torch.from_numpy(np.stack(pairs)).unbind(1)
        steps = step_motion(before, after, self.overlay)
        tracked, moved = steps[:, 3] >= TRACKED, steps[:, 4].mean()
        steps = steps[tracked] if tracked.mean() > 0.5 else steps
        return np.append(np.median(steps[:, :4], axis=0), [moved, is_unsteady(steps)])

    def __call__(self, actions: np.ndarray) -> np.ndarray:
        """(S,6): as `step_motion` gives it, and 1 if its size varies. NaN for an action that the data hardly has."""
        for action in actions:
            if action.tobytes() not in self._known:
                self._known[action.tobytes()] = self._measure(action)
        return np.stack([self._known[action.tobytes()] for action in actions])


class RealClips:
    """FVD's two sets of `count` clips."""

    def __init__(self, footage: Footage, frames: int, count: int) -> None:
        if frames < FEWEST_FRAMES or count < 2:
            raise UserError(
                f"FVD needs at least 2 loops of {FEWEST_FRAMES} frames, not {count} of {frames}. Raise eval.episodes "
                "or eval.length, or set eval.fvd=false."
            )
        self.footage, self.frames, lengths = footage, frames, footage.store.lengths
        self._features: np.ndarray | None = None
        for stride in range(frames, 0, -1):  # they overlap as little as they can
            places = [(e, t) for e in footage.episodes for t in range(0, lengths[e] - frames + 1, stride)]
            if len(places) >= 2 * count:
                self.stride = stride
                self.places = [places[i] for i in generator("real clips").permutation(len(places))[: 2 * count]]
                return
        raise UserError(
            f"FVD needs {2 * count} real clips of {frames} frames, half of them for its real-against-real value, and "
            f"the held-out episodes hold {len(places)}. Give whole recordings, lower eval.episodes, or set "
            "eval.fvd=false."
        )

    def score(self, i3d: I3d, generated: np.ndarray, device: torch.device) -> Score:
        if self._features is None:
            clips = (self.footage.frames(e, t, self.frames) for e, t in self.places)
            self._features = np.stack([i3d.features(clip, device) for clip in clips])
        real, other = np.split(self._features, 2)
        return {
            "mean": frechet_distance(generated, real),
            "ci95": None,
            "n": len(generated),
            "undefined": 0,
            "real_against_real": frechet_distance(other, real),
            "frames": self.frames,
            "real_clip_stride": self.stride,
        }
