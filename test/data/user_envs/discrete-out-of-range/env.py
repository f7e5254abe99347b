import gymnasium as gym


class Rooms(gym.Env):
    """Name the side that is shown, 20 times. The best return is 20, and guessing gives 10."""

    observation_space = gym.spaces.Discrete(2)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.look(), {}

    def step(self, action):
        reward = float(action == self.side)
        self.t += 1
        return self.look(), reward, self.t == 20, False, {}

    def look(self):
        self.side = int(self.np_random.integers(2))
        return self.side + 2  # the rooms are numbered 2 and 3
