"""What a spec need not say: its algorithm, the nets of the run that it starts from, and a space to search."""

import re

import pytest
from helpers import RAW, call, checked, digests, probe, problem, spec_of, write_spec

import slm_lab
from slm_lab.algorithm import ALGORITHMS
from slm_lab.build.search import read_search
from slm_lab.lib.errors import SpecError
from slm_lab.spec.raw import load_raw_spec

pytestmark = pytest.mark.usefixtures("in_process")


def bare(env, frames=1000, **agent):
    spec = spec_of("", env, frames=frames, meta={"eval_episodes": 1, "eval_max_t": 20})
    del spec["test"]["agent"]
    return {"test": spec["test"] | ({"agent": agent} if agent else {})}


@pytest.mark.parametrize(
    ("spec", "algorithm", "memory"),
    [
        (bare("CartPole-v1"), "DoubleDQN", "Replay"),
        (bare("CartPole-v1", 10**6), "PPO", "OnPolicyBatchReplay"),
        (bare("Pendulum-v1", algorithm={"name": " Auto", "gamma": 0.9}), "SimbaV2", "Replay"),
        (bare("Pendulum-v1", 10**6), "PPO", "OnPolicyBatchReplay"),
        (bare(problem("Workshop")), "PPO", "OnPolicyBatchReplay"),
        (bare(problem("GoalLine")), "DoubleDQN", "HindsightReplay"),
        (bare(problem("GoalLine"), memory={"name": "Replay"}), "DoubleDQN", "Replay"),
        (bare({"name": "Pendulum-v1", "normalize_reward": False}), "SoftActorCritic", "Replay"),
        (bare(problem("Line")), "DoubleDQN", "Replay"),
        (bare(problem("Blind")), "MAPPO", "OnPolicyBatchReplay"),
        (bare("CartPole-v1", curiosity="RND"), "PPO", "OnPolicyBatchReplay"),
        (bare("CartPole-v1", algorithm={"lam": 0.9}), "PPO", "OnPolicyBatchReplay"),
        (bare("CartPole-v1", 10**6, memory={"batch_size": 8}), "DoubleDQN", "Replay"),
        (bare("Pendulum-v1", net={"hid_layers": [64, 32]}), "SoftActorCritic", "Replay"),
        (bare("Pendulum-v1", net={"hid_layers_activation": "Tanh"}), "SoftActorCritic", "Replay"),
    ],
)
def test_auto_chooses_from_the_spec_and_the_spaces(spec, algorithm, memory):
    agent = checked(spec).to_dict()["agent"]
    assert (agent["algorithm"]["name"], agent["memory"]["name"]) == (algorithm, memory)


def test_a_misspelt_key_is_named():
    with pytest.raises(SpecError, match=r"agent\.algorithm\.gama.*Did you mean 'gamma'.*`auto` chose DoubleDQN"):
        checked(bare("CartPole-v1", algorithm={"gama": 0.9}))


def test_check_says_why_and_what_a_search_would_try(capsys):
    status, output, _ = call(capsys, "check", write_spec(bare("CartPole-v1", algorithm={"gamma": 0.9})))
    assert status == 0
    assert "DoubleDQN, chosen by auto: the run has only 1,000 frames" in output
    assert "agent.net.optim_spec.lr__loguniform: [0.0001, 0.003]" in output
    assert "gamma__" not in output


def test_a_run_that_is_made_longer_keeps_the_choice(monkeypatch):
    slm_lab.run(bare("CartPole-v1", 200, algorithm={"name": "auto"}), out="run")
    monkeypatch.setattr("slm_lab.spec.agent.auto.FEW_FRAMES", 1)
    result = slm_lab.run(bare("CartPole-v1", 300, algorithm={"name": "auto"}), mode="train@run")
    assert result.folder.read_spec(0)["agent"]["algorithm"]["name"] == "DoubleDQN"
    assert result.sessions_df.frames.tolist() == [300]


@pytest.mark.parametrize("weights_file", [False, True])
def test_init_from_takes_the_nets_and_the_preprocessing(weights_file):
    env = {"name": "CartPole-v1", "frame_stack": 2} | RAW
    net = {"hid_layers": [7], "hid_layers_activation": "ELU", "optim_spec": {"lr": 0.5}}
    source = slm_lab.run(spec_of("C51", env, frames=200, net=net, num_atoms=11, v_max=30), out="source")
    path = source.folder.weights(0, 0, best=True) if weights_file else source.path
    tuned = slm_lab.run(bare("CartPole-v1", 10, init_from=str(path)), out="tuned")
    assert digests("tuned") == digests("source")  # it ends before its first round
    spec = tuned.folder.read_spec(0)
    assert spec["env"] == source.folder.read_spec(0)["env"] | {"max_frame": 10}
    assert [spec["agent"]["algorithm"][key] for key in ("name", "num_atoms", "v_max")] == ["CategoricalDQN", 11, 30]
    assert (spec["agent"]["net"]["hid_layers_activation"], spec["agent"]["net"]["optim_spec"]["lr"]) == ("ELU", 1e-3)
    with pytest.raises(SpecError, match='hid_layers_activation: was "ELU"'):
        checked(bare("CartPole-v1", init_from=str(path), net={"hid_layers_activation": "Tanh"}))


@pytest.mark.parametrize("name", [name for name, cls in ALGORITHMS.items() if cls.has_nets])
@pytest.mark.sample(6)
def test_the_default_search_space_suits_each_algorithm(name, monkeypatch):
    monkeypatch.setattr("slm_lab.build.plan.check_dataset", lambda spec, algorithm: None)
    env = "CartPole-v1" if "discrete" in ALGORITHMS[name].actions else "Pendulum-v1"
    search = read_search(load_raw_spec(spec_of(name, problem("Blind") if name == "MAPPO" else env)))
    assert "agent.net.optim_spec.lr" in [dimension.path for dimension in search.sampled]
    assert not search.notices


@pytest.mark.integration
def test_a_search_without_a_block_leaves_the_keys_that_are_set():
    meta = {"max_trial": 2, "search_confirm": {"trials": 0}, "eval_episodes": 1}
    result = slm_lab.run(spec_of("PPO", frames=600, gamma=0.7, meta=meta), mode="search", out="search")
    specs = [result.folder.read_spec(trial)["agent"] for trial in (0, 1)]
    assert [spec["algorithm"]["gamma"] for spec in specs] == [0.7, 0.7]
    assert specs[0]["net"]["optim_spec"]["lr"] != specs[1]["net"]["optim_spec"]["lr"]
    assert digests("search")[0] != digests("search")[1]


def test_auto_chooses_once_for_a_whole_search():
    spec = bare("CartPole-v1")
    spec["test"]["search"] = {"agent.algorithm.lam__choice": [0.8, 0.9]}
    search = read_search(load_raw_spec(spec))
    assert search.base.label == search.spec_for({"agent.algorithm.lam": 0.8}).label == "PPO"


def fine_tuning(source, env):
    return checked(bare(env, init_from=str(slm_lab.run(source).path)))


def test_init_from_keeps_hindsight():
    spec = fine_tuning(bare(problem("GoalLine"), 10), problem("GoalLine"))
    assert (spec.memory.keys.name, spec.algorithm.keys.num_step_returns) == ("HindsightReplay", 1)


def test_defaults_follow_what_init_from_brings():
    spec = fine_tuning(bare("Pendulum-v1", 10, algorithm={"name": "PPO", "action_pdtype": "Beta"}), "Pendulum-v1")
    assert (spec.algorithm.keys.action_pdtype, spec.algorithm.keys.noise_steps_spec) == ("Beta", None)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({"reward_scale": 0.5}, {}, (0.5, False, 100)),
        ({}, {"reward_scale": 0.5}, (0.5, "auto", 5)),
        ({}, {"normalize_reward": False}, (None, False, 100)),
    ],
)
def test_init_from_keeps_a_support_and_its_units_together(before, after, expected):
    task = {"name": "CartPole-v1"}
    spec = fine_tuning(bare(task | before, 10, algorithm={"name": "C51"}), task | after)
    assert (spec.env.reward_scale, spec.env.normalize_reward, spec.algorithm.keys.v_max) == expected


def test_small_returns_are_printed_with_their_figures(capsys):
    _, output, _ = call(capsys, "run", write_spec(bare(probe("Bandit", low=[0], high=[1]), 10)))
    assert re.search(r"Final evaluation return: -0\.\d\d", output)
