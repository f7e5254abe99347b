"""The spec that a run saved repeats that run, whatever the defaults have become."""

import shutil

import pytest
from helpers import HERE

from slm_lab.lib.keys.differences import differences
from slm_lab.runs.folder import RunFolder
from slm_lab.spec.raw import load_raw_spec

STORED = sorted(
    path.parent for path in (HERE / "data").rglob("summary.json") if list(path.parent.glob("*_t0_spec.json"))
)


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.name)
def test_a_copy_of_an_old_runs_spec_has_that_runs_values(path):
    folder = RunFolder.open(path)
    body = load_raw_spec(shutil.copy(folder.spec(0), "copy.json")).body
    stored = folder.read_spec(0)
    assert differences([stored["agent"], stored["env"]], [body["agent"], body["env"]]) == {}
