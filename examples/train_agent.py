"""Train a PPO agent inside a world model of MiniWorld's OneRoom, and score it in the real game beside random play.

    pip install miniworld stable-baselines3
    python examples/train_agent.py runs/new-game/Control [--steps 40000] [--episodes 50]

The model is one from the recipe new-game. The task is to walk to the red box. A world model draws pictures and knows
no reward, so the reward is read from them: the agent is paid as the box grows. It never trains in the real game.
"""

import argparse

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv
from torch import nn
from torch.nn import functional as F

import stabletrain

GAME = "miniworld:MiniWorld-OneRoom-v0"
NEAR = 0.2  # the box's side, as a share of the picture's, from which it counts as reached


def box_size(frames):
    """For frames (N,3,H,W)."""
    red, green, _ = frames.float().unbind(1)
    return (red - green > 60).float().mean((1, 2)).sqrt()


def reached(before, action, after):
    return box_size(after) > NEAR


def reward(before, action, after):
    return 10 * (box_size(after) - box_size(before)) + reached(before, action, after)


class ForStableBaselines(VecEnv):
    """Stable-Baselines3 has a vector interface of its own, which resets in the step that ends an episode."""

    def __init__(self, worlds):
        self.worlds = worlds
        super().__init__(worlds.num_envs, worlds.single_observation_space, worlds.single_action_space)

    def reset(self):
        return self.worlds.reset(seed=self._seeds)[0]

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        frames, rewards, terminated, truncated, info = self.worlds.step(self.actions)
        over, infos = terminated | truncated, [{} for _ in frames]
        for row in np.flatnonzero(over):
            infos[row] = {"terminal_observation": info["final_obs"][row], "TimeLimit.truncated": not terminated[row]}
        return frames, rewards, over, infos

    def get_attr(self, name, indices=None):
        return [getattr(self.worlds, name)] * self.num_envs

    def set_attr(self, name, value, indices=None):
        setattr(self.worlds, name, value)

    def env_method(self, name, *arguments, indices=None, **keywords):
        return [getattr(self.worlds, name)(*arguments, **keywords)] * self.num_envs

    def env_is_wrapped(self, wrapper, indices=None):
        return [False] * self.num_envs

    def close(self):
        self.worlds.close()


class SmallEyes(BaseFeaturesExtractor):
    """The library's own network needs larger frames."""

    def __init__(self, space):
        super().__init__(space, features_dim=8 * 10)
        self.layers = nn.Sequential(nn.Conv2d(3, 8, 2, 2), nn.ReLU(), nn.AdaptiveMaxPool2d((1, 10)), nn.Flatten())

    def forward(self, frames):
        return self.layers(4 * frames - 2)


def score(policy, episodes, size):
    """The game's own return in each episode. Its pictures are shrunk as they were for the recording."""
    returns = []
    with gymnasium.make(GAME) as game:
        for seed in range(episodes):
            picture, over = game.reset(seed=seed)[0], False
            returns.append(0.0)
            while not over:
                frame = torch.tensor(picture.copy()).permute(2, 0, 1)[None].float()
                frame = F.interpolate(frame, size, mode="bicubic", antialias=True).round().clamp(0, 255).byte()
                picture, earned, terminated, truncated, _ = game.step(policy(frame[0].permute(1, 2, 0).numpy()))
                returns[-1] += earned
                over = terminated or truncated
    return np.array(returns)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--steps", type=int, default=40_000)
    parser.add_argument("--episodes", type=int, default=50)
    given = parser.parse_args()
    # Episodes are short, since a small model's room decays.
    worlds = stabletrain.WorldVectorEnv(
        given.model, 64, reward=reward, end=reached, max_steps=16, context=4, autoreset_mode="SameStep"
    )
    settings = {"n_steps": 16, "batch_size": 256, "n_epochs": 6, "learning_rate": 2e-3, "gamma": 0.9, "ent_coef": 0.01}
    eyes = {"features_extractor_class": SmallEyes}
    agent = PPO("CnnPolicy", ForStableBaselines(worlds), policy_kwargs=eyes, seed=0, **settings).learn(given.steps)
    rng = np.random.default_rng(0)
    policies = {
        "Random": lambda frame: rng.integers(agent.action_space.n),
        "Agent": lambda frame: agent.predict(frame)[0],
    }
    for name, policy in policies.items():
        returns = score(policy, given.episodes, worlds.model.frame_size)
        error = returns.std(ddof=1) / len(returns) ** 0.5
        print(
            f"{name}: reaches the box in {(returns > 0).sum()} of {len(returns)} real episodes, for a mean return of "
            f"{returns.mean():.2f} (standard error {error:.2f})"
        )


if __name__ == "__main__":
    main()
