import torch
from gymnasium.spaces import Box, Discrete

from slm_lab.extend import TensorEnv


class Walk(TensorEnv):
    """Stay near 0, in a wind."""

    observation_space = Box(-9, 9, (1,))  # of one environment
    action_space = Discrete(2)
    max_t = 50

    def reset(self, count, generator):
        return torch.rand(count, 1, generator=generator, device=generator.device)

    def step(self, state, action, generator):
        wind = torch.rand(state.shape, generator=generator, device=generator.device) - 0.5
        state = state + (2 * action[:, None] - 1) + wind
        return state, 1 - state[:, 0].abs() / 5, state[:, 0].abs() > 5

    def info(self, state):
        return {"distance": state[:, 0].abs()}
