"""How well the logs cover the steps of a policy."""

import torch
from torch import Tensor

from slm_lab.estimation.features import Features, whitening
from slm_lab.estimation.steps import Steps

_RIDGE = 3e-3
_USUAL = 0.99  # the share of the logged steps that are not unusual
_FAR = 10  # times the doubt about the most unusual of those


class Coverage:
    """Measures the doubt about a step as its variance under a Gaussian process that has seen the logged steps.

    Every input counts equally here. A learnt metric would overlook an action that the logs never varied.
    """

    def __init__(self, steps: Steps) -> None:
        self._obs = steps.obs
        self._features = Features(steps.obs, steps.actions)
        logged = self._features(steps.obs, steps.actions, steps.time_left == 1)
        self._whitening = whitening(logged, _RIDGE)
        leverage = self._leverage(logged).clamp(max=0.99)
        doubts = leverage / (1 - leverage) + self._features.unexplained(logged) / _RIDGE
        self._most_usual = doubts.quantile(_USUAL)
        self._furthest = max(_FAR * self._most_usual, doubts.max())

    def shares(self, chosen: Tensor, visits: Tensor) -> tuple[float, float]:
        """Returns the share of a policy's steps that are like no logged step, and the share that are far from all.

        The policy takes the actions `chosen` at the logged observations, and comes to each as often as `visits` says.
        """
        closing, earlier = self._features.closing_and_earlier(self._obs, chosen)
        leverage = torch.minimum(self._leverage(closing), self._leverage(earlier))
        doubts = leverage + self._features.unexplained(earlier) / _RIDGE
        weights = visits.abs() / visits.abs().sum()
        return float(weights[doubts > self._most_usual].sum()), float(weights[doubts > self._furthest].sum())

    def _leverage(self, features: Tensor) -> Tensor:
        return (features @ self._whitening).square().sum(1)
