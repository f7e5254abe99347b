"""Returns and advantages. Each is one reverse linear recurrence, so they share one scan.

A terminated step has no value after it. A truncated step has, but the next row belongs to another episode,
so sums stop at either. Both flags together count as terminated, and the last row as truncated.
`next_values[t]` is the value of the true next observation: the final one where an episode ends.
"""

import torch
from torch import Tensor

from slm_lab.lib.math_util.shapes import Number, require_same_shape, require_shape


def reverse_scan(values: Tensor, decays: Tensor, window: int | None = None) -> Tensor:
    """Returns x[t] = values[t] + decays[t] * x[t + 1], with x[T] = 0, over at most `window` rows, in log(T) passes."""
    if window is None or window >= len(values):
        window = 1 << max(len(values) - 1, 0).bit_length()
    single = run = (values.clone(), decays)
    span = 1
    for bit in f"{window:b}"[1:]:
        run = _chain(run, run, span)
        span *= 2
        if bit == "1":
            run = _chain(single, run, 1)
            span += 1
    return run[0]


def _chain(head: tuple[Tensor, Tensor], tail: tuple[Tensor, Tensor], shift: int) -> tuple[Tensor, Tensor]:
    """Returns the sum and decay of the `shift` rows of `head`, followed by the rows of `tail`."""
    sums, decays = map(Tensor.clone, head)
    reaching = decays[:-shift]
    sums[:-shift].addcmul_(reaching, tail[0][shift:])
    reaching.mul_(tail[1][shift:])
    return sums, decays


@torch.no_grad()
def gae(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: Number,
    lam: Number,
    time_dim: int = 0,
) -> Tensor:
    """Returns generalised advantages (Schulman et al. 2016, eq. 16). Adding `values` gives the TD(lambda) return."""
    rewards, values, next_values, terminated, truncated = _time_first(
        time_dim, rewards=rewards, values=values, next_values=next_values, terminated=terminated, truncated=truncated
    )
    deltas = _one_step(rewards, next_values, terminated, gamma) - values
    return reverse_scan(deltas, gamma * lam * _continues(terminated, truncated, deltas)).movedim(0, time_dim)


@torch.no_grad()
def lambda_returns(
    rewards: Tensor, next_values: Tensor, terminated: Tensor, truncated: Tensor, gamma: Number, lam: Number
) -> Tensor:
    """Returns targets that mix the next value, by 1 - lam, and the next target, by lam (Peng and Williams 1996)."""
    require_same_shape(rewards=rewards, next_values=next_values, terminated=terminated, truncated=truncated)
    traces = lam * _continues(terminated, truncated, rewards)
    traces[-1] = 0
    return reverse_scan(_one_step(rewards, (1 - traces) * next_values, terminated, gamma), gamma * traces)


@torch.no_grad()
def nstep_returns(
    rewards: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: Number,
    n: int,
    time_dim: int = 0,
) -> Tensor:
    """Computes sliding n-step returns: each row sums up to n rewards inside its episode, then bootstraps."""
    if n < 1:
        raise ValueError(f"n must be at least 1, not {n}")
    rewards, next_values, terminated, truncated = _time_first(
        time_dim, rewards=rewards, next_values=next_values, terminated=terminated, truncated=truncated
    )
    returns = _one_step(rewards, next_values, terminated, gamma)
    if n > 1 and len(returns) > 1:
        # Looking one step further swaps a bootstrap for the next row's one-step target.
        decays = gamma * _continues(terminated, truncated, returns)[:-1]
        swaps = torch.where(decays > 0, decays * (returns[1:] - next_values[:-1]), 0.0)
        returns[:-1] += reverse_scan(swaps, decays, window=n - 1)
    return returns.movedim(0, time_dim)


@torch.no_grad()
def vtrace(
    log_rhos: Tensor,
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: Number,
    lam: Number = 1.0,
    rho_bar: Number = 1.0,
    c_bar: Number = 1.0,
    pg_rho_bar: Number = 1.0,
    time_dim: int = 0,
) -> tuple[Tensor, Tensor]:
    """Returns V-trace value targets and policy-gradient advantages (Espeholt et al. 2018, section 4) for every row.

    `log_rhos` is log(target probability / behaviour probability) of each action. The advantage looks at the
    next row's target whatever `lam` is, so for lam < 1 it is not GAE(lam) even on-policy.
    """
    log_rhos, rewards, values, next_values, terminated, truncated = _time_first(
        time_dim,
        log_rhos=log_rhos,
        rewards=rewards,
        values=values,
        next_values=next_values,
        terminated=terminated,
        truncated=truncated,
    )
    ratios = log_rhos.exp()  # may be infinite until it is clipped
    deltas = _one_step(rewards, next_values, terminated, gamma) - values
    continues = _continues(terminated, truncated, deltas)
    corrections = reverse_scan(ratios.clamp(max=rho_bar) * deltas, gamma * lam * continues * ratios.clamp(max=c_bar))
    targets = values + corrections
    following = torch.cat([torch.where(continues[:-1] > 0, targets[1:], next_values[:-1]), next_values[-1:]])
    advantages = ratios.clamp(max=pg_rho_bar) * (_one_step(rewards, following, terminated, gamma) - values)
    return targets.movedim(0, time_dim), advantages.movedim(0, time_dim)


@torch.no_grad()
def calc_returns(rewards: Tensor, dones: Tensor, gamma: Number) -> Tensor:
    """Computes discounted returns, with nothing after a done step or after the last row."""
    rewards, dones = _time_first(0, rewards=rewards, dones=dones)
    rewards = rewards * 1.0  # whole-number rewards become floats
    return reverse_scan(rewards, gamma * _continues(dones, dones, rewards))


@torch.no_grad()
def calc_nstep_returns(rewards: Tensor, dones: Tensor, next_v_pred: Number, gamma: Number, n: int) -> Tensor:
    """Computes the returns of n rows with one bootstrap, `next_v_pred`, after the last (Mnih et al. 2016)."""
    rewards, dones = _time_first(0, rewards=rewards, dones=dones)
    if n != len(rewards):
        raise ValueError(
            f"n must equal the number of rows, {len(rewards)}, not {n}. For a sliding window, use nstep_returns."
        )
    rewards = rewards * 1.0
    last_value = torch.as_tensor(next_v_pred, dtype=rewards.dtype, device=rewards.device)
    if last_value.numel() == rewards[-1].numel() == 1:
        last_value = last_value.reshape(rewards.shape[1:])
    require_shape("next_v_pred", last_value, rewards.shape[1:])
    rewards[-1] = _one_step(rewards[-1], last_value, dones[-1], gamma)
    return calc_returns(rewards, dones, gamma)


def calc_gaes(rewards: Tensor, dones: Tensor, v_preds: Tensor, gamma: Number, lam: Number) -> Tensor:
    """Returns `gae` for one end flag and T + 1 values. At a time limit, add gamma * V(final) to the reward."""
    rewards, dones = _time_first(0, rewards=rewards, dones=dones)
    require_shape("v_preds", v_preds, (len(rewards) + 1, *rewards.shape[1:]))
    return gae(rewards, v_preds[:-1], v_preds[1:], dones, dones, gamma, lam)


def _time_first(time_dim: int, **tensors: Tensor) -> list[Tensor]:
    require_same_shape(**tensors)
    rank = tensors["rewards"].dim()
    if not -rank <= time_dim < rank:
        raise ValueError(f"rewards of shape {list(tensors['rewards'].shape)} have no time dimension {time_dim}")
    return [tensor.movedim(time_dim, 0) if time_dim else tensor for tensor in tensors.values()]


def _one_step(rewards: Tensor, next_values: Tensor, terminated: Tensor, gamma: Number) -> Tensor:
    # Chosen, not multiplied: whatever stands after a terminated step, even NaN, must not matter.
    return rewards + gamma * next_values.masked_fill(terminated.bool(), 0)


def _continues(terminated: Tensor, truncated: Tensor, like: Tensor) -> Tensor:
    return (~(terminated.bool() | truncated.bool())).to(like.dtype)
