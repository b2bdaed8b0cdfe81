"""Working out, from how each action moves the picture, which undo each other, which go left, and a loop."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from stabletrain.config.actions import ActionSpace
from stabletrain.config.yaml_files import dump_yaml

WAYS = [("right", "left"), ("down", "up"), ("outwards", "inwards")]
VISIBLE = 0.005  # frame widths in a step
FEWEST_STEPS = 12
AGREEING = 0.85  # the share of an action's moves that must go one way
# How far the sizes of two opposites may differ. Between these it is their spread, as a walk's size depends on depth.
ALIKE, LOOSEST = 0.05, 0.5


@dataclass(frozen=True)
class Move:
    """What an action does to the picture. `-name` is a continuous one taken backwards."""

    name: str
    axis: int
    """Of `WAYS`."""
    size: float
    """The median, in frame widths, and signed."""
    spread: float
    """Between the quartiles, over the median."""
    agreeing: int
    steps: int

    def __str__(self) -> str:
        way = WAYS[self.axis][self.size < 0]
        return f"{self.name} moves the picture {way} by {abs(self.size):.1%} in {self.agreeing} of {self.steps} steps"


@dataclass
class Proposal:
    space: ActionSpace
    evidence: list[str]
    """A sentence for each thing that was added to the space."""

    def text(self) -> str:
        """The action space's file."""
        comments = ["Proposed from how the picture moves. Sizes are shares of its width.", *self.evidence]
        return "".join(f"# {' '.join(line.split())}\n" for line in comments) + dump_yaml(self.space.declaration())


def _move(name: str, amounts: np.ndarray, motion: np.ndarray) -> Move | None:
    """Along the axis on which it is largest, of those on which it goes one way. A wall may often stop it."""
    if not (amounts > 0).any():
        return None
    taken, found = amounts >= np.median(amounts[amounts > 0]), []
    for axis, along in enumerate(motion[taken].T):
        sizes = (along / amounts[taken])[np.abs(along) >= VISIBLE]
        own = max(sizes[sizes > 0], sizes[sizes < 0], key=len)
        if len(own) >= max(FEWEST_STEPS, AGREEING * len(sizes), len(along) / 4):
            low, middle, high = np.quantile(own, [0.25, 0.5, 0.75]).tolist()
            found.append(Move(name, axis, middle, (high - low) / abs(middle), len(own), len(along)))
    return max(found, key=lambda move: abs(move.size), default=None)


def moves_of(space: ActionSpace, actions: np.ndarray, motion: np.ndarray) -> dict[str, Move]:
    """`actions` are (S,A), and `motion` (S,3) is how far the picture moved right, down and outwards at each."""
    amounts = dict(zip(space.names, actions.T, strict=True))
    amounts |= {f"-{name}": -amounts[name] for name in space.units}
    return {name: move for name, own in amounts.items() if (move := _move(name, own, motion))}


def _gap(one: Move, other: Move) -> float:
    return abs(one.size + other.size) / max(abs(one.size), abs(other.size))


def _pairs(space: ActionSpace, moves: dict[str, Move]) -> list[tuple[Move, Move]]:
    """In each, the first moves the picture right, down or outwards."""
    kin = {name: group[0] for group in space.exclusive for name in group}
    kin |= {signed: name for name in space.units for signed in (name, f"-{name}")}
    fitting = [
        (one, other) if one.size > 0 else (other, one)
        for one, other in combinations(moves.values(), 2)
        if (one.axis, kin.get(one.name)) == (other.axis, kin.get(other.name))
        and _gap(one, other) <= np.clip(min(one.spread, other.spread), ALIKE, LOOSEST)
    ]
    pairs: list[tuple[Move, Move]] = []
    for pair in sorted(fitting, key=lambda pair: _gap(*pair) + abs(pair[0].spread - pair[1].spread)):
        if not any(set(pair) & set(other) for other in pairs):
            pairs.append(pair)
    return pairs


def _idle(space: ActionSpace, actions: np.ndarray, motion: np.ndarray, paired: set[str]) -> dict[str, float]:
    """The stillest choice of each group, with the share of its steps that are still. Other groups move meanwhile."""
    is_still, idle = np.abs(motion).max(axis=1) < VISIBLE, {}
    columns = zip(space.names, actions.T > 0, strict=True)
    shares = {
        n: float(is_still[taken].mean()) for n, taken in columns if taken.sum() >= FEWEST_STEPS and n not in paired
    }
    for group, least in [(space.names, 0.95)] if space.kind == "discrete" else [(own, 0.0) for own in space.exclusive]:
        if candidates := [name for name in group if shares.get(name, -1) >= least]:
            best = max(shares[name] for name in candidates)
            name = next(name for name in candidates if shares[name] >= 0.75 * best)
            idle[name] = shares[name]
    return idle


def propose(space: ActionSpace, actions: np.ndarray, motion: np.ndarray) -> Proposal | None:
    """Complete a space that names no loop, by steps as for `moves_of`. None if no two actions undo each other."""
    pairs = _pairs(space, moves_of(space, actions, motion))
    if space.has_inverses:  # what the user has declared stands
        declared = [*map(set, space.opposites), *({name, f"-{name}"} for name in space.axes)]
        pairs = [pair for pair in pairs if {move.name for move in pair} in declared]
    if not pairs:
        return None
    evidence = [f"Opposites: {one}, and {other}." for one, other in pairs]
    names = [[move.name for move in pair] for pair in pairs]
    axes = {name: step for name, step in space.units.items() if any(f"-{name}" in pair for pair in names)} | space.axes
    opposites = space.opposites or [pair for pair in names if not axes.keys() & pair]
    leftwards = space.leftwards or [one.name for one, _ in pairs if one.axis == 0]
    if leftwards and not space.leftwards:
        evidence.append(f"Leftwards: {', '.join(leftwards)}, since going left moves the picture right.")
    # A turn moves the picture alike wherever it is, and no wall stops it.
    out = min((one for one, _ in pairs), key=lambda move: (move.axis, move.spread))
    evidence.append(f"Loop: {out.name}, whose steps differ in size by {out.spread:.0%}.")
    paired = {name for pair in opposites for name in pair}
    resting = [name for name in space.idle if name not in paired]  # an unnamed space only guesses its idle action
    idle = {} if resting else _idle(space, actions, motion, paired)
    evidence += [f"Idle: under {name}, the picture stays in {share:.0%} of the steps." for name, share in idle.items()]
    found = {"opposites": opposites, "leftwards": leftwards, "loop": [out.name], "idle": resting or list(idle)}
    amounts = {name: step for name, step in space.amounts.items() if name not in axes}
    return Proposal(
        ActionSpace.model_validate(space.declaration() | found | {"axes": axes, "amounts": amounts}), evidence
    )
