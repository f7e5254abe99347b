"""What a loaded policy computes for an observation: the probabilities of its actions, and its critic's value."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from slm_lab.algorithm import Algorithm
from slm_lab.algorithm.value.iqn import IQN
from slm_lab.lib.actions import ActionSpace
from slm_lab.net import Net
from slm_lab.net.layers import NoisyLinear
from slm_lab.spec.model import Spec

_WAYS_TO_ACT = ("act", "choose", "explore")
_SCALED = "policy.value(obs, scaled=True) gives the value in the units that the critic learned."


@torch.no_grad()
def probabilities(algorithm: Algorithm, obs: Tensor, mask: Tensor, state: Tensor) -> Any:
    """Returns the probabilities of one row's choices, in the shape that `LoadedPolicy.probabilities` describes."""
    space = algorithm.setup.spaces.action
    if not space.choices:
        raise ValueError("this policy's actions are continuous, so they have no probabilities. Use sample=True.")
    return _by_part([part[0] for part in choice_probabilities(algorithm, obs, mask, state)], space)


@torch.no_grad()
def choice_probabilities(algorithm: Algorithm, obs: Tensor, mask: Tensor, state: Tensor) -> list[np.ndarray]:
    """Returns the probabilities [B, choices] of each discrete element of the action."""
    _require_override(algorithm, "action_probabilities", _WAYS_TO_ACT)
    features = _features(algorithm.nets[0], obs, state) if algorithm.nets else obs
    rows = algorithm.action_probabilities(features, mask).double().numpy()
    parts = np.split(rows, np.cumsum(algorithm.setup.spaces.action.choices[:-1], dtype=int), 1)
    return [part / part.sum(1, keepdims=True) for part in parts]


def has_random_net(algorithm: Algorithm) -> bool:
    return isinstance(algorithm, IQN) or any(isinstance(module, NoisyLinear) for module in algorithm.modules())


def has_exact_probabilities(algorithm: Algorithm) -> bool:
    """Tells whether `choice_probabilities` are exact for a whole sampled action. They ignore noise in a network."""
    if has_random_net(algorithm) or not algorithm.nets or algorithm.setup.spaces.action.has_numbers:
        return False
    try:
        _require_override(algorithm, "action_probabilities", _WAYS_TO_ACT)
    except ValueError:
        return False
    return True


@torch.no_grad()
def scaled_value(algorithm: Algorithm, obs: Tensor, mask: Tensor, state: Tensor) -> float:
    """Returns the critic's value of one row, in the units of the rewards that it learned from."""
    _require_override(algorithm, "estimate_value", ("act",))
    if hasattr(algorithm.dials, "critic_dropout"):  # it is on outside training too, and a loaded policy never trains
        algorithm.dials.set("critic_dropout", 0.0)
    return algorithm.estimate_value(lambda net: _features(net, obs, state), mask).item()


def reward_unit(spec: Spec, algorithm: Algorithm, deviation: float | None) -> float:
    """Returns how much of the task's reward the critic counts as 1. `deviation` is that of `normalize_reward: true`."""
    env = spec.env
    if env.reward_scale in ("sign", 0):
        raise ValueError(
            f"with env.reward_scale {env.reward_scale}, the critic never saw the size of a reward. {_SCALED}"
        )
    if env.clip_reward and env.normalize_reward is not True:
        raise ValueError(f"with env.clip_reward, the critic learned from clipped rewards, not the task's. {_SCALED}")
    unit = 1 / float(env.reward_scale or 1)
    scale = algorithm.reward_scale
    lacks_its_scale = scale is not None and algorithm.keys.needs_scaled_rewards and not scale.statistics.any()
    if lacks_its_scale or (env.normalize_reward is True and deviation is None):
        raise ValueError(f"this run did not save the reward scale of this checkpoint. {_SCALED}")
    return unit * (deviation or 1) * (scale.unit.item() if scale else 1)


def _features(net: Net, obs: Tensor, state: Tensor) -> Tensor:
    return net.step(obs, state[:, net.state_part])[0]


def _require_override(algorithm: Algorithm, answer: str, ways: tuple[str, ...]) -> None:
    """Refuses a class that overrides one of the methods in `ways` but inherits the method `answer`."""
    for cls in type(algorithm).__mro__:
        if answer in vars(cls):
            return
        for way in vars(cls).keys() & ways:
            if getattr(cls, answer, None) is not getattr(Algorithm, answer):
                raise ValueError(f"{cls.__name__} overrides `{way}`, so it must also override `{answer}`")


def _by_part(by_choice: list[np.ndarray], space: ActionSpace) -> Any:
    if not space.parts:
        return by_choice[0] if space.kind == "discrete" else by_choice
    parts = {}
    for part in space.parts:
        choices = by_choice[part.place]
        if choices:
            key = part.path[0] if len(part.path) == 1 else part.name.removeprefix("action.")
            parts[key] = choices if part.shape else choices[0]
    return parts
