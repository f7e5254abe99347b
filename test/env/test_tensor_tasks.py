"""The shipped tensor tasks against Gymnasium's, and every algorithm on them."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import LEARNERS, RAW, RECURRENT, batched, call, checked, spec_of, start, train

import slm_lab
from slm_lab.algorithm import ALGORITHMS
from slm_lab.env.registry import TENSOR_TASKS
from slm_lab.kernel import Compiler

# Wider than any play reaches, so that walls, speed limits and goals are all met.
RANGES = {
    "CartPole-v1": [2.5, 3, 0.23, 3],
    "Acrobot-v1": [np.pi, np.pi, 8, 16],
    "Pendulum-v1": [9, 8],
    "MountainCar-v0": [0.9, 0.07],
    "MountainCarContinuous-v0": [0.9, 0.07],
}
CENTRES = {"MountainCar-v0": [0.3, 0], "MountainCarContinuous-v0": [0.3, 0]}
OPTIONS = {
    "CartPole-v1": {"sutton_barto_reward": True},
    "Pendulum-v1": {"g": 3.7},
    "MountainCar-v0": {"goal_velocity": 0.03},
}


@pytest.mark.parametrize(("name", "kwargs"), [*((name, {}) for name in TENSOR_TASKS), *OPTIONS.items()])
def test_a_step_is_gymnasiums_from_the_same_state(name, kwargs):
    ours = checked(spec_of("Random", {"name": f"tensor/{name}", "kwargs": kwargs})).source.creator()(**kwargs)
    theirs, rng = gym.make(name, **kwargs), np.random.default_rng(0)
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    assert ours.max_t == theirs.spec.max_episode_steps
    states = np.float32(rng.uniform(-1, 1, (1000, len(RANGES[name]))) * RANGES[name] - np.array(CENTRES.get(name, 0)))
    theirs.action_space.seed(0)
    actions, expected = np.array([theirs.action_space.sample() for _ in states]), []
    for state, action in zip(states, actions, strict=True):
        theirs.reset()
        theirs.unwrapped.state = state.astype(float)
        expected.append(theirs.step(action)[:3])
    obs, rewards, ends = map(np.array, zip(*expected, strict=True))

    def step(state, action):
        state, reward, terminated = ours.step(state, action, None)
        return ours.observe(state), reward, terminated

    for function in (step, Compiler(True, strict=True)(step)):
        seen, reward, terminated = function(torch.from_numpy(states), torch.from_numpy(actions))
        np.testing.assert_allclose(seen, obs, rtol=0, atol=2e-4 if "Acrobot" in name else 3e-6)
        np.testing.assert_allclose(reward, rewards, rtol=1e-5, atol=1e-6)
        assert terminated.tolist() == ends.tolist()
    assert ends.any() != ("Pendulum" in name)


@pytest.mark.parametrize("name", TENSOR_TASKS)
def test_episodes_start_where_gymnasiums_do(name):
    ours, theirs = checked(spec_of("Random", f"tensor/{name}")).source.creator()(), gym.make(name)
    starts = ours.observe(ours.reset(3000, torch.Generator().manual_seed(0))).numpy()
    expected = np.array([theirs.reset(seed=seed)[0] for seed in range(3000)])
    quantiles = [np.quantile(one, [0, 0.25, 0.5, 0.75, 1], axis=0) for one in (starts, expected)]
    assert (abs(quantiles[0] - quantiles[1]) <= 0.05 * np.ptp(expected, axis=0)).all()


@pytest.mark.parametrize("name", ["Random", *LEARNERS])
@pytest.mark.sample(10)
def test_every_algorithm_collects_the_same_rollouts_compiled_and_eager(name, caplog):
    cls = ALGORITHMS[name]
    continuous = "discrete" not in cls.actions or name in ("SoftActorCritic", "PPO", "Reinforce", "Random")
    env = {"name": "tensor/Pendulum-v1" if continuous else "tensor/CartPole-v1", "num_envs": 3, "max_t": 11}
    env |= RAW  # or the nets would see only zeros, as they do until the first round
    keys = {key: 0 for key in ("num_workers", "num_actors") if key in cls.Keys.model_fields}

    def rollout(compiled):
        net = RECURRENT | {"rnn_hidden_size": 8} if cls.has_nets else None
        session = start(spec_of(name, env, net=net, meta={"compile": compiled}, **keys))
        return list(
            session.driver.source.collect(session.driver._request._replace(steps=30), 1000).tensors(
                session.algorithm.setup.device
            )
        )

    torch.testing.assert_close(rollout(True), rollout(False), rtol=1e-4, atol=1e-4)
    assert not caplog.text


@pytest.mark.slow
def test_a_policy_trained_on_one_scores_as_well_on_gymnasiums_and_exports(capsys):
    meta = {"compile": True, "eval_frequency": 20_000, "test_env": {"name": "CartPole-v1"}}
    result = slm_lab.run(spec_of("PPO", {"name": "tensor/CartPole-v1", "num_envs": 16}, meta=meta, frames=100_000))
    assert slm_lab.evaluate(result.path, 20)["mean"] > 475
    assert slm_lab.evaluate(result.path, 20, on="test")["mean"] > 475
    assert call(capsys, "export", result.path, "--out", "policy.pt2")[0] == 0


def test_a_checkpoint_of_many_environments_is_their_arrays_and_little_more():
    def nbytes(count):
        session = train(
            spec_of(
                "PPO",
                {"name": "tensor/CartPole-v1", "num_envs": count},
                frames=4 * count,
                time_horizon=4,
                minibatch_size=4096,
                training_epoch=1,
            )
        )
        session.save()
        return session.checkpoints.latest.stat().st_size

    assert nbytes(4096) - nbytes(4) < 4096 * 80


@pytest.mark.parametrize("keys", [{"name": "IMPALA", "num_actors": 1}, {"name": "A3C", "num_workers": 1}])
@pytest.mark.parametrize("env", ["tensor/CartPole-v1", "next step"])
@pytest.mark.sample(1)
def test_other_processes_collect_from_batched_environments(keys, env):
    keys = dict(keys)
    env = ({"name": env} if "/" in env else batched("stock_vector")) | {"num_envs": 4}
    session = train(spec_of(keys.pop("name"), env, frames=1500, **keys))
    session.close()
    assert (
        session.algorithm.gradient_steps
        and 0.8 < session.scores.episodes * session.scores.recent_return / session.frame <= 1
    )
