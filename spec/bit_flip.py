"""Bit flipping (Andrychowicz et al. 2017): a goal that random play all but never reaches."""

import gymnasium as gym
import numpy as np


class BitFlip(gym.Env):
    """An action flips one bit. Each step costs 1 until the bits match a random goal, and there are `bits` steps."""

    def __init__(self, bits=15):
        self.bits, self.action_space = bits, gym.spaces.Discrete(bits)
        self.observation_space = gym.spaces.Dict(
            achieved_goal=gym.spaces.MultiBinary(bits), desired_goal=gym.spaces.MultiBinary(bits)
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.goal = self.np_random.integers(2, size=self.bits, dtype=np.int8)
        while (self.state == self.goal).all():
            self.state = self.np_random.integers(2, size=self.bits, dtype=np.int8)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.state[action] ^= 1
        self.steps += 1
        reward = float(self.compute_reward(self.state, self.goal, {}))
        return self.observe(), reward, reward == 0, self.steps == self.bits, {"is_success": reward == 0}

    def observe(self):
        return {"achieved_goal": self.state.copy(), "desired_goal": self.goal.copy()}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1) - 1.0

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return achieved_goal.tobytes() == desired_goal.tobytes()
