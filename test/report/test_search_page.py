import csv
import json
import re

import numpy as np
import pandas as pd
import pytest
from report.made_up import make_method, make_search
from report.reading import Page

from slm_lab import InputError
from slm_lab.lib.objective import Objective
from slm_lab.report.drawing import SCREEN, draw
from slm_lab.report.figures import Chart
from slm_lab.report.search.figures import parameter_figure
from slm_lab.report.search.record import SearchRecord, importances
from slm_lab.runs.summary import SessionSummary


def test_a_whole_report():
    result = make_search("run")
    page, best = Page(result), result.summary["best_trial"]
    assert list(page.figures) == [
        *("Scores on fresh seeds", "Progress", "Learning curves", "lr", "activation", "gamma"),
        *("Parallel coordinates", "Importance", "Training", "Evaluation", "Loss"),
    ]
    assert f"The winner is trial {best}, with a final evaluation return of 450.0" in page.text
    assert "Failed trials Trial 1 tanh does not suit this net" in page.text
    curves = page.figures["Learning curves"]
    assert [max(filter(None, curves[kind]["x"])) for kind in ("Pruned", "Finished", "Best")] == [3000, 6000, 6000]
    record = page.figures["Progress"]["Highest so far"]["y"]
    assert record == sorted(record) and record[-1] == pytest.approx(result.summary["trials"][best]["score"], rel=1e-5)


def test_axes_follow_the_search():
    result = make_search("run", trials=4, choices=([64], [64, 64]))
    assert result.search_figure("agent.net.lr").layout.xaxis.type == "log"
    assert result.search_figure("agent.algorithm.gamma").layout.xaxis.type is None
    assert set(result.search_figure("agent.net.activation").layout.xaxis.ticktext) == {"[64]", "[64, 64]"}
    assert all(result.search_figure(name).data for name in ("progress", "curves", "parallel", "check"))
    with pytest.raises(InputError, match="Did you mean 'importance'"):
        result.search_figure("importanse")
    with pytest.raises(InputError, match="not a search"):
        make_method("other", [1]).search_figure()


def test_importance_finds_the_one_parameter_that_matters():
    folder = make_search("run", trials=30).folder
    first, *others = importances(SearchRecord(folder, folder.read_summary()))
    assert first.parameter.name == "lr" and first.clear and first.share > 0.5
    assert [(other.clear, other.share < 0.2) for other in others] == [(False, True)] * 2


def test_few_trials_of_one_row():
    page = Page(make_search("run", trials=4, rows=1))
    assert "Too few trials to tell: this needs 10 with a result, and the search has 4." in page.text
    assert len(list(filter(None, page.figures["Learning curves"]["Best"]["x"]))) == 5  # its training episodes


@pytest.mark.parametrize("trials", [0, 3])
def test_a_search_that_has_only_begun(trials):
    result = make_search("run", trials=3)
    run = result.folder.read_summary()
    run.status, run.best_trial, run.verdict, run.checks, run.trials = "running", None, None, [], run.trials[:trials]
    for trial in run.trials[:1]:
        trial.status, trial.score, trial.sessions = "running", None, [SessionSummary(index=0, seed=1)]
    for trial in run.trials[2:]:
        trial.status, trial.score, trial.sessions = "waiting", None, []
    result.folder.write_summary(run)
    page = Page(result)
    assert "No trial has finished." in page.text and "Repeat this search" in page.text
    looks = {title: list(traces) for title, traces in page.figures.items()}
    failed = {key: ["Failed (no score)"] for key in ["Progress", "lr", "activation", "gamma", "Parallel coordinates"]}
    assert looks == (failed | {"Learning curves": ["Unfinished"]} if trials else {})


def test_tables_hold_every_trial_and_no_formula():
    result = make_search("run", trials=3, choices=(-1.5, "=1+1", "a\r@b"))
    result.write_outputs()
    with result.folder.experiment_table.open(newline="") as file:
        rows = {row["trial"]: row for row in csv.DictReader(file)}
    assert [rows[trial]["agent.net.activation"] for trial in "012"] == ["-1.5", "'=1+1", "a\r@b"]
    assert rows["1"]["error"].startswith("'=1+1")
    data = json.loads(result.folder.info("trial_data_dict.json").read_text())
    assert data["1"]["agent.net.activation"] == "=1+1" and data["2"]["trial_index"] == 2
    assert data["0"]["strength"] == pytest.approx(float(rows["0"]["strength"]))


@pytest.mark.slow
def test_two_hundred_trials_make_a_small_page():
    result = make_search("run", trials=200, rows=100)
    curves = Page(result).figures["Learning curves"]
    assert len(np.unique([index for trace in curves.values() for index in trace.get("customdata", [])])) == 199
    assert result.report_path.stat().st_size < 7e6


def test_every_trial_and_the_best_spec_are_a_link_away():
    result = make_search("run", trials=4)
    result.folder.best_spec.write_text("{}")
    links = set(re.findall(r'<a href="([^"]+)"', Page(result).source.partition("</main>")[0]))
    assert links == {"best_spec.json", *(f"trials/{index}.html" for index in range(6))}
    failed, good = (Page(path=result.path / f"trials/{index}.html") for index in (1, 2))
    assert "tanh does not suit this net" in failed.text and 'agent.net.activation "tanh"' in failed.text
    assert list(good.figures) == ["Training", "Evaluation", "Loss"] and len(good.source) < 100_000


def test_seeds_that_tie_get_no_interval():
    result = make_search("run", trials=3)
    run = result.folder.read_summary()
    run.verdict.candidates[0].low = run.verdict.candidates[0].high = 450
    result.folder.write_summary(run)
    assert "450.0 (the 3 seeds tie, so no interval)" in (text := Page(result).text) and "450.0 to 450.0" not in text


def cheapest(limit=0.9, checked=False, trials=12):
    """Trial i costs 100 + i and gives the service 0.5 + i / 20. Trial 1 failed, and trial 2 was pruned."""
    result = make_search("run", trials=trials)
    folder = result.folder
    run = folder.read_summary()
    run.goal = Objective(metric="cost", goal="min", subject_to={"service": {"at_least": limit}})
    scored = [trial for trial in run.trials if trial.sessions]
    for trial in scored:
        means = {"cost": 100.0 + trial.index, "service": 0.5 + trial.index / 20}
        trial.status, trial.stopped_at = ("pruned", 3000) if trial.index == 2 else ("finished", None)
        trial.score, trial.shortfall = means["cost"], run.goal.shortfall(means)
        trial.sessions[0].eval_metrics, trial.sessions[0].random_metrics = means, {"cost": 400.0}
        path = folder.table(trial.index, 0, "eval")
        pd.read_csv(path).assign(**{"info.cost": means["cost"]}).to_csv(path, index=False)
    run.best_trial = max(scored, key=lambda trial: run.goal.rank(trial.score, trial.shortfall)).index
    run.verdict.candidates[0].trial = run.verdict.winner = run.checks[0].checks = run.best_trial
    if not checked:
        run.verdict, run.checks = None, []
    folder.write_summary(run)
    return result


def trials_in(trace):
    return sorted(set(trace["customdata"]))


def test_the_objective_is_the_subject_of_every_figure():
    result = cheapest(checked=True)
    page = Page(result)
    for name in ("progress", "agent.net.lr", "constraint.service"):
        assert result.search_figure(name).layout.yaxis.title.text == "Cost (lower is better)"
    assert result.search_figure("check").layout.xaxis.title.text == "Cost (lower is better)"
    assert result.search_figure("parallel").layout.xaxis.ticktext[-1] == "Cost (lower is<br>better)"
    assert result.search_figure("curves").layout.yaxis.title.text == "Evaluation cost (lower is better)"
    curves = page.figures["Learning curves"]
    assert (set(curves["Best"]["y"]), curves["Random policy"]["y"]) == ({108, None}, [400, 400])
    assert "Trial Status Cost (lower is better) Service (at least 0.9) Frames" in page.text
    assert "8 finished 108.0 0.9 " in page.text and "7 finished breaks a constraint 107.0 0.85 " in page.text
    assert "Look for what the solid lines that end low have in common." in page.text
    against = page.figures["Cost against service"]
    assert (against["Best"]["x"], against["Best"]["y"]) == ([0.9], [108])
    assert against["Limit"]["x"] == [0.9, 0.9, None]


def test_trials_that_break_a_constraint_look_different_everywhere():
    result = cheapest()
    page = Page(result)
    for title in ("Progress", "Learning curves", "Cost against service", "lr", "Parallel coordinates"):
        kept, broken, pruned = map(
            page.figures[title].get, ["Finished", "Breaks a constraint", "Pruned, breaks a constraint"]
        )
        assert [trials_in(trace) for trace in (kept, broken, pruned)] == [[9, 10, 11], [0, 3, 4, 5, 6, 7], [2]]
        part, shape = ("line", "dash") if "line" in kept else ("marker", "symbol")
        assert kept[part][shape] != broken[part][shape] == pruned[part][shape]
        assert kept[part]["color"] != broken[part]["color"]
    assert result.search_figure("agent.net.lr").layout.showlegend


@pytest.mark.parametrize(
    ("limit", "in_check", "name"),
    [(2, None, "Nearest"), (2, 0.1, "Nearest"), (2, 0, "Chosen on fresh seeds"), (0.9, 0.1, "Nearest on fresh seeds")],
)
def test_no_trial_that_broke_a_constraint_is_called_best(limit, in_check, name):
    result = cheapest(limit, checked=in_check is not None)
    run = result.folder.read_summary()
    for candidate in run.verdict.candidates if run.verdict else ():
        candidate.shortfall = in_check
    result.folder.write_summary(run)
    page = Page(result)
    for title in ("Progress", "Learning curves", "Cost against service", "gamma", "Parallel coordinates"):
        assert trials_in(page.figures[title][name]) == [run.best_trial] and "Best" not in page.figures[title]
    assert f"({name.lower()})" in page.text
    if in_check:
        figure = result.search_figure("check")
        assert [(t.name, t.marker.symbol) for t in figure.data if t.showlegend] == [("Breaks a constraint", "diamond")]
        assert figure.layout.showlegend and "nearest" in figure.layout.yaxis.ticktext[0]


def crashed(result, indices, lost=False):
    run = result.folder.read_summary()
    for index in indices:
        session = SessionSummary(index=0, seed=1, status="failed", error="it broke", lost=lost)
        run.trials[index].status, run.trials[index].score, run.trials[index].sessions = "failed", None, [session]
    result.folder.write_summary(run)
    return SearchRecord(result.folder, run)


@pytest.mark.parametrize("lost", [False, True])
def test_a_value_that_crashes_trials_is_important_unless_the_machine_did_it(lost):
    result = make_search("run", trials=24)
    indices = [index for index in range(3, 24, 2) if index != result.summary["best_trial"]][:9]
    activation = next(row for row in importances(crashed(result, indices, lost)) if row.parameter.name == "activation")
    assert (activation.clear, activation.share > 0.3) == (not lost, not lost)
    page = Page(result)
    for title in ("Progress", "activation", "Parallel coordinates"):
        assert trials_in(page.figures[title]["Failed (no score)"]) == ([1] if lost else [1, *indices])
    places = page.figures["activation"]["Failed (no score)"]["x"]
    assert len(set(places)) == len(places) and set(map(round, places)) == {1}
    scores = [trial["score"] for trial in result.folder.read_summary().model_dump()["trials"] if trial["score"]]
    assert max(page.figures["activation"]["Failed (no score)"]["y"]) < min(scores)


def test_failed_trials_lie_beyond_the_highest_cost_in_a_page_and_an_image():
    result = cheapest()
    search = crashed(result, [])
    figure = parameter_figure(search, search.parameters[0], legend=True)
    [height] = figure["data"][0]["y"]
    assert 111 < height < figure["layout"]["yaxis"]["range"][1]
    assert Page(result).figures["Parallel coordinates"]["Failed (no score)"]["y"][-2] > 1
    image = draw([Chart("lr", "", figure)], "svg", SCREEN).decode()
    assert all(text in image for text in ("Failed (no score)", "Breaks a constraint", "Cost (lower is better)"))


def test_a_search_in_which_every_trial_failed_shows_their_values():
    result = make_search("run", trials=12)
    run = crashed(result, range(12)).run
    run.status, run.best_trial, run.verdict, run.checks = "failed", None, None, []
    result.folder.write_summary(run)
    page = Page(result)
    assert trials_in(page.figures["lr"]["Failed (no score)"]) == list(range(12))
    assert "Every trial has the same result." in page.text
