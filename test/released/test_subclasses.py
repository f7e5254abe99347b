"""Programs written from the released docs still train, and each of their overrides still has its effect."""

import shutil
from itertools import count
from pathlib import Path

import pytest
from helpers import RAW, call, digests, write_spec
from released.common import DQN_KEYS, NETS, PPO_KEYS, RELEASED_0_2, first_json, short

import slm_lab

pytestmark = pytest.mark.integration

FILE = Path(__file__).with_name("variants.py")
PATHS = [("plain", False), ("recurrent", False), ("plain", True)]
EXAMPLES = ["own_algorithm", "own_env", "own_variant", "own_transform", "own_memory", "own_net"]
BONUS = {"name": "linear_decay", "start_val": 0.5, "end_val": 0.1}
FRESH_NOISE = {"noise_steps_spec": None}  # as an `explore` of one's own draws it


@pytest.fixture
def train():
    numbers = count()

    def train(algorithm, **keys):
        spec = short(algorithm if algorithm in ("PPO", "DQN", "AL") else f"{FILE}:{algorithm}", **keys)
        result = slm_lab.run(spec, mode="dev", out=f"run{next(numbers)}")
        assert result.summary["trials"][0]["compiled"] == spec["test"]["meta"]["compile"]
        assert result.train_df.opt_step.iloc[-1] > 0
        return result

    return train


def assert_same_training(variant, built_in, columns=("opt_step", "loss", "grad_norm")):
    for column in columns:
        assert list(variant.train_df[column]) == pytest.approx(list(built_in.train_df[column]), rel=1e-5), column
    assert digests(variant.path) == digests(built_in.path)


@pytest.mark.parametrize(("net", "compiled"), PATHS)
def test_restating_dqn_gives_its_weights(train, net, compiled):
    memory = {"name": "PrioritizedReplay", "batch_size": 8}
    keys = DQN_KEYS | {"net": NETS[net], "memory": memory, "double": True, "num_step_returns": 2}
    keys |= FRESH_NOISE
    assert_same_training(*(train(name, meta={"compile": compiled}, **keys) for name in ("RestatedDQN", "DQN")))


@pytest.mark.parametrize("net", NETS)
def test_overrides_turn_dqn_into_advantage_learning(train, net):
    keys = DQN_KEYS | {"memory": {"name": "PrioritizedReplay", "batch_size": 8}, "num_step_returns": 1}
    keys |= {"env": {"normalize_reward": False}}  # the unit would follow gamma, which the variant leaves aside
    net = NETS[net] | {"hid_layers_activation": "Tanh", "update_frequency": 48, "optim_spec": {"lr": 0.1}}
    net |= {"dueling": True}
    variant = train("GapDQN", net=net, double=True, **keys)
    net |= {"loss_spec": {"name": "L1Loss"}}
    assert_same_training(variant, train("AL", net=net, alpha=0.25, gamma=0.5, double=True, **keys))
    assert list(variant.train_df.gap) == [0.25] * 3


def test_an_own_head_exploration_and_backup_give_the_values_worked_out(train):
    """Each step of SGD on (q - 5)^2 at a rate of 1/4 halves the error, which starts at 4."""
    net = NETS["plain"] | {"optim_spec": {"name": "SGD", "lr": 0.25}, "lr_scheduler_spec": None}
    result = train("StubbornDQN", env=RAW, net=net, training_frequency=32, training_iter=1, training_start_step=0)
    assert list(result.train_df.q_value) == pytest.approx([1, 3, 4])
    assert list(result.train_df.td_error) == pytest.approx([4, 2, 1])
    assert list(result.train_df.loss) == pytest.approx([16, 4, 1])


@pytest.mark.parametrize("net", NETS)
def test_restating_ppo_gives_its_weights(train, net):
    keys = PPO_KEYS | {"net": NETS[net], "entropy_coef_spec": BONUS}
    variant = train("RestatedPPO", memory={"name": f"{FILE}:LastRollout"}, **keys)
    assert_same_training(variant, train("PPO", **keys), ("opt_step", "loss", "policy_loss", "value_loss", "entropy"))


@pytest.mark.parametrize(("net", "compiled"), PATHS)
@pytest.mark.sample(1)
def test_overrides_of_ppo_do_what_the_matching_keys_do(train, net, compiled):
    """Every factor is a power of two, so the weights are equal to the last bit."""
    keys = PPO_KEYS | {"normalize_advantages": "none", "meta": {"compile": compiled}}
    variant = train("TunedPPO", net=NETS[net], env={"num_envs": 2, "normalize_reward": False}, bonus_spec=BONUS, **keys)
    keys |= {"entropy_coef_spec": BONUS, "policy_loss_coef": 2.0, "val_loss_coef": 0.25}
    net = NETS[net] | {"loss_spec": {"name": "L1Loss"}}
    built_in = train("PPO", net=net, env={"num_envs": 2, "reward_scale": 0.25}, **keys)
    assert_same_training(variant, built_in)
    assert list(variant.train_df.share) == [0.25] * 3
    assert list(variant.train_df.bonus) == list(built_in.train_df.entropy_coef)


def test_check_shows_own_keys_and_refuses_bad_values(capsys):
    status, out, messages = call(capsys, "check", write_spec(short(f"{FILE}:TunedPPO")))
    assert (status, first_json(out)["agent"]["algorithm"]["share"]) == (0, 0.25)
    status, _, messages = call(capsys, "check", write_spec(short(f"{FILE}:GapDQN", gap="wide")))
    assert status == 2
    assert "agent.algorithm.gap" in messages


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.sample(2)
def test_the_released_examples_still_learn(name, capsys):
    """The best return in the corridor is 0.6."""
    shutil.copytree(RELEASED_0_2 / "examples", "examples")
    frames = 2000 if name in ("own_memory", "own_algorithm", "own_net") else 768
    sets = ["-s", f"env.max_frame={frames}", "-s", "meta.compile=false", "-s", "meta.eval_episodes=1"]
    status, _, messages = call(capsys, "run", "examples/specs.yaml", name, "dev", "--out", "run", *sets)
    assert status == 0, messages
    assert slm_lab.Result("run").metrics()["eval_return"] == pytest.approx(0.6)


@pytest.mark.parametrize("env", ["walk.py:Walk", "market.py:Market"])
def test_the_released_example_environments_still_train(env):
    spec = short("PPO", env={"name": f"{RELEASED_0_2}/examples/{env}", "num_envs": 2}, **PPO_KEYS)
    assert list(slm_lab.run(spec, mode="dev", out="run").train_df.frame) == [32, 64, 96]
