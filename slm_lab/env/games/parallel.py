"""The episodes of a parallel environment, whose agents act at once."""

import copy
import inspect
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from slm_lab.env.contract import BrokenContract, unpack_reset
from slm_lab.env.snapshot.attributes import Opaque, Restorer, Saver
from slm_lab.lib.notices import warn

_MOST_REPLAYED = 10_000  # steps of an episode
_ALL = "__all__"  # the key under which RLlib's environments end an episode for every agent
ByAgent = Mapping[Any, Any]


def unknown_agent(key: Any) -> BrokenContract:
    return BrokenContract(f"{key!r} is in `agents`, but not in `possible_agents`")


class Game:
    """One environment and its running episode. Each episode has a seed, so one that cannot be saved can be replayed."""

    def __init__(self, env: Any, max_t: int | None = None) -> None:
        self.env = env
        self.max_t = max_t
        self.seed = 0  # the last that `reset` was given
        self.episode = 0  # counted from that seed
        self.episode_seed = 0  # that the environment was last reset with
        self.opening_rewards: ByAgent = {}  # that the reset paid
        self.length = 0
        self.present: list[Any] = []  # the agents that act next
        self.observations: ByAgent = {}
        self.infos: ByAgent = {}
        self.actions: list[dict[Any, Any]] = []

    def reset(self, seed: int | None) -> None:
        self.episode += 1
        if seed is not None:
            self.seed = seed
            self.episode = 0
        self._begin()

    def step(self, actions: dict[Any, Any]) -> tuple[ByAgent, ByAgent, ByAgent]:
        """Returns the rewards, and whether each agent that acted has terminated, and whether it was truncated.

        An agent that leaves `agents` without a flag has terminated, and an agent with a flag has left. A flag under
        "__all__" holds for each agent that has none of its own.
        """
        self._remember(actions)
        outcome = self.env.step(actions)
        if not (isinstance(outcome, tuple) and len(outcome) == 5 and all(isinstance(x, Mapping) for x in outcome)):
            five = "observations, rewards, terminations, truncations and infos"
            raise BrokenContract(f"step() must return five dicts, keyed by agent: {five}")
        self.observations, rewards, terminations, truncations, self.infos = outcome
        self.length += 1
        self._refuse_strangers(reward=rewards, termination=terminations, truncation=truncations)
        if terminations.get(_ALL) or truncations.get(_ALL):
            terminations, truncations = self._ended_for_all(terminations, truncations)
        staying = {agent: None for agent in self.env.agents if not (terminations.get(agent) or truncations.get(agent))}
        if staying and len(staying) < len(self.env.agents):
            warn(
                "agent stays",
                "an agent that has terminated or been truncated is still in `agents`. The agent gets no actions while "
                "its flag is set. Remove it from `agents`.",
            )

        is_cut = self.length == self.max_t
        terminated = {}
        truncated = {}
        for agent in self.present:
            terminated[agent] = bool(terminations.get(agent) or not (agent in staying or truncations.get(agent)))
            truncated[agent] = (is_cut or agent not in staying) and not terminated[agent]
        self.present = [] if is_cut else list(staying)
        return rewards, terminated, truncated

    def unpaid(self) -> ByAgent:
        """Returns the rewards that agents have earned, and that no step has returned yet."""
        return {}

    def save(self) -> dict[str, Any]:
        now = self.seed, self.episode, self.length, self.present, copy.deepcopy(dict(self.observations))
        saved = {"now": Saver([]).save(now), "actions": Saver([]).save(self.actions)}
        with suppress(Opaque, RecursionError):
            saved["attributes"] = Saver([self.env]).save_attributes(self.env)
        if "attributes" not in saved and self.length > len(self.actions):
            raise Opaque(
                f"the attributes are not plain data, and the episode is too long to replay (over {_MOST_REPLAYED:,} "
                "steps)"
            )
        return saved

    def restore(self, saved: dict[str, Any]) -> None:
        self.seed, self.episode, length, present, observations = Restorer(None).restore(saved["now"], None)
        actions = Restorer(None).restore(saved["actions"], None)
        if not ("attributes" in saved and self._restore_attributes(saved["attributes"])):
            self._begin()
            for joint_action in actions:
                if self.present:
                    self.step(joint_action)
            if not data_equivalence(dict(self.observations), observations, exact=True):
                raise Opaque("the attributes are not plain data, and replaying the episode gave a different state")
        self.length = length
        self.present = present
        self.observations = observations
        self.actions = actions

    def _remember(self, actions: dict[Any, Any]) -> None:
        if self.length < _MOST_REPLAYED:
            self.actions.append(dict(actions))

    def _refuse_strangers(self, **outcomes: ByAgent) -> None:
        """Refuses a reward or a flag under a key that is no agent, since it would be lost."""
        known = {*self.present, *self.env.agents}
        for name, outcome in outcomes.items():
            for key in outcome.keys() - known:
                is_for_all = key == _ALL and name != "reward"
                if np.any(outcome[key]) and not (is_for_all or key in self.env.possible_agents):
                    raise BrokenContract(
                        f"step() gave a {name} for {key!r}, which is not in `possible_agents`. Return the {name} "
                        "under the name of each agent that it applies to."
                    )

    def _ended_for_all(self, terminations: ByAgent, truncations: ByAgent) -> tuple[ByAgent, ByAgent]:
        agents = [*self.present, *self.env.agents]
        unflagged = [agent for agent in agents if not (terminations.get(agent) or truncations.get(agent))]
        if terminations.get(_ALL):
            return {**terminations, **dict.fromkeys(unflagged, True)}, truncations
        return terminations, {**truncations, **dict.fromkeys(unflagged, True)}

    def _begin(self) -> None:
        later_seed = int(np.random.SeedSequence([self.seed, self.episode]).generate_state(1)[0] >> 1)
        self.episode_seed = later_seed if self.episode else self.seed
        self.length = 0
        self.actions = []
        self._reset_env()

    def _reset_env(self) -> None:
        self.observations, self.infos = unpack_reset(self.env.reset(seed=self.episode_seed))
        self.present = list(self.env.agents)
        if not self.present:
            raise BrokenContract("`agents` is empty after reset()")

    def _restore_attributes(self, attributes: dict[str, Any]) -> bool:
        """Returns whether the attributes could be put back."""
        inner = getattr(self.env, "unwrapped", self.env)
        with suppress(Opaque):
            Restorer(inspect.getmodule(type(inner))).restore_attributes(attributes, self.env)
            return True
        return False
