"""The top of each page, for a cost with a constraint and test data, from real runs whose figures are known."""

import json
from pathlib import Path

import pytest
from helpers import call, spec_of
from report.reading import Page

import slm_lab
from slm_lab.report.words import number

pytestmark = pytest.mark.integration

PLANT = """
import gymnasium as gym
import numpy as np


class Plant(gym.Env):
    '''One step, whose cost is the day's luck, plus 20 for each level. Its service is a quarter for each level.'''

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(5)

    def __init__(self, base=1000):
        self.base = base

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, level):
        info = {"cost": self.base + self.np_random.uniform(-900, 900) + 20 * level, "service": level / 4}
        return np.zeros(1, np.float32), float(level), True, False, info


def fixed(obs, level):
    return level
"""
META = {
    "metrics": {"cost": "sum", "service": "last"},
    "objective": {"metric": "cost", "goal": "min", "subject_to": {"service": {"at_least": 0.5}}},
    "test_env": {"kwargs": {"base": 5000}},
    "random_baseline": True,
    "eval_episodes": 12,
}


@pytest.fixture(autouse=True)
def _plant(_in_a_scratch_folder, in_process):
    Path("plant.py").write_text(PLANT)


def rule(level, **meta):
    return spec_of(
        "Scripted", "plant.py:Plant", frames=40, meta=META | meta, policy="plant.py:fixed", kwargs={"level": level}
    )


def learner(**meta):
    return spec_of("PPO", "plant.py:Plant", frames=64, meta=META | meta, time_horizon=16, training_epoch=1)


def top_of(page):
    return page.text.partition("Objective and metrics")[0]


def test_a_runs_top_gives_its_figures_in_order_and_they_are_evals(capsys):
    result = slm_lab.run(learner(max_session=3, eval_frequency=16), workers=1, out="run")
    sessions = result.summary["trials"][0]["sessions"]
    measured = json.loads(call(capsys, "eval", "run", "--on", "test", "--json")[1])
    best = int(measured["weights"].split("_s")[1][0])
    assert measured["metrics"] == sessions[best]["test_metrics"]

    top = top_of(page := Page(result))
    mean = sum(session["test_metrics"]["cost"] for session in sessions) / 3
    said = [
        f"PPO reached a test cost of {mean:,.0f}",
        "the constraint: service at least 0.5.",
        "the best checkpoint of each seed, in 12 test episodes on base=5000",
        f"session {best}'s best checkpoint",
        f"cost {measured['metrics']['cost']:,.0f}",
        f"a random policy has a cost of {number(sessions[0]['random_metrics']['cost'])}",
    ]
    assert [words for words in said if words not in top] == []
    places = [top.index(words) for words in said]
    assert places == sorted(places) and "return" not in top
    assert f"{best}, the best" in page.text and "Limit 0.5" in page.figures["service"]
    assert page.figures["Evaluation"]["Session 0"]["y"][-1] == pytest.approx(sessions[0]["eval_metrics"]["cost"], 1e-5)


def test_a_killed_run_shows_its_latest_cost_there_and_in_the_index(capsys):
    result = slm_lab.run(learner(eval_frequency=16), mode="dev", out="data/run")
    run = result.folder.read_summary()
    (session,) = run.trials[0].sessions
    run.status = run.trials[0].status = "running"
    run.trials[0].sessions = [type(session)(index=0, seed=session.seed, status="running")]
    result.folder.write_summary(run)
    top = top_of(Page(path=result.write_report(images=False)))
    cost = number(session.eval_metrics["cost"])
    assert f"was last at a cost of {cost}" in top and "The test has not been run." in top and "constraint" in top
    call(capsys, "report", "data")
    assert f"killed {cost} evaluation cost" in Page(path=Path("data/index.html")).text


def test_rules_of_any_seeds_are_told_apart_by_the_gap_on_the_same_episodes(capsys):
    for level in (1, 2, 3):
        slm_lab.run(rule(level, random_seed=level), mode="dev", out=f"l{level}")
    comparison = slm_lab.compare("l1", "l2", "l3", out="page.html")
    measured = slm_lab.evaluate("l2", on="test")
    elsewhere = slm_lab.evaluate("l2")
    assert (measured["episodes"], elsewhere["episodes"], elsewhere["seed"]) == (12, 30, 0)
    first = comparison.table.iloc[0]
    assert [first["mean"], first.mean_low, first.mean_high] == pytest.approx(
        [measured["metrics"]["cost"], *measured["metric_intervals"]["cost"]]
    )
    assert first.mean_high - first.mean_low > 400 and comparison.table.keeps_constraints.tolist() == [True, True, False]
    top = Page(path=Path("page.html")).text.partition("Head to head")[0]
    assert "Scripted (level=2) is best" in top and "(level=2) keeps the constraint: service at least 0.5." in top
    assert f"20.0 lower than that of Scripted (level=3) (every time; {2000 / (first['mean'] + 20):.2g}%)" in top
    assert "20.0 higher than that of Scripted (level=1)" in top and "(level=1) breaks the constraint" in top
    own = top_of(Page(slm_lab.load("l2")))
    assert f"95% interval {first.mean_low:,.0f} to {first.mean_high:,.0f}, over 12 episodes" in own
    assert not any(
        word in Page(slm_lab.load("l2")).text.partition("Repeat")[0] for word in ("weights", "checkpoint", "explor")
    )


def test_a_search_says_what_breaks_the_constraint_and_hands_over_what_it_tested(capsys):
    spec = rule(0, search_confirm={"trials": 2, "sessions": 4})
    spec["test"]["search"] = {"agent.algorithm.kwargs.level__grid_search": [1, 2, 3]}
    result = slm_lab.run(spec, mode="search", out="data/run", workers=1)
    cost = f"{slm_lab.evaluate(result, on='test')['metrics']['cost']:,.0f}"
    top = top_of(Page(result))
    assert f"as trial 1 on fresh seeds, has a test cost of {cost}" in top and "The winner is trial 1" in top
    assert "20.0 lower than that of trial 2" in top and "on the same seeds; breaks a constraint" in top
    assert "The policy breaks the constraint: service at least 0.5." in Page(path=result.path / "trials/0.html").text
    call(capsys, "report", "data")
    assert f"finished {cost} search: test cost" in Page(path=Path("data/index.html")).text


@pytest.mark.parametrize("width", [1366, 375])
@pytest.mark.sample(1)
def test_the_top_fits_a_laptop_and_a_phone(browser, width):
    result = slm_lab.run(learner(), mode="dev", out="run")
    slm_lab.run(rule(2), mode="dev", out="rule")
    slm_lab.compare("run", "rule", out="page.html")
    for path, words in {result.report_path: "test cost of", Path("page.html"): "than that of"}.items():
        page = browser.new_page(viewport={"width": width, "height": 800})
        page.goto(path.resolve().as_uri())
        page.wait_for_selector("body[data-drawn=frame]")
        box = page.locator(".headline", has_text=words).bounding_box()
        assert box["y"] + box["height"] < 800 and page.evaluate("document.documentElement.scrollWidth") <= width
        page.close()
