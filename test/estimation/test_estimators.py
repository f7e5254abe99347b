"""Estimates from logs, against known answers."""

import numpy as np
import pytest
import torch

from slm_lab.estimation.doubly_robust import doubly_robust, effective_size
from slm_lab.estimation.estimator import Estimator
from slm_lab.estimation.features import Features
from slm_lab.estimation.steps import Steps


def table(*rows):
    return torch.tensor(rows, dtype=torch.float64)


RATIOS = table([2, 0.5], [0.5, 1])
REWARDS = table([1, 2], [0, 4])
ZEROS = torch.zeros_like(REWARDS)


@pytest.mark.parametrize(
    ("rewards", "q", "v", "weighted", "expected"),
    [
        (table([0, 1 / 0.9 + 2], [0, 4]), 0, 0, False, 2.3),  # whole episodes: the return comes at the last step
        (REWARDS, 0, 0, False, 2.8),
        (REWARDS, 0, 0, True, 3.2),
        (REWARDS, 2, 1.5, False, 2.1375),
        (REWARDS, 2, 1.5, True, 2.25),
    ],
)
def test_the_worked_values(rewards, q, v, weighted, expected):
    assert doubly_robust(RATIOS, rewards, ZEROS + q, ZEROS + v, 0.9, weighted).mean() == pytest.approx(expected)


def test_the_effective_size_survives_long_episodes():
    assert effective_size(RATIOS) == pytest.approx(1.8)
    assert effective_size(torch.full((3, 2000), 10.0)) == pytest.approx(3)
    assert effective_size(ZEROS) == 0


@pytest.mark.parametrize("weighted", [False, True])
def test_the_identities(weighted):
    assert doubly_robust(ZEROS + 1, REWARDS, ZEROS, ZEROS, 0.9, weighted).tolist() == pytest.approx([2.8, 3.6])
    v = table([5, 3], [7, 1])
    true_q = REWARDS + 0.9 * table([3, 0], [1, 0])
    assert doubly_robust(RATIOS, REWARDS, true_q, v, 0.9, weighted).tolist() == pytest.approx([5, 7])


def logs(step, choose, episodes=60, horizon=10, start=lambda rng: rng.normal()):
    """Returns episodes of one number each. `step(rng, x, action, t)` gives the next, the reward and whether it ends."""
    rng = np.random.default_rng(0)
    rows, lengths, ends = [], [], []
    for _ in range(episodes):
        x, ended, length = start(rng), False, 0
        while length < horizon and not ended:
            action = choose(rng, x)
            after, reward, ended = step(rng, x, action, length)
            rows.append((x, action, reward))
            x, length = after, length + 1
        lengths.append(length)
        ends.append(bool(ended))
    obs, actions, rewards = table(*rows).T
    return Steps(obs[:, None], actions[:, None], rewards, torch.tensor(lengths), torch.tensor(ends))


def drift(rng, x, action, t):
    return 0.8 * x + action, x, False


def wander(rng, x):
    return rng.uniform(-1, 1)


def mean_of(steps, chosen):
    return np.mean(Estimator(steps).estimate(chosen).returns)


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e4, 3e5), (1e-3, 0)])
def test_the_return_is_undiscounted_and_in_any_units(unit, offset):
    steps = logs(drift, wander)
    start = float(steps.obs[steps.first].mean())
    truth = sum(1 + (start - 1) * 0.8**t for t in range(10))  # an action of 0.2 leads to 1
    scaled = Steps(
        steps.obs * unit + offset, steps.actions * unit, steps.rewards * unit + offset, steps.lengths, steps.terminated
    )
    estimate = mean_of(scaled, torch.full_like(steps.actions, 0.2 * unit))
    assert (estimate - 10 * offset) / unit == pytest.approx(truth, abs=0.1)


def test_a_reward_of_one_for_500_steps_comes_to_500():
    steps = logs(lambda rng, x, a, t: (rng.normal(), 1.0, False), wander, episodes=10, horizon=500)
    assert mean_of(steps, torch.zeros_like(steps.actions)) == pytest.approx(500)


def test_the_policy_that_wrote_the_logs_gets_their_mean():
    steps = logs(lambda rng, x, a, t: (x + a + 0.3 * rng.normal(), -x * x, False), lambda rng, x: -0.5 * x)
    assert mean_of(steps, -0.5 * steps.obs) == pytest.approx(float(steps.returns.mean()), rel=0.05)


def test_an_ending_stops_the_reward():
    steps = logs(
        lambda rng, x, a, t: (0.0, 1.0, a == 1), lambda rng, x: float(rng.random() < 0.1), 300, start=lambda rng: 0
    )
    assert mean_of(steps, torch.zeros_like(steps.actions)) == pytest.approx(10, abs=0.05)
    assert mean_of(steps, torch.ones_like(steps.actions)) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("horizon", [1, 4])
def test_an_outcome_in_the_last_row_alone_is_found(horizon):
    def batch(rng, x, action, t):
        is_over = t == horizon - 1
        return x + action, (x + action) * is_over, is_over

    steps = logs(batch, wander, 300, horizon, start=lambda rng: 0.0)
    assert mean_of(steps, torch.full_like(steps.actions, 0.2)) == pytest.approx(0.2 * horizon, abs=0.03)


def test_a_gain_that_depends_on_one_column_of_many_is_not_smoothed_away():
    """A batch pays for its distance from zero at the end. Five other columns are noise."""
    horizon = 8

    def play(rng, bias, noise):
        x = rng.uniform(3, 7)
        rows = []
        for t in range(horizon):
            action = -x / (horizon - t + 1) + bias + noise * rng.normal()
            rows.append([x, t, *rng.normal(size=5), action, -abs(x + action) * (t == horizon - 1)])
            x += action
        return rows

    rng = np.random.default_rng(0)
    rows = table(*(row for _ in range(150) for row in play(rng, rng.normal(0, 0.25), 0.2)))
    steps = Steps(rows[:, :7], rows[:, 7:8], rows[:, 8], torch.full((150,), horizon), torch.ones(150, dtype=bool))
    for bias in (-0.12, 0.25):
        true = np.mean([play(rng, bias, 0)[-1][-1] for _ in range(500)])
        assert abs(true - steps.returns.mean()) > 0.3
        assert mean_of(steps, -rows[:, :1] / (horizon - rows[:, 1:2] + 1) + bias) == pytest.approx(true, abs=0.08)


def test_the_slopes_are_the_gradients_of_the_features():
    obs, actions = torch.randn(300, 3, generator=torch.Generator().manual_seed(0)).double().split([2, 1], 1)
    features = Features(obs * 5, actions, table([1, 2, 0], [0, 1, 0], [1, 0, 3]))
    is_closing = torch.arange(300) % 2 == 0
    inputs = (torch.cat([obs * 5, actions], 1) + 0.1).requires_grad_()
    values = features(inputs[:, :2], inputs[:, 2:], is_closing)
    weights = values.detach().sin()
    (values * weights).sum().backward()
    slopes = features.slopes(*inputs.detach().split([2, 1], 1), is_closing, weights)
    assert torch.allclose(slopes, inputs.grad * features.unit, atol=1e-8)


def test_the_interval_holds_the_error_of_the_fit():
    """Every episode starts alike, so the first values alone would have no spread."""
    steps = logs(
        lambda rng, x, a, t: (0.0, rng.normal(), False), lambda rng, x: float(rng.integers(2)), 200, start=lambda rng: 0
    )
    returns = Estimator(steps).estimate(torch.ones_like(steps.actions)).returns
    assert np.std(returns) == pytest.approx(20**0.5, rel=0.25)  # ten rewards, each known from half of the steps


def test_there_is_no_estimate_where_the_logs_have_none_to_give():
    steps = logs(drift, wander)
    assert "unlike any step in the logs" in Estimator(steps).estimate(torch.full_like(steps.actions, 5)).refusal
    assert "at least 10 episodes, but got 9" in Estimator(logs(drift, wander, 9)).estimate(steps.actions).refusal
    exact = logs(drift, lambda rng, x: -0.5 * x)  # a controller without noise never shows what else would do
    assert Estimator(exact).estimate(-0.5 * exact.obs + 0.5).returns == []


def test_a_choice_that_was_never_logged_gets_no_estimate():
    steps = logs(drift, lambda rng, x: float(rng.integers(2)))
    one_hot = torch.eye(3, dtype=torch.float64)
    steps = Steps(steps.obs, one_hot[steps.actions.long().ravel()], steps.rewards, steps.lengths, steps.terminated)
    assert "unlike any step in the logs" in Estimator(steps).estimate(one_hot[2].expand(600, 3)).refusal


@pytest.mark.parametrize("episodes", [12, 60])
def test_a_few_wild_steps_are_enough_for_a_refusal(episodes):
    steps = logs(drift, wander, episodes)
    chosen = torch.where(steps.obs < steps.obs.quantile(0.02), 30.0, 0.0).double()
    assert "very far from any step" in Estimator(steps).estimate(chosen).refusal


@pytest.mark.parametrize("knows_the_chances", [False, True])
def test_a_choice_that_an_interlock_forbade_gets_no_estimate(knows_the_chances):
    def choose(rng, x):
        return float(x < 0.8 and rng.random() < 0.5)

    steps = logs(lambda rng, x, a, t: (rng.random(), a, False), choose, start=lambda rng: rng.random())
    probabilities = torch.where(steps.obs[:, 0] < 0.8, 0.5, 1.0) if knows_the_chances else None
    refusal = Estimator(steps).estimate(torch.ones_like(steps.actions), probabilities=probabilities).refusal
    assert ("the logging policy would never take" if knows_the_chances else "in the logs") in refusal


def test_logs_whose_own_return_cannot_be_recovered_support_nothing():
    """Episodes end at their fifth or sixth step, and the observations do not tell the time."""
    steps = logs(lambda rng, x, a, t: (0.0, 1.0, t >= 4 + (a > 0.8)), wander, start=lambda rng: 0)
    assert "seem to lack something" in Estimator(steps).estimate(steps.actions).refusal


def test_the_doubly_robust_estimate_needs_episodes_that_agree():
    def bandit(horizon):
        steps = logs(
            lambda rng, x, a, t: (rng.normal(), a + 0.1 * rng.normal(), False),
            lambda rng, x: float(rng.integers(2)),
            400,
            horizon,
        )
        return Estimator(steps).weighted(torch.ones_like(steps.actions), torch.full_like(steps.rewards, 0.5))

    returns, effective = bandit(2)
    assert np.mean(returns) == pytest.approx(2, abs=0.05) and effective == pytest.approx(100, rel=0.25)
    assert bandit(9).returns == []
