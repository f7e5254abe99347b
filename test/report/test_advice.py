"""The lab accepts every key and value that a finding advises, for the kind of run that got the finding."""

import re
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pydash
import pytest
from helpers import checked, problem, spec_of, with_agent
from report.made_up import Session, make_run, ramp

import slm_lab
from slm_lab.build.factories import make_algorithm
from slm_lab.data.writing import write_dataset
from slm_lab.session.gauges import GAUGES

RAW = {"normalize_obs": False, "normalize_reward": False}
CARTPOLE = {"name": "CartPole-v1"} | RAW
PENDULUM = {"name": "Pendulum-v1"} | RAW
POOR = ramp(9, 9)
EXPLODING = np.geomspace(1, 1e9, 30)
# Between them, these tables give every finding that a kind of run can have.
TROUBLES = [
    Session(POOR, {"obs_size": 900, "reward_size": 1e4}, noise=10),
    Session(POOR, {"entropy": ramp(0.69, -9, -9, -9, -9), "value": EXPLODING, "q_value": EXPLODING}, noise=10),
    Session(POOR, {"entropy": -9, "weight_change": 0.01}, noise=10),
    Session(POOR, {"entropy": 9, "explore_var": 1, "entropy_coef": 1, "alpha": 5}, noise=10),
    Session(POOR, {"weight_change": 0.01}, noise=10),
    Session(POOR, noise=10),
    Session(ramp(0, 0)),
    Session(ramp(20, 500, 500, 500, 15, 15), noise=10),
    Session(ramp(20, 300), noise=10),
]


def offline(name):
    pytest.importorskip("minari")
    env = gym.make("Pendulum-v1")
    episode = {"observations": np.zeros((3, 3), np.float32), "actions": np.zeros((2, 1), np.float32)}
    episode |= {"rewards": np.zeros(2), "terminations": [False, False], "truncations": [False, True]}
    write_dataset(Path("logs"), env.observation_space, env.action_space, [episode], {})
    return with_agent(spec_of(name, PENDULUM), dataset="logs")


def fine_tuned():
    slm_lab.run(spec_of("A2C", CARTPOLE, frames=8, meta={"eval_episodes": 1}), mode="dev", out="source")
    return with_agent(spec_of("A2C", CARTPOLE), init_from="source")


KINDS = {
    "PPO": lambda: spec_of("PPO", CARTPOLE),
    "PPO with a lag and one net": lambda: spec_of("PPO", PENDULUM, policy_lag=1, net={"shared": True}),
    "IMPALA": lambda: spec_of("IMPALA", CARTPOLE),
    "Reinforce": lambda: spec_of("Reinforce", PENDULUM, net={"log_std_init": -7}),
    "DQN": lambda: spec_of("DQN", CARTPOLE, explore_var_spec=0),
    "Rainbow": lambda: spec_of("Rainbow", CARTPOLE),
    "SAC, annealed": lambda: spec_of("SAC", PENDULUM, fixed_alpha=5, alpha_anneal_frames=10**6),
    "SimbaV2": lambda: spec_of("SimbaV2", PENDULUM),
    "TD3": lambda: spec_of("TD3", PENDULUM),
    "several agents": lambda: spec_of("MAPPO", problem("Blind") | RAW),
    "fine-tuned": fine_tuned,
    "BC": lambda: offline("BC"),
    "IQL": lambda: offline("IQL"),
    "a rule": lambda: spec_of("Random"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_lab_accepts_what_is_advised(kind):
    spec = KINDS[kind]()
    resolved = checked(spec)
    stored = resolved.to_dict()
    options = {block: stored[block] for block in ("agent", "env", "meta")}
    options |= {"action": resolved.spaces.action.model_dump(mode="json"), "offline": bool(resolved.offline)}
    algorithm = make_algorithm(resolved)
    recorded = [*algorithm.meter.names, *algorithm.settings(), *GAUGES]
    sessions = [replace(session, columns=pydash.pick(session.columns, *recorded)) for session in TROUBLES]
    results = [make_run(f"run{i}", session, step=300, **options) for i, session in enumerate(sessions)]
    findings = [finding for result in results for finding in result.findings()]
    assert bool(findings) == (kind != "a rule")

    sets = set()
    for finding in findings:
        advised = dict(re.findall(r"([a-z_.]+)=(\S+?)[.,]?(?= |$)", finding.advice))
        assert all(pydash.has(stored, key) for key in finding.keys), finding
        sets.add(tuple(f"{key}={value}" for key, value in advised.items()))
    for advised in sets - {()}:
        checked(spec, advised)
