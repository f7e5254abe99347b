"""A trained policy, for use outside a run."""

import contextlib
import os
import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from slm_lab.algorithm import Algorithm
from slm_lab.algorithm.actor import Actor
from slm_lab.algorithm.multi_agent import members_of
from slm_lab.algorithm.scripted import Scripted
from slm_lab.env.masks import given_mask, mask_name
from slm_lab.runs.folder import RunFolder
from slm_lab.spec.model import Spec
from slm_lab.trained.saved import choose_session, load_algorithm


class Policy:
    """One observation in, one greedy action out. Call `reset` at the start of each episode."""

    def __init__(self, spec: Spec, algorithm: Algorithm, generator: torch.Generator | None = None) -> None:
        self._spec, self._actor = spec, Actor(algorithm, 1, generator)
        self._frames: np.ndarray | None = None
        is_rule = isinstance(algorithm, Scripted) and spec.source.rule
        self._rule = is_rule.load(spec.folder, spec.spaces.action) if is_rule else None

    def reset(self) -> None:
        """Forget the episode so far: stacked frames and recurrent state."""
        self._frames = None
        self._actor.state[:] = 0

    def __call__(self, obs: Any, action_mask: Any = None) -> Any:
        return self.batch([obs], None if action_mask is None else [action_mask])[0]

    def batch(self, observations: Any, action_masks: Any = None) -> Any:
        """An action for each of several observations: a sequence of them, or a dict of stacked parts.

        Where the policy has a memory, each row is an episode of its own, which goes on at the next call. Dict and Tuple
        actions come as a list.
        """
        seen, actions, rows = self._spec.spaces.obs, self._spec.spaces.action, _rows(observations)
        given = [None] * len(rows) if action_masks is None else list(action_masks)
        if len(given) != len(rows):
            raise ValueError(f"there are {len(rows)} observations and {len(given)} action masks")
        masks = np.array([self._mask(obs, mask) for obs, mask in zip(rows, given, strict=True)], bool)
        if not rows:
            return [] if actions.parts else np.zeros((0, *actions.env_shape), actions.env_dtype)
        if self._rule:
            ruled = [self._rule(obs, mask if actions.masked else True) for obs, mask in zip(rows, masks, strict=True)]
            return ruled if actions.parts else np.array(ruled)
        if len(rows) != len(self._actor.obs):
            if self._frames is not None and (seen.stack > 1 or self._actor.state.size):
                raise ValueError(
                    f"this policy remembers {len(self._frames)} episode(s). Call reset() to begin {len(rows)}."
                )
            self._frames, self._actor = None, Actor(self._actor.algorithm, len(rows), self._actor.generator)
        frames = np.stack([seen.encode(obs) for obs in rows])
        earlier = np.tile(frames, seen.stack) if self._frames is None else self._frames
        self._frames = np.concatenate([earlier[:, seen.frame_size :], frames], axis=1)
        decoded = actions.decode(self._actor(self._frames, masks))
        return list(map(actions.nest, decoded)) if actions.parts else decoded

    def _mask(self, obs: Any, given: Any) -> np.ndarray:
        actions = self._spec.spaces.action
        if given is not None and not actions.masked:
            raise ValueError("this policy was trained without action masks")
        if given is None and actions.mask_from == "obs":
            given = given_mask(actions, None, obs, None)
        if given is None and actions.masked and actions.mask_from != "info_if_given":
            text = f"this policy was trained with {mask_name(actions)}, and without an action_mask may take any action"
            warnings.warn(text, stacklevel=2)
        mask = np.ones(actions.mask_size, bool) if given is None else actions.encode_mask(given)
        if actions.masked and not actions.allows_an_action(mask):
            raise _NoAction("the action mask allows no action")
        return mask

    def make_env(self, **kwargs: Any) -> gym.Env[Any, Any]:
        """The environment that it was trained on, with the spec's wrappers."""
        self._spec.source.load().turn_on()
        return self._spec.source.make(**kwargs)


class TeamPolicy(Policy):
    """A dict of observations by agent in, a dict of actions out. Each agent has a memory of its own."""

    def __init__(self, spec: Spec, algorithm: Algorithm) -> None:
        self._spec = spec
        self.agents = {
            agent: Policy(own, member)
            for own, member in zip(spec.kinds, members_of(algorithm), strict=True)
            for agent in (own.spaces.team.agents if own.spaces.team else ())
        }

    def reset(self) -> None:
        for policy in self.agents.values():
            policy.reset()

    def __call__(self, obs: Any, action_mask: Any = None) -> dict[Any, Any]:
        """Masks are by agent too. Keys that are no agent are passed over, as is an agent that is allowed no action."""
        if not isinstance(obs, Mapping) or (obs and self.agents.keys().isdisjoint(map(str, obs))):
            raise ValueError(f"this policy takes a dict of observations by agent: {', '.join(self.agents)}"[:300])
        actions = {}
        for key in (key for key in obs if str(key) in self.agents):
            with contextlib.suppress(_NoAction):
                actions[key] = self.agents[str(key)](obs[key], (action_mask or {}).get(key))
        return actions

    def batch(self, observations: Any, action_masks: Any = None) -> Any:
        raise ValueError("a policy of several agents takes one dict at a time. Each agent's own is in policy.agents.")


class _NoAction(ValueError):
    pass


def policy_of(spec: Spec, algorithm: Algorithm) -> Policy:
    return (TeamPolicy if spec.spaces.team else Policy)(spec, algorithm)


def _rows(observations: Any) -> list[Any]:
    if not isinstance(observations, Mapping):
        return list(observations)
    return [
        dict(zip(observations, parts, strict=True)) for parts in zip(*map(_rows, observations.values()), strict=True)
    ]


def load_policy(
    run_dir: str | os.PathLike[str], *, trial: int | None = None, session: int | None = None, best: bool = True
) -> Policy:
    """The best weights of a run's best session, or with `best=False` its last, with their preprocessing."""
    folder = RunFolder.open(run_dir)
    trial, chosen = choose_session(folder, trial, session)
    return policy_of(*load_algorithm(folder, trial, chosen, best))
