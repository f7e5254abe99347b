"""docs/algorithms.md and the shipped specs say what the code does."""

import json
import re

import pytest
from helpers import HERE, OFFLINE, checked

from slm_lab.algorithm import ALGORITHMS, keys_of

PAGE = (HERE.parent / "docs/algorithms.md").read_text()
REFERENCE = (HERE.parent / "docs/spec-reference.md").read_text()
ALGORITHM_KEYS = REFERENCE.split("## `agent.algorithm`")[1].split("\n## ")[0]
COVERED = [name for name, cls in ALGORITHMS.items() if "q_value" in cls.metrics and name not in OFFLINE]
ROWS = [[cell.strip() for cell in line.strip("|").split("|")] for line in PAGE.splitlines() if line.startswith("| ")]


@pytest.mark.parametrize("name", COVERED)
def test_every_key_and_metric_is_named(name):
    assert [key for key in keys_of(name).model_fields if f"\n| `{key}` |" not in ALGORITHM_KEYS] == []
    assert [metric for metric in ALGORITHMS[name].metrics if f"`{metric}`" not in PAGE] == []


@pytest.mark.parametrize("name", COVERED)
def test_each_has_a_paper_and_a_valid_spec_of_its_own(name):
    ((_, paper, _, file),) = (row for row in ROWS if len(row) == 4 and row[0] == name)
    assert re.search(r"\d{4}", paper)
    for label, body in json.loads((HERE.parent / "spec" / file.strip("`")).read_text()).items():
        spec = checked({label: body})
        assert (spec.algorithm.cls, type(spec.algorithm.keys)) == (ALGORITHMS[name], keys_of(name))
        assert f"| `{label}` | {spec.env.max_frame:,} |" in (HERE.parent / "docs/benchmarks.md").read_text()
