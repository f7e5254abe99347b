"""Rules with state: each environment has its own, and its score is the one that it earns by hand."""

from pathlib import Path

import pytest
from helpers import checked, spec_of, summary_of

import slm_lab
from slm_lab.lib.errors import InputError

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("in_process")]

# An episode pays 1 for each of its last 5 steps at which the action is the number that was seen a step before.
TASK = """
import threading

import gymnasium as gym
import helper


class Echo(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(1000)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        Echo.latest = self
        self.t, self.before, self.now = 0, -1, int(self.np_random.integers(1000))
        return self.now, {"answer": 0}

    def step(self, action):
        reward = float(action == self.before)
        self.t, self.before, self.now = self.t + 1, self.now, int(self.np_random.integers(1000))
        return self.now, reward, self.t == 6, False, {"answer": self.before}


last = 0


def in_a_global(obs):
    global last
    answer, last = last, obs
    return answer


def in_another_module(obs):
    helper.seen.append(obs)
    return helper.seen[-2]


def from_info(obs, info):
    return info["answer"]


class Remembering:
    def __init__(self, forgets_after=99):
        self.forgets_after = forgets_after

    def reset(self):
        self.seen = [0]

    def __call__(self, obs):
        self.seen.append(obs)
        return self.seen[-2] if len(self.seen) <= self.forgets_after else 0


class Informed:
    def __call__(self, obs, info):
        return info["answer"]


class Locked(Remembering):
    def reset(self):
        super().reset()
        self.stream = (number for number in range(3))


class Silent:
    pass
"""


@pytest.fixture(autouse=True)
def _task():
    Path("echo.py").write_text(TASK)
    Path("helper.py").write_text("seen = [0]")


def rule(name, frames=36, num_envs=3, env=None, **keys):
    env = {"name": "echo.py:Echo", "num_envs": num_envs} | (env or {})
    meta = {"eval_frequency": 9, "rigorous_eval": True, "log_frequency": 6}
    return spec_of("Scripted", env, policy=f"echo.py:{name}", frames=frames, meta=meta, **keys)


@pytest.mark.parametrize(
    ("name", "env"),
    [
        *((name, {}) for name in ("in_a_global", "in_another_module", "from_info", "Remembering", "Informed")),
        pytest.param("Informed", {"subprocesses": 1}, marks=pytest.mark.slow),
    ],
)
def test_a_rule_earns_its_true_score_everywhere(name, env):
    result = slm_lab.run(rule(name, env=env), out="run")
    assert set(result.eval_df.total_reward) == {5}
    assert summary_of("run")["trials"][0]["sessions"][0]["train_return"] == 5
    assert slm_lab.evaluate("run", 12)["returns"] == [5] * 12

    policy = slm_lab.load_policy("run")
    policy(7, info={"answer": 0})
    assert policy(1, info={"answer": 7}) == 7


def test_a_rule_and_its_environment_share_one_import():
    Path("peeking.py").write_text("import echo\ndef rule(obs):\n    return max(echo.Echo.latest.before, 0)")
    spec = rule("")
    spec["test"]["agent"]["algorithm"]["policy"] = "peeking.py:rule"
    slm_lab.run(spec, out="run")
    session = summary_of("run")["trials"][0]["sessions"][0]
    assert (session["train_return"], session["eval_return"], slm_lab.evaluate("run")["mean"]) == (5, 5, 5)


def test_a_class_is_made_with_kwargs_and_reset_for_each_episode():
    slm_lab.run(rule("Remembering", kwargs={"forgets_after": 4}), out="run")
    assert slm_lab.evaluate("run", 5)["returns"] == [2] * 5
    policy = slm_lab.load_policy("run")
    assert policy.batch([1, 2]).tolist() == [0, 0]
    assert policy.batch([3, 4]).tolist() == [1, 2]
    policy.reset()
    assert policy.batch([5, 6]).tolist() == [0, 0]


@pytest.mark.parametrize("name", ["Remembering", "Informed"])
def test_a_rule_resumes_in_the_middle_of_an_episode(name):
    slm_lab.run(rule(name, frames=9), out="run")
    slm_lab.resume("run", max_frame=18)
    (session,) = summary_of("run")["trials"][0]["sessions"]
    assert (session["train_return"], session["notes"]) == (5, [])


def test_a_rule_that_cannot_be_saved_starts_its_episodes_again():
    slm_lab.run(rule("Locked", frames=9), out="run")
    slm_lab.resume("run", max_frame=27)
    (session,) = summary_of("run")["trials"][0]["sessions"]
    assert session["train_return"] == 5
    assert "the rule cannot be saved" in session["notes"][0]


def test_a_loaded_rule_that_takes_info_asks_for_it():
    slm_lab.run(rule("from_info", frames=3), out="run")
    with pytest.raises(ValueError, match=r"policy\(obs, info=info\)"):
        slm_lab.load_policy("run")(3)


@pytest.mark.parametrize(
    ("name", "kwargs", "words"),
    [
        ("Silent", {}, r"needs a method __call__\(self, obs\)"),
        ("Remembering", {"horizon": 3}, "kwargs: do not fit echo.py:Remembering: .*'horizon'"),
        ("last", {}, "should be a function of the observation, or a class"),
    ],
)
def test_what_is_no_rule_is_refused(name, kwargs, words):
    with pytest.raises(InputError, match=words):
        checked(rule(name, kwargs=kwargs))
