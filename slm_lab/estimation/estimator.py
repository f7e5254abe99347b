"""Estimates a policy's return from logged steps, or explains why the logs cannot support an estimate."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from slm_lab.estimation.coverage import Coverage
from slm_lab.estimation.doubly_robust import doubly_robust, effective_size
from slm_lab.estimation.fitted_q import Fit, FittedQ
from slm_lab.estimation.steps import Steps

FEWEST_EPISODES = 10
LONGEST_EPISODE = 2000
MOST_STEPS = 20_000  # that an estimate reads
MOST_NUMBERS = 500  # in an observation
_MOST_UNUSUAL = 0.25  # of the policy's steps
_MOST_UNUSUAL_CHOICES = 0.05  # since one choice says less of another than one number does of the next
_MOST_FAR = 0.002  # since a few ruinous steps can undo all the others
_MOST_STRETCH = 3.0
_FEWEST_EFFECTIVE = 10  # steps behind fitted Q, or episodes behind the doubly robust estimate
# Gaps between actions that count as none, as shares of the logged actions' deviation.
_ARITHMETIC = 1e-3
_ROUNDING = 1e-2  # of a table's cells
_LARGEST_GAP = 5  # times either, at any one step
_REMEMBERS = (
    "the policy's actions depend on earlier steps, which fitted Q evaluation does not see. Add what the policy "
    "remembers to the observations, as a column or with env.frame_stack"
)


class Result(NamedTuple):
    returns: list[float]  # one for each episode, or none if there is a refusal
    refusal: str | None = None
    unusual: float | None = None


class DoublyRobustResult(NamedTuple):
    returns: list[float]  # none if too few episodes have weight
    effective_episodes: float


class Estimator:
    """Estimates the returns of policies from one set of logged steps."""

    def __init__(self, steps: Steps) -> None:
        self.steps = steps

    @cached_property
    def _fitted_q(self) -> FittedQ:
        return FittedQ.adapted(self.steps)

    @cached_property
    def _halves(self) -> list[tuple[Tensor, FittedQ]]:
        """Each half of the episodes, with fitted Q evaluation on the other half."""
        is_even = torch.arange(len(self.steps.lengths)) % 2 == 0
        return [(half, FittedQ.adapted(self.steps.of(~half))) for half in (is_even, ~is_even)]

    @cached_property
    def _coverage(self) -> Coverage:
        return Coverage(self.steps)

    @cached_property
    def refusal(self) -> str | None:
        """Why these logs cannot support an estimate for any policy, or None if they can."""
        steps = self.steps
        if len(steps.lengths) < FEWEST_EPISODES:
            return f"an estimate needs at least {FEWEST_EPISODES} episodes, but got {len(steps.lengths)}"
        # The logged actions are a policy whose return is known.
        returns = steps.returns
        errors = self._fitted_q.fit(steps.actions).returns - returns
        chance = 3 * errors.std() / len(errors) ** 0.5
        reward_size = steps.by_episode(steps.rewards.abs()).mean()
        tolerance = max(chance, returns.std() / 2, reward_size / 50)
        if errors.mean().abs() > tolerance:
            return (
                f"the logged episodes have a mean return of {returns.mean():.4g}, but the estimator gives "
                f"{(returns + errors).mean():.4g} for the same actions. The observations seem to lack something that "
                "the rewards or the episode ends depend on"
            )
        return None

    def estimate(
        self, chosen: Tensor, heartbeat: Callable[[], None] = lambda: None, probabilities: Tensor | None = None
    ) -> Result:
        """Estimates the return of the policy that takes the actions `chosen` at the logged steps."""
        if self.refusal:
            return Result([], self.refusal)
        if not chosen.isfinite().all():
            return Result([], "some of the policy's actions are NaN or infinite")
        if probabilities is not None:
            never_tried = ((chosen != self.steps.actions).any(1) & (probabilities == 1)).double().mean()
            if never_tried > _MOST_FAR:
                return Result(
                    [],
                    f"at {never_tried:.1%} of the steps, the policy takes an action that the logging policy would "
                    "never take",
                )
        fit = self._fitted_q.fit(chosen, heartbeat)
        unusual, far = self._coverage.shares(chosen, fit.visits)
        refusal = self._unsupported(fit, unusual, far)
        return Result([] if refusal else fit.returns.tolist(), refusal, unusual)

    def estimate_with_memory(self, chosen: Tensor) -> Result:
        """Estimates the return of a policy whose actions depend on earlier steps, if it takes the logged actions.

        Fitted Q would estimate another policy: one that draws its memory afresh from the logs at every step.
        """
        if len(self.steps.lengths) < FEWEST_EPISODES:
            return Result([], self.refusal)
        if self.are_alike(chosen, self.steps.actions, _ROUNDING):
            return Result(self.steps.returns.tolist())
        return Result([], _REMEMBERS)

    def are_alike(self, actions: Tensor, others: Tensor, share: float = _ARITHMETIC) -> bool:
        """Returns whether two sets of actions are within a `share` of the logged actions' deviation of each other."""
        allowed = share * self.steps.actions.std(0, correction=0) + 1e-6
        gaps = (actions - others).abs()
        return bool((gaps.square().mean(0).sqrt() <= allowed).all() and (gaps <= _LARGEST_GAP * allowed).all())

    def weighted(self, chosen: Tensor, probabilities: Tensor) -> DoublyRobustResult:
        """Returns the weighted doubly robust estimate, given the logged probabilities of discrete actions."""
        steps = self.steps
        agrees = (chosen == steps.actions).all(1)
        ratios = steps.padded(agrees / probabilities, 1.0)
        size = effective_size(ratios)
        if size < _FEWEST_EFFECTIVE:
            return DoublyRobustResult([], size)
        q = torch.zeros_like(steps.rewards)
        v = torch.zeros_like(steps.rewards)
        for half, fitted in self._halves:
            rows = half[steps.episode]
            actions = [steps.actions[rows], chosen[rows]]
            q[rows], v[rows] = fitted.values_of(chosen[~rows], steps.of(half), actions)
        rewards, q, v = (steps.padded(values, 0.0) for values in (steps.rewards, q, v))
        return DoublyRobustResult(doubly_robust(ratios, rewards, q, v).tolist(), size)

    def _unsupported(self, fit: Fit, unusual: float, far: float) -> str | None:
        """Returns why the logs do not cover the policy well enough for this fit, or None if they do."""
        are_choices = bool(((self.steps.actions == 0) | (self.steps.actions == 1)).all())
        if unusual > (_MOST_UNUSUAL_CHOICES if are_choices else _MOST_UNUSUAL):
            return f"about {unusual:.0%} of the policy's steps would be unlike any step in the logs"
        if far > _MOST_FAR:
            return f"about {far:.1%} of the policy's steps would be very far from any step in the logs"
        if fit.stretch > _MOST_STRETCH or fit.effective_steps < _FEWEST_EFFECTIVE:
            return "the policy would mostly visit states for which the logs have too few steps"
        return None
