"""Targets and losses for action values. Q arrays are [..., A]; rewards, actions and flags are [...].

`gamma` may be a tensor shaped like the rewards, as it is for n-step transitions.
An action that is not allowed can be left out of a maximum by giving it the value `ILLEGAL`.
"""

from typing import Literal

import torch
from torch import Tensor

from slm_lab.lib.math_util.shapes import Number, require_same_shape, require_shape

ILLEGAL = -1e30  # finite, so that zero probability times it is zero


def pick(values: Tensor, actions: Tensor) -> Tensor:
    """Returns the value [...] of each action, from the values [..., A] of all actions."""
    require_shape("actions", actions, values.shape[:-1])
    return values.gather(-1, actions.long().unsqueeze(-1)).squeeze(-1)


@torch.no_grad()
def td_target(rewards: Tensor, next_values: Tensor, terminated: Tensor, gamma: Number) -> Tensor:
    require_same_shape(rewards=rewards, next_values=next_values, terminated=terminated)
    if isinstance(gamma, Tensor) and gamma.dim():
        require_same_shape(rewards=rewards, gamma=gamma)
    return rewards + gamma * next_values.masked_fill(terminated.bool(), 0)


def double_q_target(
    rewards: Tensor, next_q_online: Tensor, next_q_target: Tensor, terminated: Tensor, gamma: Number
) -> Tensor:
    """Returns targets whose next action the online net picks and the target net scores (van Hasselt et al. 2016)."""
    require_same_shape(next_q_online=next_q_online, next_q_target=next_q_target)
    return td_target(rewards, pick(next_q_target, next_q_online.argmax(-1)), terminated, gamma)


@torch.no_grad()
def pal_target(
    rewards: Tensor,
    actions: Tensor,
    q_target: Tensor,
    next_q_target: Tensor,
    terminated: Tensor,
    gamma: Number,
    alpha: Number,
    variant: Literal["al", "pal", "double_pal"] = "pal",
    next_q_online: Tensor | None = None,
) -> Tensor:
    """Returns (persistent) advantage learning's targets, which widen the action gap (Bellemare et al. 2016)."""
    if variant not in ("al", "pal", "double_pal"):
        raise ValueError(f"variant must be al, pal or double_pal, not {variant!r}")
    require_same_shape(q_target=q_target, next_q_target=next_q_target)
    chooser = next_q_online if variant == "double_pal" else next_q_target
    if chooser is None:
        raise ValueError("double_pal needs next_q_online")
    gap = q_target.amax(-1) - pick(q_target, actions)
    if variant != "al":
        # Nothing trains the values of a terminal observation, so its gap counts as zero.
        next_gap = next_q_target.amax(-1) - pick(next_q_target, actions)
        gap = torch.minimum(gap, next_gap.masked_fill(terminated.bool(), 0))
    return double_q_target(rewards, chooser, next_q_target, terminated, gamma) - alpha * gap


@torch.no_grad()
def dpp_target(
    rewards: Tensor,
    actions: Tensor,
    q_target: Tensor,
    next_q_target: Tensor,
    terminated: Tensor,
    gamma: Number,
    eta: Number = 1.0,
    operator: Literal["boltzmann", "logsumexp", "greedy"] = "boltzmann",
    max_gap: Number | None = None,
) -> Tensor:
    """Returns the targets of dynamic policy programming (Azar et al. 2012). The values are action preferences.

    A worse action's preference falls without end, unless `max_gap` caps what is taken off it (Vieillard et al. 2020).
    """
    if operator not in ("boltzmann", "logsumexp", "greedy"):
        raise ValueError(f"operator must be boltzmann, logsumexp or greedy, not {operator!r}")
    require_same_shape(q_target=q_target, next_q_target=next_q_target)

    def soft_maximum(q: Tensor) -> Tensor:
        top = q.amax(-1)
        if operator == "greedy":
            return top
        below = q - top.unsqueeze(-1)
        weights = (eta * below).exp()
        if operator == "logsumexp":
            return top + weights.sum(-1).log() / eta
        return top + (weights * below).sum(-1) / weights.sum(-1)

    gap = soft_maximum(q_target) - pick(q_target, actions)
    if max_gap is not None:
        gap = gap.clamp(max=max_gap)
    return td_target(rewards, soft_maximum(next_q_target), terminated, gamma) - gap


@torch.no_grad()
def categorical_projection(atoms: Tensor, probs: Tensor, support: Tensor) -> Tensor:
    """Moves mass `probs` at `atoms` [..., M] onto an evenly spaced `support` [N] (Bellemare et al. 2017)."""
    require_same_shape(atoms=atoms, probs=probs)
    if support.dim() != 1 or len(support) < 2:
        raise ValueError(f"support must have shape [N] with N > 1, not {list(support.shape)}")
    last = len(support) - 1
    position = ((atoms - support[0]) * (last / (support[-1] - support[0]))).clamp(0, last)
    lower = position.long().clamp_min(0).clamp_max(last - 1)
    upper_share = probs * (position - lower)  # so an atom that lands on the support keeps all its mass
    projected = probs.new_zeros((*probs.shape[:-1], last + 1))
    return projected.scatter_add_(-1, lower, probs - upper_share).scatter_add_(-1, lower + 1, upper_share)


def quantile_huber_loss(quantiles: Tensor, target_quantiles: Tensor, taus: Tensor, kappa: Number = 1.0) -> Tensor:
    """Returns a loss [...] of quantiles and levels [..., N] on targets [..., M] (Dabney et al. 2018, eq. 3)."""
    require_same_shape(quantiles=quantiles, taus=taus)
    require_shape("target_quantiles", target_quantiles, (*quantiles.shape[:-1], *target_quantiles.shape[-1:]))
    # As [M, N, ...], so that whole vectors run along the batch and no sum is across their lanes.
    targets, quantiles, taus = (x.movedim(-1, 0).contiguous() for x in (target_quantiles.detach(), quantiles, taus))
    errors = targets.unsqueeze(1) - quantiles
    slopes = (errors.detach() * torch.as_tensor(kappa, dtype=errors.dtype).reciprocal()).clamp(-1, 1)
    pulls = (taus - (slopes < 0).to(taus.dtype)).abs() * slopes
    losses = pulls * (errors - 0.5 * kappa * slopes)  # of H(u) / kappa, with the right gradient though slopes is fixed
    return losses.sum(0).sum(0) / len(targets)


def per_weights(
    priorities: Tensor,
    indices: Tensor,
    alpha: float,
    beta: float,
    normalize: Literal["batch", "memory", "none"] = "batch",
) -> tuple[Tensor, Tensor]:
    """Returns the sampling probabilities and importance weights of prioritised `indices` (Schaul et al. 2016)."""
    if normalize not in ("batch", "memory", "none"):
        raise ValueError(f"normalize must be batch, memory or none, not {normalize!r}")
    require_shape("priorities", priorities, (priorities.numel(),))
    probabilities = priorities**alpha / (priorities**alpha).sum()
    weights = (len(priorities) * probabilities) ** -beta
    indices = indices.long()
    largest = {"batch": weights[indices].max(), "memory": weights.max(), "none": weights.new_ones(())}[normalize]
    return probabilities[indices], weights[indices] / largest
