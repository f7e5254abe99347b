"""One episode of a policy, on an environment as its user sees it: to be shown, or to be recorded."""

import copy
from collections.abc import Iterator
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from slm_lab.env.contract import unpack_reset, unpack_step
from slm_lab.env.masks import given_mask, read_mask
from slm_lab.env.team.game import Game
from slm_lab.spec.model import Spec
from slm_lab.trained.policy import Policy


class Played(NamedTuple):
    """What a step led to. An episode's first comes from its reset, and has no action."""

    obs: Any
    mask: Any
    total: float = 0.0  # the return so far
    action: Any = None
    reward: float = 0.0
    terminated: bool = False
    info: Any = None


def play_episode(spec: Spec, policy: Policy, env: Any, seed: int) -> Iterator[Played]:
    policy.reset()
    return (_of_a_team if spec.spaces.team else _of_one_agent)(spec, policy, env, seed)


def _of_one_agent(spec: Spec, policy: Policy, env: Any, seed: int) -> Iterator[Played]:
    space = spec.spaces.action

    def mask(obs: Any, info: Any, final: bool) -> Any:
        return np.ones(space.mask_size, bool) & read_mask(space, env, obs, info, final) if space.masked else None

    obs, info = unpack_reset(env.reset(seed=seed))
    yield (now := Played(obs, mask(obs, info, False)))
    for _ in range(spec.meta.eval_max_t):
        action = policy(now.obs, now.mask)
        obs, reward, terminated, truncated, info = unpack_step(env.step(copy.deepcopy(action)))
        yield (
            now := Played(
                obs, mask(obs, info, terminated or truncated), now.total + reward, action, reward, terminated, info
            )
        )
        if terminated or truncated:
            return


def _of_a_team(spec: Spec, policy: Policy, env: Any, seed: int) -> Iterator[Played]:
    assert spec.spaces.team
    spaces = {agent: kind.action for kind in spec.spaces.team.kinds for agent in kind.agents if kind.action.masked}
    game, returns = Game(env, min(spec.env.max_t or spec.meta.eval_max_t, spec.meta.eval_max_t)), dict[Any, float]()
    game.reset(seed)
    yield Played(game.observations, None)
    while game.present:
        seen = {key: game.observations[key] for key in game.present}
        masks = {
            key: given_mask(spaces[str(key)], None, seen[key], game.infos.get(key))
            for key in seen
            if str(key) in spaces
        }
        rewards = game.step(policy(seen, masks)).rewards
        returns = {
            key: returns.get(key, 0.0) + float(rewards.get(key, 0.0)) for key in (*returns, *seen, *game.present)
        }
        yield Played(game.observations, None, fmean(returns.values()))
