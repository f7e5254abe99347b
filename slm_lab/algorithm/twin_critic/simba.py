"""SimbaV2 (Lee et al. 2025). Its layers are in net/spherical.py."""

from typing import Any, Literal, cast

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from slm_lab.algorithm.keys import Defaults, DefaultsContext, merged
from slm_lab.algorithm.parts.critics import Critics, Values, add_dropout
from slm_lab.algorithm.parts.distributional import REWARD_METRICS, categorical_loss, refuse_loss_spec, shifted
from slm_lab.algorithm.parts.replay import size_for
from slm_lab.algorithm.setup import Setup
from slm_lab.algorithm.twin_critic.sac import DistributionalKeys, Draw, SoftActorCritic
from slm_lab.lib.batch import Batch
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import Width, changed
from slm_lab.net import TARGET_KEYS, Net
from slm_lab.net.bodies import MLPKeys
from slm_lab.net.spherical import SphericalHead, SphericalPolicy, project, spherical_trunk

_UNREAD = ("hid_layers_activation", "out_layer_activation", "init_fn", "head_gain", "layer_norm", "batch_renorm")

_WIDTHS = {"small": ([32], [48]), "medium": ([48], [64]), "large": ([128], [128, 128])}  # the actor's and a critic's


class SimbaV2Keys(DistributionalKeys, frozen=True):
    num_atoms: Width = Field(
        51, ge=2, description="The number of atoms (evenly spaced returns) in each critic's distribution."
    )
    v_max: PositiveFloat = Field(
        5.0,
        description="The atoms span from `-v_max` to `v_max`. Rewards are scaled so that returns fit in this range.",
    )
    spectral_norm: Literal[False] = Field(
        False, description="Must be false, because SimbaV2 already normalises its weights."
    )

    needs_scaled_rewards = True

    @classmethod
    def defaults(cls, context: DefaultsContext) -> Defaults:
        actor, critic = _WIDTHS[size_for(context)]
        keys: dict[str, Any] = {"alpha_lr": None}
        if size_for(context) != "small":
            keys["noise_steps_spec"] = None  # with many joints, held noise leads to a poor gait
            if context.max_frame <= 50_000 and context.suits_n_steps:  # several steps learn sooner, and level off lower
                keys["num_step_returns"] = 3
        critic_net = {"hid_layers": critic, "layer_norm": False}
        return merged(super().defaults(context), algorithm=keys, net={"hid_layers": actor}, critic_net=critic_net)

    def notices(self, setup: Setup) -> list[str]:
        notices = super().notices(setup)
        if not setup.scales_rewards:
            notices.append(f"env.normalize_reward is not auto, so SimbaV2 clips returns at v_max, {self.v_max:g}")
        return notices

    def largest_return(self) -> float:
        return self.v_max


class SimbaV2(SoftActorCritic):
    """SAC with features and weights on the unit sphere, and categorical critics (Lee et al. 2025)."""

    Keys = SimbaV2Keys
    keys: SimbaV2Keys
    actions = ("continuous",)
    net_keys = TARGET_KEYS
    q_nets = ()  # its weights stay on the sphere
    entropy_share = 0.5
    reward_metrics = REWARD_METRICS
    compilable = True

    def __init__(self, keys: SimbaV2Keys, setup: Setup) -> None:
        for _, net, path in (setup.net, setup.critic_net):
            unread = (*_UNREAD, "batch_norm") if isinstance(net, MLPKeys) else _UNREAD  # a ConvNet's is in its encoder
            for key in unread:
                if hasattr(net, key) and changed(net, key):
                    raise SpecError(
                        f"{path}.{key}",
                        "SimbaV2 builds its own layers, and does not use this setting. Remove this key.",
                    )
        super().__init__(keys, setup)
        support = torch.linspace(-keys.v_max, keys.v_max, keys.num_atoms, device=setup.device)
        self.support = nn.Buffer(support, persistent=False)

    def adapt_net(self, name: str, net: nn.Module) -> None:
        """Replaces each of the trunk's dense layers with a block of its width."""
        body = cast(Net, net).body
        layers = [layer for layer in body.trunk.modules() if isinstance(layer, nn.Linear)]
        if any(layer.out_features != body.width for layer in layers):
            raise SpecError(
                "", "each hidden layer becomes one SimbaV2 block, so all hidden layers must have the same width"
            )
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
        atoms = shifted(self.support + (self.alpha * draw.entropy)[..., None], batch, self.discount(batch))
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
