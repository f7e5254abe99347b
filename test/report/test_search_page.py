import csv
import json
import re

import numpy as np
import pytest
from report.made_up import make_method, make_search
from report.reading import Page

from slm_lab import InputError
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
    assert "Too few trials to tell: this needs 10 with a score, and the search has 3." in page.text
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
    assert list(page.figures) == ["Learning curves"] * bool(trials)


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
