"""Random network distillation (Burda et al. 2018): a bonus for observations that have seldom been seen."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from slm_lab.algorithm.base import Algorithm
from slm_lab.algorithm.parts.channels import RewardChannel
from slm_lab.lib.arithmetic import ceil_div
from slm_lab.lib.batch import Batch
from slm_lab.lib.columns import Column
from slm_lab.lib.keys import Count, Fraction, Keys, Repeats, Width, Widths
from slm_lab.lib.moments import ReturnScale
from slm_lab.net import Optimizer, Preprocess, descend, initialise
from slm_lab.net.bodies import ConvKeys, ConvNet

ADVANTAGE = "curiosity_advantage"
_CHUNK = 1024  # frames read at once


class CuriosityKeys(Keys, frozen=True):
    name: Literal["RND"] = Field(description="The method. `RND` is random network distillation.")
    coef: NonNegativeFloat = Field(
        0.5, description="The weight of the intrinsic advantage. The advantage of the task's reward has weight 1."
    )
    gamma: Fraction = Field(
        0.99,
        description="The discount factor of the intrinsic reward. The intrinsic return continues across the ends of "
        "episodes.",
    )
    lam: Fraction = Field(0.95, description="The GAE lambda of the intrinsic advantage.")
    hid_layers: Widths = Field(
        (64,),
        description="The widths of the random network's dense layers. The predictor and the intrinsic critic have one "
        "more layer.",
    )
    num_features: Width = Field(64, description="The number of outputs of the random network.")
    lr: PositiveFloat = Field(1e-3, description="Adam's learning rate for the predictor and the intrinsic critic.")
    training_epoch: Repeats = Field(2, description="The number of epochs over each rollout.")
    minibatch_size: Count = Field(128, description="The number of frames in each gradient step.")


def endless_gae(
    bonuses: np.ndarray, values: np.ndarray, last_value: np.ndarray, real: np.ndarray, gamma: float, lam: float
) -> np.ndarray:
    """Returns a GAE [T, B] that no episode's end stops. It steps over the rows that are not `real`."""
    advantages = np.zeros_like(values)
    next_advantage = np.zeros_like(last_value)
    next_value = last_value
    for t in reversed(range(len(values))):
        advantages[t] = bonuses[t] + gamma * (next_value + lam * next_advantage) - values[t]
        next_advantage = np.where(real[t], advantages[t], next_advantage)
        next_value = np.where(real[t], values[t], next_value)
    return advantages * real


class Curiosity(RewardChannel):
    """Gives RND's bonus for each new observation. Its networks are saved in checkpoints, but not in weight files."""

    keys: CuriosityKeys
    columns = {ADVANTAGE: Column()}
    metrics = ("bonus", "bonus_value_loss")

    def __init__(self, keys: CuriosityKeys, algorithm: Algorithm) -> None:
        super().__init__(keys, algorithm)
        setup = algorithm.setup
        self.space = setup.spaces.obs.model_copy(update={"stack": 1})
        self.preprocess = Preprocess(self.space, normalize=True, clip=5.0, scale_pixels=False)
        deeper = (*keys.hid_layers, *(keys.hid_layers[-1:] or [keys.num_features]))
        self.target = self._make_net(keys.hid_layers, keys.num_features).requires_grad_(False)
        self.predictor = self._make_net(deeper, keys.num_features)
        self.critic = self._make_net(deeper, 1)
        self.nets = nn.ModuleList([self.preprocess, self.target, self.predictor, self.critic]).to(setup.device)
        optimizer_keys = ConvKeys.parse({"type": "ConvNet", "optim_spec": {"lr": keys.lr}}, "agent.curiosity")
        self.optimizer = Optimizer(self.nets, optimizer_keys)
        self.nets.append(self.optimizer)
        self.step = setup.compiler(self._step)
        self.starts = np.zeros((setup.num_envs, self.space.size), self.space.dtype)  # of the latest episodes
        self.scale = ReturnScale(setup.num_envs)

    def advantages(self, batch: Batch[Tensor]) -> Tensor:
        return batch.extras[ADVANTAGE]

    def __call__(self, rollout: Batch[np.ndarray]) -> Batch[np.ndarray]:
        real = rollout.weight > 0
        if not real.any():
            return rollout.with_extras(**{ADVANTAGE: np.zeros_like(rollout.reward)})
        frames = rollout.obs[..., -self.space.size :]
        next_frames = rollout.next_obs[..., -self.space.size :]
        assert self.preprocess.normalizer
        self.preprocess.normalizer.absorb(next_frames[real])
        self.preprocess.normalizer.publish()
        for t, column in np.argwhere(rollout.first & real):
            self.starts[column] = frames[t, column]

        # What follows a rollout's last ending has not been seen yet, so the latest start stands in for it.
        ended = rollout.terminated | rollout.truncated
        last_frames = np.where(ended[-1, :, None], self.starts, next_frames[-1])
        bonuses = self._read(self.bonus, next_frames)
        values = self._read(self.value, np.concatenate([frames, last_frames[None]]))
        self.scale.add(bonuses * real, np.where(real, self.keys.gamma, 1), real)  # no episode's end resets the sum
        scaled = bonuses / self.scale.deviation
        advantages = endless_gae(scaled, values[:-1], values[-1], real, self.keys.gamma, self.keys.lam)

        self._train(frames[real], next_frames[real], (advantages + values[:-1])[real])
        self.meter.record(bonus=torch.tensor(bonuses[real].mean(), device=self.setup.device))
        return rollout.with_extras(**{ADVANTAGE: self.keys.coef * advantages})

    def bonus(self, frames: Tensor) -> Tensor:
        inputs = self.preprocess(frames)
        return (self.predictor(inputs) - self.target(inputs)).square().mean(-1)

    def value(self, frames: Tensor) -> Tensor:
        return self.critic(self.preprocess(frames))[:, 0]

    def _step(self, frames: Tensor, next_frames: Tensor, targets: Tensor) -> None:
        value_loss = (self.value(frames) - targets).square().mean()
        descend(self.bonus(next_frames).mean() + value_loss, self.optimizer)
        self.meter.record(bonus_value_loss=value_loss)

    def _train(self, *fields: np.ndarray) -> None:
        device = self.setup.device
        size = self.keys.minibatch_size
        count = len(fields[0])
        tensors = [torch.from_numpy(field).to(device) for field in fields]
        # A short minibatch is filled by going round again, so that all have one shape.
        places = torch.arange(ceil_div(count, size) * size, device=device) % count
        for _ in range(self.keys.training_epoch):
            order = torch.randperm(count, generator=self.setup.generator, device=device)
            for rows in order[places].split(size):
                self.step(*(tensor[rows] for tensor in tensors))

    @torch.no_grad()
    def _read(self, function: Callable[[Tensor], Tensor], frames: np.ndarray) -> np.ndarray:
        """Applies a function to observations [T, B, D] in chunks, and returns its results [T, B]."""
        pieces = torch.from_numpy(frames.reshape(-1, self.space.size)).split(_CHUNK)
        outputs = torch.cat([function(piece.to(self.setup.device)) for piece in pieces])
        return outputs.cpu().numpy().reshape(frames.shape[:2])

    def _make_net(self, widths: tuple[int, ...], outputs: int) -> nn.Module:
        shape = self.preprocess.shape
        convolutions = ConvKeys.defaults(shape)["conv_hid_layers"] if shape.images else ()
        keys = ConvKeys(type="ConvNet", conv_hid_layers=convolutions, fc_hid_layers=widths, batch_norm=False)
        body = ConvNet(keys, shape, 0)
        net = nn.Sequential(body.encoder, body.trunk, nn.Linear(body.width, outputs))
        initialise(net, "orthogonal_", "ReLU")
        return net

    def state_dict(self) -> dict[str, Any]:
        return {"nets": self.nets.state_dict(), "starts": self.starts, **self.scale.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.nets.load_state_dict(state["nets"])
        self.starts = state["starts"].copy()
        self.scale.load_state_dict(state)
