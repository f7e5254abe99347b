"""By default a learner does the same whatever the units of observations and rewards."""

from contextlib import closing

import numpy as np
import pytest
import torch
from helpers import HERE, LEARNERS, OFFLINE, RECURRENT, checked, cli, score, spec_of, start, train, with_agent
from resuming import assert_resumes_exactly, small

import slm_lab
from slm_lab.algorithm import ALGORITHMS, keys_of
from slm_lab.algorithm.parts.reward_scale import ReturnStatistics, RewardScale
from slm_lab.build.factories import make_algorithm
from slm_lab.lib.batch import blank_batch
from slm_lab.lib.errors import SpecError
from slm_lab.lib.spaces import Leaf, ObsSpace
from slm_lab.net import Preprocess

PLAIN = {"gain": 1.0, "prize": 1.0}
# Powers of two change no rounding, so the runs must agree to the last bit.
EXACT = [{"gain": 2.0**20, "prize": 2.0**-20}, {"gain": 2.0**-30, "prize": 2.0**20}]
AWKWARD = [{"gain": 400.0, "offset": -3e4, "prize": 1e-6}, {"gain": 1e-5, "offset": 0.01, "prize": 1e6}]
IN_ONE_PROCESS = {"num_workers": 0, "num_actors": 0}


def task(name, **kwargs):
    return {"name": f"{HERE / 'unit_probes.py'}:{name}", "kwargs": kwargs}


def gauge(algorithm, **kwargs):
    return task("Gauge", continuous="discrete" not in ALGORITHMS[algorithm].actions, **kwargs)


def learned(spec):
    """The trained nets' weights, without the statistics, which are in the task's units."""
    with closing(train(spec)) as session:
        assert session.algorithm.gradient_steps > 1
        return torch.cat([optimizer.weights for optimizer in session.algorithm.optimizers]).tolist()


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.sample(15)
def test_other_units_give_the_same_weights(name):
    def weights(units):
        keys = {"training_frequency": 8} if name in ("ActorCritic", "SIL", "IMPALA") else {}
        return learned(small(name, gauge(name, length=3, **units), frames=80, **keys))

    assert weights(EXACT[0]) == weights(PLAIN) == weights(EXACT[1])


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("PPO", {"net": RECURRENT}),
        ("DQN", {"net": RECURRENT}),
        ("DQN", {"memory": {"name": "PrioritizedReplay"}, "net": {"loss_spec": {"name": "SmoothL1Loss"}}}),
        ("DQN", {"meta": {"compile": True}}),
    ],
    ids=["recurrent PPO", "recurrent DQN", "priorities and Huber's loss", "compiled"],
)
def test_so_they_do_with_other_parts(name, keys):
    def weights(units):
        spec = small(name, gauge(name, length=3, **units), frames=80, **keys)
        return learned(with_agent(spec, memory=spec["test"]["agent"]["algorithm"].pop("memory", {})))

    assert weights(EXACT[0]) == weights(PLAIN)


@pytest.mark.parametrize("name", ["MAPPO", "DQN"])
@pytest.mark.parametrize("share_nets", ["by_spaces", "never"])
def test_so_they_do_for_several_agents(name, share_nets):
    def weights(units):
        return learned(small(name, task("Gauges", **units) | {"share_nets": share_nets}, frames=80))

    assert weights(EXACT[0]) == weights(PLAIN)


def test_rewards_that_only_hindsight_pays_are_scaled():
    def weights(prize):
        return learned(with_agent(small("DQN", task("Needle", prize=prize)), memory={"name": "HindsightReplay"}))

    assert weights(2.0**20) == weights(1.0)


@pytest.mark.integration
@pytest.mark.parametrize("units", AWKWARD, ids=["tiny rewards", "huge rewards"])
@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.sample(9)
def test_a_probe_is_solved_in_any_units(name, units):
    fields = keys_of(name).model_fields
    keys = {key: value for key, value in (IN_ONE_PROCESS | {"critic_updates": 1}).items() if key in fields}
    frames = 200 if "policy_delay" in fields else 700 if "training_start_step" in fields else 2100
    frames *= 3 if name in ("PQN", "TD3", "SimbaV2") else 1  # which start slowly in plain units too
    spec = spec_of(name, gauge(name, **units), frames=frames, meta={"eval_episodes": 30}, **keys)
    with closing(train(spec)) as session:
        assert score(session) == pytest.approx(units["prize"])


@pytest.mark.integration
@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize("units", AWKWARD, ids=["tiny rewards", "huge rewards"])
@pytest.mark.sample(1)
def test_it_is_solved_from_logs_in_any_units(units):
    pytest.importorskip("minari")
    env = task("Gauge", continuous=True, length=20, **units)
    teacher = spec_of("PPO", env, frames=1600, gamma=0.0)
    slm_lab.run(teacher, out="teacher")
    assert cli("record", "teacher", "--last", "--sample", "--episodes", 40, "--out", "logs").returncode == 0
    for name in OFFLINE:
        with closing(train(with_agent(spec_of(name, env, frames=300, gamma=0.0), dataset="logs"))) as session:
            assert score(session) >= 19 * units["prize"], name


def test_the_default_support_of_c51_holds_returns_of_600():
    algorithm = train(spec_of("C51", task("Gamble"), frames=1000)).algorithm
    values = algorithm.action_values(algorithm.q, torch.ones(1, 1), None) * algorithm.reward_scale.unit
    assert values.ravel().tolist() == pytest.approx([70, 300], rel=0.15)


@pytest.mark.parametrize("keys", [{"alpha_init": 20}, {"alpha_init": 1e-3, "log_alpha_min": -5}])
def test_a_first_temperature_outside_its_bounds_is_refused(keys):
    with pytest.raises(SpecError, match=r"alpha_init: .*outside log_alpha_min and log_alpha_max"):
        checked(spec_of("SAC", **keys))
    checked(spec_of("SAC", log_alpha_max=-1))


@pytest.mark.parametrize(
    ("name", "amounts"),
    [
        ("PPO", ["value"]),
        ("DQN", ["q_value", "td_error"]),
        ("CategoricalDQN", ["q_value"]),
        ("SoftActorCritic", ["q_value", "td_error", "alpha"]),
    ],
)
def test_values_are_reported_in_the_tasks_units(name, amounts):
    def reported(prize):
        with closing(start(small(name, gauge(name, prize=prize), meta={"log_frequency": 1000}))) as session:
            session.advance(100)
            return session.algorithm.meter.drain()

    plain = reported(1.0)
    assert reported(1024.0) == pytest.approx(plain | {key: 1024 * plain[key] for key in amounts})


@pytest.mark.parametrize(
    ("name", "keys", "env", "scaled"),
    [
        ("C51", {}, {}, "auto"),
        ("C51", {"v_max": 500}, {}, False),
        ("C51", {"v_max": 3}, {"normalize_reward": "auto"}, "auto"),
        ("SAC", {"fixed_alpha": 0.2}, {}, False),
        ("SAC", {"log_alpha_min": -2}, {}, False),
        ("DQN", {"action_policy": "boltzmann"}, {}, False),
        ("DQN", {"action_policy": "boltzmann", "action_pdtype": "Argmax"}, {}, "auto"),
        ("PPO", {}, {"reward_scale": 0.1}, False),
        ("PPO", {}, {"reward_scale": -1}, "auto"),
        ("SimbaV2", {"fixed_alpha": 0.2}, {"name": "Pendulum-v1", "reward_scale": 0.1}, "auto"),
    ],
)
def test_an_amount_of_reward_that_a_spec_sets_keeps_its_units(name, keys, env, scaled):
    assert checked(spec_of(name, {"name": "CartPole-v1"} | env, **keys)).env.normalize_reward == scaled


@pytest.mark.parametrize(
    ("rewards", "unit"),
    [([0, 0], 1), ([0, 0, 0, -8], 8), ([1] * 10, np.std(np.arange(10))), ([1] * 10 + [0] * 990, 10 / 5)],
    ids=["none", "largest reward", "deviation", "largest return"],
)
def test_the_unit_of_reward_has_its_known_value(rewards, unit):
    scale = RewardScale(largest_return=5)
    rollout = blank_batch(checked(spec_of("PPO")).spaces, 0, len(rewards), 1)
    rollout.reward[:, 0] = rewards
    rollout.first[:] = False
    ReturnStatistics(scale, gamma=1.0, columns=1)(rollout)
    assert float(scale.unit) == pytest.approx(unit)


@pytest.mark.parametrize("name", ["DQN", "IQN", "SoftActorCritic", "REDQ"])
def test_first_action_values_are_small_beside_scaled_rewards(name):
    def first_size(normalize_reward):
        env = {"name": "CartPole-v1", "normalize_reward": normalize_reward}
        algorithm = make_algorithm(checked(spec_of(name, env)))
        net = algorithm.nets[-1]
        features = torch.ones(1, 1, 4)
        values = algorithm.action_values(net, features, None) if name == "IQN" else net(features)
        return float(values.detach().abs().max())

    assert first_size("auto") == pytest.approx(0.01 * first_size(False), rel=1e-3)


def test_only_measurements_are_standardised():
    leaves = {
        "pixels": Leaf(path=("pixels",), shape=(8, 8), layout="hw", pixels=True),
        "field": Leaf(path=("field",), shape=(2, 3, 3), layout="chw"),
        "vector": Leaf(path=("vector",), shape=(3,)),
        "category": Leaf(path=("category",), shape=(), categories=(2,), start=(5,)),
    }
    rng = np.random.default_rng(0)
    pixels = rng.integers(256, size=(500, 64))
    field = rng.normal(size=(500, 2, 9)) + np.arange(9) + np.array([[300], [-1]])
    flag = rng.random(500) < 0.1
    vector = np.stack([rng.normal(1e3, 5, 500), flag, np.full(500, 293.15)], 1)
    frames = np.concatenate([pixels, field.reshape(500, -1), vector, 5 + flag[:, None]], 1, dtype=np.float32)
    preprocess = Preprocess(ObsSpace(leaves=tuple(leaves.values())), "auto", 10.0, scale_pixels=True)
    for block in np.split(frames, [1, 100]):
        preprocess.normalizer.absorb(block)
    preprocess.normalizer.publish()

    frames[:, -2] = 400  # the constant changes after training
    (seen_pixels, seen_field), seen = preprocess(torch.from_numpy(frames))
    by_channel = (field - field.mean((0, 2), keepdims=True)) / field.std((0, 2), keepdims=True)
    standardised = (vector[:, 0] - vector[:, 0].mean()) / vector[:, 0].std()
    np.testing.assert_allclose(seen_pixels.flatten(1), pixels / 255, atol=1e-6)
    np.testing.assert_allclose(seen_field.flatten(2), by_channel, atol=1e-4)
    np.testing.assert_allclose(seen, np.stack([standardised, flag, 0 * flag, ~flag, flag], 1), atol=1e-4)


def test_a_resume_is_exact_while_short_rollouts_wait_to_be_counted():
    assert_resumes_exactly(small("DQN", task("Gauge", length=7) | {"num_envs": 1}, training_frequency=1))
