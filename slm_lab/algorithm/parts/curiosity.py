"""Random network distillation (Burda et al. 2018): a bonus for observations that have seldom been seen."""

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from slm_lab.lib.arithmetic import ceil_div
from slm_lab.lib.batch import Batch
from slm_lab.lib.columns import Column
from slm_lab.lib.keys import Count, Fraction, Keys, Repeats, Width, Widths
from slm_lab.lib.moments import absorb, deviation
from slm_lab.lib.transform import Transform
from slm_lab.net.bodies import ConvKeys, ConvNet
from slm_lab.net.layers import initialise
from slm_lab.net.optimizer import Optimizer, descend
from slm_lab.net.preprocess import Preprocess

if TYPE_CHECKING:
    from slm_lab.algorithm.base import Algorithm

ADVANTAGE = "curiosity_advantage"
_CHUNK = 1024  # frames read at once


class CuriosityKeys(Keys, frozen=True):
    name: Literal["RND"] = Field(description="Random network distillation.")
    coef: NonNegativeFloat = Field(0.5, description="The weight of the bonus's advantage, where the reward's has 1.")
    gamma: Fraction = Field(0.99, description="The discount of bonuses, whose sum runs on past an episode's end.")
    lam: Fraction = Field(0.95, description="The lambda of their advantage.")
    hid_layers: Widths = Field((64,), description="Dense layers of the random net. The trained nets have one more.")
    num_features: Width = Field(64, description="Outputs of the random net.")
    lr: PositiveFloat = Field(1e-3, description="Adam's rate, for the predictor and the critic of bonuses.")
    training_epoch: Repeats = Field(2, description="Passes over each rollout.")
    minibatch_size: Count = Field(128, description="Frames in a gradient step.")


def endless_gae(
    bonuses: np.ndarray, values: np.ndarray, last_value: np.ndarray, real: np.ndarray, gamma: float, lam: float
) -> np.ndarray:
    """GAE [T, B] that no episode's end stops. It steps over the rows that are not `real`."""
    advantages, running, following = np.zeros_like(values), np.zeros_like(last_value), last_value
    for t in reversed(range(len(values))):
        advantages[t] = bonuses[t] + gamma * (following + lam * running) - values[t]
        running, following = np.where(real[t], advantages[t], running), np.where(real[t], values[t], following)
    return advantages * real


class Curiosity(Transform):
    """Gives each rollout the advantage of its bonuses, from a critic of its own. Rewards are left as they are.

    Its nets read the newest frame alone, and do not act, so checkpoints hold them and weight files do not.
    """

    columns = {ADVANTAGE: Column()}
    metrics = ("bonus", "bonus_value_loss")

    def __init__(self, algorithm: "Algorithm", keys: CuriosityKeys) -> None:
        self.keys, self.setup, self.meter = keys, algorithm.setup, algorithm.meter
        self.space = self.setup.spaces.obs.model_copy(update={"stack": 1})
        self.preprocess = Preprocess(self.space, normalize=True, clip=5.0, scale_pixels=False)
        deeper = (*keys.hid_layers, *(keys.hid_layers[-1:] or [keys.num_features]))
        self.target = self._net(keys.hid_layers, keys.num_features).requires_grad_(False)
        self.predictor, self.critic = self._net(deeper, keys.num_features), self._net(deeper, 1)
        self.nets = nn.ModuleList([self.preprocess, self.target, self.predictor, self.critic]).to(self.setup.device)
        rule = ConvKeys.parse({"type": "ConvNet", "optim_spec": {"lr": keys.lr}}, "agent.curiosity")
        self.nets.append(optimizer := Optimizer(self.nets, rule))
        self.optimizer, self.step = optimizer, self.setup.compiler(self._step)
        self.starts = np.zeros((self.setup.num_envs, self.space.size), self.space.dtype)  # of the latest episodes
        self.returns, self.moments = np.zeros(self.setup.num_envs), np.zeros(3)  # their count, sum and sum of squares

    def __call__(self, rollout: Batch[np.ndarray]) -> Batch[np.ndarray]:
        real, keys, size = rollout.weight > 0, self.keys, self.space.size
        now, then = rollout.obs[..., -size:], rollout.next_obs[..., -size:]
        if not real.any():
            return rollout.with_extras(**{ADVANTAGE: np.zeros_like(rollout.reward)})
        assert self.preprocess.normalizer
        self.preprocess.normalizer.absorb(then[real])
        self.preprocess.normalizer.publish()
        for t, column in np.argwhere(rollout.first & real):
            self.starts[column] = now[t, column]
        # What follows a rollout's last ending has not been seen yet, so the latest start stands in for it.
        after = np.where((rollout.terminated | rollout.truncated)[-1, :, None], self.starts, then[-1])
        bonuses, values = self._read(self.bonus, then), self._read(self.value, np.concatenate([now, after[None]]))
        scaled = bonuses / self._deviation(bonuses, real)
        advantages = endless_gae(scaled, values[:-1], values[-1], real, keys.gamma, keys.lam)
        self._train(now[real], then[real], (advantages + values[:-1])[real])
        self.meter.record(bonus=torch.tensor(bonuses[real].mean(), device=self.setup.device))
        return rollout.with_extras(**{ADVANTAGE: keys.coef * advantages})

    def bonus(self, frames: Tensor) -> Tensor:
        inputs = self.preprocess(frames)
        return (self.predictor(inputs) - self.target(inputs)).square().mean(-1)

    def value(self, frames: Tensor) -> Tensor:
        return self.critic(self.preprocess(frames))[:, 0]

    def _step(self, now: Tensor, then: Tensor, targets: Tensor) -> None:
        value_loss = (self.value(now) - targets).square().mean()
        descend(self.bonus(then).mean() + value_loss, self.optimizer)
        self.meter.record(bonus_value_loss=value_loss)

    def _train(self, *fields: np.ndarray) -> None:
        """A short minibatch is filled by going round again, so that all have one shape."""
        setup, size, count = self.setup, self.keys.minibatch_size, len(fields[0])
        tensors = [torch.from_numpy(field).to(setup.device) for field in fields]
        places = torch.arange(ceil_div(count, size) * size, device=setup.device) % count
        for _ in range(self.keys.training_epoch):
            for rows in torch.randperm(count, generator=setup.generator, device=setup.device)[places].split(size):
                self.step(*(tensor[rows] for tensor in tensors))

    @torch.no_grad()
    def _read(self, function: Any, frames: np.ndarray) -> np.ndarray:
        pieces = torch.from_numpy(frames.reshape(-1, self.space.size)).split(_CHUNK)
        read = torch.cat([function(piece.to(self.setup.device)) for piece in pieces])
        return read.cpu().numpy().reshape(frames.shape[:2])

    def _deviation(self, bonuses: np.ndarray, real: np.ndarray) -> float:
        """Of each environment's discounted sum of bonuses, which is never reset."""
        sums = np.empty(bonuses.shape)
        for t in range(len(bonuses)):
            sums[t] = self.returns = np.where(real[t], self.keys.gamma * self.returns + bonuses[t], self.returns)
        absorb(self.moments, sums[real])
        return deviation(self.moments)

    def _net(self, widths: tuple[int, ...], outputs: int) -> nn.Module:
        shape = self.preprocess.shape
        convolutions = ConvNet.defaults(shape)["conv_hid_layers"] if shape.images else ()
        body = ConvNet(
            ConvKeys(type="ConvNet", conv_hid_layers=convolutions, fc_hid_layers=widths, batch_norm=False), shape, 0
        )
        net = nn.Sequential(body.encoder, body.trunk, nn.Linear(body.width, outputs))
        initialise(net, "orthogonal_", "ReLU")
        return net

    def state_dict(self) -> dict[str, Any]:
        return {"nets": self.nets.state_dict(), "starts": self.starts, "returns": self.returns, "moments": self.moments}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.nets.load_state_dict(state["nets"])
        self.starts, self.returns, self.moments = (state[name].copy() for name in ("starts", "returns", "moments"))
