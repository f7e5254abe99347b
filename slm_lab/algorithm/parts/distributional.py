"""What the algorithms that learn a whole distribution of returns share."""

import torch
from torch import Tensor

from slm_lab.algorithm.base import Algorithm
from slm_lab.lib.batch import Batch
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import changed
from slm_lab.lib.math_util import categorical_projection

REWARD_METRICS = ("q_value", "alpha")  # without `td_error`, which is a loss here


def of_action(outputs: Tensor, actions: Tensor) -> Tensor:
    """Picks the outputs [T, B, N] of the actions out of those for all actions [T, B, A, N]."""
    return outputs.gather(-2, actions[..., None, None].expand(*actions.shape, 1, outputs.shape[-1])).squeeze(-2)


def shifted(returns: Tensor, batch: Batch[Tensor], discount: Tensor) -> Tensor:
    """Turns possible returns [..., N] from the next state into returns from this one."""
    return batch.reward[..., None] + (discount * ~batch.terminated)[..., None] * returns


def midpoints(count: int, like: Tensor) -> Tensor:
    """Returns the quantile levels at the middles of `count` equal parts, for each row of `like`."""
    return ((torch.arange(count, device=like.device) + 0.5) / count).expand(*like.shape[:-1], count)


def categorical_loss(log_probs: Tensor, atoms: Tensor, next_probs: Tensor, support: Tensor) -> Tensor:
    """Returns the cross-entropy with `next_probs` on `atoms`, projected on the support (Bellemare et al. 2017)."""
    return -(categorical_projection(atoms, next_probs, support) * log_probs).sum(-1)


def refuse_loss_spec(algorithm: Algorithm) -> None:
    """Refuses a `loss_spec`, which a distributional critic would silently ignore."""
    _, keys, path = algorithm.setup.critic_net
    if changed(keys, "loss_spec"):
        cause = f"{algorithm.keys.name} has its own distributional loss. Remove this key."
        raise SpecError(f"{path}.loss_spec", cause)
