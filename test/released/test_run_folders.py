"""Run folders that version 0.1 wrote open whole. test/data/released/write.py says how they were made."""

import json
import re
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
from helpers import digests, summary_of
from released.common import RELEASED
from released.folders import (
    WAYS,
    assert_actions,
    assert_holds,
    assert_plays_as_released,
    assert_refuses_one_change_alone,
    close,
    compared,
    copy_of,
    expected,
    exported_actions,
    going_on,
    observations,
    succeed,
)

import slm_lab

pytestmark = pytest.mark.integration

RUNS = ["finished", "prioritized", "recurrent", "search", "own", "lagged", "actors"]
# Going on costs a worker process, so `make test` takes each run on in one way, and `make test-slow` in the others.
QUICK = dict(zip(RUNS, [WAYS[i] for i in (1, 0, 2, 0, 1, 2, 0)], strict=True))


@pytest.mark.parametrize("name", RUNS)
def test_report(name, capsys):
    folder, saved = copy_of(name), expected(name)["saved"]
    out, _ = succeed(capsys, "report", folder)
    assert Path(out.strip()).resolve() == (folder / "report.html").resolve()
    assert_holds(folder, saved)
    page, result = (folder / "report.html").read_text(), slm_lab.Result(folder)
    first = saved["trials"][0]
    assert all(str(word) in page for word in first["params"] or [session["seed"] for session in first["sessions"]])
    train = saved["tables"]["train"]
    rows = zip(train["trial"], train["session"], train["loss"], strict=True)
    losses = [loss for *seat, loss in rows if seat == [saved["best_trial"], 0] and loss is not None]
    drawn = [[y for y in trace.y if y is not None] for trace in result.figure("loss").data]
    assert close(losses) in drawn
    for path in folder.glob("*_trial_metrics_scalar.json"):
        released = json.loads(path.read_text())
        present = result.metrics(int(re.search(r"_t(\d+)_", path.name)[1]))
        assert {key: present[key] for key in released} == pytest.approx(released)


def test_compare_counts_what_has_finished_and_names_what_has_not(capsys):
    (row,), notes = compared(capsys, *map(copy_of, RUNS))
    returns = [session["eval_return"] for session in expected("finished")["saved"]["trials"][0]["sessions"]]
    assert (int(row["seeds"]), float(row["mean"])) == (2, pytest.approx(fmean(returns)))
    assert [name for name in RUNS if name not in notes] == ["finished"]


@pytest.mark.parametrize("weights", ["best", "last"])
@pytest.mark.parametrize("name", RUNS)
def test_eval_and_load_policy(name, weights, capsys):
    assert_plays_as_released(capsys, copy_of(name), name, weights)


@pytest.mark.parametrize("name", RUNS)
def test_export(name, capsys):
    actions = exported_actions(capsys, copy_of(name), observations(name))
    assert_actions(actions, expected(name)["best"]["actions"])


@pytest.mark.parametrize(
    ("name", "way"),
    [pytest.param(name, way, marks=[pytest.mark.slow] * (QUICK[name] != way)) for name in RUNS for way in WAYS],
)
@pytest.mark.sample(3)
def test_going_on_gives_what_the_release_gave(name, way, capsys):
    folder, wanted = copy_of(name), expected(name)
    longer = ["--set", "env.max_frame=400"] * (name == "finished")
    _, messages = succeed(capsys, *going_on(name, way), "--workers", 1, *longer)
    assert not re.search("starts again|resumes from", messages)
    summary, result = summary_of(folder), slm_lab.Result(folder)
    if wanted["resumed"]:
        assert_holds(folder, wanted["resumed"])
    else:  # it does not repeat, but keeps its rows and counts on from them
        before = wanted["saved"]["tables"]["train"]["loss"]
        assert list(result.train_df.loss[: len(before)]) == pytest.approx(before)
        assert list(result.train_df.frame) == list(range(50, 401, 50))
        assert list(result.train_df.opt_step) == list(range(2, 17, 2))
        assert np.isfinite(result.train_df.loss).all()
        assert summary["trials"][0]["sessions"][0]["notes"][0].startswith("Resumed at frame 275 ")
    if name == "search":  # its first two trials had ended, and are not run again
        assert digests(folder)[:2] == digests(RELEASED / "runs/search")[:2]
    (row,), _ = compared(capsys, folder)
    checks = [check for check in summary["checks"] if check["checks"] == summary["verdict"]["candidates"][0]["trial"]]
    returns = [session["eval_return"] for session in (checks or summary["trials"])[0]["sessions"]]
    assert (int(row["seeds"]), float(row["mean"])) == (len(returns), pytest.approx(fmean(returns)))


@pytest.mark.parametrize("way", WAYS[1:])
@pytest.mark.parametrize("name", RUNS)
def test_both_spec_files_still_resolve_to_the_spec_of_the_run(name, way, capsys):
    copy_of(name)
    assert_refuses_one_change_alone(capsys, name, way)


@pytest.mark.parametrize("way", WAYS)
def test_a_finished_run_stays_as_it_is(way, capsys):
    folder = copy_of("finished")
    succeed(capsys, *going_on("finished", way))
    assert_holds(folder, expected("finished")["saved"])
    assert digests(folder) == digests(RELEASED / "runs/finished")
