"""Playing episodes of any Gymnasium environment: its pictures, actions, rewards and poses."""

import math
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping
from enum import EnumMeta
from itertools import takewhile
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

from stabletrain.config.actions import ActionSpace
from stabletrain.config.commands import RecordCommand
from stabletrain.config.resolve import validate
from stabletrain.data.store import Episode
from stabletrain.data.store.source import End
from stabletrain.utils.errors import UserError, suggest, summary
from stabletrain.utils.pixels import shrink
from stabletrain.utils.randomness import generator

LONGEST_HOLD = 8  # steps; a model learns little from actions that change every frame
MOST_PIXELS = 64 * 64  # of a frame, unless frame_size is set
SMALLEST_SIDE = 16  # a smaller array is a grid of symbols, unless the user names it
RENDER = "render"


def _users_function(setting: str, typed: str) -> Callable[..., Any]:
    """`module:name`, or `file.py:name`."""
    module, _, name = typed.rpartition(":")
    if module.endswith(".py"):
        sys.path.insert(0, str(Path(module).expanduser().absolute().parent))
        module = Path(module).stem
    try:
        function = pkgutil.resolve_name(f"{module}:{name}")
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"{setting}: {typed} is not found: {summary(error)}. Give it as module:name.") from error
    if not callable(function):
        raise UserError(f"{setting}: {typed} is a {type(function).__name__}. Name a function.")
    return function


def _make(settings: RecordCommand, **more: Any) -> gymnasium.Env:
    try:
        return gymnasium.make(settings.env or "", **settings.env_arguments | more)
    except Exception as error:  # each engine has errors of its own
        hint = " Without a screen, put `xvfb-run -a` before the command." * ("display" in repr(error).lower())
        raise UserError(f"env: {settings.env} cannot be made: {summary(error)}.{hint}") from error


def _leaves(space: spaces.Space, path: tuple[Any, ...] = ()) -> dict[tuple[Any, ...], spaces.Space]:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return {path: space}
    parts = space.items() if isinstance(space, Mapping) else enumerate(space)
    return {way: leaf for key, part in parts for way, leaf in _leaves(part, (*path, key)).items()}


def _as_frame(picture: Any) -> np.ndarray | None:
    """(3,H,W), if it is a uint8 picture: grey or RGB, with the channels last or first."""
    if not isinstance(picture, np.ndarray) or picture.dtype != np.uint8 or picture.ndim not in (2, 3):
        return None
    picture = np.atleast_3d(picture)
    picture = picture.transpose(2, 0, 1) if picture.shape[2] in (1, 3) else picture
    return np.broadcast_to(picture, (3, *picture.shape[1:])).copy() if len(picture) in (1, 3) else None


def _picture_path(space: spaces.Space, key: str | None) -> tuple[Any, ...] | None:
    """The keys that lead from an observation to its picture, or None if it has none."""
    boxes = {path: leaf for path, leaf in _leaves(space).items() if isinstance(leaf, spaces.Box)}
    sizes = {path: frame.shape[1:] for path, box in boxes.items() if (frame := _as_frame(box.low)) is not None}
    paths = {".".join(map(str, path)): path for path in sizes}
    if key and key not in paths:
        raise UserError(
            f"observation: {key} is no uint8 picture in {space}. {suggest(key, [*filter(None, paths), RENDER])}"
        )
    large = [key] if key else [name for name, path in paths.items() if min(sizes[path]) >= SMALLEST_SIDE]
    if len(large) > 1:
        raise UserError(f"The observation holds the pictures {', '.join(large)}. Choose one with observation=KEY.")
    return paths[large[0]] if large else None


def _own_names(env: Any) -> list[str]:
    """Atari has `get_action_meanings`, and MiniWorld and MiniGrid an enumeration `actions`."""
    game, ids = env.unwrapped, range(env.action_space.start, env.action_space.start + env.action_space.n)
    names = {}
    if env.action_space == game.action_space and hasattr(game, "get_action_meanings"):
        names = dict(zip(ids, game.get_action_meanings(), strict=False))
    elif env.action_space == game.action_space and isinstance(getattr(game, "actions", None), EnumMeta):
        names = {member.value: member.name for member in game.actions}
    return [names.get(number, str(number)) for number in ids]


def _space(env: Any, settings: RecordCommand) -> ActionSpace:
    own, name = env.action_space, (settings.env or "").rpartition(":")[2]
    if isinstance(own, spaces.Discrete):
        names = _own_names(env)
    elif isinstance(own, spaces.MultiDiscrete):
        names = [f"{part}_{value}" for part, count in enumerate(own.nvec.flat) for value in range(count)]
    elif isinstance(own, spaces.MultiBinary | spaces.Box):
        names = [f"a{index}" for index in range(spaces.flatdim(own))]
    else:
        raise UserError(
            f"env: {name} takes {own}. Wrap it to take a Discrete, MultiDiscrete, MultiBinary or Box action."
        )
    if settings.names and len(settings.names) != len(names):
        raise UserError(f"names: got {len(settings.names)}, but {name} takes {own}. Give one for each of {names}.")
    names = settings.names or names
    declared: dict[str, Any] = {"kind": "discrete" if isinstance(own, spaces.Discrete) else "multi_hot", "names": names}
    if isinstance(own, spaces.MultiDiscrete):
        declared["exclusive"] = [group.tolist() for group in np.split(np.array(names), own.nvec.cumsum()[:-1])]
    elif isinstance(own, spaces.Box):
        declared["amounts"] = dict.fromkeys(names, 1.0)
    return validate(ActionSpace, {"name": name} | declared)


def _wander(own: spaces.Space, known: ActionSpace, rng: np.random.Generator) -> Iterator[Any]:
    """Outings of a few held actions. Half are then retraced, as far as `known` says how to undo them."""
    has_inverse = np.array(known.inverse_index) >= 0

    def undone(action: Any) -> Any:
        vector = np.asarray(spaces.flatten(own, action), np.float32)
        if not vector[has_inverse].any():
            return None
        back: Any = spaces.unflatten(own, np.where(has_inverse, known.invert(vector), vector))
        return back.clip(own.low, own.high) if isinstance(own, spaces.Box) else back

    while True:
        holds = rng.integers(LONGEST_HOLD, size=rng.integers(3) + 1) + 1
        outing = [action for hold in holds for action in [own.sample()] * hold]
        yield from outing
        if rng.random() < 0.5:
            yield from takewhile(lambda action: action is not None, map(undone, reversed(outing)))


class Game:
    """An open environment. Close its `env`."""

    def __init__(self, settings: RecordCommand) -> None:
        if str(Path.cwd()) not in sys.path:  # where the user's own modules usually are
            sys.path.append(str(Path.cwd()))
        self.settings, self.pose_keys = settings, [] if settings.poses == ["none"] else settings.poses or []
        self.policy = _users_function("policy", settings.policy) if settings.policy else None
        is_function = len(self.pose_keys) == 1 and ":" in self.pose_keys[0]
        self.locate = _users_function("poses", self.pose_keys[0]) if is_function else None
        self.env, self.path = self._open()
        self.space = _space(self.env, settings)

    def _open(self) -> tuple[gymnasium.Env, tuple[Any, ...] | None]:
        """It is asked to render only if the observation will not do, as not every environment can."""
        settings = self.settings
        try:
            if settings.observation != RENDER:
                env = _make(settings)
                if (path := _picture_path(env.observation_space, settings.observation)) is not None:
                    return env, path
                env.close()
        except UserError as error:
            if not (isinstance(error.__cause__, TypeError) and "render_mode" in str(error.__cause__)):
                raise
        env = _make(settings, render_mode="rgb_array")
        return env, None if settings.observation == RENDER else _picture_path(
            env.observation_space, settings.observation
        )

    @property
    def picture(self) -> str:
        """What is recorded, in words."""
        return "render()" if self.path is None else "observation" + "".join(f"[{key!r}]" for key in self.path)

    def _frame(self, observation: Any) -> np.ndarray:
        for key in self.path or ():
            observation = observation[key]
        if (frame := _as_frame(self.env.render() if self.path is None else observation)) is None:
            raise UserError(
                f"env: {self.picture} of {self.settings.env} is no uint8 picture, so it cannot be recorded."
            )
        factor = math.ceil(math.sqrt(frame[0].size / MOST_PIXELS))
        size = [max(1, side // factor) for side in frame.shape[1:]]
        is_given = "frame_size" in self.settings.model_fields_set
        return shrink(torch.from_numpy(frame), self.settings.frame_size if is_given else size).numpy()

    def _pose(self, info: dict[str, Any]) -> np.ndarray:
        if not self.locate and (missing := [key for key in self.pose_keys if key not in info]):
            held = f"it holds {', '.join(map(str, info))}" if info else "it is empty"
            raise UserError(f"poses: info has no {missing[0]}; {held}. Name keys that reset and step both give.")
        given = self.locate(self.env, info) if self.locate else np.hstack([info[key] for key in self.pose_keys])
        if (pose := np.array(given, np.float64)).shape not in ((5,), (6,), (7,), (4, 4)) or not np.isfinite(pose).all():
            raise UserError(
                f"poses: got {given}. Give x, y, z, yaw, pitch and perhaps roll; x, y, z and a quaternion; or a 4×4 "
                "matrix, all finite."
            )
        return pose

    def _users_action(self, policy: Callable[..., Any], observation: Any) -> Any:
        own, given = self.env.action_space, policy(observation, self.env)
        action = np.asarray(given, own.dtype if isinstance(own, spaces.Box) else None)[()]
        if not own.contains(action):
            raise UserError(f"policy: {self.settings.policy} gave {given!r}, which is not in {own}. Mend it.")
        return action

    def play(self, number: int, known: ActionSpace, trial: bool = False) -> Episode:
        """Its poses are in the game's own convention. `known` has the opposites for the default policy."""
        env, settings = self.env, self.settings
        rng = generator(settings.seed, "gymnasium trial" if trial else "gymnasium", number)
        observation, info = env.reset(seed=int(rng.integers(2**31)))
        env.action_space.seed(int(rng.integers(2**31)))
        policy = self.policy() if isinstance(self.policy, type) else self.policy
        wandering, end = _wander(env.action_space, known, rng), None
        frames, actions, rewards, poses = [], [], [], []
        while True:
            frames.append(self._frame(observation))
            poses += [self._pose(info)] if self.pose_keys else []
            if end or len(frames) == settings.length:
                break
            action = self._users_action(policy, observation) if policy else next(wandering)
            actions.append(np.array(spaces.flatten(env.action_space, action), np.float32))
            observation, reward, terminated, truncated, info = env.step(action)
            rewards.append(float(reward))
            end = _end(terminated, truncated)
        return Episode(
            f"{settings.seed}-{number}",
            np.stack(frames),
            np.stack(actions),
            np.stack(poses) if poses else None,
            held_out=number % settings.hold_out == 1,
            rewards=np.array(rewards),
            end=end,
        )


def _end(terminated: bool, truncated: bool) -> End | None:
    return "terminated" if terminated else "truncated" if truncated else None
