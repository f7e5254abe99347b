"""Several agents: rewards after an agent has left, flags for all agents, and the forms of `state()`."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import RECURRENT, batches_trained_on, score, spec_of, start, train
from resuming import assert_resumes_exactly, record, small

from slm_lab.env.global_state import describe_state, read_state
from slm_lab.lib.errors import RunError

pytestmark = pytest.mark.integration

FAST = {"optim_spec": {"lr": 0.01}, "hid_layers": [16]}


def env_of(name, **kwargs):
    return {"name": f"{Path(__file__).with_name('leaving_envs.py')}:{name}", "kwargs": kwargs}


@pytest.mark.parametrize(("horizon", "compiled"), [(3, False), (7, False), (10, True)])
def test_a_reward_paid_after_an_agent_has_left_is_on_its_last_transition(horizon, compiled):
    session = start(spec_of("PPO", env_of("Relay") | {"num_envs": 2}, time_horizon=horizon, meta={"compile": compiled}))
    batches = batches_trained_on(session, 420)
    reward, action = (torch.cat([getattr(batch, name) for batch in batches]) for name in ("reward", "action"))
    expected = torch.zeros(210, 4)
    expected[1::7, ::2] = 49.0 * action[1::7, ::2]
    assert expected.any() and reward[7:].tolist() == expected[7:].tolist()


@pytest.mark.parametrize(
    ("name", "keys"),
    [("DQN", {"training_start_step": 50, "training_frequency": 4, "training_iter": 2}), ("Reinforce", {})],
)
def test_an_agent_learns_to_pay_for_what_it_gets_after_it_has_left(name, keys):
    env = env_of("Relay") | {"num_envs": 2, "share_nets": "never"}
    assert score(train(spec_of(name, env, frames=700, net=FAST, **keys))) == 49 / 2


@pytest.mark.parametrize("name", ["MAPPO", "DQN"])
def test_rollouts_that_wait_for_a_reward_resume_exactly(name):
    assert_resumes_exactly(small(name, env_of("Relay", length=23)))


def test_subprocesses_pay_an_agent_that_has_left_alike():
    here, apart = (record(start(small("PPO", env_of("Relay") | {"subprocesses": count}))) for count in (0, 1))
    assert here == apart


def test_a_reward_that_learning_cannot_wait_for_is_refused():
    with pytest.raises(RunError, match="a got a reward 1,001 steps after it left"):
        train(spec_of("PPO", env_of("Relay", length=1010) | {"num_envs": 4}, frames=4200, time_horizon=50))


@pytest.mark.parametrize(
    ("terminations", "truncations", "terminated"),
    [
        ({"__all__": True}, {}, [True, True]),
        ({"__all__": False}, {"__all__": True}, [False, False]),
        ({"__all__": True}, {"b": True}, [True, False]),
        ({"a": True}, {"__all__": True}, [True, False]),
    ],
)
def test_a_flag_for_all_ends_the_episode(terminations, truncations, terminated):
    env = env_of("Team", ending=[{}, terminations, truncations]) | {"max_t": 50, "num_envs": 1}
    session = start(spec_of("PPO", env, time_horizon=8))
    (batch,) = batches_trained_on(session, 8)
    assert (batch.terminated[3].tolist(), (~batch.truncated[3]).tolist()) == (terminated, terminated)
    assert score(session) == 4


@pytest.mark.parametrize(
    ("ending", "told"),
    [([{"team": 5}, {}, {}], "reward for 'team'"), ([{}, {"all": True}, {}], "termination for 'all'")],
)
def test_a_reward_or_a_flag_for_no_agent_is_refused(ending, told):
    with pytest.raises(RunError, match=told):
        train(spec_of("PPO", env_of("Team", ending=ending), frames=64))


@pytest.mark.parametrize(
    ("form", "critic"),
    [("gone at the end", {}), ("dict", {}), ("icon", {}), ("icon", {"critic_type": "ConvNet"})],
)
def test_a_central_critic_learns_from_a_state_of_any_form(form, critic):
    env = env_of("Stateful", form=form) | {"num_envs": 8}
    net = {"optim_spec": {"lr": 0.003}} | critic
    session = train(spec_of("MAPPO", env, frames=512, time_horizon=8, gamma=0, net=net))
    session.algorithm.meter.drain()
    session.advance(576)
    assert session.algorithm.meter.drain()["explained_variance"] > 0.9


@pytest.mark.parametrize("net", [{}, RECURRENT])
def test_a_large_picture_is_shrunk_kept_as_bytes_and_scaled(net):
    env = env_of("Stateful", form="picture") | {"num_envs": 1}
    session = start(spec_of("MAPPO", env, time_horizon=4, training_epoch=1, net=net))
    (batch,) = batches_trained_on(session, 4)
    view = session.algorithm.critic_view
    (image,) = view.preprocess(view.inputs(batch).obs[0]).images
    assert (batch.extras["global_state"].dtype, image.shape) == (torch.uint8, (2, 3, 64, 110))
    assert round(255 * image.max().item()) in (100, 250)


def test_a_shrunk_pixel_is_the_mean_of_those_that_it_stands_for():
    picture = np.random.default_rng(0).random((2, 168, 168))
    (part,) = read_state(tuple(describe_state(picture)), picture)
    np.testing.assert_allclose(part, picture.reshape(2, 84, 2, 84, 2).mean((2, 4)).ravel())


def test_a_state_that_fails_is_kept_only_once_an_agent_has_left():
    session = start(spec_of("MAPPO", env_of("Fragile", fails_at=2) | {"num_envs": 1}, time_horizon=4))
    (batch,) = batches_trained_on(session, 4)
    assert batch.extras["global_state"][:, 0, 0].tolist() == [1, 2, 2, 2]
    with pytest.raises(IndexError):
        train(spec_of("MAPPO", env_of("Fragile", fails_at=1), frames=8))


def test_an_attribute_named_state_is_no_state():
    session = train(spec_of("MAPPO", env_of("Wrapped"), frames=16, time_horizon=2))
    assert (session.spec.spaces.multi_agent.has_state, session.algorithm.rounds > 0) == (False, True)


@pytest.mark.parametrize(("name", "needs"), [("classic.rps.rps", "pygame"), ("sisl.multiwalker.multiwalker", "Box2D")])
def test_mappo_trains_on_pettingzoos_own(name, needs):
    pytest.importorskip(needs)
    pytest.importorskip("pettingzoo")
    env = {"name": f"pettingzoo.{name}:parallel_env", "num_envs": 1}
    session = train(spec_of("MAPPO", env, frames=256, time_horizon=128, training_epoch=1))
    assert (session.scores.episodes > 0, session.algorithm.rounds) == (True, 2)
