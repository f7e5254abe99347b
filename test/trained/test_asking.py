"""A loaded policy's samples, probabilities and values."""

from pathlib import Path

import numpy as np
import pytest
from helpers import HERE, RECURRENT, probe, problem, spec_of

import slm_lab

pytestmark = pytest.mark.usefixtures("in_process")
PROBES = HERE / "looking_probes.py"
MASK = [1, 1, 1, 0]
ONE = np.ones(1, np.float32)
FAST = {"hid_layers": [32], "optim_spec": {"lr": 0.01}}
REPLAY = {"training_start_step": 50, "training_frequency": 8, "training_iter": 4, "num_step_returns": 1}
ROLLOUT = {"time_horizon": 32, "minibatch_size": 32, "training_epoch": 4}


def task(name, **keys):
    return {"name": f"{PROBES}:{name}", "num_envs": 1} | keys


def trained(algorithm, env, frames=64, **keys):
    meta = {"eval_episodes": 1, "random_baseline": False}
    slm_lab.run(spec_of(algorithm, env, frames=frames, meta=meta, **keys), mode="dev", out="run")
    return slm_lab.load_policy("run", seed=0)


@pytest.mark.parametrize(
    ("algorithm", "env", "keys"),
    [
        ("PPO", {}, ROLLOUT),
        ("PPO", {"reward_scale": 0.01}, ROLLOUT),
        ("PPO", {"normalize_reward": True}, ROLLOUT),
        ("DQN", {}, REPLAY),
        ("CategoricalDQN", {}, REPLAY),
        ("SAC", {}, REPLAY | {"fixed_alpha": 0, "critic_dropout": 0.05}),
        ("TQC", {"kwargs": {"continuous": True}}, REPLAY | {"fixed_alpha": 0, "dropped_quantiles": 0}),
        ("TD3", {"kwargs": {"continuous": True}}, REPLAY),
        ("QRDQN", {}, REPLAY),
        ("IQN", {}, REPLAY),
        ("SimbaV2", {"kwargs": {"continuous": True}}, REPLAY | {"fixed_alpha": 0}),
    ],
)
@pytest.mark.sample(4)
def test_values_are_discounted_returns_in_the_tasks_units(algorithm, env, keys):
    policy = trained(algorithm, task("Errand", frame_stack=2, **env), 800, net=FAST, gamma=0.5, **keys)
    for cue, prize in ((-1, 100), (1, 300)):
        policy.reset()
        assert policy.value([cue, 0]) == pytest.approx(prize / 2, abs=25)
        policy([cue, 0])
        assert policy.value([0, 1]) == policy.value([0, 1]) == pytest.approx(prize, abs=25)


@pytest.mark.parametrize(("algorithm", "keys"), [("PPO", ROLLOUT), ("SAC", REPLAY | {"fixed_alpha": 0})])
def test_a_recurrent_critic_remembers_what_the_policy_was_shown_and_not_what_it_was_asked(algorithm, keys):
    net = RECURRENT | {"seq_len": 2, "optim_spec": {"lr": 0.01}}
    policy = trained(algorithm, task("Errand"), 800, net=net, gamma=0.5, **keys)
    for cue, prize in ((-1, 100), (1, 300)):
        policy.reset()
        policy([cue, 0])
        before = policy.probabilities([0, 1])
        policy.value([-cue, 0])
        policy.probabilities([-cue, 0])
        assert policy.value([0, 1]) == pytest.approx(prize, abs=25)
        np.testing.assert_array_equal(policy.probabilities([0, 1]), before)


@pytest.mark.parametrize(
    ("algorithm", "keys"),
    [
        ("PPO", ROLLOUT | {"net": FAST}),
        ("SAC", REPLAY | {"net": FAST}),
        ("Random", {}),
        ("DQN", REPLAY | {"net": FAST, "action_policy": "boltzmann", "explore_var_spec": {"start_val": 2.0}}),
        ("DQN", REPLAY | {"net": FAST, "action_policy": "epsilon_softmax", "explore_var_spec": {"start_val": 0.5}}),
    ],
)
def test_probabilities_are_those_of_the_samples(algorithm, keys):
    policy = trained(algorithm, task("Menu"), 96, **keys)
    chances = policy.probabilities(ONE, MASK)
    drawn = policy.batch([ONE] * 4000, [MASK] * 4000, sample=True)
    assert chances[3] == 0
    np.testing.assert_allclose(np.bincount(drawn, minlength=4) / 4000, chances, atol=0.03)
    with pytest.raises(ValueError, match="Pass it as action_mask"):
        policy.probabilities(ONE)


def test_a_q_learner_explores_as_at_the_end_of_training_and_values_its_best_allowed_action():
    decay = {"name": "linear_decay", "start_val": 1.0, "end_val": 0.3, "end_step": 400}
    meta = {"eval_frequency": 100, "eval_episodes": 1, "objective": {"goal": "max"}}
    spec = spec_of("DQN", task("Menu"), frames=400, net=FAST, meta=meta, explore_var_spec=decay, **REPLAY)
    result = slm_lab.run(spec, mode="dev", out="run")
    summary = result.folder.read_summary()
    summary.trials[0].sessions[0].best_frame = 100
    result.folder.write_summary(summary)
    policy = slm_lab.load_policy("run")
    np.testing.assert_allclose(policy.probabilities(ONE, MASK), [0.1, 0.1, 0.8, 0], atol=1e-6)
    assert policy.value(ONE, MASK) == pytest.approx(2, abs=0.1)
    assert policy.value(ONE, [1, 1, 0, 0]) == pytest.approx(1, abs=0.1)
    assert {policy(ONE, MASK) for _ in range(50)} == {2}


def test_mixed_actions_have_probabilities_by_part_and_seeded_samples():
    policy = trained("PPO", task("Panel"), **ROLLOUT)
    obs, _ = policy.make_env().reset()
    chances = policy.probabilities(obs)
    assert list(chances) == ["gear"]
    assert chances["gear"].argmax() + 1 == policy(obs)["gear"]
    gas = [float(policy(obs, sample=True)["gas"][0]) for _ in range(3)]
    again = slm_lab.load_policy("run", seed=0)
    assert gas == [again(obs, sample=True)["gas"][0] for _ in range(3)]
    assert len(set(gas)) > 1


def test_each_of_several_agents_answers_for_itself():
    policy = trained("PPO", problem("Blind") | {"num_envs": 1}, 640, net=FAST, **ROLLOUT)
    obs = {"agent_0": np.ones(2), "agent_1": np.ones(2)}
    assert policy.value(obs) == pytest.approx({"agent_0": 6, "agent_1": 6}, abs=2)
    assert policy.probabilities(obs)["agent_1"].argmax() == policy(obs)["agent_1"]


@pytest.mark.parametrize(
    ("algorithm", "env", "keys", "method", "message"),
    [
        ("Reinforce", probe("Probe"), {}, "value", "Reinforce has no critic"),
        ("PPO", probe("Probe", continuous=True), {}, "probabilities", "continuous"),
        ("PPO", probe("Probe") | {"clip_reward": 0.5}, {}, "value", "clip_reward.*scaled=True"),
        ("MAPPO", problem("Blind"), {}, "value", "needs the global state"),
        ("Scripted", task("Battery"), {"policy": f"{PROBES}:sell"}, "value", "is rule-based"),
        ("own.py:Timid", probe("Probe"), {}, "probabilities", "Timid overrides `choose`"),
    ],
)
def test_what_has_no_answer_says_why(algorithm, env, keys, method, message):
    own = "from slm_lab.extend import PPO\nclass Timid(PPO):\n def choose(self, features, mask, generator):\n"
    Path("own.py").write_text(own + "  return tuple(0 * part for part in super().choose(features, mask, generator))")
    policy = trained(algorithm, env, 8, **keys)
    obs, _ = policy.make_env().reset(seed=0)
    with pytest.raises(ValueError, match=message):
        getattr(policy, method)(obs)
