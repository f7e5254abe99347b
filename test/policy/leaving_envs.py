"""Environments of several agents whose ends, rewards and states come in unusual ways."""

import numpy as np
from gymnasium.spaces import Box, Discrete


class Team:
    """Two agents are paid 1 at each of four steps. `ending` has what the last step adds to its three dicts."""

    metadata, possible_agents = {}, ["a", "b"]

    def __init__(self, ending=None):
        self.ending = ending

    def observation_space(self, agent):
        return Box(0, np.inf, (1,))

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.t, self.agents, self.cue = 0, ["a", "b"], np.random.default_rng(seed).integers(2)
        return self.see(), {}

    def see(self):
        return {agent: np.float32([self.t]) for agent in self.possible_agents}

    def step(self, actions):
        self.t += 1
        outcome = [dict.fromkeys(actions, value) for value in (1.0, False, False)]
        if self.t == 4:
            ending = self.ending or [{}, dict.fromkeys(actions, True), {}]
            outcome = [usual | more for usual, more in zip(outcome, ending, strict=True)]
        return self.see(), *outcome, {}


class Relay(Team):
    """`a` acts twice and hands over to `b`. Each of b's steps pays `a` 10 if its last action was 1, which cost it 1."""

    def __init__(self, length=7):
        self.length = length

    def reset(self, seed=None, options=None):
        started = super().reset(seed)
        self.agents = ["a"]
        return started

    def step(self, actions):
        self.t += 1
        rewards = dict.fromkeys(actions, 0.0)
        if self.t == 2:
            self.invested, self.agents = int(actions["a"]), ["b"]
            rewards["a"] = -self.invested
        elif self.t > 2:
            rewards["a"] = 10.0 * self.invested
        if self.t == self.length:
            self.agents = []
        return self.see(), rewards, {}, {}, {}


class Fragile(Relay):
    """Its state cannot be read from step `fails_at` on. `a` leaves at step 2."""

    def __init__(self, fails_at):
        self.length, self.fails_at = 4, fails_at

    def state(self):
        return np.arange(1, self.fails_at + 1)[self.t]


class Stateful(Team):
    """Each step pays 10 times a cue that only the state shows, in the given form."""

    def __init__(self, form):
        self.form, self.ending = form, None
        if form == "attribute":
            self.state = {"a": None}

    def step(self, actions):
        obs, _, *rest = super().step(actions)
        return obs, dict.fromkeys(actions, 10.0 * self.cue), *rest

    def state(self):
        if self.form == "gone at the end":
            return [self.cue, [0, 0, 0, 0][self.t]]
        if self.form == "dict":
            return {"world": (np.full(2, self.cue), 3.0), "name": "x"} | ({"a": np.ones(3)} if self.t < 2 else {})
        picture = np.zeros((140, 240, 3) if self.form == "picture" else (12, 12, 3), np.uint8)
        picture[:, :6] = 100 + 150 * self.cue
        return picture


class Wrapped:
    """Has a method `state` whatever is inside, as PettingZoo's wrappers do."""

    def __init__(self):
        self.unwrapped = Stateful("attribute")

    def __getattr__(self, name):
        return getattr(self.unwrapped, name)

    def state(self):
        return self.unwrapped.state()
