"""One PettingZoo environment and its running episode."""

import copy
import inspect
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from slm_lab.env.attributes import Opaque, Restorer, Saver
from slm_lab.env.contract import BrokenContract, unpack_reset
from slm_lab.lib.alerts import warn

_MOST_REPLAYED = 10_000  # steps of an episode


class Step(NamedTuple):
    """Each by agent."""

    rewards: Mapping[Any, Any]
    terminated: Mapping[Any, Any]
    truncated: Mapping[Any, Any]


class Game:
    """Every episode is reset with a seed, so one that cannot be saved can be played again."""

    def __init__(self, env: Any, max_t: int | None) -> None:
        self.env, self.max_t = env, max_t
        self.seed = self.episode = self.length = 0  # the last seed given, and the episodes since
        self.present: list[Any] = []  # the agents that act next
        self.observations: Mapping[Any, Any] = {}
        self.infos: Mapping[Any, Any] = {}
        self.actions: list[dict[Any, Any]] = []

    def reset(self, seed: int | None) -> None:
        self.seed, self.episode = (self.seed, self.episode + 1) if seed is None else (seed, 0)
        self._begin()

    def _begin(self) -> None:
        later = int(np.random.SeedSequence([self.seed, self.episode]).generate_state(1)[0] >> 1)
        self.observations, self.infos = unpack_reset(self.env.reset(seed=later if self.episode else self.seed))
        self.present, self.length, self.actions = list(self.env.agents), 0, []
        if not self.present:
            raise BrokenContract("its `agents` is empty after reset()")

    def step(self, actions: dict[Any, Any]) -> Step:
        """An agent that leaves `agents` without a flag has terminated, and one with a flag has left."""
        if self.length < _MOST_REPLAYED:
            self.actions.append(dict(actions))
        outcome = self.env.step(actions)
        if not (isinstance(outcome, tuple) and len(outcome) == 5 and all(isinstance(x, Mapping) for x in outcome)):
            raise BrokenContract(
                "step() must return five dicts by agent: observations, rewards, terminations, truncations and infos"
            )
        self.observations, rewards, terminations, truncations, self.infos = outcome
        self.length += 1
        staying = dict.fromkeys(a for a in self.env.agents if not (terminations.get(a) or truncations.get(a)))
        if staying and len(staying) < len(self.env.agents):
            hint = "It is given no more actions, and any reward still counts in its return. Remove it from `agents`."
            warn("agent stays", f"an agent that has terminated or been truncated is still in `agents`. {hint}")
        terminated = {a: bool(terminations.get(a) or not (a in staying or truncations.get(a))) for a in self.present}
        self.present = [] if self.length == self.max_t else list(staying)
        left = set(terminated).difference(self.present)
        return Step(rewards, terminated, {a: a in left and not ended for a, ended in terminated.items()})

    def save(self) -> dict[str, Any]:
        now = Saver([]).save(
            (self.seed, self.episode, self.length, self.present, copy.deepcopy(dict(self.observations)))
        )
        saved = {"now": now, "actions": Saver([]).save(self.actions)}
        with suppress(Opaque, RecursionError):
            saved["attributes"] = Saver([self.env]).save_attributes(self.env)
        if "attributes" not in saved and self.length > len(self.actions):
            raise Opaque(f"its attributes are not plain data, and its episode is over {_MOST_REPLAYED:,} steps long")
        return saved

    def restore(self, saved: dict[str, Any]) -> None:
        self.seed, self.episode, length, present, observations = Restorer(None).restore(saved["now"], None)
        actions = Restorer(None).restore(saved["actions"], None)
        if not self._restore_attributes(saved.get("attributes")):
            self._begin()
            for joint in actions:
                if self.present:
                    self.step(joint)
            if not data_equivalence(dict(self.observations), observations, exact=True):
                raise Opaque("its attributes are not plain data, and replaying its episode led elsewhere")
        self.length, self.present, self.observations, self.actions = length, present, observations, actions

    def _restore_attributes(self, attributes: dict[str, Any] | None) -> bool:
        with suppress(Opaque):
            if attributes is not None:
                inner = getattr(self.env, "unwrapped", self.env)
                Restorer(inspect.getmodule(type(inner))).restore_attributes(attributes, self.env)
                return True
        return False
