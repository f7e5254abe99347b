"""Copying a stored run folder, and comparing what it gives now with what its release gave."""

import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import call, summary_of
from released.common import RELEASED, RELEASED_0_2, by_path

import slm_lab

WAYS = ["resume", "original spec", "saved spec"]


def close(value):
    """Returns `value` with a tolerance, since processors differ in the last digits."""
    return None if value is None else pytest.approx(value, rel=1e-3, abs=1e-4, nan_ok=True)


def home_of(name):
    """Returns the data folder of the release that wrote the run."""
    return RELEASED if (RELEASED / "runs" / name).exists() else RELEASED_0_2


def expected(name):
    return json.loads((home_of(name) / "expected" / f"{name}.json").read_text())


def copy_of(name):
    shutil.copytree(home_of(name) / "specs", "project", dirs_exist_ok=True)
    return shutil.copytree(home_of(name) / "runs" / name, Path(name), ignore=shutil.ignore_patterns(".gitkeep"))


def succeed(capsys, *arguments):
    status, out, messages = call(capsys, *arguments)
    assert status == 0, messages
    return out, messages


def going_on(name, way):
    """Returns the command that goes on with the run in one of WAYS."""
    if way == "resume":
        return ["resume", name]
    saved = f"{name}_{name}_spec.json" if name in ("search", "study") else f"{name}_spec.json"
    file = f"project/{name}.yaml" if way == "original spec" else f"{name}/{saved}"
    mode = "study" if name == "study" else "train"
    return ["run", file, name, f"{mode}@{name}"]


def observations(name):
    def as_arrays(obs, key=None):
        if isinstance(obs, dict):
            return {key: as_arrays(part, key) for key, part in obs.items()}
        return np.array(obs, np.uint8 if key == "image" else np.float32)

    return [as_arrays(obs) for obs in expected(name)["observations"]]


def assert_actions(actions, wanted):
    if isinstance(wanted[0], dict):
        for agent in wanted[0]:
            assert_actions([action[agent] for action in actions], [action[agent] for action in wanted])
    else:
        np.testing.assert_allclose(np.array(actions), wanted, rtol=1e-3, atol=1e-4)


def assert_column(table, column, values):
    if any(isinstance(value, str) for value in values):
        assert list(table[column]) == values, column
    else:
        assert list(table[column]) == close([np.nan if value is None else value for value in values]), column


def assert_holds(folder, record):
    """Checks a run's summary and tables against a record. The run may have more columns and fields."""
    result = slm_lab.Result(folder)
    summary = summary_of(folder)
    assert result.status == record["status"]
    assert summary["best_trial"] == record["best_trial"]
    for trial, wanted in zip(summary["trials"] + summary["checks"], record["trials"], strict=True):
        assert trial["status"] == wanted["status"], f"trial {trial['index']}"
        for key in ("params", "score", "rungs"):
            assert trial[key] == close(wanted[key]), f"trial {trial['index']}: {key}"
        for session, values in zip(trial["sessions"], wanted["sessions"], strict=True):
            assert session["eval_return"] == close(values["eval_return"])
            assert all(session[key] == values[key] for key in ("seed", "frames", "notes")), (session, values)
    for table, columns in record["tables"].items():
        for column, values in columns.items():
            assert_column(getattr(result, f"{table}_df"), column, values)


def assert_plays_as_released(capsys, folder, name, weights):
    """Checks `eval` and `load_policy` with the "best" or the "last" weights."""
    wanted = expected(name)[weights]
    flags = ["--last"] if weights == "last" else []
    out, _ = succeed(capsys, "eval", folder, "--json", "--episodes", 3, *flags)
    played = json.loads(out)
    assert (played["weights"], played["lengths"]) == (wanted["weights"], wanted["lengths"])
    assert played["returns"] == close(wanted["returns"])
    for metric, value in wanted.get("metrics", {}).items():
        assert played["metrics"][metric] == close(value), metric
    policy = slm_lab.load_policy(folder, best=weights == "best")
    assert_actions([policy(obs) for obs in observations(name)], wanted["actions"])


def exported_actions(capsys, folder, episode, *options):
    """Exports the run's policy, and returns the export's action for each observation of `episode`."""
    succeed(capsys, "export", folder, "--out", "policy.pt2", *options)
    about = {"slm_lab.json": ""}
    policy = torch.export.load("policy.pt2", extra_files=about).module()
    *inputs, state_input = json.loads(about["slm_lab.json"])["inputs"]
    state = torch.zeros(state_input["shape"])
    actions = []
    for obs in episode:
        parts = by_path({"obs": obs})
        action, state = policy(*(torch.as_tensor(parts[part["name"]]) for part in inputs), state)
        actions.append(action.numpy())
    return actions


def assert_refuses_one_change_alone(capsys, name, way):
    """A refusal lists every difference, and starts no worker. So change one key, and expect that one alone."""
    status, _, messages = call(capsys, *going_on(name, way), "--set", "meta.eval_episodes=7")
    assert status == 2
    assert re.findall(r"(\S+): .* -> ", messages) == ["meta.eval_episodes"], messages


def compared(capsys, *folders):
    _, notes = succeed(capsys, "compare", *folders, "--out", "compared.html")
    with Path("compared.csv").open() as file:
        return list(csv.DictReader(file)), notes
