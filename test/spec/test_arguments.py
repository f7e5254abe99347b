"""A constructor gets its arguments as they were written, although a run keeps them as JSON."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import checked, spec_of, write_spec

import slm_lab
from slm_lab.build.search import read_search
from slm_lab.experiment.control import Options, Session, prepare
from slm_lab.lib.errors import InputError
from slm_lab.spec.raw import load_raw_spec
from slm_lab.spec.stored import load_trial_spec

CODE = """
import gymnasium as gym

class Paid(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)
    def __init__(self, rewards=None):
        self.rewards = rewards
    def reset(self, seed=None, options=None):
        return 0, {}
    def step(self, action):
        return 0, self.rewards.get(5, 0.0), True, False, {}

class Bonus(gym.RewardWrapper):
    def __init__(self, env, table):
        super().__init__(env)
        self.table = table
    def reward(self, reward):
        return reward + self.table.get(True, 0.0)
"""
YAML = """
agent: {algorithm: {name: Random}}
env:
  name: paid.py:Paid
  max_frame: 8
  kwargs: {rewards: {5: 10.0}}
  wrappers: [{name: "paid.py:Bonus", kwargs: {table: {true: 1.0}}}]
meta: {random_seed: 1, eval_episodes: 1}
"""


@pytest.fixture(autouse=True)
def _files(_in_a_scratch_folder):
    Path("paid.py").write_text(CODE)
    Path("paid.yaml").write_text(YAML)


def given_to(spec):
    return spec.source.make().unwrapped.rewards


def test_keys_that_are_not_text_reach_the_environment_and_its_wrappers_after_a_resume_too():
    Session("paid.yaml", "run").run()
    result = slm_lab.run("paid.yaml", mode="train@run", sets=["env.max_frame=16"])
    (session,) = result.folder.read_summary().trials[0].sessions
    assert (session.frames, session.train_return, session.eval_return) == (16, 11, 11)


@pytest.mark.parametrize("loose", [False, True])
@pytest.mark.parametrize(
    "value",
    [
        {5: 1, -0.5: 2, None: 3, False: 4, "5": 5, (0, "a"): 6},
        [{"deep": {7: (1, [2, (3,)])}}],
        (3, 4),
        np.array([[1, 2]], np.int8),
    ],
    ids=repr,
)
def test_a_spec_made_in_python_keeps_its_keys_tuples_and_arrays(value, loose):
    arguments = {"rewards": value}
    env = {"name": "paid.py:Paid", "wrappers": ("PassiveEnvChecker",)} | (arguments if loose else {"kwargs": arguments})
    spec = checked(spec_of("Random", env))
    assert repr(given_to(spec)) == repr(value)
    assert repr(given_to(checked(write_spec(spec.to_dict())))) == repr(value)


def test_yaml_gives_a_list_that_is_a_key_as_a_tuple():
    Path("paid.yaml").write_text(YAML.replace("{5: 10.0}", "{[0, 1]: 2, 0.5: 3, ~: 4, 2020-01-02: 5}"))
    assert given_to(checked("paid.yaml")) == {(0, 1): 2, 0.5: 3, None: 4, "2020-01-02": 5}


def test_set_and_search_reach_such_keys():
    assert given_to(checked("paid.yaml", ["env.kwargs.rewards.5=2", "env.kwargs.rewards.6=3"])) == {5: 2, 6: 3}
    pair = spec_of("Random", {"name": "paid.py:Paid", "kwargs": {"rewards": (3, 4)}})
    assert given_to(checked(pair, ["env.kwargs.rewards.1=5"])) == (3, 5)
    for space in ("env.kwargs.rewards__choice: [{5: 1}, {5: 2}]", "env: {kwargs: {rewards: {5__choice: [1, 2]}}}"):
        Path("search.yaml").write_text(f"{YAML}search: {{{space}}}")
        search = read_search(load_raw_spec(write_spec(load_raw_spec("search.yaml").body)))
        (dimension,) = search.sampled
        assert given_to(search.spec_for({dimension.path: dimension.value(1)})) == {5: 2}


@pytest.mark.parametrize("key", [object(), float("inf"), "!!key not a literal"], ids=["object", "inf", "tag"])
def test_a_key_that_cannot_be_saved_is_refused(key):
    with pytest.raises(InputError, match=r"env\.kwargs: the key .* cannot be saved"):
        checked(spec_of("Random", {"name": "paid.py:Paid", "kwargs": {"rewards": {key: 1}}}))


def test_a_run_that_saved_its_keys_as_text_goes_on_as_it_began():
    Path("text.yaml").write_text(YAML.replace("{5:", "{'5':").replace("{true:", "{'True':"))
    folder = Session("text.yaml", "run").launch().folder
    assert json.loads(folder.spec().read_text())["env"]["kwargs"] == {"rewards": {"5": 10.0}}
    resumed = prepare(load_raw_spec("paid.yaml"), "train@run", Options())
    assert given_to(resumed.spec) == given_to(load_trial_spec(folder, 0)) == {"5": 10.0}
    with pytest.raises(InputError, match=r"rewards\.5: 10\.0 -> 2"):
        prepare(load_raw_spec("paid.yaml", sets=["env.kwargs.rewards.5=2"]), "train@run", Options())
