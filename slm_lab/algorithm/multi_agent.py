"""The algorithms of unlike agents, saved and reported as one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from torch import Generator, Tensor, nn

from slm_lab.algorithm.base import OWN_STATE, Algorithm, Setup
from slm_lab.algorithm.keys import AlgorithmKeys
from slm_lab.algorithm.parts.meter import Meter
from slm_lab.policy import Decision
from slm_lab.policy.multi_agent import MultiAgentPolicy


class MultiAgentAlgorithm(Algorithm):
    """Has an algorithm for each agent group, which trains on its own columns. Metrics are means over the groups."""

    def __init__(self, members: Sequence[Algorithm], setup: Setup) -> None:
        first = members[0]
        plain = replace(setup, normalize_obs=False, clip_obs=None, scales_rewards=False, channels=())
        super().__init__(AlgorithmKeys(name=first.keys.name), plain)
        self.members = list(members)
        self.groups = nn.ModuleList(members)  # which puts them in the state dict
        self.nets = [net for member in members for net in member.nets]
        self.optimizers = [optimizer for member in members for optimizer in member.optimizers]
        self.info_columns = first.info_columns
        vars(self)["has_nets"] = first.has_nets
        self.meter = Meter(first.meter.names, setup.device)
        for member in members:
            member.meter.totals = self.meter.totals
        self.joint = MultiAgentPolicy(members, setup.spaces, [member.state_size for member in members])

    @property
    def state_size(self) -> int:
        return self.joint.state_size

    def act(self, obs: Tensor, mask: Tensor, state: Tensor, generator: Generator | None) -> Decision:
        return self.joint.act(obs, mask, state, generator)

    def follow_schedules(self, frame: int) -> None:
        self.frame = frame
        for member in self.members:
            member.follow_schedules(frame)

    def set_extra_state(self, state: dict[str, int]) -> None:
        self.frame = state["frame"]
        self.gradient_steps = state["gradient_steps"]

    def settings(self) -> dict[str, float]:
        return self.members[0].settings()

    def weights(self) -> dict[str, Tensor]:
        return {
            f"kind{i}.{name}": tensor
            for i, member in enumerate(self.members)
            for name, tensor in member.weights().items()
        }

    def make_room_for(self, weights: Mapping[str, Tensor], prefix: str = OWN_STATE) -> None:
        for i, member in enumerate(self.members):
            member.make_room_for(weights, f"kind{i}.{prefix}")

    def acting_tensors(self) -> list[Tensor]:
        return [tensor for member in self.members for tensor in member.acting_tensors()]


def members_of(algorithm: Algorithm) -> list[Algorithm]:
    """Returns the algorithm of each agent group."""
    return algorithm.members if isinstance(algorithm, MultiAgentAlgorithm) else [algorithm]
