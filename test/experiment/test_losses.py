"""Searches that lose work to the machine: a dead worker, or a full disk."""

import errno
import json
import os
from collections import Counter
from pathlib import Path

import pytest
from helpers import call, digests, mishap, probe, spec_of, summary_of, write_spec

import slm_lab
from slm_lab.experiment import launch
from slm_lab.experiment.executors.pool import InProcess, Lost

pytestmark = pytest.mark.integration

QUALITIES = {"env.kwargs.quality__grid_search": [500, 50, 10]}
CHECKED = {"search_confirm": {"trials": 2, "sessions": 2}}  # so trials 3, 4 and 5 are the checks
HALVING = {"search_scheduler": {"grace_period": 30, "reduction_factor": 3}, "search_confirm": {"trials": 0}}
ALWAYS = 99


def search_spec(meta, block=QUALITIES, env=None):
    meta = {"eval_episodes": 2, "checkpoint_frequency": 30} | meta
    env = (env or probe("Rated", noise=0.1)) | {"agent_side": ["quality", "fault"]}  # they stand for the agent's keys
    spec = spec_of("A2C", env, net={"hid_layers": [4]}, training_frequency=30, meta=meta, frames=90)
    spec["test"]["search"] = block
    return spec


def story(folder):
    summary = summary_of(folder)
    trials = [[t[key] for key in ("params", "status", "score", "rungs")] for t in summary["trials"] + summary["checks"]]
    return trials, digests(folder), summary["verdict"], json.loads(Path(folder, "best_spec.json").read_text())


@pytest.fixture
def deaths(monkeypatch):
    """Tasks run in this process, but a session is lost as many times as this counts for its trial and number."""
    left = Counter()

    class Lossy(InProcess):
        def run(self, tasks, hear, stopping):
            self.waiting = list(tasks)
            while self.waiting:
                if left[(task := self.waiting.pop(0)).key]:
                    left[task.key] -= 1
                    yield task, Lost("its worker died", 0)
                else:
                    yield from super().run([task], hear, stopping)

        def again(self, task):
            self.waiting.insert(0, task)

    monkeypatch.setattr(launch, "WorkerPool", lambda size: Lossy())
    return left


@pytest.mark.slow
def test_a_worker_killed_in_a_fresh_seed_of_the_best_trial_changes_nothing(capsys):
    spec = write_spec(search_spec(CHECKED, env=mishap("Killed", noise=0.1)))
    assert call(capsys, "run", spec, "search", "--out", "whole", "--workers", 1)[0] == 0
    Path("kill test_t3_s1_checkpoint.pt").touch()
    status, out, err = call(capsys, "run", spec, "search", "--out", "run", "--workers", 1)
    assert (status, "test_t3_s1 resumes from its last checkpoint" in err) == (0, True)
    assert "trial 0 leads on fresh seeds with a late evaluation return of 500.0" in out.splitlines()[0]
    assert story("run") == story("whole")


@pytest.mark.parametrize(
    ("meta", "lost", "leader", "named"),
    [
        (CHECKED, [(3, 1)], 0, "1 of the 2 fresh seeds of trial 0 (500"),
        (CHECKED, [(3, 0), (3, 1)], 1, "2 of the 2 fresh seeds of trial 0 (500"),
        (CHECKED, [(5, 0), (5, 1)], 0, "2 of the 2 fresh seeds of the unsearched spec"),
        (CHECKED, [(0, 0)], 1, "trial 0, lost to a machine failure"),
        (HALVING, [(0, 0)], 1, "trial 0, lost to a machine failure"),
    ],
    ids=["one seed", "every seed", "unsearched", "trial", "halving"],
)
@pytest.mark.slow
def test_a_missing_rival_is_named_and_resuming_gives_the_whole_result(meta, lost, leader, named, deaths, capsys):
    spec = write_spec(search_spec(meta))
    assert call(capsys, "run", spec, "search", "--out", "whole")[0] == 0
    deaths.update(dict.fromkeys(lost, ALWAYS))
    status, out, _ = call(capsys, "run", spec, "search", "--out", "run")
    assert [deaths[key] for key in lost] == [ALWAYS - 2] * len(lost)
    assert (status, summary_of("run")["best_trial"], "significantly better than the others" in out) == (
        0,
        leader,
        False,
    )
    assert f"Missing results: {named}" in out
    assert f"Missing results: {named}" in Path("run/report.html").read_text()

    deaths.clear()
    status, out, _ = call(capsys, "resume", "run")
    assert (status, "Missing" in out, summary_of("run")["best_trial"]) == (0, False, 0)
    assert story("run") == story("whole")


@pytest.mark.slow
def test_a_search_that_met_a_full_disk_is_whole_after_a_resume(deaths, monkeypatch):
    def fsync(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    spec = search_spec(CHECKED | {"max_trial": 6, "search_generation": 2}, {"env.kwargs.quality__uniform": [0, 9]})
    slm_lab.run(spec, mode="search", out="whole")
    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", fsync)
        with pytest.raises(slm_lab.RunError, match="No space left"):
            slm_lab.run(spec, mode="search", out="run")
    slm_lab.resume("run")
    assert story("run") == story("whole")


def test_a_trial_that_failed_by_itself_is_neither_missing_nor_tried_again(deaths, capsys):
    block = {"env.kwargs__grid_search": [{"quality": 9, "fault": "nan"}, {"quality": 1}]}
    _, out, err = call(capsys, "run", write_spec(search_spec(CHECKED, block)), "search", "--out", "run")
    assert ("Missing" in out, "is NaN" in err) == (False, True)
    assert "This run is finished" in call(capsys, "resume", "run")[2]
