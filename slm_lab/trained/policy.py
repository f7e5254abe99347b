"""A trained policy, for use outside a run."""

import contextlib
import os
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from slm_lab.algorithm import Algorithm
from slm_lab.algorithm.multi_agent import members_of
from slm_lab.build.factories import make_policy
from slm_lab.env.masks import mask_name, raw_mask
from slm_lab.policy import RawActor, make_actor
from slm_lab.runs.folder import RunFolder
from slm_lab.spec.model import Spec
from slm_lab.trained.saved import Saved


class LoadedPolicy:
    """One observation in, one greedy action out. Call `reset` at the start of each episode."""

    def __init__(self, spec: Spec, algorithm: Algorithm) -> None:
        self._spec = spec
        self._policy = make_policy(spec, algorithm)
        self._actor = make_actor(self._policy, spec.spaces, 1)
        self._first = True

    def reset(self) -> None:
        """Forgets the episode so far: stacked frames and recurrent state."""
        self._first = True

    def __call__(self, obs: Any, action_mask: Any = None, info: Any = None) -> Any:
        """Returns the action. Only a rule that takes `info` reads it."""
        infos = None if info is None else [info]
        return self.batch([obs], [action_mask], infos)[0]

    def batch(self, observations: Any, action_masks: Any = None, infos: Any = None) -> Any:
        """Returns an action for each of several observations: a sequence of them, or a dict of stacked parts.

        Where the policy has a memory, each row is an episode of its own, which goes on at the next call. Dict and Tuple
        actions come as a list.
        """
        spaces = self._spec.spaces
        rows = _rows(observations)
        action_masks = [None] * len(rows) if action_masks is None else list(action_masks)
        if len(action_masks) != len(rows):
            raise ValueError(f"there are {len(rows)} observations and {len(action_masks)} action masks")
        if not rows:
            return [] if spaces.action.parts else np.zeros((0, *spaces.action.env_shape), spaces.action.env_dtype)
        masks = np.array([self._mask(obs, mask) for obs, mask in zip(rows, action_masks, strict=True)], bool)
        if len(rows) != self._actor.rows:
            self._resize(len(rows))
        is_raw = self._policy.takes_raw
        if isinstance(self._actor, RawActor):
            if infos is None and self._policy.takes_info:
                raise ValueError("this rule takes info. Call it as policy(obs, info=info).")
            infos = [None] * len(rows) if infos is None else list(infos)
            actions = self._actor(rows, [self._first] * len(rows), masks, infos)
        else:
            actions = self._actor(np.stack([spaces.obs.encode(obs) for obs in rows]), self._first, masks)
        self._first = False
        if not spaces.action.parts:
            return np.asarray(actions)
        return actions if is_raw else [spaces.action.nest(action) for action in actions]

    def make_env(self, **kwargs: Any) -> gym.Env[Any, Any]:
        """Returns the environment that it was trained on, with the spec's wrappers."""
        self._spec.source.load().turn_on()
        return self._spec.source.make(**kwargs)

    def _resize(self, rows: int) -> None:
        if isinstance(self._actor, RawActor):
            has_memory = hasattr(self._actor.state[0], "reset")
        else:
            has_memory = self._spec.spaces.obs.stack > 1 or self._actor.state_size > 0
        if has_memory and not self._first:
            raise ValueError(f"this policy remembers {self._actor.rows} episode(s). Call reset() to begin {rows}.")
        self._actor = make_actor(self._policy, self._spec.spaces, rows)

    def _mask(self, obs: Any, action_mask: Any) -> np.ndarray:
        space = self._spec.spaces.action
        if action_mask is not None and not space.masked:
            raise ValueError("this policy was trained without action masks")
        if action_mask is None and space.mask_from == "obs":
            action_mask = raw_mask(space, None, obs, None)
        if action_mask is None:
            if space.masked and space.mask_from != "info_if_given":
                hint = "Pass it as action_mask, or pass ones to allow every action."
                raise ValueError(f"this policy was trained with {mask_name(space)}. {hint}")
            return np.ones(space.mask_size, bool)
        mask = space.encode_mask(action_mask)
        if not space.allows_an_action(mask):
            raise _NoAction("the action mask allows no action")
        return mask


class LoadedMultiAgentPolicy(LoadedPolicy):
    """A dict of observations by agent in, a dict of actions out. Each agent has a memory of its own."""

    def __init__(self, spec: Spec, algorithm: Algorithm) -> None:
        self._spec = spec
        self.agents: dict[str, LoadedPolicy] = {}
        for group, member in zip(spec.groups, members_of(algorithm), strict=True):
            assert group.spaces.multi_agent
            self.agents |= {agent: LoadedPolicy(group, member) for agent in group.spaces.multi_agent.agents}

    def reset(self) -> None:
        for policy in self.agents.values():
            policy.reset()

    def __call__(self, obs: Any, action_mask: Any = None, info: Any = None) -> dict[Any, Any]:
        """Takes masks and infos by agent too. It ignores keys that are no agent, and agents with no action allowed."""
        if not isinstance(obs, Mapping) or (obs and self.agents.keys().isdisjoint(map(str, obs))):
            raise ValueError(f"this policy takes a dict of observations by agent: {', '.join(self.agents)}"[:300])
        actions = {}
        for key in obs:
            if str(key) in self.agents:
                with contextlib.suppress(_NoAction):
                    own_info = None if info is None else info.get(key, {})
                    actions[key] = self.agents[str(key)](obs[key], (action_mask or {}).get(key), own_info)
        return actions

    def batch(self, observations: Any, action_masks: Any = None, infos: Any = None) -> Any:
        raise ValueError("a policy of several agents takes one dict at a time. Each agent's own is in policy.agents.")


class _NoAction(ValueError):
    pass


def _rows(observations: Any) -> list[Any]:
    if not isinstance(observations, Mapping):
        return list(observations)
    by_row = zip(*map(_rows, observations.values()), strict=True)
    return [dict(zip(observations, parts, strict=True)) for parts in by_row]


def load_policy(
    run_dir: str | os.PathLike[str], *, trial: int | None = None, session: int | None = None, best: bool = True
) -> LoadedPolicy:
    """Loads the best weights of a run's best session, or with `best=False` its last, with their preprocessing."""
    spec, algorithm, _, _ = Saved(RunFolder.open(run_dir), trial, session, best, on="train").load()
    return LoadedMultiAgentPolicy(spec, algorithm) if spec.spaces.multi_agent else LoadedPolicy(spec, algorithm)
