"""What an algorithm is built from, besides its keys."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import nn

from slm_lab.kernel import Compiler
from slm_lab.lib.keys import Part
from slm_lab.lib.privileged import NOTHING, Privileged
from slm_lab.lib.spaces import Spaces
from slm_lab.net import Body, Net, Normalization, Preprocess, initialise
from slm_lab.net.layers import favour_remembering

CPU = torch.device("cpu")


class NetChoice(NamedTuple):
    """The class and the keys of a network's body, as a spec chose them."""

    body: Callable[..., Body]
    keys: Any
    path: str = "agent.net"  # of its block in the spec

    def make(self, preprocess: Preprocess, head: Callable[[int], nn.Module], extra: int, state_start: int) -> Net:
        """Returns a new, initialised network, whose head is made from the width of the body's output.

        `extra` more inputs join the features after the core. Its recurrent state is stored from `state_start` on.
        """
        body = self.body(self.keys, preprocess.shape, extra)
        net = Net(preprocess, body, head(body.width), state_start)
        if self.keys.init_fn:
            initialise(net, self.keys.init_fn, self.keys.hid_layers_activation)
        favour_remembering(net)
        return net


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
