"""Asking a policy what it would have done at each step of logged episodes, with their history and without."""

import inspect
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from slm_lab.build.rules import own_globals
from slm_lab.data.reading import Logged
from slm_lab.lib.derive import derive
from slm_lab.lib.seeds import GlobalStreams, torch_stream
from slm_lab.policy import Actor, Policy, RawActor
from slm_lab.process.user_code import switches_for
from slm_lab.spec.model import Spec

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator)


@dataclass(eq=False)
class Replayer:
    """Gives a policy's actions at every logged step, end to end and in the agent's units.

    A step has the same random draws however it is reached, so its actions differ only by what the policy remembers.
    """

    spec: Spec
    policy: Policy
    episodes: Sequence[Logged]
    seed: int
    sample: bool
    device: torch.device
    heartbeat: Callable[[], None]

    def __post_init__(self) -> None:
        self._lengths = np.array([len(episode.rewards) for episode in self.episodes])
        self._firsts = self._lengths.cumsum() - self._lengths
        self._frames = np.concatenate([episode.frames[:-1] for episode in self.episodes])
        self._masks = np.concatenate([episode.masks[:-1] for episode in self.episodes])

    @cached_property
    def actions(self) -> np.ndarray:
        """Its actions when each episode is run from its start."""
        if not self.policy.takes_raw:
            return self._by_net(keeps_state=True)
        actions = []
        with self._new_rule() as actor:
            for rows in self._by_episode(np.arange(len(self._frames))):
                actions += self._by_rule(actor, rows)
        return self.spec.spaces.action.encode(np.array(actions))

    def actions_without_history(self) -> np.ndarray | None:
        """Returns its actions when all that it can know of a step is its stacked frames, or None if it then fails."""
        if self.policy.takes_raw:
            return self._by_rule_shuffled()
        return self._by_net(keeps_state=False) if self.policy.initial_state(1).numel() else self.actions

    def _by_net(self, keeps_state: bool) -> np.ndarray:
        spaces = self.spec.spaces
        lengths = self._lengths
        generator = torch_stream(self.seed, "actions", self.device) if self.sample else None
        actor = Actor(self.policy, spaces, self.policy.initial_state(len(lengths)), generator, device=self.device)
        actions = np.zeros((len(self._frames), spaces.action.size))
        with self._streams(), torch.no_grad():
            for age in range(lengths.max()):
                self.heartbeat()
                if not keeps_state:
                    actor.arrays.state[:] = 0
                rows = self._firsts + np.minimum(age, lengths - 1)
                chosen = actor(self._frames[rows], age == 0, self._masks[rows]).reshape(len(rows), -1)
                is_running = age < lengths
                actions[rows[is_running]] = chosen[is_running]
        return spaces.action.encode(actions)

    def _by_rule_shuffled(self) -> np.ndarray | None:
        """Shows a rule the steps' stacks in a random order, since its state may lie anywhere and cannot be cleared."""
        spaces = self.spec.spaces
        count = len(self._frames)
        stack = spaces.obs.stack
        firsts = np.repeat(self._firsts, self._lengths)
        stacks = np.maximum(np.arange(count)[:, None] + np.arange(1 - stack, 1), firsts[:, None])
        order = np.random.default_rng(derive(self.seed, "order")).permutation(count)
        actions = np.zeros((count, spaces.action.size))
        with self._new_rule() as actor:
            for rows in self._by_episode(order):
                try:
                    chosen = self._by_rule(actor, stacks[rows].ravel())
                except Exception:  # it has acted on each of these frames before, in their own order
                    return None
                actions[rows] = chosen[stack - 1 :: stack]
        return spaces.action.encode(actions)

    def _by_rule(self, actor: RawActor, rows: np.ndarray) -> list[np.ndarray]:
        """Returns a rule's actions in an episode that is made of these steps."""
        spaces = self.spec.spaces
        generators = _generators_of(actor.state[0])
        actions = []
        for age, row in enumerate(rows):
            for generator, seed in zip(generators, self._seeds[row] + np.arange(len(generators)), strict=True):
                _reseed(generator, int(seed))
            obs = spaces.obs.decode(self._frames[row], lambda leaf: int if leaf.categories else self._frames.dtype)
            [action] = actor([obs], [age == 0], self._masks[[row]], [None])
            actions.append(spaces.action.unnest(action))
        return actions

    @cached_property
    def _seeds(self) -> np.ndarray:
        return np.random.default_rng(derive(self.seed, "steps")).integers(2**31, size=len(self._frames))

    def _by_episode(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        for part in np.split(rows, self._firsts[1:]):
            self.heartbeat()
            yield part

    @contextmanager
    def _new_rule(self) -> Iterator[RawActor]:
        """Yields one instance for all the episodes, as an evaluation in an environment has."""
        with self._streams(), own_globals(self.spec), switches_for(self.spec.folder):
            yield RawActor(self.policy, self.policy.initial_state(1))

    def _streams(self) -> AbstractContextManager[None]:
        return GlobalStreams(derive(self.seed, "evaluation")).active()


def _generators_of(rule: Any) -> list[Any]:
    """Returns the global random generators, and those among a rule's attributes and its module's globals."""
    function = rule.func if isinstance(rule, partial) else rule
    if not inspect.isfunction(function):
        function = type(function).__call__
    held = [*getattr(rule, "__dict__", {}).values(), *getattr(function, "__globals__", {}).values()]
    return [random, np.random, torch.default_generator, *(each for each in held if isinstance(each, _GENERATORS))]


def _reseed(generator: Any, seed: int) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    elif isinstance(generator, torch.Generator):
        generator.manual_seed(seed)
    else:
        generator.seed(seed)
