"""The tasks on which defaults are chosen and measured, and the scale of their scores.

A score of 0 is random play, and 1 is the best known for the budget. Both were fixed before any default was tuned.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import gymnasium as gym
import numpy as np
import plants

EPISODES = range(10_000, 10_020)  # the seeds of the episodes that every policy plays


@dataclass
class Task:
    env: str  # a Gymnasium id, or a class of plants.py
    frames: int  # for PPO
    few_frames: int  # for the learners that replay
    best: float | None = None  # at `frames`; a plant's is its rule's
    best_at_few: float | None = None  # if it is another

    @property
    def name_in_spec(self):
        return f"{Path(plants.__file__)}:{self.env}" if hasattr(plants, self.env) else self.env

    def make(self):
        if self.env.startswith("MinAtar") and self.env not in gym.registry:
            __import__("minatar.gym").gym.register_envs()
        return getattr(plants, self.env)() if hasattr(plants, self.env) else gym.make(self.env)

    @cached_property
    def discrete(self):
        return isinstance(self.make().action_space, gym.spaces.Discrete)

    def play(self, policy):
        """Returns a policy's mean return. It is called with an observation, and any action mask."""
        env = self.make()
        total = 0.0
        for seed in EPISODES:
            obs, info = env.reset(seed=seed)
            for _ in range(10_000):
                obs, reward, terminated, truncated, info = env.step(policy(obs, info.get("action_mask")))
                total += float(reward)
                if terminated or truncated:
                    break
        return total / len(EPISODES)

    @cached_property
    def random(self):
        space = self.make().action_space
        space.seed(0)
        return self.play(lambda *_: space.sample())

    @cached_property
    def rule(self):
        return self.play(lambda obs, _: getattr(plants, self.env).rule(obs))

    def score(self, mean_return, frames):
        best = self.best_at_few if frames == self.few_frames and self.best_at_few else self.best or self.rule
        return float(np.clip((mean_return - self.random) / (best - self.random), 0, 1))


# The best returns are those of this lab's tuned specs, unless a comment names another source.
TUNING = {
    "CartPole": Task("CartPole-v1", 100_000, 50_000, 500),
    "LunarLander": Task("LunarLander-v3", 500_000, 150_000, 278, 263),
    "Taxi": Task("Taxi-v4", 300_000, 100_000, 7.9),  # the optimal policy
    "Pendulum": Task("Pendulum-v1", 100_000, 10_000, -121.6),
    "MountainCarContinuous": Task("MountainCarContinuous-v0", 100_000, 20_000, 94.7),  # RL Baselines3 Zoo's SAC
    "Hopper": Task("Hopper-v5", 500_000, 50_000, 3355, 2735),  # at few frames, XQC as published
    "HalfCheetah": Task("HalfCheetah-v5", 500_000, 50_000, 4846, 8114),  # at few frames, DR.Q as published
    "Battery": Task("Battery", 100_000, 20_000),
    "Tank": Task("Tank", 100_000, 20_000),
}
HELD_OUT = {
    "Acrobot": Task("Acrobot-v1", 200_000, 100_000, -78),
    "MountainCar": Task("MountainCar-v0", 300_000, 100_000, -103),
    "Breakout": Task("MinAtar/Breakout-v1", 300_000, 100_000, 15.85, 10.25),
    "Room": Task("Room", 100_000, 50_000),
    "Warehouse": Task("Warehouse", 100_000, 50_000),
    "LunarLanderContinuous": Task("LunarLanderContinuous-v3", 300_000, 30_000, 270, 200),  # Zoo's PPO; solved
    "Reacher": Task("Reacher-v5", 200_000, 15_000, -3.6),  # TD3 as published
    "Motor": Task("Motor", 100_000, 10_000),
    "Balloon": Task("Balloon", 100_000, 10_000),
}
TASKS = TUNING | HELD_OUT
