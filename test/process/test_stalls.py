"""An environment that hangs is named, the run can be ended, and no process stays."""

import gc
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from helpers import HERE, alive, cli, command, mishap, spec_of, summary_of, wait_until, write_spec

from slm_lab.process.stalls import current_env_call

pytestmark = pytest.mark.integration

LINES = (HERE / "mishaps.py").read_text().splitlines()
slow = pytest.mark.slow


def place(native):
    words, function = ("mutex_lock", "hold_the_gil") if native else ("sleep(10**6)", "wait_for_ever")
    return f"mishaps.py, line {next(i for i, line in enumerate(LINES, 1) if words in line)}, in {function}"


def said():
    return Path("messages").read_text()


@contextmanager
def hung_run(native, mode="train", patience=10**6, algorithm="A2C", **env):
    """Yields the command's process once its environment hangs, and afterwards waits for all its children to go."""
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(f"from slm_lab.process import stalls; stalls.PATIENCE = {patience}")
    path = os.pathsep.join([str(Path("site").resolve()), str(HERE.parent)])
    meta = {"max_session": 1, "checkpoint_frequency": 100, "eval_episodes": 1}
    spec = spec_of(algorithm, mishap("Hanging", native=native) | env, net={"hid_layers": [4]}, meta=meta, frames=600)
    Path("stuck").touch()
    arguments, children = command("run", write_spec(spec), mode, "--out", "run"), []
    with (
        Path("messages").open("w") as messages,
        subprocess.Popen(arguments, stderr=messages, env=os.environ | {"PYTHONPATH": path}) as run,
    ):
        try:
            wait_until(Path("hung").exists)
            children = psutil.Process(run.pid).children(recursive=True)
            assert children
            yield run
            wait_until(lambda: not alive(children), 30)
        finally:
            for process in [run, *alive(children)]:
                process.kill()


@pytest.mark.parametrize(
    ("native", "settings", "status"),
    [
        pytest.param(False, {}, 130, id="python"),
        pytest.param(True, {}, 130, id="native"),
        pytest.param(True, {"subprocesses": 1}, 130, id="subprocess"),
        pytest.param(False, {"mode": "dev"}, 130, id="dev"),
        pytest.param(True, {"mode": "dev"}, -signal.SIGKILL, id="dev native"),
        pytest.param(True, {"algorithm": "A3C"}, 130, id="A3C", marks=slow),
        pytest.param(False, {"algorithm": "IMPALA"}, 130, id="IMPALA", marks=slow),
    ],
)
@pytest.mark.slow
def test_a_stall_is_reported_with_its_place_and_one_signal_ends_the_run(native, settings, status):
    with hung_run(native, patience=3, **settings) as run:
        wait_until(lambda: re.search(rf"has stalled for \d+ s at {place(native)}", said()))
        run.terminate()
        assert run.wait(120) == status, said()
    assert summary_of("run")["status"] == ("interrupted" if status == 130 else "running")


@pytest.mark.slow
def test_a_second_sigterm_does_not_wait_and_the_run_can_be_resumed():
    with hung_run(native=True) as run:
        wait_until(lambda: run.terminate() or run.poll() is not None or summary_of("run")["status"] != "running")
    assert (summary_of("run")["status"], "has stalled" in said()) == ("interrupted", False)
    Path("stuck").unlink()
    resumed = cli("resume", "run")
    assert (resumed.returncode, "starts again" in resumed.stderr) == (0, False)


def test_a_worker_stuck_in_native_code_ends_with_its_parent():
    with hung_run(native=True, subprocesses=1) as run:
        run.kill()


@pytest.mark.parametrize(
    ("module", "is_env"), [("slm_lab.env.any.depth", True), ("slm_lab.envy", False), ("env", False)]
)
def test_a_call_of_an_environment_is_known_by_its_package(module, is_env):
    call = eval(compile("look()", "env/file.py", "eval"), {"__name__": module, "look": current_env_call})
    assert (call is not None) == is_env


def test_no_collection_runs_while_the_main_threads_frames_are_read():
    """Python 3.11 can then free a frame that is being read."""
    reading = []

    def note(phase, info):
        frame = sys._getframe(1)
        reading.append(frame.f_code is current_env_call.__code__ and "frame" in frame.f_locals)

    def nested(depth):
        return nested(depth - 1) if depth else current_env_call()

    thresholds = gc.get_threshold()
    gc.callbacks.append(note)
    gc.set_threshold(5)
    try:
        nested(50)
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(note)
    assert gc.isenabled() and not any(reading)
