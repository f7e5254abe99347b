"""V-trace through the algorithms. test/lib/test_returns.py tests the function itself."""

import numpy as np
import pandas as pd
import policy_probes
import pytest
import torch
from helpers import RAW, RECURRENT, batches_trained_on, probe, spec_of, start, train
from policy_probes import NEXT_STATE, REWARD

from slm_lab.algorithm.weights import digest
from slm_lab.build.factories import make_algorithm
from slm_lab.lib.batch import blank_batch
from slm_lab.lib.errors import InputError

pytestmark = pytest.mark.integration

NAMES = ["IMPALA", "ActorCritic", "PPO", "TRPO", "A3C", "SIL", "PPOSIL"]
TABLE = {"name": f"{policy_probes.__file__}:Table"} | RAW
FROZEN_TABLE = {"hid_layers": [], "optim_spec": {"lr": 0}}


def vtrace_spec(name, env, steps, **keys):
    rollout = "time_horizon" if name in ("PPO", "TRPO", "PPOSIL") else "training_frequency"
    alone = {"IMPALA": {"num_actors": 0}, "A3C": {"num_workers": 0}}.get(name, {})
    return spec_of(name, env, **{"advantage": "vtrace", rollout: steps} | alone | keys)


@torch.no_grad()
def set_table(algorithm, values, chance_of_1=0.5):
    actor, critic = algorithm.nets[0].head.layer, algorithm.nets[1].head
    actor.weight.zero_(), actor.bias.copy_(torch.tensor([1 - chance_of_1, chance_of_1]).log())
    critic.bias.zero_(), critic.weight.copy_(torch.tensor([values]))


def table_batch(algorithm, states, next_states, **fields):
    """One column, in which action 0 was always taken, with chance 1/2 unless `log_prob` is given."""
    batch = blank_batch(algorithm.setup.spaces, 0, len(states), 1).tensors(torch.device("cpu"))
    batch.obs[:, 0], batch.next_obs[:, 0] = torch.eye(3)[states], torch.eye(3)[next_states]
    batch.log_prob.fill_(np.log(0.5))
    for name, column in fields.items():
        getattr(batch, name)[:, 0] = torch.tensor(column)
    return batch


def estimates_trained_on(algorithm, batch):
    """Train for a round, and return each set of estimates that was made."""
    made, estimate = [], algorithm.estimate
    algorithm.estimate = lambda *args: (made.append(estimate(*args)), made[-1])[1]
    algorithm.train_on(batch)
    del algorithm.estimate
    return made


@pytest.mark.parametrize("name", NAMES)
def test_a_time_limit_keeps_two_episodes_apart(name):
    def estimates(states, truncated):
        algorithm = start(vtrace_spec(name, TABLE, len(states), gamma=1, net=FROZEN_TABLE)).algorithm
        set_table(algorithm, [1.0, 100, 0])
        batch = table_batch(algorithm, states, states, truncated=truncated)
        return torch.stack(estimates_trained_on(algorithm, batch)[0])[..., 0]

    joined = estimates([0, 0, 1, 1], [False, True, False, False])
    assert joined[:2].tolist() == [[0, 0, 0, 0], [1, 1, 100, 100]]
    apart = [estimates([0, 0], [False, True]), estimates([1, 1], [False, False])]
    assert torch.equal(joined, torch.cat(apart, 1))


@pytest.mark.parametrize("name", NAMES)
def test_the_ratio_compares_the_present_policy_with_the_stored_one(name):
    """Ratios of 1/2 and 4; a ratio read from one field would be 1."""
    keys = {"gamma": 0.5, "lam": 1, "rho_bar": 2, "c_bar": 0.25, "pg_rho_bar": 3}
    algorithm = start(vtrace_spec(name, TABLE, 2, net=FROZEN_TABLE, **keys)).algorithm
    set_table(algorithm, [1.0, 2, 4])
    batch = table_batch(algorithm, [0, 1], [1, 2], reward=[1.0, 3], log_prob=np.log([1, 0.125]))
    advantages, targets, _ = estimates_trained_on(algorithm, batch)[0]
    # The errors are 1 and 3.
    assert targets.flatten().tolist() == pytest.approx([1 + 0.5 * 1 + 0.5 * 0.25 * 6, 2 + 2 * 3])
    assert advantages.flatten().tolist() == pytest.approx([0.5 * (1 + 0.5 * 8 - 1), 3 * 3])
    assert algorithm.meter.drain()["rho_clip_fraction"] == 0.5


@pytest.mark.parametrize("name", ["PPO", "TRPO"])
def test_a_surrogate_counts_the_ratio_once(name):
    keys = {"gamma": 0, "pg_rho_bar": 3, "normalize_advantages": "none", "training_epoch": 1}
    keys |= {"clip_eps_spec": 10} if name == "PPO" else {}
    algorithm = start(vtrace_spec(name, TABLE, 2, net=FROZEN_TABLE, **keys)).algorithm
    set_table(algorithm, [0.0, 0, 0])
    algorithm.train_on(table_batch(algorithm, [0, 1], [1, 2], reward=[1.0, 1], log_prob=np.log([1, 0.125])))
    assert algorithm.meter.drain()["policy_loss"] == pytest.approx(-(0.5 + 3) / 2)


@pytest.mark.parametrize("name", NAMES)
def test_the_bootstrap_is_the_observation_after_the_last_one_stored(name):
    session = start(vtrace_spec(name, probe("LastActionPays") | RAW, 3, gamma=1, lam=1, net=FROZEN_TABLE))
    critic = session.algorithm.nets[1].head
    critic.bias.data.zero_(), critic.weight.data.copy_(torch.tensor([[0.0, 10, 20, 30, 40]]))
    session.algorithm.train_on, train_on = lambda batch: None, session.algorithm.train_on
    (batch,) = batches_trained_on(session, 3)
    session.algorithm.train_on = train_on
    assert estimates_trained_on(session.algorithm, batch)[0].targets.flatten().tolist() == pytest.approx([30] * 3)


@pytest.mark.parametrize("name", NAMES)
def test_a_second_pass_still_sees_the_policy_that_acted(name):
    keys = {"training_epoch": 2} if name in ("PPO", "TRPO", "PPOSIL") else {}
    net = {"hid_layers": [], "actor_optim_spec": {"lr": 0.3}, "critic_optim_spec": {"lr": 0}}
    algorithm = start(vtrace_spec(name, TABLE, 2, gamma=0, net=net, normalize_advantages="none", **keys)).algorithm
    set_table(algorithm, [0.0, 0, 0])
    batch = table_batch(algorithm, [0, 1], [1, 2], reward=[-1.0, -1])
    before = batch.map(torch.clone)
    first = estimates_trained_on(algorithm, batch)
    ratios = algorithm.read(batch).log_prob.exp().detach() / 0.5
    assert all(map(torch.equal, batch, before))
    assert first[0].targets.flatten().tolist() == pytest.approx([-1, -1])
    assert ratios.max() < 0.99
    torch.testing.assert_close(estimates_trained_on(algorithm, batch)[0].targets, -ratios)
    if "PPO" in name:  # its second epoch is such a pass
        assert first[1].targets.min() > -0.99


@pytest.mark.parametrize("net", [{}, RECURRENT | {"seq_len": 4}])
def test_a_partly_filled_segment_counts_its_real_rows_alone(net):
    def estimates(steps):
        env, frozen = probe("Numbered", lengths=[3, 3]), net | {"optim_spec": {"lr": 0}}
        session = start(vtrace_spec("A3C", env | {"normalize_obs": True}, steps, net=frozen))
        batch = batches_trained_on(session, 6)[1]  # which a time limit ends
        batch.log_prob.add_(0.3)
        assert batch.weight.flatten().tolist() == [1] * 3 + [0] * (steps - 3)
        return torch.stack(estimates_trained_on(session.algorithm, batch)[0])[:, :3], session.algorithm.loss(batch)

    torch.testing.assert_close(estimates(10), estimates(3))


@pytest.mark.parametrize(("name", "memory"), [("ActorCritic", "OnPolicyReplay"), ("SIL", "OnPolicyReplay")])
def test_episodes_shorter_than_the_buffer_are_trained_on_at_their_own_length(name, memory):
    session = start(vtrace_spec(name, probe("Numbered") | {"num_envs": 4}, 1, memory={"name": memory}, policy_lag=2))
    lengths = {len(batch.reward) for batch in batches_trained_on(session, 120)}
    assert len(lengths) > 1
    assert all(weight.isfinite().all() for weight in session.algorithm.weights().values())


def fixed_point(target, behaviour, rho_bar, gamma):
    """The values of the policy min(rho_bar * behaviour, target), normalised (Espeholt et al. 2018, theorem 1)."""
    policy = np.minimum(rho_bar * behaviour, target)
    policy /= policy.sum()
    moves = sum(chance * np.eye(3)[NEXT_STATE[:, action]] for action, chance in enumerate(policy))
    return np.linalg.solve(np.eye(3) - gamma * moves, REWARD @ policy)


@pytest.mark.parametrize(
    ("name", "rho_bar", "c_bar"),
    [("IMPALA", 0.1, 0.1), ("IMPALA", 1, 1), ("IMPALA", 1, 0), ("IMPALA", 2, 1), ("IMPALA", 10, 1), ("PPO", 2, 1)],
)
@pytest.mark.sample(2)
def test_the_critic_converges_to_the_fixed_point_of_its_rho_bar(name, rho_bar, c_bar):
    target, behaviour, gamma = np.array([0.15, 0.85]), np.array([0.8, 0.2]), 0.6
    expected = fixed_point(target, behaviour, rho_bar, gamma)
    assert all(
        np.abs(fixed_point(target, behaviour, bar, gamma) - expected).max() > 0.4 for bar in {0.1, 1, 2, 10} - {rho_bar}
    )

    lr = 0.6 / np.minimum(rho_bar * behaviour, target).sum()  # clipping shrinks the mean step by this sum
    schedule = {"name": "LinearToZero"}
    net = FROZEN_TABLE | {"critic_optim_spec": {"name": "SGD", "lr": lr}, "lr_scheduler_spec": schedule}
    net["clip_grad_val"] = None
    keys = {"gamma": gamma, "rho_bar": rho_bar, "c_bar": c_bar, "policy_lag": 1000, "frames": 40_000}
    keys |= {"training_epoch": 1, "minibatch_size": 256} if name == "PPO" else {}
    session = start(vtrace_spec(name, TABLE | {"num_envs": 32}, 8, net=net, **keys))
    # The lag outlasts the run, so the first weights act throughout; the learner's actor then becomes the target.
    set_table(session.algorithm, [0.0, 0, 0], behaviour[1])
    session.driver.source.history.clear()
    session.driver.source._remember_weights()
    set_table(session.algorithm, [0.0, 0, 0], target[1])
    session.advance(40_000)
    critic = session.algorithm.nets[1].head
    assert critic(torch.eye(3)).tolist() == pytest.approx(expected.tolist(), abs=0.15)


@pytest.mark.parametrize(
    ("advantage", "critic_target", "expected"),
    [
        ("gae", "td_lambda", [2 + 0.25 * 3, 5]),
        ("gae", "discounted_return", [1 + 0.5 * 5, 5]),
        ("gae", "one_step", [2, 5]),
        ("vtrace", "td_lambda", [1 + 0.5 * (1 + 0.25 * 1.5), 2 + 1.5]),
        ("vtrace", "discounted_return", [1 + 0.5 * 5, 5]),
        ("vtrace", "one_step", [2, 5]),
    ],
)
@pytest.mark.parametrize("name", ["ActorCritic", "PPO"])
def test_the_critics_target_is_a_choice_that_leaves_advantages_alone(name, advantage, critic_target, expected):
    keys = {"gamma": 0.5, "lam": 0.5, "advantage": advantage, "critic_target": critic_target}
    algorithm = start(vtrace_spec(name, TABLE, 2, net=FROZEN_TABLE, **keys)).algorithm
    set_table(algorithm, [1.0, 2, 4])
    batch = table_batch(algorithm, [0, 1], [1, 2], reward=[1.0, 3], log_prob=[0.0, 0])
    advantages, targets, values = estimates_trained_on(algorithm, batch)[0]
    assert targets.flatten().tolist() == pytest.approx(expected)
    assert advantages.flatten().tolist() == pytest.approx([1.75, 3] if advantage == "gae" else [0.875, 1.5])
    assert algorithm.meter.drain()["value_loss"] == pytest.approx((targets - values).square().mean().item())


@pytest.mark.parametrize("name", ["IMPALA", "PPO"])
def test_a_set_lag_acts_with_the_weights_of_that_many_rounds_ago(name):
    session = start(vtrace_spec(name, "CartPole-v1", 8, policy_lag=3, net={"optim_spec": {"lr": 0.01}}))
    past, history = make_algorithm(session.spec), []
    for index in range(7):
        history.append({key: weight.clone() for key, weight in session.algorithm.weights().items()})
        (batch,) = batches_trained_on(session, session.frame + 8)
        matching = []
        for weights in history:
            past.load_weights(weights)
            matching.append(torch.allclose(past.read(batch).log_prob, batch.log_prob, atol=1e-5))
        assert np.flatnonzero(matching).tolist() == [max(index - 3, 0)]
        assert session.algorithm.meter.drain()["policy_lag"] == min(index, 3)


def test_a_set_lag_repeats_exactly_and_is_logged():
    def run(lag):
        return train(spec_of("IMPALA", policy_lag=lag, training_frequency=8, frames=320, meta={"log_frequency": 80}))

    session = run(4)
    assert not session.spec.asynchronous
    assert (
        digest(session.algorithm.weights()) == digest(run(4).algorithm.weights()) != digest(run(3).algorithm.weights())
    )
    rows = pd.read_csv(session.folder.table(0, 0, "train"))
    assert list(rows.policy_lag) == [3, 4, 4, 4]
    assert rows.rho_clip_fraction.between(0, 1, inclusive="neither").all()


@pytest.mark.parametrize(
    ("name", "keys", "words"),
    [
        ("IMPALA", {"policy_lag": 2, "num_actors": 2}, "Set num_actors to 0"),
        ("IMPALA", {"lam": None}, "the vtrace advantage needs a number"),
        ("PPO", {"rho_bar": 2}, "only V-trace uses this key"),
    ],
)
def test_settings_that_would_be_dropped_are_refused(name, keys, words):
    with pytest.raises(InputError, match=words):
        start(spec_of(name, **keys))
