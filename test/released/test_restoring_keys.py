"""The keys that CHANGELOG.md gives restore the defaults of 0.2.

The old values are in test/data/old_defaults.json. Running this file under the old code writes them.
"""

import json
import re
from pathlib import Path
from typing import NamedTuple

import pydash
import pytest
import yaml

from slm_lab.build.resolve import resolve
from slm_lab.runs.migrate import migrate_spec
from slm_lab.spec.raw import load_raw_spec

TESTS = Path(__file__).parents[1]
OLD_VALUES = TESTS / "data/old_defaults.json"
LOGS = TESTS / "data/released_0_2/specs/logs"
CHANGELOG = (TESTS.parent / "CHANGELOG.md").read_text()
FAMILIES = {name: members.split(", ") for name, members in re.findall(r"(?m)^- \*(.+)\*: (.+)$", CHANGELOG)}


class Task(NamedTuple):
    env: dict
    facts: set[str]  # in the words of the changelog's column "Only with"
    net_type: str | None = None


class Row(NamedTuple):
    algorithms: str
    condition: str
    keys: str


MLP = {"an MLP", "no images", "no recurrence"}
IMAGES = {"images", "over 10 inputs", "no recurrence"}
TASKS = {
    "discrete": Task({"name": "CartPole-v1", "max_frame": 1_000_000}, MLP),
    "continuous": Task({"name": "Pendulum-v1"}, MLP | {"continuous actions"}),
    "wide": Task({"name": "Pendulum-v1", "frame_stack": 4}, MLP | {"continuous actions", "over 10 inputs"}),
    "recurrent": Task({"name": "CartPole-v1"}, {"recurrence", "no images"}, "RecurrentNet"),
    "images": Task({"name": "ALE/Pong-v5", "max_frame": 1_000_000}, IMAGES),
    "agents": Task({"name": "mpe2.simple_spread_v4:parallel_env"}, MLP | {"over 10 inputs"}),
}
ALGORITHMS_BY_TASK = {
    "discrete": ["Reinforce", "A3C", "PPO", "TRPO", "SARSA", "PQN", "VanillaDQN", "DQN", "DPP", "Rainbow", "IQL"],
    "continuous": ["PPO", "SAC", "CrossQ", "TQC", "DroQ", "SimbaV2", "TD3BC"],
    "wide": ["TD3", "SimbaV2", "BC"],
    "recurrent": ["DQN"],
    "images": ["PPO", "DQN", "SAC"],
    "agents": ["MAPPO"],
}
CASES = [(algorithm, task) for task, algorithms in ALGORITHMS_BY_TASK.items() for algorithm in algorithms]
ROWS = [Row(*cells) for cells in re.findall(r"(?m)^\| ([^|]+) \| ?([^|]*?) \| `(\w+: \{.+\})` \|$", CHANGELOG)]


def members(names: str) -> set[str]:
    return {algorithm for name in names.split(", ") for algorithm in FAMILIES.get(name, [name])}


def fits(row: Row, algorithm: str, task: Task) -> bool:
    included, _, excluded = row.algorithms.partition(" except ")
    if included != "Every algorithm" and algorithm not in members(included) - members(excluded):
        return False
    options = row.condition.split(" or ")
    return not row.condition or any(set(option.split(" and ")) <= task.facts for option in options)


def plain_spec(algorithm: str, task: Task) -> dict:
    agent = {"algorithm": {"name": algorithm}}
    if task.net_type:
        agent["net"] = {"type": task.net_type}
    if algorithm in ("BC", "TD3BC", "IQL"):
        agent["dataset"] = str(LOGS)  # resolving reads only its size
    return {"agent": agent, "env": dict(task.env)}


def resolved(spec: dict) -> dict:
    values = json.loads(json.dumps(resolve(load_raw_spec(spec)).to_dict()))
    values["agent"].pop("dataset", None)
    return {"agent": values["agent"], "env": values["env"]}


@pytest.mark.parametrize(("algorithm", "task_name"), CASES)
def test_the_keys_give_the_values_that_a_stored_run_keeps(algorithm, task_name):
    task = TASKS[task_name]
    spec = plain_spec(algorithm, task)
    for row in ROWS:
        if fits(row, algorithm, task):
            blocks = yaml.safe_load(f"{{{row.keys}}}")
            env = blocks.pop("env", {})
            pydash.merge_with(spec, {"env": env, "agent": blocks}, lambda _, new: new if type(new) is list else None)
    old = json.loads(OLD_VALUES.read_text())[f"{algorithm} {task_name}"]
    kept = migrate_spec(old, 2, lambda: "images" in task.facts)
    assert resolved(spec) == {"agent": kept["agent"], "env": kept["env"]}


def test_every_row_is_tried():
    assert ROWS
    assert [row for row in ROWS if not any(fits(row, name, TASKS[task]) for name, task in CASES)] == []


def write_old_values() -> None:
    lines = [f'"{name} {task}": {json.dumps(resolved(plain_spec(name, TASKS[task])))}' for name, task in CASES]
    OLD_VALUES.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write_old_values()
