"""Environments that go through the wrappers and vectors of Gymnasium and others, and stand-ins for ManiSkill's."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.wrappers.utils import RunningMeanStd

from slm_lab.extend import TensorEnv


class Costs(gym.Env):
    """Gives each of `costs` in turn, as info["cost"] and within info["deep"], and succeeds at the last."""

    observation_space, action_space = Box(0, 9, (1,)), Discrete(2)

    def __init__(self, costs=(1, 2, 3), reward=1.0):
        self.costs, self.reward = [float(cost) if isinstance(cost, str) else cost for cost in costs], reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.float32([0]), {}

    def step(self, action):
        cost, self.t = self.costs[self.t], self.t + 1
        over = self.t == len(self.costs)
        info = {"cost": cost, "deep": {"cost": cost}, "is_success": np.bool_(over)}
        return np.float32([self.t]), self.reward, over, False, info


class TensorCosts(TensorEnv):
    observation_space, action_space = Box(0, 9, (1,)), Discrete(2)

    def __init__(self, costs):
        self.costs = torch.tensor([0, *map(float, costs)])

    def reset(self, count, generator):
        return torch.zeros(count, 1)

    def step(self, state, action, generator):
        return state + 1, state[:, 0], state[:, 0] + 2 == len(self.costs)

    def info(self, state):
        return {"cost": self.costs[state[:, 0].long()]}


def vector_costs(num_envs, costs):
    return SyncVectorEnv([lambda: Costs(costs)] * num_envs)


FIRST_VALUES = {"int": 0, "bool": False, "float16": np.float16(0), "none": None, "tensor": torch.tensor(0)}


def mixed_types(num_envs, first="int", mode="NextStep", how="sync", as_list=False):
    """The first environment's costs are all zero, in another type than the others' floats."""
    makers = [lambda: Costs([FIRST_VALUES[first]] * 2)] + [lambda: Costs([0.3, 0.4])] * (num_envs - 1)
    vector = (SyncVectorEnv if how == "sync" else AsyncVectorEnv)(makers, autoreset_mode=AutoresetMode(mode))
    return gym.wrappers.vector.DictInfoToList(vector) if as_list else vector


class OwnScaler(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.moments = {"obs": RunningMeanStd(shape=(1,))}

    def observation(self, obs):
        self.moments["obs"].update(obs[None])
        return np.float32(obs - self.moments["obs"].mean)


class Holder(Costs):
    def __init__(self):
        super().__init__()
        self.simulator = gym.wrappers.NormalizeReward(Costs())


class Trader(Costs):
    """Its statistics are part of the task."""

    def __init__(self):
        super().__init__()
        self.prices = RunningMeanStd()


def normalized(frozen=False):
    env = gym.wrappers.NormalizeObservation(Costs())
    env.update_running_mean = not frozen
    return gym.wrappers.RecordEpisodeStatistics(env)


def normalized_vector(num_envs, where):
    if where == "outside":
        return gym.wrappers.vector.NormalizeReward(SyncVectorEnv([Costs] * num_envs))
    return (SyncVectorEnv if where == "sync" else AsyncVectorEnv)([normalized] * num_envs)


def atari(num_envs, **settings):
    import ale_py

    gym.register_envs(ale_py)
    return gym.make_vec("ALE/SpaceInvaders-v5", num_envs, max_num_frames_per_episode=1200, **settings)


def minigrid(num_envs):
    import minigrid

    gym.register_envs(minigrid)
    return gym.make_vec("MiniGrid-Empty-5x5-v0", num_envs)


def several_rewards(kind):
    return Costs(reward={"list": [1.0, 2.0], "array": np.ones(2), "dict": {"a": 1.0, "b": 2.0}}[kind])


class RewardColumns(gym.vector.VectorRewardWrapper):
    def rewards(self, rewards):
        return np.stack([rewards, rewards], 1)


class Weighted(gym.RewardWrapper):
    def __init__(self, env, weights: np.ndarray | None = None, undeclared=None):
        super().__init__(env)
        self.weights = (undeclared if weights is None else weights).astype(float)

    def reward(self, reward):
        return reward @ self.weights


class Priced(Costs):
    def __init__(self, prices: np.typing.NDArray[np.float64] = None, undeclared=None):
        super().__init__(reward=(undeclared if prices is None else prices).sum())


class IntegerBox(Costs):
    """Only the action (3, 1) is allowed, and only that is paid."""

    action_space = Box(1, 3, (2,), np.int32)
    info = {"action_mask": np.array([[0, 0, 1], [1, 0, 0]])}

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], self.info

    def step(self, action):
        obs, _, over, cut, _ = super().step(action)
        return obs, float(action.tolist() == [3, 1]), over, cut, self.info


class SkillTask(Costs):
    """Like ManiSkill's tasks, it has a vector's attributes, and chooses its back end by `num_envs`."""

    single_observation_space, single_action_space = Costs.observation_space, Costs.action_space

    def __init__(self, num_envs=1, sim_backend="auto"):
        super().__init__()
        self.num_envs = num_envs
        self.gpu_sim_enabled = num_envs > 1 or sim_backend == "physx_cuda"


class SkillVector(VectorEnv):
    """Like ManiSkillVectorEnv without `auto_reset`. The episodes of environment i last i + 2 steps."""

    metadata = {"autoreset_mode": AutoresetMode.DISABLED}
    single_observation_space, single_action_space = Costs.observation_space, Costs.action_space

    def __init__(self, num_envs, **settings):
        self.num_envs, self.task, self.t = num_envs, SkillTask(num_envs, **settings), torch.zeros(num_envs)

    @property
    def unwrapped(self):
        return self.task

    def reset(self, *, seed=None, options=None):
        self.t[(options or {}).get("env_idx", slice(None))] = 0
        return self.t[:, None], {}

    def step(self, actions):
        self.t += 1
        return self.t[:, None], torch.ones(self.num_envs), self.t == torch.arange(self.num_envs) + 2, self.t < 0, {}


class CPUGymWrapper(gym.Wrapper):
    pass


def skill_on_cpu():
    return CPUGymWrapper(SkillTask())
