"""Evaluations in training, with `meta.eval_sample`."""

import pytest
from helpers import probe, spec_of, start
from resuming import assert_resumes_exactly, record, small

SAMPLED = {"eval_sample": True}
KEYS = {
    "PPO": {},
    "SoftActorCritic": {},
    "DQN": {"explore_var_spec": {"name": "linear_decay", "start_val": 1.0, "end_val": 0.5, "end_step": 240}},
}


@pytest.mark.parametrize("compiled", [False, True])
def test_an_evaluation_draws_actions_and_repeats_with_the_same_actor(compiled):
    meta = SAMPLED | {"eval_episodes": 200, "compile": compiled}
    session = start(spec_of("PPO", probe("LastActionPays"), net={"hid_layers": [8]}, meta=meta))

    def returns(seed):
        return [episode.score for episode in session.evaluator.evaluate(session.policy, seed).episodes]

    first = returns(1)
    actor = session.evaluator.actor
    assert sum(first) / 200 == pytest.approx(0.5, abs=0.12)  # greedy play would earn 0 or 1
    assert returns(2) != first
    assert returns(1) == first
    assert session.evaluator.actor is actor


@pytest.mark.parametrize(
    ("name", "env"), [("PPO", "CartPole-v1"), ("DQN", probe("Offset")), ("SoftActorCritic", "Pendulum-v1")]
)
def test_training_and_random_play_are_as_without_the_key(name, env):
    greedy, (greedy_rows, greedy_evaluations, _), _ = record(start(small(name, env, **KEYS[name])))
    sampled, (rows, evaluations, _), _ = record(start(small(name, env, meta=SAMPLED, **KEYS[name])))
    assert sampled["weights_digest"] == greedy["weights_digest"]
    assert sampled["random_return"] == greedy["random_return"]
    assert rows == greedy_rows
    assert evaluations != greedy_evaluations


@pytest.mark.parametrize("name", ["PPO", "DQN"])
def test_sampled_evaluations_resume_exactly(name):
    assert_resumes_exactly(small(name, probe("Offset"), meta=SAMPLED, **KEYS[name]))
