"""Classes of the running script work in its own process, and are refused at once for any other."""

import sys
from pathlib import Path

import gymnasium as gym
import pytest
from helpers import checked, spec_of

import slm_lab
from slm_lab.algorithm import ALGORITHMS
from slm_lab.memory import MEMORIES
from slm_lab.net import NETS

WRAPPED = {"name": "CartPole-v1", "wrappers": [{"name": "__main__:MyWrapper"}]}
SHORT = {"frames": 20, "meta": {"eval_episodes": 1}}
SPECS = {
    "agent.algorithm.name": spec_of("__main__:Mine", **SHORT),
    "agent.memory.name": spec_of("DQN", memory={"name": "__main__:MyMemory"}, **SHORT),
    "agent.net.type": spec_of("DQN", net={"type": "__main__:MyNet"}, **SHORT),
    "env.wrappers.0.name": spec_of("Random", WRAPPED, **SHORT),
}


@pytest.fixture(autouse=True)
def _defined_in_the_script(monkeypatch):
    bases = {
        "Mine": ALGORITHMS["PPO"],
        "MyMemory": MEMORIES["Replay"],
        "MyNet": NETS["MLPNet"],
        "MyWrapper": gym.Wrapper,
    }
    for name, base in bases.items():
        monkeypatch.setattr(sys.modules["__main__"], name, type(name, (base,), {"__module__": "__main__"}), False)


@pytest.mark.parametrize("key", SPECS)
def test_workers_are_never_started_but_dev_mode_trains(key):
    with pytest.raises(slm_lab.InputError, match=rf"{key}: other processes cannot load .* or use dev mode"):
        slm_lab.run(SPECS[key], out="run")
    assert not Path("run").exists()
    assert slm_lab.run(SPECS[key], mode="dev").status == "finished"


@pytest.mark.parametrize(
    "spec",
    [spec_of("A3C", net={"type": "__main__:MyNet"}), spec_of("Random", WRAPPED | {"num_envs": 2, "subprocesses": 2})],
)
def test_a_session_with_processes_of_its_own_is_refused_in_any_mode(spec):
    with pytest.raises(slm_lab.InputError, match=r"name it as file\.py:My\w+\.$"):
        checked(spec)


def test_an_id_that_the_script_registers_still_reaches_the_workers(monkeypatch):
    own = gym.envs.registration.EnvSpec("Own-v0", "gymnasium.envs.classic_control:CartPoleEnv")
    monkeypatch.setitem(gym.registry, own.id, own)
    assert slm_lab.run(spec_of("Random", "__main__:Own-v0", **SHORT)).status == "finished"
