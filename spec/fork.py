"""A task whose true values are known, and on which learning from another policy's steps needs a correction."""

import gymnasium as gym


class Fork(gym.Env):
    """Action 0 stops and earns 0.6. Any other goes on to a second step, where one action of the four earns 1.

    Going on is worth 0.25 to a policy that acts at random, and 1 to the best.
    """

    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.went_on = False
        return 0, {}

    def step(self, action):
        if self.went_on:
            return 1, float(action == 3), True, False, {}
        self.went_on = action != 0
        return 1, 0.0 if self.went_on else 0.6, not self.went_on, False, {}
