"""Cutting training clips from episodes. A clip is a function of its key, and of nothing else."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from stabletrain.config.actions import ActionSpace
from stabletrain.data.codes import CodeCache
from stabletrain.data.store import EpisodeStore
from stabletrain.utils.errors import UserError

REWIND_TRIES = 2000
CANDIDATES = 8


@dataclass(frozen=True)
class Rewinding:
    """A share of the clips turn around somewhere, and show the frames before that point backwards."""

    name: str
    share: float
    by_inverse_actions: bool
    """Label a step back with its action's inverse; otherwise keep the action and mark the step."""


@dataclass(frozen=True)
class Lookback:
    """Windows also carry the `frames` frames before their context, and perhaps a pose for every frame."""

    frames: int
    poses: Callable[[int, np.ndarray], np.ndarray] | None = None
    """From an episode and positions in it."""
    share: float = 0.0
    """Of the clips that are each the best of several by `merit`."""
    merit: Callable[[np.ndarray, int], float] | None = None
    """From a clip's poses, lookback included, and its number of targets."""


@dataclass
class Clip:
    episode: int
    frames: np.ndarray
    """(L,) positions in the episode. Negative ones lie before its start, and are padding."""
    actions: np.ndarray
    """(L-1, A). Action t leads from frame t to frame t+1."""
    inverse: np.ndarray
    """(L-1,) bool: the step undoes its action, rather than takes it."""


class Clips:
    """Clips of `context` frames and then some targets, none of which is padding."""

    def __init__(
        self,
        store: EpisodeStore,
        episodes: Sequence[int],
        space: ActionSpace,
        context: int,
        padding: str = "zeros",
        rewindings: Sequence[Rewinding] = (),
        lookback: Lookback | None = None,
        history: int = 0,
    ) -> None:
        """With a `history`, each window begins so many frames before its context, and `lookback` must be given."""
        self.history = history
        self.store = store
        self.episodes = np.array(episodes)
        self.space = space
        self.context = context
        self.padding = padding
        self.rewindings = rewindings
        self.lookback = lookback
        self.codes: CodeCache | None = None  # if set, windows also carry their frames' codes
        self.with_pixels = True  # otherwise their frames are 0×0, and the store's are not read
        self.full_past = 1  # frames before the targets that an upsampler in training is given at its size
        # Upstream's zeros are action 0 in a discrete space, and the zero vector, not idle, in a multi-hot one.
        zero = np.zeros((1,) if space.kind == "discrete" else (1, space.size))
        self._padding_action = space.vector() if padding == "repeat" else space.encode(zero)[0]

    @property
    def past(self) -> int:
        """The frames that a window has before its targets."""
        return self.context + max(self.history, self.lookback.frames if self.lookback else 0)

    @property
    def most_targets(self) -> int:
        return int(self.store.lengths[self.episodes].max()) - 1

    def draw(self, rng: np.random.Generator, targets: int) -> Clip:
        lot = rng.random()
        for rewinding in self.rewindings:
            lot -= rewinding.share
            if lot < 0:
                return self.draw_rewound(rng, targets, rewinding)
        if (back := self.lookback) and (merit := back.merit) and (poses := back.poses) and rng.random() < back.share:
            clips = [self._draw_forward(rng, targets) for _ in range(CANDIDATES)]
            return max(clips, key=lambda c: merit(poses(c.episode, self.trail(c).clip(0)), targets))
        return self._draw_forward(rng, targets)

    def trail(self, clip: Clip) -> np.ndarray:
        """The clip's positions, after those of the lookback or the history."""
        return np.concatenate([clip.frames[0] + np.arange(self.context - self.past, 0), clip.frames])

    def _draw_forward(self, rng: np.random.Generator, targets: int) -> Clip:
        """Uniformly among all stretches of `targets` frames that follow at least one real frame."""
        ends = np.maximum(self.store.lengths[self.episodes] - targets, 0).cumsum()
        lot = rng.integers(ends[-1])
        which = int(np.searchsorted(ends, lot, side="right"))
        first_target = 1 + lot - (ends[which - 1] if which else 0)
        frames = np.arange(first_target - self.context, first_target + targets)
        episode = int(self.episodes[which])
        return Clip(episode, frames, self._actions(episode, frames[:-1]), np.zeros(len(frames) - 1, bool))

    def _actions(self, episode: int, taken_at: np.ndarray) -> np.ndarray:
        vectors = self.space.encode(self.store.actions(episode)[np.maximum(taken_at, 0)])
        vectors[taken_at < 0] = self._padding_action
        return vectors

    def draw_rewound(self, rng: np.random.Generator, targets: int, rewinding: Rewinding) -> Clip:
        """A clip that turns at a place drawn uniformly from those at which it can: at its first frame,
        within the context, or among the targets."""
        for _ in range(REWIND_TRIES):
            clip = self._draw_forward(rng, targets)
            steps = len(clip.actions)
            for turn in rng.permutation(steps):
                back = clip.frames[turn] - 1 - np.arange(steps - turn)
                if back[-1] < 0:
                    continue
                undone = self._actions(clip.episode, back)  # action t joins frames t and t+1
                if rewinding.by_inverse_actions:
                    if not self.space.invertible(undone).all():
                        continue
                    undone = self.space.invert(undone)
                clip.frames[turn + 1 :], clip.actions[turn:] = back, undone
                clip.inverse[turn:] = not rewinding.by_inverse_actions
                return clip
        raise UserError(
            f"methods.{rewinding.name} found nothing to rewind in {REWIND_TRIES} windows: the episodes are "
            "too short, or their actions have no inverses. Check data.actions, or turn the method off."
        )

    def _before(self, clip: Clip, start: int) -> np.ndarray:
        """(1, A): the action that led to the frame at `start`. Zeros if there is none, or it was undone."""
        if start:
            return clip.actions[start - 1 : start] * ~clip.inverse[start - 1]
        return self._actions(clip.episode, clip.frames[:1] - 1) * (clip.frames[0] > 0)

    def _frames(self, episode: int, positions: np.ndarray) -> np.ndarray:
        if not self.with_pixels:
            return np.zeros((len(positions), 3, 0, 0), np.uint8)
        return np.asarray(self.store.frames(episode)[positions.clip(0)])

    def window(self, clip: Clip, start: int, targets: int) -> dict[str, np.ndarray]:
        """The arrays for part of a clip. `grey` marks the frames that the model must see as zeros."""
        trail = self.trail(clip)[start : start + self.past + targets]
        if self.history:  # the recording leads up to the clip
            before = clip.frames[0] + np.arange(-self.history, 0)
            parts = (
                (before, clip.frames),
                (self._actions(clip.episode, before), clip.actions),
                (np.zeros(self.history, bool), clip.inverse),
            )
            clip = Clip(clip.episode, *map(np.concatenate, parts))
        stop = start + self.history + self.context + targets
        positions, earlier = clip.frames[start:stop], {}
        if back := self.lookback:
            earlier = {
                "older": self._frames(clip.episode, trail[: -len(positions)]),
                "present": trail[:-targets] >= 0,
                **({"poses": back.poses(clip.episode, trail.clip(0))} if back.poses else {}),
            }
        if self.codes:
            earlier["codes"] = self.codes.read(clip.episode, positions.clip(0))
        return earlier | {
            "frames": self._frames(clip.episode, positions),
            "grey": (positions < 0) & (self.padding == "zeros"),
            "actions": clip.actions[start : stop - 1],
            "before": self._before(clip, start),
            "inverse": clip.inverse[start : stop - 1],
        }
