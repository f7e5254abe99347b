"""Curiosity, and observations that hold a mission."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import RECURRENT, batches_trained_on, checked, problem, score, spec_of, start, train, with_agent
from resuming import assert_resumes_exactly, small

import slm_lab
from slm_lab.algorithm.parts.curiosity import ADVANTAGE, endless_gae
from slm_lab.lib.errors import InputError
from slm_lab.lib.spaces import bag_of_words

pytestmark = pytest.mark.integration


def curious(spec, **keys):
    return with_agent(spec, curiosity={"name": "RND", **keys})


def rollout_and_curiosity(**keys):
    spec = curious(spec_of("PPO", {"name": "CartPole-v1", "num_envs": 4}, time_horizon=64), **keys)
    rollout = batches_trained_on(start(spec), 256)[0].map(lambda field: field.numpy())
    return rollout, lambda: start(spec).algorithm.rollout_transforms[0]


def test_the_advantage_of_bonuses_steps_over_idle_rows():
    bonuses, values, last = np.array([[1.0], [9], [2]]), np.array([[4.0], [7], [2]]), np.array([8.0])
    found = endless_gae(bonuses, values, last, np.array([[True], [False], [True]]), gamma=0.5, lam=0.5)
    assert found[:, 0].tolist() == [(1 + 1 - 4) + 0.25 * 4, 0, 2 + 4 - 2]


def test_a_perfect_predictor_gives_no_bonus_and_the_familiar_earns_less_than_the_new():
    rollout, make = rollout_and_curiosity(training_epoch=50)
    curiosity, seen = make(), torch.from_numpy(rollout.next_obs.reshape(-1, 4))
    target = [weight.clone() for weight in curiosity.target.parameters()]
    curiosity(rollout)
    assert curiosity.bonus(seen).mean() * 10 < curiosity.bonus(seen + torch.tensor([1.0, -2, 0.3, -2])).mean()
    assert all(map(torch.equal, target, curiosity.target.parameters()))
    curiosity.predictor = curiosity.target
    assert not curiosity.bonus(seen).any()


def test_endings_leave_the_advantage_of_bonuses_alone_and_rewards_are_untouched():
    rollout, make = rollout_and_curiosity()
    rollout.terminated[-1] = False
    endless = rollout._replace(terminated=np.zeros_like(rollout.terminated))
    one, other = make()(rollout), make()(endless)
    assert rollout.terminated.sum() > 4 and one.extras[ADVANTAGE].any() and (one.reward == 1).all()
    assert (one.extras[ADVANTAGE] == other.extras[ADVANTAGE]).all()


@pytest.mark.slow
def test_only_curiosity_opens_the_lock():
    env = problem("Lock") | {"num_envs": 8}
    spec = spec_of(
        "PPO",
        env,
        frames=40_000,
        time_horizon=32,
        training_epoch=4,
        net={"optim_spec": {"lr": 0.003}},
        entropy_coef_spec=0.02,
    )
    spec["test"]["meta"]["compile"] = True
    assert max(train(spec).scores.recent) == 0
    assert score(train(curious(spec))) == 1


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("PPO", {"meta": {"compile": True}}),
        ("PPO", {"net": RECURRENT}),
        ("TRPO", {}),
        ("SIL", {"memory": {"name": "OnPolicyReplay"}}),
        ("MAPPO", {"env": problem("Shifts", odd=True)}),
    ],
)
@pytest.mark.sample(2)
def test_it_resumes_exactly(name, keys):
    assert_resumes_exactly(curious(small(name, **keys, policy_lag=0)))


def test_the_report_shows_the_bonus_beside_the_environments_own_returns():
    result = slm_lab.run(curious(small("PPO", policy_lag=0)), out="run")
    assert (result.train_df.bonus.dropna() > 0).all() and "Curiosity bonus" in Path("run/report.html").read_text()
    assert result.episodes_df.total_reward.tolist() == result.episodes_df.length.tolist()
    assert slm_lab.load_policy("run")(np.zeros(4)) in (0, 1)


@pytest.mark.parametrize(
    ("name", "keys", "told"),
    [
        ("DQN", {}, "the bonus becomes outdated.*support curiosity: .*PPO"),
        ("PPO", {"policy_lag": 2}, "current weights"),
        ("A3C", {}, "cannot be combined with workers"),
    ],
)
def test_it_is_refused_where_it_is_unsound(name, keys, told):
    with pytest.raises(InputError, match=told):
        checked(curious(spec_of(name, **keys)))


def test_a_mission_is_read_with_the_order_of_its_words():
    assert bag_of_words("Go, LEFT").tolist() == bag_of_words("go left").tolist()
    env = problem("Told") | {"num_envs": 8}
    session = train(spec_of("PPO", env, frames=1024, time_horizon=32, meta={"check_env": True}))
    assert score(session) == 1 and "bag of words" in str(session.spec.spaces.warnings)


@pytest.mark.parametrize("name", ["PPO", "DQN"])
def test_minigrid_needs_no_wrapper_and_resumes_exactly(name):
    spec = small(name, "MiniGrid-GoToDoor-5x5-v0", net={"fc_hid_layers": [8]})
    assert [(leaf.name, leaf.pixels, leaf.text) for leaf in checked(spec).spaces.obs.leaves] == [
        ("obs.direction", False, False),
        ("obs.image", False, False),
        ("obs.mission", False, True),
    ]
    assert_resumes_exactly(spec)
