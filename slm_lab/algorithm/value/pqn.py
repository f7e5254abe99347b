"""Parallelised Q-networks (Gallici et al. 2024)."""

import torch
from pydantic import Field
from torch import Tensor, nn

from slm_lab.algorithm.base import Round, Setup
from slm_lab.algorithm.keys import Defaults, DefaultsContext, merged
from slm_lab.algorithm.parts.exploration import ExplorationKeys
from slm_lab.algorithm.parts.meter import value_step
from slm_lab.algorithm.parts.minibatches import Minibatches
from slm_lab.algorithm.value.base import ValueLearner
from slm_lab.lib.batch import Batch, weighted_mean
from slm_lab.lib.keys import Count, Fraction, Repeats, Steps, is_on
from slm_lab.lib.math_util.returns import lambda_returns
from slm_lab.lib.math_util.targets import pick
from slm_lab.memory import Memory
from slm_lab.net import PixelNorm, allowed, insert_after, training, weight_noise


class PQNKeys(ExplorationKeys, frozen=True):
    lam: Fraction = Field(
        0.8,
        description="The lambda of the Q(lambda) targets. 0 gives one-step Q-learning, and higher values rely more on "
        "the observed rewards.",
    )
    time_horizon: Steps = Field(
        32,
        description="The number of steps of each environment instance in a rollout. By default a rollout has 256 "
        "frames in total, and at least 32 steps.",
    )
    training_epoch: Repeats = Field(4, description="The number of epochs over each rollout.")
    minibatch_size: Count = Field(
        64,
        description="The maximum number of frames in a minibatch. A rollout is split into minibatches of equal size.",
    )

    @classmethod
    def defaults(cls, context: DefaultsContext) -> Defaults:
        normed = context.is_mlp and (is_on(context.net, "batch_norm") or is_on(context.net, "batch_renorm"))
        net = {"layer_norm": not normed, "clip_grad_val": 10, "optim_spec": {"name": "RAdam"}}
        return merged(super().defaults(context), algorithm={"time_horizon": max(256 // context.num_envs, 32)}, net=net)

    def round_frequency(self, whole_episodes: bool) -> int:
        return self.time_horizon


class PQN(ValueLearner):
    """Q(lambda) on fresh rollouts, with layer normalisation and no replay or target net (Gallici et al. 2024)."""

    Keys = PQNKeys
    keys: PQNKeys
    memories = ("OnPolicyBatchReplay",)
    compilable = True

    def __init__(self, keys: PQNKeys, setup: Setup) -> None:
        super().__init__(keys, setup)
        self.minibatches = Minibatches[tuple[Tensor]](self, keys.minibatch_size)
        self.targets = setup.compiler(self._targets)
        self.step = setup.compiler(self._step)

    def learn(self, memory: Memory) -> None:
        self.update(memory.sample(self.frame))

    def update(self, batch: Batch[Tensor]) -> None:
        self.minibatches.keep(batch, (self.targets(batch),))
        for _ in range(self.keys.training_epoch):
            steps, _ = self.minibatches.run_epoch(self.step)
            self.gradient_steps += steps

    @torch.no_grad()
    def _targets(self, batch: Batch[Tensor]) -> Tensor:
        best = allowed(self.q(self.q.read_rollout(batch).next), batch.next_mask).amax(-1)
        return lambda_returns(batch.reward, best, batch.terminated, batch.truncated, self.dials.gamma, self.dials.lam)

    def _step(self, rows: Tensor, real: Tensor) -> Tensor:
        batch, (targets,) = self.minibatches.take(rows, real)
        with weight_noise(self.noisy_layers(), self.setup.generator), training(self.q):
            taken = pick(self.q(self.q.read_rollout(batch).now), batch.action)
        loss = weighted_mean(self.setup.net.keys.loss_spec(taken, targets), batch.weight) / 2
        value_step(self.meter, self.optimizers, loss, taken, (targets - taken).abs(), batch.weight)
        return loss.detach()

    def adapt_net(self, name: str, net: nn.Module) -> None:
        if getattr(self.setup.net.keys, "layer_norm", False):
            insert_after(net, nn.Conv2d, lambda layer: PixelNorm(layer.out_channels))

    def work(self, batch_frames: int | None) -> Round:
        return self.minibatches.work(self.keys.training_epoch)
