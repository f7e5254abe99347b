"""Environments, algorithms, memories and nets in the user's own files, and the examples in docs/."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import HERE, RECURRENT, checked, cli, probe, score, spec_of, summary_of, train, write_spec

import slm_lab
from slm_lab.build import make_plan
from slm_lab.build.resolve import resolve
from slm_lab.experiment.control import Session
from slm_lab.lib.errors import InputError
from slm_lab.spec.raw import load_raw_spec

pytestmark = pytest.mark.integration

EXAMPLES = HERE.parent / "docs/examples"
ENV = """
import gymnasium as gym
from payment import PAY

class Mine(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, PAY, True, False, {}

if "my_env" in __name__:
    gym.register("Mine-v0", "my_env:Mine")
"""
PLAY = """
import sys, slm_lab
for run in sys.argv[1:]:
    policy = slm_lab.load_policy(run)
    env = policy.make_env()
    print(env.step(policy(env.reset()[0]))[1])
"""


def project(folder, env, pay):
    Path(folder).mkdir()
    Path(folder, "my_env.py").write_text(ENV)
    Path(folder, "payment.py").write_text(f"PAY = {pay}")
    return write_spec(spec_of("PPO", env, frames=8, time_horizon=8, meta={"eval_episodes": 1}), f"{folder}/spec.json")


def test_an_environment_beside_the_spec_trains_and_loads_from_anywhere_even_once_it_is_gone():
    Path("elsewhere").mkdir()
    Path("elsewhere/payment.py").write_text("PAY = -1")  # `python -m` would find this one first
    project("mes expériences", "my_env.py:Mine", 3)
    project("registered", "my_env:Mine-v0", 5)
    job = {f"{folder}/spec.json": {"test": "train"} for folder in ("mes expériences", "registered")}
    done = cli("run", f"../{write_spec(job, 'job.json')}", "--out", "../runs", cwd="elsewhere")
    assert done.returncode == 0, done.stderr
    runs = sorted(Path("runs").resolve().iterdir())
    assert [summary_of(run)["trials"][0]["sessions"][0]["eval_return"] for run in runs] == [3, 5]
    shutil.rmtree("mes expériences")
    Path("registered/payment.py").write_text("PAY = 'changed since'")
    played = subprocess.run([sys.executable, "-c", PLAY, *runs], cwd="elsewhere", capture_output=True, text=True)
    assert played.stdout.split() == ["3", "5"], played.stderr


def test_helpers_of_one_name_in_two_folders_never_mix():
    first, second = project("first", "my_env.py:Mine", 1), project("second", "my_env.py:Mine", 2)
    assert [score(train(spec)) for spec in (first, second, first)] == [1, 2, 1]


@pytest.mark.parametrize(
    ("key", "code", "told"),
    [
        ("env.name", "x = (", r"own\.py could not be imported: SyntaxError"),
        ("env.name", "\n1 / 0", r"ZeroDivisionError.*own\.py, line 2"),
        ("env.name", "raise SystemExit(4)", "could not be imported: SystemExit"),
        ("env.name", "class Owns: pass", "has no Own. Did you mean 'Owns'"),
        ("agent.algorithm.name", "class Own: pass", r"should be a subclass of slm_lab\.extend\.Algorithm"),
        ("agent.algorithm.name", "class Own(PPO): Keys = Keys", r"Keys of .* slm_lab\.extend\.AlgorithmKeys"),
        ("agent.memory.name", "class Own(Memory): pass", "must define add, layout, request, sample"),
        ("agent.memory.name", "class Own(Replay): pass", "PPO cannot learn from"),
        ("agent.net.type", "Own = 3", r"should be a subclass of torch\.nn\.Module"),
        ("agent.net.type", "from torch.nn import ReLU as Own", "agent: could not be made"),
    ],
)
def test_a_fault_in_the_users_file_is_explained(key, code, told):
    Path("own.py").write_text("from slm_lab.extend import *\n" * key.startswith("agent") + code)
    with pytest.raises(InputError, match=told):
        checked(spec_of("PPO"), [f"{key}=own.py:Own"])


def test_a_users_classes_keep_keys_that_slm_lab_ignores_in_its_own():
    Path("hydra.py").write_text(
        "from torch import nn\nfrom slm_lab.extend import *\nclass Mine(PPO): pass\n"
        "class MyMLPNet(nn.Flatten):\n"
        "    class Keys(Keys, frozen=True):\n        normalize: bool = False\n"
        "    def __init__(self, keys, shape): super().__init__()\n"
    )
    spec = checked(spec_of("hydra.py:Mine", net={"type": "hydra.py:MyMLPNet", "shared": True, "normalize": True}))
    assert (spec.net.keys.shared, spec.net.keys.normalize, spec.notices) == (True, True, ())


def example(name, *sets):
    return load_raw_spec(EXAMPLES / "specs.yaml", name, sets)


@pytest.mark.parametrize("name", ["own_env", "own_algorithm", "own_transform", "own_memory", "own_net"])
@pytest.mark.sample(1)
def test_each_example_learns_the_shortest_walk(name):
    assert Session(example(name, "meta.compile=false"), "run").launch().status == "finished"
    assert summary_of("run")["trials"][0]["sessions"][0]["eval_return"] == pytest.approx(0.6)
    policy = slm_lab.load_policy("run")
    assert [policy(place) for place in range(5)] == [1] * 5


@pytest.mark.parametrize(("net", "recalls"), [(RECURRENT, True), ({}, False)], ids=["recurrent", "plain"])
def test_the_example_algorithm_recalls_a_cue_if_its_net_is_recurrent(net, recalls):
    name, env = f"{EXAMPLES}/weighted_regression.py:WeightedRegression", probe("Cue") | {"num_envs": 8}
    net, meta = net | {"optim_spec": {"lr": 0.01}}, {"compile": recalls, "eval_episodes": 40}
    session = train(spec_of(name, env, net=net, meta=meta, frames=20_000, training_frequency=48, minibatch_size=192))
    assert (score(session) == 1) == recalls


def test_the_example_algorithm_is_short_and_uses_public_names_alone():
    source = (EXAMPLES / "weighted_regression.py").read_text()
    assert set(re.findall(r"slm_lab[\w.]*", source)) == {"slm_lab.extend", "slm_lab.lib.math_util"}
    assert len(source.splitlines()) < 150


@pytest.mark.parametrize(
    ("name", "setting", "told"),
    [
        ("own_algorithm", "agent.algorithm.temprature=1", "Did you mean 'temperature'"),
        ("own_algorithm", "agent.algorithm.temperature=0", "temperature: should be greater than 0"),
        ("own_memory", "agent.memory.candidates=0", "candidates: should be greater than or equal to 1"),
        ("own_net", "agent.net.widht=8", "Did you mean 'width'"),
        ("own_net", "agent.net.critic_blocks=many", "critic_blocks: should be a valid integer"),
    ],
)
def test_an_examples_own_keys_are_validated(name, setting, told):
    with pytest.raises(InputError, match=told):
        resolve(example(name, setting))


def test_a_class_is_compiled_only_if_it_says_so_and_then_learns_the_same():
    shutil.copytree(EXAMPLES, "copy")
    source = Path("copy/weighted_regression.py")
    source.write_text(source.read_text().replace("compilable = True", ""))
    assert make_plan(resolve(example("own_algorithm", "env.max_frame=1e6"))).compiled
    assert not make_plan(resolve(load_raw_spec("copy/specs.yaml", "own_algorithm", ["env.max_frame=1e6"]))).compiled
    net = {"type": f"{EXAMPLES}/residual_net.py:ResidualNet"}
    name, losses = f"{EXAMPLES}/weighted_regression.py:WeightedRegression", []
    for compiled in (False, True):
        session = train(spec_of(name, net=net, meta={"compile": compiled}, frames=32, training_frequency=16))
        losses.append(session.algorithm.meter.drain()["loss"])
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)


@pytest.mark.parametrize(("name", "env"), [("SAC", "Pendulum-v1"), ("DQN", "CartPole-v1")])
def test_a_plain_module_serves_critics_and_target_nets(name, env):
    net = {"type": f"{EXAMPLES}/residual_net.py:ResidualNet"}
    session = train(spec_of(name, env, net=net, frames=16, training_frequency=8, training_start_step=0))
    assert session.algorithm.gradient_steps == 2


def test_the_docs_quote_the_examples_exactly():
    sources = [path.read_text() for path in EXAMPLES.glob("*.py")]
    quoted = re.findall(r"```python\n(class .*?)```", (EXAMPLES.parent / "extending.md").read_text(), re.DOTALL)
    assert len(quoted) == 6
    assert all(any(code in source for source in sources) for code in quoted)
