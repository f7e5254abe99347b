"""Run folders that version 0.2 wrote open whole. test/data/released_0_2/write.py says how they were made."""

import base64
import json
import pickle
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import cloudpickle
import pytest
import torch
from helpers import call, digests, summary_of
from released.common import RELEASED_0_2
from released.folders import (
    WAYS,
    assert_actions,
    assert_column,
    assert_holds,
    assert_plays_as_released,
    assert_refuses_one_change_alone,
    compared,
    copy_of,
    expected,
    exported_actions,
    going_on,
    observations,
    succeed,
)

import slm_lab
from slm_lab.algorithm.twin_critic.simba import SimbaV2
from slm_lab.runs.migrate import load_objects

pytestmark = pytest.mark.integration

RULES = ["rule", "rule_subprocesses"]
MULTI_AGENT = ["unlike", "mappo"]
LEARNERS = ["study", "offline", "tensor", "simba", "hindsight", "curious", "script", "compiled_ppo", "compiled_dqn"]
RUNS = [*LEARNERS, *MULTI_AGENT, *RULES]
# Starting an environment's processes takes seconds.
CASES = [pytest.param(name, marks=[pytest.mark.slow] * (name == "rule_subprocesses")) for name in RUNS]
FROM_FILES = [name for name in RUNS if name != "script"]
STANDARDISING = ["tensor", "simba", "hindsight", "unlike"]
COUNTERS = ["trial", "session", "frame", "opt_step", "lr", "explore_var", "entropy_coef"]


def copy_of_run(name):
    if name == "script":
        if sys.version_info[:2] != (3, 11):
            pytest.skip("pickled classes load only under the Python that wrote them")
        # As in a new process, cloudpickle must not know the classes from an earlier test.
        cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.clear()
    return copy_of(name)


def copy_to_go_on(name):
    """Returns a copy of the run. A dataset may not move, so the offline run's copy gets this test's path for it."""
    folder = copy_of_run(name)
    if name == "offline":
        if not find_spec("minari"):
            pytest.skip("the minari extra is not installed")
        dataset = str(Path("project/logs").resolve())
        for path in folder.glob("*_spec.json"):
            path.write_text(path.read_text().replace("/project/logs", dataset))
        path = folder / "model/offline_t0_s0_checkpoint.pt"
        checkpoint = torch.load(path)
        checkpoint["identity"]["agent"]["dataset"] = dataset
        torch.save(checkpoint, path)
    return folder


def trained_folder(name):
    """Returns a copy of the run, or for the study its interrupted cell."""
    folder = copy_of_run(name)
    return slm_lab.Result(folder).cell("no clip").path if name == "study" else folder


def assert_run_holds(folder, record):
    if "cells" not in record:
        assert_holds(folder, record)
        return
    result = slm_lab.Result(folder)
    assert result.status == record["status"]
    for column, values in record["scores"].items():
        assert_column(result.study_df, column, values)
    for cell, cell_record in record["cells"].items():
        assert_holds(folder / "cells" / cell, cell_record)


def expected_today(name, folder, stage):
    """Returns the release's record of a run that went on, with the changes that were made on purpose."""
    record = expected(name)[stage]
    if name in STANDARDISING and stage == "extended":
        keep_only_the_counters_of_the_new_seed(record, folder)
    if name == "simba":
        convert_new_rows(record["tables"]["train"], folder, len(expected(name)["saved"]["tables"]["train"]["frame"]))
    return record


def keep_only_the_counters_of_the_new_seed(record, folder):
    """A new seed trains its first round on zeros, where the release centred on the first observation."""
    result = slm_lab.Result(folder)
    for table, columns in record["tables"].items():
        first_new = columns["session"].index(1)
        ends_by_its_actions = table == "episodes" and Path(folder).name == "tensor"
        for column in columns.keys() - (set() if ends_by_its_actions else COUNTERS):
            columns[column][first_new:] = getattr(result, f"{table}_df")[column][first_new:]
    (trial,) = summary_of(folder)["trials"]
    record["trials"][0]["score"] = trial["score"]
    record["trials"][0]["sessions"][1]["eval_return"] = trial["sessions"][1]["eval_return"]


def convert_new_rows(columns, folder, first_new):
    """SimbaV2 reported values in scaled units and rewards in the task's, and now does the reverse."""
    rows = range(first_new, columns["session"].count(0))
    table = slm_lab.Result(folder).train_df
    for row in rows:
        unit = table.alpha[row] / columns["alpha"][row]  # a mean over the row's rounds
        columns["alpha"][row] *= unit
        columns["q_value"][row] *= unit
        if columns["reward_size"][row] is not None:  # which is divided by the unit at the row's end
            assert table.reward_size[row] == pytest.approx(columns["reward_size"][row] / unit, rel=0.05)
            columns["reward_size"][row] = table.reward_size[row]
    weights = torch.load(folder / "model/simba_t0_s0_net_model.pt")
    (last_unit,) = [float(tensor) for name, tensor in weights.items() if name.endswith("reward_scale.unit")]
    assert unit == pytest.approx(last_unit, rel=0.05)


def test_the_stored_runs_hold_no_path_of_the_machine_that_wrote_them():
    for path in filter(Path.is_file, (RELEASED_0_2 / "runs").rglob("*")):
        contents = path.read_bytes()
        if path.name == "python_objects.py":
            contents = base64.b64decode(re.search(rb'b64decode\("(.*?)"', contents)[1])
        assert not re.search(rb"/(tmp|home|root|Users|\.venv)/", contents), path


@pytest.mark.parametrize("name", RUNS)
def test_report(name, capsys):
    folder = copy_of(name)
    saved = expected(name)["saved"]
    succeed(capsys, "report", folder)
    assert_run_holds(folder, saved)
    words = saved["scores"]["variant"] if name == "study" else [saved["trials"][0]["sessions"][0]["seed"]]
    page = (folder / "report.html").read_text()
    assert all(str(word) in page for word in words)


@pytest.mark.parametrize("weights", ["best", "last"])
@pytest.mark.parametrize("name", CASES)
def test_eval_and_load_policy(name, weights, capsys):
    assert_plays_as_released(capsys, trained_folder(name), name, weights)


@pytest.mark.parametrize("name", LEARNERS)
def test_export(name, capsys):
    actions = exported_actions(capsys, trained_folder(name), observations(name))
    assert_actions(actions, expected(name)["best"]["actions"])


@pytest.mark.parametrize(("name", "agent"), [("unlike", "a"), ("unlike", "c"), ("mappo", "b")])
def test_export_of_one_agent(name, agent, capsys):
    episode = [obs[agent] for obs in observations(name)]
    actions = exported_actions(capsys, copy_of(name), episode, "--agent", agent)
    assert_actions(actions, [action[agent] for action in expected(name)["best"]["actions"]])


def test_two_copies_of_pickled_classes_load_in_one_process():
    folder = copy_of_run("script")
    for path in (folder, shutil.copytree(folder, "copy")):
        policy = slm_lab.load_policy(path)
        assert_actions([policy(obs) for obs in observations("script")], expected("script")["best"]["actions"])


def test_a_rule_cannot_be_exported(capsys):
    status, _, _ = call(capsys, "export", copy_of("rule"), "--out", "policy.pt2")
    assert status == 2
    assert not Path("policy.pt2").exists()


def assert_goes_on_as_released(capsys, name, way):
    folder = copy_to_go_on(name)
    _, messages = succeed(capsys, *going_on(name, way), "--workers", 1)
    assert not re.search("starts again|resumes from", messages)
    assert_run_holds(folder, expected_today(name, folder, "resumed"))
    if name == "study":  # its first cell had finished, and is not run again
        first = slm_lab.Result(folder).cell("PPO").path
        assert digests(first) == digests(RELEASED_0_2 / "runs/study/cells" / first.name)
    else:
        (row,), _ = compared(capsys, folder)
        assert int(row["seeds"]) == 1


@pytest.mark.parametrize("name", CASES)
@pytest.mark.usefixtures("in_process")
@pytest.mark.sample(6)
def test_resuming_gives_what_the_release_gave(name, capsys):
    assert_goes_on_as_released(capsys, name, "resume")


@pytest.mark.parametrize("name", CASES)
@pytest.mark.usefixtures("in_process")
@pytest.mark.sample(2)
def test_more_frames_and_seeds_give_what_the_release_gave(name, capsys):
    folder = copy_to_go_on(name)
    more_frames = [] if name == "study" else ["--set", "env.max_frame=480"]  # a study takes only more seeds
    _, messages = succeed(capsys, "resume", folder, "--workers", 1, "--set", "meta.max_session=2", *more_frames)
    assert not re.search("starts again|resumes from", messages)
    assert_run_holds(folder, expected_today(name, folder, "extended"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "way"), [(name, way) for name in RUNS for way in WAYS if (name, way) != ("script", "original spec")]
)
def test_going_on_in_a_worker_gives_what_the_release_gave(name, way, capsys):
    assert_goes_on_as_released(capsys, name, way)


@pytest.mark.slow
def test_the_script_goes_on_with_its_run():
    folder = copy_of_run("script")
    done = subprocess.run([sys.executable, "project/script.py", "train@script"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert_holds(folder, expected("script")["resumed"])


@pytest.mark.parametrize(
    ("name", "way"), [(name, "original spec") for name in FROM_FILES] + [(name, "saved spec") for name in RUNS]
)
def test_both_spec_files_still_resolve_to_the_spec_of_the_run(name, way, capsys):
    copy_to_go_on(name)
    assert_refuses_one_change_alone(capsys, name, way)


@pytest.mark.usefixtures("in_process")
def test_the_run_of_a_subclass_goes_on_as_its_parents_does(capsys):
    """The release left some inherited keys out of what it stored, and the migration cannot go by the class's name."""

    def renamed(spec):
        algorithm = spec["agent"]["algorithm"]
        algorithm["name"] = "mine.py:Mine"
        del algorithm["critic_updates"]
        return spec

    folder = copy_of("simba")
    code = f"from {SimbaV2.__module__} import SimbaV2\nclass Mine(SimbaV2): pass"
    (folder / "code/mine.py").write_text(code)
    for path in folder.glob("*_spec.json"):
        path.write_text(json.dumps(renamed(json.loads(path.read_text()))))
    for path in folder.glob("model/*_checkpoint*.pt"):
        checkpoint = torch.load(path)
        renamed(checkpoint["identity"])
        torch.save(checkpoint, path)
    _, messages = succeed(capsys, "resume", folder, "--workers", 1)
    assert not re.search("starts again|resumes from", messages)
    assert_run_holds(folder, expected_today("simba", folder, "resumed"))


def test_every_name_that_a_pickled_class_of_keys_refers_to_is_found():
    """A subclass of any public class of keys was pickled with these names, some of them private."""
    for line in (RELEASED_0_2 / "pickled_names.txt").read_text().splitlines():
        module, name = line.split()
        reference = pickle.PROTO + b"\4" + pickle.GLOBAL + f"{module}\n{name}\n".encode() + pickle.STOP
        assert callable(load_objects(reference)), line
