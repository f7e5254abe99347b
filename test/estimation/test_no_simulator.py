"""Runs that have logs and no environment."""

import json
from pathlib import Path

import minari
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box
from helpers import RECURRENT, call, digests, spec_of, write_spec
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

import slm_lab
from slm_lab.data.declared import held_out
from slm_lab.data.files import find_dataset

pytestmark = pytest.mark.usefixtures("in_process")
LOGS = {"table": "logs.csv", "episode": "day", "obs": ["level"], "action": ["kw"], "reward": "profit"}
STEADY = {"lr_scheduler_spec": None}
PROBES = """
import gymnasium as gym
import numpy as np


class Valve(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gym.spaces.Box(0, 100, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.float32([self.np_random.normal()]), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.np_random.normal()]), float(action[0]), False, self.time == 5, {}


def steady(obs, kw):
    return [kw]
"""


@pytest.fixture(autouse=True)
def logs():
    """Each of five steps pays its action, which the logs draw from 20 to 60."""
    rng = np.random.default_rng(0)
    kw = rng.uniform(20, 60, 1000)
    table = pd.DataFrame({"day": np.arange(1000) // 5, "level": rng.normal(size=1000), "kw": kw, "profit": kw})
    table.to_csv("logs.csv", index=False)
    Path("valve.py").write_text(PROBES)
    return table


def learner(name="IQL", frames=40, meta=None, **agent):
    agent = {"algorithm": {"name": name}, "dataset": LOGS, "net": {"hid_layers": [8]}} | agent
    return {"agent": agent, "env": {"max_frame": frames}, "meta": {"random_seed": 1, "compile": False} | (meta or {})}


def rule(kw, **more):
    algorithm = {"name": "Scripted", "policy": "valve.py:steady", "kwargs": {"kw": kw}}
    return {"agent": {"algorithm": algorithm, "dataset": LOGS}, **more}


def session_of(result):
    return result.summary["trials"][0]["sessions"][0]


def test_a_rule_is_estimated_beside_the_logs_own_mean(capsys, logs):
    status, printed, _ = call(capsys, "run", write_spec({"test": rule(50)}), "--out", "run")
    session = session_of(slm_lab.load("run"))
    held = logs[logs.day.isin(held_out(find_dataset(LOGS, Path())))].groupby("day").profit.sum()
    assert (status, session["estimated"], session["eval_return"]) == (0, True, pytest.approx(250, abs=1))
    assert printed.startswith("Estimated return: 2") and "By this estimate the policy is better" in printed
    figures = json.loads(call(capsys, "eval", "run", "--logs", "--json")[1])
    assert (figures["mean"], figures["logged_mean"]) == pytest.approx((session["eval_return"], held.mean()))
    assert figures["episodes"] == 40 and figures["interval"][0] < figures["mean"] < figures["interval"][1]
    page = Path("run/report.html").read_text()
    assert "has an estimated return of" in page and "compared with the logged actions" in page

    logs.assign(profit=2 * logs.profit)[:500].to_csv("later.csv", index=False)
    later = json.loads(call(capsys, "eval", "run", "--logs", "later.csv", "--json")[1])
    assert (later["mean"], later["episodes"]) == (pytest.approx(500, abs=2), 100)
    assert slm_lab.evaluate("run", 2, sets=["env.name=valve.py:Valve"])["mean"] == 250


def test_a_policy_that_leaves_the_logs_gets_no_number_anywhere(capsys):
    status, printed, _ = call(capsys, "run", write_spec({"test": rule(95)}), "--out", "far")
    session = session_of(slm_lab.load("far"))
    assert (status, session["eval_return"], session["best_eval_return"]) == (0, None, None)
    assert "The return of this policy cannot be estimated from the logs: about 100% of the policy's steps" in printed
    assert slm_lab.evaluate("far")["mean"] is None
    assert "The return cannot be estimated from" in call(capsys, "eval", "far")[1]
    slm_lab.run(rule(50), out="high")
    slm_lab.run(rule(30), out="low")
    compared = call(capsys, "compare", "far", "high", "low")
    assert "Scripted (kw=50) is best, with an estimated return of" in compared[1]
    assert "far is left out. There is no estimate" in compared[1] + compared[2]


def test_an_earlier_estimate_is_never_shown_as_the_final_weights(monkeypatch):
    refusals = iter([None, "it has left the logs"])
    monkeypatch.setattr("slm_lab.estimation.estimator.Estimator._unsupported", lambda *_: next(refusals))
    result = slm_lab.run(learner(meta={"eval_frequency": 20}), out="run")
    session = session_of(result)
    assert (session["eval_return"], session["late_eval_return"], session["best_frame"]) == (None, None, 20)
    page = result.report_path.read_text()
    assert result.eval_df.estimated.tolist() == [1, 1]
    assert "has no estimate" in page and "from gradient step 20: estimated return" in page


def test_held_out_episodes_teach_nothing_and_a_run_resumes_exactly(logs):
    whole = slm_lab.run(learner("BC", net=STEADY), out="whole")
    slm_lab.run(learner("BC", 20, net=STEADY), out="halves")
    resumed = slm_lab.resume("halves", max_frame=40)
    assert session_of(resumed)["eval_return"] == session_of(whole)["eval_return"] is not None
    logs.loc[logs.day.isin(held_out(find_dataset(LOGS, Path()))), "profit"] *= -7
    logs.to_csv("logs.csv", index=False)
    other = slm_lab.run(learner("BC", net=STEADY), out="other")
    assert digests(other.path) == digests(whole.path)
    assert session_of(other)["eval_return"] < 0
    assert len({name for name in slm_lab.compare(whole, other).table.environment if "logs.csv" in name}) == 2


def test_a_recurrent_net_resumes_exactly():
    whole = slm_lab.run(learner("BC", net=RECURRENT | STEADY), out="whole")
    slm_lab.run(learner("BC", 20, net=RECURRENT | STEADY), out="halves")
    resumed = slm_lab.resume("halves", max_frame=40)
    assert digests(resumed.path) == digests(whole.path)
    assert session_of(resumed)["estimate"] == session_of(whole)["estimate"]
    assert "depend on earlier steps" in session_of(whole)["estimate"]["refusal"]


def test_a_search_passes_over_what_cannot_be_estimated():
    search = {"agent.algorithm.kwargs.kw__grid_search": [30, 50, 95]}
    meta = {"search_confirm": {"trials": 2, "sessions": 2}}
    result = slm_lab.run(rule(40, search=search, meta=meta), mode="search", out="search")
    assert result.summary["best_trial"] == 1 and result.summary["trials"][2]["score"] is None
    assert "late estimated return" in result.report_path.read_text() and result.experiment_df.estimated.all()


def test_a_study_compares_estimates(capsys):
    study = {"variants": {"iql": {}, "bc": {"agent.algorithm.name": "BC"}}}
    spec = write_spec({"test": learner(meta={"max_session": 2}) | {"study": study}})
    status, printed, _ = call(capsys, "run", spec, "study", "--out", "study")
    assert status == 0 and "estimated return" in printed and "The mean return in the logs" in printed
    assert pd.read_csv("study/study.csv").estimated.all()


@pytest.mark.parametrize(("kws", "verdict"), [((50, 95), "no estimate"), ((95, 50), "baseline has no estimate")])
def test_a_cell_with_no_estimate_has_not_failed(capsys, kws, verdict):
    study = {"variants": {f"kw{kw}": {"agent.algorithm.kwargs.kw": kw} for kw in kws}}
    spec = write_spec({"test": rule(40, study=study, meta={"max_session": 1})})
    status, printed, _ = call(capsys, "run", spec, "study", "--out", "study")
    why = "The return of kw95 on the logs cannot be estimated from the logs: about 100% of the policy"
    page = Path("study/report.html").read_text()
    assert status == 0 and why in printed and verdict in printed and "failed" not in printed
    assert why in page and "Failed variants" not in page
    assert dict(pd.read_csv("study/study.csv")[["variant", "status"]].values) == {
        "kw50": "finished",
        "kw95": "no estimate",
    }


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (learner("SAC"), "needs an environment, but the spec has no env.name"),
        (learner(meta={"metrics": {"cost": "sum"}}), "meta.metrics"),
        (learner(meta={"test_env": {}}), "meta.test_env"),
        (learner() | {"env": {"max_t": 5}}, "env.max_t"),
        (learner(meta={"objective": {"goal": "min"}}), "set env.reward_scale to -1"),
    ],
)
def test_what_needs_a_simulator_is_refused_before_training(capsys, spec, message):
    status, _, said = call(capsys, "check", write_spec({"test": spec}))
    assert status == 2 and message in said


def test_episodes_of_many_lengths_must_say_why_they_end(capsys, logs):
    logs[logs.index % 5 <= logs.day % 5].to_csv("logs.csv", index=False)
    status, _, said = call(capsys, "check", write_spec({"test": rule(50)}))
    assert status == 2 and "from 1 to 5 rows, and the lab needs to know why they end" in said


def write_minari(name, lengths, terminated=()):
    episodes = []
    for number, length in enumerate(lengths):
        is_last = np.arange(length) == length - 1
        ends = {"terminations": is_last & (number in terminated), "truncations": is_last & (number not in terminated)}
        steps = {"actions": np.full((length, 1), 50, np.float32), "rewards": np.full(length, 50.0)}
        episodes.append(EpisodeBuffer(observations=np.zeros((length + 1, 1), np.float32), **steps, **ends))
    storage = MinariStorage.new(Path(name).absolute(), Box(-np.inf, np.inf, (1,)), Box(0, 100, (1,)))
    storage.update_episodes(episodes)
    return name


def test_minari_episodes_of_many_lengths_must_say_why_they_end_too(capsys):
    def check(dataset):
        return call(capsys, "check", write_spec({"test": learner(dataset=dataset)}))

    status, _, said = check(write_minari("uneven", [2, 5] * 10))
    assert status == 2 and "from 2 to 5 steps, and none is terminated, so the lab cannot tell why they end" in said
    assert check(write_minari("ended", [2, 5] * 10, terminated=range(2, 20, 2)))[0] == 0
    assert check(write_minari("one_short", [2] + [5] * 19))[0] == 0
    slm_lab.run(rule(50), out="run")
    status, _, said = call(capsys, "eval", "run", "--logs", "uneven")
    assert status == 2 and "why they end" in said


def test_a_policy_from_logs_is_shipped_and_never_played(capsys):
    assert "estimated on 40 held-out" in call(capsys, "check", write_spec({"test": learner()}))[1]
    slm_lab.run(learner("BC"), out="run")
    pd.read_csv("logs.csv")[:-5].to_csv("most.csv", index=False)
    assert "of these episodes" in slm_lab.evaluate("run", logs="most.csv")["warnings"]["trained on"]
    policy = slm_lab.load_policy("run")
    played = slm_lab.evaluate("run", 1, sets=["env.name=valve.py:Valve"], trace="trace.csv")
    actions = policy.batch(pd.read_csv("trace.csv")[["obs.level"]].to_numpy())
    assert played["mean"] == pytest.approx(actions.sum()) and 100 < played["mean"] < 300 and not played["warnings"]
    assert call(capsys, "export", "run", "--out", "valve.c")[0] == 0 and "kw" in Path("valve.h").read_text()
    assert call(capsys, "report", "run")[0] == 0
    status, _, said = call(capsys, "record", "run", "--out", "more")
    assert status == 2 and "no simulator" in said


@pytest.mark.parametrize("algorithm", ["PPO", "DQN"])
def test_record_stores_the_probabilities_and_minari_needs_no_environment(capsys, algorithm):
    net = RECURRENT if algorithm == "PPO" else None
    slm_lab.run(spec_of(algorithm, {"name": "CartPole-v1", "max_t": 3}, frames=64, net=net), out="teacher")
    call(capsys, "record", "teacher", "--sample", "--episodes", 200, "--out", "recorded")
    policy = slm_lab.load_policy("teacher", best=False)
    episode = minari.MinariDataset("recorded/data")[3]
    for obs, action, probability in zip(
        episode.observations, episode.actions, episode.infos["probability"][1:], strict=False
    ):
        assert probability == pytest.approx(policy.probabilities(obs)[action], rel=1e-4)
        policy(obs)
    figures = slm_lab.evaluate("teacher", logs="recorded")
    assert figures["mean"] == figures["doubly_robust"][0] == pytest.approx(3) and figures["effective_episodes"] > 10
    pupil = slm_lab.run(learner("BC", dataset="recorded"), out="pupil")
    assert session_of(pupil)["estimate"]["logged_returns"] == [3] * 40


def test_a_run_on_costs_asks_what_a_simulators_reward_means(capsys):
    spec = learner("BC", meta={"objective": {"goal": "min"}})
    spec["env"]["reward_scale"] = -1
    slm_lab.run(spec, out="run")
    status, _, said = call(capsys, "eval", "run", "--set", "env.name=valve.py:Valve")
    assert status == 2 and "meta.objective.goal=max if it returns minus the cost" in said
    worst = {}
    for goal in ("max", "min"):
        sets = ["env.name=valve.py:Valve", f"meta.objective.goal={goal}"]
        result = slm_lab.evaluate("run", 8, sets=sets, trace=f"{goal}.csv", worst=1)
        worst[goal] = pd.read_csv(f"{goal}.csv").reward.sum()
    assert worst["max"] < result["mean"] < worst["min"]
