"""SimbaV2 (Lee et al. 2025). Its layers are in net/spherical.py."""

from dataclasses import replace
from typing import Any, Literal, cast

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from slm_lab.algorithm.keys import Defaults, DefaultsContext, merged
from slm_lab.algorithm.parts.critics import Critics, Values, add_dropout
from slm_lab.algorithm.parts.distributional import categorical_loss, refuse_loss_spec, shifted
from slm_lab.algorithm.setup import Setup
from slm_lab.algorithm.twin_critic.sac import DistributionalKeys, Draw, SoftActorCritic
from slm_lab.lib.batch import Batch
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import Width, changed
from slm_lab.lib.keys.dials import Dials
from slm_lab.lib.moments import ReturnScale
from slm_lab.lib.transform import Transform
from slm_lab.net import TARGET_KEYS, Net
from slm_lab.net.bodies import MLPKeys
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
    def defaults(cls, context: DefaultsContext) -> Defaults:
        width = 32 if context.spaces.obs.size <= 10 else 128
        actor = {"hid_layers": [width], "optim_spec": {"lr": 3e-4}}
        critic = {"hid_layers": [2 * width] if width < 128 else [width, width]}
        return merged(super().defaults(context), net=actor, critic_net=critic)


class SupportScaling(Transform):
    """Sets the dial `reward_scale`, so that returns fit the critics' support. Replay keeps the rewards as they came."""

    def __init__(self, dials: Dials, num_envs: int) -> None:
        self.dials = dials
        self.scale = ReturnScale(num_envs)

    def __call__(self, rollout: Batch[np.ndarray]) -> Batch[np.ndarray]:
        self.scale.add(rollout.reward, self.dials.get("gamma") * ~rollout.first, rollout.weight > 0)
        self._publish()
        return rollout

    def _publish(self) -> None:
        self.dials.set("reward_scale", 1 / max(self.scale.deviation, self.scale.largest / self.dials.get("v_max")))

    def state_dict(self) -> dict[str, Any]:
        return self.scale.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.scale.load_state_dict(state)
        self._publish()


class SimbaV2(SoftActorCritic):
    """SAC with features and weights on the unit sphere, and categorical critics (Lee et al. 2025)."""

    Keys = SimbaV2Keys
    keys: SimbaV2Keys
    actions = ("continuous",)
    net_keys = TARGET_KEYS
    first_alpha = 0.01
    entropy_share = 0.5
    compilable = True
    more_dials = SoftActorCritic.more_dials | {"reward_scale": 1.0}

    def __init__(self, keys: SimbaV2Keys, setup: Setup) -> None:
        for _, net, path in (setup.net, setup.critic_net):
            unread = (*_UNREAD, "batch_norm") if isinstance(net, MLPKeys) else _UNREAD  # a ConvNet's is in its encoder
            for key in unread:
                if hasattr(net, key) and changed(net, key):
                    raise SpecError(f"{path}.{key}", "SimbaV2 has layers of its own. Remove this key.")
        super().__init__(keys, replace(setup, normalize_obs=setup.normalize_obs or not setup.spaces.obs.has_images))
        support = torch.linspace(-keys.v_max, keys.v_max, keys.num_atoms, device=setup.device)
        self.support = nn.Buffer(support, persistent=False)
        self.add_transform(SupportScaling(self.dials, setup.num_envs))

    def adapt_net(self, name: str, net: nn.Module) -> None:
        """Replaces each of the trunk's dense layers with a block of its width."""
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

    def fit(self, batch: Batch[Tensor], now: Values, next_q: Values, draw: Draw) -> Tensor:
        probs = cast(Tensor, next_q).softmax(-1)
        log_probs = cast(Tensor, now).log_softmax(-1)
        lowest = (probs * self.support).sum(-1, keepdim=True).argmin(0, keepdim=True)
        next_probs = probs.gather(0, lowest.expand_as(probs[:1]))[0]
        scaled = batch._replace(reward=batch.reward * self.dials.reward_scale)
        atoms = shifted(self.support + (self.alpha * draw.entropy)[..., None], scaled, self.discount(batch))
        losses = categorical_loss(log_probs, atoms, next_probs, self.support).sum(0)
        errors = self.critics.step(batch, losses, losses, (log_probs.detach().exp() * self.support).sum(-1).mean(0))
        _project(self.critics.nets[0])
        return errors

    def expected(self, outputs: Values) -> Values:
        return (cast(Tensor, outputs).softmax(-1) * self.support).sum(-1)

    def update_actor(self, batch: Batch[Tensor]) -> None:
        super().update_actor(batch)
        _project(self.actor)


def _project(net: Net) -> None:
    project(net.body.trunk)
    project(net.head)
