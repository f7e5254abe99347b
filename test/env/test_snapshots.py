"""Environments that hold loggers, locks and files."""

import csv
import logging
import queue
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import pytest

from slm_lab.env.snapshot.attributes import Opaque
from slm_lab.env.snapshot.envs import restore_env, save_env
from slm_lab.runs.plain import from_bytes, to_bytes

LOGGER = logging.getLogger("plant")
TOOLS = {
    "logger": lambda file: LOGGER,
    "adapter": lambda file: logging.LoggerAdapter(LOGGER, {}),
    "method": lambda file: LOGGER.info,
    "lock": lambda file: threading.Lock(),
    "reentrant lock": lambda file: threading.RLock(),
    "pool": lambda file: ThreadPoolExecutor(1),
    "pattern": lambda file: re.compile("a"),
    "module": lambda file: csv,
    "stream": lambda file: sys.stdout,
    "log file": lambda file: file,
    "csv writer": csv.writer,
}


class Holder(gym.Env):
    def __init__(self, held, t=0):
        self.held, self.t = held, t


def carried(old, fresh):
    restore_env(fresh, from_bytes(to_bytes(save_env(old))))
    return fresh


@pytest.mark.parametrize("make", TOOLS.values(), ids=TOOLS)
def test_a_fresh_environment_keeps_its_own_tools(make):
    with Path("a.log").open("a") as first, Path("a.log").open("a") as second:
        tool = make(second)
        restored = carried(Holder(make(first), t=7), Holder(tool))
    assert (restored.t, restored.held is tool) == (7, True)


@pytest.mark.parametrize("mode", ["r", "rb"])
def test_a_file_is_read_on_from_where_it_was_and_never_from_another(mode):
    Path("prices").write_text("1\n2\n3\n")
    Path("other").write_text("4\n5\n6\n")
    with Path("prices").open(mode) as old, Path("prices").open(mode) as fresh, Path("other").open(mode) as other:
        old.readline()
        assert int(carried(Holder(old), Holder(fresh)).held.readline()) == 2
        with pytest.raises(Opaque, match="a file was being read"):
            carried(Holder(old), Holder(other))


@pytest.mark.parametrize("make", [threading.Thread, queue.Queue])
def test_what_another_thread_shares_is_not_saved(make):
    with pytest.raises(Opaque, match=make.__name__):
        save_env(Holder(make()))


def test_a_process_is_not_saved_since_its_id_would_be_anothers():
    with subprocess.Popen(["true"]) as process, pytest.raises(Opaque, match="Popen"):
        save_env(Holder(process))
