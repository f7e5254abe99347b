"""A policy whose actions depend on earlier steps has no estimate, unless the logs are its own."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import RECURRENT, call, write_spec

import slm_lab
from slm_lab.extend import Algorithm

pytestmark = pytest.mark.usefixtures("in_process")
LOGS = {"table": "logs.csv", "episode": "day", "obs": "is_open", "action": "opens", "reward": "wear", "discrete": True}
RULES = """
import random

import numpy as np

calls = 0
rng = np.random.default_rng()


class Alternates:
    def __init__(self):
        self.opens = 0

    def __call__(self, obs):
        self.opens = 1 - self.opens
        return self.opens


def alternates(obs):
    global calls
    calls += 1
    return calls % 2


class OpensFirst:
    def reset(self):
        self.is_first = True

    def __call__(self, obs):
        opens = 1 if self.is_first else obs[0]
        self.is_first = False
        return opens


class CountsItsCalls:
    def reset(self):
        self.calls = 0

    def __call__(self, obs):
        self.calls += 1
        return obs[0]


def tosses(obs):
    return (np.random.randint(2) + random.getrandbits(1) + rng.integers(2)) % 2


class Tosses:
    def __init__(self):
        self.rng = np.random.RandomState(0)

    def __call__(self, obs):
        return self.rng.randint(2)


class GoesBack:
    def reset(self):
        self.earlier = None

    def __call__(self, obs):
        opens = obs[0] if self.earlier is None else self.earlier
        self.earlier = obs[0]
        return opens


class PI:
    def __init__(self, gain=0.3):
        self.gain = gain

    def reset(self):
        self.total = 0.0

    def __call__(self, obs):
        self.total += obs[0]
        return [-0.5 * obs[0] - self.gain * self.total]
"""


@pytest.fixture(autouse=True)
def logs():
    """Each move of a valve costs 1. The logs move it at 7 of a day's 10 steps, from either position."""
    rng = np.random.default_rng(0)
    moves = rng.random((500, 10)) < 0.7
    opens = (rng.integers(2, size=(500, 1)) + moves.cumsum(1)) % 2
    columns = {"is_open": opens ^ moves, "opens": opens, "wear": -1.0 * moves}
    table = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
    table.assign(day=table.index // 10).to_csv("logs.csv", index=False)
    Path("rules.py").write_text(RULES)


def estimate_of(name, dataset=LOGS, frame_stack=1, **kwargs):
    algorithm = {"name": "Scripted", "policy": f"rules.py:{name}", "kwargs": kwargs}
    spec = {"agent": {"algorithm": algorithm, "dataset": dataset}, "env": {"frame_stack": frame_stack}}
    result = slm_lab.run(spec | {"meta": {"random_seed": 1}})
    session = result.summary["trials"][0]["sessions"][0]
    return session["eval_return"], session["estimate"], result


@pytest.mark.parametrize("name", ["Alternates", "alternates", "OpensFirst", "GoesBack"])
def test_a_rule_with_a_memory_gets_no_estimate(name):
    """To alternate costs 9.5, which is worse than the logs. At the logged steps it seems to cost 5, which is better."""
    mean, estimate, result = estimate_of(name)
    assert mean is None and "depend on earlier steps" in estimate["refusal"]
    assert "policy is better" not in result.report_path.read_text()


@pytest.mark.parametrize(("name", "true"), [("CountsItsCalls", 0), ("tosses", -5), ("Tosses", -5)])
def test_a_rule_whose_state_or_luck_is_no_memory_is_estimated(name, true):
    mean, estimate, _ = estimate_of(name)
    assert mean == pytest.approx(true, abs=0.5) and not estimate["doubts"]


def test_a_memory_within_the_stacked_frames_is_estimated():
    """It never makes a first move, so it makes none. Without the stack it would seem to move as often as the logs."""
    assert estimate_of("GoesBack", frame_stack=2)[0] == pytest.approx(0, abs=0.1)
    assert estimate_of("Alternates", frame_stack=2)[0] is None


def test_the_controller_that_wrote_the_logs_has_their_return(capsys):
    rng = np.random.default_rng(0)
    rows = []
    for day in range(100):
        error, load = rng.normal(size=2)
        total = 0.0
        for _ in range(10):
            total += error
            power = -0.5 * error - 0.3 * total
            rows.append({"day": day, "error": error, "power": power, "cost": -(error**2)})
            error += power + load
    pd.DataFrame(rows).round(3).to_csv("pi.csv", index=False)
    dataset = {"table": "pi.csv", "episode": "day", "obs": "error", "action": "power", "reward": "cost"}
    mean, estimate, result = estimate_of("PI", dataset)
    assert mean == pytest.approx(np.mean(estimate["logged_returns"]))
    printed = call(capsys, "eval", result.path)[1]
    assert "not significantly different from the logs" in printed and "takes the same actions as the logs" in printed
    assert "depend on earlier steps" in estimate_of("PI", dataset, gain=0.27)[1]["refusal"]


def test_a_recurrent_net_is_estimated_only_while_it_ignores_its_state(capsys, monkeypatch):
    agent = {"algorithm": {"name": "BC"}, "dataset": LOGS, "net": RECURRENT}
    spec = {"agent": agent, "env": {"max_frame": 2}, "meta": {"random_seed": 1, "compile": False}}
    status, _, said = call(capsys, "run", write_spec({"test": spec}), "--out", "run")
    assert status == 0 and "a recurrent network cannot be estimated" in said

    def sampled():
        return json.loads(call(capsys, "eval", "run", "--logs", "--sample", "--json")[1])

    assert "depend on earlier steps" in sampled()["refusal"]
    act = Algorithm.act

    def forgetful(self, obs, mask, state, generator):
        return act(self, obs, mask, 0 * state, generator)

    monkeypatch.setattr(Algorithm, "act", forgetful)
    assert sampled()["mean"] == pytest.approx(-5, abs=1)
