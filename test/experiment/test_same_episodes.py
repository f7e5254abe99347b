"""Whatever is compared plays the same episodes: a search's trials, tested sessions, and rules beside learners."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import batched, call, checked, spec_of, summary_of

import slm_lab
from slm_lab.build.budget import predict_steps
from slm_lab.build.factories import make_algorithm, make_policy
from slm_lab.session.evaluators import EnvEvaluator

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("in_process")]

TASK = """
import gymnasium as gym
import numpy as np
import torch

from slm_lab.extend import TensorEnv

class Weather(gym.Env):
    '''The best action is 0.3, and luck is worth a thousand times as much.'''
    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        luck = self.np_random.normal(0, 100)
        return np.zeros(1, np.float32), luck - abs(float(action[0]) - 0.3), False, self.t == 3, {"luck": luck}

class Storms(TensorEnv):
    '''Each step pays by luck alone, and may end the episode.'''
    observation_space = Weather.observation_space
    action_space = Weather.action_space
    max_t = 6

    def reset(self, count, generator):
        return torch.rand(count, 1, generator=generator)

    def step(self, state, action, generator):
        luck = torch.rand(len(state), generator=generator)
        return luck[:, None], luck + state[:, 0], luck > 0.8

class Lazy(gym.vector.VectorEnv):
    '''It leaves the seeding of its generator to the lab.'''
    single_observation_space = Weather.observation_space
    single_action_space = Weather.action_space
    metadata = {"autoreset_mode": "Disabled"}

    def __init__(self, num_envs):
        self.num_envs = num_envs

    def reset(self, *, seed=None, options=None):
        return np.zeros((self.num_envs, 1), np.float32), {}

    def step(self, actions):
        over = np.ones(self.num_envs, bool)
        return self.reset()[0], self.np_random.random(self.num_envs), over, ~over, {}

def synced(num_envs):
    return gym.vector.SyncVectorEnv([Weather] * num_envs)

def steady(obs, level=0.0):
    return [level]

def left(obs):
    return 0

def allowed(obs, info):
    assert list(info.get("state", obs)) == list(obs)
    return int(np.argmax(info["action_mask"]))

calls = 0

def counting(obs):
    global calls
    calls += 1
    return [0.3 - calls / 100]
"""
LEVELS = [0.0, 0.1, 0.2, 0.3, 0.4, 0.5]
TESTED = {"test_env": {}, "max_session": 2}


@pytest.fixture(autouse=True)
def _task():
    Path("task.py").write_text(TASK)


def weather(algorithm="Scripted", blocks=None, **meta):
    keys = {"policy": "task.py:steady"} if algorithm == "Scripted" else {"training_frequency": 3}
    meta = {"eval_episodes": 3, "metrics": {"luck": "sum"}} | meta
    spec = spec_of(algorithm, "task.py:Weather", frames=6, meta=meta, **keys)
    spec["test"] |= blocks or {}
    return spec


def grid(**meta):
    meta = {"search_confirm": {"trials": 1, "sessions": 3}} | meta
    return weather(blocks={"search": {"agent.algorithm.kwargs.level__grid_search": LEVELS}}, **meta)


def luck_of(trials, field="eval_metrics"):
    return [tuple(session[field]["luck"] for session in trial["sessions"]) for trial in trials]


def cut_short(folder, kept, **changes):
    """Makes a finished search one that was stopped after `kept` trials."""
    summary = summary_of(folder.path)
    for trial in summary["trials"][kept:] + summary["checks"]:
        for session in trial["sessions"]:
            for path in folder.session_files(trial["index"], session["index"]):
                path.unlink()
    summary |= {"status": "interrupted", "trials": summary["trials"][:kept], "checks": [], "verdict": None}
    folder.summary.write_text(json.dumps(summary | {"best_trial": 0} | changes))


def best_meta(result):
    return json.loads(result.folder.best_spec.read_text())["test"]["meta"]


@pytest.mark.parametrize("eval_seed", [None, 5])
@pytest.mark.sample(1)
def test_a_grid_finds_its_best_rule_whatever_the_luck(eval_seed):
    result = slm_lab.run(grid(max_session=2, eval_seed=eval_seed), mode="search", out="run")
    trials, checks = result.summary["trials"], result.summary["checks"]
    assert trials[result.summary["verdict"]["winner"]]["params"] == {"agent.algorithm.kwargs.level": 0.3}
    assert result.summary["verdict"]["clear"]
    [searched], [fresh] = set(luck_of(trials)), set(luck_of(checks))
    assert len({*searched, *fresh}) == 5
    assert len({session["seed"] for trial in trials for session in trial["sessions"]}) == 12
    assert len(set(luck_of(trials, "train_metrics"))) == 6
    assert best_meta(result)["eval_seed"] == eval_seed


def test_a_resumed_search_keeps_its_episodes_to_its_trials():
    search = {"agent.algorithm.name__grid_search": ["Random", "Random", "Random"]}
    spec = weather(blocks={"search": search, "agent": {"algorithm": {"name": "SAC"}}}, search_confirm={"trials": 0})
    cut_short(slm_lab.run(spec, mode="search", out="run").folder, 2)
    result = slm_lab.resume("run")
    assert len(set(luck_of(result.summary["trials"]))) == 1
    assert best_meta(result)["eval_seed"] is None


def test_an_earlier_versions_search_goes_on_with_episodes_for_each_trial(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("slm_lab.experiment.search.generations.SearchStrategy._episodes", lambda self: {})
        whole = slm_lab.run(grid(), mode="search", out="run")
    began = luck_of(whole.summary["trials"])
    cut_short(whole.folder, 2, search_version=2)
    assert luck_of(slm_lab.resume("run").summary["trials"]) == began
    assert len(set(began)) == 6


def test_the_number_of_episodes_cannot_be_searched():
    with pytest.raises(slm_lab.InputError, match="decides how trials are scored"):
        slm_lab.run(weather(blocks={"search": {"meta.eval_episodes__grid_search": [1, 9]}}), mode="search")


def replayed_luck(folder, capsys, trial=None):
    """Asserts that `eval --on test` gives each session's test. Returns the luck of each."""
    summary = summary_of(folder)
    tested = (summary["trials"] + summary["checks"])[trial or 0]
    for session in tested["sessions"]:
        options = ["--trial", tested["index"], "--session", session["index"]]
        printed = json.loads(call(capsys, "eval", folder, "--on", "test", "--json", *options)[1])
        assert (printed["mean"], printed["metrics"]) == (session["test_return"], session["test_metrics"])
    return luck_of([tested], "test_metrics")[0]


@pytest.fixture
def as_stored(monkeypatch):
    """Runs a spec as it was run before all sessions had one test."""

    def run(*arguments, **options):
        with monkeypatch.context() as patch:
            summary = slm_lab.experiment.provenance.Summary
            patch.setattr("slm_lab.experiment.provenance.Summary", lambda **keys: summary(**keys | {"one_test": False}))
            return slm_lab.run(*arguments, **options)

    return run


def test_eval_on_test_gives_the_runs_own_test(capsys, as_stored):
    slm_lab.run(weather("A2C", **TESTED), out="new")
    slm_lab.run(grid(random_seed=2, **TESTED), mode="search", out="search")
    assert len({*replayed_luck("new", capsys), *replayed_luck("search", capsys, trial=6)}) == 1
    as_stored(weather("A2C", **TESTED), out="old")
    slm_lab.resume("old", max_session=3)
    assert len(set(replayed_luck("old", capsys))) == 3


def test_a_stored_studys_new_variant_is_tested_as_the_others_were(capsys, as_stored):
    variants = {"base": {}}
    as_stored(weather(blocks={"study": {"variants": variants}}, **TESTED), mode="study", out="study")
    variants |= {"higher": {"agent.algorithm.kwargs.level": 0.2}}
    slm_lab.run(weather(blocks={"study": {"variants": variants}}, **TESTED), mode="study@study")
    old, new = (replayed_luck(cell, capsys) for cell in sorted(Path("study/cells").iterdir()))
    assert old == new
    assert old[0] != old[1]


def played(env, rule=None, episodes=12, **traits):
    """Returns each episode's first observation and return, the steps that were taken, and those predicted."""
    keys = {"policy": f"task.py:{rule}"} if rule else {}
    spec = checked(spec_of("Scripted" if rule else "Random", env, meta={"eval_episodes": episodes}, **keys))
    spec = replace(spec, spaces=spec.spaces.with_traits(**traits))
    evaluator = EnvEvaluator(spec, episodes)
    starts = []

    def watch(envs, step):
        if step.actions is None:
            starts.extend(envs.frames()[step.active].tolist())

    with evaluator.playing(make_policy(spec, make_algorithm(spec)), 3, watch) as (_, waves):
        returns = [episode.score for wave in waves for episode in wave.episodes]
    return starts, returns, evaluator.steps, predict_steps(spec)["evaluation"]


@pytest.mark.parametrize(
    ("env", "rule"),
    [
        ("task.py:Storms", "steady"),
        ("task.py:Lazy", "steady"),
        (batched("Numbered"), "allowed"),
        (batched("Vectored", mode="Disabled"), "allowed"),
        (batched("Vectored", mode="NextStep", tensors=True), "allowed"),
        (batched("LikeIsaac"), "allowed"),
        (batched("synced", mode="SameStep"), "allowed"),
    ],
)
def test_a_batch_gives_a_rule_and_every_learner_the_same_episodes(env, rule):
    learner = played(env)[:2]
    assert len(set(map(str, zip(*learner, strict=True)))) == 12
    assert played(env, rule)[:2] == learner
    assert played(env, ends_unseen=True)[:2] == learner
    assert played(env, rule, remembers=True)[:2] == played(env, remembers=True)[:2]
    assert played(env, seeding=None)[:2] == learner  # as learners have always played


@pytest.mark.parametrize("name", ["envpool/CartPole-v1", "tensor/CartPole-v1"])
def test_a_librarys_batch_starts_a_rule_and_a_learner_alike(name):
    assert played(name, "left")[0] == played(name)[0]


@pytest.mark.slow
@pytest.mark.parametrize("env", [batched("Vectored"), batched("synced", mode="NextStep")])
def test_subprocesses_do_not_change_a_batchs_episodes(env):
    apart = env | {"subprocesses": 2}
    assert played(apart)[:2] == played(apart, "allowed")[:2] == played(env)[:2]


@pytest.mark.parametrize(("env", "length", "rows"), [("task.py:synced", 3, 1), ("task.py:Lazy", 1, 10)])
def test_the_steps_of_a_rule_in_a_batch_are_predicted(env, length, rows):
    assert played(env, "steady", episode_length=length)[2:] == (12 * length * rows,) * 2
    assert played(env, "steady", episode_length=length, seeding=None)[2:] == (12 * length,) * 2  # in a stored run


def test_a_rule_in_a_batch_keeps_its_globals_as_it_would_by_hand():
    returns = {rule: played("task.py:synced", rule)[1] for rule in ("steady", "counting")}
    gaps = [counted - steady for steady, counted in zip(*returns.values(), strict=True)]
    assert gaps == pytest.approx([0.9 - (9 * episode + 6) / 100 for episode in range(12)], abs=1e-3)
