"""Where the player is, counted in actions from the mark, and the way back there."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from stabletrain.config.actions import ActionSpace
from stabletrain.play.words import action_words, is_turn, is_walk

REST = 16  # idle steps after a walk, as in the scored protocols; they leave 1% of Doom's speed

Step = Sequence[str]
"""The names of the actions that are taken together, without the idle ones."""


@dataclass(frozen=True)
class _Leg:
    """The turning or the walking of one step."""

    names: tuple[str, ...]
    turns: bool
    with_a_walk: bool


def _as_steps(legs: Iterable[_Leg]) -> list[list[str]]:
    """A step turns first and walks then, so a turn that was made on the move can share one with the walk after it."""
    steps: list[list[str]] = []
    has_room = False
    for leg in legs:
        if has_room and not leg.turns:
            steps[-1] += leg.names
        else:
            steps.append(list(leg.names))
        has_room = leg.turns and leg.with_a_walk
    return steps


class Trail:
    """The steps since the mark that are not yet undone, whether the player undoes them by hand or asks to return.

    It knows nothing of walls, or of how many steps make a full circle.
    """

    def __init__(self, space: ActionSpace, steps: int = 0) -> None:
        """`steps` have been taken before the mark."""
        self.space, self.steps = space, steps
        self.left_at = self.turned_at = steps
        """The steps whose views the `protocol` goes from and to."""
        self.sliding = 0
        """How many more idle steps bring the player to rest."""
        self.caveats: list[str] = []
        """Why even a perfect model might not show the marked view at the end of the way back."""
        self._legs: list[_Leg] = []
        self._farthest: list[_Leg] = []
        self._can_idle = space.kind != "discrete" or bool(space.idle)
        self._inverses = {f"-{axis}": axis for axis in space.axes} | {axis: f"-{axis}" for axis in space.axes}
        for one, other in space.opposites:
            self._inverses |= {one: other, other: one}

    @property
    def away(self) -> int:
        """The length of the way back."""
        return len(_as_steps(reversed(self._legs)))

    @property
    def has_left(self) -> bool:
        """Whether the player has been away from the mark at all."""
        return bool(self._farthest)

    @property
    def obstacle(self) -> str | None:
        """A walk since the mark that no action undoes, if there is one."""
        return self._without_inverse(self._legs)

    def _without_inverse(self, legs: Iterable[_Leg]) -> str | None:
        return next((name for leg in legs for name in leg.names if name not in self._inverses), None)

    def _inverse(self, step: Step) -> list[str]:
        return [self._inverses[name] for name in step]

    def _note(self, caveat: str) -> None:
        if caveat not in self.caveats:
            self.caveats.append(caveat)

    def add(self, step: Step) -> None:
        """Count a step that was taken. An action such as a jump, which neither walks nor can be undone, is left out."""
        self.steps += 1
        kept = [name for name in step if name in self._inverses or is_walk(name)]
        for name in sorted({*step} - {*kept}):
            self._note(f"“{action_words(self.space, name)}” cannot be undone, so the way back leaves it out.")
        turn = [name for name in kept if is_turn(self.space, name)]
        walk = [name for name in kept if name not in turn]
        self.sliding = REST if walk and self._can_idle else max(0, self.sliding - 1)
        undone = [{self._inverses.get(name) for name in names} for names in (turn, walk)]
        if turn and walk and [set(leg.names) for leg in self._legs[-2:]] == undone:
            del self._legs[-2:]
            self._note("A curve that is walked backwards by hand ends a little to one side.")
        else:
            self._extend(turn, turns=True, with_a_walk=bool(walk))
            self._extend(walk, turns=False, with_a_walk=True)

    def _extend(self, names: Step, turns: bool, with_a_walk: bool) -> None:
        if new := tuple(name for name in names if not self._cancel(name, turns)):
            self.left_at, self.turned_at = self.left_at if self._legs else self.steps - 1, self.steps
            self._legs.append(_Leg(new, turns, with_a_walk))
            self._farthest = list(self._legs)

    def _cancel(self, name: str, turns: bool) -> bool:
        """Strike out the latest inverse of `name`. Turns add up in any order, as do walks, but not past each other."""
        for place, leg in reversed(list(enumerate(self._legs))):
            if leg.turns != turns:
                break
            if (inverse := self._inverses.get(name)) in leg.names:
                rest = tuple(other for other in leg.names if other != inverse)
                self._legs[place : place + 1] = [_Leg(rest, turns, leg.with_a_walk)] if rest else []
                return True
        return False

    def step_back(self) -> list[str]:
        """The next step towards the mark, for a player who is `away` and has no `obstacle`."""
        return self._inverse(_as_steps(reversed(self._legs[-2:]))[0])

    def protocol(self) -> dict[str, Any] | None:
        """The loop for `eval.protocol` that goes out as far as the player last went, if there is one."""
        if not self._farthest or self._without_inverse(self._farthest):
            return None
        out, back = _as_steps(self._farthest), [self._inverse(step) for step in _as_steps(reversed(self._farthest))]
        is_plain = back == [self._inverse(step) for step in reversed(out)]
        slides = self._can_idle and not all(leg.turns for leg in self._farthest)
        return {"out": out, "back": "inverse" if is_plain else back} | ({"rest": REST} if slides else {})
