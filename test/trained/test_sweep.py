"""`slm-lab eval` of several runs, and with `--sweep`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import HERE, call, spec_of
from looking_probes import price_of

import slm_lab
from slm_lab.trained.swept_keys import read_sweeps

pytestmark = pytest.mark.usefixtures("in_process")
PROBES = HERE / "looking_probes.py"
WEAR = {"metrics": {"wear": {"path": "cells.wear"}}, "objective": {"subject_to": {"wear": {"at_most": 3000}}}}


def rule(out, power=2, meta=None, env="Battery", file=PROBES, **kwargs):
    meta = {"random_baseline": False, "eval_episodes": 1} | (meta or {})
    keys = {"policy": f"{file}:sell", "kwargs": {"power": power}}
    spec = spec_of("Scripted", {"name": f"{file}:{env}", "kwargs": kwargs}, frames=4, meta=meta, **keys)
    slm_lab.run(spec, mode="dev", out=out)


def test_values_are_read_as_set_reads_them():
    [swept] = read_sweeps(['env.fees=-1, .5,1e3,[1,[2]],{"a":1,"b":2},"x,y",data/a.csv,null'], [])
    assert swept.path == "env.kwargs.fees"
    assert swept.values == [-1, 0.5, 1000, [1, [2]], {"a": 1, "b": 2}, "x,y", "data/a.csv", None]


def test_every_run_plays_the_same_episodes_at_every_setting_of_the_grid(capsys):
    rule("=meek", 1)
    rule("bold", 2, WEAR | {"random_seed": 5}, fade=2)
    sweeps = ["--sweep", "env.fade=1,2", "--sweep", "env.kwargs.fees=[0,0],[-1,-2]"]
    status, printed, _ = call(capsys, "eval", "=meek", "bold", *sweeps, "--out", "table.csv")
    table = pd.read_csv("table.csv")
    price = np.mean([price_of(np.random.default_rng(seed)) for seed in slm_lab.evaluate("bold")["seeds"]])
    grid = [(power, fade, fee) for power in (1, 2) for fade in (1, 2) for fee in (0, -3)]
    assert (status, list(table)[:6]) == (0, ["run", "env.fade", "env.kwargs.fees", "mean", "low", "high"])
    assert table.run.tolist() == ["'=meek"] * 4 + ["bold"] * 4
    assert table["mean"].tolist() == pytest.approx(
        [4 * (price * power / fade - fee + 0.1) for power, fade, fee in grid]
    )
    assert table["info.wear"].tolist() == pytest.approx([2 * price * power * fade for power, fade, _ in grid])
    assert table.constraints_kept.tolist() == [True] * 6 + [False] * 2
    assert np.flatnonzero(table.as_trained).tolist() == [0, 6]
    assert table.loc[6, ["low", "high"]].tolist() == pytest.approx(slm_lab.evaluate("bold")["interval"])
    assert "wear at most 3000 is broken at fade 2 and fees [0, 0]; fade 2 and fees [-1, -2]." in printed


def test_the_mean_is_the_objectives_and_runs_need_no_sweep(capsys):
    rule("meek", 1)
    rule("bold", 2, WEAR | {"objective": {"metric": "wear", "goal": "min"}})
    assert call(capsys, "eval", "meek", "bold", "--episodes", 5, "--out", "table.csv")[0] == 0
    wear = slm_lab.evaluate("bold", 5)["metrics"]["wear"]
    assert pd.read_csv("table.csv")["mean"].tolist() == pytest.approx([wear / 2, wear])
    assert call(capsys, "eval", "meek", "bold", "--set", "env.kwargs.steps=2", "--out", "page.html")[0] == 0
    assert "as in evaluation, but with env.kwargs.steps=2" in Path("page.html").read_text()
    assert "The objective is the lowest wear." in Path("page.html").read_text()


def test_a_setting_that_fails_has_its_row_and_the_page_says_where_things_go_wrong(capsys):
    rule("run", meta=WEAR)
    sweeps = ["--sweep", "env.kwargs.fade=101,1,2", "--sweep", 'env.kwargs.label="",<i>']
    status, printed, said = call(capsys, "eval", "run", *sweeps, "--json", "--out", "page.html")
    rows = json.loads(printed)
    assert status == 1
    assert ["the cells burst" in (row["error"] or "") for row in rows] == [True] * 2 + [False] * 4
    assert "2 of 6 evaluations failed" in said
    page = Path("page.html").read_text()
    assert page.count('class="status worse"') == 2
    assert page.count("breaks wear</span>") == 2
    assert "&lt;i&gt;" in page
    assert "label <i>" not in page


def test_a_gain_that_breaks_a_constraint_is_not_called_better(capsys):
    rule("run", meta=WEAR | {"objective": WEAR["objective"] | {"metric": "wear"}})
    call(capsys, "eval", "run", "--sweep", "env.kwargs.fade=1,1.1,2", "--episodes", 20, "--out", "page.html")
    page = Path("page.html").read_text()
    assert (page.count('class="status better"'), page.count('class="status breaks-a-constraint"')) == (1, 1)


def test_a_key_that_changes_no_episode_is_said_to_be_so(capsys):
    rule("run", env="Configured")
    said = call(capsys, "eval", "run", "--episodes", 2, "--sweep", "env.wind=1,2", "--sweep", "env.fade=1,2")[2]
    assert "no value of env.wind changed any episode" in said


def test_what_cannot_be_swept_is_refused_before_anything_is_played(capsys, monkeypatch):
    rule("run")
    rule("any", env="Configured")
    rule("long", steps=9)
    rule("other", meta=WEAR | {"objective": {"metric": "wear"}})
    rule("limited", meta=WEAR)
    for name, text in (("before", PROBES.read_text()), ("after", PROBES.read_text().replace("+ 0.1", "+ 9"))):
        Path("task.py").write_text(text)
        rule(name, file="task.py")
    Path("mine.csv").write_text("run,mean\n")
    monkeypatch.setattr("slm_lab.trained.sweep.evaluate_loaded", None)
    wide = ",".join(map(str, range(40)))
    refusals = {
        "run --sweep env.kwargs.fad=1,2": "Did you mean 'fade'",
        "run --sweep env.kwargs.wind.speed=1,2": "has no argument 'wind'",
        "any --sweep env.kwargs.fadee=1,2": "Did you mean 'fade'",
        "run --sweep env.wrappers.0.kwargs.scale=1,2": "has no part named '0'",
        "run --sweep env.num_envs=1,2": "only the environment can change",
        "run --sweep agent.algorithm.gamma=0.9,0.99": "only the environment can change",
        "run --sweep env.fade=1,,2": "no value left empty",
        "run --sweep env.fade=1,1": "a value is given twice",
        "run --sweep env.fade=1,2 --set env.kwargs.fade=3": "given twice",
        f"run --sweep env.fade={wide} --sweep env.steps={wide}": "1,600 evaluations, and the limit is 1,000",
        "run long --sweep env.fade=1,2": "env.kwargs.steps: 4 -> 9",
        "before after": "saved different code",
        "other limited": "one table cannot rank them",
        "run run": "named twice",
        "run --out mine.csv": "not written by slm-lab",
        "run --out run/report.html": "the run's report",
        "run --out table.txt": ".html or .csv",
        "run long --trace steps.csv": "work on one run",
    }
    for words, message in refusals.items():
        status, _, said = call(capsys, "eval", *words.split())
        assert (status, message in said) == (2, True), said
