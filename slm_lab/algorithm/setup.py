"""What an algorithm is built from, besides its keys."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from slm_lab.kernel import Compiler
from slm_lab.lib.keys import Part
from slm_lab.lib.privileged import NOTHING, Privileged
from slm_lab.lib.spaces import Spaces
from slm_lab.net import Body, Normalization

CPU = torch.device("cpu")


class NetChoice(NamedTuple):
    body: Callable[..., Body]
    keys: Any
    path: str = "agent.net"  # of its block in the spec


@dataclass(frozen=True)
class Setup:
    spaces: Spaces
    net: NetChoice
    critic_net: NetChoice
    num_envs: int = 1  # columns of a rollout: each of several agents has its own
    normalize_obs: Normalization = False
    clip_obs: float | None = None
    privileged: Privileged = NOTHING  # the observations that only critics see
    scales_rewards: bool = False  # whether batches are read in the unit of a `RewardScale`
    whole_episodes: bool = False  # then batches vary in length, and updates cannot be compiled
    device: torch.device = CPU
    compiler: Compiler = field(default_factory=Compiler)
    generator: torch.Generator = field(default_factory=torch.Generator)  # for noise in updates
    channels: tuple[Part[Any], ...] = ()  # reward channels besides the task's reward
