"""A cue at step 0 must be named at step 10: recurrent nets can, and feed-forward nets cannot."""

import pytest
from helpers import LEARNERS, RECURRENT, probe, score, spec_of, start

from slm_lab.algorithm import ALGORITHMS

QUICK = ("Reinforce", "ActorCritic", "PPO")
KEYS = {"Reinforce": {"training_frequency": 16}}
MOST_FRAMES = 120_000


def best_score(name, net, frames, continuous=False):
    continuous = continuous or "discrete" not in ALGORITHMS[name].actions
    env = probe("Cue", continuous=continuous) | {"num_envs": 8}
    meta = {"compile": "auto", "eval_episodes": 200}
    net = net | {"optim_spec": {"lr": 0.005}}
    session = start(spec_of(name, env, net=net, meta=meta, frames=MOST_FRAMES, **KEYS.get(name, {})))
    scores = []
    while session.frame < frames and max(scores, default=0) <= 0.9:
        session.advance(session.frame + 4000)
        scores.append(score(session))
    session.close()
    return max(scores)


@pytest.mark.parametrize("name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in LEARNERS])
def test_a_recurrent_net_recalls_the_cue(name):
    assert best_score(name, RECURRENT, MOST_FRAMES) > 0.9


@pytest.mark.parametrize(("net", "continuous"), [({"cell_type": "LSTM", "shared": True}, False), ({}, True)])
def test_other_recurrent_forms_recall_it_too(net, continuous):
    assert best_score("PPO", RECURRENT | net, MOST_FRAMES, continuous) > 0.9


def test_a_feed_forward_net_stays_at_chance():
    assert best_score("PPO", {"hid_layers": [16]}, 20_000) < 0.62
