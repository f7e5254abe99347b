import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import (
    LEARNERS,
    RAW,
    RECURRENT,
    batches_trained_on,
    checked,
    key_notices,
    probe,
    score,
    spec_of,
    start,
    train,
    with_agent,
)

from slm_lab import build as plan
from slm_lab.algorithm import ALGORITHMS
from slm_lab.algorithm.parts.exploration import ExplorationKeys
from slm_lab.algorithm.value.dqn import Lookahead
from slm_lab.lib.batch import blank_batch
from slm_lab.lib.errors import InputError
from slm_lab.net.heads import Output
from slm_lab.net.layers import weight_noise
from slm_lab.policy.actor import make_actor

BY_VALUE = [name for name in LEARNERS if issubclass(ALGORITHMS[name].Keys, ExplorationKeys)]
TWINS = [("SoftActorCritic", False), ("SoftActorCritic", True), ("TD3", True), ("CrossQ", False), ("CrossQ", True)]
FAST = {"hid_layers": [16], "optim_spec": {"lr": 0.02}, "lr_scheduler_spec": {"name": "LinearToZero"}}
COMPILED = {"compile": True}
ANNEAL = {"start_ratio": 0.9, "end_ratio": 0.3, "frames": 40}


def quick_keys(name):
    keys = {
        "time_horizon": 5,
        "training_frequency": 1,
        "training_start_step": 20,
        "v_min": 0,
        "v_max": 20,
        "fixed_alpha": 0,
        "operator": "greedy",
    }
    return {key: value for key, value in keys.items() if key in ALGORITHMS[name].Keys.model_fields}


def quick_net(name):
    """Returns a net whose target, if it has one, keeps up with so short a run."""
    follows_slowly = "update_type" in ALGORITHMS[name].net_keys and name != "TD3"
    return FAST | ({"update_type": "replace"} if follows_slowly else {})


def features_of(net, obs):
    return net.step(obs, torch.zeros(len(obs), 0))[0]


def in_task_units(algorithm, values):
    return values * algorithm.reward_scale.unit if algorithm.reward_scale else values


def action_values(algorithm, obs):
    features = features_of(algorithm.q, obs)
    if algorithm.keys.name in ("SARSA", "PQN"):
        return in_task_units(algorithm, algorithm.q(features))
    return in_task_units(algorithm, algorithm.action_values(algorithm.q, features, None))


@pytest.mark.parametrize("name", BY_VALUE)
@pytest.mark.sample(5)
def test_action_values_run_on_past_a_time_limit(name):
    keys = quick_keys(name) | ({"training_frequency": 5} if name == "SARSA" else {})
    frames = 3000 if name == "SARSA" else 800
    algorithm = train(
        spec_of(name, probe("Constant"), net=quick_net(name), meta=COMPILED, gamma=0.9, frames=frames, **keys)
    ).algorithm
    assert action_values(algorithm, torch.ones(1, 1)).max().item() == pytest.approx(10, abs=0.5)


@pytest.mark.parametrize(("name", "continuous"), TWINS)
@pytest.mark.sample(2)
def test_critics_run_on_past_a_time_limit(name, continuous):
    net = quick_net(name) | ({"polyak_coef": 0.5} if name == "TD3" else {})
    env = probe("Constant", continuous=continuous)
    session, values = start(spec_of(name, env, net=net, meta=COMPILED, gamma=0.9, frames=2400, **quick_keys(name))), []
    for frame in range(1600, 2401, 100):  # CrossQ's value jumps about, as it normalises an input that never varies
        session.advance(frame)
        session.algorithm.meter.drain()
        session.advance(frame + 10)
        values.append(session.algorithm.meter.drain()["q_value"])
    assert np.median(values) == pytest.approx(10, abs=0.5)


def test_the_soft_value_adds_the_entropy_bonus():
    keys = quick_keys("SoftActorCritic") | {"fixed_alpha": 0.5}
    net = quick_net("SoftActorCritic")
    algorithm = train(spec_of("SAC", probe("Constant") | RAW, net=net, gamma=0.5, frames=300, **keys)).algorithm
    expected = (1 + 0.5 * 0.5 * np.log(2)) / (1 - 0.5)
    assert algorithm.q1(torch.ones(1, 1))[0].tolist() == pytest.approx([expected] * 2, abs=0.02)


def test_the_temperature_steers_entropy_to_its_target():
    env, net = probe("Bandit", low=[-1], high=[1]), {"hid_layers": [16], "optim_spec": {"lr": 0.01}}
    keys = {"training_start_step": 100, "target_entropy": -0.5, "alpha_lr": 0.01}
    session = train(spec_of("SAC", env, net=net, meta=COMPILED, frames=2000, **keys))
    session.algorithm.meter.drain()
    session.advance(2500)
    assert session.algorithm.meter.drain()["entropy"] == pytest.approx(-0.5, abs=0.15)


@pytest.mark.parametrize(("name", "continuous"), [(name, False) for name in BY_VALUE] + TWINS)
@pytest.mark.sample(3)
def test_a_reward_four_steps_away_is_valued_and_won(name, continuous):
    keys = quick_keys(name) | ({"v_max": 1} if "v_max" in quick_keys(name) else {})
    keys |= {"fixed_alpha": 0.001} if "fixed_alpha" in keys else {}
    if "num_step_returns" in ALGORITHMS[name].Keys.model_fields and name != "Rainbow":
        keys["num_step_returns"] = 1  # a longer return counts the exploration that came after its action
    net = quick_net(name) | {"hid_layers": [32], "optim_spec": {"lr": 0.01}}
    env = probe("LastActionPays", continuous=continuous)
    session = train(
        spec_of(name, env, net=net, meta=COMPILED, gamma=0.8, frames=4000 if name == "SARSA" else 1500, **keys)
    )
    algorithm, states = session.algorithm, torch.eye(5)
    assert score(session) == 1
    if name in BY_VALUE:
        values = action_values(algorithm, states).amax(-1)
    else:
        features = features_of(algorithm.q1, states)
        values = algorithm.critics.values(algorithm.q1, features, algorithm.choose(features, states[:, :0], None)[0])
        values = in_task_units(algorithm, values if continuous else values.amax(-1))
    assert values.tolist() == pytest.approx([0.8**k for k in (4, 3, 2, 1, 0)], abs=0.12)


def hand_made(algorithm, rows, **fields):
    batch = blank_batch(algorithm.setup.spaces, algorithm.state_size, rows, 1)
    for name, values in fields.items():
        getattr(batch, name).reshape(rows, -1)[:] = np.reshape(values, (rows, -1))
    return batch


def fix_values(net, values):
    net.head.advantages.layer.weight.data.zero_()
    net.head.advantages.layer.bias.data.copy_(torch.tensor(values))


@pytest.mark.parametrize(("end", "expected"), [("truncated", 10), ("terminated", 1.9)])
def test_an_n_step_target_stops_at_the_end_of_its_episode(end, expected):
    session = start(spec_of("DQN", probe("Constant"), gamma=0.9, num_step_returns=3))
    algorithm, memory = session.algorithm, session.driver.learner.memory
    fix_values(algorithm.target, [10.0, 10.0])
    memory.add(hand_made(algorithm, 4, reward=[1, 1, 100, 100], first=[1, 0, 1, 0], **{end: [0, 1, 0, 0]}))
    batch = memory.batch_at(np.array([0])).tensors(torch.device("cpu"))
    assert algorithm.backup(batch, Lookahead(algorithm, batch)).item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("VanillaDQN", 1 + 0.5 * 7),
        ("DQN", 1 + 0.5 * 4),
        ("DoubleDQN", 1 + 0.5 * 2),
        ("AL", 1 + 0.5 * 4 - 0.5 * 2),
        ("PAL", 1 + 0.5 * 4 - 0.9 * 2),
        ("DoublePAL", 1 + 0.5 * 2 - 0.9 * 2),
        ("DPP", 1 + 2 - 0.5 * (2 + 2 / (1 + np.exp(-2)))),
    ],
)
def test_each_variant_asks_the_right_net(name, expected):
    algorithm = start(spec_of(name, probe("Constant") | RAW, gamma=0.5)).algorithm
    fix_values(algorithm.target, [2.0, 4.0])
    fix_values(algorithm.q, [7.0, 3.0])
    batch = hand_made(algorithm, 1, reward=[1]).tensors(torch.device("cpu"))
    assert algorithm.backup(batch, Lookahead(algorithm, batch)).item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("env", "keys", "taken_off"),
    [({}, {}, 0.5), ({}, {"max_gap": 1.5}, 1.5), ({}, {"max_gap": 3}, 2), ({}, {"max_gap": None}, 2), (RAW, {}, 2)],
)
def test_dpp_takes_no_more_than_max_gap_off_a_target(env, keys, taken_off):
    """The first action is worse by 2, and the second is the best."""
    algorithm = start(spec_of("DPP", probe("Constant") | env, gamma=0.5, operator="greedy", **keys)).algorithm
    fix_values(algorithm.target, [2.0, 4.0])
    batch = hand_made(algorithm, 2, reward=[1, 1], action=[0, 1]).tensors(torch.device("cpu"))
    targets = algorithm.backup(batch, Lookahead(algorithm, batch))
    assert targets.flatten().tolist() == [1 + 0.5 * 4 - taken_off, 1 + 0.5 * 4]


def test_sarsa_follows_the_action_taken_and_draws_one_at_a_cut():
    algorithm = start(spec_of("SARSA", probe("Constant"), gamma=0.5, explore_var_spec=0)).algorithm
    batch = hand_made(algorithm, 4, action=[1, 0, 0, 0], truncated=[0, 1, 0, 0], terminated=[0, 0, 1, 0])
    targets = algorithm.targets(batch.tensors(torch.device("cpu")), torch.tensor([2.0, 4.0]).expand(4, 1, 2))
    assert targets.flatten().tolist() == [1, 2, 0, 2]


@pytest.mark.parametrize("burn_in", [0, 2])
def test_a_replayed_window_gives_the_values_of_stepping_through_its_episode(burn_in):
    net = RECURRENT | {"cell_type": "LSTM", "seq_len": 4, "burn_in": burn_in, "optim_spec": {"lr": 0}}
    env = probe("Numbered", lengths=[3, 11]) | {"num_envs": 4, "hide_obs": [0], "normalize_obs": False}
    session = start(spec_of("DQN", env, net=net, num_step_returns=2, training_frequency=120))
    batch, q = batches_trained_on(session, 120)[-1], session.algorithm.q
    reading = q.read_replay(batch)

    def stepped(name, episode, t):
        state = torch.zeros(1, q.state_size)
        for step in range(int(t) + 1):
            features, state = q.step(torch.tensor([[name, episode, step]]), state)
        return features[0]

    assert batch.obs[burn_in, :, 2].max() > burn_in  # some windows start from a stored state
    for row, column in batch.weight.nonzero():
        name, episode, t = batch.obs[row, column]
        torch.testing.assert_close(reading.now[row, column], stepped(name, episode, t))
        torch.testing.assert_close(reading.next[row, column], stepped(name, episode, t + batch.steps[row, column]))


@pytest.mark.parametrize("name", ["SARSA", "DQN", "SoftActorCritic"])
def test_no_transition_trained_on_joins_two_episodes(name):
    session = start(spec_of(name, probe("Numbered") | {"num_envs": 6}, **quick_keys(name)))
    batches = batches_trained_on(session, 120)
    assert any(batch.truncated.any() for batch in batches)
    for batch in batches:
        assert (batch.next_obs - batch.obs == batch.steps[..., None] * torch.tensor([0, 0, 1])).all()
    assert sum(env.steps for env in session.driver.envs.vec.instances) == session.frame


def test_targets_are_replaced_once_for_each_multiple_of_the_frequency():
    net = {"batch_norm": True, "update_frequency": 10}
    session = start(
        spec_of("DQN", {"name": "CartPole-v1", "num_envs": 3}, net=net, training_frequency=4, training_start_step=0)
    )
    algorithm, synced = session.algorithm, []
    assert all(map(torch.equal, algorithm.q.state_dict().values(), algorithm.target.state_dict().values()))
    for frame in range(3, 121, 3):
        rounds = algorithm.rounds
        session.advance(frame)
        same = map(torch.equal, algorithm.q.state_dict().values(), algorithm.target.state_dict().values())
        synced += [frame] * (algorithm.rounds > rounds and all(same))
    assert (algorithm.rounds, algorithm.gradient_steps) == (30, 30)
    assert synced == [12, 21, 30, 42, 54, 60, 72, 81, 90, 102, 114, 120]
    assert algorithm.target.body.trunk[1].running_mean.abs().sum() > 0


def test_polyak_blends_once_for_each_vector_step():
    net = {"update_type": "polyak", "polyak_coef": 0.1, "optim_spec": {"lr": 0}}
    session = start(spec_of("DQN", {"name": "CartPole-v1", "num_envs": 2}, net=net, training_frequency=8))
    fix_values(session.algorithm.q, [0.0, 0.0])
    fix_values(session.algorithm.target, [1.0, 1.0])
    session.advance(16)
    assert session.algorithm.target.head.advantages.layer.bias.tolist() == pytest.approx([0.9**8] * 2)


@pytest.mark.parametrize(
    ("keys", "share_of_best"),
    [
        ({"explore_var_spec": 0.4}, 0.8),
        ({"action_policy": "boltzmann", "explore_var_spec": 2}, 1 / (1 + np.exp(-0.5))),
        ({"action_policy": "default"}, 1 / (1 + np.exp(-1))),
        ({"action_policy": "random"}, 0.5),
    ],
)
def test_exploration_is_drawn_for_each_environment(keys, share_of_best):
    algorithm = start(spec_of("DQN", probe("Constant"), **keys)).algorithm
    fix_values(algorithm.q, [0.0, 1.0])
    actions = make_actor(algorithm, algorithm.setup.spaces, 10_000, torch.Generator().manual_seed(0))(
        1, True, np.ones(0)
    )
    assert actions.mean() == pytest.approx(share_of_best, abs=0.015)


@pytest.mark.parametrize(
    ("name", "net"), [("IQN", {"hid_layers": [64, 64]}), ("DQN", {"noisy": True, "dueling": True}), ("Rainbow", {})]
)
def test_a_greedy_policy_gives_one_answer(name, net):
    algorithm = start(spec_of(name, {"name": "CartPole-v1"} | RAW, net=net, explore_var_spec=0)).algorithm
    observations = np.random.default_rng(0).normal(size=(200, 4)) * 5

    def answers(generator):
        actor = make_actor(algorithm, algorithm.setup.spaces, 200, generator)
        return {actor(observations, True, np.ones(0)).tobytes() for _ in range(100)}

    assert len(answers(None)) == 1 < len(answers(torch.Generator()))


@pytest.mark.parametrize("name", ["SoftActorCritic", "TD3"])
@pytest.mark.sample(1)
def test_action_bounds_do_not_change_the_normalised_policy(name):
    def learned(low, high):
        env, net = probe("Bandit", low=low, high=high), FAST | {"hid_layers": [64], "optim_spec": {"lr": 0.01}}
        session = train(spec_of(name, env, net=net, meta=COMPILED, training_start_step=300, frames=1500))
        score(session)
        return session.evaluator.actor.arrays.action[0].copy()

    for low, high in ([-1, -1], [1, 1]), ([0, 0], [100, 100]), ([-3, 10], [5, 10.5]):
        assert learned(low, high) == pytest.approx([0.5, 0.5], abs=0.1)


@pytest.mark.parametrize("size", [6, 7])
@pytest.mark.parametrize("name", ["SoftActorCritic", "TD3", "CrossQ"])
def test_six_action_dimensions_give_one_target_a_sample(name, size):
    env = probe("Bandit", low=[-1] * 6, high=[1] * 6)
    session = start(spec_of(name, env, memory={"batch_size": size}, training_start_step=9))
    algorithm, (batch,) = session.algorithm, batches_trained_on(session, 10)
    first, second = algorithm.critics.now(batch)
    assert first.shape == (1, size)
    if name != "TD3":
        assert algorithm.draw(batch.next_obs, batch.next_mask).entropy.shape == (1, size)
    errors = algorithm.critic_step(batch)
    assert errors.shape == (1, size)
    if name != "CrossQ":  # whose statistics moved between the two passes
        torch.testing.assert_close(errors, ((first - batch.reward).abs() + (second - batch.reward).abs()) / 2)


@pytest.mark.parametrize(
    ("spec", "told"),
    [
        (
            spec_of("PPO", memory={"name": "PrioritizedReplay"}),
            "PPO cannot learn from PrioritizedReplay. Use OnPolicyBatch",
        ),
        (spec_of("DQN", net={"burn_in": 4}), "It belongs to RecurrentNet"),
        (
            spec_of("DQN", "Pendulum-v1"),
            r"DQN does not support the continuous .* These algorithms do: .*SoftActorCritic, TD3",
        ),
        (spec_of("TD3"), r"TD3 does not support the Discrete .* These algorithms do: .*DQN"),
        (spec_of("PAL", num_step_returns=3), "DQN and AL support n-step returns"),
        (spec_of("PPO", net={"noisy": True}), r"PPO does not use this key. These algorithms do: .*DQN"),
        (spec_of("PPO", net={"type": "DuelingMLPNet"}), "Use MLPNet"),
        (spec_of("VanillaDQN", net={"update_frequency": 9}), "VanillaDQN does not use this"),
        (spec_of("C51", v_min=5, v_max=1), "v_max: must be above v_min"),
        (
            spec_of("C51", net={"loss_spec": {"name": "HuberLoss"}}),
            "loss_spec: CategoricalDQN has its own distributional loss",
        ),
        (spec_of("IQN", net={"loss_spec": {"name": "HuberLoss"}}), "loss_spec: IQN has its own distributional loss"),
        (spec_of("DQN", action_policy="default", explore_var_spec=0.1), "does not use a schedule. Use epsilon_greedy"),
        (
            spec_of("SAC", net={"update_frequency": 9, "polyak_frequency": 4}),
            'polyak_frequency: needs "update_type": "polyak"',
        ),
        (
            spec_of("SAC", net={"actor_update_type": "replace"}),
            "update_type: is set only for the actor, but target networks use the critic's",
        ),
        (
            spec_of("SAC", net={"actor_polyak_coef": 0.1}),
            "polyak_coef: is set only for the actor, but target networks use the critic's",
        ),
        (
            with_agent(spec_of("SAC", net={"polyak_coef": 0.1}), critic_net={"type": "MLPNet"}),
            "polyak_coef: is set only for the actor, but target networks use the critic's",
        ),
        (spec_of("TD3", "Pendulum-v1", action_pdtype="Beta"), "action_pdtype: 'Beta' is not known"),
        (spec_of("DQN", net={"noisy_sigma": 0.1}), 'Set "noisy": true'),
        (spec_of("SARSA", net={"head_gain": 0.1}), "head_gain: SARSA has no policy layer"),
        (spec_of("SAC", net={"log_std_init": 0}), "discrete actions have no standard deviation"),
        (spec_of("SAC", alpha_anneal_frames=100), "lowers fixed_alpha, which is not set"),
        (spec_of("SAC", target_entropy=0.1, entropy_anneal=ANNEAL), "Give only one of them"),
        (
            spec_of("DQN", memory={"max_size": 1e13}, meta={"max_session": 2}),
            r"max_size: this run needs [\d,.]+ TB of memory.*, and the machine has [\d.]+ [GT]B",
        ),
    ],
)
def test_what_cannot_work_is_refused_with_what_would(spec, told):
    with pytest.raises(InputError, match=told):
        checked(spec)


@pytest.mark.parametrize(
    ("name", "net", "expected"),
    [
        ("DQN", {"polyak_coef": 0.1}, {"update_type": "polyak", "polyak_coef": 0.1}),
        ("DQN", {"polyak_coef": 0}, {"update_type": "replace"}),
        ("SAC", {"polyak_frequency": 4}, {"update_type": "polyak", "polyak_frequency": 4}),
        ("SAC", {"update_frequency": 9}, {"update_type": "replace", "update_frequency": 9}),
        ("SAC", {"critic_polyak_coef": 0.005}, {"update_type": "polyak", "polyak_coef": 0.005}),
    ],
)
def test_a_target_key_that_is_set_alone_is_obeyed(name, net, expected):
    resolved = checked(spec_of(name, net=net))
    read_back = checked({"test": resolved.to_dict()})
    for keys in (resolved.critic_net.keys, read_back.critic_net.keys):
        assert {key: getattr(keys, key) for key in expected} == expected


def test_parallel_sessions_count_toward_memory(monkeypatch):
    spec = checked(spec_of("DQN", memory={"max_size": 1e6}))
    one = plan.make_plan(spec).session_bytes
    monkeypatch.setattr("slm_lab.build.footprint.total_memory", lambda: 1.5 * one)
    assert plan.make_plan(spec, parallel=1).session_bytes == one
    with pytest.raises(InputError, match="2 sessions at once"):
        plan.make_plan(spec, parallel=2)


@pytest.mark.parametrize(
    ("spec", "unread"),
    [
        (spec_of("DQN", net={"update_type": "replace", "polyak_coef": 0.1}), ["agent.net.polyak_coef"]),
        (spec_of("DQN", net={"polyak_coef": 0}), ["agent.net.polyak_coef"]),
        (
            spec_of("TD3", "Pendulum-v1", net={"polyak_coef": 0.1, "update_frequency": 9}),
            ["agent.net.update_frequency"],
        ),
        (spec_of("TD3", "Pendulum-v1", net={"update_type": "replace", "update_frequency": 9}), []),
        (spec_of("SAC", fixed_alpha=0.1, alpha_lr=0.1), ["agent.algorithm.alpha_lr"]),
        (spec_of("SAC", alpha_lr=0.1), []),
    ],
)
def test_keys_that_others_switch_off_are_accepted_and_named(spec, unread):
    assert [notice.split()[0] for notice in key_notices(checked(spec))] == unread


@pytest.mark.parametrize(
    ("net", "keys", "expected"),
    [
        ({"Noisy": True}, {}, ("default", "Argmax")),
        ({"noisy": True}, {"explore_var_spec": None}, ("default", "Argmax")),
        ({"noisy": True}, {"action_policy": "boltzmann"}, ("boltzmann", "default")),
    ],
)
def test_a_noisy_net_acts_greedily_unless_told_to_explore(net, keys, expected):
    chosen = checked(spec_of("DQN", net=net, **keys)).algorithm.keys
    assert (chosen.action_policy, chosen.action_pdtype) == expected


def test_quantile_levels_share_their_environments_weight_noise():
    algorithm = start(spec_of("IQN", net={"noisy": True, "hid_layers": [64, 64]})).algorithm
    with weight_noise(algorithm.noisy_layers(), torch.Generator().manual_seed(0), per_row=True):
        values = algorithm.q.head(torch.ones(2, 64), torch.full((2, 3), 0.5))
    torch.testing.assert_close(values, values[:, :1].expand_as(values))
    assert not torch.allclose(values[0], values[1])


def test_head_gain_scales_a_deterministic_actor():
    sessions = (start(spec_of("TD3", "Pendulum-v1", net={"head_gain": gain})) for gain in (1, 0.01))
    plain, scaled = (session.algorithm.actor.head.layer.weight for session in sessions)
    torch.testing.assert_close(scaled, plain * 0.01)


@pytest.mark.parametrize("norm", ["batch_norm", "layer_norm", "critic_batch_norm"])
def test_a_chosen_normalisation_replaces_crossqs_own(norm):
    assert not checked(spec_of("CrossQ", net={norm: True})).critic_net.keys.batch_renorm


class Shifting(gym.Env):
    """Shows a small image of the step, and forbids a different two of four actions at each."""

    observation_space = gym.spaces.Box(0, 255, (1, 16, 16), np.uint8)
    action_space = gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.show()

    def show(self):
        self.mask = self.np_random.permutation([True, True, False, False])
        return self.np_random.integers(40 * self.t + 9, size=(1, 16, 16), dtype=np.uint8), {"action_mask": self.mask}

    def step(self, action):
        assert self.mask[action]
        self.t += 1
        obs, info = self.show()
        return obs, float(action), self.t == 5 and action > 1, self.t == 5 and action <= 1, info


gym.register("Shifting-v0", Shifting, disable_env_checker=True)


@pytest.mark.parametrize("name", [*BY_VALUE, "SoftActorCritic", "CrossQ"])
@pytest.mark.sample(6)
def test_forbidden_actions_reach_neither_the_environment_nor_a_target(name):
    """Whatever is said of an action that is always forbidden, training goes the same way."""

    def losses(favour):
        net = {"type": "MLPNet", "hid_layers": [4], "optim_spec": {"lr": 0}}
        net |= {"dueling": False} if name == "Rainbow" else {}  # a dueling mean spans every action
        rounds = {"time_horizon" if name == "PQN" else "training_frequency": 8}
        session = start(spec_of(name, "Shifting-v0", net=net, **quick_keys(name) | rounds))
        algorithm, batch = session.algorithm, batches_trained_on(session, 32)[-1]
        assert score(session) > 0
        mask = torch.arange(4).expand_as(batch.mask) < 3
        for head in (module for module in algorithm.modules() if isinstance(module, Output)):
            head.layer.bias.data[-1] += favour  # the last action's value, logit or highest atom
        algorithm.meter.drain()
        update = algorithm.update if name in BY_VALUE else algorithm.critic_step
        update(batch._replace(mask=mask, next_mask=mask, action=batch.action % 3))
        return algorithm.meter.drain()["loss"]

    assert losses(50) == pytest.approx(losses(0))


EVERYTHING = {"dueling": True, "noisy": True, "update_type": "polyak", "polyak_coef": 0.1}
WINDOWS = {"type": "RecurrentNet", "fc_hid_layers": [8], "rnn_hidden_size": 8, "seq_len": 2, "burn_in": 2}
SMALL_CONV = {"conv_hid_layers": [[2, 4, 4, 0, 1], [2, 2, 2, 0, 1]], "fc_hid_layers": [8], "type": "ConvNet"}
BATCH_NORM, SEEING = SMALL_CONV | {"normalize": True}, SMALL_CONV | WINDOWS
LEARNED = {"entropy_anneal": ANNEAL, "alpha_lr": 0.1, "log_alpha_min": -0.1, "entropy_penalty_coef": 0.5}
FIXED = {"fixed_alpha": 0.3, "alpha_anneal_frames": 40, "symlog": True, "policy_delay": 2}
slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "env", "net", "keys"),
    [
        ("Rainbow", "Shifting-v0", SEEING, {}),
        ("SAC", "Pendulum-v1", {"hid_layers": [8], "update_type": "polyak"}, LEARNED | {"spectral_norm": True}),
        pytest.param("IQN", "Shifting-v0", SEEING | EVERYTHING, {"num_step_returns": 2, "double": True}, marks=slow),
        pytest.param("DoubleDQN", "Shifting-v0", BATCH_NORM | EVERYTHING, {"training_batch_iter": 2}, marks=slow),
        pytest.param("DPP", "Shifting-v0", SEEING, {"operator": "logsumexp", "eta": 9}, marks=slow),
        pytest.param("DoublePAL", "Shifting-v0", BATCH_NORM, {"action_policy": "boltzmann"}, marks=slow),
        pytest.param("SARSA", "Shifting-v0", BATCH_NORM | {"noisy": True}, {"num_step_returns": 3}, marks=slow),
        pytest.param("SAC", "Shifting-v0", SEEING, LEARNED | {"spectral_norm": True}, marks=slow),
        pytest.param("SAC", "Pendulum-v1", WINDOWS | {"log_std_init": -1}, FIXED | {"num_step_returns": 2}, marks=slow),
        pytest.param("CrossQ", "Shifting-v0", BATCH_NORM, {"target_entropy": 0.3}, marks=slow),
        pytest.param("CrossQ", "Pendulum-v1", WINDOWS, {"num_step_returns": 2, "spectral_norm": True}, marks=slow),
        pytest.param(
            "TD3", "Pendulum-v1", {"hid_layers": [8], "batch_norm": True}, {"num_step_returns": 3}, marks=slow
        ),
    ],
)
@pytest.mark.sample(1)
def test_options_combine_and_compile_to_the_same_steps(name, env, net, keys):
    def changes(compiled):
        replays = name != "SARSA"
        session = start(
            spec_of(
                name,
                {"name": env, "num_envs": 2},
                net=net | {"optim_spec": {"name": "SGD", "lr": 0.004}, "clip_grad_val": 5},
                memory={"name": "PrioritizedReplay", "batch_size": 6, "use_cer": True} if replays else None,
                meta={"compile": compiled},
                training_frequency=8,
                **keys | ({"training_start_step": 16} if replays else {}),
            )
        )
        before = {key: weight.clone() for key, weight in session.algorithm.weights().items()}
        session.advance(56)
        return {key: weight - before[key] for key, weight in session.algorithm.weights().items()}

    eager = changes(False)
    learned = [change for key, change in eager.items() if "normalizer" not in key and "reward_scale" not in key]
    assert max(change.abs().max() for change in learned if change.numel()) > 1e-4
    torch.testing.assert_close(changes(True), eager, rtol=1e-2, atol=1e-5)


@pytest.mark.parametrize("written", ["yes", "True", "on"])
def test_defaults_follow_a_flag_however_it_is_written(written):
    plain, other = (checked(spec_of("DQN", net={"noisy": flag})).to_dict() for flag in (True, written))
    assert plain == other
