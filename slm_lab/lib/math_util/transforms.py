"""Rescalings and reshapings."""

import math
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from slm_lab.lib.math_util.shapes import require_same_shape, require_shape

Array = TypeVar("Array", Tensor, np.ndarray)


def center_mean(v: Array) -> Array:
    return v - v.mean()


def normalize(v: Array) -> Array:
    """Rescales to [0, 1]. Constant input gives zeros."""
    return (v - v.min()) / (v.max() - v.min() + 1e-8)


def standardize(v: Array) -> Array:
    """Returns (v - mean) / (sample deviation + 1e-8) over all elements. Constant input, or one element, gives zeros."""
    centred = center_mean(v - v.reshape(-1)[0])  # the shift makes constant input exactly zero
    variance = (centred * centred).sum() / max(math.prod(v.shape) - 1, 1)
    return centred / (variance**0.5 + 1e-8)


def symlog(x: Tensor) -> Tensor:
    """Returns sign(x) log(1 + |x|) (Hafner et al. 2023)."""
    sign = 1 - 2 * (x < 0).to(x.dtype)  # unlike sign() and abs(), this keeps the slope of 1 at zero
    return sign * torch.log1p(sign * x)


def symexp(x: Tensor) -> Tensor:
    """Returns the inverse of `symlog`."""
    sign = 1 - 2 * (x < 0).to(x.dtype)
    return sign * torch.expm1(sign * x)


def to_one_hot(data: Any, max_val: int) -> Any:
    """Returns indices in [0, max_val) as one-hot rows: a tensor for a tensor, otherwise a NumPy array."""
    indices = torch.as_tensor(data).long()
    if indices.numel() and not 0 <= indices.min() <= indices.max() < max_val:
        raise ValueError(f"indices must lie in [0, {max_val})")
    rows = functional.one_hot(indices, max_val)
    return rows.float() if isinstance(data, Tensor) else rows.double().numpy()


def venv_pack(batch_tensor: Array, num_envs: int) -> Array:
    """Reshapes [T * N, ...] to [T, N, ...]."""
    if not batch_tensor.ndim or num_envs < 1 or len(batch_tensor) % num_envs:
        raise ValueError(f"shape {list(batch_tensor.shape)} does not divide among {num_envs} environments")
    return batch_tensor.reshape(len(batch_tensor) // num_envs, num_envs, *batch_tensor.shape[1:])


def venv_unpack(batch_tensor: Array) -> Array:
    """Reshapes [T, N, ...] to [T * N, ...]."""
    if batch_tensor.ndim < 2:
        raise ValueError(f"expected shape [T, N, ...], not {list(batch_tensor.shape)}")
    return batch_tensor.reshape(batch_tensor.shape[0] * batch_tensor.shape[1], *batch_tensor.shape[2:])


def calc_q_value_logits(state_value: Tensor, raw_advantages: Tensor) -> Tensor:
    """Returns dueling action values (Wang et al. 2016, eq. 9): [..., 1] and [..., A] give [..., A]."""
    require_shape("state_value", state_value, (*raw_advantages.shape[:-1], 1))
    return state_value + raw_advantages - raw_advantages.mean(-1, keepdim=True)


def gaussian_log_prob(mean: Tensor, log_std: Tensor, value: Tensor) -> Tensor:
    """Returns the log-density of a diagonal Gaussian, summed over the last dimension."""
    require_same_shape(mean=mean, log_std=log_std, value=value)
    score = (value - mean) * torch.exp(-log_std)
    return (-0.5 * score * score - log_std).sum(-1) - 0.5 * math.log(2 * math.pi) * mean.shape[-1]


def squashed_gaussian_log_prob(mean: Tensor, log_std: Tensor, pre_tanh: Tensor) -> Tensor:
    """Returns the log-density of tanh(pre_tanh) (Haarnoja et al. 2018, eq. 21). [..., D] gives [...]."""
    log_slope = 2 * (math.log(2) - pre_tanh - functional.softplus(-2 * pre_tanh, threshold=40))  # log(1 - tanh^2)
    return gaussian_log_prob(mean, log_std, pre_tanh) - log_slope.sum(-1)
