"""A trained policy, for use outside a run."""

import contextlib
import os
import secrets
from collections.abc import Callable, Mapping
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from torch import Generator, Tensor

from slm_lab.algorithm import CPU, Algorithm
from slm_lab.algorithm.multi_agent import members_of
from slm_lab.build.factories import make_policy
from slm_lab.env.masks import mask_name, raw_mask
from slm_lab.lib.seeds import torch_stream
from slm_lab.policy import Actor, RawActor, make_actor
from slm_lab.runs.folder import RunFolder
from slm_lab.spec.model import Spec
from slm_lab.trained import policy_outputs
from slm_lab.trained.saved import Saved


class Training(NamedTuple):
    """What a run's record says of saved weights."""

    scored_frame: int  # greedy actions have the schedules of this frame
    sampled_frame: int  # and samples those of this one, as with `eval --sample`
    reward_deviation: float | None = None  # of `normalize_reward: true`


class LoadedPolicy:
    """One observation in, one action out. Call `reset` at the start of each episode."""

    def __init__(
        self, spec: Spec, algorithm: Algorithm, training: Training | None = None, generator: Generator | None = None
    ) -> None:
        self._spec = spec
        self._algorithm = algorithm
        self._training = training or Training(algorithm.frame, algorithm.frame)
        self._generator = generator or torch.default_generator
        self._privileged = spec.privileged
        self._policy = make_policy(spec, algorithm)
        self._actor = self._make_actor(1)
        self.reset()

    def reset(self) -> None:
        """Forgets the episode so far: stacked observations and recurrent state."""
        self._first = True
        self._saw_all = True  # whether each observation so far had its privileged parts

    def __call__(self, obs: Any, action_mask: Any = None, info: Any = None, *, sample: bool | None = None) -> Any:
        """Returns a drawn action or the greedy one, as `sample` says, or by default as the run's `meta.eval_sample`.

        Only a rule that takes `info` reads it.
        """
        infos = None if info is None else [info]
        return self.batch([obs], [action_mask], infos, sample=sample)[0]

    def probabilities(self, obs: Any, action_mask: Any = None) -> Any:
        """Returns the action probabilities of `policy(obs, sample=True)`, without changing the policy's state.

        They are an array for a Discrete action, a list of arrays for several choices, and a dict of those by part for a
        Dict or a Tuple.
        """
        if self._spec.meta.eval_sample and policy_outputs.has_random_net(self._algorithm):
            raise ValueError("this policy samples with noisy layers or IQN's levels, so its probabilities are unknown")
        return policy_outputs.probabilities(self._algorithm, *self._peek(obs, action_mask, sample=True))

    def value(self, obs: Any, action_mask: Any = None, *, scaled: bool = False) -> float:
        """Returns the discounted return that the critic expects from `obs`, without changing the policy's state.

        It is in the task's units of reward, or with `scaled` in those that the critic learned.
        """
        if self._privileged:
            self._require_privileged(obs)
        value = policy_outputs.scaled_value(self._algorithm, *self._peek(obs, action_mask, sample=False))
        if scaled:
            return value
        return value * policy_outputs.reward_unit(self._spec, self._algorithm, self._training.reward_deviation)

    def batch(
        self, observations: Any, action_masks: Any = None, infos: Any = None, *, sample: bool | None = None
    ) -> Any:
        """Returns an action for each of several observations: a sequence of them, or a dict of stacked parts.

        Where the policy has a memory, each row is an episode of its own, which continues at the next call. Dict and
        Tuple actions come as a list.
        """
        spaces = self._spec.spaces
        if sample is None:
            sample = self._spec.meta.eval_sample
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
                raise ValueError("this rule-based policy needs info. Call it as policy(obs, info=info).")
            infos = [None] * len(rows) if infos is None else list(infos)
            actions = self._actor(rows, [self._first] * len(rows), masks, infos)
        else:
            self._follow_schedules(sample)
            self._actor.generator = self._generator if sample else None
            frames, are_whole = zip(*map(self._frame, rows), strict=True)
            self._saw_all &= all(are_whole)
            actions = self._actor(np.stack(frames), self._first, masks)
        self._first = False
        if spaces.action.values:
            return np.array(spaces.action.values)[np.asarray(actions)]
        if not spaces.action.parts:
            return np.asarray(actions)
        return actions if is_raw else [spaces.action.nest(action) for action in actions]

    def make_env(self, **kwargs: Any) -> gym.Env[Any, Any]:
        """Returns the environment that it was trained on, with the spec's wrappers."""
        self._spec.source.load().turn_on()
        return self._spec.source.make(**kwargs)

    def _make_actor(self, rows: int) -> Actor | RawActor:
        """Returns an actor whose state holds the critics' memories too, which `value` reads."""
        if self._policy.takes_raw or type(self._algorithm).act is not Algorithm.act:
            return make_actor(self._policy, self._spec.spaces, rows)
        return Actor(self._policy, self._spec.spaces, torch.zeros(rows, self._algorithm.state_size), None)

    def _follow_schedules(self, sample: bool) -> None:
        frame = self._training.sampled_frame if sample else self._training.scored_frame
        if frame != self._algorithm.frame:
            self._algorithm.follow_schedules(frame)

    def _peek(self, obs: Any, action_mask: Any, sample: bool) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the stacked observation, the mask and the state that a call would act on."""
        if isinstance(self._actor, RawActor):
            raise ValueError("this policy is rule-based, so it has neither probabilities nor a critic")
        mask = torch.from_numpy(self._mask(obs, action_mask)[None])
        if self._actor.rows != 1:
            self._resize(1)
        self._follow_schedules(sample)
        frame, _ = self._frame(obs)
        stacked, state = self._actor.peek(frame[None], self._first)
        return stacked, mask, state

    def _frame(self, obs: Any) -> tuple[np.ndarray, bool]:
        """Returns an observation as a frame, and whether its privileged parts could be read. If not, they are zeros."""
        frame, is_whole = self._encode(obs)
        if frame.dtype.kind != "f" or np.isfinite(frame).all():
            return frame, is_whole
        space = self._spec.spaces.obs
        is_lost = ~np.isfinite(frame)
        frame[is_lost] = 0
        is_lost[list(space.hidden)] = False
        needed = np.flatnonzero(is_lost & ~self._privileged.mask(space))
        if needed.size:
            raise ValueError(f"element {needed[0]} of the observation is NaN or infinite, so the policy cannot act")
        return frame, is_whole and not is_lost.any()

    def _encode(self, obs: Any) -> tuple[np.ndarray, bool]:
        space = self._spec.spaces.obs
        if not self._privileged:
            return space.encode(obs), True
        with np.errstate(invalid="ignore", over="ignore"):
            with contextlib.suppress(Exception):  # a fault in any other part comes again below
                return space.encode(obs), True
            return space.encode(obs, unread=self._privileged.leaves), False

    def _require_privileged(self, obs: Any) -> None:
        _, is_whole = self._frame(obs)
        critic_remembers = self._spec.spaces.obs.stack > 1 or self._algorithm.state_size > 0
        if not is_whole or (critic_remembers and not self._saw_all):
            lacking = "an earlier observation of this episode" if is_whole else "this observation"
            raise ValueError(f"the critic needs the parts in agent.privileged_obs, and {lacking} lacks one")

    def _resize(self, rows: int) -> None:
        if isinstance(self._actor, RawActor):
            has_memory = hasattr(self._actor.state[0], "reset")
        else:
            has_memory = self._spec.spaces.obs.stack > 1 or self._policy.initial_state(1).numel() > 0
        if has_memory and not self._first:
            raise ValueError(
                f"this policy holds the state of {self._actor.rows} episode(s). "
                f"Call reset() before you pass a batch of {rows}."
            )
        self._actor = self._make_actor(rows)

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
    """A dict of observations by agent in, a dict of actions out. Each agent has a memory of its own.

    Masks and infos come by agent too. Keys that are no agent are ignored, and so are agents with no action allowed.
    """

    def __init__(self, spec: Spec, agents: dict[str, LoadedPolicy]) -> None:
        self._spec = spec
        self.agents = agents

    def reset(self) -> None:
        for policy in self.agents.values():
            policy.reset()

    def __call__(
        self, obs: Any, action_mask: Any = None, info: Any = None, *, sample: bool | None = None
    ) -> dict[Any, Any]:
        def act(policy: LoadedPolicy, key: Any, mask: Any) -> Any:
            return policy(obs[key], mask, None if info is None else info.get(key, {}), sample=sample)

        return self._each(obs, action_mask, act)

    def probabilities(self, obs: Any, action_mask: Any = None) -> dict[Any, Any]:
        return self._each(obs, action_mask, lambda policy, key, mask: policy.probabilities(obs[key], mask))

    def value(self, obs: Any, action_mask: Any = None, *, scaled: bool = False) -> Any:
        return self._each(obs, action_mask, lambda policy, key, mask: policy.value(obs[key], mask, scaled=scaled))

    def batch(
        self, observations: Any, action_masks: Any = None, infos: Any = None, *, sample: bool | None = None
    ) -> Any:
        raise ValueError("a multi-agent policy takes one dict at a time. policy.agents has each agent's policy.")

    def _each(self, obs: Any, masks: Any, ask: Callable[[LoadedPolicy, Any, Any], Any]) -> dict[Any, Any]:
        """Returns what `ask` gives for each agent's policy, its key in `obs` and its mask."""
        if not isinstance(obs, Mapping) or (obs and self.agents.keys().isdisjoint(map(str, obs))):
            raise ValueError(f"this policy takes a dict of observations by agent: {', '.join(self.agents)}"[:300])
        answers = {}
        for key in obs:
            if str(key) in self.agents:
                with contextlib.suppress(_NoAction):
                    answers[key] = ask(self.agents[str(key)], key, (masks or {}).get(key))
        return answers


class LoadedGamePolicy(LoadedMultiAgentPolicy):
    """A game's policy. Call it with the observation of the player to move, or with a dict of observations by player.

    With one observation it is one player. For it to play several seats, `agents` has a memory for each.
    """

    def __init__(self, spec: Spec, agents: dict[str, LoadedPolicy], player: LoadedPolicy) -> None:
        super().__init__(spec, agents)
        self._player = player

    def reset(self) -> None:
        super().reset()
        self._player.reset()

    def batch(
        self, observations: Any, action_masks: Any = None, infos: Any = None, *, sample: bool | None = None
    ) -> Any:
        return self._player.batch(observations, action_masks, infos, sample=sample)

    def __call__(self, obs: Any, action_mask: Any = None, info: Any = None, *, sample: bool | None = None) -> Any:
        return self._for(obs).__call__(obs, action_mask, info, sample=sample)

    def probabilities(self, obs: Any, action_mask: Any = None) -> Any:
        return self._for(obs).probabilities(obs, action_mask)

    def value(self, obs: Any, action_mask: Any = None, *, scaled: bool = False) -> Any:
        return self._for(obs).value(obs, action_mask, scaled=scaled)

    def _for(self, obs: Any) -> Any:
        parts = {leaf.path[0] for leaf in self._spec.spaces.obs.leaves if leaf.path}
        is_by_player = isinstance(obs, Mapping) and any(str(key) in self.agents and key not in parts for key in obs)
        return super() if is_by_player else self._player


class _NoAction(ValueError):
    """The action mask allows no action."""


def _rows(observations: Any) -> list[Any]:
    if not isinstance(observations, Mapping):
        return list(observations)
    by_row = zip(*map(_rows, observations.values()), strict=True)
    return [dict(zip(observations, parts, strict=True)) for parts in by_row]


def load_policy(
    run_dir: str | os.PathLike[str],
    *,
    trial: int | None = None,
    session: int | None = None,
    best: bool = True,
    seed: int | None = None,
) -> LoadedPolicy:
    """Loads the best weights of a run's best session, or with `best=False` its last, with their preprocessing.

    A `seed` makes the draws of sampled actions repeat.
    """
    saved = Saved(RunFolder.open(run_dir), trial, session, best, on="train")
    spec, algorithm, _, _ = saved.load()
    summary = saved.session_summary
    generator = torch_stream(secrets.randbits(31) if seed is None else seed, "actions", CPU)
    deviations = summary.best_reward_deviations if best else summary.reward_deviations
    sampled_frame = algorithm.frame if spec.meta.eval_sample else summary.frames or spec.session_frames
    agents: dict[str, LoadedPolicy] = {}
    for group, member, deviation in zip_longest(spec.groups, members_of(algorithm), deviations):
        make = partial(LoadedPolicy, group, member, Training(algorithm.frame, sampled_frame, deviation), generator)
        if group.spaces.multi_agent:
            agents |= {agent: make() for agent in group.spaces.multi_agent.agents}
    if spec.spaces.game:
        return LoadedGamePolicy(spec, {player: make() for player in spec.spaces.game.players}, make())
    return LoadedMultiAgentPolicy(spec, agents) if agents else make()
