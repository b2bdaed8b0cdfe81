"""Any model as a Gymnasium environment: many worlds in one batch, or a single one."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Literal

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.utils.seeding import np_random
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor

from stabletrain.config.data import DataSettings
from stabletrain.config.resolve import merge, validate
from stabletrain.evaluation.api import Data, data_section
from stabletrain.evaluation.saved_models import usual_settings
from stabletrain.loading import load
from stabletrain.models.base import WorldModel
from stabletrain.models.rows import Rows, rows_like
from stabletrain.play.gym_actions import GymActions
from stabletrain.play.starts import Starts
from stabletrain.utils.devices import scoring_device
from stabletrain.utils.errors import UserError
from stabletrain.utils.pixels import shrink

Model = WorldModel | str | os.PathLike[str]
Judge = Callable[[Tensor, Tensor, Tensor], Any]
Real = tuple[np.ndarray, np.ndarray, np.ndarray | None]
"""What one world begins from: frames (T,3,H,W), the action vectors between them, and perhaps their poses."""
METADATA: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 15}
OPTIONS = ("frames", "actions", "poses", "reset_mask")


def _array(value: Any) -> np.ndarray:
    return value.detach().cpu().numpy() if isinstance(value, Tensor) else np.asarray(value)


class WorldVectorEnv(VectorEnv):
    """`num_envs` worlds that one model draws as a batch. Observations are (N,H,W,3) uint8.

    A discrete space takes an id. Buttons take a `MultiDiscrete`, whose options are in `choices`. With continuous
    values, the action is a `Box` of the whole vector, in which a button is down from 0.5 on.

    Args:
        model: A loaded model, or what `stabletrain.load` takes.
        num_envs: How many worlds.
        data: The episodes that worlds begin in. A run folder and a bundled model know their own.
        render_mode: `rgb_array` or None.
        reward: `reward(before, action, after)` gives a number for each world. The frames are (N,3,H,W) uint8 and the
            actions (N,A) vectors, all tensors on the model's device. Without it, rewards are 0.
        end: The same for whether each episode is over. Without it, none is.
        max_steps: Episodes are truncated after so many steps.
        split: Whether worlds begin in the `train` episodes, or in the held-out ones of the `test`.
        context: Real frames that each begins from. Unset: 32, or the model's context if that is longer.
        device: Where the model goes. Unset: a loaded one stays where it is, and any other takes a GPU if there is one.
        autoreset_mode: One of Gymnasium's: `NextStep`, `SameStep` or `Disabled`.
    """

    def __init__(
        self,
        model: Model,
        num_envs: int,
        data: Data | None = None,
        render_mode: str | None = None,
        *,
        reward: Judge | None = None,
        end: Judge | None = None,
        max_steps: int | None = None,
        split: Literal["train", "test"] = "train",
        context: int | None = None,
        device: torch.device | str | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    ) -> None:
        for name, value, allowed in (
            ("render_mode", render_mode, (None, "rgb_array")),
            ("split", split, ("train", "test")),
        ):
            if value not in allowed:
                raise UserError(f"{name} is {value!r}. Use {allowed[1]!r} or {allowed[0]!r}.")
        for name, count in (("num_envs", num_envs), ("max_steps", max_steps), ("context", context)):
            if count is not None and not (isinstance(count, int | np.integer) and count >= 1):
                raise UserError(f"{name} is {count!r}. Give a whole number from 1 up.")
        usual = {} if isinstance(model, WorldModel) else usual_settings(os.fspath(model)).get("data", {})
        self.model = model if isinstance(model, WorldModel) else load(model).to(device or scoring_device("auto"))
        if device:
            self.model.to(device)
        self.model.require_actions()
        self.num_envs, self.render_mode, self.max_steps = num_envs, render_mode, max_steps
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = METADATA | {"autoreset_mode": self.autoreset_mode}
        self._data = validate(DataSettings, merge(usual, data_section(data) if data else {}))
        self._reward, self._end, self._split, self._context = reward, end, split, context
        self._actions = GymActions(self.model.action_space)
        self.choices, self.single_action_space = self._actions.choices, self._actions.space
        self.single_observation_space = spaces.Box(0, 255, (*self.model.frame_size, 3), np.uint8)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self._worlds: Rows | None = None
        self._frames = torch.zeros(num_envs, 3, *self.model.frame_size, dtype=torch.uint8, device=self.model.device)
        self._generators = [np_random()[0] for _ in range(num_envs)]
        self._given: list[Real | None] = [None] * num_envs
        self._steps, self._is_over = np.zeros(num_envs, int), np.zeros(num_envs, bool)

    @cached_property
    def starts(self) -> Starts:
        """The data is opened only once a world begins in it."""
        return Starts(self._data, self.model, self._split)

    def _reals(self, options: dict[str, Any]) -> Sequence[Real | None]:
        """Those of `options`, for every world."""
        if "frames" not in options:
            if needless := options.keys() & {"actions", "poses"}:
                raise UserError(f"options has {min(needless)} but no frames. Give the frames that they belong to.")
            return [None] * self.num_envs
        frames = _array(options["frames"])
        clips = frames[:, None] if frames.ndim == 4 else frames
        if clips.dtype != np.uint8 or clips.ndim != 5 or (len(clips), clips.shape[4]) != (self.num_envs, 3):
            raise UserError(
                f"options['frames'] must be uint8, with (H,W,3) or (T,H,W,3) for each of {self.num_envs} world(s), not "
                f"{frames.dtype} {frames.shape[1:]} for {len(frames)}."
            )
        actions = _array(options.get("actions", [[]] * self.num_envs))
        if actions.shape[:2] != (self.num_envs, clips.shape[1] - 1):
            raise UserError(f"options['actions'] must hold the {clips.shape[1] - 1} between each world's frames.")
        poses = [None] * self.num_envs if options.get("poses") is None else list(np.array(_array(options["poses"])))
        if len(poses) != self.num_envs:
            raise UserError("options['poses'] must hold a pose for each frame of each world.")
        return list(zip(np.moveaxis(clips, 4, 2).copy(), map(self._actions.vectors, actions), poses, strict=True))

    def _start(self, row: int) -> tuple[Real, int]:
        seed = int(self._generators[row].integers(2**31))
        if given := self._given[row]:
            return given, seed
        opening = self.starts.opening(self.model, seed, context=self._context)
        return (opening.frames, opening.actions, opening.poses), opening.seed

    def _begin(self, mask: np.ndarray) -> None:
        alike = defaultdict(list)
        for row in np.flatnonzero(mask).tolist():
            real, seed = self._start(row)
            alike[tuple(None if part is None else part.shape for part in real)].append((row, seed, *real))
        worlds, shown = None if mask.all() else self._worlds, self._frames.clone()
        for group in alike.values():
            rows, seeds, frames, actions, poses = zip(*group, strict=True)
            clips = torch.from_numpy(np.stack(frames))
            world = self.model.start(clips, np.stack(actions), seeds, None if poses[0] is None else np.stack(poses))
            worlds = worlds or rows_like(self.model, world, self.num_envs)
            worlds.begin(rows, world)
            shown[list(rows)] = shrink(clips[:, -1], self.model.frame_size).to(shown.device)
        self._worlds, self._frames = worlds, shown
        self._steps[mask], self._is_over[mask] = 0, False

    def _observations(self) -> np.ndarray:
        return self._frames.permute(0, 2, 3, 1).cpu().numpy().copy()

    def reset(  # type: ignore[override]
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """World i takes `seed + i`, or its own from a list.

        Args:
            seed: It fixes the starts and the sampler's noise.
            options: `frames` are observations to begin from, (N,H,W,3), or (N,T,H,W,3) with the T-1 `actions`
                between them and perhaps their `poses`. Automatic resets return to them. `reset_mask` marks the only
                worlds to reset.
        """
        options = options or {}
        if unknown := options.keys() - set(OPTIONS):
            raise UserError(f"options has {min(unknown)}. It takes {', '.join(OPTIONS)}.")
        mask, reals = _array(options.get("reset_mask", np.ones(self.num_envs, bool))), self._reals(options)
        if mask.dtype != bool or mask.shape != (self.num_envs,) or not (self._worlds or mask.all()):
            raise UserError(f"options['reset_mask'] must be {self.num_envs} bools, and all true at the first reset.")
        seeds = seed if isinstance(seed, Sequence) else [None if seed is None else seed + n for n in range(len(mask))]
        if len(seeds) != self.num_envs:
            raise UserError(f"Got {len(seeds)} seeds for {self.num_envs} worlds. Give one seed, or one per world.")
        for row in np.flatnonzero(mask).tolist():
            self._given[row] = reals[row]
            if (own := seeds[row]) is not None:
                self._generators[row] = np_random(int(own))[0]
        super().reset(seed=seed if isinstance(seed, int) else None)
        self._begin(mask)
        return self._observations(), {}

    def _judged(self, name: str, judge: Judge | None, *step: Tensor) -> np.ndarray:
        with torch.no_grad():
            given = judge(*step) if judge else np.zeros(self.num_envs)
        values = _array(given.double() if isinstance(given, Tensor) else given).astype(np.float64)
        if values.shape != (self.num_envs,) or not np.isfinite(values).all():
            raise UserError(f"{name} must give a finite value for each of {self.num_envs} world(s), but gave {given}.")
        return values

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        if self._worlds is None:
            raise gymnasium.error.ResetNeeded("Call reset() before step().")
        vectors = self.model.step_actions(self._actions.vectors(np.atleast_1d(_array(actions))), self.num_envs)
        before, self._frames = self._frames, self._worlds.step(vectors)
        self._steps += 1
        playing = ~self._is_over | (self.autoreset_mode != AutoresetMode.NEXT_STEP)
        rewards = np.where(playing, self._judged("reward", self._reward, before, vectors, self._frames), 0)
        terminated = playing & (self._judged("end", self._end, before, vectors, self._frames) != 0)
        truncated = playing & (self._steps >= (self.max_steps or np.inf))
        self._is_over, infos = terminated | truncated, dict[str, Any]()
        restarting = self._is_over.copy() if self.autoreset_mode == AutoresetMode.SAME_STEP else ~playing
        if restarting.any():
            for row in np.flatnonzero(restarting & playing).tolist():
                last = self._frames[row].permute(1, 2, 0).cpu().numpy().copy()
                infos = self._add_info(infos, {"final_obs": last, "final_info": {}}, row)
            self._begin(restarting)
        return self._observations(), rewards, terminated, truncated, infos

    def render(self) -> Any:
        return tuple(self._observations()) if self.render_mode and self._worlds else None


class WorldEnv(gymnasium.Env):
    """One world of `WorldVectorEnv`, with its arguments. By default it begins in held-out episodes.

    Observations are (H,W,3) uint8, and the `options` of `reset` have no axis for the worlds. `reward` and `end` still
    get a batch, of one.
    """

    metadata = METADATA

    def __init__(
        self, model: Model, data: Data | None = None, render_mode: str | None = None, **arguments: Any
    ) -> None:
        arguments = {"split": "test"} | arguments
        self._batch = batch = WorldVectorEnv(model, 1, data, render_mode, autoreset_mode="Disabled", **arguments)
        self.model, self.choices, self.render_mode = batch.model, batch.choices, render_mode
        self.observation_space, self.action_space = batch.single_observation_space, batch.single_action_space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._batch._generators = [self.np_random]
        batched = {key: _array(value)[None] for key, value in (options or {}).items() if value is not None}
        return self._batch.reset(options=batched)[0][0], {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        frames, rewards, terminated, truncated, _ = self._batch.step(_array(action)[None])
        return frames[0], float(rewards[0]), bool(terminated[0]), bool(truncated[0]), {}

    def render(self) -> Any:
        return (self._batch.render() or [None])[0]
