import numpy as np
import pytest
import torch
from helpers import RAW, RECURRENT, batches_trained_on, checked, key_notices, probe, score, spec_of, start, train

from slm_lab.algorithm.parts.advantages import AdvantageScaler, TargetScale
from slm_lab.lib.errors import InputError
from slm_lab.lib.math_util import symlog

FAST = {"hid_layers": [16], "optim_spec": {"lr": 0.02}}
SHORT_ROUNDS = {
    "Reinforce": {"training_frequency": 4},
    "ActorCritic": {"training_frequency": 5},
    "PPO": {"time_horizon": 5, "training_epoch": 2},
}
# The rest of the family, each in one process.
RELATIVES = {
    "IMPALA": ("IMPALA", {"training_frequency": 5, "policy_lag": 2}),
    "A3C": ("A3C", {"num_step_returns": 5, "num_workers": 0}),
    "TRPO": ("TRPO", SHORT_ROUNDS["PPO"]),
    "SIL": ("SIL", SHORT_ROUNDS["ActorCritic"]),
    "PPOSIL": ("PPOSIL", SHORT_ROUNDS["PPO"]),
    **{
        f"{name} with V-trace": (name, SHORT_ROUNDS[name] | {"advantage": "vtrace", "policy_lag": 2})
        for name in ("ActorCritic", "PPO")
    },
}
ESTIMATORS = {"gae": {"lam": 0.9}, "n_step": {"num_step_returns": 4}, "monte_carlo": {"lam": None}}
# Biases move a state off zero even while the inputs are zeros, and a full gain lets a wrong state show in the policy.
SENSITIVE = RECURRENT | {"init_fn": None, "head_gain": 1, "seq_len": 3}


def mean_value(algorithm, batch):
    """Returns the critic's mean value of a batch, in the task's units."""
    return (algorithm.read(batch).values.mean() * algorithm.reward_scale.unit).item()


def state_value(session):
    (batch,) = batches_trained_on(session, session.frame + session.algorithm.frequency * session.spec.env.num_envs)
    return mean_value(session.algorithm, batch)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("estimator", ["gae", "n_step"])
@pytest.mark.parametrize("name", ["ActorCritic", "PPO"])
@pytest.mark.sample(2)
def test_value_runs_on_past_a_time_limit(name, estimator, shared):
    keys = SHORT_ROUNDS[name] | ESTIMATORS[estimator]
    session = train(spec_of(name, probe("Constant"), net=FAST | {"shared": shared}, gamma=0.9, frames=1200, **keys))
    assert state_value(session) == pytest.approx(10, abs=0.3)


@pytest.mark.parametrize("relative", RELATIVES)
@pytest.mark.sample(1)
def test_every_critic_runs_on_past_a_time_limit(relative):
    name, keys = RELATIVES[relative]
    session = train(spec_of(name, probe("Constant"), net=FAST, gamma=0.9, frames=1200, **keys))
    assert state_value(session) == pytest.approx(10, abs=0.3)


def test_monte_carlo_value_stops_at_a_time_limit():
    session = train(spec_of("ActorCritic", probe("Constant"), net=FAST, gamma=0.9, lam=None, frames=1000))
    (batch,) = batches_trained_on(session, 1005)
    mean_return = np.mean([sum(0.9**i for i in range(n)) for n in range(1, 6)])
    assert mean_value(session.algorithm, batch) == pytest.approx(mean_return, abs=0.1)


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize(
    ("name", "estimator"), [("Reinforce", None), *((name, e) for name in ("ActorCritic", "PPO") for e in ESTIMATORS)]
)
@pytest.mark.sample(5)
def test_only_the_last_action_of_a_rollout_pays(name, estimator, continuous):
    keys = (
        SHORT_ROUNDS[name] | ESTIMATORS.get(estimator, {}) | ({"num_step_returns": 5} if estimator == "n_step" else {})
    )
    env = probe("LastActionPays", continuous=continuous) | {"num_envs": 8}
    session = train(spec_of(name, env, net=FAST, frames=2400, **keys))
    assert score(session) == 1
    assert np.mean(session.scores.recent) > 0.8  # so the greedy policy is not right by luck


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("relative", RELATIVES)
@pytest.mark.sample(2)
def test_every_relative_learns_from_the_last_action_of_a_rollout(relative, continuous):
    name, keys = RELATIVES[relative]
    env = probe("LastActionPays", continuous=continuous) | {"num_envs": 8}
    net = FAST | {"optim_spec": {"lr": 0.01}}  # lagged actors need smaller steps
    session = train(spec_of(name, env, net=net, frames=2400, **keys))
    assert score(session) == 1
    assert np.mean(session.scores.recent) > 0.8


@pytest.mark.parametrize("name", ["Reinforce", "ActorCritic", "PPO"])
def test_no_transition_joins_two_episodes(name):
    session = start(spec_of(name, probe("Numbered") | {"num_envs": 6}, **SHORT_ROUNDS[name]))
    batches = batches_trained_on(session, 300)
    envs = session.driver.envs.vec.instances
    assert {env.length for env in envs} == {3, 5}
    assert sum(env.steps for env in envs) == session.frame == 300
    for batch in batches:
        assert torch.equal(batch.next_obs - batch.obs, torch.tensor([0.0, 0, 1]).expand_as(batch.obs))
        assert torch.equal(batch.first, batch.obs[..., 2] == 0)
        last = batch.next_obs[..., 2] == 3 + 2 * (batch.obs[..., 0] % 2)
        assert torch.equal(batch.truncated, last & (batch.obs[..., 1] % 2 == 1))
        assert torch.equal(batch.terminated, last & (batch.obs[..., 1] % 2 == 0))


def test_action_bounds_do_not_change_the_normalised_policy():
    def learned(low, high):
        env = probe("Bandit", low=low, high=high) | {"num_envs": 8}
        net = {"hid_layers": [16], "optim_spec": {"lr": 0.003}, "log_std_init": -1.5}
        session = train(spec_of("PPO", env, net=net, time_horizon=16, training_epoch=4, frames=2560))
        score(session)  # the probe itself checks that every action is in bounds
        return session.evaluator.actor.arrays.action[0].copy()

    unit = learned([-1, -1], [1, 1])
    assert unit == pytest.approx([0.5, 0.5], abs=0.1)
    assert learned([0, 0], [100, 100]) == pytest.approx(unit, abs=0.01)
    assert learned([-3, 10], [5, 10.5]) == pytest.approx(unit, abs=0.01)


@pytest.mark.parametrize("size", [6, 7])
@pytest.mark.parametrize("family", ["Normal", "MultivariateNormal", "Beta", "Gumbel", "LogNormal"])
def test_six_action_dimensions_give_one_number_a_sample(family, size):
    env = probe("Bandit", low=[-1] * 6, high=[1] * 6)
    session = start(
        spec_of("ActorCritic", env, training_frequency=size, action_pdtype=family, net={"optim_spec": {"lr": 0}})
    )
    (batch,) = batches_trained_on(session, size)
    seen = session.algorithm.read(batch)
    estimates = session.algorithm.estimate(batch, seen.values, seen.next_values, seen.log_prob)
    assert batch.action.shape == (size, 1, 6)
    assert {x.shape for x in (seen.log_prob, seen.policy.entropy(), *estimates)} == {(size, 1)}
    torch.testing.assert_close(seen.log_prob, batch.log_prob)
    torch.testing.assert_close(estimates.targets, batch.reward)


@pytest.mark.parametrize("cell", ["GRU", "LSTM"])
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.sample(2)
def test_recurrent_ratio_is_one_before_the_first_step(cell, compiled):
    env = probe("Numbered", lengths=[3, 11]) | {"num_envs": 6, "normalize_obs": True}
    net = SENSITIVE | {"cell_type": cell, "rnn_num_layers": 2}
    session = start(spec_of("PPO", env, net=net, time_horizon=8, minibatch_size=9, meta={"compile": compiled}))
    algorithm, gaps = session.algorithm, []
    keep = algorithm.minibatches.keep

    def check_every_minibatch(batch, estimates):
        keep(batch, estimates)
        trained_on = 0
        for minibatch, _ in (algorithm.minibatches.take(*indices) for indices in algorithm.minibatches.shuffled()):
            gap = (algorithm.read(minibatch).log_prob - minibatch.log_prob) * minibatch.weight
            gaps.append(gap.abs().max().item())
            trained_on += minibatch.weight.sum().item()
        assert trained_on == 48
        assert torch.equal(batch.state.abs().sum(-1) == 0, batch.first)  # a reset touches its own environment alone

    algorithm.minibatches.keep = check_every_minibatch
    session.advance(48 * 4)
    assert len(gaps) == 4 * 6
    assert max(gaps) < 1e-5


@pytest.mark.parametrize("relative", RELATIVES)
def test_every_recurrent_relative_starts_a_round_with_a_ratio_of_one(relative):
    name, keys = RELATIVES[relative]
    changes = {"training_frequency": 8, "num_step_returns": 8, "time_horizon": 8, "policy_lag": 0}
    keys = {key: changes.get(key, value) for key, value in keys.items()}
    env = probe("Numbered", lengths=[3, 11]) | {"num_envs": 6, "normalize_obs": True}
    session = start(spec_of(name, env, net=SENSITIVE, **keys))
    algorithm, gaps = session.algorithm, []
    train_on = algorithm.train_on

    def check(batch):
        real = batch.weight > 0
        gaps.append((algorithm.read(batch).log_prob - batch.log_prob)[real].abs().max().item())
        assert torch.equal((batch.state.abs().sum(-1) == 0)[real], batch.first[real])
        train_on(batch)

    algorithm.train_on = check
    session.advance(48 * 4)
    assert len(gaps) >= 4
    assert max(gaps) < 1e-5


def test_recurrent_bootstrap_reads_the_final_observation_from_its_own_episode():
    env = probe("Numbered") | {"num_envs": 4, "normalize_obs": False}
    session = start(
        spec_of("PPO", env, net=RECURRENT | {"seq_len": 4, "optim_spec": {"lr": 0}}, time_horizon=10, lam=0)
    )
    (batch,) = batches_trained_on(session, 40)
    critic = session.algorithm.nets[1]
    expected, state = torch.zeros(10, 4), torch.zeros(4, critic.state_size)
    for t in range(10):
        _, state = critic.step(batch.obs[t], state * ~batch.first[t, :, None])
        following = critic(critic.step(batch.next_obs[t], state)[0])
        expected[t] = batch.reward[t] + 0.99 * following * ~batch.terminated[t]
    assert batch.truncated.any()
    torch.testing.assert_close(session.algorithm.estimate_rollout(batch)[0].targets, expected)
    torch.testing.assert_close(
        batch.reward + 0.99 * session.algorithm.read(batch).next_values * ~batch.terminated, expected
    )


@pytest.mark.parametrize(
    ("name", "env", "keys"),
    [
        ("PPO", "CartPole-v1", {"time_horizon": 65, "minibatch_size": 64}),
        ("PPO", "CartPole-v1", {"time_horizon": 1, "training_epoch": 1}),
        ("ActorCritic", "CartPole-v1", {"training_frequency": 1}),
        ("PPO", probe("Probe"), {"time_horizon": 8}),
        ("Reinforce", probe("Probe"), {}),
    ],
)
def test_awkward_batches_leave_the_weights_finite(name, env, keys):
    algorithm = train(spec_of(name, env, frames=130, **keys)).algorithm
    assert algorithm.gradient_steps > 0
    assert all(weight.isfinite().all() for weight in algorithm.weights().values())


def test_batch_norm_on_one_frame_is_refused():
    with pytest.raises(InputError, match="batch_norm"):
        start(spec_of("PPO", time_horizon=1, net={"batch_norm": True}))


def test_ppo_loss_matches_worked_numbers():
    keys = {"time_horizon": 4, "normalize_advantages": "none", "clip_vloss": True, "val_loss_coef": 0.5}
    env = {"name": "CartPole-v1"} | RAW
    session = start(spec_of("PPO", env, net={"optim_spec": {"lr": 0}}, entropy_coef_spec=0.1, **keys))
    (batch,) = batches_trained_on(session, 4)
    algorithm = session.algorithm
    seen, column = algorithm.read(batch), lambda *numbers: torch.tensor(numbers)[:, None]
    values = seen.values.detach()
    estimates = algorithm.estimate_rollout(batch)[0]._replace(
        advantages=column(1.0, 1, -1, -1), targets=values + column(1.0, 1, 0, 0), values=values - column(0.0, 1, 0, 1)
    )
    algorithm.minibatches.keep(batch._replace(log_prob=batch.log_prob - column(2.0, 0.5, 2, 0.5).log()), estimates)
    algorithm.meter.drain()
    algorithm.step(*next(algorithm.minibatches.shuffled()))
    metrics = algorithm.meter.drain()
    assert metrics["policy_loss"] == pytest.approx(-(1.2 + 0.5 - 2 - 0.8) / 4)
    assert metrics["value_loss"] == pytest.approx(0.5 * (1 + 1.8**2 + 0 + 0.8**2) / 4)
    assert metrics["clip_fraction"] == 1
    assert metrics["loss"] == pytest.approx(
        metrics["policy_loss"] + 0.5 * metrics["value_loss"] - 0.1 * metrics["entropy"]
    )


def test_a_kl_limit_ends_the_round_early():
    def steps(**keys):
        env = {"name": "CartPole-v1"} | RAW
        net = FAST | {"lr_scheduler_spec": None}
        return train(spec_of("PPO", env, net=net, time_horizon=64, frames=64, **keys)).algorithm.gradient_steps

    assert steps(target_kl=1e-4) == 2 < steps() == 10  # the first step's KL is zero


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("squashed", [False, True])
def test_the_value_loss_is_measured_on_the_chosen_scale(squashed, normalized):
    keys = {"symlog": squashed, "normalize_v_targets": normalized, "time_horizon": 5, "gamma": 0}
    env = probe("Numbered") | {"reward_scale": 3}
    session = start(spec_of("PPO", env, net={"hid_layers": [], "optim_spec": {"lr": 0}}, **keys))
    session.algorithm.optimizers[1].weights.zero_()
    session.advance(5)
    targets = torch.tensor([3.0, 6, 9, 12, 15])
    targets = symlog(targets) if squashed else targets
    deviation = max(targets.std(correction=0), 1) if normalized else 1
    assert session.algorithm.meter.drain()["value_loss"] == pytest.approx((targets / deviation).square().mean().item())


def test_the_target_scale_counts_frames_and_no_padding():
    scale = TargetScale()
    scale.absorb(torch.tensor([[1.0], [99]]), torch.tensor([[1.0], [0]]))
    scale.absorb(torch.tensor([[5.0], [9], [13]]), torch.ones(3, 1))
    assert (scale.mean.item(), scale.variance.item()) == pytest.approx((7, np.var([1, 5, 9, 13])))


def test_the_target_scale_keeps_the_error_of_targets_that_are_far_from_zero():
    (scale := TargetScale()).absorb(targets := torch.tensor([[98.0], [102]]), torch.ones(2, 1))
    assert (scale(targets) - scale(torch.tensor(90.0))).flatten().tolist() == pytest.approx([4, 6])


def test_percentile_scaling_follows_the_range_of_the_real_rows():
    scaler, weight = AdvantageScaler("percentile"), (torch.arange(150) <= 100).float()[:, None]
    advantages = torch.arange(150.0)[:, None] * 10
    torch.testing.assert_close(scaler(advantages, weight), advantages / 9)
    torch.testing.assert_close(scaler(advantages, weight), advantages / (0.99 * 9 + 9))


@pytest.mark.parametrize(
    ("name", "keys", "unread"),
    [
        ("A3C", {"training_frequency": 9}, "training_frequency"),
        ("ActorCritic", {"lam": 0.9, "num_step_returns": 5}, "num_step_returns"),
        ("PPO", {"advantage": "n_step", "lam": 0.9}, "lam"),
        ("PPO", {"clip_vloss": True, "normalize_v_targets": True}, "normalize_v_targets"),
        ("TRPO", {"net": {"actor_optim_spec": {"lr": 0.1}}}, "optim_spec"),
        ("TRPO", {"net": {"optim_spec": {"lr": 0.1}, "critic_clip_grad_val": 1}}, None),
        ("TRPO", {"net": {"critic_lr_scheduler_spec": None}}, None),
        ("TRPO", {"net": {"actor_clip_grad_val": 1}}, "clip_grad_val"),
        ("ActorCritic", {"num_step_returns": 5}, None),
        *((name, {}, None) for name in ("Reinforce", "ActorCritic", "A3C", "PPO", "TRPO", "IMPALA", "SIL", "PPOSIL")),
    ],
)
def test_a_key_without_effect_is_named(name, keys, unread):
    notices = key_notices(checked(spec_of(name, **keys)))
    assert [notice.split()[0].split(".")[-1] for notice in notices] == [unread] * bool(unread)
