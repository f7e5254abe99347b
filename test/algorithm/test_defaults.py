"""A spec that names only an algorithm and a task learns that task."""

from contextlib import closing
from pathlib import Path
from statistics import median

import pytest
from helpers import LEARNERS, checked, key_notices, score, spec_of, start

from slm_lab.algorithm import ALGORITHMS

CARTPOLE, PENDULUM = ("CartPole-v1", 100_000, 400), ("Pendulum-v1", 20_000, -300)


def best_of_four(name, env, frames, bar, seed=1):
    """Evenly spaced evaluations, each of 10 greedy episodes, until one reaches the bar."""
    spec, scores = spec_of(name, env, frames=frames, meta={"compile": "auto", "eval_episodes": 10}), []
    with closing(start(spec, seed)) as session:
        while len(scores) < 4 and not any(mean >= bar for mean in scores):
            session.advance(frames * (len(scores) + 1) // 4)
            scores.append(float(score(session)))
    return max(scores)


@pytest.mark.slow
@pytest.mark.parametrize("name", LEARNERS)
def test_default_keys_learn(name):
    env, frames, bar = PENDULUM if ".twin_critic." in ALGORITHMS[name].__module__ else CARTPOLE
    assert best_of_four(name, env, frames, bar) >= bar


@pytest.mark.slow
@pytest.mark.parametrize("name", ["AL", "DPP"])
def test_the_gap_increasing_backups_learn_over_many_seeds(name):
    scores = [best_of_four(name, *CARTPOLE, seed) for seed in range(1, 16)]
    assert median(scores) >= CARTPOLE[-1]


@pytest.mark.parametrize("name", ["DQN", "SoftActorCritic"])
@pytest.mark.parametrize(
    ("net", "update_type"),
    [({}, "polyak"), ({"update_frequency": 100}, "replace"), ({"update_type": "replace"}, "replace")],
)
def test_targets_are_polyak_unless_the_spec_asks_for_copies(name, net, update_type):
    spec = checked(spec_of(name, net=net))
    assert (spec.critic_net.keys.update_type, key_notices(spec)) == (update_type, [])


@pytest.mark.parametrize(
    ("frames", "num_envs", "rollout", "minibatch"),
    [(10_000, 1, 256, 64), (100_000, 1, 1024, 64), (10**6, 8, 256, 128), (10**8, 1024, 32, 2048)],
)
def test_ppos_sizes_follow_the_budget(frames, num_envs, rollout, minibatch):
    keys = checked(spec_of("PPO", {"name": "tensor/CartPole-v1", "num_envs": num_envs}, frames=frames)).algorithm.keys
    assert (keys.time_horizon, keys.minibatch_size) == (rollout, minibatch)


@pytest.mark.parametrize(("body", "steps"), [("pass", 3), ("def backup(self, batch, ahead): return batch.reward", 1)])
def test_a_users_own_target_gets_single_steps(body, steps):
    Path("own.py").write_text(f"from slm_lab.extend import DQN\nclass Own(DQN):\n    {body}\n")
    assert checked(spec_of("own.py:Own")).algorithm.keys.num_step_returns == steps
