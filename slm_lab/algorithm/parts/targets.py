"""An algorithm's target networks, and when they are updated."""

import copy
from typing import Any

import torch
from torch import nn

from slm_lab.algorithm.keys import DefaultsContext
from slm_lab.algorithm.parts.meter import TrainingState
from slm_lab.algorithm.setup import Setup
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import changed
from slm_lab.net import Net, Optimizer
from slm_lab.net.optimizer import fixed_tensors, point_into


def polyak_defaults(context: DefaultsContext, polyak_coef: float) -> dict[str, Any]:
    """Returns the net keys for Polyak targets, unless the spec asks for `replace`.

    A period for `replace` asks for it, and so does a `polyak_coef` of 0, with which a target would never move.
    """
    written = {key.removeprefix("critic_"): value for key, value in {**context.net, **context.critic_net}.items()}
    blends = written.get("polyak_coef", "update_frequency" not in written)
    implied = "polyak" if blends else "replace"
    if str(written.get("update_type", implied)).lower() == "replace":
        return {}
    return {"update_type": "polyak", "polyak_coef": polyak_coef}


class Target(nn.Module):
    """A copy of a net that starts equal to it and follows it, batch-norm statistics included."""

    def __init__(self, online: Net, optimizer: Optimizer) -> None:
        super().__init__()
        self.net = copy.deepcopy(online)
        self._weights = point_into(optimizer.weights.clone(), [p for p in self.net.parameters() if p.requires_grad])
        self._fixed_pairs = list(zip(fixed_tensors(self.net), fixed_tensors(online), strict=True))
        self._optimizer = (optimizer,)  # in a tuple, so that it is not a submodule
        self.net.requires_grad_(False)

    @torch.no_grad()
    def follow(self, share: float) -> None:
        """Moves `share` of the way to the online net."""
        for target, online in [(self._weights, self._optimizer[0].weights), *self._fixed_pairs]:
            if share < 1 and target.is_floating_point():
                target.lerp_(online, share)
            else:
                target.copy_(online)


def reset_targets(module: nn.Module) -> None:
    """Makes each target inside the module equal to its online net."""
    for target in module.modules():
        if isinstance(target, Target):
            target.follow(1.0)


class TargetNets(nn.ModuleList, TrainingState):
    """Slow copies of nets, which all follow as the critic's keys say."""

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.keys = setup.critic_net.keys
        self.num_envs = setup.num_envs // setup.spaces.agents
        _check_keys(setup)

    def add(self, net: Net, optimizer: Optimizer) -> Net:
        """Makes a slow copy of a net, and returns it."""
        target = Target(net, optimizer)
        self.append(target)
        return target.net

    def due(self, last_round: int, frame: int) -> int:
        """Counts the update periods since the last round: at most one for each vector step."""
        period = self.keys.update_frequency if self.keys.update_type == "replace" else self.keys.polyak_frequency
        passed = frame // period - last_round // period
        return int(min(passed, max((frame - last_round) // self.num_envs, 1)))

    def follow(self, times: int) -> None:
        """Updates the targets so many times. Several Polyak updates in a row are made as one larger one."""
        if not times:
            return
        share = 1.0 if self.keys.update_type == "replace" else 1 - (1 - self.keys.polyak_coef) ** times
        for target in self:
            assert isinstance(target, Target)
            target.follow(share)

    def follow_step(self, last_round: int, frame: int, actor_stepped: bool) -> None:
        """Updates the targets after a critic step, if due. `policy_delay` skips Polyak updates, but no hard update."""
        if actor_stepped or self.keys.update_type == "replace":
            self.follow(min(self.due(last_round, frame), 1))


def _check_keys(setup: Setup) -> None:
    """Refuses keys that would leave the targets copied at every round, when they ask for something slower."""
    _, critic, path = setup.critic_net
    for name in ("polyak_coef", "polyak_frequency"):
        if changed(critic, name) and getattr(critic, name) and "update_type" not in critic.model_fields_set:
            raise SpecError(f"{path}.{name}", 'needs "update_type": "polyak". The default is `replace`.')
