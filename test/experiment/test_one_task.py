"""What a search, a study or a comparison ranks is scored on one task."""

import json
from pathlib import Path

import pytest
from helpers import call, spec_of, summary_of, write_spec

import slm_lab
from slm_lab.build.study import Cells, read_study
from slm_lab.spec.raw import load_raw_spec

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("in_process")]

TASK = """
import gymnasium as gym
import numpy as np

class Sparse(gym.Env):
    '''Pays 1 at the sixth step, if every action has repeated the observation.'''
    action_space = gym.spaces.Discrete(4)

    def __init__(self, bonus=0.0, width=1, extras=None):
        self.bonus = bonus + sum((extras or {}).values())
        self.observation_space = gym.spaces.Box(-9, 9, (width,))

    def see(self):
        self.cue = int(self.np_random.integers(4))
        return np.full(self.observation_space.shape, self.cue, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.right = 0, True
        return self.see(), {}

    def step(self, action):
        self.t += 1
        self.right &= action == self.cue
        return self.see(), self.bonus + float(self.right and self.t == 6), self.t == 6, False, {}

class Tenfold(gym.RewardWrapper):
    def reward(self, reward):
        return 10 * reward

class Negated(gym.ObservationWrapper):
    def observation(self, obs):
        return -obs

class Opaque(gym.Wrapper):
    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, 10 * reward, *rest

class NegatedAndPaid(Negated):
    step = Opaque.step

def repeat(obs, sign=1):
    return max(int(sign * obs[0]), 0)
"""
TENFOLD = {"env.wrappers": ["task.py:Tenfold"]}
NEGATED = {"env.wrappers": ["task.py:Negated"], "agent.algorithm.kwargs.sign": -1}
OPAQUE = {"env.wrappers": ["task.py:Opaque"]}


@pytest.fixture(autouse=True)
def _task():
    Path("task.py").write_text(TASK)


def rule(env=None, search=None, study=None, **meta):
    meta = {"eval_episodes": 2, "search_confirm": {"trials": 0}} | meta
    spec = spec_of("Scripted", {"name": "task.py:Sparse"} | (env or {}), frames=12, meta=meta, policy="task.py:repeat")
    spec["test"] |= {name: block for name, block in {"search": search, "study": study}.items() if block}
    return spec


def scores_of(variants, envs=None, out="study", **more):
    study = {"variants": {"base": {}} | variants, "envs": envs}
    table = slm_lab.run(rule(study=study, **more), mode="study", out=out).study_df
    return table.groupby("variant").score.agg(list).to_dict()


def checked_cell(variant, spec):
    spec["test"]["study"] = {"variants": {"base": {}, "it": variant}}
    cells = Cells(read_study(load_raw_spec(spec)))
    (env,) = cells.design.envs
    return cells.check("it", env, cells.resolve("it", env, 1)).spec


@pytest.mark.parametrize("meta", [{}, {"test_env": {}}], ids=["evaluated", "tested"])
@pytest.mark.sample(1)
def test_variants_train_on_their_own_task_and_are_scored_on_the_baselines(meta):
    variants = {
        "tenfold": TENFOLD,
        "bonus": {"env.kwargs.bonus": 5},
        "short": {"env.max_t": 3},
        "longer": {"env.max_frame": 1200},
        "negated": NEGATED,
        "both": NEGATED | {"env.wrappers": ["task.py:Tenfold", "task.py:Negated"]},
    }
    assert scores_of(variants, **meta) == {name: [1] for name in ("base", *variants)}
    result = slm_lab.load("study")
    trained = [result.cell(name).summary["trials"][0]["sessions"][0]["train_return"] for name in variants]
    assert trained == [10, 31, 0, 1, 1, 10]
    assert set(result.verdicts_df.verdict) == {"not shown"}
    assert len(slm_lab.compare("study").shared) == 1


def test_each_of_a_studys_environments_is_its_own_task():
    envs = {"one": {"env.kwargs.extras": {"a": 1}}, "two": {"env.kwargs.extras": {"a": 2}}}
    assert scores_of({"more": {"env.kwargs.extras.b": 5}}, envs) == {"base": [7, 13], "more": [7, 13]}


def test_a_variant_may_leave_out_the_baselines_wrapper():
    assert scores_of({"bare": {"env.wrappers": []}}, env={"wrappers": ["task.py:Tenfold"]})["bare"] == [10]


def test_the_spec_may_say_what_a_wrapper_or_an_argument_is_for():
    variants = {
        "shaped": OPAQUE | {"meta.eval_env.wrappers": []},
        "wide": {"env.kwargs": {"width": 2, "bonus": 5}, "env.agent_side": ["width"]},
    }
    assert scores_of(variants, test_env={}) == {"base": [1], "shaped": [1], "wide": [1]}


@pytest.mark.parametrize(
    ("variant", "told"),
    [
        (OPAQUE, "Opaque differs from the baseline's wrappers.*meta.eval_env.wrappers.*env.agent_side"),
        ({"env.wrappers": ["task.py:NegatedAndPaid"]}, "NegatedAndPaid differs from the baseline's wrappers"),
        ({"env.kwargs.width": 2}, "env.kwargs.width: .*must have the same spaces.*env.agent_side"),
        ({"env.name": "CartPole-v1"}, "env.name: .*study.envs"),
        ({"meta.eval_env.kwargs.bonus": 1}, "meta.eval_env: differs from the baseline's"),
    ],
)
def test_a_variant_that_cannot_be_scored_so_is_refused(variant, told):
    with pytest.raises(slm_lab.InputError, match=told):
        checked_cell(variant, rule())


def test_gymnasiums_own_wrappers_are_told_apart():
    stack = {"name": "FrameStackObservation", "kwargs": {"stack_size": 2}}
    clip = {"name": "ClipReward", "kwargs": {"max_reward": 0.5}}
    spec = checked_cell({"env.wrappers": [clip, stack]}, spec_of("PPO"))
    assert spec.to_dict()["meta"]["eval_env"] == {"wrappers": [stack]}


@pytest.mark.parametrize(("held_out", "longest"), [(None, 100), ({"max_t": 300}, 300)])
def test_episodes_are_cut_where_the_baselines_are(held_out, longest):
    spec = spec_of("PPO", {"name": "CartPole-v1", "max_t": 100}, meta={"eval_env": held_out})
    played = checked_cell({"env.max_t": 20}, spec).on("eval")
    assert min(played.source.time_limit, played.meta.eval_max_t) == longest


def test_a_study_with_a_shaped_variant_takes_more_variants():
    held_out = {"eval_env": {"kwargs": {"extras": {"a": 1}}}}
    variants = {"base": {}, "bonus": {"env.kwargs.bonus": 5}}
    slm_lab.run(rule(study={"variants": variants}, **held_out), mode="study", out="study")
    result = slm_lab.run(rule(study={"variants": variants | {"tenfold": TENFOLD}}, **held_out), mode="study@study")
    assert result.study_df.score.tolist() == [7, 7, 7]


SEARCH = {"env.kwargs.bonus__grid_search": [0, 10], "env.max_t__grid_search": [3, 50]}


def test_trials_are_scored_on_the_unsearched_task(capsys):
    spec = rule(search=SEARCH, search_confirm={"trials": 1, "sessions": 2}, test_env={})
    status, _, messages = call(capsys, "run", write_spec(spec), "search", "--out", "run")
    assert (status, "apply only to training" in messages) == (0, True)
    summary = summary_of("run")
    assert [trial["score"] for trial in summary["trials"]] == [1, 1, 1, 1]
    assert [trial["sessions"][0]["train_return"] for trial in summary["trials"]] == [0, 1, 30, 61]
    assert {session["test_return"] for check in summary["checks"] for session in check["sessions"]} == {1}


@pytest.mark.parametrize(("is_old", "scores"), [(False, [1, 1, 1, 1]), (True, [1, 1, 30, 61])])
def test_a_search_goes_on_by_the_rules_that_it_began_with(is_old, scores):
    folder = slm_lab.run(rule(search=SEARCH), mode="search", out="run").folder
    for path in (path for trial in (2, 3) for path in folder.session_files(trial, 0)):
        path.unlink()
    summary = summary_of("run")
    summary |= {"status": "interrupted", "trials": summary["trials"][:2]}
    if is_old:
        del summary["search_version"]
    folder.summary.write_text(json.dumps(summary))
    assert [trial["score"] for trial in slm_lab.resume("run").summary["trials"]] == scores


@pytest.mark.parametrize(
    ("search", "meta", "told"),
    [
        (SEARCH, {"search_objective": "train_return"}, "train_return is measured in training"),
        ({"meta.eval_max_t__choice": [3, 9]}, {}, "decides how trials are scored"),
        ({"meta.eval_env.kwargs.bonus__choice": [3, 9]}, {}, "decides how trials are scored"),
        ({"meta.metrics.x.path__choice": ["a", "b"]}, {"metrics": {"x": {}}, "objective": {"metric": "x"}}, "differs"),
        ({"env.kwargs.width__choice": [1, 2]}, {}, "with the value 2, .*env.agent_side"),
    ],
)
def test_a_search_that_cannot_be_scored_so_is_refused(search, meta, told):
    with pytest.raises(slm_lab.InputError, match=told):
        slm_lab.run(rule(search=search, **meta), mode="search", out="run")
    assert not Path("run").exists()


def test_runs_are_ranked_only_if_they_were_scored_on_one_task():
    runs = {
        "plain": {},
        "tenfold": TENFOLD,
        "shaped": TENFOLD | {"meta.eval_env.wrappers": []},
        "bonus": {"env.kwargs.bonus": 5, "meta.eval_env.drop_kwargs": ["bonus"]},
        "negated": NEGATED,
    }
    for name, values in runs.items():
        slm_lab.run(rule(), mode="dev", out=name, sets=[f"{key}={json.dumps(value)}" for key, value in values.items()])
    apart = slm_lab.compare("plain", "tenfold")
    assert (apart.contrasts, [row.mean for row in apart.rows[1:]], len(apart.environments)) == ([], [1, 10], 2)
    together = slm_lab.compare("plain", "shaped", "bonus", "negated")
    assert (together.shared, [row.mean for row in together.overall]) == (["task.py:Sparse"], [1, 1, 1, 1])


@pytest.mark.parametrize(
    ("file", "old", "new", "is_other"),
    [
        ("task.py", "self.t == 6), self.t", "self.t == 6) * 10, self.t", True),
        ("prices.py", "BONUS = 0", "BONUS = 1", True),
        ("prices.py", "UNUSED = 0", "UNUSED = 1", False),
        ("task.py", "'''Pays 1 at", "# a remark\n    '''It pays 1 at", False),
        ("task.py", "sign=1", "sign=2", False),
    ],
)
def test_an_edit_to_the_environments_code_makes_another_task(file, old, new, is_other):
    Path("prices.py").write_text("BONUS = 0\nUNUSED = 0")
    Path("task.py").write_text("import prices" + TASK.replace("bonus=0.0", "bonus=prices.BONUS"))
    study = slm_lab.run(rule(study={"variants": {"base": {}, "later": {}}}), mode="study", out="study")
    kept = study.cell("later").folder.code / file
    kept.write_text(kept.read_text().replace(old, new))
    assert slm_lab.load("study").verdicts_df.verdict.tolist() == ["another task" if is_other else "not shown"]
    assert len(slm_lab.compare("study").environments) == 1 + is_other
