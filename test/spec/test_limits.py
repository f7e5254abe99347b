"""Every size has a limit, and a spec that cannot fit in memory is refused before that memory is taken."""

import json
import runpy
import subprocess
import sys
from itertools import product

import pytest
from helpers import HERE, RECURRENT, checked, problem, spec_of

from slm_lab.algorithm import ALGORITHMS
from slm_lab.build.resolve import resolve
from slm_lab.lib.errors import InputError, SpecError
from slm_lab.lib.keys import Keys
from slm_lab.lib.keys.differences import by_path
from slm_lab.net.bodies import MLPKeys
from slm_lab.spec.raw import load_raw_spec

# These count frames or rounds, or are checked against the machine or the observation. A new key that is not one of
# them needs a limit of its own.
COST_NOTHING = {
    *("max_frame", "max_t", "eval_max_t", "grace_period", "training_start_step", "start_step", "end_step"),
    *("log_frequency", "eval_frequency", "checkpoint_frequency", "rigorous_eval", "alpha_anneal_frames", "frames"),
    *("update_frequency", "polyak_frequency", "policy_delay", "k", "minibatch_size", "max_size", "hide_obs"),
    *("frame", "step_size", "milestones", "T_max", "T_0", "T_mult", "total_iters", "frequency"),
}


def family(cls):
    return [cls, *(descendant for child in cls.__subclasses__() for descendant in family(child))]


def nodes(schema):
    if isinstance(schema, dict):
        yield schema
    for part in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from nodes(part)


def limits():
    """The class, name and limit of each whole number, and of each list's length, among all keys."""
    for cls in (cls for cls in family(Keys) if cls.__module__.startswith("slm_lab.")):
        for key, schema in cls.model_json_schema()["properties"].items():
            for node in nodes(schema):
                if node.get("type") in ("integer", "array") and key not in ("random_seed", "eval_seed"):
                    yield cls, key, node["type"], node.get("maximum", node.get("maxItems"))


def test_every_whole_number_and_list_has_a_limit():
    found = list(limits())
    assert len({key for _, key, *_ in found}) > 60
    assert {key for _, key, _, most in found if most is None} == set()
    assert {key for _, key, _, most in found if most > 10**8} == COST_NOTHING


def test_the_reference_states_each_limit():
    rows = runpy.run_path(HERE.parent / "docs/generate.py")["reference"]().splitlines()
    for _, key, _, most in limits():
        if 5 < most <= 10**8:
            assert any(row.startswith(f"| `{key}` |") and f" {most:,}" in row for row in rows), key


def test_a_long_list_is_refused_by_its_length():
    with pytest.raises(SpecError, match=r"net\.hid_layers: has 200,000 items, and the limit is 1,000$"):
        MLPKeys.parse({"type": "MLPNet", "hid_layers": [8] * 200_000}, "net")


@pytest.mark.parametrize(
    ("algorithm", "key"),
    [
        *(("DQN", f"agent.net.{key}") for key in ("rnn_num_layers", "seq_len")),
        *(("IQN", f"agent.algorithm.{key}") for key in ("num_step_returns", "num_quantiles")),
        *(("PPO", key) for key in ("env.frame_stack", "env.subprocesses", "meta.eval_episodes")),
        ("A3C", "agent.algorithm.num_workers"),
        ("IMPALA", "agent.algorithm.num_actors"),
    ],
)
def test_a_refusal_gives_the_limit(algorithm, key):
    with pytest.raises(InputError, match=rf"{key}: should be less than or equal to \d+, not 1000000000"):
        checked(spec_of(algorithm, net=RECURRENT), [f"{key}=1e9"])


def arc(*layers):
    return {"type": "TorchArcNet", "arc": {"modules": {"body": {"Sequential": layers}}}}


PICTURES = {"name": "pictures.py:Pictures"}
WIDE = {"hid_layers": [100_000, 100_000]}
MANY = {"name": "CartPole-v1", "num_envs": 100_000}
TOO_LARGE = [
    ("agent.net: this run needs", spec_of("PPO", net=WIDE)),
    ("agent.net: this run needs", spec_of("SAC", net={"hid_layers": [2000] * 100})),
    ("agent.net: this run needs", spec_of("DQN", net=RECURRENT | {"rnn_hidden_size": 100_000})),
    ("agent.net: this run needs", spec_of("C51", net={"hid_layers": [100_000]}, num_atoms=10_000)),
    ("agent.net: this run needs", spec_of("PPO", net=arc({"LazyLinear": {"out_features": 1e9}}))),
    ("agent.net: this run needs", spec_of("PPO", net={"type": "pictures.py:Wide"})),
    ("agent.net.arc: has 1,001 layers", spec_of("PPO", net=arc(*["ReLU"] * 1001))),
    ("conv_hid_layers: layer 0 gives", spec_of("PPO", PICTURES, net={"conv_hid_layers": [[100_000, 1, 1, 0, 1]]})),
    ("env.frame_stack: an observation", spec_of("PPO", PICTURES | {"frame_stack": 10_000})),
    ("shorter rollouts", spec_of("PPO", MANY, time_horizon=100_000)),
    ("smaller batches", spec_of("DQN", net=RECURRENT | {"burn_in": 100_000}, memory={"batch_size": 100_000})),
    ("smaller batches", spec_of("DQN", num_step_returns=100_000, memory={"batch_size": 100_000})),
    ("smaller batches", spec_of("IQN", num_quantiles=10_000, num_target_quantiles=10_000)),
    ("training_frequency: this run needs", spec_of("DQN", PICTURES, training_frequency=10**7)),
    ("policy_lag: this run needs", spec_of("PPO", net={"hid_layers": [999, 999]}, policy_lag=10_000, frames=10**7)),
    ("fewer actors", spec_of("IMPALA", num_actors=1000)),
    ("env.subprocesses: this run needs", spec_of("PPO", MANY | {"num_envs": 1000, "subprocesses": 1000})),
    ("meta.max_session: this run needs", spec_of("A2C", meta={"distributed": "shared", "max_session": 1000})),
]
USERS = """
import gymnasium as gym, torch

class Pictures(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 255, (128, 128), "uint8"), gym.spaces.Discrete(2)
    def reset(self, seed=None, options=None):
        return self.observation_space.low, {}
    def step(self, action):
        return self.observation_space.low, 0.0, True, False, {}

class Wide(torch.nn.Linear):
    def __init__(self, keys, shape):
        super().__init__(shape[0], 10**9)
"""
UNDER_A_CAP = """
import json, resource, sys, psutil
from slm_lab.lib.errors import InputError
from slm_lab.spec import raw
from slm_lab.build import footprint, plan, resolve

footprint.total_memory = lambda: 8 * 10**9
resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + 10**9,) * 2)
for spec in json.load(sys.stdin):
    try:
        print(plan.make_plan(resolve.resolve(raw.load_raw_spec(spec))).parameters)
    except InputError as error:
        print(repr(str(error)))
"""
SHAPED = {"image_downsize": [10**9] * 2, "conv_hid_layers": [[10**9] * 5]}
needs_a_cap = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on a process's memory")


def under_a_cap(specs):
    """For each spec, its refusal or its number of parameters."""
    command = [sys.executable, "-c", UNDER_A_CAP]
    return subprocess.check_output(command, input=json.dumps(specs), text=True, timeout=240).splitlines()


@needs_a_cap
@pytest.mark.slow
def test_products_of_sizes_are_refused_under_a_cap_on_memory(tmp_path):
    (tmp_path / "pictures.py").write_text(USERS)
    large_but_fitting = spec_of("Reinforce", net={"hid_layers": [4500, 4500]})
    *refusals, parameters = under_a_cap([*(spec for _, spec in TOO_LARGE), large_but_fitting])
    assert [(told, line) for (told, _), line in zip(TOO_LARGE, refusals, strict=True) if told not in line] == []
    assert parameters == str(5 * 4500 + 4501 * 4500 + 4501 * 2)


@needs_a_cap
@pytest.mark.slow
def test_each_number_of_each_algorithm_at_a_billion_is_refused_by_name_or_costs_nothing():
    specs, whole = {}, {key for _, key, kind, _ in limits() if kind == "integer"}
    for (name, cls), net in product(ALGORITHMS.items(), (None, RECURRENT)):
        env = problem("Blind") if name == "MAPPO" else "CartPole-v1" if "discrete" in cls.actions else "Pendulum-v1"
        written = spec_of(name, env, net=net)
        for path, value in by_path(resolve(load_raw_spec(written)).to_dict()).items():
            if (key := path.rpartition(".")[2]) in whole or type(value) in (int, float):
                huge = SHAPED.get(key, [10**9] if isinstance(value, list) else 10**9)
                body = load_raw_spec(written).with_values({path: huge}).body
                specs.setdefault((path, name if path.startswith("agent.algorithm") else None), {"test": body})
    assert len(specs) > 300
    answers = dict(zip(specs, under_a_cap(list(specs.values())), strict=True))
    assert [case for case, answer in answers.items() if "MemoryError" in answer or "allocate" in answer] == []
    sizes = [(path, answer) for (path, _), answer in answers.items() if path.rpartition(".")[2] in whole - COST_NOTHING]
    assert [(path, told) for path, told in sizes if path not in told or "less than or equal to" not in told] == []
