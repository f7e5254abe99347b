"""The steps that a run asks of its environment, against one that counts them."""

import json
import re
from pathlib import Path

import pytest
from helpers import call, spec_of, summary_of, write_spec

import slm_lab

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("in_process")]

TASK = """
import os

import gymnasium as gym
import numpy as np


class Counted(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, length, log=None):
        self.length, self.log = length, log

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        if self.log:
            with open(self.log, "a") as file:
                file.write(".")
        self.t += 1
        return np.zeros(1, np.float32), 1.0, False, self.t == self.length, {}


def rule(obs):
    return 0
"""


@pytest.fixture(autouse=True)
def _task():
    Path("counted.py").write_text(TASK)


def counted(length, frames, log="steps.txt", algorithm="Random", **meta):
    env = {"name": "counted.py:Counted", "kwargs": {"length": length, "log": log}}
    keys = {"policy": "counted.py:rule"} if algorithm == "Scripted" else {}
    return spec_of(algorithm, env, frames=frames, meta={"check_env": True, "eval_episodes": 2} | meta, **keys)


@pytest.mark.parametrize(
    ("length", "frames", "algorithm", "meta"),
    [
        (10, 20_000, "Random", {"eval_frequency": 6000}),
        (100, 4000, "Random", {"test_env": {"length": 20}}),
        (7, 2000, "A2C", {"max_session": 2, "eval_env": {"length": 9}}),
        (50, 2000, "Scripted", {"random_baseline": False}),
    ],
)
@pytest.mark.sample(1)
def test_check_predicts_the_steps_and_the_summary_counts_them(length, frames, algorithm, meta, capsys):
    path = write_spec(counted(length, frames, algorithm=algorithm, **meta))
    printed = call(capsys, "check", path)[1].partition("Environment steps:")[2]
    printed = printed.replace("random baseline", "random_play")  # its name in summary.json
    predicted = {
        name.replace(" ", "_"): int(n.replace(",", ""))
        for name, n in re.findall(r"(\w[\w ]+): ([\d,]+)$", printed, re.M)
    }
    Path("steps.txt").unlink()

    steps = slm_lab.run(path, out="run").summary["env_steps"]
    assert sum(steps.values()) == Path("steps.txt").stat().st_size
    assert steps == {purpose: predicted[purpose] for purpose in steps}
    assert steps["check"] > 0
    assert steps["check"] + steps["random_play"] <= frames / 10 or algorithm == "A2C"
    assert (steps["random_play"] > 0) == meta.get("random_baseline", True)


def test_real_hardware_takes_only_the_steps_of_training_and_evaluation():
    summary = slm_lab.run(counted(10, 200, check_env=False), out="run").summary
    assert summary["env_steps"] == {"training": 200, "evaluation": 20, "test": 0, "check": 0, "random_play": 0}
    assert Path("steps.txt").stat().st_size == 220
    assert "Counted" in Path("run/report.html").read_text()


def test_the_count_goes_on_through_an_extension():
    slm_lab.run(counted(10, 200, check_env=False, random_baseline=True, test_env={"length": 5}), out="run")
    steps = slm_lab.resume("run", max_frame=300).summary["env_steps"]
    assert (steps["evaluation"], steps["test"]) == (40, 20)
    assert sum(steps.values()) == Path("steps.txt").stat().st_size


@pytest.mark.parametrize("algorithm", ["Scripted", "Random"])
def test_episodes_that_end_are_played_to_their_end(algorithm, capsys):
    meta = {"check_env": False, "random_baseline": True, "test_env": {"length": 1200}}
    result = slm_lab.run(counted(1500, 10, None, algorithm, **meta), out="run")
    (session,) = summary_of("run")["trials"][0]["sessions"]
    assert (session["eval_return"], session["random_return"], session["test_return"]) == (1500, 1500, 1200)
    assert result.summary["warnings"] == {}
    assert slm_lab.evaluate("run", 2)["lengths"] == [1500, 1500]
    assert slm_lab.evaluate("run", 2, sets=["meta.eval_max_t=1000"])["lengths"] == [1000, 1000]

    minari = pytest.importorskip("minari")
    assert call(capsys, "record", "run", "--episodes", 2, "--out", "logs")[0] == 0
    assert [len(episode) for episode in minari.MinariDataset("logs/data")] == [1500, 1500]


def test_an_endless_task_is_waited_for_once():
    meta = {"check_env": False, "eval_frequency": 5, "rigorous_eval": True}
    summary = slm_lab.run(counted(0, 10, None, **meta), out="run").summary
    assert summary["trials"][0]["sessions"][0]["eval_return"] == 1000
    assert summary["env_steps"]["evaluation"] == 2 * 2 * 1000 + 19_000
    assert "cut at 1,000 steps" in json.dumps(summary["warnings"])
