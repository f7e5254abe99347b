"""Fitted Q evaluation (Le et al. 2019) of an episode's undiscounted return.

There is a Q for each number of steps left. Each is a ridge regression, over all the logged steps, on the reward plus
the value of the policy's next action with one step fewer. So the estimate is a weighted sum of the logged rewards, and
those weights tell both how sure it is and whether the logs support it (Duan and Wang 2020).
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from slm_lab.estimation.features import Features
from slm_lab.estimation.steps import Steps

_RIDGE = 3e-3
_USUAL = 0.99  # the share of the logged steps that are not unusual
_FAR = 10  # times the doubt about the most unusual of those


class Q(NamedTuple):
    """The action values with some number of steps left. They stay within their targets, or a fit could diverge."""

    weights: Tensor
    low: float
    high: float

    def __call__(self, features: Tensor) -> Tensor:
        return (features @ self.weights).clamp(self.low, self.high)


class Fit(NamedTuple):
    returns: Tensor  # [n]. Their mean is the estimate, and their spread holds the error of the fit too.
    unusual: float  # the share of the policy's steps that are like no logged step
    far: float  # and the share that are far from all
    effective_steps: float  # of the logs, on which the estimate rests
    stretch: float  # 1 where it averages logged steps, and more the further it extrapolates from them


class FittedQ:
    """Fitted Q evaluation on one set of steps. The work that does not depend on the policy is done once."""

    def __init__(self, steps: Steps) -> None:
        self.steps = steps
        self.offset = 0.0 if (steps.lengths < steps.horizons).any() else float(steps.rewards.mean())
        self.rewards = (steps.rewards - self.offset).float()
        self._features = Features(steps.obs, steps.actions)
        logged = self._features(steps.obs, steps.actions, steps.time_left == 1)
        gram = logged.T @ logged + _RIDGE * torch.eye(logged.shape[1])
        self._whitening = torch.linalg.inv(torch.linalg.cholesky(gram)).T
        self.logged = (logged @ self._whitening).float()  # in which the regression is one product
        self.leverage = self.logged.square().sum(1).clamp(max=0.99)
        doubts = self.leverage / (1 - self.leverage) + self._features.unexplained(logged) / _RIDGE
        self._most_usual = doubts.quantile(_USUAL)
        self._furthest = max(_FAR * self._most_usual, doubts.max())
        # No step follows one at the time limit, so it stands for its own successor.
        self._next = torch.arange(len(logged)) + ~steps.is_last
        self._goes_on = ~steps.is_last | (steps.time_left == 1)

    def fit(self, chosen: Tensor, heartbeat: Callable[[], None] = lambda: None) -> Fit:
        """Estimates the return of the policy that takes the actions `chosen` at the logged steps."""
        steps = self.steps
        features, doubts = self._by_time_left(chosen)
        functions = self._solve(features, heartbeat)
        count = len(steps.lengths)
        starts = torch.zeros(count)
        errors = torch.zeros_like(self.rewards)  # that each step brings into the estimate
        visits = torch.zeros_like(self.rewards)  # of the policy to each step's observation
        weights = torch.zeros_like(self.rewards)  # of each step's reward
        present = torch.zeros_like(self.rewards)
        values = functions[-1](features(len(functions)))
        for left in range(len(functions), 0, -1):
            heartbeat()
            q = functions[left - 1]
            is_starting = steps.horizons == left
            starts[is_starting] = values[steps.first[is_starting]]
            present[steps.first[is_starting]] += 1 / count
            visits += present
            is_clamped = (values <= q.low) | (values >= q.high)
            weight = self.logged @ (present.masked_fill(is_clamped & (q.low < q.high), 0) @ features(left))
            values = functions[left - 2](features(left - 1)) if left > 1 else torch.zeros_like(values)
            errors += weight * (self._targets(values) - self.logged @ q.weights)
            weights += weight
            present = torch.zeros_like(present).index_add_(0, self._next, weight * self._goes_on)

        stretch = float(visits.abs().sum() / visits.sum().clamp(min=1e-9))
        # An episode's error is what leaving it out would change. Extrapolation adds a bias, which widens that.
        errors = stretch * count * steps.by_episode(errors / (1 - self.leverage))
        return Fit(
            returns=starts.double() + self.offset * steps.horizons.double() + errors - errors.mean(),
            unusual=float(visits.abs()[doubts > self._most_usual].sum() / visits.abs().sum()),
            far=float(visits.abs()[doubts > self._furthest].sum() / visits.abs().sum()),
            effective_steps=float(weights.sum() ** 2 / weights.square().sum().clamp(min=1e-30)),
            stretch=stretch,
        )

    def values_of(self, chosen: Tensor, others: Steps, actions: list[Tensor]) -> list[Tensor]:
        """Returns the action values at other episodes' steps, for each of several sets of actions there."""
        functions = self._solve(self._by_time_left(chosen)[0], lambda: None, int(others.horizons.max()))
        weights = torch.stack([q.weights for q in functions])[others.time_left - 1]
        low, high = torch.tensor([(q.low, q.high) for q in functions])[others.time_left - 1].T
        features = [self._features(others.obs, each, others.time_left == 1) @ self._whitening for each in actions]
        return [(each * weights).sum(1).clamp(low, high) + self.offset * others.time_left for each in features]

    def _by_time_left(self, chosen: Tensor) -> tuple[Callable[[int], Tensor], Tensor]:
        """Returns the features of these actions, and the doubt about each: its variance under a Gaussian process."""
        obs = self.steps.obs
        closing = (self._features(obs, chosen, torch.ones(len(obs))) @ self._whitening).float()
        plain = self._features(obs, chosen, torch.zeros(len(obs)))
        earlier = (plain @ self._whitening).float()
        leverage = torch.minimum(closing.square().sum(1), earlier.square().sum(1))
        doubts = leverage + self._features.unexplained(plain) / _RIDGE

        def features(steps_left: int) -> Tensor:
            return closing if steps_left == 1 else earlier

        return features, doubts

    def _solve(self, features: Callable[[int], Tensor], heartbeat: Callable[[], None], horizon: int = 0) -> list[Q]:
        """Returns the action values with one step left, with two, and so on."""
        functions = []
        values = torch.zeros_like(self.rewards)
        for left in range(1, (horizon or int(self.steps.horizons.max())) + 1):
            heartbeat()
            targets = self._targets(values)
            functions.append(Q(targets @ self.logged, float(targets.min()), float(targets.max())))
            values = functions[-1](features(left))
        return functions

    def _targets(self, values: Tensor) -> Tensor:
        return self.rewards + self._goes_on * values[self._next]
