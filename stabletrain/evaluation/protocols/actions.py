"""The actions of a loop, as `eval.loop` describes them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stabletrain.config.actions import ActionSpace
from stabletrain.config.evaluation import EvalSettings
from stabletrain.utils.errors import UserError

DEGREES_PER_UNIT = 0.5  # in judging which pose is nearest, two map units count as a degree


class NoLoop(UserError):
    """The action space offers no action that can be undone."""


@dataclass(frozen=True)
class Loop:
    actions: np.ndarray
    """(S, A). Frame 0 is a, and frame S is c."""
    turn: int
    """Which frame is b."""
    retraced: int
    """N, if the way back undoes the N steps out one by one, and so passes the same views. Otherwise 0."""

    def partners(self, poses: np.ndarray | None = None) -> np.ndarray:
        """For each frame after b, the outward frame at its pose. True `poses` allow for momentum."""
        if poses is None:
            return np.maximum(self.retraced - np.arange(1, len(self.actions) - self.turn + 1), 0)
        gaps = poses[self.turn + 1 :, None] - poses[: self.turn + 1]
        angles = (gaps[..., 3:] + 180) % 360 - 180
        return (np.abs(angles).sum(-1) + DEGREES_PER_UNIT * np.linalg.norm(gaps[..., :3], axis=-1)).argmin(axis=1)


def outward_action(space: ActionSpace, settings: EvalSettings) -> np.ndarray:
    names = settings.action or space.loop
    if not names:
        raise NoLoop(
            f"No loop can be formed: the action space ({space.name}) names no action with an opposite. "
            "If the game has one, set data.actions, as in data.actions=atari/Pong."
        )
    action = space.vector(names)
    if settings.loop.back == "inverse" and (not space.invertible(action) or (space.invert(action) == action).all()):
        pairs = ", ".join(name for pair in space.opposites[:3] for name in pair) or "it has none"
        raise UserError(f"eval.action: {names} has no opposite in {space.name}. Use one that has ({pairs}).")
    return action


class Route:
    """Builds loops. Whatever does not fit the action space is refused on construction."""

    def __init__(self, space: ActionSpace, settings: EvalSettings) -> None:
        self.space, self.settings = space, settings.loop
        out, back, half = settings.loop.out, settings.loop.back, settings.loop.half_step
        self.outward = outward_action(space, settings) if out == "repeat" else None
        self._out = self._listed("out", out) if isinstance(out, list) else None
        self._back = self._listed("back", back) if isinstance(back, list) else None
        self._half = self._listed("half_step", [half]) if half else None
        if settings.loop.rest and space.kind == "discrete" and not space.idle:
            raise UserError(f"eval.loop.rest: {space.name} has no idle action to rest with. Set it to 0.")
        if out == "recorded" and not space.has_inverses:
            raise NoLoop(f"No loop can be formed: {space.name} has no opposite actions. Set data.actions.")
        if self._out is not None and back == "inverse" and not (able := space.invertible(self._out)).all():
            step = int(able.argmin())
            raise UserError(f"eval.loop.out: step {step + 1}, {out[step]}, has no inverse. List the way back too.")

    def _listed(self, key: str, steps: list[list[str]]) -> np.ndarray:
        vectors = []
        for number, names in enumerate(steps, 1):
            try:
                vectors.append(self.space.vector(names))
            except UserError as error:
                raise UserError(f"eval.loop.{key}, step {number}: {error}") from error
        return np.stack(vectors)

    @property
    def is_recorded(self) -> bool:
        return self.settings.out == "recorded"

    def can_follow(self, recorded: np.ndarray) -> bool:
        """Whether these recorded actions make a way out."""
        moves = (recorded != self.space.vector()).any()
        return bool(moves and (self.settings.back != "inverse" or self.space.invertible(recorded).all()))

    def loop(self, length: int, recorded: np.ndarray | None = None) -> Loop:
        source = self._out if self._out is not None else recorded if self.is_recorded else [self.outward] * length
        out = np.array(source, dtype=np.float32)[:length]
        back = self.space.invert(out[::-1]) if self.settings.back == "inverse" else out
        back = back if self._back is None else self._back
        if self._half is not None:
            back = np.concatenate([self._half, back[1:], self._half])
        rest = np.tile(self.space.vector(), (self.settings.rest, 1))
        retraces = self.settings.back == "inverse" and self._half is None
        return Loop(np.concatenate([out, rest, back, rest]), length + len(rest), length if retraces else 0)

    def describe(self) -> dict[str, Any]:
        """Only what departs from the paper's loop is named, so that its scores compare across releases."""
        names = None if self.outward is None else self.space.label(self.outward)
        departures = self.settings.model_dump(exclude={"name"}, exclude_defaults=True)
        return {"outward_action": names, **({"loop": departures} if departures else {})}
