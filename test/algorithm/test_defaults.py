"""A spec that names only an algorithm and a task learns that task."""

from contextlib import closing
from statistics import median

import pytest
from helpers import LEARNERS, checked, score, spec_of, start

from slm_lab.algorithm import ALGORITHMS

CARTPOLE, PENDULUM = ("CartPole-v1", 100_000, 400), ("Pendulum-v1", 20_000, -300)
# Whether one seed of these reaches the bar is luck, which any change of rounding draws again. Their medians over many
# seeds tell that from a fault:
UNSTEADY = {"AL": 400, "DPP": 250}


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
@pytest.mark.parametrize(("name", "typical"), UNSTEADY.items())
def test_default_keys_learn_over_many_seeds(name, typical):
    scores = [best_of_four(name, *CARTPOLE, seed) for seed in range(1, 16)]
    assert max(scores) >= CARTPOLE[-1]
    assert median(scores) >= typical


@pytest.mark.parametrize("name", ["DQN", "DoubleDQN", "SoftActorCritic"])
def test_defaults_that_existing_specs_rely_on_are_kept(name):
    spec = checked(spec_of(name))
    net, keys = spec.critic_net.keys, spec.algorithm.keys
    assert (net.update_type, net.update_frequency, net.loss_spec.name) == ("replace", 1, "MSELoss")
    assert (net.optim_spec.name, net.optim_spec.lr, spec.env.num_envs) == ("Adam", 1e-3, 1)
    assert net.clip_grad_val is net.init_fn is net.lr_scheduler_spec is None
    if name == "SoftActorCritic":
        assert (keys.training_iter, keys.training_start_step, keys.policy_delay) == (1, 1000, 1)
    else:
        assert keys.training_start_step == spec.memory.keys.batch_size
