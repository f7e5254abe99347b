"""Tiny batched tasks with known answers. Each is a TensorEnv, and `Vectored` makes any of them a vector."""

import random
from types import SimpleNamespace
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from gymnasium.vector import AutoresetMode, VectorEnv

from slm_lab.extend import PPO, Hook, Memory, TensorEnv
from slm_lab.memory.on_policy import OnPolicyBatchReplay


def never(like):
    return torch.zeros(len(like), dtype=torch.bool)


class Warm(TensorEnv):
    """Pays 0 at the start and then 1, until a time limit cuts it. Once warm, the value is 1 / (1 - gamma)."""

    observation_space, action_space, max_t = Box(0, 1), Discrete(2), 3

    def reset(self, count, generator):
        return torch.zeros(count, 1)

    def step(self, state, action, generator):
        return torch.ones_like(state), state[:, 0], never(state)


class CueState(NamedTuple):
    cue: torch.Tensor
    t: torch.Tensor
    length: torch.Tensor


class Cue(TensorEnv):
    """A sign shown at step 0 must be named 4 to 6 steps later."""

    observation_space, action_space = Box(-1, 1, (2,)), Discrete(2)

    def reset(self, count, generator):
        cue, length = (torch.randint(*ends, (count,), generator=generator) for ends in ((0, 2), (4, 7)))
        return CueState(cue, torch.zeros_like(cue), length)

    def step(self, state, action, generator):
        asked = state.t == state.length
        return state._replace(t=state.t + 1), (asked & (action == state.cue)).float(), asked

    def observe(self, state):
        return torch.stack([(2 * state.cue - 1) * (state.t == 0), state.t == state.length], 1).float()


class Numbered(TensorEnv):
    """Shows (the episode's name, t), and pays t + 1. Even names terminate after 3 steps, and the others are cut at 5.

    The action t % 3 is forbidden.
    """

    observation_space, action_space, max_t = Box(0, 1e6, (2,)), Discrete(3), 5
    bonus = 0.0

    def reset(self, count, generator):
        name = torch.randint(10**6, (count,), generator=generator, device=generator.device)
        return torch.stack([name, 0 * name], 1)

    def step(self, state, action, generator):
        name, t = state.unbind(1)
        reward = t + 1 + self.bonus - 1000 * (action == t % 3)
        return torch.stack([name, t + 1], 1), reward, (name % 2 == 0) & (t == 2)

    def action_mask(self, state):
        return torch.arange(3, device=state.device) != state[:, 1:] % 3

    def info(self, state):
        name, t = state.unbind(1)
        odd = torch.where(t % 2 == 1, t, torch.nan)
        return {"t": t, "deep": {"odd": odd}, "is_success": name % 2 == 0, "state": state}

    def set_bonus(self, bonus):
        self.bonus = bonus


class Busy(TensorEnv):
    """A grid with a table of walls, noise, nested observations, a mask among them, and two actions at once."""

    action_space = MultiDiscrete([4, 2], start=[1, -1])
    observation_space = Dict(
        place=MultiDiscrete([5, 5]), smell=Box(-9, 9, (2, 2)), action_mask=Box(0, 1, (6,), np.int8)
    )
    max_t = 9

    def __init__(self):
        self.moves = torch.tensor([[0, 1], [1, 0], [0, -1], [-1, 0]])
        self.gold = torch.arange(25.0).view(5, 5) / 25

    def reset(self, count, generator):
        place = torch.randint(5, (count, 2), generator=generator, device=generator.device)
        return place, torch.zeros(count, 4, device=generator.device)

    def step(self, state, action, generator):
        place, smell = state
        place = (place + self.moves[action[:, 0] - 1] * (action[:, 1:] + 2)).clamp(0, 4)
        smell += 0.1 * torch.randn(smell.shape, generator=generator, device=generator.device)
        smell[place[:, 0] == 0] = 0.0
        return (place, smell), self.gold[place[:, 0], place[:, 1]] - smell.norm(dim=1), (place == 4).all(1)

    def observe(self, state):
        place, smell = state
        mask = torch.cat([place < 4, place > 0, torch.ones_like(place) > 0], 1)
        return {"place": place, "smell": smell.view(-1, 2, 2), "action_mask": mask}


class Faulty(Warm):
    def __init__(self, fault):
        self.fault, self.steps, self.nested = fault, 0, SimpleNamespace(steps=0)

    def reset(self, count, generator):
        self.rows, self.clock = torch.arange(count), torch.zeros(count)
        if self.fault == "goal":
            self.goal = torch.rand(count, generator=generator)
        return {"count": torch.zeros(2, 1), "dict": {"x": torch.zeros(count, 1)}}.get(self.fault, torch.zeros(count, 1))

    def step(self, state, action, generator):
        reward, over = state[:, 0], never(state)
        self.steps += self.fault == "counter"
        match self.fault:
            case "clock":
                self.clock += 1
            case "nested":
                self.nested.steps += 1
            case "fresh generator":
                reward = reward + np.random.default_rng().random()
            case "rows":
                reward = reward[self.rows]
            case "column":
                reward = state
            case "order":
                reward, over = over, reward
            case "dtype":
                state = state.long()
            case "broadcast":
                state = state + action
            case "five":
                return state, reward, over, over, {}
            case "python random":
                reward = reward + random.random()
            case "item":
                reward = reward + float(action.sum())
            case "sort":
                reward = action.float().sort().values
            case "nan":
                reward = 0 / (1 - reward)
        return state + 1, reward, over

    def observe(self, state):
        return state.repeat(1, 2) if self.fault == "wide" else state.clamp(max=1)


class Vectored(VectorEnv):
    """It hands out the same arrays at every step, as simulators do."""

    def __init__(self, num_envs, task="Numbered", mode="SameStep", tensors=False, final="final_obs", fault=None):
        self.task, self.mode, self.tensors, self.final, self.fault = globals()[task](), mode, tensors, final, fault
        self.num_envs = 4 if fault == "count" else num_envs
        self.single_observation_space, self.single_action_space = self.task.observation_space, self.task.action_space
        claimed = {"undeclared": None, "mislabelled": "NextStep", "resets all": "Disabled"}.get(fault, mode)
        self.metadata = {"autoreset_mode": AutoresetMode(claimed)} if claimed else {}
        self.generator, self.buffer = (
            torch.Generator(),
            torch.zeros(self.num_envs, *self.single_observation_space.shape),
        )

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.generator.manual_seed(seed)
        if options and self.fault != "resets all":
            self.restart(torch.as_tensor(options["reset_mask"]))
        else:
            self.state = self.task.reset(self.num_envs, self.generator)
            self.t, self.over = torch.zeros(self.num_envs), torch.zeros(self.num_envs, dtype=torch.bool)
        return self.seen(), self.info()

    def step(self, actions):
        assert isinstance(actions, torch.Tensor if self.tensors else np.ndarray)
        assert self.mode != "Disabled" or not self.over.any()
        idle = self.over
        self.state, reward, terminated = self.task.step(self.state, torch.as_tensor(actions), self.generator)
        self.t = self.t + 1
        truncated, more = self.t >= (self.task.max_t or 1e9), {}
        if self.mode == "NextStep":
            self.restart(idle)
            reward, terminated, truncated = reward * ~idle, terminated & ~idle, truncated & ~idle
        self.over = terminated | truncated
        if self.mode == "SameStep" and self.over.any():
            more = {self.final: self.given(self.task.observe(self.state).clone()), "final_info": self.info()}
            if self.fault == "old info":
                more["final_info"] = np.array(
                    [{"t": int(t)} if over else None for t, over in zip(self.t, self.over, strict=True)]
                )
            if self.fault == "aliased":
                more[self.final] = self.seen()
            self.restart(self.over)
        reward = {"column": reward[:, None], "short": reward[1:]}.get(self.fault, reward)
        terminated = terminated + 0.5 if self.fault == "fraction" else terminated
        obs = self.seen().T if self.fault == "transposed" else self.seen()
        return obs, *map(self.given, (reward, terminated, truncated)), self.info() | more

    def restart(self, rows):
        def chosen(fresh, old):
            return torch.where(rows.view(-1, *[1] * (old.dim() - 1)), fresh, old)

        fresh = self.task.reset(self.num_envs, self.generator)
        self.state = (
            fresh._make(map(chosen, fresh, self.state)) if isinstance(fresh, tuple) else chosen(fresh, self.state)
        )
        self.t, self.over = self.t * ~rows, self.over & ~rows

    def seen(self):
        return self.given(self.buffer.copy_(self.task.observe(self.state)))

    def info(self):
        if not hasattr(self.task, "info"):
            return {}
        return self.given(self.task.info(self.state) | {"action_mask": self.task.action_mask(self.state)})

    def given(self, value):
        if isinstance(value, dict):
            return {key: self.given(part) for key, part in value.items()}
        return value if self.tensors else value.numpy()

    def set_bonus(self, bonus):
        self.task.bonus = bonus


class OnTheDevice(Vectored):
    """Its observations are in one buffer on a GPU. Unless it `copies`, so are the final ones."""

    def __init__(self, num_envs, copies):
        super().__init__(num_envs, "Warm", tensors=True, fault=None if copies else "aliased")
        self.buffer = self.buffer.cuda()

    def step(self, actions):
        return super().step(actions.cpu())


class LikeIsaac(gym.Env):
    """Not a VectorEnv. Its observations are in groups, and its extras, once set, are never cleared."""

    metadata = {"autoreset_mode": "SameStep"}

    def __init__(self, num_envs):
        self.inner, self.num_envs, self.extras = Vectored(num_envs, tensors=True), num_envs, {}
        self.single_observation_space = Dict(policy=self.inner.single_observation_space, critic=Box(0, 1, (7,)))
        self.single_action_space = self.inner.single_action_space

    def grouped(self, obs):
        return {"policy": obs, "critic": torch.zeros(self.num_envs, 7)}

    def reset(self, *, seed=None, options=None):
        obs, info = self.inner.reset(seed=seed)
        return self.grouped(obs), info

    def step(self, action):
        obs, *rest, info = self.inner.step(action)
        self.extras |= info | ({"final_obs": self.grouped(info["final_obs"])} if "final_obs" in info else {})
        return self.grouped(obs), *rest, self.extras


class OneNumbered(gym.Env):
    """`Numbered` as an ordinary environment."""

    observation_space, action_space = Numbered.observation_space, Numbered.action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.name, self.t = int(self.np_random.integers(10**6)), 0
        return np.float32([self.name, 0]), {"action_mask": np.arange(3) != 0}

    def step(self, action):
        reward, self.t = self.t + 1 - 1000 * (action == self.t % 3), self.t + 1
        info = {"t": self.t, "is_success": self.name % 2 == 0, "state": np.array([self.name, self.t])}
        info |= {"action_mask": np.arange(3) != self.t % 3} | ({"deep": {"odd": self.t}} if self.t % 2 else {})
        return np.float32([self.name, self.t]), reward, self.name % 2 == 0 and self.t == 3, self.t == 5, info


def synced(num_envs, mode):
    return gym.vector.SyncVectorEnv([OneNumbered] * num_envs, autoreset_mode=AutoresetMode(mode))


def stock_vector(num_envs, name="CartPole-v1", how="vector_entry_point"):
    return gym.make_vec(name, num_envs, vectorization_mode=how)


def unasked():
    return Vectored(4)


class Crowd(OneNumbered):
    """An ordinary environment that happens to have the argument."""

    def __init__(self, num_envs=7):
        self.given = num_envs


class Unaware(OnPolicyBatchReplay):
    skips_idle_rows = Memory.skips_idle_rows


class Raise(Hook):
    def on_log(self, session):
        session.call_envs("set_bonus", float(session.frame))


class WithState(PPO):
    compilable = True

    def __init__(self, keys, setup):
        super().__init__(keys, setup)
        self.add_info_column("state", (2,))
