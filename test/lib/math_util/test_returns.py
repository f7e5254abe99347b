"""Returns, GAE and V-trace against plain loops, identities and worked numbers."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from slm_lab.lib.math_util import calc_gaes, calc_nstep_returns, calc_returns, gae, nstep_returns, vtrace


def rollout(steps, envs, seed=0, end_rate=0.2):
    generator = torch.Generator().manual_seed(seed)
    numbers = torch.randn(4, steps, envs, generator=generator, dtype=torch.float64)
    flags = torch.rand(2, steps, envs, generator=generator) < end_rate
    names = ("log_rhos", "rewards", "values", "next_values", "terminated", "truncated")
    r = dict(zip(names, [*numbers, *flags], strict=True))
    r["next_values"][:-1] = torch.where(flags.any(0)[:-1], r["next_values"][:-1], r["values"][1:])
    return r


def worked(**columns):
    """One environment's rollout, with zeros for whatever is not given."""
    zeros = {name: torch.zeros(len(next(iter(columns.values())))) for name in rollout(1, 1)}
    return zeros | {name: torch.tensor(values, dtype=torch.float32) for name, values in columns.items()}


def gae_of(r, gamma, lam, **more):
    return gae(r["rewards"], r["values"], r["next_values"], r["terminated"], r["truncated"], gamma, lam, **more)


def nstep_of(r, gamma, n, **more):
    return nstep_returns(r["rewards"], r["next_values"], r["terminated"], r["truncated"], gamma, n, **more)


def masks(r):
    return (~r["terminated"]).double(), (~(r["terminated"] | r["truncated"])).double()


def deltas(r, gamma):
    return r["rewards"] + gamma * masks(r)[0] * r["next_values"] - r["values"]


def backwards(terms, decays, last=0.0):
    rows = []
    for t in reversed(range(len(terms))):
        last = terms[t] + decays[t] * last
        rows.append(last)
    return torch.stack(rows[::-1])


def vtrace_loop(r, gamma, lam, rho_bar, c_bar, pg_rho_bar):
    alive, goes_on = masks(r)
    w = r["log_rhos"].exp()
    vs = r["values"] + backwards(w.clamp(max=rho_bar) * deltas(r, gamma), gamma * goes_on * lam * w.clamp(max=c_bar))
    u = r["next_values"].clone()
    for t, env in goes_on[:-1].nonzero():
        u[t, env] = vs[t + 1, env]
    return vs, w.clamp(max=pg_rho_bar) * (r["rewards"] + gamma * alive * u - r["values"])


rollouts = st.builds(
    rollout, st.integers(1, 40), st.integers(1, 3), st.integers(0, 999), st.sampled_from([0, 0.1, 0.5])
)
fractions = st.sampled_from([0.0, 0.9, 1.0]) | st.floats(0.01, 1)
bars = st.sampled_from([0.0, 0.5, 1.0, 2.0, math.inf])


@given(rollouts, fractions, fractions)
def test_gae_equals_a_plain_loop(r, gamma, lam):
    assert_close(gae_of(r, gamma, lam), backwards(deltas(r, gamma), gamma * lam * masks(r)[1]))


@given(rollouts, fractions, st.integers(1, 45))
def test_sliding_returns_equal_a_forward_sum(r, gamma, n):
    alive, goes_on = masks(r)
    steps = len(r["rewards"])
    expected = torch.zeros_like(r["rewards"])
    for t, env in torch.ones_like(expected).nonzero().tolist():
        end = next(e for e in range(t, steps) if e in (t + n - 1, steps - 1) or not goes_on[e, env])
        paid = sum(gamma**j * reward for j, reward in enumerate(r["rewards"][t : end + 1, env].tolist()))
        expected[t, env] = paid + gamma ** (end - t + 1) * alive[end, env] * r["next_values"][end, env]
    assert_close(nstep_of(r, gamma, n), expected)


@given(rollouts, fractions, fractions, bars, bars, bars)
def test_vtrace_equals_a_plain_loop(r, gamma, lam, rho_bar, c_bar, pg_rho_bar):
    settings = {"gamma": gamma, "lam": lam, "rho_bar": rho_bar, "c_bar": c_bar, "pg_rho_bar": pg_rho_bar}
    assert_close(vtrace(**r, **settings), vtrace_loop(r, **settings))


@given(rollouts, fractions)
def test_one_flag_returns_equal_a_plain_loop(r, gamma):
    rewards = r["rewards"]
    dones = r["terminated"]
    last = r["next_values"][-1]
    decays = gamma * masks(r)[0]
    assert_close(calc_returns(rewards, dones, gamma), backwards(rewards, decays))
    assert_close(calc_nstep_returns(rewards, dones, last, gamma, len(rewards)), backwards(rewards, decays, last))


@given(rollouts, fractions, fractions)
def test_one_flag_handles_a_time_limit_whose_bootstrap_is_added_to_the_reward(r, gamma, lam):
    rewards = r["rewards"] + gamma * r["next_values"] * (r["truncated"] & ~r["terminated"])
    values = torch.cat([r["values"], r["next_values"][-1:]])
    assert_close(calc_gaes(rewards, r["terminated"] | r["truncated"], values, gamma, lam), gae_of(r, gamma, lam))


@given(rollouts, fractions)
def test_gae_spans_the_td_error_and_the_bootstrapped_return(r, gamma):
    assert_close(gae_of(r, gamma, 0), deltas(r, gamma))
    assert_close(gae_of(r, gamma, 1), nstep_of(r, gamma, 1000) - r["values"])


@given(rollouts, fractions, fractions)
def test_gae_plus_the_value_is_the_td_lambda_return(r, gamma, lam):
    returns = gae_of(r, gamma, lam) + r["values"]
    inside = r["rewards"][:-1] + gamma * ((1 - lam) * r["next_values"][:-1] + lam * returns[1:])
    assert_close(returns[:-1], torch.where(masks(r)[1][:-1] > 0, inside, nstep_of(r, gamma, 1)[:-1]))


@given(rollouts, fractions, fractions, st.floats(1, 5))
def test_on_policy_vtrace_is_gae(r, gamma, lam, bar):
    r = r | {"log_rhos": torch.zeros_like(r["rewards"])}
    vs, pg = vtrace(**r, gamma=gamma, lam=lam, rho_bar=bar, c_bar=bar, pg_rho_bar=bar)
    advantages = gae_of(r, gamma, lam)
    assert_close(vs - r["values"], advantages)
    assert_close(pg[:-1], deltas(r, gamma)[:-1] + gamma * masks(r)[1][:-1] * advantages[1:])
    assert_close(vtrace(**r, gamma=gamma), (nstep_of(r, gamma, 1000), gae_of(r, gamma, 1)))


@pytest.mark.parametrize("shape", [(4, 4), (5, 3)])
@pytest.mark.parametrize("time_dim", [1, -1])
def test_batch_first_data_gives_the_transposed_result(shape, time_dim):
    def results(r, **more):
        return [gae_of(r, 0.9, 0.8, **more), nstep_of(r, 0.9, 3, **more), *vtrace(**r, gamma=0.9, **more)]

    r = rollout(*shape)
    assert_close(results({k: v.t() for k, v in r.items()}, time_dim=time_dim), [x.t() for x in results(r)])


def test_a_time_dimension_that_does_not_exist_is_refused():
    with pytest.raises(ValueError, match="time dimension"):
        gae_of(rollout(3, 2), 0.9, 0.9, time_dim=2)


def test_settings_may_be_tensors():
    r = rollout(9, 2)
    settings = {"gamma": 0.5, "lam": 0.75, "rho_bar": 2.0, "c_bar": 1.5, "pg_rho_bar": 0.5}
    assert_close(vtrace(**r, **{name: torch.tensor(x) for name, x in settings.items()}), vtrace(**r, **settings))


def test_a_long_float32_rollout_stays_accurate():
    r = rollout(2049, 2, end_rate=0)
    single = {name: x.float() for name, x in r.items()}
    assert_close(gae_of(single, 0.999, 1).double(), backwards(deltas(r, 0.999), 0.999 * masks(r)[1]), rtol=0, atol=1e-3)


def test_the_next_episode_does_not_leak_across_a_time_limit():
    r = worked(rewards=[0, 0, 100], truncated=[0, 1, 0])
    for result in (gae_of(r, 0.99, 0.95), nstep_of(r, 0.99, 3), *vtrace(**r, gamma=0.99)):
        assert result.tolist() == [0, 0, 100]


def test_vtrace_of_two_joined_episodes_equals_each_apart():
    r = worked(values=[1, 1, 100, 100], next_values=[1, 1, 100, 100], truncated=[0, 1, 0, 0])
    apart = [vtrace(**{name: x[part] for name, x in r.items()}, gamma=1) for part in (slice(2), slice(2, 4))]
    joined = vtrace(**r, gamma=1)
    assert joined[1][1] == 0
    assert_close(joined, [torch.cat(parts) for parts in zip(*apart, strict=True)])


def test_vtrace_counts_each_reward_once_and_returns_every_row():
    vs, pg = vtrace(**worked(rewards=[1, 2, 4]), gamma=0.5)
    assert vs.tolist() == pg.tolist() == [3, 4, 4]


@pytest.mark.parametrize("junk", [1e6, math.nan])
@pytest.mark.parametrize("truncated", [0, 1])
def test_the_value_after_a_terminated_step_does_not_matter(junk, truncated):
    r = worked(rewards=[1, 2, 4], next_values=[0, junk, 0], terminated=[0, 1, 0], truncated=[0, truncated, 0])
    for result in (gae_of(r, 0.5, 1), nstep_of(r, 0.5, 3), *vtrace(**r, gamma=0.5)):
        assert result.tolist() == [2, 2, 4]


def test_the_policy_advantage_looks_at_the_next_rows_target():
    vs, pg = vtrace(**worked(rewards=[0, 8]), gamma=0.5, lam=0.5)
    assert (vs.tolist(), pg.tolist()) == ([2, 8], [4, 8])  # GAE would give 2, and this row's own target 1


def test_vtrace_keeps_environments_apart_when_there_are_as_many_as_steps():
    r = rollout(5, 5)
    columns = [vtrace(**{name: x[:, env] for name, x in r.items()}, gamma=0.9) for env in range(5)]
    assert_close(vtrace(**r, gamma=0.9), [torch.stack(parts, 1) for parts in zip(*columns, strict=True)])


@pytest.mark.parametrize(("c_bar", "first_target"), [(2, 3 + 2 * 3), (0, 3)])
def test_each_bar_clips_its_own_ratio_even_when_the_ratio_overflows(c_bar, first_target):
    vs, pg = vtrace(**worked(log_rhos=[1000, 1000], rewards=[1, 1]), gamma=1, rho_bar=3, c_bar=c_bar, pg_rho_bar=5)
    assert (vs.tolist(), pg.tolist()) == ([first_target, 3], [5 * (1 + 3), 5])


def test_one_bootstrap_refuses_a_window_shorter_than_the_rollout():
    with pytest.raises(ValueError, match="sliding window, use nstep_returns"):
        calc_nstep_returns(torch.ones(5), torch.zeros(5), 0.0, 0.9, n=3)


def test_a_window_of_no_steps_is_refused():
    with pytest.raises(ValueError, match="at least 1"):
        nstep_of(rollout(3, 1), 0.9, 0)


def test_whole_number_rewards_give_fractional_returns():
    assert calc_returns(torch.tensor([1, 1]), torch.tensor([0, 0]), 0.5).tolist() == [1.5, 1]
