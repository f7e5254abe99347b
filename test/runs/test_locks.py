"""Locks on a file system that has no flock."""

import errno
import fcntl
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import spec_of

import slm_lab
from slm_lab.runs.locks import holding, is_held

LOCK = Path("lock")
HOLD = """
import fcntl, pathlib, time
from slm_lab.runs.locks import holding
def refuse(*_): raise OSError(38, "no flock")
fcntl.flock = refuse
with holding(pathlib.Path("lock")):
    print(flush=True)
    time.sleep(100)
"""


def take_flock_away(monkeypatch, code=errno.ENOSYS):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", refuse)


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_run_trains_and_has_one_writer(code, monkeypatch):
    take_flock_away(monkeypatch, code)
    folder = slm_lab.run(spec_of("Random", frames=20, meta={"eval_episodes": 1}), mode="dev", out="run").folder
    assert not folder.is_locked()
    with folder.locked():
        assert folder.is_locked()
        with pytest.raises(slm_lab.InputError, match="another process is writing"):
            slm_lab.resume("run", max_frame=40)


@pytest.mark.parametrize("has_flock", [False, True])
def test_a_lock_ends_with_its_holder(has_flock, monkeypatch):
    if not has_flock:
        take_flock_away(monkeypatch)
    with subprocess.Popen([sys.executable, "-c", HOLD], stdout=subprocess.PIPE) as holder:
        try:
            holder.stdout.readline()
            assert is_held(LOCK)
            with pytest.raises(BlockingIOError), holding(LOCK, wait=False):
                pass
        finally:
            holder.kill()
    assert not is_held(LOCK)
    with holding(LOCK, wait=False):
        assert is_held(LOCK)


def test_a_holder_on_another_machine_lives_until_it_falls_silent():
    claim = Path("lock.holder")
    claim.write_text(json.dumps(["elsewhere", 1, 0]))
    assert is_held(LOCK)
    os.utime(claim, (time.time() - 600,) * 2)
    assert not is_held(LOCK)
