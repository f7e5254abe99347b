import gymnasium as gym


class Sign(gym.Env):
    """Name the sign of a number, which is drawn from the space's own generator."""

    def __init__(self):
        self.observation_space = gym.spaces.Box(-1, 1, (1,))
        self.action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.x = 0, self.observation_space.sample()
        return self.x, {}

    def step(self, action):
        reward = float(action == (self.x[0] > 0))
        self.t, self.x = self.t + 1, self.observation_space.sample()
        return self.x, reward, self.t == 20, False, {}
