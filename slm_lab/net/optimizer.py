"""Weights kept in one flat tensor, and the gradient step on it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from slm_lab.lib.keys.dials import Dials
from slm_lab.net.keys import NetKeys
from slm_lab.net.rules import Rules


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


def point_into(flat: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    """Makes the parameters views of `flat`, so that one operation on it updates them all."""
    for parameter, part in zip(parameters, flat.split([p.numel() for p in parameters]), strict=True):
        parameter.data = part.view(parameter.shape)
    return flat


def fixed_tensors(module: nn.Module) -> list[Tensor]:
    """Returns the tensors that no optimiser changes: buffers, and frozen parameters."""
    return [*module.buffers(), *(parameter for parameter in module.parameters() if not parameter.requires_grad)]


class Optimizer(nn.Module):
    """Clips a gradient and applies it in place. Its state dict holds the optimiser's statistics, not the weights."""

    def __init__(self, module: nn.Module, keys: NetKeys) -> None:
        super().__init__()
        self.keys = keys.optim_spec
        self.schedule = keys.lr_scheduler_spec
        self.clips = keys.clip_grad_val is not None
        self.trained = tuple(parameter for parameter in module.parameters() if parameter.requires_grad)
        self.weights = point_into(flatten([parameter.detach() for parameter in self.trained]), self.trained)
        self.master = self.weights  # where steps land; another tensor in a `synced` worker
        beta1, beta2 = self.keys.betas
        rates = {"beta1": beta1, "beta2": beta2, "rate1": 1 - beta1, "rate2": 1 - beta2}
        self.dials = Dials(self.keys, self.weights.device, max_norm=keys.clip_grad_val or 0.0, **rates)
        self.count = nn.Buffer(self.weights.new_zeros(()))
        self.statistics = nn.Buffer(self.weights.new_zeros(self.keys.state_rows, len(self.weights)))
        self.statistics[0] = self.keys.initial_accumulator_value
        if self.keys.name == "Lookahead":
            self.slow = nn.Buffer(self.weights.clone())
            self.fast_steps = nn.Buffer(self.weights.new_zeros(()))

    def step_on(self, master: Tensor, keep_copy: bool) -> None:
        """Applies steps to the shared `master` from now on. With `keep_copy`, gradients come from a private copy."""
        self.master = master
        self.weights = self.weights.copy_(master) if keep_copy else point_into(master, self.trained)

    def start_afresh(self) -> None:
        """Takes the present weights as the starting point. Call it after loading weights, before any step."""
        if self.keys.name == "Lookahead":
            self.slow.copy_(self.weights)

    def follow_schedule(self, frame: int, rounds: int) -> None:
        if self.schedule:
            self.dials.set("lr", self.schedule(self.keys.lr, frame, rounds))

    @torch.no_grad()
    def apply_gradient(self, gradient: Tensor) -> Tensor:
        """Takes one step, and returns the gradient's norm before clipping."""
        norm = (gradient * gradient).sum().sqrt()
        if self.clips:
            gradient = gradient * (self.dials.max_norm / (norm + 1e-6)).clamp(max=1)
        if self.keys.maximize:
            gradient = -gradient
        if self.keys.weight_decay and (self.keys.rule == "AdamW" or self.keys.decoupled_weight_decay):
            self.master.mul_(1 - self.dials.lr * self.dials.weight_decay)
        elif self.keys.weight_decay:
            gradient = gradient + self.dials.weight_decay * self.master
        step = Rules(self.keys, self.dials, gradient, self.count.add_(1).clone(), self.statistics).step()
        self.master.addcmul_(step, self.dials.lr, value=-1)
        if self.keys.name == "Lookahead":
            due = self.fast_steps.add_(1) >= self.keys.k
            self.fast_steps.mul_(~due)
            self.slow.lerp_(self.master, self.dials.alpha * due)
            self.master.copy_(torch.where(due, self.slow, self.master))
        if self.master is not self.weights:
            self.weights.copy_(self.master)
        return norm


def descend(loss: Tensor, *optimizers: Optimizer) -> Tensor:
    """Runs one backward pass, then a step of each optimiser. Returns the norm of the whole gradient."""
    if loss.numel() != 1:
        raise ValueError(
            f"the loss must be a single number, but it has the shape {list(loss.shape)}. Take its weighted_mean."
        )
    parameters = [parameter for optimizer in optimizers for parameter in optimizer.trained]
    gradients = iter(torch.autograd.grad(loss, parameters, materialize_grads=True))
    norms = []
    for optimizer in optimizers:
        norms.append(optimizer.apply_gradient(flatten([next(gradients) for _ in optimizer.trained])))
    return norms[0] if len(norms) == 1 else torch.stack(norms).square().sum().sqrt()
