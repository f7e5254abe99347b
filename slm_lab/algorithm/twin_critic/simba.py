"""SimbaV2 (Lee et al. 2025). Its layers are in net/spherical.py."""

from dataclasses import replace
from typing import Any, Literal, cast

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from slm_lab.algorithm.base import Setup
from slm_lab.algorithm.keys import Defaults, DefaultsContext, merged
from slm_lab.algorithm.parts.critics import Critics, Values, add_dropout
from slm_lab.algorithm.parts.distributional import categorical_loss, refuse_loss_spec, shifted
from slm_lab.algorithm.twin_critic.sac import DistributionalKeys, Draw, SoftActorCritic
from slm_lab.lib.batch import Batch
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import Width, changed
from slm_lab.lib.keys.dials import Dials
from slm_lab.lib.moments import absorb, deviation
from slm_lab.lib.transform import Transform
from slm_lab.net.bodies import MLPKeys
from slm_lab.net.keys import TARGET_KEYS
from slm_lab.net.net import Net
from slm_lab.net.spherical import SphericalHead, SphericalPolicy, project, spherical_trunk

_UNREAD = ("hid_layers_activation", "out_layer_activation", "init_fn", "head_gain", "layer_norm", "batch_renorm")


class SimbaV2Keys(DistributionalKeys, frozen=True):
    num_atoms: Width = Field(101, ge=2, description="Evenly spaced returns that a critic's distribution is over.")
    v_max: PositiveFloat = Field(
        5.0, description="The highest of them, and minus the lowest. Rewards are scaled to fit."
    )
    log_alpha_min: float = Field(-20.0, description="The lowest log temperature. It starts at 0.01.")
    spectral_norm: Literal[False] = Field(False, description="Must be false: its weights are normalised already.")

    @classmethod
    def defaults(cls, given: DefaultsContext, algorithm: Any) -> Defaults:
        width = 32 if given.spaces.obs.size <= 10 else 128
        actor, critic = (
            {"hid_layers": [width], "optim_spec": {"lr": 3e-4}},
            {"hid_layers": [2 * width] if width < 128 else [width] * 2},
        )
        return merged(super().defaults(given, algorithm), net=actor, critic_net=critic)


class ReturnScale(Transform):
    """Sets the dial `reward_scale` from the discounted returns so far. Replay keeps the rewards as they came."""

    def __init__(self, dials: Dials, num_envs: int) -> None:
        self.dials, self.returns = dials, np.zeros(num_envs)
        self.moments = np.zeros(4)  # their count, sum, sum of squares and largest size

    def __call__(self, rollout: Batch[np.ndarray]) -> Batch[np.ndarray]:
        for reward, first, weight in zip(rollout.reward, rollout.first, rollout.weight, strict=True):
            self.returns = self.returns * self.dials.get("gamma") * ~first + reward
            real = self.returns[weight > 0]
            absorb(self.moments, real)
            self.moments[3] = abs(real).max(initial=self.moments[3])
        self._publish()
        return rollout

    def _publish(self) -> None:
        size = max(deviation(self.moments), self.moments[3] / self.dials.get("v_max"))
        self.dials.set("reward_scale", float(1 / size))

    def state_dict(self) -> dict[str, Any]:
        return {"returns": self.returns, "moments": self.moments}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.returns, self.moments = state["returns"].copy(), state["moments"].copy()
        self._publish()


class SimbaV2(SoftActorCritic):
    """SAC with features and weights on the unit sphere, and categorical critics (Lee et al. 2025)."""

    Keys = SimbaV2Keys
    keys: SimbaV2Keys
    actions, net_keys = ("continuous",), TARGET_KEYS
    first_alpha, entropy_share = 0.01, 0.5
    more_dials = SoftActorCritic.more_dials | {"reward_scale": 1.0}

    def __init__(self, keys: SimbaV2Keys, setup: Setup) -> None:
        for _, net, path in (setup.net, setup.critic_net):
            unread = (*_UNREAD, "batch_norm") if isinstance(net, MLPKeys) else _UNREAD  # a ConvNet's is in its encoder
            if key := next((key for key in unread if hasattr(net, key) and changed(net, key)), None):
                raise SpecError(f"{path}.{key}", "SimbaV2 has layers of its own. Remove this key.")
        super().__init__(keys, replace(setup, normalize_obs=setup.normalize_obs or not setup.spaces.obs.has_images))
        self.support = torch.linspace(-keys.v_max, keys.v_max, keys.num_atoms, device=setup.device)
        self.add_transform(ReturnScale(self.dials, setup.num_envs))

    def adapt_net(self, name: str, net: nn.Module) -> None:
        """Each of the trunk's dense layers gives way to a block of its width."""
        body = cast(Net, net).body
        layers = [layer for layer in body.trunk.modules() if isinstance(layer, nn.Linear)]
        if any(layer.out_features != body.width for layer in layers):
            raise SpecError("", "each hidden layer stands for one of SimbaV2's blocks, so all need one width")
        body.trunk = spherical_trunk(layers[0].in_features if layers else body.width, body.width, len(layers) or 1)
        add_dropout(self, name, net)

    def actor_head(self, width: int) -> nn.Module:
        return SphericalPolicy(self.setup.net.keys, width, self.setup.spaces.action)

    def make_critics(self) -> Critics:
        refuse_loss_spec(self)
        return Critics(self, self.targets, ensemble=True, head=lambda width: SphericalHead(width, self.keys.num_atoms))

    def fit(self, batch: Batch[Tensor], now: Values, following: Values, draw: Draw, discount: Tensor) -> Tensor:
        probs, log_probs = cast(Tensor, following).softmax(-1), cast(Tensor, now).log_softmax(-1)
        lowest = (probs * self.support).sum(-1, keepdim=True).argmin(0, keepdim=True)
        next_probs = probs.gather(0, lowest.expand_as(probs[:1]))[0]
        scaled = batch._replace(reward=batch.reward * self.dials.reward_scale)
        atoms = shifted(self.support + (self.alpha * draw.entropy)[..., None], scaled, discount)
        losses = categorical_loss(log_probs, atoms, next_probs, self.support).sum(0)
        errors = self.critics.step(batch, losses, losses, (log_probs.detach().exp() * self.support).sum(-1).mean(0))
        _project(self.critics.nets[0])
        return errors

    def expected(self, outputs: Values) -> Values:
        return (cast(Tensor, outputs).softmax(-1) * self.support).sum(-1)

    def _actor_step(self, batch: Batch[Tensor]) -> None:
        super()._actor_step(batch)
        _project(self.actor)


def _project(net: Net) -> None:
    project(net.body.trunk)
    project(net.head)
