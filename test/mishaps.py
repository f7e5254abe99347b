"""Environments that die, hang, fork or say odd things, well into a run."""

import ctypes
import multiprocessing
import os
import signal
import sys
import time
from pathlib import Path

from probes import Faulty, Offset, Rated


class OneBadSeed(Faulty):
    """The first seed to get that far goes wrong, however often it is tried, and no other does."""

    name = None

    def begin(self):
        self.name = self.name or str(self.np_random.integers(10**9))

    def step(self, action):
        if self.steps + 1 == self.at:
            if not (mark := Path("bad seed")).exists():
                mark.write_text(self.name)
            self.fault = self.fault if mark.read_text() == self.name else None
        return super().step(action)


class Killed(Rated):
    """Its process is killed once for each file `kill NAME` in the working folder, when run/model/NAME is there."""

    def pay(self, action):
        for order in Path().glob("kill *"):
            if Path("run/model", order.name.removeprefix("kill ")).exists():
                order.rename("obeyed")
                os.kill(os.getpid(), signal.SIGKILL)
        return super().pay(action)


class Breaking(Offset):
    """Raises at its 250th step for as long as the working folder holds a file named broken."""

    steps, message = 0, "the simulator is gone"

    def pay(self, action):
        self.steps += 1
        if self.steps == 250 and Path("broken").exists():
            raise ValueError(self.message.encode().decode("unicode_escape"))
        return super().pay(action)


class Hanging(Offset):
    """Hangs at its 250th step for as long as the working folder holds a file named stuck."""

    steps, native = 0, False

    def pay(self, action):
        self.steps += 1
        if self.steps == 250 and Path("stuck").exists():
            Path("hung").touch()
            (self.hold_the_gil if self.native else self.wait_for_ever)()
        return super().pay(action)

    def wait_for_ever(self):
        time.sleep(10**6)

    def hold_the_gil(self):
        lock, library = ctypes.create_string_buffer(64), ctypes.PyDLL(None)
        library.pthread_mutex_init(lock, None)
        library.pthread_mutex_lock(lock), library.pthread_mutex_lock(lock)


class Chatty(Offset):
    def pay(self, action):
        print("to standard output", flush=True)
        print("to standard error", file=sys.stderr, flush=True)
        return super().pay(action)


class Forking(Offset):
    """Keeps a forked process, which `close` ends with SIGTERM."""

    def __init__(self):
        super().__init__()
        self.process = multiprocessing.get_context("fork").Process(target=time.sleep, args=(100,), daemon=True)
        self.process.start()

    def close(self):
        self.process.terminate()
        self.process.join(20)
        with Path("exit codes").open("a") as file:
            print(self.process.exitcode, file=file)
        self.process.kill()
