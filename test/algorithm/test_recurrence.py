"""A cue at step 0 must be named at step 10: recurrent nets can, and feed-forward nets cannot."""

import pytest
import torch
from helpers import LEARNERS, RECURRENT, probe, score, spec_of, start, with_agent

from slm_lab.algorithm import ALGORITHMS

pytestmark = pytest.mark.integration

QUICK = ("Reinforce", "ActorCritic", "PPO", "DQN")
NET = RECURRENT | {"rnn_hidden_size": 32, "optim_spec": {"lr": 0.003}}
MOST_FRAMES = 120_000
# Small nets on a tiny task need few steps, and SAC's entropy bonus must not drown a reward of 1.
SPARING = {"training_frequency": 8, "training_iter": 1}
KEYS = {
    "Reinforce": {"training_frequency": 16, "entropy_coef_spec": 0.02},
    "ActorCritic": {"entropy_coef_spec": 0.02},
    "SoftActorCritic": SPARING | {"fixed_alpha": 0.05},
    "CrossQ": SPARING | {"fixed_alpha": 0.05},
    **dict.fromkeys(("TQC", "SimbaV2"), SPARING | {"fixed_alpha": 0.05}),
    **dict.fromkeys(("REDQ", "DroQ"), SPARING | {"fixed_alpha": 0.05, "critic_updates": 2}),
    "TD3": SPARING | {"explore_var_spec": 0.5},
}
KEYS |= {
    name: {"v_min": -1, "v_max": 1, "num_atoms": 11}
    for name in LEARNERS
    if "v_min" in ALGORITHMS[name].Keys.model_fields
}


def best_score(name, net, frames, continuous=False, seed=1):
    """The best share of 200 greedy episodes that name the cue."""
    continuous = continuous or "discrete" not in ALGORITHMS[name].actions
    env = probe("Cue", continuous=continuous) | {"num_envs": 8}
    meta = {"compile": "auto", "eval_episodes": 200}
    session = start(spec_of(name, env, net=net, meta=meta, frames=MOST_FRAMES, **KEYS.get(name, {})), seed)
    scores = []
    try:
        while session.frame < frames and max(scores, default=0) <= 0.9:
            session.advance(session.frame + 4000)
            scores.append(score(session))
    finally:
        session.close()
    print(name, session.frame, max(scores))
    return max(scores)


@pytest.mark.parametrize("name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in LEARNERS])
@pytest.mark.sample(2)
def test_a_recurrent_net_recalls_the_cue(name):
    rate = {"optim_spec": {"lr": 0.001}} if name == "SimbaV2" else {}  # whose weights, on a sphere, move faster
    assert best_score(name, NET | rate, MOST_FRAMES) > 0.9


@pytest.mark.parametrize(("net", "continuous"), [({"cell_type": "LSTM", "shared": True}, False), ({}, True)])
@pytest.mark.sample(1)
def test_other_recurrent_forms_recall_it_too(net, continuous):
    assert best_score("PPO", NET | net, MOST_FRAMES, continuous) > 0.9


@pytest.mark.parametrize("name", ["PPO", pytest.param("DQN", marks=pytest.mark.slow)])
@pytest.mark.parametrize("cell", ["minGRU", "LRU", "Transformer"])
@pytest.mark.sample(1)
def test_the_other_cores_recall_it_too(name, cell):
    assert best_score(name, NET | {"cell_type": cell}, MOST_FRAMES) > 0.9


@pytest.mark.parametrize("name", ["PPO", "DQN"])
@pytest.mark.sample(1)
def test_a_feed_forward_net_stays_at_chance(name):
    assert best_score(name, {"hid_layers": [16], "optim_spec": NET["optim_spec"]}, 20_000) < 0.62


def test_a_feed_forward_critic_of_a_recurrent_actor_bootstraps_from_n_steps_on():
    env = {"name": "Pendulum-v1", "normalize_obs": False}
    spec = spec_of("SAC", env, net=RECURRENT, num_step_returns=3)
    (session := start(with_agent(spec, critic_net={"type": "MLPNet"}))).advance(100)
    batch = session.driver.learner.memory.sample(100)
    read, whole = session.algorithm.critics.nets[0].read_replay(batch).next[0], batch.steps[0] == 3
    assert whole.any() and torch.equal(read[whole], batch.next_obs[2][whole])
