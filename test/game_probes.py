"""Small games whose rewards are known, and rules to play them."""

import random

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from pettingzoo import AECEnv, ParallelEnv


class Turns(AECEnv):
    """The bookkeeping of a turn-based game. A subclass has `begin`, `move` and `see`."""

    metadata = {"name": "turns", "render_modes": []}
    players = 2
    actions = 2
    width = 2

    def __init__(self):
        self.possible_agents = [f"p{seat}" for seat in range(self.players)]

    def observation_space(self, agent):
        return Box(-1000, 1000, (self.width,))

    def action_space(self, agent):
        return Discrete(self.actions)

    def observe(self, agent):
        return np.float32(self.see(self.possible_agents.index(agent)))

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.rewards = dict.fromkeys(self.agents, 0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}
        self._skip_agent_selection = None
        self.t = 0
        self.agent_selection = self.possible_agents[self.begin(np.random.default_rng(seed))]
        self._accumulate_rewards()

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            self._was_dead_step(action)
            return
        self.forget(agent)
        self._clear_rewards()
        self.t += 1
        following = self.move(self.possible_agents.index(agent), int(action))
        if following is None:
            self.end()
        else:
            self.agent_selection = self.possible_agents[following]
        self._accumulate_rewards()
        self._deads_step_first()

    def forget(self, agent):
        self._cumulative_rewards[agent] = 0

    def end(self):
        self.terminations = dict.fromkeys(self.agents, True)

    def pay(self, *rewards):
        for agent, reward in zip(self.possible_agents, rewards, strict=True):
            if agent in self.rewards:
                self.rewards[agent] = reward


class Script(Turns):
    """The seats move in `order`. Move t pays seat s (s + 1) * 10 ** (t - 1), and each sees its seat and t."""

    def __init__(self, order=(0, 1, 0, 1), players=2, opening=0, leaves=None, fault=None, cut=False):
        self.order = order
        self.players = players
        self.opening = opening
        self.leaves = leaves  # a seat, and the move that ends its part
        self.fault = fault
        self.cut = cut
        super().__init__()

    def begin(self, rng):
        self.pay(*[self.opening * (seat + 1) for seat in range(self.players)])
        return self.order[0]

    def see(self, seat):
        return [seat, self.t]

    def move(self, seat, action):
        self.pay(*[(other + 1) * 10 ** (self.t - 1) for other in range(self.players)])
        if self.leaves and self.leaves[1] == self.t:
            self.terminations[f"p{self.leaves[0]}"] = True
        return self.order[self.t] if self.t < len(self.order) else None

    def forget(self, agent):
        if self.fault != "remembers":
            super().forget(agent)

    def _accumulate_rewards(self):
        if self.fault != "never pays":
            super()._accumulate_rewards()

    def end(self):
        if self.cut:
            self.truncations = dict.fromkeys(self.agents, True)
        else:
            super().end()

    def step(self, action):
        if self.fault == "stays" and action is None:
            return
        super().step(action)
        if self.fault == "vanishes" and all(self.terminations.values()):
            self.agents = []


class Uneven(Script):
    """Most games are over at once, and some outlast many others."""

    def begin(self, rng):
        self.order = [0, 1] * (60 if rng.random() < 0.1 else 2)
        return 0

    def move(self, seat, action):
        self.pay(action, -action)
        return self.order[self.t] if self.t < len(self.order) else None


class Nim(Turns):
    """Take one to three of 5, 6, 7, 9 or 10 stones. Whoever takes the last wins, and so the first player can."""

    actions = 3

    def __init__(self, mask_in="obs"):
        self.mask_in = mask_in
        super().__init__()

    def observation_space(self, agent):
        stones = Discrete(11)
        return Dict(stones=stones, action_mask=Box(0, 1, (3,), np.int8)) if self.mask_in == "obs" else stones

    def observe(self, agent):
        return {"stones": self.stones, "action_mask": self.mask(agent)} if self.mask_in == "obs" else self.stones

    def last(self, observe=True):
        if self.mask_in == "info":
            self.infos[self.agent_selection] = {"action_mask": self.mask(self.agent_selection)}
        return super().last()

    def mask(self, agent):
        return np.int8([agent == self.agent_selection and take <= self.stones for take in (1, 2, 3)])

    def begin(self, rng):
        self.stones = int(rng.choice([5, 6, 7, 9, 10]))
        return 0

    def move(self, seat, action):
        assert action < self.stones, "the mask forbids it"
        self.stones -= action + 1
        self.infos[f"p{seat}"] = {"taken": action + 1}
        if self.stones:
            return 1 - seat
        self.pay(*((1, -1) if seat == 0 else (-1, 1)))
        return None


class FlaggedNim(Nim):
    metadata = Nim.metadata | {"is_parallelizable": True}


class WipingNim(Nim):
    def move(self, seat, action):
        self.infos = {agent: {"taken": 0} for agent in self.agents}
        return super().move(seat, action)


class AlwaysDrawn(Script):
    def move(self, seat, action):
        self.pay(0.5, 0.5)


def nim_broken(obs):
    return obs["pebbles"]


def nim_perfect(obs):
    return max(obs["stones"] % 4 - 1, 0)


def nim_one(obs):
    return 0


def nim_any(obs):
    return random.randrange(min(obs["stones"], 3))


def nim_illegal(obs):
    return 2


class NimCounting:
    """Takes one and two by turns, counting from the start of its game, and now and then at random."""

    def __init__(self):
        self.rng = np.random.default_rng(0)

    def reset(self):
        self.moves = 0

    def __call__(self, obs):
        self.moves += 1
        return min((self.moves + (self.rng.random() < 0.2)) % 2, obs["stones"] - 1)


class Recall(Turns):
    """Each player is shown its own cue at its first move, and is paid for naming it at its second."""

    def begin(self, rng):
        self.cues = rng.integers(2, size=2).tolist()
        return 0

    def see(self, seat):
        return [2 * self.cues[seat] - 1 if self.t < 2 else 0, self.t >= 2]

    def move(self, seat, action):
        if self.t > 2:
            gain = int(action == self.cues[seat])
            self.pay(*((gain, -gain) if seat == 0 else (-gain, gain)))
        return 1 - seat if self.t < 4 else None


class Sums(Turns):
    """Each player names 0 or 1 once. A team is paid the sum of its own, less that of all the others."""

    def __init__(self, teams=(0, 1, 0, 1)):
        self.teams = teams
        self.players = len(teams)
        super().__init__()

    def begin(self, rng):
        self.named = []
        return 0

    def see(self, seat):
        return [seat, 0]

    def move(self, seat, action):
        self.named.append(action)
        if self.t < self.players:
            return self.t
        signs = np.equal.outer(self.teams, self.teams) * 2 - 1
        self.pay(*(signs @ self.named).tolist())
        return None


def one(obs):
    return 1


def zero(obs):
    return 0


class Unlike(Sums):
    """The second player has a longer observation and a third action."""

    def __init__(self):
        super().__init__((0, 1))

    def observation_space(self, agent):
        return Box(-1000, 1000, (2 if agent == "p0" else 3,))

    def action_space(self, agent):
        return Discrete(2 if agent == "p0" else 3)

    def see(self, seat):
        return [0] * (2 + seat)

    def move(self, seat, action):
        assert action < 2 + seat
        return super().move(seat, action)


class Pennies(ParallelEnv):
    """Both show a coin, `rounds` times. The first wins a match, and `bias` more if it is of heads."""

    metadata = {"name": "pennies", "render_modes": []}
    possible_agents = ["even", "odd"]

    def __init__(self, rounds=1, bias=0, bonus=0, late=False):
        self.rounds = rounds
        self.bias = bias
        self.bonus = bonus  # for both, so that the rewards do not sum to zero
        self.late = late  # the loser pays at once, and the winner is paid at the end

    def observation_space(self, agent):
        return Box(0, 1000, (1,))

    def action_space(self, agent):
        return Discrete(2)

    def seen(self):
        return {agent: np.float32([self.t]) for agent in self.possible_agents}

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.t = 0
        self.owed = 0
        return self.seen(), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.t += 1
        is_over = self.t == self.rounds
        gain = float(1 + self.bias * actions["even"] if actions["even"] == actions["odd"] else -1)
        self.owed += gain
        paid = self.owed * is_over if self.late else gain
        rewards = {"even": paid + self.bonus, "odd": self.bonus - gain}
        flags = dict.fromkeys(self.agents, is_over)
        infos = {agent: {} for agent in self.agents}
        self.agents = [] if is_over else self.agents
        return self.seen(), rewards, flags, dict.fromkeys(flags, False), infos
