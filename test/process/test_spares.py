"""Workers that are forked from the command: when they are, and that they are then as good as new processes."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from helpers import cli, digests, spec_of, write_spec

import slm_lab

pytestmark = [pytest.mark.integration, pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")]

# Each case is a function of a program that has one thread, as the command has. It prints what each one returns.
CASES = """
import json, os, random, signal, sys, threading, time
import numpy as np, psutil
from slm_lab.process.child import ChildDied
from slm_lab.process.spares import forking_spares, take_spare
from slm_lab.process.streams import sturdy_streams

def answer(function):
    child = take_spare("a worker", lambda parent: parent.send(function()))
    try:
        return child and child.receive()
    except ChildDied as error:
        return str(error)
    finally:
        if child:
            child.close()

def draws():
    np.random.seed(0)
    with forking_spares(2):
        return [answer(lambda: [np.random.random(), random.random()]) for _ in range(2)]

def later_state():
    with forking_spares(1):
        sys.leak = True
        sys.path.append("/added")
        return answer(lambda: [hasattr(sys, "leak"), sys.path[-1], sys.argv[1:], os.getsid(0) == os.getpid()])

def streams():
    with forking_spares(1):
        return answer(lambda: print("from a worker") or sys.stdin.read())

def deaths():
    with forking_spares(3):
        ends = [lambda: os._exit(3), lambda: os.kill(os.getpid(), signal.SIGKILL), lambda: "alive"]
        return [answer(end).rpartition(") ")[2] for end in ends]

def hang_up():
    with forking_spares(2):
        child = take_spare("a worker", lambda parent: parent.recv())
        child.close(patience=60)
        return child.process.wait()

def changed_variable():
    with forking_spares(1):
        os.environ["CUDA_VISIBLE_DEVICES"] = "changed"
        return answer(lambda: "forked")

def changed_folder():
    with forking_spares(1):
        os.chdir("/")
        return answer(lambda: "forked")

def another_thread():
    threading.Thread(target=time.sleep, args=[1000], daemon=True).start()
    with forking_spares(2):
        return answer(lambda: "forked")

def left_over():
    return len(psutil.Process().children())

with sturdy_streams(results=True):
    cases = draws, later_state, streams, deaths, hang_up, changed_variable, changed_folder, another_thread, left_over
    print(json.dumps({case.__name__: case() for case in cases}))
"""

# An environment that notes, in each process that steps it, what the process had from its parent.
TELLING = """
import json, os, sys
import psutil, torch
from gymnasium.envs.classic_control import CartPoleEnv

WAS_IMPORTED = hasattr(sys, "telling")
sys.telling = True

class Env(CartPoleEnv):
    def step(self, action):
        if not hasattr(self, "has_told"):
            self.has_told = True
            facts = {
                "is_a_fork": psutil.Process().cmdline() == psutil.Process().parent().cmdline(),
                "was_imported": WAS_IMPORTED,
                "hash": hash("word"),
                "libraries": sorted({"pandas", "scipy", "matplotlib", "chardet"} & set(sys.modules)),
            }
            with open(f"{os.getpid()}.facts", "w") as file:
                json.dump(facts, file)
        return super().step(action)
"""


@pytest.fixture(scope="module")
def done():
    variables = os.environ | {"OMP_NUM_THREADS": "2"}  # so that OpenBLAS has a thread
    arguments = [sys.executable, "-c", CASES, "secret"]
    return subprocess.run(arguments, input="typed", env=variables, capture_output=True, text=True, timeout=300)


@pytest.fixture(scope="module")
def found(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_spares_draw_their_own_numbers(found):
    first, second = found["draws"]
    assert len({*first, *second}) == 4


def test_a_spare_gets_the_import_path_and_nothing_else_that_came_later(found):
    assert found["later_state"] == [False, "/added", [], True]


def test_a_spare_reads_no_input_and_prints_no_results(found, done):
    assert found["streams"] == ""
    assert done.stderr == "from a worker\n"


def test_a_spare_dies_alone_and_is_heard_of(found):
    assert found["deaths"] == ["exited with status 3", "was killed by SIGKILL, perhaps for lack of memory", "alive"]


def test_a_spare_hears_a_hang_up_while_a_later_one_lives(found):
    assert found["hang_up"] >= 0


@pytest.mark.parametrize("case", ["changed_variable", "changed_folder", "another_thread"])
def test_there_is_no_spare_where_a_new_process_would_differ(found, case):
    assert found[case] is None


def test_unused_spares_are_ended(found):
    assert found["left_over"] == 0


def test_the_command_forks_its_worker_and_gets_the_weights_of_a_new_process(monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    monkeypatch.setattr(sys, "telling", False, raising=False)
    Path("telling.py").write_text(TELLING)
    spec = {
        "agent": {"algorithm": {"name": "PPO", "time_horizon": 16}},
        "env": {"name": "telling.py:Env", "max_frame": 64, "max_t": 20, "num_envs": 1},
        "meta": {"random_seed": 1, "check_env": False, "eval_episodes": 1},
    }

    def facts():
        (file,) = Path().glob("*.facts")
        told = json.loads(file.read_text())
        file.unlink()
        return told

    done = cli("run", write_spec({"test": spec}), "--out", "forked")
    assert done.returncode == 0, done.stderr
    forked = facts()
    slm_lab.run("spec.json", out="started")
    started = facts()
    assert started["is_a_fork"] is False
    assert forked == started | {"is_a_fork": True, "was_imported": False, "libraries": []}
    assert digests("forked") == digests("started")


def test_imports_leave_a_process_fit_to_fork_and_load_nothing_before_its_time():
    program = """
import sys, torch
torch.cuda.is_available = torch.cuda.device_count = torch.cuda._lazy_init = None
import slm_lab.cli.running, slm_lab.experiment.control, slm_lab.report.live
print(*{"pandas", "matplotlib", "scipy"} & set(sys.modules))
import slm_lab.cli.reporting, slm_lab.report.outputs
print(*{"matplotlib", "scipy"} & set(sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout.split()) == (0, []), done.stderr


def test_the_report_loads_once_all_workers_have_tasks_and_ctrl_c_does_not_cut_that_short(monkeypatch):
    children = []

    def load(task):
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        children.append(len(set(psutil.Process().children()) - earlier))

    earlier = set(psutil.Process().children())
    monkeypatch.setattr("slm_lab.experiment.launch._load_reporting", load)
    with pytest.raises(KeyboardInterrupt, match="resume the run with"):
        slm_lab.run(spec_of("Random", frames=10**6, meta={"max_session": 2, "check_env": False}), workers=2)
    assert children == [2]
