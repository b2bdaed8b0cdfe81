"""Small Gymnasium environments, and the functions that a user would write for them."""

from enum import IntEnum

import gymnasium
import numpy as np
from gymnasium import spaces
from room import SIZE, view

PICTURE = spaces.Box(0, 255, (*SIZE, 3), np.uint8)


class Moves(IntEnum):
    ahead = 0
    clockwise = 1
    wait = 2
    anticlockwise = 3


class Room(gymnasium.Env):
    """A camera in the room of room.py. Walking earns 1, and `lives` walks end the episode."""

    actions = Moves

    def __init__(self, turns=(10, -10), lives=10**6, cameras=()):
        """`turns` are degrees to the left. With `cameras`, it observes a dict in which `map` is upside down."""
        self.turns, self.lives, self.cameras = dict(zip((3, 1), turns, strict=True)), lives, cameras
        self.action_space = spaces.Discrete(len(Moves))
        self.observation_space = spaces.Dict(dict.fromkeys(cameras, PICTURE)) if cameras else PICTURE

    def _seen(self):
        picture = (127.5 * (view(self.pose)[0] + 1)).round().byte().permute(1, 2, 0).numpy()
        pictures = {name: picture[::-1] if name == "map" else picture for name in self.cameras}
        return pictures or picture, {
            "place": self.pose[:3],
            "angles": self.pose[3:],
            "radians": np.radians(self.pose[3:]),
        }

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.pose, self.left = self.np_random.uniform([-0.5, -0.5, 0, 0, 0], [0.5, 0.5, 0, 360, 0]), self.lives
        return self._seen()

    def _move(self, ahead, turn):
        yaw = np.radians(self.pose[3])
        self.pose = self.pose + np.array([ahead * np.cos(yaw), ahead * np.sin(yaw), 0, turn, 0])
        self.pose[:2] = self.pose[:2].clip(-0.8, 0.8)

    def step(self, action):
        walks = int(action == Moves.ahead)
        self._move(0.08 * walks, self.turns.get(int(action), 0))
        self.left -= walks
        observation, info = self._seen()
        return observation, walks, not self.left, False, info


class Joystick(Room):
    """The second number turns right, and the first does nothing."""

    def __init__(self):
        super().__init__()
        self.action_space = spaces.Box(-1, 1, (2,))

    def step(self, action):
        self._move(0, -10 * action[1])
        return super().step(Moves.wait)


class Levers(Room):
    """One lever walks, and the other turns left, not at all, or right."""

    def __init__(self):
        super().__init__()
        self.action_space = spaces.MultiDiscrete([2, 3])

    def step(self, action):
        self._move(0.08 * action[0], 10 - 10 * action[1])
        return super().step(Moves.wait)


for game in (Room, Joystick, Levers):
    gymnasium.register(f"{game.__name__}-v0", game, disable_env_checker=True)


def towards_light(observation, env):
    left, right = (half.mean() for half in np.split(observation, 2, axis=1))
    return Moves.anticlockwise if left > right else Moves.clockwise


class Counting:
    def __init__(self):
        self.steps = 0

    def __call__(self, observation, env):
        self.steps += 1
        return self.steps % 4


def off_the_scale(observation, env):
    return 4


def camera(env, info):
    return env.unwrapped.pose
