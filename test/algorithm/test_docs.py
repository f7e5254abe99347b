"""docs/algorithms.md and the shipped specs say what the code does."""

import json
import re

import pytest
from helpers import HERE, OFFLINE, checked, probe, problem, spec_of

from slm_lab.algorithm import ALGORITHMS, ALIASES, keys_of
from slm_lab.spec.draft import load_draft
from slm_lab.spec.resolve import resolve

PAGE = (HERE.parent / "docs/algorithms.md").read_text()
COVERED = [name for name, cls in ALGORITHMS.items() if "q_value" in cls.metrics and name not in OFFLINE]
ROWS = [[cell.strip() for cell in line.strip("|").split("|")] for line in PAGE.splitlines() if line.startswith("| ")]


def row_of(name):
    cls = ALGORITHMS[name]
    env = probe("Constant", continuous="discrete" not in cls.actions)
    spec = resolve(
        load_draft(spec_of(name, problem("Blind") if name == "MAPPO" else env, net={"type": "RecurrentNet"}))
    )
    able = [kind in cls.actions for kind in ("discrete", "multi_discrete", "continuous")]
    marks = ["yes" if it else "no" for it in (*able, spec.make_algorithm().state_size)]
    also = ", ".join(alias for alias, full in ALIASES.items() if full == name)
    return [name, also, *marks, spec.memory.keys.name if cls.has_nets else "none"]


def test_the_table_of_action_types_and_recurrence_is_true():
    assert [row for row in ROWS if len(row) == 7][1:] == [row_of(name) for name in ALGORITHMS]


@pytest.mark.parametrize("name", COVERED)
def test_every_key_and_metric_is_named(name):
    cls = ALGORITHMS[name]
    words = {*keys_of(name).model_fields, *cls.metrics} - {"name"}
    assert {word for word in words if not re.search(f"`{word}[`:]", PAGE)} == set()


@pytest.mark.parametrize("name", COVERED)
def test_each_has_a_paper_and_a_valid_spec_of_its_own(name):
    ((_, paper, _, file),) = (row for row in ROWS if len(row) == 4 and row[0] == name)
    assert re.search(r"\d{4}", paper)
    for label, body in json.loads((HERE.parent / "spec" / file.strip("`")).read_text()).items():
        spec = checked({label: body})
        assert (spec.algorithm.cls, type(spec.algorithm.keys)) == (ALGORITHMS[name], keys_of(name))
        assert f"| `{label}` | {spec.env.max_frame:,} |" in (HERE.parent / "docs/benchmarks.md").read_text()
