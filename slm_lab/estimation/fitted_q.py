"""Fitted Q evaluation (Le et al. 2019) of an episode's undiscounted return.

There is a Q for each number of steps left. Each is a ridge regression, over all the logged steps, on the reward plus
the value of the policy's next action with one step fewer. So the estimate is a weighted sum of the logged rewards, and
those weights tell both how sure it is and whether the logs support it (Duan and Wang 2020).
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from slm_lab.estimation.features import Features, metric_of, whitening
from slm_lab.estimation.steps import Steps

_RIDGE = 3e-4
_SLACK = 0.02  # of the range of the values
_METRIC_ROUNDS = 2
_METRIC_STEPS = 4000  # at which the slopes are taken


class Q(NamedTuple):
    """The action values with some number of steps left. They stay within their targets, or a fit could diverge."""

    weights: Tensor
    low: float
    high: float

    def __call__(self, features: Tensor) -> Tensor:
        return self.clamped(features @ self.weights)

    def clamped(self, values: Tensor) -> Tensor:
        return values.clamp(self.low, self.high)

    def overshoots(self, values: Tensor) -> Tensor:
        """Returns which values the clamp decides. One that is only slightly past a bound still rests on the logs."""
        return ((values - self.clamped(values)).abs() > _SLACK * (self.high - self.low)) & (self.low < self.high)


class Fit(NamedTuple):
    returns: Tensor  # [n]. Their mean is the estimate, and their spread holds the error of the fit too.
    visits: Tensor  # [N], of the policy to each logged observation
    effective_steps: float  # of the logs, on which the estimate rests
    stretch: float  # 1 where it averages logged steps, and more the further it extrapolates from them


class FittedQ:
    """Fitted Q evaluation on one set of steps. The work that does not depend on the policy is done once."""

    def __init__(self, steps: Steps, metric: Tensor | None = None) -> None:
        self.steps = steps
        self.offset = 0.0 if (steps.lengths < steps.horizons).any() else float(steps.rewards.mean())
        self.rewards = (steps.rewards - self.offset).float()
        self._features = Features(steps.obs, steps.actions, metric)
        logged = self._features(steps.obs, steps.actions, steps.time_left == 1)
        self._whitening = whitening(logged, _RIDGE)
        self.logged = (logged @ self._whitening).float()
        self.leverage = self.logged.square().sum(1).clamp(max=0.99)
        # No step follows one at the time limit, so it stands for its own successor.
        self._next = torch.arange(len(logged)) + ~steps.is_last
        self._goes_on = ~steps.is_last | (steps.time_left == 1)

    @classmethod
    def adapted(cls, steps: Steps) -> "FittedQ":
        """Returns fitted Q evaluation with a kernel that is narrow where the logged policy's values change quickly.

        A kernel that is equally wide in all directions smooths those changes away, and so pulls every estimate
        towards the logs' own mean.
        """
        fitted = cls(steps)
        for _ in range(_METRIC_ROUNDS):
            fitted = cls(steps, metric_of(fitted._logged_slopes()))
        return fitted

    def fit(self, chosen: Tensor, heartbeat: Callable[[], None] = lambda: None) -> Fit:
        """Estimates the return of the policy that takes the actions `chosen` at the logged steps."""
        steps = self.steps
        features = self._by_time_left(chosen)
        functions = self._solve(features, heartbeat)
        count = len(steps.lengths)
        starts = torch.zeros(count)
        errors = torch.zeros_like(self.rewards)  # that each step brings into the estimate
        visits = torch.zeros_like(self.rewards)  # of the policy to each step's observation
        weights = torch.zeros_like(self.rewards)  # of each step's reward
        present = torch.zeros_like(self.rewards)
        unclamped = features(len(functions)) @ functions[-1].weights
        for left in range(len(functions), 0, -1):
            heartbeat()
            q = functions[left - 1]
            is_starting = steps.horizons == left
            starts[is_starting] = q.clamped(unclamped[steps.first[is_starting]])
            present[steps.first[is_starting]] += 1 / count
            visits += present
            weight = self.logged @ (present.masked_fill(q.overshoots(unclamped), 0) @ features(left))
            values = torch.zeros_like(unclamped)
            if left > 1:
                unclamped = features(left - 1) @ functions[left - 2].weights
                values = functions[left - 2].clamped(unclamped)
            errors += weight * (self._targets(values) - self.logged @ q.weights)
            weights += weight
            present = torch.zeros_like(present).index_add_(0, self._next, weight * self._goes_on)

        stretch = float(visits.abs().sum() / visits.sum().clamp(min=1e-9))
        # An episode's error is what leaving it out would change. Extrapolation adds a bias, which widens that.
        errors = stretch * count * steps.by_episode(errors / (1 - self.leverage))
        return Fit(
            returns=starts.double() + self.offset * steps.horizons.double() + errors - errors.mean(),
            visits=visits,
            effective_steps=float(weights.sum() ** 2 / weights.square().sum().clamp(min=1e-30)),
            stretch=stretch,
        )

    def values_of(self, chosen: Tensor, others: Steps, actions: list[Tensor]) -> list[Tensor]:
        """Returns the action values at other episodes' steps, for each of several sets of actions there."""
        functions = self._solve(self._by_time_left(chosen), lambda: None, int(others.horizons.max()))
        weights = torch.stack([q.weights for q in functions])[others.time_left - 1]
        low, high = torch.tensor([(q.low, q.high) for q in functions])[others.time_left - 1].T
        features = [self._features(others.obs, each, others.time_left == 1) @ self._whitening for each in actions]
        return [(each * weights).sum(1).clamp(low, high) + self.offset * others.time_left for each in features]

    def _logged_slopes(self) -> Tensor:
        """Returns the gradients of the logged policy's action values, at some of the logged steps."""
        steps = self.steps
        functions = self._solve(self._by_time_left(steps.actions), lambda: None)
        weights = torch.stack([q.weights for q in functions]).double() @ self._whitening.T
        rows = torch.randperm(len(steps.obs), generator=torch.Generator().manual_seed(0))[:_METRIC_STEPS]
        left = steps.time_left[rows]
        return self._features.slopes(steps.obs[rows], steps.actions[rows], left == 1, weights[left - 1])

    def _by_time_left(self, chosen: Tensor) -> Callable[[int], Tensor]:
        """Returns a function that gives the features of these actions, for a number of steps left."""
        both = self._features.closing_and_earlier(self.steps.obs, chosen)
        closing, earlier = ((each @ self._whitening).float() for each in both)

        def features(steps_left: int) -> Tensor:
            return closing if steps_left == 1 else earlier

        return features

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
