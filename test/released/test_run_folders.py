"""Run folders that the release wrote open whole. test/data/released/write.py says how they were made."""

import csv
import json
import re
import shutil
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
import torch
from helpers import call, digests, summary_of
from released.common import RELEASED, by_path

import slm_lab

RUNS = ["finished", "prioritized", "recurrent", "search", "own", "lagged", "actors"]
WAYS = ["resume", "original spec", "saved spec"]
# Going on costs a worker process, so `make test` takes each run on in one way, and `make test-slow` in the others.
QUICK = dict(zip(RUNS, [WAYS[i] for i in (1, 0, 2, 0, 1, 2, 0)], strict=True))


def close(value):
    """Processors differ in the last digits."""
    return None if value is None else pytest.approx(value, rel=1e-3, abs=1e-4, nan_ok=True)


def expected(name):
    return json.loads((RELEASED / "expected" / f"{name}.json").read_text())


def copy_of(name):
    shutil.copytree(RELEASED / "specs", "project", dirs_exist_ok=True)
    return shutil.copytree(RELEASED / "runs" / name, Path(name))


def succeed(capsys, *arguments):
    status, out, messages = call(capsys, *arguments)
    assert status == 0, messages
    return out, messages


def going_on(name, way):
    saved = f"{name}/{name}_{'search_spec' if name == 'search' else 'spec'}.json"
    file = f"project/{name}.yaml" if way == "original spec" else saved
    return ["resume", name] if way == "resume" else ["run", file, name, f"train@{name}"]


def observations(name):
    def as_given(obs):
        if isinstance(obs, dict):
            return {"image": np.array(obs["image"], np.uint8), "vector": np.array(obs["vector"], np.float32)}
        return np.array(obs, np.float32)

    return [as_given(obs) for obs in expected(name)["observations"]]


def assert_actions(actions, wanted):
    np.testing.assert_allclose(np.array(actions), wanted, rtol=1e-3, atol=1e-4)


def assert_holds(folder, record):
    """New columns and fields are welcome."""
    result, summary = slm_lab.Result(folder), summary_of(folder)
    assert (result.status, summary["best_trial"]) == (record["status"], record["best_trial"])
    for trial, wanted in zip(summary["trials"] + summary["checks"], record["trials"], strict=True):
        assert trial["status"] == wanted["status"], f"trial {trial['index']}"
        for key in ("params", "score", "rungs"):
            assert trial[key] == close(wanted[key]), f"trial {trial['index']}: {key}"
        for session, values in zip(trial["sessions"], wanted["sessions"], strict=True):
            assert session["eval_return"] == close(values["eval_return"])
            assert all(session[key] == values[key] for key in ("seed", "frames", "notes")), (session, values)
    for table, columns in record["tables"].items():
        for column, values in columns.items():
            found = list(getattr(result, f"{table}_df")[column])
            wanted = [np.nan if value is None else value for value in values]
            assert found == close(wanted), f"{table}_df.{column}"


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


def compared(capsys, *folders):
    _, notes = succeed(capsys, "compare", *folders, "--out", "compared.html")
    with Path("compared.csv").open() as file:
        return list(csv.DictReader(file)), notes


def test_compare_counts_what_has_finished_and_names_what_has_not(capsys):
    (row,), notes = compared(capsys, *map(copy_of, RUNS))
    returns = [session["eval_return"] for session in expected("finished")["saved"]["trials"][0]["sessions"]]
    assert (int(row["seeds"]), float(row["mean"])) == (2, pytest.approx(fmean(returns)))
    assert [name for name in RUNS if name not in notes] == ["finished"]


@pytest.mark.parametrize("weights", ["best", "last"])
@pytest.mark.parametrize("name", RUNS)
def test_eval_and_load_policy(name, weights, capsys):
    folder, wanted = copy_of(name), expected(name)[weights]
    out, _ = succeed(capsys, "eval", folder, "--json", "--episodes", 3, *["--last"] * (weights == "last"))
    played = json.loads(out)
    assert (played["weights"], played["lengths"]) == (wanted["weights"], wanted["lengths"])
    assert played["returns"] == close(wanted["returns"])
    policy = slm_lab.load_policy(folder, best=weights == "best")
    assert_actions([policy(obs) for obs in observations(name)], wanted["actions"])


@pytest.mark.parametrize("name", RUNS)
def test_export(name, capsys):
    succeed(capsys, "export", copy_of(name), "--out", "policy.pt2")
    about = {"slm_lab.json": ""}
    policy, actions = torch.export.load("policy.pt2", extra_files=about).module(), []
    *inputs, state = json.loads(about["slm_lab.json"])["inputs"]
    state = torch.zeros(state["shape"])
    for obs in observations(name):
        parts = by_path({"obs": obs})
        action, state = policy(*(torch.as_tensor(parts[one["name"]]) for one in inputs), state)
        actions.append(action.numpy())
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
    """A refusal lists every difference, and starts no worker. So change one key, and expect that one alone."""
    copy_of(name)
    status, _, messages = call(capsys, *going_on(name, way), "--set", "meta.eval_episodes=7")
    assert status == 2
    assert re.findall(r"(\S+): .* -> ", messages) == ["meta.eval_episodes"], messages


@pytest.mark.parametrize("way", WAYS)
def test_a_finished_run_stays_as_it_is(way, capsys):
    folder = copy_of("finished")
    succeed(capsys, *going_on("finished", way))
    assert_holds(folder, expected("finished")["saved"])
    assert digests(folder) == digests(RELEASED / "runs/finished")
