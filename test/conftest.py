import os
import re
import sys
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from slm_lab.experiment.executors.pool import InProcess
from slm_lab.lib.errors import InputError
from slm_lab.process import user_code

EXTRAS = {"atari": ["ale_py", "cv2"], "box2d": ["Box2D"], "minatar": ["minatar"], "mujoco": ["mujoco"]}
EXTRAS |= {name: [name] for name in ("envpool", "minari", "minigrid", "popgym")}
EXTRAS |= {"pettingzoo": ["pettingzoo", "mpe2"], "robotics": ["gymnasium_robotics"], "slurm": ["submitit"]}
EXTRAS |= {"openspiel": ["pettingzoo", "shimmy", "pyspiel"]}

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"  # for `num_threads: auto` too, since tests that run side by side fill the cores


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    """Runs write to ./data, which must never be the checkout's."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True, scope="module")
def _without_earlier_user_code(tmp_path_factory):
    """Unloads the files that a module's tests wrote. Every later import would search their folders again."""
    yield
    scratch = tmp_path_factory.getbasetemp()
    for root in [root for root in user_code._loaded if root.is_relative_to(scratch)]:
        user_code._loaded.pop(root).forget()
    sys.path[:] = [folder for folder in sys.path if not Path(folder).is_relative_to(scratch)]


@pytest.fixture
def in_process(monkeypatch):
    """For tests that are not about workers, each of which takes seconds to load torch."""
    monkeypatch.setattr("slm_lab.experiment.launch.WorkerPool", lambda size: InProcess())


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of a test marked `sample(n)`, n evenly spaced cases are quick, and the others slow."""
    cases = defaultdict(list)
    for item in items:
        if (mark := item.get_closest_marker("sample")) and not item.get_closest_marker("slow"):
            cases[item.function, mark.args[0]].append(item)
    for (_, count), own in cases.items():
        quick = {i * len(own) // count for i in range(count)}
        for item in (item for i, item in enumerate(own) if i not in quick):
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A test is skipped when the lab asks it for an extra that really is missing."""
    try:
        return (yield)
    except InputError as error:
        for extra in re.findall(r"slm-lab\[(\w+)\]", str(error)):
            if not all(map(find_spec, EXTRAS.get(extra, []))):
                pytest.skip(f"the {extra} extra is not installed")
        raise
