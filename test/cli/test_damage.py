"""A run folder's records are damaged, and the message names the file."""

import json
import shutil
from pathlib import Path

import pydash
import pytest
from helpers import call
from released.common import RELEASED

USES_THE_SPACES = [["eval", "--episodes", 1], ["export"], ["resume"]]
SUMMARY, SPACES = "summary.json", "info/*_t0_spaces.json"
RIVAL = {"trial": 99, "scores": [1], "mean": 1, "low": None, "high": None, "beaten": False}


@pytest.mark.parametrize(
    ("run", "file", "key", "value"),
    [
        ("finished", SUMMARY, "trials", []),
        ("finished", SUMMARY, "trials.0.sessions", []),
        ("finished", SUMMARY, "trials.0.index", 3),
        ("finished", SUMMARY, "trials.0.sessions.0.index", 3),
        ("finished", SUMMARY, "best_trial", 3),
        ("search", SUMMARY, "trials", []),
        ("search", SUMMARY, "verdict", {"winner": 99, "clear": True, "candidates": [RIVAL]}),
        ("search", SUMMARY, "verdict", {"winner": 0, "clear": True, "candidates": []}),
        ("finished", SPACES, "", {}),
        ("finished", SPACES, "obs.leaves", []),
        ("finished", SPACES, "obs.stack", 0),
        ("finished", SPACES, "obs.leaves.0.layout", "chw"),
        ("finished", SPACES, "action.choices", []),
    ],
)
def test_each_command_names_the_file(run, file, key, value, capsys):
    shutil.copytree(RELEASED / "runs" / run, "run")
    (path,) = Path("run").resolve().glob(file)
    steps = [int(step) if step.isdecimal() else step for step in key.split(".")]
    path.write_text(json.dumps(pydash.set_(json.loads(path.read_text()), steps, value) if key else value))
    for command, *options in USES_THE_SPACES + ([["report"], ["compare", "run"]] if file == SUMMARY else []):
        status, _, err = call(capsys, command, "run", *options)
        assert status == 2
        assert f"{path} is damaged: " in err


def test_a_running_summary_without_trials_cannot_be_resumed(capsys):
    path = Path(shutil.copytree(RELEASED / "runs/finished", "run"), SUMMARY).resolve()
    path.write_text(json.dumps(json.loads(path.read_text()) | {"status": "running", "trials": []}))
    assert call(capsys, "resume", "run") == (2, "", f"Error: {path} holds no trial to resume\n")
    assert call(capsys, "eval", "run")[0] == 2
