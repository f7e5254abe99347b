"""Two cores against one, alone and beside a busy process: python benchmark/threads.py [WORKLOAD...]

A session with each count takes turns with the other, on the same two cores, and the median ratio counts. Their weights
must come out the same. A third session, on one thread, times each loop that threads could share. The rest of its time
is the serial share, and Amdahl's law gives the estimate for 16 cores. That ignores memory bandwidth and the cost of
handing work over, so expect less. Run it on an otherwise idle Linux machine.
"""

import argparse
import ctypes
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, contextmanager
from dataclasses import replace
from statistics import median

from workloads import TENSOR_WORKLOADS, WORKLOADS

from slm_lab.build import make_plan
from slm_lab.build.resolve import resolve
from slm_lab.env.adapters.ale import AleAdapter
from slm_lab.process.machine import available_cpus, keep_freed_memory
from slm_lab.runs.folder import RunFolder
from slm_lab.session import LiveSession, SessionConfig
from slm_lab.spec.raw import load_raw_spec

ALL = WORKLOADS | TENSOR_WORKLOADS
# The frames of one turn: whole training rounds, which take about a second if one round does not take longer.
TURNS = {
    "sac-pendulum": 160,
    "ppo-pong": 1024,
    "acrobot-16x128-wide": 8192,
    "cartpole-1024x32": 131_072,
    "cartpole-48x64": 153_600,
    "dqn-cartpole-4-small-replay": 24_000,
}
MANY_CORES = 16
LOOP = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_long, ctypes.c_long, ctypes.c_long)
RUN = ctypes.CFUNCTYPE(None, ctypes.c_void_p, LOOP, ctypes.c_void_p, ctypes.c_long, ctypes.c_long)


class Profile:
    """Stands in for a session's threads, and keeps the seconds of shared work by how many threads it could use."""

    def __init__(self, session):
        self.seconds = Counter()
        self.threads = RUN(self.run_loop)  # `Threads` of cpp/chunks.hpp is this one pointer
        session.compiler.pool.address = ctypes.addressof(self.threads)
        adapter = session.driver.envs.vec.adapter
        if isinstance(adapter, AleAdapter):
            step = adapter.games.step
            adapter.games.step = lambda actions: self.timed(adapter.count, step, actions)

    def run_loop(self, _threads, loop, pointers, most_chunks, _per_thread):
        self.timed(most_chunks, loop, pointers, 0, 1, 0)

    def timed(self, most_threads, function, *arguments):
        start = time.perf_counter()
        result = function(*arguments)
        self.seconds[min(most_threads, MANY_CORES)] += time.perf_counter() - start
        return result


def open_session(work, cores, out):
    env = {"name": work.env, "num_envs": work.num_envs, "max_frame": 100_000_000} | work.env_keys
    meta = {"eval_frequency": 0, "checkpoint_frequency": None, "random_seed": 1}
    spec = resolve(load_raw_spec({"threads": {"agent": work.agent, "env": env, "meta": meta}}))
    config = SessionConfig(0, 0, 1, make_plan(spec).compiled, False)
    folder = RunFolder.create("threads", tempfile.mkdtemp(dir=out))
    return closing(LiveSession(replace(spec, cores=cores), folder, config))


def turn(session, frames):
    start = time.perf_counter()
    session.advance(session.frame + frames)
    return time.perf_counter() - start


@contextmanager
def busy_processes(count):
    program = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(10**6))"
    processes = [subprocess.Popen([sys.executable, "-c", program]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def compare(one, two, frames, repeats):
    """Returns the frames a second of one core, and the gain of two with its range."""
    pairs = [(turn(one, frames), turn(two, frames)) for _ in range(repeats)]
    gains = [alone / shared for alone, shared in pairs]
    speed = frames / median(alone for alone, _ in pairs)
    return speed, f"{median(gains):.2f}x ({min(gains):.2f} to {max(gains):.2f})"


def estimate(work, frames, out):
    """Returns the serial share of one thread's time, and the gain that it leaves for many cores."""
    with open_session(work, 1, out) as session:
        profile = Profile(session)
        session.advance(work.warm_up)
        profile.seconds.clear()
        total = turn(session, frames)
    serial = total - profile.seconds.total()
    shared = sum(seconds / threads for threads, seconds in profile.seconds.items())
    return serial / total, total / (serial + shared)


def measure(name, repeats, busy, out):
    work = ALL[name]
    frames = TURNS.get(name, work.frames)
    with open_session(work, 1, out) as one, open_session(work, 2, out) as two:
        one.advance(work.warm_up)
        two.advance(work.warm_up)
        speed, quiet_gain = compare(one, two, frames, repeats)
        with busy_processes(busy):
            _, busy_gain = compare(one, two, frames, repeats)
        if one.summarise().weights_digest != two.summarise().weights_digest:
            sys.exit(f"{name}: the weights differ between one core and two")
    serial_share, gain = estimate(work, frames, out)
    print(f"| {name} | {speed:,.0f} | {quiet_gain} | {busy_gain} | {serial_share:.0%} | {gain:.1f}x |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"default: {', '.join(TURNS)}")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--busy", type=int, default=1, help="how many busy processes")
    options = parser.parse_args()
    unknown = set(options.workloads) - set(ALL)
    if unknown:
        parser.error(f"no such workload: {unknown.pop()}")
    if available_cpus() < 2:
        sys.exit("This needs two cores.")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    keep_freed_memory()  # as each worker does
    gains = f"Two cores | Beside {options.busy} busy process(es) | Serial share | {MANY_CORES} cores, an estimate"
    print(f"| Workload | Frames/s on one core | {gains} |\n|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as out:
        for name in options.workloads or TURNS:
            measure(name, options.repeats, options.busy, out)
