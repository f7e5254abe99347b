"""The doubly robust estimate (Jiang and Li 2016), and its weighted form (Thomas and Brunskill 2016).

Each argument is a table [n, T]. After an episode's end it has ratios of 1, and zeros for the rest.
"""

import torch
from torch import Tensor


def doubly_robust(
    ratios: Tensor, rewards: Tensor, q: Tensor, v: Tensor, gamma: float = 1.0, weighted: bool = True
) -> Tensor:
    """Returns a value for each episode, whose mean is the estimate. With no values it is per-decision sampling.

    A ratio is the policy's probability of a logged action, over the logged probability.
    """
    logarithms = ratios.log().cumsum(1)
    weights = len(ratios) * logarithms.softmax(0) if weighted else logarithms.exp()
    earlier = torch.cat([torch.ones_like(weights[:, :1]), weights[:, :-1]], 1)
    discounts = gamma ** torch.arange(ratios.shape[1], dtype=ratios.dtype)
    return (weights * (rewards - q) + earlier * v) @ discounts


def effective_size(ratios: Tensor) -> float:
    """Returns how many episodes of equal weight are worth as much as these, at their last step."""
    logarithms = ratios.log().sum(1)
    return float(1 / logarithms.softmax(0).square().sum()) if logarithms.isfinite().any() else 0.0
